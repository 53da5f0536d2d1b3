//! Formats a line of the access log.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use hyper::Method;
use serde_json::json;

use super::line::{Field, Line, Verdict};
use crate::destination::{HTTP_PORT, HTTPS_PORT};
use crate::route::Route;

/// The shape of the access log's lines.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogFormat {
    /// squid's native format, with `TCP_DENIED` on refusals.
    #[default]
    Squid,
    /// An object a line, with the rule and the bytes both ways.
    Json,
}

struct OrDash<T>(Option<T>);

impl<T: Display> Display for OrDash<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(f),
            None => f.write_str("-"),
        }
    }
}

impl LogFormat {
    pub(super) fn write(self, line: &Line, out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::Squid => squid(line, out),
            Self::Json => json(line, out),
        }
    }
}

fn method(line: &Line) -> Option<Field> {
    line.method.as_ref().map(|method| Field::new(method.as_str().as_bytes(), ""))
}

fn squid(line: &Line, out: &mut Vec<u8>) -> io::Result<()> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let tunnel = line.method == Some(Method::CONNECT);
    let tag = match line.verdict {
        Verdict::Denied => "TCP_DENIED",
        Verdict::Allowed if tunnel => "TCP_TUNNEL",
        Verdict::Audited if tunnel => "TCP_TUNNEL_AUDIT",
        Verdict::Audited => "TCP_MISS_AUDIT",
        Verdict::Failed if tunnel || line.destination.is_none() => "NONE_NONE",
        Verdict::Allowed | Verdict::Failed => "TCP_MISS",
    };
    write!(
        out,
        "{}.{:03} {:6} {} {tag}/{:03} {} {} ",
        now.as_secs(),
        now.subsec_millis(),
        line.started.elapsed().as_millis(),
        OrDash(line.client),
        line.status,
        line.down,
        OrDash(method(line)),
    )?;
    let (scheme, usual_port) = if line.intercepted { ("https", HTTPS_PORT) } else { ("http", HTTP_PORT) };
    match (&line.destination, &line.path) {
        (None, _) => write!(out, "error:invalid-request"),
        (Some(to), None) => write!(out, "{to}"),
        (Some(to), Some(path)) if to.port == usual_port => write!(out, "{scheme}://{}{path}", to.host),
        (Some(to), Some(path)) => write!(out, "{scheme}://{to}{path}"),
    }?;
    let (hierarchy, peer) = match line.route {
        None => ("HIER_NONE", None),
        Some(Route::Direct(target)) => ("HIER_DIRECT", Some(target.ip())),
        Some(Route::Parent(address)) => ("FIRSTUP_PARENT", Some(address)),
    };
    writeln!(out, " - {hierarchy}/{} {}", OrDash(peer), OrDash(line.content_type.as_ref()))
}

fn json(line: &Line, out: &mut Vec<u8>) -> io::Result<()> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let (address, parent) = match line.route {
        None => (None, None),
        Some(Route::Direct(target)) => (Some(target.ip()), None),
        Some(Route::Parent(address)) => (None, Some(address)),
    };
    let (verdict, rule) = match line.verdict {
        Verdict::Allowed => ("allowed", Some("allow-entry")),
        Verdict::Audited => ("audited", Some("unlisted")),
        Verdict::Denied => ("denied", line.refusal),
        Verdict::Failed => ("failed", line.entry.as_ref().map(|_| "allow-entry")),
    };
    let object = json!({
        "time": now.as_millis() as f64 / 1000.0,
        "ms": line.started.elapsed().as_millis() as u64,
        "client": line.client,
        "protocol": if line.socks { "socks5" } else if line.intercepted { "https" } else { "http" },
        "method": method(line).map(|method| method.0),
        "host": line.destination.as_ref().map(|to| to.host.to_string()),
        "port": line.destination.as_ref().map(|to| to.port),
        "path": line.path.as_ref().map(|path| &path.0),
        "verdict": verdict,
        "rule": rule,
        "entry": line.entry.as_ref().map(ToString::to_string),
        "exemption": line.exemption,
        "status": line.status,
        "address": address,
        "parent": parent,
        "bytes_up": line.up,
        "bytes_down": line.down,
        "detail": line.detail.as_deref().map(palisade_policies::text::printable),
    });
    writeln!(out, "{object}")
}
