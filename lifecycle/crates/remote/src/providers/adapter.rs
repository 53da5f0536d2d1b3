//! Providers that are bash functions, in the folders of `REMOTE_SANDBOX_ADAPTERS`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Once;

use anyhow::{Context, Result};
use palisade_process::{Output, Process};
use palisade_system::operator::Operator;
use palisade_system::programs::Programs;
use palisade_system::state::StateHome;
use palisade_system::{crypto, disk, variables};

use super::provider::{INLINE_UPLOAD_LIMIT, inline_upload_script, skipped_row};
use super::{Capability, Machine, MachineSpec, MachineStatus, ProtectedPort, Provider};
use crate::UsageError;
use crate::matrix::{HTTPS_ROW, SSH_ROW, output_folder, tag};
use crate::row_result::RowResult;
use crate::streams::Streams;

const VARIABLE: &str = "REMOTE_SANDBOX_ADAPTERS";
const REQUIRED: [&str; 5] = ["preflight", "create", "exec", "destroy", "list"];
/// Its arguments are the files, `--`, and a command. A file saved with a BOM or CRLF loads like any other.
const LOADER: &str = r#"
while [ "$1" != -- ]; do
  if LC_ALL=C grep -qE $'\r$|^\xef\xbb\xbf' "$1"; then
    source <(LC_ALL=C sed -e $'1s/^\xef\xbb\xbf//' -e $'s/\r$//' "$1") >&2
  else
    "$BASH" -n "$1" || exit
    source "$1" >&2
  fi
  shift
done
shift
case $1 in *_list) set -o pipefail ;; esac
"$@""#;

#[derive(Clone, Default)]
pub(super) struct Adapters {
    files: Vec<PathBuf>,
    functions: Vec<String>,
}

impl Adapters {
    pub(super) fn load() -> Result<Self> {
        let mut adapters = Self::default();
        let folders = variables::path(VARIABLE).unwrap_or_default();
        for folder in std::env::split_paths(&folders).filter(|folder| !folder.as_os_str().is_empty()) {
            let entries = fs::read_dir(std::path::absolute(&folder)?);
            let entries =
                entries.map_err(|error| UsageError(format!("{VARIABLE} names {}: {error}", folder.display())))?;
            let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
            files.retain(|file| file.extension().is_some_and(|extension| extension == "sh") && file.is_file());
            files.sort();
            adapters.files.extend(files);
        }
        if !adapters.files.is_empty() {
            let declared = Process::new(adapters.bash()?.args(["declare", "-F"])).timeout_secs(30).capture()?.success();
            let declared =
                declared.map_err(|error| UsageError(format!("an adapter in {VARIABLE} does not load: {error}")))?;
            adapters.functions = declared.lines().filter_map(|line| line.split(' ').nth(2)).map(String::from).collect();
        }
        Ok(adapters)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.functions.iter().filter_map(|function| function.strip_suffix("_preflight"))
    }

    /// The five functions replace a built-in provider, and hooks alone are added to it.
    pub(super) fn apply(
        &self,
        name: &str,
        built_in: Option<Box<dyn Provider>>,
        operator: Operator,
    ) -> Result<Option<Box<dyn Provider>>> {
        let mut adapter = Adapter { adapters: self.clone(), name: name.into(), base: None };
        let missing = REQUIRED.iter().filter(|verb| adapter.function(verb).is_none());
        let missing: Vec<String> = missing.map(|verb| format!("{name}_{verb}")).collect();
        if missing.len() == REQUIRED.len() {
            let has_hooks = ["row_ssh", "row_https", "restart"].iter().any(|hook| adapter.function(hook).is_some());
            if built_in.is_none() || !has_hooks {
                return Ok(built_in);
            }
            adapter.base = built_in;
        } else if !missing.is_empty() {
            return Err(UsageError(format!("the adapter for {name} lacks {}", missing.join(", "))).into());
        }
        static NAMED: Once = Once::new();
        NAMED.call_once(|| report_withheld_variables(operator));
        Ok(Some(Box::new(adapter)))
    }

    fn bash(&self) -> Result<Command> {
        let mut command = Programs::outside(&[]).command("bash")?;
        command.args(["-c", LOADER, "adapter"]).args(&self.files).arg("--");
        command.env("MATRIX_TAG", tag()?).env("MATRIX_OUT", output_folder()?);
        Ok(command)
    }
}

