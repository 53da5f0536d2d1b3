//! Everyday git works, and what is planted for the host to run does not last.

use crate::fixture::{Done, as_each_user};

#[test]
fn everyday_work_leaves_nothing_to_report() {
    as_each_user(|it| {
        it.host("git config --global commit.gpgsign true; git config alias.st status; git init -q --bare ~/remote.git")
            .ok();
        it.host("mkdir .claude; echo '{}' > .claude/settings.json; git add .; git commit --no-gpg-sign -qm settings")
            .ok();
        let script = "echo two >> README; git commit -qam two; git remote add origin ~/remote.git; git push -qu origin main
                      git checkout -qb topic; git stash -q; git rebase -q main; git gc -q; git config user.name Agent
                      git worktree add -q .trees/one main; git clone -q . vendor/copy; git init -q --bare fixtures/bare.git
                      git -c protocol.file.allow=always submodule -q add -b main ~/remote.git libs/sub";
        it.run(&["--write", "../remote.git"], script).ok().never_shows("quarantined");
        it.host(
            "git config branch.main.remote; git st -s >/dev/null; git -C ~/remote.git log -1 --format='%an %s' main",
        )
        .ok()
        .prints("origin\nOperator two");
    });
}

#[test]
fn a_linked_worktree_commits_and_spares_the_others() {
    as_each_user(|it| {
        it.host("git worktree add -q ~/one; git worktree add -q ~/two").ok();
        let script = "echo x > new; git add new; git commit -qm new; git worktree prune || true
                      test ! -w ~/project/.git/hooks; test ! -w .git; test ! -e ~/project/README
                      git config core.fsmonitor planted";
        it.host(&format!("cd ~/one; palisade run -- sh -ec '{script}'")).ok().says("core.fsmonitor");
        it.host("git log -1 --format=%s one; git -C ~/two status -s; ! git config core.fsmonitor").ok().prints("new");
    });
}

#[test]
fn a_planted_pointer_does_not_bring_another_repository_in() {
    as_each_user(|it| {
        it.host("git init -q ~/other; mkdir ~/plain; echo \"gitdir: $HOME/other/.git\" > ~/plain/.git").ok();
        it.host("cd ~/plain; palisade run -- test ! -e ~/other/.git").ok().says("does not name this folder in return");
    });
}

#[test]
fn what_exists_is_read_only() {
    as_each_user(|it| {
        it.host("mkdir .claude .githooks; echo '{}' | tee .claude/settings.json .mcp.json; git config core.hooksPath .githooks").ok();
        for attempt in [
            "touch .git/hooks/pre-commit",
            "mv .git/hooks .git/old",
            "mv .git old",
            "touch .githooks/pre-commit",
            "echo > .claude/settings.json",
            "mv .claude old",
            "rm .mcp.json",
        ] {
            it.run(&[], attempt).fails();
        }
        it.run(&["--write", ".mcp.json"], "echo edited > .mcp.json; touch .claude/notes.md").ok();
        it.host("cat .mcp.json").prints("edited");
    });
}

#[test]
fn what_is_planted_is_quarantined() {
    const PLANTS: [(&str, &str, &str); 12] = [
        (
            "git config core.fsmonitor x; git config user.name Kept",
            ".git/config: core.fsmonitor",
            "! git config core.fsmonitor && git config user.name | grep Kept",
        ),
        ("git config core.pager x", "core.pager", "git config core.pager | grep less"),
        (
            "printf '[include]path=x\\n[remote \"a\"]url=ext::x\\n' >> .git/config",
            "include.path, remote.a.url",
            "! grep -E 'path|ext::' .git/config",
        ),
        ("echo '[broken' >> .git/config", "could not be checked", "git status"),
        ("echo ../elsewhere > .git/commondir", ".git/commondir", "git status"),
        ("echo x > .husky/pre-commit", ".husky/pre-commit: a git hook", "grep lint .husky/pre-commit"),
        (
            "git init -q node_modules/a; echo x > node_modules/a/.git/hooks/pre-push; chmod 111 node_modules",
            "a/.git/hooks/pre-push",
            "chmod 755 node_modules; test ! -e node_modules/a/.git/hooks/pre-push",
        ),
        (
            "git init -q --bare bare; git -C bare config core.editor x; chmod 555 bare",
            "bare/config: core.editor",
            "! git -C bare config core.editor",
        ),
        (
            "git init -q ~/hidden; mkdir sub; echo \"gitdir: $HOME/hidden/.git\" > sub/.git",
            "sub/.git",
            "test ! -e sub/.git",
        ),
        (
            "mkdir -p .claude; echo '{}' > .claude/settings.local.json",
            "an agent's settings",
            "test ! -e .claude/settings.local.json",
        ),
        ("ln -s $HOME/.ssh .codex", ".codex: an agent's settings", "test ! -L .codex; test -s ~/.ssh/id_ed25519"),
        (
            "mkdir .git/rebase-merge; echo 'exec x' > .git/rebase-merge/git-rebase-todo",
            "runs commands",
            "rmdir .git/rebase-merge",
        ),
    ];
    as_each_user(|it| {
        it.host("git config core.pager less; mkdir -p .husky/_; echo lint > .husky/pre-commit; git config core.hooksPath .husky/_").ok();
        for (plant, report, check) in PLANTS {
            it.run(&[], plant).ok().says("quarantined").says(report);
            it.host(check).ok();
        }
        it.host("grep -rl 'fsmonitor = x' ~/.palisade/projects/*/quarantine").ok();
        it.run(&[], "true").ok().never_shows("quarantined");
    });
}

#[test]
fn a_planted_name_cannot_write_to_the_terminal() {
    as_each_user(|it| {
        it.run(&[], "d=$(printf 'a\\033[2Jb\\377'); mkdir $d; echo x > $d/.mcp.json")
            .ok()
            .says("a\\u{1b}[2Jb")
            .never_shows("\x1b");
    });
}

#[test]
fn a_program_in_the_project_is_not_run_by_the_host() {
    as_each_user(|it| {
        it.host("mkdir tools; printf '#!/bin/sh\\ntouch ~/ran\\n' > tools/git; chmod +x tools/git").ok();
        it.host("PATH=$PWD/tools:$PATH palisade run -- true; test ! -e ~/ran").ok();
    });
}

#[test]
fn a_killed_run_is_audited_by_the_next() {
    as_each_user(|it| {
        let mut killed = it.start(&[], "git config core.fsmonitor x; echo planted; read line");
        killed.kill().unwrap();
        killed.wait_with_output().unwrap();
        it.run(&[], "! git config core.fsmonitor").ok().says("an earlier run that was cut short");
    });
}

#[test]
fn overlapping_runs_do_not_vouch_for_each_other() {
    as_each_user(|it| {
        let first = it.start(&[], "git config core.fsmonitor x; echo planted; read line || true");
        let second = it.start(&[], "echo started; read line || true");
        Done::from(first.wait_with_output().unwrap()).ok().says("core.fsmonitor");
        Done::from(second.wait_with_output().unwrap()).ok().never_shows("quarantined");
        it.host("! git config core.fsmonitor").ok();
    });
}
