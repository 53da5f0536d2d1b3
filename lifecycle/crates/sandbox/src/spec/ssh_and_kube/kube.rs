//! `--minikube`: one context of the operator's kubeconfig, with its cluster and its user and nothing else.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use palisade_http::BareUrl;
use palisade_system::display;
use palisade_system::host::Host;
use palisade_system::loopback::may_mean_this_machine;
use serde_json::{Map, Value, json};

use super::access::{
    KUBECONFIG, KUBECONFIG_IN_HOME, SshAndKubeAccess, read, require_no_planted_link, sandbox_controls,
};

const MINIKUBE: &str = "minikube";
/// The fields that are carried. One that names a file is carried as its `-data` twin.
const CLUSTER: &str = "server tls-server-name insecure-skip-tls-verify certificate-authority-data";
const USER: &str = "token username password client-certificate-data client-key-data";

/// The files, each with its content. As for kubectl, the first that has a name decides.
pub struct Configs(pub Vec<(PathBuf, Value)>);

impl SshAndKubeAccess {
    /// With `given`, that file's current context. `writable` are the folders that the sandbox writes.
    pub fn add_cluster(&mut self, given: Option<&Path>, host: &Host, writable: &[PathBuf]) -> Result<()> {
        let usual = || match host.variable("KUBECONFIG") {
            Some(list) => env::split_paths(list).collect(),
            None => vec![host.home.join(KUBECONFIG_IN_HOME)],
        };
        let files = given.map_or_else(usual, |file| vec![file.to_owned()]);
        let files = files.iter().map(|file| host.absolute(file, &host.directory));
        let files = files.filter(|file| given.is_some() || file.is_file());
        let configs = Configs(files.map(|file| load(file, writable)).collect::<Result<_>>()?);
        let name = given.and_then(|_| configs.current()).unwrap_or(MINIKUBE);
        let filtered = configs.only(name, writable)?;

        let server = filtered["clusters"][0]["cluster"]["server"].as_str().and_then(BareUrl::parse);
        let destination =
            server.context("the context's cluster has no server with an http or https address")?.destination;
        host.operator
            .notify(format_args!("the sandbox holds the credentials of the context {name}, for {destination}"));
        self.files.push((KUBECONFIG, format!("{filtered:#}\n")));
        // Clients send these to no proxy. With the same port inside, the server's certificate still fits.
        if may_mean_this_machine(&destination.host) {
            self.access.host_ports.extend(NonZeroU16::new(destination.port));
            return Ok(());
        }
        self.open(&destination)
    }
}

fn load(file: PathBuf, writable: &[PathBuf]) -> Result<(PathBuf, Value)> {
    let shown = display::path(&file);
    // It chooses a host to open, and files to carry in.
    ensure!(
        !sandbox_controls(&file, writable),
        "the sandbox can write {shown}; keep the kubeconfig outside the project"
    );
    // The parser's own message would quote the line, which may hold a key.
    let config = serde_saphyr::from_str(&read(&file)?)
        .map_err(|error| anyhow!("{shown}:{}: this is not YAML", error.location().map_or(1, |place| place.line())))?;
    Ok((file, config))
}

impl Configs {
    pub fn current(&self) -> Option<&str> {
        let (_, config) = self.0.first()?;
        let named = config["current-context"].as_str().filter(|name| !name.is_empty());
        named.or(config["contexts"].as_array().filter(|all| all.len() == 1).and_then(|all| all[0]["name"].as_str()))
    }

    /// The `cluster`, `context` or `user` of that name, and the file that has it.
    fn find(&self, kind: &str, name: &Value) -> Option<(&Path, &Value)> {
        self.0.iter().find_map(|(file, config)| {
            let found = config[format!("{kind}s")].as_array()?.iter().find(|entry| entry["name"] == *name)?;
            Some((file.as_path(), &found[kind]))
        })
    }

    pub fn only(&self, name: &str, writable: &[PathBuf]) -> Result<Value> {
        let (_, context) = self.find("context", &name.into()).with_context(|| {
            format!("your kubeconfig has no context {name}; run `minikube start`, or use --minikube-kubeconfig FILE")
        })?;
        let part = |kind: &str, fields: &str| {
            let found = self.find(kind, &context[kind]);
            let (file, part) = found.with_context(|| format!("the {kind} of the context {name} is missing"))?;
            ensure!(
                part["exec"].is_null() && part["auth-provider"].is_null() && part["tokenFile"].is_null(),
                "the context {name} logs in by a program or a file on this machine; give --minikube-kubeconfig a \
                 kubeconfig with a token or a certificate"
            );
            anyhow::Ok(json!([{"name": name, kind: carried(part, fields, file, writable)?}]))
        };
        let mut own = json!({"cluster": name, "user": name});
        context.get("namespace").into_iter().for_each(|namespace| own["namespace"] = namespace.clone());
        Ok(json!({
            "apiVersion": "v1", "kind": "Config", "current-context": name, "contexts": [{"name": name, "context": own}],
            "clusters": part("cluster", CLUSTER)?, "users": part("user", USER)?,
        }))
    }
}

fn carried(part: &Value, fields: &str, config: &Path, writable: &[PathBuf]) -> Result<Map<String, Value>> {
    let mut kept = Map::new();
    for field in fields.split(' ') {
        let named = field.strip_suffix("-data").and_then(|twin| part[twin].as_str()).filter(|file| !file.is_empty());
        if let Some(value) = part.get(field) {
            kept.insert(field.into(), value.clone());
        } else if let Some(file) = named.map(|file| config.parent().unwrap_or(config).join(file)) {
            require_no_planted_link(&file, writable)?;
            let content = fs::read(&file).with_context(|| format!("cannot read {}", display::path(&file)))?;
            kept.insert(field.into(), BASE64_STANDARD.encode(content).into());
        }
    }
    Ok(kept)
}
