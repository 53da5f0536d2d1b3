//! `langfuse` and `config langfuse`. No trace is sent: these are the files, and the plugins' commands.

use serde_json::json;

use crate::support::fixture::{Fixture, SECRET, serve};
use crate::support::lab::Lab;
use crate::support::terminal::Terminal;

const PI: &str = r#"case $1 in
  list) cat ~/plugins 2>/dev/null || echo 'No packages installed.' ;;
  install) [ ! -e ~/offline ] || { echo 'npm error code ENOTFOUND' >&2; exit 1; }; echo "  $2" > ~/plugins ;;
esac"#;

#[test]
fn the_files_follow_the_settings_and_drift_is_seen() {
    let it = Fixture::new(None);
    let port = serve("127.0.0.1", |path| (path == "/api/public/health").then(|| b"{}".into()));
    let run = |words: &str| it.host(&format!("PATH=~/../bin; palisade {words} --host"));
    it.stand_in("pi", &format!("PATH=/bin:/usr/bin\n{PI}"));
    it.host(
        r#"mkdir ~/.claude ~/dotfiles; ln -s ~/dotfiles/claude ~/.claude/settings.json
               printf '\357\273\277{\r\n\t"model": "x"\r\n}\r\n' > ~/dotfiles/claude; printf 'alias a=b' > ~/.bashrc"#,
    )
    .ok();
    it.host("palisade langfuse apply").fails().stderr_contains("--host");
    run("config langfuse").ok().stdout_contains("nothing was written");
    run("langfuse status").ok().stdout_contains("tracing is off");
    it.host("palisade config set langfuse.enabled true; palisade langfuse apply --host")
        .fails()
        .stderr_contains("secret set LANGFUSE_PUBLIC_KEY");

    let mut terminal = Terminal::open(&it);
    for (path, next) in [("/wrong", "Save anyway?"), ("/", "plugin for each agent?")] {
        terminal.send("palisade config langfuse --host\n").see("[y/N]").send("y\n").see("Server");
        terminal
            .send(&format!("http://127.0.0.1:{port}{path}\n"))
            .see("Environment")
            .send("my-lab\n")
            .see("User id")
            .send("my $elf\n");
        terminal
            .see("(hidden)")
            .send("pk-1\n")
            .see("(hidden)")
            .send(&format!("{SECRET}\n"))
            .see(next)
            .send("n\n")
            .see("host> ");
        assert_eq!(it.home.join(".palisade/.env").exists(), path == "/");
    }
    let variables = "bash -ic 'alias a; printenv LANGFUSE_SECRET_KEY LANGFUSE_USER_ID'";
    it.host(variables).prints(&format!("alias a='b'\n{SECRET}\nmy $elf"));
    it.host(&format!("cd; grep -rl {SECRET} .claude/ .codex .pi .config .bashrc .palisade | xargs stat -c '%a %n'"))
        .prints("600 .config/palisade/langfuse.env\n600 .palisade/.env");
    let env = json!({"LANGFUSE_BASE_URL": format!("http://127.0.0.1:{port}"), "LANGFUSE_TRACING_ENVIRONMENT": "my-lab", "LANGFUSE_USER_ID": "my $elf"});
    assert_eq!(it.host("cat ~/dotfiles/claude").json(), json!({"model": "x", "env": env}));
    assert_eq!(it.host("cat ~/.pi/agent/langfuse.json").json(), json!({"environment": "my-lab", "userId": "my $elf"}));
    assert_eq!(it.host("cat ~/.codex/langfuse.json").json()["user_id"], "my $elf");
    run("langfuse apply").ok().never_shows("wrote");
    run("langfuse status").ok().stdout_contains("missing    the plugin for pi").never_shows(SECRET);

    it.host(
        "rm ~/.pi/agent/langfuse.json; chmod 644 ~/.config/palisade/*; sed -i s/true/false/ ~/.codex/langfuse.json",
    )
    .ok();
    let report =
        run("langfuse status --json").fails().stderr_contains("langfuse apply --host").never_shows(SECRET).json();
    let states = Vec::from_iter(report["files"].as_array().unwrap().iter().map(|file| file["state"].as_str().unwrap()));
    assert_eq!(states, ["drifted", "current", "missing", "drifted", "current", "current"]);
    run("langfuse apply --plugins").fails().stdout_contains("needs Node.js 22");
    it.stand_in("node", ":");
    it.host("rm ~/.pi/agent/langfuse.json; touch ~/offline; echo '{\"env\": []}' > ~/dotfiles/claude").ok();
    run("langfuse apply --plugins")
        .fails()
        .stdout_contains("`env` is not an object")
        .stdout_contains("ENOTFOUND")
        .stdout_contains("wrote");
    it.host("rm ~/offline; grep -F '[]' ~/dotfiles/claude; : > ~/dotfiles/claude").ok();
    run("langfuse apply --plugins").ok().stdout_contains("installed  the plugin for pi");
    run("langfuse status").ok();

    it.host("palisade config set langfuse.enabled false").ok();
    run("langfuse status").fails().stderr_contains("langfuse disable");
    run("langfuse disable").ok().stderr_contains("restart");
    run("langfuse status").ok();
    it.host(variables).prints("alias a='b'").never_shows(SECRET);
    assert_eq!(it.host("cat ~/.codex/langfuse.json").json()["enabled"], false);
    it.host("palisade secret get LANGFUSE_SECRET_KEY").prints(SECRET);
}