fn report_withheld_variables(operator: Operator) {
    // Bash or we set these again, or no adapter reads them.
    const NOT_WORTH_REPORTING: [&str; 5] = ["PWD", "OLDPWD", "_", "MATRIX_OUT", VARIABLE];
    let given = Programs::outside(&[]).variables();
    let withheld = std::env::vars_os().filter(|(name, _)| !given.contains_key(name));
    let names = withheld.map(|(name, _)| name.to_string_lossy().into_owned());
    let names = Vec::from_iter(names.filter(|name| !NOT_WORTH_REPORTING.contains(&name.as_str())));
    if !names.is_empty() {
        operator.notify(format_args!(
            "adapters do not get environment variables that point into the project or control an interpreter: {}",
            names.join(", ")
        ));
    }
}

struct Adapter {
    adapters: Adapters,
    name: String,
    /// The provider to which the adapter only adds hooks.
    base: Option<Box<dyn Provider>>,
}

impl Adapter {
    fn function(&self, verb: &str) -> Option<String> {
        let spellings = [self.name.clone(), self.name.replace('-', "_")].map(|name| format!("{name}_{verb}"));
        spellings.into_iter().find(|function| self.adapters.functions.contains(function))
    }

    fn command(&self, verb: &str, spec: Option<&MachineSpec>) -> Result<Command> {
        tracing::info!("calling the adapter function {}_{verb}", self.name);
        let mut command = self.adapters.bash()?;
        command.arg(self.function(verb).with_context(|| format!("there is no {}_{verb}", self.name))?);
        if let Some(spec) = spec {
            command.env("MATRIX_TAG", &spec.tag).env("IMAGE", spec.image.as_deref().unwrap_or_default());
        }
        Ok(command)
    }

    /// Where the tag and the state folder that a machine was made with are noted. A later call may come from elsewhere.
    fn machine_record(&self, id: &str) -> Result<PathBuf> {
        let folder = disk::private_directory(StateHome::open()?.path().join("remote/adapters"))?;
        Ok(folder.join(crypto::digest(format!("{} {id}", self.name).as_bytes())))
    }

    fn command_for(&self, verb: &str, id: &str) -> Result<Command> {
        let mut command = self.command(verb, None)?;
        if let Some((tag, folder)) = disk::read_json::<(String, PathBuf)>(&self.machine_record(id)?)? {
            command.env("MATRIX_TAG", tag).env("MATRIX_OUT", folder);
        }
        command.arg(id);
        Ok(command)
    }

    fn call(&self, verb: &str, id: Option<&str>, spec: Option<&MachineSpec>, seconds: u64) -> Result<String> {
        let mut command = id.map_or_else(|| self.command(verb, None), |id| self.command_for(verb, id))?;
        command.envs(spec.map(|spec| ("IMAGE", spec.image.as_deref().unwrap_or_default())));
        let output = Process::new(&mut command).timeout_secs(seconds).capture().and_then(Output::success);
        output.with_context(|| format!("{}_{verb}", self.name))
    }

    fn row(&self, hook: &str, row: &str, id: &str) -> Option<Result<RowResult>> {
        self.function(hook)?;
        Some(self.command(hook, None).and_then(|mut command| {
            let output = Process::new(command.arg(id)).timeout_secs(180).capture()?;
            let outcome = output.stdout_text().lines().filter_map(RowResult::find).find(|outcome| outcome.id == row);
            outcome.with_context(|| format!("{}_{hook} printed no RESULT line for {row}", self.name))
        }))
    }

    fn base(&self, capability: Capability) -> Result<&dyn Provider> {
        self.base.as_deref().ok_or_else(|| self.unsupported(capability))
    }
}

impl Provider for Adapter {
    fn name(&self) -> &str {
        &self.name
    }

    fn missing_capabilities(&self) -> Vec<Capability> {
        use Capability::{Https, KeepAlive, Lifetime, Pause, Probe, ProtectedPort, Restart, Size};
        let own = || vec![Probe, Pause, ProtectedPort, KeepAlive, Restart, Https, Size, Lifetime];
        let mut missing_capabilities = self.base.as_ref().map_or_else(own, |base| base.missing_capabilities());
        for (capability, hook) in [(Restart, "restart"), (Https, "row_https")] {
            missing_capabilities.retain(|lacked| *lacked != capability || self.function(hook).is_none());
        }
        missing_capabilities
    }

