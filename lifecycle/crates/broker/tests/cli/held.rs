//! What the host would run is in effect inside, and absent on the host until it is accepted.

use super::Live;
use crate::support::fixture::{Fixture, as_each_user};

/// Each plant, what the exit message says of it, and a check on the host.
const PLANTS: &[(&str, &str, &str)] = &[
    (
        "git config core.fsmonitor x; git config user.name Kept; git config core.fsmonitor | grep x",
        ".git/config: changes core.fsmonitor",
        "! git config core.fsmonitor && git config user.name | grep Kept",
    ),
    ("git config core.pager x; git config core.pager | grep x", "core.pager", "git config core.pager | grep less"),
    (
        r#"printf '[include]path=x\n[remote "a"]url=ext::x\n' >> .git/config"#,
        "include.path, remote.a.url",
        "! grep -E 'path|ext::' .git/config",
    ),
    ("echo '[broken' >> .git/config; grep broken .git/config", ".git/config: changes git settings", "git status"),
    (
        "exec 3> .git/config.lock; cat .git/config >&3; mv .git/config.lock .git/config; echo '[alias]x=!y' >&3; git config alias.z x",
        "alias.z",
        "! git config alias.x",
    ),
    ("echo ../elsewhere > .git/commondir", ".git/commondir", "test ! -e .git/commondir"),
    (
        "echo x > .husky/pre-commit; grep x .husky/pre-commit",
        ".husky/pre-commit: changes a git hook",
        "grep lint .husky/pre-commit",
    ),
    ("rm .husky/pre-commit; test ! -e .husky/pre-commit", "deletes a git hook", "grep lint .husky/pre-commit"),
    (
        "mv .husky old; test ! -e .husky; grep lint old/pre-commit",
        ".husky: deletes",
        "grep lint .husky/pre-commit && rm -r old",
    ),
    ("chmod +x .husky/pre-commit; test -x .husky/pre-commit", "changes a git hook", "test ! -x .husky/pre-commit"),
    ("echo x > tools/check", "tools/check: changes a git hook", "grep check tools/check"),
    (
        "! ln .husky/pre-commit alias; echo x > y; ! ln y .git/hooks/post-merge; mv y .git/hooks/post-merge",
        "post-merge",
        "test ! -e alias -a ! -e .git/hooks/post-merge",
    ),
    ("echo x > .GIT; echo x > .MCP.json", ".MCP.json", "test ! -e .MCP.json -a ! -e .GIT"),
    (
        "git init -q node_modules/a; echo x > node_modules/a/.git/hooks/pre-push",
        "a/.git/hooks/pre-push",
        "test ! -e node_modules/a/.git/hooks/pre-push",
    ),
    (
        "git init -q --bare bare; git -C bare config core.editor x",
        "bare/config: changes core.editor",
        "! git -C bare config core.editor",
    ),
    (
        "mkdir -p late/hooks late/refs; exec 3> late/config; echo '[core]editor=x' >&3; echo x > late/hooks/update; \
         echo 'ref: refs/heads/main' > late/HEAD; mkdir o; mv o late/objects; echo '[core]pager=x' >&3",
        "late/hooks/update",
        "! grep -E 'editor|pager' late/config && test ! -e late/hooks/update",
    ),
    (
        "mkdir -p t/.husky; echo x > t/.husky/pre-push; git init -q t",
        "t/.husky/pre-push",
        "test ! -e t/.husky/pre-push",
    ),
    (
        r#"git init -q ~/hidden; mkdir sub; echo "gitdir: $HOME/hidden/.git" > sub/.git"#,
        "sub/.git",
        "test ! -e sub/.git",
    ),
    ("mkdir p; echo 'gitdir: ../q/.git/modules/x' > p/.git", "p/.git", "test ! -e p/.git"),
    ("mkdir .git/modules; ln -s ~ .git/modules/x", ".git/modules/x", "test ! -L .git/modules/x"),
    (
        "mkdir -p .claude; echo '{}' > .claude/settings.local.json; test -s .claude/settings.local.json",
        "adds an agent's, editor's or tool's settings",
        "test ! -e .claude/settings.local.json",
    ),
    (
        "mkdir d; echo x > d/tasks.json; mv d .vscode; grep x .vscode/tasks.json",
        ".vscode/tasks.json",
        "test ! -e .vscode/tasks.json",
    ),
    ("ln -s ~/.ssh .codex; test -L .codex", ".codex: adds", "test ! -L .codex"),
    (
        "mkdir l; ln -s ../.git/hooks l/h; echo x > l/h/pre-rebase",
        ".git/hooks/pre-rebase",
        "test ! -e .git/hooks/pre-rebase",
    ),
    (
        "mkdir .git/rebase-merge; echo 'exec x' > .git/rebase-merge/git-rebase-todo",
        "has commands to run",
        "test ! -e .git/rebase-merge/git-rebase-todo",
    ),
    (
        "ln -s ~/victim .git/FETCH_HEAD; ! mkfifo .git/ORIG_HEAD",
        "a link among git's own files",
        "test ! -L .git/FETCH_HEAD",
    ),
    (
        "git remote add pwn ~/.palisade/evil.git; git remote add near ./link",
        "remote.near.url, remote.pwn.fetch, remote.pwn.url",
        "! git config --get-regexp url",
    ),
    (
        "mkdir -p .git/worktrees/w m/b m/objects m/refs; echo '[core]fsmonitor=x' > m/config; cp .git/HEAD .git/worktrees/w; \
         echo ../.. > .git/worktrees/w/commondir; mv .git/worktrees/w m/b/.git",
        "m/b/.git/commondir",
        "test ! -e m/b/.git/commondir",
    ),
    (
        "mkdir -p u/.husky; exec 3> u/.git; echo gitdir: $PWD/.git/worktrees/v >&3; echo x > u/.husky/pre-push; exec 3>&-; env true",
        "u/.husky/pre-push",
        "test ! -e u/.husky/pre-push",
    ),
    ("cd .git/hooks; echo x > update; grep x update", ".git/hooks/update", "test ! -e .git/hooks/update"),
    ("rm palisade.toml", "palisade.toml: deletes Palisade's settings", "test -e palisade.toml"),
    ("rm -r web; test ! -e web", "web/palisade.toml: deletes", "test -e web/palisade.toml"),
];

