//! Runs in the tmux pane, and starts the bridge again whenever it fails.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgrp, getpid};
use palisade_process::{Process, interrupt};
use palisade_system::disk;
use palisade_system::operator::Operator;

use super::launch::Launch;
use super::records::{Records, now};
use super::{Backend, TICK, tmux};

const PAUSE: Duration = Duration::from_secs(3);
/// A bridge that fails at once never has a heartbeat.
const FIRST_BEAT: Duration = Duration::from_secs(1);
const BEAT: Duration = Duration::from_secs(20);
const GRACE: Duration = Duration::from_secs(5);
/// Pi stays up after printing this, but answers no more messages.
const STALE: &[u8] = b"ctx is stale";

enum End {
    Finished,
    Failed(String),
    Dismissed,
}

pub fn run(handover: &Path, operator: Operator) -> Result<()> {
    let launch: Option<Launch> = disk::read_json(handover)?;
    std::fs::remove_file(handover).context("this verb is for `palisade gateway` itself")?;
    let launch = launch.context("there is nothing to run")?;
    let records = &launch.records;
    let _alive = records.claim()?.context("another supervisor is running")?;
    records.open_log()?;
    tmux::adopt_pane(&launch.tmux, &records.file("log"))?;
    interrupt::catch()?;
    let outcome = supervise(&launch, operator);
    records.clear();
    outcome.iter().for_each(|()| operator.notify("the gateway has ended"));
    operator.notify_on_error(outcome);
    // Tmux made this process a group's leader. What the bridge left behind goes with it.
    if getpgrp() == getpid() {
        kill(Pid::from_raw(0), Signal::SIGKILL)?;
    }
    Ok(())
}

fn supervise(launch: &Launch, operator: Operator) -> Result<()> {
    let (records, backend, started) = (&launch.records, launch.records.backend, now());
    let tokens = launch.has_tokens.map_or("n/a", |has| if has { "present" } else { "absent" });
    for launches in 1u64.. {
        let state = format!(
            "backend={backend}\nsession={}\nbridge_token={tokens}\nstarted={started}\nlast_launch={}\nlaunches={launches}",
            backend.session(),
            now()
        );
        // A full disk is no reason to drop the bridge.
        let _ = records.write("state", &state);
        let logged = records.log_size();
        let end = match spawn(launch) {
            Ok(mut bridge) => {
                let end = watch(&mut bridge, records, logged);
                dismiss(&mut bridge);
                end?
            }
            Err(error) => End::Failed(format!("cannot be run: {error}")),
        };
        records.remove("heartbeat");
        let End::Failed(why) = end else { break };
        operator.notify(format_args!("{backend} {why}; starting it again in {} s", PAUSE.as_secs()));
        let _ = records.write("state", format!("{state}\nlast_failure={}", now()));
        let paused = Instant::now();
        while paused.elapsed() < PAUSE {
            if !is_wanted_a_tick_later() {
                return Ok(());
            }
        }
    }
    Ok(())
}

fn spawn(launch: &Launch) -> io::Result<Child> {
    let of_pane = std::env::vars_os().filter(|(name, _)| ["TERM", "TMUX", "TMUX_PANE"].iter().any(|it| name == it));
    let mut bridge = Command::new(&launch.program);
    bridge.args(&launch.arguments).current_dir(&launch.directory);
    bridge.env_clear().envs(launch.variables.iter().cloned()).envs(of_pane).env("PWD", &launch.directory);
    Process::new(bridge).spawn()
}

/// A session that is killed takes the terminal with it.
fn is_wanted_a_tick_later() -> bool {
    interrupt::sleep(2 * TICK).is_ok() && io::stdin().is_terminal()
}

fn watch(bridge: &mut Child, records: &Records, mut logged: u64) -> Result<End> {
    let (mut next_beat, mut unmatched) = (Instant::now() + FIRST_BEAT, Vec::new());
    while is_wanted_a_tick_later() {
        if let Some(status) = bridge.try_wait()? {
            return Ok(if status.success() { End::Finished } else { End::Failed(format!("failed ({status})")) });
        }
        let size = records.log_size();
        if size != logged {
            // The phrase may arrive in two parts.
            unmatched.drain(..unmatched.len().saturating_sub(STALE.len()));
            let news = records.logged_since(logged.min(size)).unwrap_or_default();
            logged = size.max(logged.min(size) + news.len() as u64);
            unmatched.extend(news);
            if records.backend == Backend::Pi && unmatched.windows(STALE.len()).any(|window| window == STALE) {
                let _ = records.write("stale", now());
                return Ok(End::Failed("has lost its session".into()));
            }
            let _ = records.trim_log();
            logged = logged.min(records.log_size());
        }
        if Instant::now() >= next_beat {
            let _ = records.write("heartbeat", now());
            next_beat = Instant::now() + BEAT;
        }
    }
    Ok(End::Dismissed)
}

fn dismiss(bridge: &mut Child) {
    let is_running = |bridge: &mut Child| matches!(bridge.try_wait(), Ok(None));
    if is_running(bridge) {
        let _ = kill(Pid::from_raw(bridge.id().cast_signed()), Signal::SIGTERM);
    }
    let asked = Instant::now();
    while is_running(bridge) && asked.elapsed() < GRACE {
        std::thread::sleep(TICK);
    }
    let _ = bridge.kill().and_then(|()| bridge.wait());
}
