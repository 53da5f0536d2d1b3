//! A record as a line.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use hyper::Method;
use serde_json::json;

use super::record::{Record, Verdict};
use crate::dial::Route;
use crate::policy::{HTTP_PORT, HTTPS_PORT};

const MAX_FIELD: usize = 1024;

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

/// Text that a client or an origin chose: bounded, and unable to start a line, a column or a squid tag.
pub(super) struct Field(String);

impl Field {
    pub(super) fn new(bytes: &[u8], suffix: &str) -> Self {
        let bytes = &bytes[..bytes.len().min(MAX_FIELD)];
        let mut text = String::with_capacity(bytes.len() + suffix.len());
        for &byte in bytes {
            // Readers find refusals by looking for TCP_DENIED anywhere in the line.
            if byte.is_ascii_graphic() && !(byte == b'_' && text.ends_with("TCP")) {
                text.push(byte.into());
            } else {
                let _ = write!(text, "%{byte:02X}");
            }
        }
        Self(text + suffix)
    }
}

impl Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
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
    pub(super) fn write(self, record: &Record, out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::Squid => squid(record, out),
            Self::Json => json(record, out),
        }
    }
}

fn method(record: &Record) -> Option<Field> {
    record.method.as_ref().map(|method| Field::new(method.as_str().as_bytes(), ""))
}

fn squid(record: &Record, out: &mut Vec<u8>) -> io::Result<()> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let tunnel = record.method == Some(Method::CONNECT);
    let tag = match record.verdict {
        Verdict::Denied => "TCP_DENIED",
        Verdict::Allowed if tunnel => "TCP_TUNNEL",
        Verdict::Audited if tunnel => "TCP_TUNNEL_AUDIT",
        Verdict::Audited => "TCP_MISS_AUDIT",
        Verdict::Failed if tunnel || record.destination.is_none() => "NONE_NONE",
        Verdict::Allowed | Verdict::Failed => "TCP_MISS",
    };
    write!(
        out,
        "{}.{:03} {:6} {} {tag}/{:03} {} {} ",
        now.as_secs(),
        now.subsec_millis(),
        record.started.elapsed().as_millis(),
        OrDash(record.client),
        record.status,
        record.down,
        OrDash(method(record)),
    )?;
    let (scheme, usual_port) = if record.intercepted { ("https", HTTPS_PORT) } else { ("http", HTTP_PORT) };
    match (&record.destination, &record.path) {
        (None, _) => write!(out, "error:invalid-request"),
        (Some(to), None) => write!(out, "{to}"),
        (Some(to), Some(path)) if to.port == usual_port => write!(out, "{scheme}://{}{path}", to.host),
        (Some(to), Some(path)) => write!(out, "{scheme}://{to}{path}"),
    }?;
    let (hierarchy, peer) = match record.route {
        None => ("HIER_NONE", None),
        Some(Route::Direct(target)) => ("HIER_DIRECT", Some(target.ip())),
        Some(Route::Parent(address)) => ("FIRSTUP_PARENT", Some(address)),
    };
    writeln!(out, " - {hierarchy}/{} {}", OrDash(peer), OrDash(record.content_type.as_ref()))
}

fn json(record: &Record, out: &mut Vec<u8>) -> io::Result<()> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let (address, parent) = match record.route {
        None => (None, None),
        Some(Route::Direct(target)) => (Some(target.ip()), None),
        Some(Route::Parent(address)) => (None, Some(address)),
    };
    let (verdict, rule) = match record.verdict {
        Verdict::Allowed => ("allowed", Some("allow-entry")),
        Verdict::Audited => ("audited", Some("unlisted")),
        Verdict::Denied => ("denied", record.refusal),
        Verdict::Failed => ("failed", record.entry.as_ref().map(|_| "allow-entry")),
    };
    let line = json!({
        "time": now.as_millis() as f64 / 1000.0,
        "ms": record.started.elapsed().as_millis() as u64,
        "client": record.client,
        "protocol": if record.socks { "socks5" } else if record.intercepted { "https" } else { "http" },
        "method": method(record).map(|method| method.0),
        "host": record.destination.as_ref().map(|to| to.host.to_string()),
        "port": record.destination.as_ref().map(|to| to.port),
        "path": record.path.as_ref().map(|path| &path.0),
        "verdict": verdict,
        "rule": rule,
        "entry": record.entry.as_ref().map(ToString::to_string),
        "exemption": record.exemption,
        "status": record.status,
        "address": address,
        "parent": parent,
        "bytes_up": record.up,
        "bytes_down": record.down,
        "detail": record.detail.as_deref().map(palisade_policies::text::printable),
    });
    writeln!(out, "{line}")
}