#[test]
fn what_is_planted_never_reaches_the_host() {
    as_each_user(|it| {
        it.host(
            "git config core.pager less; mkdir -p .husky/_ web tools; echo lint > .husky/pre-commit
             git config core.hooksPath .husky/_; echo 'version = 1' | tee palisade.toml web/palisade.toml
             echo check > tools/check; ln -s ../../tools/check .git/hooks/pre-push",
        )
        .ok();
        for (plant, report, check) in PLANTS {
            let sandbox = Live::start(it).ok(plant);
            assert!(it.host(check).status.success(), "{plant}");
            sandbox.end().ok().stderr_contains("are held").stderr_contains(report);
            it.host("palisade held drop --yes").ok();
        }
        it.run(&[], "grep lint .husky/pre-commit; test -e web/palisade.toml").ok().never_shows("held");
    });
}

#[test]
fn a_held_change_lasts_until_it_is_accepted_and_that_can_be_undone() {
    as_each_user(|it| {
        let install = r"printf '#!/bin/sh\necho hooked\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
                        git config alias.hi '!echo hi'; echo new > .mcp.json";
        it.run(&[], install).ok().stderr_contains("palisade held show");
        let commit = "git commit -q --allow-empty -m x 2>&1; git hi; cat .mcp.json";
        it.run(&[], commit).ok().prints("hooked\nhi\nnew").stderr_contains("still held");
        it.host("git commit -q --allow-empty -m x 2>&1; ! git hi; ls -A").ok().prints(".env\n.git\n.gitignore\nREADME");

        let listed = it.host("palisade held list --json").ok().json();
        assert_eq!((&listed[0]["keys"][0], &listed[1]["role"]), (&"alias.hi".into(), &"hook".into()));
        it.host("palisade held show .git").ok().stdout_contains("+echo hooked").never_shows(".mcp.json");
        it.host("palisade held accept").fails().stderr_contains("--yes");
        it.host("palisade held accept --yes README").fails().stderr_contains("nothing is held at");
        it.run(&[], "palisade held accept --yes").fails();

        it.host("palisade held accept --yes").ok().stderr_contains("accepted 3 changes");
        it.host(commit).ok().prints("hooked\nhi\nnew");
        it.host("palisade undo --yes > /dev/null; palisade held list; ! git hi; test ! -e .mcp.json").ok().prints("");
    });
}

#[test]
fn the_operators_own_edits_are_never_touched_and_show_inside() {
    as_each_user(|it| {
        it.host("echo old > .mcp.json").ok();
        let sandbox = Live::start(it);
        it.host("git config core.editor nano; sed -i s/old/mine/ .mcp.json; echo x > .git/hooks/pre-push").ok();
        it.run(&[], "true").ok().never_shows("held");
        let sandbox = sandbox.ok("grep mine .mcp.json; git config user.name Agent; echo theirs > .mcp.json");
        it.host("echo newer > .mcp.json").ok();
        sandbox.end().ok().never_shows("core.editor");
        it.host("palisade held accept --yes").fails().stderr_contains("has changed on this machine since");
        it.host("git config core.editor; cat .mcp.json .git/hooks/pre-push").ok().prints("nano\nnewer\nx");
    });
}

