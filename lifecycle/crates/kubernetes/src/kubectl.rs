//! Runs `kubectl` on one namespace of one context.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use palisade_policies::settings::KubernetesSettings;
use palisade_process::Process;
use palisade_system::operator::Operator;
use palisade_system::programs::Programs;
use palisade_system::state::StateHome;
use palisade_system::{crypto, display, paths};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Both are fixed at the install, so that switching contexts cannot send a verb to another cluster.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Cluster {
    pub(super) context: String,
    pub(super) namespace: String,
    /// A digest of its address and authority.
    identity: String,
}

pub(crate) fn kubectl() -> Result<Command> {
    let mut command = Programs::outside(&[]).command("kubectl").context("the kubernetes runtime needs kubectl")?;
    // It would be left out for lying in the current folder, and the default file leads to another cluster.
    if let Some(files) = env::var_os("KUBECONFIG") {
        let (state, home) = (StateHome::open()?, env::home_dir().unwrap_or_default());
        let is_project = |folder: &Path| !home.starts_with(folder) && state.project_path(folder).exists();
        for file in env::split_paths(&files).filter_map(|file| std::path::absolute(file).ok()) {
            ensure!(
                !paths::passes_through(&file, is_project),
                "{} is in a folder where an agent has worked, and a kubeconfig can name programs to run; review it, \
                 and move it out",
                display::path(&file)
            );
        }
        command.env("KUBECONFIG", files);
    }
    Ok(command)
}

/// The kubeconfig's part for one context, and the digest of its cluster.
fn view(context: Option<&String>) -> Result<(Value, String)> {
    let mut view = kubectl()?;
    view.args(["config", "view", "--minify", "--flatten", "--output=json"]);
    view.args(context.map(|context| format!("--context={context}")));
    let config =
        Process::new(view).read().context("no cluster is chosen; see `kubectl config get-contexts`, and KUBECONFIG")?;
    let mut config: Value = serde_json::from_str(&config)?;
    let cluster = &config["clusters"][0]["cluster"];
    let identity = crypto::digest(format!("{}{}", cluster["server"], cluster["certificate-authority-data"]).as_bytes());
    Ok((config["contexts"][0].take(), identity))
}

impl Cluster {
    /// What the settings leave open is taken from the kubeconfig.
    pub(super) fn chosen(settings: &KubernetesSettings) -> Result<Self> {
        let (context, identity) = view(settings.context.as_ref())?;
        let namespace = context["context"]["namespace"].as_str().unwrap_or("default");
        Ok(Self {
            context: context["name"].as_str().context("the kubeconfig has no context")?.into(),
            namespace: settings.namespace.as_ref().map_or(namespace.into(), ToString::to_string),
            identity,
        })
    }

    pub(super) fn is_unchanged(&self) -> Result<bool> {
        Ok(view(Some(&self.context))?.1 == self.identity)
    }

    /// For what may take any time.
    pub(super) fn command(&self) -> Result<Command> {
        let mut command = kubectl()?;
        command.args([format!("--context={}", self.context), format!("--namespace={}", self.namespace)]);
        Ok(command)
    }

    pub fn output(&self, arguments: &[&str]) -> Result<String> {
        self.with_input(arguments, b"")
    }

    fn with_input(&self, arguments: &[&str], input: &[u8]) -> Result<String> {
        let mut command = self.command()?;
        // Credential plugins prompt only where their input is a terminal.
        command.arg("--request-timeout=20s").args(arguments);
        Process::new(command)
            .input(input)
            .read()
            .with_context(|| format!("kubectl {} on {}", arguments[0], self.context))
    }

    /// Those of `kinds` that match `selector`.
    pub fn list(&self, kinds: &str, selector: &str) -> Result<Vec<Value>> {
        items(&self.output(&["get", kinds, "--output=json", &format!("--selector={selector}")])?)
    }

    /// What the cluster has under the names of `objects`.
    pub(super) fn get_existing(&self, objects: &[Value]) -> Result<Vec<Value>> {
        items(&self.with_input(&["get", "--filename=-", "--ignore-not-found", "--output=json"], &as_list(objects))?)
    }

    /// In order. On the server's side, since the client's would copy a Secret's values into an annotation.
    pub fn apply(&self, objects: &[Value]) -> Result<()> {
        let words = ["apply", "--server-side", "--force-conflicts", "--field-manager=palisade", "--filename=-"];
        self.with_input(&words, &as_list(objects)).map(drop)
    }

    /// `target` is `KIND/NAME`. The command is to follow.
    pub fn exec(&self, target: &str, container: &str, flags: &[&str]) -> Result<Command> {
        let mut exec = self.command()?;
        exec.args(["exec", "--quiet", "--stdin", "--container", container]).args(flags).args([target, "--"]);
        Ok(exec)
    }

    /// An operator who may not look at namespaces has been given one.
    pub(super) fn ensure_namespace(&self, operator: Operator) -> Result<()> {
        let found = self.output(&["get", "namespace", &self.namespace, "--ignore-not-found", "--output=name"]);
        if !found.is_ok_and(|name| name.is_empty()) {
            return Ok(());
        }
        operator.notify(format_args!("making the namespace {}, which admits only restricted pods", self.namespace));
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        self.apply(&[
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace, "labels": labels}}),
        ])
    }
}

fn as_list(objects: &[Value]) -> Vec<u8> {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string().into_bytes()
}

/// kubectl prints nothing, one object or a list.
pub fn items(text: &str) -> Result<Vec<Value>> {
    if text.is_empty() {
        return Ok(Vec::new());
    }
    let mut found: Value = serde_json::from_str(text).context("kubectl printed no JSON")?;
    Ok(match found.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => vec![found],
    })
}
