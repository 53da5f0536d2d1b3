//! Stands in for the `native` runtime where there is no Linux kernel.

use std::io;
use std::process::{ExitCode, ExitStatus};

pub(crate) use palisade_process::exit_code as pass_on;

pub(crate) const ENTER_VERB: &str = "__sandbox";

pub(crate) fn launch(_: crate::plan::Plan, _: &palisade_proxy::Proxy) -> anyhow::Result<ExitStatus> {
    anyhow::bail!("the native runtime needs Linux; use: palisade sandbox install docker --linux-binary PATH")
}

pub(crate) fn enter(_: i32) -> io::Result<ExitCode> {
    Err(io::ErrorKind::Unsupported.into())
}