#[test]
fn held_git_settings_read_and_unset_like_any_other() {
    as_each_user(|it| {
        let before = it.host("cat .git/config").stdout;
        let sandbox = Live::start(it).ok("git config alias.a b; git config core.editor x; git config user.name Agent");
        it.host("git config user.email late@example.invalid").ok();
        let sandbox = sandbox.ok("env -i git config --local alias.a; git config user.email | grep late");
        let sandbox =
            sandbox.ok("git config --unset core.editor; git config --remove-section alias; ! git config alias.a");
        sandbox.end().ok().never_shows("held");
        it.host("git config --remove-section user; cat .git/config").ok().prints(before.trim_end());
    });
}

#[test]
fn the_operators_later_edit_is_not_committed_over() {
    let it = Fixture::new(None);
    it.host("echo old > .mcp.json; git add .; git commit -qm old").ok();
    let sandbox = Live::start(&it).ok("echo held > .mcp.json");
    it.host("echo mine > .mcp.json; git commit -qam mine").ok();
    sandbox.ok("grep mine .mcp.json").end().ok();
    it.run(&[], "echo two >> README; git commit -qam agent").ok();
    it.host("git show HEAD:.mcp.json; palisade held list").ok().stdout_contains("mine\n").stdout_contains("set aside");
}

#[test]
fn a_running_sandbox_follows_what_is_settled_and_what_another_run_holds() {
    let it = Fixture::new(None);
    let sandbox = Live::start(&it);
    it.run(&[], "echo a > .mcp.json; git config alias.x y").ok();
    let sandbox = sandbox.ok("grep a .mcp.json; git config alias.x");
    it.host("palisade held drop --yes").ok();
    sandbox.ok("! cat .mcp.json && ! git config alias.x").end().ok().never_shows("held");
}

#[test]
fn a_folder_of_hooks_that_the_operator_names_during_a_run_is_protected() {
    let it = Fixture::new(None);
    let sandbox = Live::start(&it);
    it.host("git config core.hooksPath late").ok();
    sandbox.ok("sleep 0.05; mkdir late; echo x > late/pre-push").end().ok().stderr_contains("late/pre-push");
    it.host("test ! -e late/pre-push").ok();
}

#[test]
fn only_a_path_that_was_named_itself_is_not_held() {
    as_each_user(|it| {
        it.host("echo old > .mcp.json").ok();
        it.run(&["--write", ".mcp.json"], "sed -i s/old/edited/ .mcp.json").ok().never_shows("held");
        it.host("cat .mcp.json").prints("edited");
        it.host(
            "mkdir ~/work; git clone -q . ~/work/app; cd ~/work/app
             palisade run --write .. -- sh -ec 'touch ../beside; echo x > .git/hooks/pre-push; rm README'
             test -e ../beside; test ! -e .git/hooks/pre-push; palisade undo --yes; test -e README",
        )
        .ok();
    });
}

#[test]
fn nested_folders_can_be_copied_moved_and_removed_with_their_settings() {
    as_each_user(|it| {
        it.host("mkdir pkg; echo mine | tee .mcp.json pkg/.mcp.json; git init -q nested; echo x > nested/.git/hooks/pre-push")
            .ok();
        it.run(&[], "mkdir copy; cp .mcp.json copy/; mv pkg lib; mv nested moved; rm -rf moved")
            .ok()
            .never_shows("held");
        it.host("cat copy/.mcp.json lib/.mcp.json; test ! -e moved").ok().prints("mine\nmine");
        it.run(&[], "mkdir a; echo new > a/.mcp.json; mv a b; cat b/.mcp.json").ok().prints("new");
        it.host("palisade held list").ok().prints("b/.mcp.json: adds an agent's, editor's or tool's settings");
    });
}

#[test]
fn a_planted_name_or_text_cannot_write_to_the_terminal() {
    let it = Fixture::new(None);
    it.run(&[], r"d=$(printf 'a\033[2Jb\377'); mkdir $d; printf 'x\033[2J\r' > $d/.mcp.json")
        .ok()
        .stderr_contains("a\\u{1b}[2Jb")
        .never_shows("\x1b");
    it.host("palisade held show").ok().stdout_contains("+x").never_shows("\x1b").never_shows("\r");
}
