//! Everyday git works, and what is planted for the host to run does not last.

use crate::support::fixture::{Done, Fixture, SECRET, as_each_user};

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
        it.host(&format!("cd ~/one; palisade run -- sh -ec '{script}'")).ok().stderr_contains("core.fsmonitor");
        it.host("git log -1 --format=%s one; git -C ~/two status -s; ! git config core.fsmonitor").ok().prints("new");
    });
}

#[test]
fn a_planted_pointer_does_not_bring_another_repository_in() {
    as_each_user(|it| {
        it.host("git init -q ~/other; mkdir ~/plain; echo \"gitdir: $HOME/other/.git\" > ~/plain/.git").ok();
        it.host("cd ~/plain; palisade run -- test ! -e ~/other/.git")
            .ok()
            .stderr_contains("does not name this folder in return");
    });
}

#[test]
fn what_exists_is_read_only() {
    as_each_user(|it| {
        it.host("mkdir .claude .githooks; echo '{}' | tee .claude/settings.json .mcp.json; git config core.hooksPath .githooks").ok();
        it.host("mkdir web; echo 'version = 1' | tee palisade.toml web/palisade.toml").ok();
        for attempt in [
            "rm palisade.toml",
            "echo > web/palisade.toml",
            "mv web old",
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
        it.host("cat .mcp.json; touch .githooks/one").prints("edited");
        it.run(&["--write", ".githooks/one"], "echo x > .githooks/one; test ! -w .githooks").ok();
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
            "an agent's or editor's settings",
            "test ! -e .claude/settings.local.json",
        ),
        (
            "ln -s $HOME/.ssh .codex",
            ".codex: an agent's or editor's settings",
            "test ! -L .codex; test -s ~/.ssh/id_ed25519",
        ),
        (
            "mkdir .git/rebase-merge; echo 'exec x' > .git/rebase-merge/git-rebase-todo",
            "runs commands",
            "rmdir .git/rebase-merge",
        ),
    ];
    as_each_user(|it| {
        it.host("git config core.pager less; mkdir -p .husky/_; echo lint > .husky/pre-commit; git config core.hooksPath .husky/_").ok();
        for (plant, report, check) in PLANTS {
            it.run(&[], plant).ok().stderr_contains("quarantined").stderr_contains(report);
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
            .stderr_contains("a\\u{1b}[2Jb")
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
        it.run(&[], "! git config core.fsmonitor").ok().stderr_contains("an earlier run that was cut short");
    });
}

#[test]
fn overlapping_runs_do_not_vouch_for_each_other() {
    as_each_user(|it| {
        let first = it.start(&[], "git config core.fsmonitor x; echo planted; read line || true");
        let second = it.start(&[], "echo started; read line || true");
        Done::from(first.wait_with_output().unwrap()).ok().stderr_contains("core.fsmonitor");
        Done::from(second.wait_with_output().unwrap()).ok().never_shows("quarantined");
        it.host("! git config core.fsmonitor").ok();
    });
}

#[test]
fn a_closed_folder_does_not_hide_from_the_audit() {
    as_each_user(|it| {
        it.run(&[], "git config core.fsmonitor x; chmod 000 .git").ok().stderr_contains("core.fsmonitor");
        it.host("chmod 755 .git; git status; ! git config core.fsmonitor").ok();
    });
}

#[test]
fn a_hook_path_is_audited_in_a_new_worktree_and_in_a_submodule() {
    as_each_user(|it| {
        it.host(
            "git clone -q . ~/lib; git -c protocol.file.allow=always submodule -q add ~/lib lib; git commit -qm lib
             git config core.hooksPath .githooks; git -C lib config core.hooksPath own",
        )
        .ok();
        let script = "git worktree add -q tree; mkdir tree/.githooks lib/own; echo x | tee tree/.githooks/pre-push lib/own/pre-push";
        it.run(&[], script)
            .ok()
            .stderr_contains("tree/.githooks/pre-push: a git hook")
            .stderr_contains("lib/own/pre-push: a git hook");
        it.host("test ! -e tree/.githooks/pre-push; test ! -e lib/own/pre-push").ok();
    });
}

#[test]
fn a_writable_parent_does_not_open_the_hooks() {
    as_each_user(|it| {
        it.host(
            "mkdir ~/work; git clone -q . ~/work/app; cd ~/work/app
                 palisade run --write .. -- sh -ec 'touch ../beside; test ! -w .git/hooks'; test -e ../beside",
        )
        .ok();
    });
}

#[test]
fn a_pipe_as_the_index_does_not_hang_the_start() {
    let it = Fixture::new(None);
    it.host("rm .git/index; mkfifo .git/index; palisade run -- sh -ec 'rm .git/index; cat .env; echo ran'")
        .ok()
        .prints("ran");
}

#[test]
fn a_credential_in_the_repositorys_config_is_pointed_out() {
    let it = Fixture::new(None);
    it.host("git remote add origin https://git.test/a").ok();
    it.run(&[], "true").ok().never_shows("credential");
    it.host(&format!("git remote set-url origin https://me:{SECRET}@git.test/a")).ok();
    it.run(&[], "true").ok().stderr_contains("holds a credential").never_shows(SECRET);
}

#[test]
fn the_operators_own_hooks_run_and_unsigned_commits_are_announced_once() {
    as_each_user(|it| {
        it.host(
            "mkdir ~/hooks; printf '#!/bin/sh\\necho hooked\\n' > ~/hooks/pre-commit; chmod +x ~/hooks/pre-commit
             git config --global core.hooksPath '~/hooks'; git config --global commit.gpgsign true",
        )
        .ok();
        it.run(&[], "git commit -q --allow-empty -m x; test ! -w ~/hooks")
            .ok()
            .stderr_contains("hooked")
            .stderr_contains("unsigned");
        it.run(&[], "true").ok().never_shows("unsigned");
    });
}

#[test]
fn no_program_that_a_sandbox_could_choose_is_run_by_the_host() {
    as_each_user(|it| {
        it.host(
            r#"mkdir tools ~/linked ~/chained ~/shared ~/real
               for name in git npm docker docker-compose; do
                   printf '#!/bin/sh\ntouch %s/ran\n' ~ | tee tools/$name ~/shared/$name ~/real/$name > /dev/null
                   chmod +x tools/$name ~/shared/$name ~/real/$name
                   ln -s $PWD/tools/$name ~/linked/; ln -s ~/real/$name via-$name; ln -s $PWD/via-$name ~/chained/$name
               done
               run=$(command -v palisade); export DOCKER_HOST=unix://$HOME/absent
               PATH=$PWD/tools:~/linked:~/chained:~/shared $run run --allow @npm --write ~/shared -- /bin/true
               PATH=$PWD/tools:~/linked:~/chained $run sandbox install docker --yes || true
               test ! -e ~/ran"#,
        )
        .ok()
        .stderr_contains("there is no npm")
        .stderr_contains("docker was not found");
    });
}
