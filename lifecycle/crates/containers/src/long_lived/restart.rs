//! What is checked, and asked, before a change ends what runs in a sandbox.

use anyhow::{Result, bail, ensure};
use palisade_process::Process;
use palisade_sandbox::hardening::Hardening;
use palisade_sandbox::long_lived::Status;
use palisade_system::display::short_list;
use palisade_system::programs::ROOTS_PATH;
use palisade_system::sandbox_paths::CHECKOUT;

use super::applied::Applied;
use super::prepare::PreparedChange;
use super::sandbox::{ComposeSandbox, status_of};
use super::start::main_container;
use crate::ssh;

impl ComposeSandbox {
    pub(super) fn check_before_restart(&self, change: &PreparedChange, may_end_programs: bool) -> Result<()> {
        let Some(earlier) = &change.current.applied else { return Ok(()) };
        let status = status_of(main_container(&change.current.services));
        if earlier.checkout.is_none() && change.layers.checkout.is_some() && status != Status::Absent {
            self.require_nothing_hidden(earlier)?;
        }
        if ![Status::Ready, Status::Paused].contains(&status) {
            return Ok(());
        }
        let wants_sshd = ssh::port(&change.settings.access).is_some();
        if earlier.image_id != change.software.image.id || wants_sshd && earlier.ssh_port.is_none() {
            self.require_fit_image(change, wants_sshd)?;
        }
        if may_end_programs { Ok(()) } else { self.ask_to_end_programs(earlier, change) }
    }

    /// Runs `script` in a container of `image` that has no network. `None` if the image has no shell.
    fn look(&self, image: &str, flags: &[String], script: &str) -> Result<Option<String>> {
        let mut run = self.engine.container("run", Hardening { disables_labels: true, ..Hardening::READ_ONLY })?;
        run.args(["--rm", "--network=none", "--pull=never", "--no-healthcheck", "--workdir=/", "--entrypoint=sh"]);
        run.arg(format!("--env=PATH={ROOTS_PATH}")).args(flags).args([image, "-c", script]);
        let said = Process::new(run).timeout_secs(120).capture()?;
        if [126, 127].contains(&said.status) { Ok(None) } else { Ok(Some(said.success()?)) }
    }

    fn require_fit_image(&self, change: &PreparedChange, wants_sshd: bool) -> Result<()> {
        let (image, name) = (&change.software.image, &self.entry.name);
        let script = format!("for it in {}; do command -v $it >/dev/null || echo $it; done", ssh::PROGRAMS.join(" "));
        let Some(missing) = self.look(&image.id, &[], &script)? else {
            bail!("the image {} has no shell, so {name} stays as it is", image.reference)
        };
        ensure!(
            !wants_sshd || missing.trim().is_empty(),
            "access.ssh needs OpenSSH's server in the image, as the default one has; {name} stays as it is"
        );
        Ok(())
    }

    fn require_nothing_hidden(&self, earlier: &Applied) -> Result<()> {
        let mut flags = vec![format!("--volumes-from={}:ro", earlier.container), format!("--user={}", earlier.user)];
        flags.extend(self.engine.is_rootless_podman().then(|| "--userns=keep-id".into()));
        let script =
            format!(r#"for it in {CHECKOUT}/* {CHECKOUT}/.[!.]*; do [ ! -e "$it" ] || {{ echo x; break; }}; done"#);
        ensure!(
            self.look(&earlier.image_id, &flags, &script)?.is_none_or(|found| found.trim().is_empty()),
            "the checkout would hide what {0} has in {CHECKOUT}; move that first: palisade shell {0} -- mv {CHECKOUT} {CHECKOUT}.old",
            self.entry.name
        );
        Ok(())
    }

    fn ask_to_end_programs(&self, earlier: &Applied, change: &PreparedChange) -> Result<()> {
        let programs = match self.running_programs(earlier) {
            Ok(programs) if programs.is_empty() => return Ok(()),
            Ok(programs) => short_list(&programs, 8),
            Err(error) => format!("{error:#}"),
        };
        let mut causes = earlier.changes_in(&change.layers.load_trusted()?)?;
        causes.retain(|field| !earlier.can_take_on(field, &change.layers));
        let cause = if causes.is_empty() { "this".into() } else { format!("the change to {}", short_list(&causes, 5)) };
        let warning = format!("{cause} needs a restart of {}, which ends what runs in it: {programs}", self.entry.name);
        match self.operator.confirm(format_args!("{warning}\nGo on?"))? {
            Some(true) => Ok(()),
            Some(false) => bail!("nothing was changed"),
            None => bail!("{warning}\nNothing was changed. If you mean it, add --restart"),
        }
    }
}