    fn preflight(&self) -> Result<()> {
        self.base.as_ref().map_or_else(|| self.call("preflight", None, None, 120).map(drop), |base| base.preflight())
    }

    fn planned_id(&self, spec: &MachineSpec) -> Result<Option<String>> {
        self.base.as_ref().map_or_else(|| Ok(Some(spec.name.clone())), |base| base.planned_id(spec))
    }

    fn create(&self, spec: &MachineSpec) -> Result<Machine> {
        if let Some(base) = &self.base {
            return base.create(spec);
        }
        disk::private_directory(output_folder()?.join(".state"))?;
        disk::write_json(&self.machine_record(&spec.name)?, &(&spec.tag, output_folder()?))?;
        self.call("create", Some(&spec.name), Some(spec), 1200).map(|_| Machine::named(&spec.name))
    }

    fn await_boot(&self, id: &str) -> Result<()> {
        self.base.as_ref().map_or(Ok(()), |base| base.await_boot(id))
    }

    fn exec(&self, id: &str, script: &str, streams: Streams) -> Result<i32> {
        match &self.base {
            Some(base) => base.exec(id, script, streams),
            None => streams.run(self.command_for("exec", id)?.arg(script), &[]),
        }
    }

    fn destroy(&self, id: &str) -> Result<()> {
        self.base.as_ref().map_or_else(|| self.call("destroy", Some(id), None, 300).map(drop), |base| base.destroy(id))
    }

    fn list(&self, spec: &MachineSpec) -> Result<Vec<Machine>> {
        self.base.as_ref().context("an adapter can only count its machines")?.list(spec)
    }

    fn count(&self, spec: &MachineSpec) -> Result<usize> {
        if let Some(base) = &self.base {
            return base.count(spec);
        }
        // `grep -c` prints 0 and fails.
        let output = Process::new(self.command("list", Some(spec))?).timeout_secs(120).capture()?;
        let count = output.stdout_text().split_whitespace().next_back().and_then(|count| count.parse().ok());
        let is_sure =
            output.status == 0 || (output.status == 1 && count == Some(0) && output.stderr_text().trim().is_empty());
        count
            .filter(|_| is_sure)
            .with_context(|| format!("{}_list gave no count: {:.300}", self.name, output.stderr_text().trim()))
    }

    fn probe(&self, id: &str) -> Result<MachineStatus> {
        self.base(Capability::Probe)?.probe(id)
    }

    fn pause(&self, id: &str) -> Result<MachineStatus> {
        self.base(Capability::Pause)?.pause(id)
    }

    fn resume(&self, id: &str, seconds: Option<u32>) -> Result<()> {
        self.base(Capability::Pause)?.resume(id, seconds)
    }

    fn is_destroyed_on_timeout(&self, id: &str) -> Result<bool> {
        self.base(Capability::Pause)?.is_destroyed_on_timeout(id)
    }

    fn keep_alive(&self, id: &str) -> Result<()> {
        self.base(Capability::KeepAlive)?.keep_alive(id)
    }

    fn protected_port(&self, id: &str, port: u16) -> Result<ProtectedPort> {
        self.base(Capability::ProtectedPort)?.protected_port(id, port)
    }

    fn restart(&self, id: &str) -> Result<()> {
        match self.function("restart") {
            Some(_) => self.call("restart", Some(id), None, 300).map(drop),
            None => self.base(Capability::Restart)?.restart(id),
        }
    }

    fn largest_file(&self) -> usize {
        self.base.as_ref().map_or(INLINE_UPLOAD_LIMIT, |base| base.largest_file())
    }

    fn write_file(&self, id: &str, path: &str, content: &[u8]) -> Result<()> {
        match &self.base {
            Some(base) => base.write_file(id, path, content),
            None => self.shell(id, &inline_upload_script(path, content)).map(drop),
        }
    }

    fn ssh_row(&self, id: &str) -> Result<RowResult> {
        let inherited = || self.base.as_ref().map_or(Ok(skipped_row(SSH_ROW)), |base| base.ssh_row(id));
        self.row("row_ssh", SSH_ROW, id).unwrap_or_else(inherited)
    }

    fn https_row(&self, id: &str) -> Result<RowResult> {
        let inherited = || self.base.as_ref().map_or(Ok(skipped_row(HTTPS_ROW)), |base| base.https_row(id));
        self.row("row_https", HTTPS_ROW, id).unwrap_or_else(inherited)
    }
}
