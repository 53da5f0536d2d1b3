//! Credentials in commits, and the merge gate.

use super::{call, judge, token, write};
use crate::support::fixture::{Fixture, SECRET};

#[test]
fn a_commit_is_judged_by_what_it_would_hold() {
    let it = Fixture::new(None);
    write(&it, "project/src/app.js", &format!("// app\nconst key = '{}';\n", token()));
    let denies = |command: &str| judge(&it, command).is_some_and(|reason| reason.contains("secret-commit"));
    for (prepare, denied, allowed) in [
        (
            "true",
            &["git add . && git commit -m x", "cd src; git add -A; git commit -m x"][..],
            &["git commit -am x", "git add README && git commit -m x"][..],
        ),
        (
            "git add src",
            &["git commit -m x", "git -C src commit --amend --no-edit"],
            &["git commit --dry-run", "echo > src/app.js; git add src; git commit -m x"],
        ),
        (
            "echo clean > src/app.js",
            &["git commit -m x"],
            &["git commit -am x", "git add src/app.js && git commit -m x"],
        ),
        (
            "git commit -qam clean; cat .env >> README",
            &["git commit -am x", "git add -u && git commit -m x", "git commit README -m x"],
            &["git commit -m x"],
        ),
        // What is committed already is no news, wherever it moves.
        ("git commit -qam leaked; git mv README NOTES", &[], &["git commit -m x"]),
        ("git commit -qm moved; echo more >> NOTES", &[], &["git commit -am x"]),
        (
            "rm -rf .git",
            &["git init && git add NOTES && git commit -m x"],
            &["git init && git add src && git commit -m x"],
        ),
    ] {
        it.host(prepare).ok();
        denied.iter().for_each(|command| assert!(denies(command), "{prepare}: {command}"));
        allowed.iter().for_each(|command| assert_eq!(judge(&it, command), None, "{prepare}: {command}"));
    }
}

#[track_caller]
fn assert_commits(it: &Fixture, denied: &[&str], allowed: &[&str]) {
    for command in denied {
        let reason = judge(it, command).unwrap_or_default();
        assert!(reason.contains("commits a credential") && !reason.contains(&token()), "{command}: {reason}");
    }
    allowed.iter().for_each(|command| assert_eq!(judge(it, command), None, "{command}"));
}

#[test]
fn a_credential_is_followed_through_the_call() {
    let it = Fixture::new(None);
    let token = token();
    write(&it, "project/lib/k.py", &token);
    write(&it, "project/ignored", &token);
    write(&it, "project/.git/info/exclude", "ignored\n");
    assert_commits(
        &it,
        &[
            "cd \"$(foo)\" && git add . && git commit -m x",
            "git add -f ignored && git commit -m x",
            "git add '*.py' && git commit -m x",
            "mv lib/k.py b.py && git add b.py && git commit -m x",
            "cp ignored b.py && git add b.py && git commit -m x",
            "cp -r lib pub && git add pub && git commit -m x",
            "cat README lib/k.py >> README && git commit -am x",
            &format!("sed -i 's/a/{token}/' README && git commit -am x"),
            &format!("perl -pi -e 's/a/{token}/' README && git commit -am x"),
            &format!("echo \"$(date) {token}\" > new && git add new && git commit -m x"),
            &format!("git commit -m 'use {token}'"),
            "git commit -F lib/k.py",
        ],
        &[
            "git add -- . ':!lib/k.py' && git commit -m x",
            "git add -u && git commit -m x",
            "cp lib/k.py b.py && git commit -am x",
            "cp lib/k.py ignored && git add . ':!lib' && git commit -m x",
            &format!("sed -i 's/a/{token}/' README && git commit -m x"),
        ],
    );
    it.host("cat ignored >> README").ok();
    assert_commits(&it, &["cd \"$(foo)\" && git commit -am x", "git reset README && git commit -am x"], &[]);
}

#[test]
fn what_the_call_leaves_out_is_not_judged() {
    let it = Fixture::new(None);
    write(&it, "project/k.py", &token());
    it.host("echo more >> README; git add k.py README").ok();
    assert_commits(
        &it,
        &[
            "git reset README && git commit -m x",
            "git reset --soft HEAD && git commit -m x",
            "git reset \"$(foo)\" && git commit -m x",
            "git reset k.py && git add . && git commit -m x",
            "git commit -i README -m x",
            "git commit k.py -m x",
            "git commit README -m x; git commit -m y",
        ],
        &[
            "git restore --staged k.py && git commit -m x",
            "git rm --cached k.py && git commit -am x",
            "git reset k.py && git commit -am x",
            "git reset HEAD -- k.py && git commit -m x",
            "git reset && git add README && git commit -m x",
            "git commit README -m x",
        ],
    );
}

