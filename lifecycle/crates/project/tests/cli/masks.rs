//! Masks last, whatever the host, the sandbox or git does around them.

use std::process::Child;

use crate::support::fixture::{Done, Fixture, SECRET, as_each_user};

/// Gives the script `soon TEST`, which waits for something that happens outside the sandbox.
fn start_waiting(it: &Fixture, first: &str, then: &str) -> Child {
    let soon = "soon() { for i in $(seq 3000); do if \"$@\"; then return; fi; sleep 0.01; done; return 1; }";
    it.start(&[], &format!("{soon}\n{first}\necho started; read line || true\n{then}"))
}

fn end(sandbox: Child) -> Done {
    sandbox.wait_with_output().unwrap().into()
}

#[test]
fn with_no_broker_a_mask_comes_back_however_the_host_saves_the_file() {
    let saves = [
        "sed -i s/TOKEN/KEY/ api/.env",
        "mv api/.env api/.env~; cp .env api/.env; rm api/.env~",
        "rm api/.env; cp .env api/.env",
        "cp .env api/vars; ln -sf vars api/.env",
        "rm -r api; mkdir api; cp .env api/.env",
    ];
    as_each_user(|it| {
        it.without_broker();
        for save in saves {
            it.host("rm -rf api; mkdir api; cp .env api/").ok();
            let sandbox = start_waiting(it, "", "soon test ! -s api/.env; test -f api/.env; test ! -w api/.env");
            it.host(save).ok();
            end(sandbox).ok().stderr_contains("until masked again: api/.env");
            it.host(&format!("grep {SECRET} api/.env")).ok();
        }
        let sandbox = start_waiting(it, "mv api moved", "soon test ! -s moved/.env");
        it.host("sed -i s/TOKEN/KEY/ moved/.env").ok();
        end(sandbox).ok();
        it.run(&[], "touch other; mv other README").ok().never_shows("masked again");
    });
}

#[test]
fn with_no_broker_a_protected_file_is_read_only_again_after_the_host_saves_it() {
    as_each_user(|it| {
        it.without_broker().host("echo old > .mcp.json").ok();
        let sandbox = start_waiting(it, "", "soon test ! -w .mcp.json; grep -q new .mcp.json");
        it.host("sed -i s/old/new/ .mcp.json").ok();
        end(sandbox).ok();
        let sandbox = start_waiting(it, "", "soon grep -q /.mcp.json /proc/self/mountinfo; test -L .mcp.json");
        it.host("ln -sf README .mcp.json").ok();
        end(sandbox).ok();
    });
}

#[test]
fn no_run_lifts_a_mask_for_the_next() {
    for (setup, first, second) in [
        ("mkdir api; cp .env api/", "chmod 000 api", "chmod 755 api || true; cat api/.env || true"),
        ("mkdir api; cp .env api/", "mkdir x; mv api x/.git", "cat x/.git/.env"),
        ("cp .env vars; ln -s vars .env.local", "rm .env.local", "cat vars"),
        (
            "mkdir private; cp .env private/plans; echo \"guard.secretPaths = ['private']\" > palisade.toml",
            "mv private public",
            "cat public/plans",
        ),
    ] {
        as_each_user(|it| {
            it.host(setup).ok();
            it.run(&[], first).ok();
            it.run(&[], second).ok().never_shows(SECRET);
        });
    }
}

#[test]
fn git_does_not_see_a_moved_or_nested_mask() {
    as_each_user(|it| {
        it.host(
            "git rm -q .gitignore; mkdir backend; echo code > backend/app; git add backend; git commit -qm backend
             cp .env backend/; cp .env credentials; git init -q nested; cp .env nested/; echo nested >> .git/info/exclude",
        )
        .ok();
        let script = "git mv backend api; mkdir api/credentials; touch api/credentials/lib; git add -A; git ls-files
                      git -C nested status --short";
        it.run(&[], script).ok().prints("README\napi/app\napi/credentials/lib").never_shows("now tracks");
        it.run(&[], "git add -f api/.env").ok().stderr_contains("git -C api rm --cached -f -- .env");
        it.host("git -C api rm --cached -f -- .env; test -s api/.env").ok();
    });
}

#[test]
fn a_masks_name_does_not_hide_a_tracked_file() {
    as_each_user(|it| {
        it.host("mkdir a own; echo x > a/test.key; git add a; git commit -qm key; cp .env own/test.key").ok();
        it.run(&[], "mv a b; git add -A; git ls-files b own").ok().prints("b/test.key");
    });
}

#[test]
fn a_file_of_variables_is_masked_if_it_assigns_a_secret() {
    as_each_user(|it| {
        it.host(&format!(
            r#"printf 'use nix\r\nexport API_TOKEN={SECRET}\r\n' > .envrc; echo 'db_password = "{SECRET}"' > prod.tfvars
               echo 'region = "north"' > dev.tfvars"#
        ))
        .ok();
        it.run(&[], "cat .envrc prod.tfvars dev.tfvars").ok().prints("region = \"north\"");
    });
}

#[test]
fn with_no_broker_a_sandbox_whose_mask_cannot_be_put_back_is_ended() {
    as_each_user(|it| {
        it.without_broker().host("mkdir api; cp .env api/").ok();
        let mut sandbox = it.start(&[], "echo started; read line; cat api/.env");
        let _input = sandbox.stdin.take();
        // The supervisor's child is the one that masks, and with no descriptor to spare it cannot.
        let children = format!("/proc/{0}/task/{0}/children", sandbox.id());
        it.host(&format!("prlimit --nofile=8:8 --pid $(cat {children}); sed -i s/TOKEN/KEY/ api/.env")).ok();
        end(sandbox).fails().stderr_contains("ended the sandbox").never_shows(SECRET);
    });
}
