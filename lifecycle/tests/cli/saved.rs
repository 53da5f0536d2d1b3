//! Files as people save and misspell them, and text that must not act on a terminal.

use std::fs;

use crate::support::fixture::Fixture;

#[test]
fn lines_may_end_in_a_carriage_return() {
    let it = Fixture::new(None);
    it.host(
        r#"cd ~/.palisade; printf '# mine\r[guard]\rlevel = "strict"\r' > palisade.toml; printf '# keys\rA=1\rB=2\r' > .env
           printf '# mine\r[tool.lint]\rnpm.package = "lint"\r' > catalog.toml"#,
    )
    .ok();
    it.host("palisade config set timezone UTC >&2; palisade config show --json; palisade secret get B")
        .prints("{\"version\":1,\"timezone\":\"UTC\",\"guard\":{\"level\":\"strict\"}}\n2");
    it.host("palisade tool status lint --host | grep -c ^lint").prints("1");
    it.host(r#"printf '# a\rguard.level = "paranoid"\n' > palisade.toml; palisade config show"#)
        .fails()
        .stderr_contains("palisade.toml:1");
}

#[test]
fn a_line_that_cannot_be_read_is_named_with_its_cause() {
    let it = Fixture::new(None);
    it.host(r"printf 'A=1\nGH_TOKEN: made-up\n' > ~/.palisade/.env; palisade secret get GH_TOKEN")
        .fails()
        .stderr_contains(".env:2 is not KEY=value")
        .never_shows("made-up");
    it.host(
        r#"echo '{"sandboxes": [{"sandboxId": "a", "provider": "e2b", "state": "Paused"}]}' > ~/ledger.json
               AGENTPROTO_SANDBOX_LEDGER=~/ledger.json palisade remote list --no-probe"#,
    )
    .stderr_contains("ledger.json: 1 of")
    .stderr_contains("row 1 on line 1 (unknown variant `Paused`");
    for (line, cause) in [("level =\u{a0}'strict'", "U+00A0"), ("level = “strict”", "curly quote")] {
        fs::write(it.project.join("palisade.toml"), format!("[guard]\n{line}\n")).unwrap();
        it.host("palisade config show").fails().stderr_contains("palisade.toml:2").stderr_contains(cause);
    }
}

#[test]
fn each_kind_of_file_is_refused_with_its_name_line_and_cause() {
    let it = Fixture::new(None);
    let settings = ("palisade.toml", "palisade config show");
    let agentfile = ("agentfile.yaml", "palisade config show");
    let agro = ("agro.json", "DOCKER_HOST=unix://$HOME/none palisade config import . --dry-run");
    let secrets = ("../.palisade/.env", "palisade secret list");
    let catalog = ("../.palisade/catalog.toml", "palisade tool status gh --host");
    let ledger = ("ledger.json", "AGENTPROTO_SANDBOX_LEDGER=ledger.json palisade remote list --no-probe");
    let hosts = ("list", "timeout 20 palisade proxy serve --listen unix:$HOME/socket --allow-file list");
    let ranges = ("list", "timeout 20 palisade proxy serve --listen unix:$HOME/socket --allow-address-file list");
    let safety_net = ("policy.json", "palisade config import policy.json --dry-run");
    let openshell = ("policy.yaml", "palisade config import policy.yaml --dry-run");
    for ((file, command), content, place, cause) in [
        (settings, &b"[shared]\nhosts = [\n'gone']"[..], ":3 ", "it is missing"),
        (settings, b"\xff\xfe#\0\n\0#", "line 2 ", "not UTF-16"),
        (settings, b"[access]\negressAllow = [\n'b.test',\n'https://a.test', # ours\n'c.test']", ":4: ", "a.test"),
        (settings, b"\n[guard.rules]\nno-such-rule = 'off'", ":3: ", "no-such-rule"),
        (settings, b"\nversion = 2", ":2: ", "version"),
        (agentfile, b"", ":1: ", "the file is empty"),
        (agentfile, b"# nothing yet\n", ":1: ", "the file is empty"),
        (agentfile, b"sandbox:\n  image: {repository: a}\n  packages:\n    - a b", ":4: ", "not a package"),
        (agro, b"{\"name\": \"a\",\n\"repo\": 7}", ":2: ", "repo: invalid type"),
        (agro, b"{\"name\": \"a\",\n}", "line 2 ", "trailing comma"),
        (safety_net, b"{\"safety\": {\n\"level\": \"lax\"}}", ":2: ", "safety.level: unknown variant"),
        (safety_net, b"{\"workflow\": {\n\"worktree_mode\": 1}}", ":2: ", "true or false"),
        (safety_net, b"{\"version\": 1,\n\"safty\": {}}", ":2: ", "with safty, it is none of"),
        (safety_net, b"{\n\"rules\": 7}", ":2: ", "must be a list"),
        (safety_net, b"{\"rules\": [\n{\"name\": \"a\"}]}", ":2: ", "missing field `command`"),
        (safety_net, b"{\"rules\": [\n\"gone\"]}", ":2: ", "gone/rulebook.json"),
        (safety_net, b"{\"name\": \"a\",\n\"rulebook_version\": 3}", ":2: ", "versions 1 and 2"),
        (openshell, b"# ours\nversion: 2", "line 2: ", "only 1 is known"),
        (openshell, b"version: 1\nnetwork_policy: {}", "line 2 ", "network_policy"),
        (secrets, b"A=1\nB=made\x1bup\n", ":2 ", "a control character"),
        (catalog, b"[tool.a]\nhosts = [\n'a.test',\n'a b',\n]", "line 4: ", "a b"),
        (catalog, b"\nversion = 2", "line 2: ", "version 1 only"),
        (catalog, b"[tool.a]\nnpm.package = 'a'\n[tool.b]\ntitle = 'B'", "line 3: ", "tool.b: it needs one of"),
        (catalog, b"\ntool.a.npm.package = '-g'", "line 2: ", "not a package"),
        (catalog, "[tool.a]\ntitle =\u{a0}'A'".as_bytes(), "line 2: ", "U+00A0"),
        (ledger, b"{\"savedAt\": null,\n\"sandboxes\": {}}", "line 2: ", "no list named sandboxes"),
        (ledger, b"{\"sandboxes\": [\n7,\n\n{\"sandboxId\": \"a\"}]}", "row 2 on line 4 ", "missing field `provider`"),
        (hosts, b"a.test\r\nhttps://b.test\r\n", "line 2: ", "b.test"),
        (ranges, b"127.0.0.0/8\n# ours\na.test\n", "line 3: ", "a.test"),
        (ranges, b"127.0.0.0/8\r!127.0.0.2\r", "line 2: ", "the list of hosts"),
    ] {
        fs::write(it.project.join(file), content).unwrap();
        it.host(command).stderr_contains(file.trim_start_matches("../")).stderr_contains(place).stderr_contains(cause);
        fs::remove_file(it.project.join(file)).unwrap();
    }
}

#[test]
fn a_misnamed_file_is_not_passed_over() {
    let it = Fixture::new(None);
    for file in ["Palisade.toml", "agentfile.yml", "../.palisade/palisade.toml.txt"] {
        fs::write(it.project.join(file), "guard.level = 'paranoid'").unwrap();
        it.run(&[], "true").fails().stderr_contains(&format!("{}: only ", file.trim_start_matches("../")));
        fs::remove_file(it.project.join(file)).unwrap();
    }
    it.host("touch .palisade.toml; palisade guard check ls | grep -c 'only palisade.toml is read'").prints("1");
    it.host("mv .palisade.toml palisade.toml.bak; palisade config show").ok();
}

#[test]
fn a_slip_in_agros_file_does_not_open_egress() {
    let it = Fixture::new(None);
    let import = |fields: &str| {
        fs::write(it.project.join("agro.json"), format!("{{\"name\": \"a\",\n{fields}}}")).unwrap();
        it.host("DOCKER_HOST=unix://$HOME/none palisade config import . --dry-run")
    };
    for (fields, cause) in [
        (r#""access": {"Egress": "allowlist"}"#, "access.Egress is not read"),
        (r#""acess": {"egress": "allowlist"}"#, "acess.egress is not read"),
        (r#""egress": "allowlist""#, "egress is not read"),
        (r#""access.egress": "allowlist""#, "\"access.egress\" is not read"),
        (r#""access": {"egress": "allowlist"}, "access": {}"#, "access is given twice"),
        (r#""access": {"egress": "allow"}"#, "access.egress: unknown variant"),
    ] {
        import(fields).fails().stderr_contains(&format!("agro.json:2: {cause}"));
    }
    import(r#""access": {"egress": "allowlist"}"#).ok();
    it.host("touch egress_allow.txt").ok();
    import(r#""access": {"egress": "allowlist"}"#).fails().stderr_contains("only egress-allow.txt is read");
}

#[test]
fn what_an_agent_wrote_does_not_act_on_the_terminal() {
    let it = Fixture::new(None);
    let rule = "# \u{9b}2J\n[[guard.custom]]\nid = 'a'\nprogram = 'ls'\nreason = \"\\u001b[2J\\u009b2J\\u202e\"\n";
    fs::write(it.project.join("palisade.toml"), rule).unwrap();
    fs::write(it.project.join("policy.yaml"), "version: 1").unwrap();
    for verb in [
        "guard check ls",
        "guard check --json ls",
        "guard explain ls",
        "guard explain --json ls",
        "guard rules",
        "guard rules --json",
        "config show",
        "config show --json",
        "config import policy.yaml --dry-run",
    ] {
        let done = it.host(&format!("palisade {verb}"));
        done.stdout_contains("2J").never_shows("\x1b").never_shows("\u{9b}").never_shows("\u{202e}");
    }
}

#[test]
fn a_misspelt_time_zone_is_remarked_on() {
    let it = Fixture::new(None);
    it.host("mkdir -p ~/zones/Europe; touch ~/zones/UTC ~/zones/Europe/Oslo").ok();
    for (zone, is_known) in [("Europe/Olso", false), ("Europe", false), ("Europe/Oslo", true), ("CET-1CEST", true)] {
        let done = it.host(&format!("palisade config set timezone {zone}; TZDIR=~/zones palisade run true"));
        assert_eq!(done.ok().stderr.contains("knows no time zone"), !is_known, "{done:#?}");
    }
}