#[test]
#[ignore = "needs root, Docker, Compose and static busybox"]
fn a_sandbox_gets_its_files_and_its_hosts_from_outside() {
    let lab = Lab::docker("langfuse", None);
    lab.install("--image=$NAME --checkout .").ok();
    lab.host("palisade vendor").ok();
    lab.inside("test -s .palisade/rules/no-releases.toml").ok().never_shows("held");
    lab.host(&format!(
        "for key in PUBLIC SECRET; do echo {SECRET} | palisade secret set LANGFUSE_${{key}}_KEY --sandbox $NAME; done
         for pair in 'enabled true' 'baseUrl https://traces.test'; do palisade config set langfuse.$pair --sandbox $NAME; done"
    ))
    .ok();
    lab.host("palisade langfuse status")
        .fails()
        .stdout_contains("missing    /home/sandbox/.config/palisade/langfuse.env");
    lab.host("palisade langfuse apply").ok().stderr_contains("egress allow").stderr_contains("traces.test");
    lab.host("palisade langfuse apply --allow-hosts; palisade egress check traces.test; palisade langfuse status").ok();
    lab.host("palisade start").ok().never_shows("langfuse.");
    lab.inside("grep -c LANGFUSE ~/.config/palisade/langfuse.env; echo $LANGFUSE_BASE_URL")
        .prints("4\nhttps://traces.test");
    lab.host("palisade langfuse disable").ok().stdout_contains("removed");
    lab.inside("env; find ~/.config -type f -exec cat {} +").ok().never_shows(SECRET);
}

#[test]
fn turning_tracing_off_writes_no_server_and_no_label() {
    let it = Fixture::new(None);
    it.host(
        r#"cd; mkdir -p .claude .codex .pi/agent
           echo '{"env": {"LANGFUSE_BASE_URL": "https://own.test", "LANGFUSE_SECRET_KEY": "k"}}' > .claude/settings.json
           echo '{"enabled": true, "tags": ["mine"], "environment": "lab", "userId": "me"}' | tee .codex/langfuse.json > .pi/agent/langfuse.json"#,
    )
    .ok();
    let others = || it.host("cat ~/.claude/settings.json ~/.pi/agent/langfuse.json").stdout;
    let before = others();
    it.host("palisade langfuse disable --host").ok().stderr_contains("keys of your own");
    assert_eq!(others(), before);
    let codex = json!({"enabled": false, "tags": ["mine"], "environment": "lab", "userId": "me"});
    assert_eq!(it.host("cat ~/.codex/langfuse.json").json(), codex);
}
