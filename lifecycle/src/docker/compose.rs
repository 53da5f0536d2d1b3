//! The Compose project of one sandbox. It is written as JSON, which is YAML in which text stays text.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{HOME, IDLE_VERB, PROXY_PORT, PROXY_SERVICE};
use crate::hook::records::IN_SANDBOX;
use crate::plan::managed::PROGRAM;

/// Names the entry that a container or volume belongs to.
pub(super) const OWNER_LABEL: &str = "palisade.entry";
pub(super) const HOME_VOLUME: &str = "home";
const PROCESS_LIMIT: u32 = 4096;

pub(super) struct Description<'a> {
    pub(super) name: &'a str,
    pub(super) owner: &'a Path,
    pub(super) image: &'a str,
    pub(super) user: &'a str,
    pub(super) environment: Vec<(String, String)>,
    /// Pairs of source and target.
    pub(super) read_only: Vec<(PathBuf, PathBuf)>,
    /// The one folder of the host that the sandbox writes.
    pub(super) guard_records: &'a Path,
    pub(super) proxy_image: &'a str,
    /// A folder, because a mounted file keeps its old content when it is replaced.
    pub(super) proxy_lists: &'a Path,
    pub(super) proxy_options: Vec<String>,
}

pub(super) const LIST_FILE: &str = "allow.txt";

impl Description<'_> {
    pub(super) fn render(&self) -> String {
        let labels = json!({OWNER_LABEL: self.owner.to_string_lossy()});
        let mut volumes = vec![json!({"type": "volume", "source": HOME_VOLUME, "target": HOME})];
        volumes.push(json!({"type": "bind", "source": self.guard_records.to_string_lossy(), "target": IN_SANDBOX}));
        volumes.extend(self.read_only.iter().map(|(source, target)| read_only(source, target)));
        let serve = format!(
            "proxy serve --listen 0.0.0.0:{PROXY_PORT} --allow-file /lists/{LIST_FILE} --access-log - --drain 1"
        );
        let serve: Vec<&str> = serve.split(' ').chain(self.proxy_options.iter().map(String::as_str)).collect();
        let mut project = json!({
            "services": {
                "sandbox": {
                    "image": self.image,
                    "container_name": self.name,
                    "hostname": self.name,
                    "labels": labels,
                    "entrypoint": [PROGRAM, IDLE_VERB],
                    "healthcheck": {"disable": true},
                    "init": true,
                    "restart": "unless-stopped",
                    "user": self.user,
                    "working_dir": HOME,
                    "environment": self.environment.iter().cloned().collect::<Value>(),
                    "volumes": volumes,
                    "cap_drop": ["ALL"],
                    "security_opt": ["no-new-privileges:true"],
                    "pids_limit": PROCESS_LIMIT,
                    // Some engines forward an internal network's DNS queries to the host's resolver.
                    "dns": ["127.0.0.1"],
                    "networks": ["inner"],
                    "depends_on": [PROXY_SERVICE],
                },
                PROXY_SERVICE: {
                    "image": self.proxy_image,
                    "labels": labels,
                    "command": serve,
                    "init": true,
                    "restart": "unless-stopped",
                    "read_only": true,
                    "volumes": [read_only(self.proxy_lists, Path::new("/lists"))],
                    "cap_drop": ["ALL"],
                    "security_opt": ["no-new-privileges:true"],
                    "sysctls": {"net.ipv4.ip_forward": "0"},
                    "logging": {"driver": "json-file", "options": {"max-size": "16m", "max-file": "2"}},
                    "networks": ["inner", "outer"],
                },
            },
            "networks": {
                // With an address on the bridge, the host's own services would be reachable.
                "inner": {"internal": true, "driver_opts": {"com.docker.network.bridge.inhibit_ipv4": "true"}},
                "outer": {},
            },
            "volumes": {HOME_VOLUME: {"labels": labels}},
        });
        escape_interpolation(&mut project);
        format!("{project:#}\n")
    }
}

fn read_only(source: &Path, target: &Path) -> Value {
    json!({"type": "bind", "source": source.to_string_lossy(), "target": target.to_string_lossy(), "read_only": true})
}

fn escape_interpolation(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.replace('$', "$$"),
        Value::Array(items) => items.iter_mut().for_each(escape_interpolation),
        Value::Object(fields) => fields.values_mut().for_each(escape_interpolation),
        _ => {}
    }
}
