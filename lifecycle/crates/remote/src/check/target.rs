//! Puts a script on a machine, runs it detached, and follows its output by polling.
//!
//! Providers cut long calls off, so every call here is short. Each can be repeated without harm.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use palisade_process::interrupt::{self, Interrupted};
use palisade_system::display::quoted;

use super::log::Log;
use super::scripts::{COMMON, Script};
use super::settings::{Settings, is_signed};
use crate::providers::Provider;
use crate::row_result::Status;

const MAX_ATTEMPTS: u32 = 6;
/// How long a script may run on after its closing line.
const WAIT_AFTER_CLOSING_LINE: Duration = Duration::from_secs(60);
const POLL_CHUNK_SIZE: usize = 45 * 1024;
const MAX_LOG: usize = 32 * 1024 * 1024;
/// Sets an answer apart from what a provider's program or a shell's start-up files print.
const ANSWER_PREFIX: &str = "palisade-answer:";

/// The kind of a script's last line.
#[derive(PartialEq)]
pub(super) enum ClosingLine {
    Summary,
    Probe,
}

#[derive(Clone, Copy)]
pub(super) struct CheckTarget<'a> {
    pub(super) provider: &'a dyn Provider,
    pub(super) id: &'a str,
    pub(super) settings: &'a Settings,
    /// This check's own folder, as a word for the machine's shell. A home may outlive its machine, and hold an
    /// earlier check's results.
    pub(super) folder: &'a str,
}

