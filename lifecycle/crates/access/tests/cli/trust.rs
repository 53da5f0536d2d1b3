//! `palisade init` and `trust`, and how a project's files are found.

use crate::support::fixture::{Fixture, SECRET};

#[test]
fn init_writes_a_file_that_works_at_once_and_replaces_nothing() {
    let it = Fixture::new(None);
    it.host("palisade trust").fails().stderr_contains("palisade init");
    it.host("palisade build").fails().stderr_contains("palisade init");
    it.host("touch Cargo.lock uv.lock; mkdir sub; cd sub; palisade init --base a.test/b:1").ok();
    let shown = it.host("palisade config show --json");
    assert!(shown.ok().stdout.contains(r#""image":{"base":"a.test/b:1"}"#), "{shown:?}");
    assert!(shown.stdout.contains(r#""egressAllow":["@pypi","@cargo"]"#), "{shown:?}");
    it.host("echo '# mine' >> palisade.toml; palisade init").fails().stderr_contains("left as it is");
    it.host("tail -1 palisade.toml").prints("# mine");
    it.host("rm palisade.toml *.lock; palisade init >&2; palisade run echo ran").ok().prints("ran");
    // Every line that is commented out is a valid setting.
    it.host(r"sed -Ei 's/^# ([a-zA-Z]+ = )/\1/' palisade.toml; palisade trust --yes | grep -c '^  image\.'")
        .prints("3");
    // What people change first comes first, and the image last.
    it.host("sed -n 's/ = .*//p' palisade.toml | xargs").prints(
        "version egressAllow publish hostPorts credentials expose env egressDeny secretPaths protectedPaths level \
         base packages agents",
    );
}

#[test]
fn trust_lasts_until_the_file_or_one_that_it_names_changes() {
    let it = Fixture::new(None);
    it.host(
        r#"mkdir ~/a ~/b; echo shown > ~/a/file; ln -s a ~/data; echo 'services: {}' > extra.yaml
           printf '%s\n' 'composeOverrides = ["extra.yaml"]' 'access.expose = ["~/data"]' 'shared.rules = ["team"]' > palisade.toml
           mkdir -p .palisade/rules; echo 'guard.rules.git-clean = "off"' > .palisade/rules/team.toml
           git add -A; git commit -qm settings; touch untracked"#,
    )
    .ok();
    let (read, clean) = (|| it.run(&[], "cat ~/data/file"), || it.host("palisade guard check 'git clean -fd' 2>&1"));
    read().fails().stderr_contains("access.expose").stderr_contains("palisade trust");
    assert!(clean().fails().stdout.contains("palisade trust"));
    let asked = it.host("palisade trust");
    assert!(asked.fails().stderr_contains("palisade trust --yes").stdout.contains(r#"guard.rules.git-clean = "off""#));
    read().fails();

    let edits = ["palisade.toml", "extra.yaml", ".palisade/rules/team.toml"].map(|file| format!("echo >> {file}"));
    for change in edits.iter().map(String::as_str).chain(["ln -sfn b ~/data; cp ~/a/file ~/b"]) {
        it.host("palisade trust --yes").ok();
        read().ok().prints("shown");
        clean().ok();
        it.host(change).ok();
        read().fails().stderr_contains("has changed since you trusted it");
        clean().fails();
    }
    it.host("palisade trust --yes; cp -a ~/project ~/copy; cd ~/copy; ln -sf ../project/palisade.toml .").ok();
    it.host("cd ~/copy; palisade run true").fails().stderr_contains("palisade trust");
    it.host("palisade trust --revoke").ok();
    read().fails();
}

#[test]
fn an_agent_cannot_trust() {
    let it = Fixture::new(None);
    let script = "echo 'access.expose = [\"~/.ssh\"]' > palisade.toml; env -u PALISADE_SANDBOX palisade trust --yes";
    it.run(&[], script).fails().stderr_contains("on the host only");
    it.run(&[], "cat ~/.ssh/*").fails().never_shows(SECRET);
    it.host("palisade held accept --yes").ok();
    it.run(&[], "cat ~/.ssh/*").fails().stderr_contains("palisade trust").never_shows(SECRET);
    for words in ["trust -y", "init", "run --ssh a@b.test --ssh-key k", "run --minikube", "run -e cat -- .env"] {
        it.host(&format!("palisade guard check 'palisade {words}'")).fails();
    }
    it.host("palisade guard check 'palisade run -e cat -- README'").ok();
}

#[test]
fn files_are_found_upward_and_none_hides_another() {
    let it = Fixture::new(None);
    it.host(
        r#"mkdir -p sub/deep; echo 'access.egressDeny = ["a.test"]' > palisade.toml; touch sub/palisade.toml
           printf '\357\273\277sandbox:\r\n  image:\r\n    repository: alpine\r\n    tag: 3.20\r\n  agents: []\r\n' > agentfile.yaml"#,
    )
    .ok();
    it.host("cd sub/deep; palisade build")
        .fails()
        .stderr_contains(r#"image.base = "alpine:3.20""#)
        .stderr_contains("palisade trust");
    it.host("cd sub/deep; palisade trust --yes >&2; palisade config show --json").prints(
        r#"{"version":1,"image":{"base":"alpine:3.20","agents":[]},"access":{"egressDefaults":false,"egressDeny":["a.test"]}}"#,
    );
    it.host(
        "cd sub; palisade run --runtime native sh -c 'echo x | tee palisade.toml > ../agentfile.yaml'
         test ! -s palisade.toml; grep -c alpine ../agentfile.yaml",
    )
    .prints("1");
    it.host("palisade run --runtime native --memory 1G true").ok().stderr_contains("past 1024 MiB");
    it.host("palisade config set runtime kubernetes --project; palisade run true")
        .fails()
        .stderr_contains("long-lived sandboxes only");
    it.host("echo '  pakages: []' >> agentfile.yaml; palisade trust --yes").fails().stderr_contains("agentfile.yaml:6");
}

#[test]
fn a_link_is_shown_for_what_it_is_and_opens_nothing() {
    let it = Fixture::new(None);
    it.host("mkdir src ~/keep; ln -s .git/hooks cache; ln -s ../keep out").ok();
    for (path, end) in [("cache", ".git/hooks"), ("src/../out", "home/keep")] {
        let asked = it.host(&format!("echo 'access.write = [\"{path}\"]' > palisade.toml; palisade trust --yes"));
        assert!(asked.ok().stdout.lines().any(|line| line.contains(path) && line.ends_with(end)), "{asked:#?}");
        it.run(&[], "true").fails().stderr_contains("a symlink that a sandbox can write");
    }
}

#[test]
fn the_operators_own_file_wins_and_a_trusted_one_cannot_be_emptied_unseen() {
    let it = Fixture::new(None);
    it.host("echo 'timezone = \"Asia/Tokyo\"' > palisade.toml; palisade trust --yes").ok();
    it.run(&[], "echo $TZ").prints("Asia/Tokyo");
    it.host("palisade config set --project timezone Europe/Oslo").ok();
    it.run(&[], "echo $TZ").prints("Europe/Oslo");
    it.host(": > palisade.toml; palisade run true").fails().stderr_contains("has changed since you trusted it");
    it.host("palisade trust --yes; palisade run true").ok();
}

#[test]
fn linked_settings_are_held_or_else_named() {
    let it = Fixture::new(None);
    it.host(r#"echo 'guard.level = "strict"' > palisade.toml"#).ok();
    it.run(&[], "true").ok().never_shows("is a symlink");
    it.host("mv palisade.toml team.toml; ln -s team.toml palisade.toml").ok();
    it.run(&[], "echo > team.toml; rm palisade.toml").ok().stderr_contains("are held").never_shows("is a symlink");
    it.host("grep strict palisade.toml").ok();
    it.without_broker().run(&[], "true").ok().stderr_contains("palisade.toml is a symlink");
}
