//! Runs in the tmux pane, and starts the bridge again whenever it fails.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgrp, getpid};
use palisade_process::{Process, interrupt};
use palisade_system::operator::Operator;

use super::files::{GatewayFiles, now};
use super::launch::BridgeLaunch;
use super::{Backend, POLL_INTERVAL, tmux};

const RESTART_DELAY: Duration = Duration::from_secs(3);
/// A bridge that fails at once never has a heartbeat.
const FIRST_HEARTBEAT_DELAY: Duration = Duration::from_secs(1);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(20);
const TERMINATE_TIMEOUT: Duration = Duration::from_secs(5);
/// Pi stays up after printing this, but answers no more messages.
const STALE_MESSAGE: &[u8] = b"ctx is stale";

enum BridgeExit {
    Finished,
    Failed(String),
    Stopped,
}

pub fn run(launch_file: &Path, operator: Operator) -> Result<()> {
    let launch = BridgeLaunch::take_from(launch_file).context("this command is internal to `palisade gateway`")?;
    let files = &launch.files;
    let _alive = files.try_lock_supervisor()?.context("another supervisor is running")?;
    files.open_log()?;
    tmux::set_up_pane(&launch.tmux, &files.file("log"))?;
    interrupt::catch()?;
    let outcome = supervise(&launch, operator);
    files.clear();
    outcome.iter().for_each(|()| operator.notify("the gateway has ended"));
    operator.notify_on_error(outcome);
    // Tmux made this process a group's leader. What the bridge left behind goes with it.
    if getpgrp() == getpid() {
        kill(Pid::from_raw(0), Signal::SIGKILL)?;
    }
    Ok(())
}

fn supervise(launch: &BridgeLaunch, operator: Operator) -> Result<()> {
    let (files, backend, started) = (&launch.files, launch.files.backend, now());
    let tokens = launch.has_tokens.map_or("n/a", |has| if has { "present" } else { "absent" });
    for launches in 1u64.. {
        let state = format!(
            "backend={backend}\nsession={}\nbridge_token={tokens}\nstarted={started}\nlast_launch={}\nlaunches={launches}",
            backend.session(),
            now()
        );
        // A full disk is no reason to drop the bridge.
        let _ = files.write("state", &state);
        let logged = files.log_size();
        let end = match spawn(launch) {
            Ok(mut bridge) => {
                let end = watch(&mut bridge, files, logged);
                terminate(&mut bridge);
                end?
            }
            Err(error) => BridgeExit::Failed(format!("cannot be run: {error}")),
        };
        files.remove("heartbeat");
        let BridgeExit::Failed(why) = end else { break };
        operator.notify(format_args!("{backend} {why}; starting it again in {} s", RESTART_DELAY.as_secs()));
        let _ = files.write("state", format!("{state}\nlast_failure={}", now()));
        let paused = Instant::now();
        while paused.elapsed() < RESTART_DELAY {
            if !sleep_then_check_session() {
                return Ok(());
            }
        }
    }
    Ok(())
}

fn spawn(launch: &BridgeLaunch) -> io::Result<Child> {
    let of_pane = std::env::vars_os().filter(|(name, _)| ["TERM", "TMUX", "TMUX_PANE"].iter().any(|it| name == it));
    let mut bridge = Command::new(&launch.program);
    bridge.args(&launch.arguments).current_dir(&launch.directory);
    bridge.env_clear().envs(launch.variables.iter().cloned()).envs(of_pane).env("PWD", &launch.directory);
    Process::new(bridge).spawn()
}

/// Returns false after a signal, or once the tmux session is killed, which closes the terminal.
fn sleep_then_check_session() -> bool {
    interrupt::sleep(2 * POLL_INTERVAL).is_ok() && io::stdin().is_terminal()
}

fn watch(bridge: &mut Child, files: &GatewayFiles, mut logged: u64) -> Result<BridgeExit> {
    let (mut next_beat, mut unmatched) = (Instant::now() + FIRST_HEARTBEAT_DELAY, Vec::new());
    while sleep_then_check_session() {
        if let Some(status) = bridge.try_wait()? {
            return Ok(if status.success() {
                BridgeExit::Finished
            } else {
                BridgeExit::Failed(format!("failed ({status})"))
            });
        }
        let size = files.log_size();
        if size != logged {
            // The phrase may arrive in two parts.
            unmatched.drain(..unmatched.len().saturating_sub(STALE_MESSAGE.len()));
            let new_output = files.logged_since(logged.min(size)).unwrap_or_default();
            logged = size.max(logged.min(size) + new_output.len() as u64);
            unmatched.extend(new_output);
            if files.backend == Backend::Pi
                && unmatched.windows(STALE_MESSAGE.len()).any(|window| window == STALE_MESSAGE)
            {
                let _ = files.write("stale", now());
                return Ok(BridgeExit::Failed("has lost its session".into()));
            }
            let _ = files.trim_log();
            logged = logged.min(files.log_size());
        }
        if Instant::now() >= next_beat {
            let _ = files.write("heartbeat", now());
            next_beat = Instant::now() + HEARTBEAT_INTERVAL;
        }
    }
    Ok(BridgeExit::Stopped)
}

fn terminate(bridge: &mut Child) {
    let is_running = |bridge: &mut Child| matches!(bridge.try_wait(), Ok(None));
    if is_running(bridge) {
        let _ = kill(Pid::from_raw(bridge.id().cast_signed()), Signal::SIGTERM);
    }
    let asked = Instant::now();
    while is_running(bridge) && asked.elapsed() < TERMINATE_TIMEOUT {
        std::thread::sleep(POLL_INTERVAL);
    }
    let _ = bridge.kill().and_then(|()| bridge.wait());
}
