//! `palisade guard`, as a process. The commands given to it are data.

use std::fs;
use std::io::Write;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use tempfile::TempDir;

struct Home(TempDir);

impl Home {
    fn with(user_settings: &str, project_settings: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        for (directory, settings) in [(".palisade", user_settings), ("project", project_settings)] {
            fs::create_dir(home.path().join(directory)).unwrap();
            fs::write(home.path().join(directory).join("palisade.toml"), settings).unwrap();
        }
        Self(home)
    }

    fn start(&self, arguments: &[&str]) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_palisade"));
        command
            .arg("guard")
            .args(arguments)
            .env_clear()
            .env("HOME", self.0.path())
            .env("TMPDIR", "/srv/scratch")
            .current_dir(self.0.path().join("project"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// The exit status, stdout and stderr.
    fn run(&self, arguments: &[&str], input: &str) -> (i32, String, String) {
        let mut child = self.start(arguments);
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stdout).unwrap(),
            String::from_utf8(output.stderr).unwrap(),
        )
    }
}

fn payload(command: &str) -> String {
    json!({"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": command}}).to_string()
}

#[test]
fn the_hook_allows_denies_and_refuses() {
    let home = Home::with("", "");
    assert_eq!(home.run(&["hook"], &payload("ls")), (0, String::new(), String::new()));
    assert!(matches!(home.run(&["hook"], &payload("cat .env")), (0, answer, _) if answer.contains("\"deny\"")));
    assert!(matches!(home.run(&["hook"], "{"), (2, _, reason) if reason.contains("payload")));
}

#[test]
fn a_fatal_signal_blocks_the_call() {
    for signal in [Signal::SIGSEGV, Signal::SIGABRT] {
        let mut hook = Home::with("", "").start(&["hook"]);
        let mut stdin = hook.stdin.take().unwrap();
        // More than a pipe holds, so the hook has started reading by the time this returns.
        stdin.write_all(&vec![b' '; 2 << 20]).unwrap();
        kill(Pid::from_raw(hook.id().cast_signed()), signal).unwrap();
        let output = hook.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains("crashed"));
    }
}

#[test]
fn only_the_operator_loosens() {
    let (off, call) = ("[guard.rules]\ngit-clean = 'off'\n", payload("git clean -f"));
    assert_eq!(Home::with(off, "").run(&["hook"], &call).1, "");
    assert!(Home::with(off, "").run(&["hook", "--managed"], &call).1.contains("\"deny\""));
    assert!(Home::with("", off).run(&["hook"], &call).1.contains("ignored: guard.rules.git-clean"));
}

#[test]
fn a_managed_hook_takes_no_loosening_from_the_environment() {
    let (home, call) = (Home::with("", ""), payload("rm -r /srv/scratch/x"));
    assert_eq!(home.run(&["hook"], &call).1, "");
    assert!(home.run(&["hook", "--managed"], &call).1.contains("[delete-outside]"));
}

#[test]
fn a_broken_file_is_named_and_weakens_nothing() {
    let home = Home::with("[guard.rules]\ngit-clean = 'off'\ngit-discrad = 'off'\n", "");
    let (status, message, _) = home.run(&["check", "git clean -f"], "");
    assert!(status == 1 && message.contains("[git-clean]") && message.contains("palisade.toml:3"), "{message}");
    assert!(home.run(&["hook"], &payload("ls")).1.contains("palisade.toml:3"));
    assert_eq!(home.run(&["test"], "").0, 1);
}

#[test]
fn explain_underlines_the_span() {
    let (status, text, _) = Home::with("", "").run(&["explain", "-"], "true\ncd ~ && rm -r \x1bé");
    assert_eq!(status, 0);
    assert!(text.contains("   2 | cd ~ && rm -r \\u{1b}é\n     |         ^^^^^^^^^^^^^ deletes /"), "{text}");
}

#[test]
fn own_rules_are_listed_and_tested() {
    let rule = "[[guard.custom]]\nid = 'no-publish'\nprogram = 'npm'\nsubcommand = ['publish']\nreason = 'r'\ndenies = ['npm publish']\n";
    let home = Home::with("", rule);
    assert!(home.run(&["rules"], "").1.lines().any(|line| line.starts_with("no-publish") && line.contains("deny")));
    assert_eq!(home.run(&["test"], "").0, 0);
    let (status, text, _) = Home::with("", &format!("{rule}allows = ['sudo npm publish']")).run(&["test"], "");
    assert!(status == 1 && text.contains("no-publish: matches `sudo npm publish`"), "{text}");
}