#[test]
fn scans_reach_nested_settings_wide_text_and_build_output() {
    let it = Fixture::new(None);
    write(&it, "project/api/.env", "DB_PASSWORD=c0rrect-h0rse\nPASSWORD_HASHER=argon2id\n");
    write(&it, "project/api/src/db.py", "connect('c0rrect-h0rse')");
    write(&it, "project/api/src/hash.py", "use('argon2id')");
    assert_commits(&it, &["git add api/src && git commit -m x"], &["git add api/src/hash.py && git commit -m x"]);
    it.host("git add api/src; palisade guard scan").fails().prints("api/src/db.py:1: the value of DB_PASSWORD");

    let wide = format!("\u{feff}a\r\n{}", token());
    for (start, bytes) in [(0, u16::to_le_bytes as fn(u16) -> [u8; 2]), (0, u16::to_be_bytes), (1, u16::to_le_bytes)] {
        let content: Vec<u8> = wide.encode_utf16().skip(start).flat_map(bytes).collect();
        std::fs::write(it.home.join("project/wide.txt"), content).unwrap();
        it.host("palisade guard scan wide.txt").fails().prints("wide.txt:2: a GitHub token");
    }

    write(&it, "project/web/node_modules/a.js", &token());
    it.host("palisade guard scan web").ok();
    write(&it, "project/web/dist/a.js", &token());
    it.host("palisade guard scan web").fails().prints("web/dist/a.js:1: a GitHub token");
}

#[test]
fn the_denial_names_file_and_line_and_never_the_value() {
    let it = Fixture::new(None);
    write(&it, "project/.env.example", &format!("A=1\nTOKEN={SECRET}\n"));
    let reason = judge(&it, "git add .env.example; git commit -m template").unwrap();
    assert!(reason.contains(".env.example:2: the value of TOKEN") && !reason.contains(SECRET), "{reason}");
    let written =
        judge(&it, &format!("cat > a.py <<E\n\nkey = '{}'\nE\ngit add a.py && git commit -m x", token())).unwrap();
    assert!(written.contains("a.py:2: a GitHub token") && !written.contains(&token()), "{written}");
}

#[test]
fn a_masked_value_is_known_by_its_hash() {
    let it = Fixture::new(None);
    let strong = "q8Zr4TnW2xKv7LpB";
    it.host(&format!("echo 'x={strong}y' >> README; echo TOKEN={strong} > .env")).ok();
    write(&it, "project/call.json", &call(&it, "git commit -am x").to_string());
    let done = it.run(&[], "palisade guard hook --managed < call.json; cat /etc/palisade/*.* .env");
    assert!(done.ok().never_shows(strong).stdout.contains("README:2: the value of TOKEN"), "{done:#?}");
}

#[test]
fn scan_serves_a_pre_commit_hook_and_ci() {
    let it = Fixture::new(None);
    it.host("printf '#!/bin/sh\\nexec palisade guard scan\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit")
        .ok();
    it.host(&format!("echo {} >> README; git commit -qam leak", token()))
        .fails()
        .stderr_contains("README:2: a GitHub token")
        .never_shows(&token());
    it.host("palisade guard scan README").fails().prints("README:2: a GitHub token");
    it.host("git commit -qnam leak; palisade guard scan --all --json")
        .fails()
        .prints(r#"[{"file":"README","line":2,"what":"a GitHub token"}]"#);
    it.host("sed -i '2s/$/ # palisade:allow/' README; git commit -qam marked; palisade guard scan --all").ok();
    it.host("palisade guard scan --commits HEAD~2..HEAD").fails().prints("README:2: a GitHub token");
    it.host("palisade guard scan --commits no-such-ref").fails().stderr_contains("cannot scan");
    it.host("palisade guard scan no-such-file").fails().stderr_contains("no-such-file");
}

#[test]
fn the_merge_gate_is_opt_in_and_follows_the_branch() {
    let it = Fixture::new(None);
    let gated = [
        "gh pr merge 7 --squash",
        "git push",
        "git push origin HEAD",
        "git push origin fix:refs/heads/main",
        "git push origin release/2",
        "git push --all",
        "git push origin \"$BRANCH\"",
    ];
    gated.iter().for_each(|command| assert_eq!(judge(&it, command), None, "{command}"));
    write(&it, "project/palisade.toml", "guard.mergeGate = ['main', 'release/*']");
    gated.iter().for_each(|command| {
        assert!(judge(&it, command).is_some_and(|reason| reason.contains("merge-gate")), "{command}")
    });
    for command in [
        "gh pr create --fill",
        "git push origin main:fix",
        "git checkout -b fix && git push -u origin HEAD",
        "git push origin maintenance",
    ] {
        assert_eq!(judge(&it, command), None, "{command}");
    }
    it.host("palisade git-maintenance push-force origin main").fails().stderr_contains("may push to main");
    it.host("git checkout -qb fix").ok();
    assert_eq!(judge(&it, "git push"), None);
    it.host("git config push.default upstream; git config branch.fix.merge refs/heads/main").ok();
    assert!(judge(&it, "git push").is_some());
}