impl CheckTarget<'_> {
    /// The one line that `script` prints.
    pub(super) fn query(&self, script: &str) -> Result<String> {
        let output =
            self.provider.shell(self.id, &format!("set -e; said=$({script}); echo; echo \"{ANSWER_PREFIX}$said:\""))?;
        let answer = output.lines().find_map(|line| line.trim_end().strip_prefix(ANSWER_PREFIX)?.strip_suffix(':'));
        answer.map(String::from).context("the machine's answer is incomplete")
    }

    pub(super) fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        for _ in 1..MAX_ATTEMPTS {
            match attempt() {
                Err(error) if Interrupted::behind(error.as_ref()).is_none() => interrupt::sleep(self.settings.poll)?,
                outcome => return outcome,
            }
        }
        attempt().with_context(|| format!("the machine failed {MAX_ATTEMPTS} calls in a row"))
    }

    /// Runs `script` to its last line, in a folder of that `name` within the check's.
    pub(super) fn run(
        &self,
        name: &str,
        script: &Script,
        program: Option<&[u8]>,
        variables: &[(&str, String)],
        log: &mut Log,
    ) -> Result<ClosingLine> {
        let folder = self.retry(|| self.query(&format!("mkdir -p {0}/{name} && cd {0}/{name} && pwd", self.folder)))?;
        self.upload(&format!("{folder}/check.sh"), script.text.as_bytes())?;
        if script.installs_palisade {
            self.upload(&format!("{folder}/common.sh"), COMMON.as_bytes())?;
        }
        let (signed, plain): (Vec<_>, Vec<_>) = self.settings.forwarded.iter().cloned().partition(is_signed);
        // The command that starts the check may be an argument of a program on this computer.
        if !signed.is_empty() {
            let exports = signed.iter().map(|(name, url)| format!("export {name}={}\n", quoted(url)));
            self.upload(&format!("{folder}/signed"), String::from_iter(exports).as_bytes())?;
        }
        let mut variables = [variables, &plain].concat();
        if let Some(program) = program {
            log.line(format_args!(
                "== upload {} bytes, sha256 {}",
                program.len(),
                palisade_system::crypto::digest(program)
            ));
            self.upload(&format!("{folder}/palisade"), program)?;
            variables.push(("PALISADE_UPLOAD", format!("{folder}/palisade")));
        }
        let variables: Vec<String> = variables.iter().map(|(name, value)| quoted(&format!("{name}={value}"))).collect();
        let (folder, variables) = (quoted(&folder), variables.join(" "));
        let start = format!(
            r#"cd {folder} || exit
            command -v bash >/dev/null && command -v setsid >/dev/null || {{ echo 'a check needs bash and setsid' >&2; exit 127; }}
            if mkdir started 2>/dev/null; then
              if [ -e signed ]; then . ./signed; rm -f signed signed.*; fi
              env {variables} setsid nohup sh -c 'echo $$ >pid; (cd; exec bash "$0/check.sh"); echo $? >status' \
                "$PWD" >check.log 2>&1 </dev/null &
            fi
            [ -s pid ] || sleep 0.1; [ -s pid ] || sleep 2; [ -s pid ]"#
        );
        self.retry(|| self.provider.shell(self.id, &start)).context("cannot start the check")?;
        self.follow(&folder, log)
    }

    fn upload(&self, path: &str, content: &[u8]) -> Result<()> {
        let attempt = || -> Result<()> {
            for (index, part) in content.chunks(self.provider.largest_file()).enumerate() {
                interrupt::check()?;
                self.retry(|| self.provider.write_file(self.id, &format!("{path}.{index:06}"), part))?;
            }
            let join =
                format!("{{ cat {0}.[0-9]* 2>/dev/null || :; }} >{0} && chmod +x {0} && wc -c <{0}", quoted(path));
            let size = self.retry(|| self.query(&join))?;
            ensure!(size.trim().parse() == Ok(content.len()), "{size:.20} of {} bytes arrived", content.len());
            Ok(())
        };
        attempt().with_context(|| format!("cannot upload {path}"))
    }

    fn follow(&self, folder: &str, log: &mut Log) -> Result<ClosingLine> {
        let (start, mut received, mut pending) = (Instant::now(), 0, Vec::new());
        let mut failed_steps = 0;
        // The latest closing line, and when it came.
        let mut closing: Option<(String, Instant)> = None;
        loop {
            let (ending, bytes) = self.retry(|| self.poll(folder, received))?;
            received += bytes.len();
            let has_more = bytes.len() == POLL_CHUNK_SIZE;
            pending.extend(bytes);
            if ending.is_some() && !has_more && pending.last().is_some_and(|last| *last != b'\n') {
                pending.push(b'\n');
            }
            let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
            for line in String::from_utf8_lossy(pending.drain(..whole).as_slice()).lines() {
                log.relay(line);
                // A probe has no rows, and reports a step as `NAME FAIL`.
                failed_steps += usize::from(line.split_whitespace().nth(1) == Some("FAIL"));
                if line.starts_with("PROBE-END") || line.starts_with("SUMMARY") {
                    closing = Some((line.into(), Instant::now()));
                }
            }
            // A line that only looks like the last one must not end the run, nor a server that a check leaves in front.
            let is_over = |(_, when): &&(String, Instant)| {
                !has_more && (ending.is_some() || when.elapsed() > WAIT_AFTER_CLOSING_LINE)
            };
            if let Some((line, _)) = closing.as_ref().filter(is_over) {
                let is_probe = line.starts_with("PROBE-END");
                ensure!(!is_probe || failed_steps == 0, "{failed_steps} of the probe's steps failed");
                let counted = line.split_whitespace().find_map(|word| word.strip_prefix("fails="));
                if log.count(Status::Fail) == 0 {
                    ensure!(counted.is_none_or(|fails| fails == "0"), "the check counts failures that no row shows");
                    if let Some(ending) = ending.filter(|ending| ending != "exited with 0") {
                        bail!("the check {ending}, and no row shows why");
                    }
                }
                return Ok(if is_probe { ClosingLine::Probe } else { ClosingLine::Summary });
            }
            ensure!(received <= MAX_LOG, "the check printed more than {} MiB", MAX_LOG >> 20);
            ensure!(
                start.elapsed() < self.settings.limit,
                "the check did not end within {} s",
                self.settings.limit.as_secs_f64()
            );
            match ending {
                _ if has_more => interrupt::check()?,
                Some(ending) => bail!("the check {ending} before its SUMMARY or PROBE-END line"),
                None => interrupt::sleep(self.settings.poll)?,
            }
        }
    }

    /// How the script ended, if it has, and its output from `offset` on. The first is read first, so no output is
    /// missed.
    fn poll(&self, folder: &str, offset: usize) -> Result<(Option<String>, Vec<u8>)> {
        let answer = self.query(&format!(
            r#"cd {folder} || exit
            if kill -0 "$(cat pid)" 2>/dev/null; then state=running; else state=lost; fi
            [ ! -s status ] || state=$(cat status)
            echo "$state $(tail -c +{} check.log | head -c {POLL_CHUNK_SIZE} | base64 | tr -d '\n')""#,
            offset + 1
        ))?;
        let (state, encoded) = answer.split_once(' ').context("the machine's answer is incomplete")?;
        let ending = match state {
            "running" => None,
            "lost" => Some("was killed".into()),
            status => Some(format!("exited with {status:.3}")),
        };
        Ok((ending, BASE64_STANDARD.decode(encoded)?))
    }
}
