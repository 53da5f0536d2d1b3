//! A Compose file as data. It is written as JSON, which is YAML in which text stays text.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

type Map<T> = BTreeMap<String, T>;

#[derive(Default, Serialize)]
pub(crate) struct Project {
    pub services: Map<Service>,
    pub networks: Map<Network>,
    pub(crate) volumes: Map<Volume>,
}

/// What is unset or empty is left out.
#[derive(Default, Serialize)]
pub(crate) struct Service {
    pub image: Option<String>,
    pub container_name: Option<String>,
    pub(crate) hostname: Option<String>,
    pub(crate) labels: Map<String>,
    pub entrypoint: Vec<String>,
    pub(crate) healthcheck: Option<Healthcheck>,
    pub init: Option<bool>,
    pub restart: Option<&'static str>,
    pub(crate) stop_grace_period: Option<&'static str>,
    pub user: Option<String>,
    pub(crate) group_add: Vec<String>,
    pub(crate) working_dir: Option<PathBuf>,
    pub environment: Map<String>,
    pub(crate) volumes: Vec<Mount>,
    pub read_only: Option<bool>,
    pub(crate) cap_add: Vec<&'static str>,
    pub(crate) cap_drop: Vec<&'static str>,
    pub(crate) security_opt: Vec<&'static str>,
    pub(crate) sysctls: Map<String>,
    pub(crate) pids_limit: Option<u32>,
    pub cpus: Option<f64>,
    pub(crate) mem_limit: Option<String>,
    pub(crate) memswap_limit: Option<String>,
    pub(crate) network_mode: Option<&'static str>,
    pub networks: Vec<String>,
    pub dns: Vec<&'static str>,
    pub(crate) extra_hosts: Vec<&'static str>,
    pub ports: Vec<String>,
    pub(crate) depends_on: Vec<String>,
    pub(crate) logging: Option<Logging>,
}

#[derive(Serialize)]
pub(crate) struct Healthcheck {
    pub(crate) disable: bool,
}

#[derive(Serialize)]
pub(crate) struct Logging {
    pub(crate) driver: &'static str,
    pub options: Map<String>,
}

#[derive(Clone, Serialize)]
pub struct Mount {
    #[serde(rename = "type")]
    kind: &'static str,
    source: PathBuf,
    pub target: PathBuf,
    read_only: bool,
}

impl Mount {
    pub fn bind(source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self { kind: "bind", source: source.into(), target: target.into(), read_only: true }
    }

    pub fn volume(name: &str, target: impl Into<PathBuf>) -> Self {
        Self { kind: "volume", ..Self::bind(name, target) }
    }

    pub fn writable(self) -> Self {
        Self { read_only: false, ..self }
    }

    /// For an engine's command line, where it is one record of CSV.
    pub(crate) fn to_flag(&self) -> Result<String> {
        let field = |key: &str, path: &PathBuf| {
            let text = path.to_str().filter(|text| !text.contains(char::is_control));
            let text = text.with_context(|| {
                format!("a container engine cannot mount {path:?}; rename it, or use --runtime native")
            })?;
            anyhow::Ok(format!("\"{key}={}\"", text.replace('"', "\"\"")))
        };
        let (source, target) = (field("source", &self.source)?, field("target", &self.target)?);
        Ok(format!("--mount=type={},{source},{target}{}", self.kind, if self.read_only { ",readonly" } else { "" }))
    }
}

#[derive(Default, Serialize)]
pub(crate) struct Network {
    pub(crate) internal: Option<bool>,
    pub(crate) driver_opts: Map<String>,
}

#[derive(Default, Serialize)]
pub(crate) struct Volume {
    pub name: Option<String>,
    pub(crate) external: Option<bool>,
    pub(crate) labels: Map<String>,
    pub(crate) driver_opts: Map<String>,
}

pub(crate) fn map<const N: usize>(pairs: [(&str, &str); N]) -> Map<String> {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

impl Project {
    pub(crate) fn render(&self) -> Result<String> {
        self.to_value().map(|project| render(&project))
    }

    pub(crate) fn to_value(&self) -> Result<Value> {
        let mut project =
            serde_json::to_value(self).context("a container engine cannot mount a path that is not UTF-8")?;
        let sections = project.as_object_mut().into_iter().flat_map(|project| project.values_mut());
        sections.filter_map(Value::as_object_mut).flat_map(|section| section.values_mut()).for_each(drop_unset);
        drop_unset(&mut project);
        escape_interpolation(&mut project);
        Ok(project)
    }
}

pub(crate) fn render(project: &Value) -> String {
    // YAML takes some characters for line ends that JSON does not escape.
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    format!("{project:#}\n").chars().map(escape).collect()
}

fn drop_unset(table: &mut Value) {
    let is_unset = |value: &Value| {
        value.is_null()
            || value.as_array().is_some_and(Vec::is_empty)
            || value.as_object().is_some_and(|it| it.is_empty())
    };
    table.as_object_mut().into_iter().for_each(|table| table.retain(|_, value| !is_unset(value)));
}

fn escape_interpolation(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.replace('$', "$$"),
        Value::Array(items) => items.iter_mut().for_each(escape_interpolation),
        Value::Object(fields) => fields.values_mut().for_each(escape_interpolation),
        _ => {}
    }
}
