//! Moving over from cc-safety-net and AGRO.

use super::{call, denial, feed, judge, write};
use crate::support::fixture::Fixture;

#[test]
fn the_hook_answers_under_the_old_name_and_obeys_the_old_variables() {
    let it = Fixture::new(None);
    it.host("ln -s \"$(command -v palisade)\" ~/cc-safety-net; git worktree add -q tree").ok();
    let denies = |words: &str, variable: &str, command: &str| {
        denial(&feed(it.command("sh").args(["-c", &format!("{variable} {words}")]), &call(&it, command))).is_some()
    };
    let (old, managed) = ("~/cc-safety-net hook --claude-code", "palisade guard hook --managed");
    for (variable, command) in [
        ("CC_SAFETY_NET_STRICT=1", "$TOOL build"),
        ("SAFETY_NET_STRICT=true", "$TOOL build"),
        ("CC_SAFETY_NET_LEVEL=paranoid", "python3 -c 1"),
        ("CC_SAFETY_NET_PARANOID=1", "rm -rf src"),
        ("CC_SAFETY_NET_PARANOID_RM=1", "rm -rf src"),
        ("CC_SAFETY_NET_PARANOID_INTERPRETERS=1", "python3 -c 1"),
    ] {
        assert!(
            !denies(old, "", command) && denies(old, variable, command) && denies(managed, variable, command),
            "{variable}"
        );
    }
    for variable in ["CC_SAFETY_NET_WORKTREE=1", "CC_SAFETY_NET_OFF=1", "PALISADE_GUARD=off"] {
        let command = "git -C tree reset --hard";
        assert!(
            denies(old, "", command) && !denies(old, variable, command) && denies(managed, variable, command),
            "{variable}"
        );
    }
    write(&it, ".palisade/palisade.toml", "guard.level = 'strict'");
    assert!(denies(old, "CC_SAFETY_NET_LEVEL=standard", "$TOOL build"));
}

#[test]
fn import_converts_the_policy_and_all_three_rule_formats() {
    let it = Fixture::new(None);
    write(&it, ".palisade/palisade.toml", "# Mine.\n[guard]\nlevel = 'standard' # for now\n");
    write(&it, ".cc-safety-net/policy.json", "\u{feff}{\"version\":1,\"safety\":{\"level\":\"strict\"},\"audit\":{\"retention_days\":3},\r\n
        \"secret_protection\":{\"enabled\":true,\"deny_paths\":[\"plans.txt\"]},\"destructive_command_protection\":{\"allow_paths\":[\"~/scratch\"]}}");
    write(
        &it,
        "project/.safety-net.json",
        r#"{"version":1,"rules":[{"name":"all","command":"git","subcommand":"add","block_args":["-A"],"reason":"Name files."}]}"#,
    );
    write(
        &it,
        ".cc-safety-net/rules/rule.json",
        r#"{"version":1,"rules":["one","two","acme/rules#main/far"],"overrides":{"one/quiet":"off","two/apply":{"reason":"Ask ops."}}}"#,
    );
    write(
        &it,
        ".cc-safety-net/rules/one/rulebook.json",
        r#"{"rulebook_version":1,"name":"one","version":"1","allowed_commands":["npm"],"rules":[
        {"name":"global","command":"NPM","subcommand":"install","block_args":["-g"],"reason":"Not globally.","intent":"manual_only"},
        {"name":"quiet","command":"npm","block_args":["--silent"],"reason":"x"}]}"#,
    );
    write(
        &it,
        ".cc-safety-net/rules/two/rulebook.json",
        r#"{"rulebook_version":2,"name":"two","version":"1","allowed_commands":["deploy"],"rules":[
        {"name":"apply","command":"deploy","match":{"command_path":["prod","apply"],"exclude_args":["--plan"]},"reason":"x"}],
        "tests":[{"command":"deploy prod apply","expect":"blocked","rule":"apply"},{"command":"deploy prod apply --plan","expect":"allowed"}]}"#,
    );

    it.host("palisade config import --dry-run; test ! -e palisade.toml").ok();
    it.host("palisade config import; palisade guard test")
        .ok()
        .stderr_contains("not converted: audit.retention_days")
        .stderr_contains("acme/rules#main/far");
    for (command, reason) in [
        ("git -C . add -vA", "Name files."),
        ("npm install -g x", "Ask the operator to run it."),
        ("deploy prod apply", "Ask ops."),
        ("cat plans.txt", "secret-print"),
        ("$TOOL", "shell-computed"),
    ] {
        assert!(judge(&it, command).is_some_and(|told| told.contains(reason)), "{command}");
    }
    for command in ["git add README", "npm install --silent x", "deploy prod apply --plan", "rm -rf ~/scratch/x"] {
        assert_eq!(judge(&it, command), None, "{command}");
    }
    let imported = it.host("cat ~/.palisade/palisade.toml palisade.toml").stdout;
    assert!(imported.starts_with("# Mine.\n[guard]\nlevel = \"strict\" # for now\n"), "{imported}");
    write(&it, "project/.safety-net.json", r#"{"version":1,"rules":[{"name":"bad","command":"git","reason":"x"}]}"#);
    it.host("palisade config import").fails().stderr_contains("neither block_args nor match");
    assert_eq!(
        it.host("rm .safety-net.json; palisade config import > /dev/null; cat ~/.palisade/palisade.toml palisade.toml")
            .stdout,
        imported
    );
}

