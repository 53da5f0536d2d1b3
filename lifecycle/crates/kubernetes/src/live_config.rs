//! What changes while the pods run: the proxy's lists and credentials, and the guard's grants.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use palisade_access::credentials::InterceptionDir;
use palisade_access::egress::proxy_dirs::{ADDRESSES_FILE, INTERCEPTED_FOLDER, LIST_FILE, ProxyDirs};
use palisade_journal::records::managed_grants;
use palisade_system::disk::list_files;
use palisade_system::sandbox_paths::{HELPER_PROGRAM, PROGRAM};
use palisade_system::{crypto, untrusted_output};
use serde_json::Value;

use super::inside::{ExpectedFiles, POD_VERB};
use super::manifests::proxy::{self, CREDENTIALS, LISTS};
use super::manifests::sandbox::GRANTS;
use super::manifests::{ObjectNames, PROXY, SANDBOX, part_of, qualified_name};
use crate::sandbox::KubernetesSandbox;

/// A kubelet that nobody prompts looks about once a minute.
const TIMEOUT: Duration = Duration::from_secs(150);

type Files = BTreeMap<String, String>;

#[derive(Default)]
pub(super) struct LiveConfig {
    lists: Files,
    grants: Files,
    /// `None` where nothing is intercepted.
    pub(super) credentials: Option<Files>,
}

fn read(folder: &Path) -> Result<Files> {
    let names = list_files(folder)?.into_iter().filter_map(|name| name.into_os_string().into_string().ok());
    let names = names.filter(|name| !name.starts_with('.') && !name.contains('/'));
    names.map(|name| Ok((name.clone(), fs::read_to_string(folder.join(name))?))).collect()
}

impl LiveConfig {
    pub(super) fn read(proxy_dirs: &ProxyDirs, grants: &Path) -> Result<Self> {
        let mut lists = read(&proxy_dirs.lists)?;
        lists.retain(|name, _| [LIST_FILE, ADDRESSES_FILE].contains(&name.as_str()));
        let credentials = proxy_dirs.intercepted().exists().then(|| read(&proxy_dirs.lists.join(INTERCEPTED_FOLDER)));
        Ok(Self { lists, grants: read(grants)?, credentials: credentials.transpose()? })
    }

    /// The rules come before the list, so that no host is open without them.
    pub(super) fn objects(&self, names: ObjectNames) -> Vec<Value> {
        let secret = self.credentials.as_ref().map(|files| proxy::secret(names, files));
        let maps = [names.config_map(LISTS, &self.lists), names.config_map(GRANTS, &self.grants)];
        secret.into_iter().chain(maps).collect()
    }

    /// Changes with the authority and the rules, and not with a secret's value.
    pub(super) fn interception(&self) -> String {
        let steady = self.credentials.iter().flatten().filter(|(name, _)| !InterceptionDir::is_rotated(name.as_ref()));
        crypto::digest(format!("{:?}", Vec::from_iter(steady)).as_bytes())
    }

    fn expected_by(&self, part: &str) -> ExpectedFiles {
        let digests = |files: &Files| {
            files.iter().map(|(name, content)| (name.clone(), crypto::digest(content.as_bytes()))).collect()
        };
        if part == SANDBOX {
            return ExpectedFiles { folders: [(managed_grants(), digests(&self.grants))].into(), reloads: false };
        }
        let folders = [(LISTS, &self.lists)].into_iter().chain(self.credentials.iter().map(|it| (CREDENTIALS, it)));
        let folders = folders.map(|(folder, files)| (Path::new("/").join(folder), digests(files)));
        ExpectedFiles { folders: folders.collect(), reloads: true }
    }
}

impl KubernetesSandbox {
    pub(super) fn live_config(&self) -> Result<LiveConfig> {
        LiveConfig::read(&self.entry.proxy_dirs(), &palisade_sandbox::long_lived::guard_records(&self.entry).grants)
    }

    /// Those that the cluster no longer has as they were sent.
    pub(super) fn altered_live_config(&self) -> Result<Vec<String>> {
        let sent = self.live_config()?.objects(self.names());
        let present = self.cluster().get_existing(&sent)?;
        let content =
            |object: &Value| (qualified_name(object), object["data"].as_object().cloned().unwrap_or_default());
        Ok(sent
            .iter()
            .filter(|own| !present.iter().any(|it| content(it) == content(own)))
            .map(qualified_name)
            .collect())
    }

    /// Returns once the running pods of `parts` go by them. Tells whether any runs.
    pub(super) fn send_live_config(&self, parts: &[&str]) -> Result<bool> {
        self.require_own_cluster()?;
        let live_config = self.live_config()?;
        self.cluster().apply(&live_config.objects(self.names()))?;
        let mut pods = self.cluster().list("pods", &self.names().selector())?;
        pods.retain(|pod| parts.contains(&part_of(pod)) && super::rollout::is_running(pod));
        pods.iter().try_for_each(|pod| self.deliver(pod, &live_config.expected_by(part_of(pod))))?;
        Ok(!pods.is_empty())
    }

    fn deliver(&self, pod: &Value, expected: &ExpectedFiles) -> Result<()> {
        let (part, pod, began) = (part_of(pod), qualified_name(pod), Instant::now());
        while began.elapsed() < TIMEOUT {
            // Any change to a pod has its kubelet look at the volumes at once.
            let prompt = format!("palisade.prompted={}", jiff::Timestamp::now());
            self.cluster().output(&["annotate", "--overwrite", &pod, &prompt])?;
            let mut exec = self.cluster().exec(&pod, part, &[])?;
            exec.args([if part == PROXY { HELPER_PROGRAM } else { PROGRAM }, POD_VERB, "await"]);
            let answer = untrusted_output::capture(&mut exec, &serde_json::to_vec(expected)?)?;
            match serde_json::from_str(&answer).with_context(|| format!("the {part} does not answer"))? {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err::<_, String>(problem) => bail!("the {part} did not accept the change: {problem}"),
            }
        }
        bail!("the kubelet has not given the {part} the change; to force it: palisade restart {}", self.entry.name)
    }
}
