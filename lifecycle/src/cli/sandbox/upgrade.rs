//! `palisade sandbox upgrade`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use palisade_policies::settings::{ImageMode, Settings};
use palisade_sandbox::image_reference;
use palisade_sandbox::long_lived::{Name, SettingsLayers};
use palisade_sandbox::runtime::Change;
use palisade_sandbox::support::Feature;

use super::request::at_version;
use crate::cli::context::open_registry;
use crate::cli::fleet::{Among, Several};
use crate::runtimes::RUNTIMES;

#[derive(Args)]
pub(crate) struct Upgrade {
    #[command(flatten)]
    which: Several,
    /// Switch to this image
    #[arg(long, value_name = "REF", conflicts_with = "version")]
    image: Option<String>,
    /// Restart without asking, which ends the sandbox's running programs
    #[arg(long, visible_alias = "yes", short_alias = 'y')]
    restart: bool,
    /// Use this release number as the image's tag. Without this flag, an image that Palisade built is rebuilt
    #[arg(long, value_name = "X.Y.Z", value_parser = image_reference::parse_version)]
    version: Option<String>,
    /// A static Linux build of palisade to use in the containers [default: this program]
    #[arg(long, value_name = "PATH")]
    linux_binary: Option<PathBuf>,
    /// On Kubernetes, take the guard and the proxy from this image
    #[arg(long, value_name = "REF", conflicts_with = "linux_binary")]
    proxy_image: Option<String>,
}

pub(super) fn upgrade(arguments: &Upgrade) -> Result<ExitCode> {
    arguments.which.each(Among::LongLived, |which| upgrade_one(which.name.clone(), arguments))
}

fn upgrade_one(name: Option<Name>, arguments: &Upgrade) -> Result<()> {
    let (host, registry) = open_registry()?;
    let entry = registry.find(name)?;
    let lock = RUNTIMES.lock_sandbox(&entry)?;
    let present = SettingsLayers::of(&entry)?.load_trusted()?;
    let reference = arguments.version.as_ref().map(|version| at_version(&present.image, version)).transpose()?;
    let reference = reference.or(arguments.image.clone());
    let edit = |settings: &mut Settings| {
        settings.image.reference = reference.clone().or(settings.image.reference.take());
        settings.image.mode = arguments.image.as_ref().map(|_| ImageMode::Image).or(settings.image.mode);
        settings.kubernetes.proxy_image = arguments.proxy_image.clone().or(settings.kubernetes.proxy_image.take());
        Ok(())
    };
    let sandbox = RUNTIMES.connect(&entry)?;
    let takes_image = sandbox.runtime().support().honours(Feature::Cluster);
    ensure!(takes_image || arguments.proxy_image.is_none(), "--proxy-image is for Kubernetes; use --linux-binary");
    let binary = match arguments.linux_binary.clone() {
        None if sandbox.runtime().install_options().takes_linux_binary => Some(crate::linux_program::own()?),
        given => given,
    };
    let image = sandbox.upgrade(
        &host,
        Change { edit: &edit, binary, may_build_image: true, may_end_programs: arguments.restart },
        &lock,
    )?;
    Ok(writeln!(io::stdout(), "{} is ready, on {image}", entry.name)?)
}