#[test]
fn each_sanctioned_operation_can_be_undone() {
    let it = Fixture::new(None);
    assert_eq!(judge(&it, "palisade git-maintenance reset-hard HEAD"), None);
    it.host("echo unsaved > README; palisade git-maintenance reset-hard HEAD | tail -1; cat README")
        .ok()
        .prints("git reset --hard HEAD\none");
    it.host("palisade undo --yes > /dev/null; cat README").prints("unsaved");
    it.host("mkdir notes; echo mine > notes/a; palisade git-maintenance clean; test ! -e notes; palisade undo --yes; grep mine notes/a").ok();
    let removed = it.host("git worktree add -q ~/tree; echo work > ~/tree/new; palisade git-maintenance worktree-remove ../tree; test ! -e ~/tree");
    let way_back = removed.ok().stderr.split_once("to take it back: ").unwrap().1.trim();
    it.host(&format!("{way_back} --yes; grep work ~/tree/new")).ok();

    it.host("git init -q --bare ~/remote; git remote add origin ~/remote; mkdir a; echo a > a/a; git add a; git commit -qam two").ok();
    let state = "git for-each-ref; git status --porcelain; cat README a/a";
    for (operation, setup) in [
        ("branch-delete gone", "git branch gone"),
        ("branch-delete gone", "git pack-refs --all"),
        ("push-force origin topic", "git push -q origin HEAD:topic; git branch -f topic HEAD~"),
        ("push-delete origin topic", "git push -qf origin HEAD:topic"),
        ("reset-hard HEAD~", "echo staged > README; git add README; echo edited >> README"),
    ] {
        let (before, commit) = (it.host(&format!("{setup}; {state}")), it.host("git rev-parse HEAD").stdout);
        it.host(&format!("palisade git-maintenance {operation}")).ok().stderr_contains(&format!("was at {commit}"));
        assert_ne!(it.host(state).stdout, before.ok().stdout, "{operation}");
        it.host(&format!("palisade undo --yes >&2; {state}")).ok().prints(before.stdout.trim_end());
    }
    it.host("echo 'guard.protectedPaths = [\"data\"]' > ~/.palisade/palisade.toml; touch data; palisade git-maintenance clean").fails().stderr_contains("data, which is protected");
    it.host("palisade git-maintenance push-delete origin unfetched").fails().stderr_contains("fetch first");
    for wrong in [
        "push-delete origin refs/heads/main",
        "push-force origin :main",
        "push-force -- --mirror x",
        "reset-hard",
        "shred",
    ] {
        assert_eq!(it.host(&format!("palisade git-maintenance {wrong}")).status.code(), Some(2), "{wrong}");
    }
    assert_eq!(it.host("cd; palisade git-maintenance clean").status.code(), Some(2));
}

#[test]
fn import_lowers_nothing_and_drops_nothing_in_silence() {
    let it = Fixture::new(None);
    write(&it, ".palisade/palisade.toml", "[guard]\nlevel = 'paranoid'\nrules.inline-code = 'deny'\n");
    let import = |json: &str| {
        write(&it, "old.json", json);
        it.host("palisade config import ~/old.json")
    };
    for value in ["\"true\"", "null", "[]"] {
        import(&format!(r#"{{"safety":{{"overrides":{{"paranoid_rm":{value}}}}}}}"#))
            .fails()
            .stderr_contains("true or false");
    }
    import(r#"{"rules":{"name":"a"}}"#).fails().stderr_contains("must be a list");
    import(r#"{"rules":[1]}"#).fails();
    import(r#"{"safety":{"level":"standard","overrides":{"paranoid_interpreters":false}}}"#)
        .ok()
        .stderr_contains("not converted: safety.level")
        .stderr_contains("inline-code");
    import(
        r#"{"rules":[{"name":"all","command":"git","block_args":["-A"],"reason":"x"}],"other":1,
            "secret_protection":{"deny_paths":["plans.txt"]}}"#,
    )
    .ok()
    .stderr_contains("not converted: other");
    it.host("cat ~/.palisade/palisade.toml")
        .stdout_contains("'paranoid'")
        .stdout_contains("inline-code = 'deny'")
        .stdout_contains("plans.txt")
        .stdout_contains("safety-net/all");
}
