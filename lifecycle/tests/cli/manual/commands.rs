//! Types the manual's `sh` blocks into a terminal, in a scratch home that has only loopback and no engine's socket.

use regex::RegexSet;

use super::{blocks, guides, pages};
use crate::support::fixture::Fixture;
use crate::support::terminal::Terminal;

/// A command that matches one of these is not run. Any other is.
const NOT_RUN: [&str; 11] = [
    // A checkout of Palisade, or root.
    r"^(cargo|sudo|chrt) |^(bench|fuzz|release)/",
    // An engine, a cluster or OpenShell.
    r"^(docker|agro) ",
    r"^palisade (sandbox|shell|destroy|verify NAME|compose|proxy image)",
    r"^palisade run( +#| -c 4)",
    // A long-lived sandbox.
    r"--sandbox |^palisade (restart|stop --all|cp|gateway|langfuse|config langfuse|tool uninstall)",
    r"# sets the new policy|^palisade egress allow @apt",
    // The network.
    r"^curl ",
    r"^palisade (harness install|self-upgrade|proxy presets)",
    // An account.
    r"^palisade (auth|node) ",
    r"^palisade remote (create|exec|rm|check|restart-test) ",
    // A real agent.
    r"^palisade guard install codex",
];

/// A part of a command, what it then shows, and what is typed in reply.
const REPLIES: [(&str, &str, &str); 6] = [
    ("; palisade trust", "[y/N]", "y\n"),
    ("palisade secret set", "(hidden): ", "made-up-token-0123456789\n"),
    ("palisade proxy serve", "listening", "\x03"),
    ("palisade run --credential API_TOKEN", "(palisade)", "exit\n"),
    ("palisade run --credential github --allow", "(palisade)", "exit\n"),
    ("acme && palisade run", "(palisade)", "exit\n"),
];

/// `claude` and the editor are stand-ins. No package manager is on the PATH.
const COMMON: &str = r#"mkdir -p ~/.claude ~/.local/bin; cd ~/../bin
    for name in git curl ln mkdir sh bash sleep; do ln -s $(command -v $name) .; done
    printf '#!/bin/sh\n' > claude; printf '#!/bin/sh\necho "[limits]\ncpus = 2" >> $1\n' > edit
    chmod +x claude edit; cd ~/project"#;

const ISOLATE: &str = r#"mount -t tmpfs manual /run; mkdir /run/egress
    perl -e 'socket(S, 2, 2, 0); $up = pack("a16 s x22", "lo", 1); ioctl(S, 0x8914, $up) or die $!'
    exec setsid "$@""#;

/// What a page takes for granted, and what has to hold after its commands.
fn before_and_after(page: &str) -> (&'static str, &'static str) {
    match page {
        "README.md" => ("", "grep bin.palisade ~/.claude/settings.json; test -e palisade.toml"),
        "agents.md" => ("", "grep bin.palisade ~/.claude/settings.json"),
        "credentials.md" => ("", "palisade config show | grep API_TOKEN=api.example.com"),
        "keys.md" => (
            "git init -q --bare up.git; git remote add origin $PWD/up.git; git push -qu origin main
             git branch agent/cart; echo two > README; git add README",
            "git -C up.git rev-parse agent/cart; git log -1 | grep cart",
        ),
        "moving-agro.md" => (
            r#"mkdir -p ~/.agro/sandboxes/NAME; echo '{"name": "shop"}' > ~/.agro/sandboxes/NAME/agro.json"#,
            "test -e ~/.palisade/sandboxes/shop/palisade.toml",
        ),
        "moving-cc-safety-net.md" => (
            r#"mkdir ~/.cc-safety-net; echo '{"version": 1, "safety": {"level": "strict"}}' > ~/.cc-safety-net/policy.json"#,
            "palisade config show | grep strict; test -x ~/.local/bin/cc-safety-net",
        ),
        "project-images.md" => ("", "palisade config show | grep 'cpus = 2'"),
        "proxy-service.md" => ("echo a.test > allow.txt", "test -e access.log"),
        "remote-checks.md" => {
            ("mkdir matrix-evidence; echo RESULT R1 PASS > matrix-evidence/a-rows-20260101-000000.log", "")
        }
        "runs.md" => ("", "palisade runs | grep night"),
        "teams.md" => (
            "git tag v2; git clone -q --bare . ~/acme/shop.git; git config --global url.$HOME/.insteadOf git@github.com:",
            "test -e ~/.palisade/workspaces/acme/README",
        ),
        "upgrading.md" => {
            ("", "cd ~/.local/share; test -s bash-completion/completions/palisade; test -s man/man1/palisade.1")
        }
        _ => ("", ""),
    }
}

fn run(page: &str, commands: &[String]) {
    let (it, (before, after)) = (Fixture::new(None), before_and_after(page));
    it.host(&format!("{COMMON}\n{before}")).ok();
    let mut shell = it.command("unshare");
    shell.args(["-rmn", "sh", "-ec", ISOLATE, "sh"]);
    shell.envs([
        ("GH_TOKEN", "made-up-token-0123456789"),
        ("API_TOKEN", "made-up-token-9876543210"),
        ("EDITOR", "edit"),
    ]);
    let mut terminal = Terminal::with(shell);
    terminal.send("PATH=${PATH%%:*} PS1='[status $?] '\n").see("[status 0] ");
    for command in commands {
        println!("{page}: {command}");
        terminal.send(&format!("{command}\n"));
        for (_, shown, typed) in
            REPLIES.iter().filter(|(part, ..)| command.split(" #").take(1).any(|it| it.contains(part)))
        {
            terminal.see(shown).send(typed);
        }
        terminal.see("[status 0] ");
    }
    it.host(after).ok();
}

#[test]
fn the_commands_that_need_no_engine_network_or_account_work() {
    let (not_run, mut pages_run) = (RegexSet::new(NOT_RUN).unwrap(), 0);
    // The blocks of `rules.md` are what the guard denies. They are judged, and must never be run.
    for (file, page) in pages().iter().filter(|(file, _)| !file.ends_with("rules.md")) {
        let (name, text) =
            (file.file_name().unwrap().to_str().unwrap(), blocks("sh", page).concat().replace("\\\n", ""));
        let commands = Vec::from_iter(text.lines().filter(|line| !not_run.is_match(line)).map(String::from));
        if !commands.is_empty() && !guides::is_followed(name) {
            run(name, &commands);
            pages_run += 1;
        }
    }
    assert!(pages_run > 10);
}
