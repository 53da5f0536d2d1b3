//! `undo` of what a sandbox did with git.

use super::scene::{assert_tree, previews, redo, run, tree, undo};
use crate::support::fixture::{Fixture, as_each_user};

/// All that git knows of a repository, and that none of it is missing.
const STATE: &str = "git fsck --no-dangling >&2; git for-each-ref; git symbolic-ref -q HEAD || git rev-parse HEAD
                     git stash list --format='%H %gs'; git ls-files --stage; git status --porcelain; git reflog --format='%H %gs'";

const WORK: &str =
    "git branch old; git tag -am v1 v1; git pack-refs --all; git switch -qc side; echo side > side; git add side
                    git commit -qm side; git switch -q main; echo two > two; git add two; git commit -qm two
                    echo stashed >> README; git stash -q; echo staged > staged; git add staged; echo dirty >> two";

#[track_caller]
fn round_trip(it: &Fixture, script: &str) {
    let (state, files) = (it.host(STATE).ok().stdout.clone(), tree(it));
    run(it, script);
    let after = it.host(STATE);
    let done = undo(it, "");
    assert_eq!(it.host(STATE).ok().stdout, state, "{script}: {done:#?}");
    assert_tree(it, &files, script);
    if after.status.success() {
        let redone = redo(it, &done);
        assert_eq!(it.host(STATE).ok().stdout, after.stdout, "redo of {script}: {redone:#?}");
        undo(it, "");
        assert_eq!(it.host(STATE).ok().stdout, state, "again, {script}");
    }
}

#[test]
fn gits_work_is_taken_back() {
    as_each_user(|it| {
        it.host(WORK).ok();
        for script in [
            "git commit -qam all",
            "git reset -q --hard HEAD~",
            "git stash -qu; git stash drop -q 'stash@{1}'",
            "git branch -qD side old; git tag -d v1; git branch old/new",
            "git stash clear; git branch -qD side; git reflog expire --expire=now --all; git gc -q --prune=now",
            "git commit -qam all; git switch -q side; git rebase -q main; git branch -m renamed",
            "rm -rf .git/objects",
            "echo > .git/index; echo > .git/packed-refs; : > .git/HEAD",
            "rm -rf .git || true",
        ] {
            round_trip(it, script);
        }
    });
}

#[test]
fn references_in_tables_are_taken_back() {
    let it = Fixture::new(None);
    // Git has had them since 2.45.
    if !it.host("git init -h 2>&1 | grep -q ref-format").status.success() {
        return;
    }
    it.host(&format!("rm -rf .git; git init -qb main --ref-format=reftable; git add .; git commit -qm start; {WORK}"))
        .ok();
    let script = "git commit -qam all; git branch -qD side; git stash drop -q; git branch made; git gc -q";
    round_trip(&it, script);
    let branches = "git log --no-walk --format=%s main; git branch --format='%(refname:short)'; git stash list | wc -l";
    run(&it, script);
    it.host("git branch mine").ok();
    undo(&it, "");
    it.host(branches).prints("two\nmain\nmine\nold\nside\n1");
    run(&it, script);
    it.host("git commit -qm own --allow-empty").ok();
    previews(&undo(&it, ""), "keep newer branch main");
    it.host(branches).prints("own\nmain\nmine\nold\nside\n1");
}

#[test]
fn a_branch_that_the_operator_has_moved_on_stays_with_all_that_it_needs() {
    let it = Fixture::new(None);
    it.host(WORK).ok();
    run(&it, "git switch -qc feature; git commit -qam run; git branch -qD side; git stash drop -q");
    it.host("echo own > own; git add own; git commit -qm own; echo later >> own; git stash -q; git gc -q").ok();
    let done = undo(&it, "");
    ["keep newer branch feature", "keep newer HEAD", "restore branch side"]
        .iter()
        .for_each(|line| previews(&done, line));
    it.host("git fsck --no-dangling; git log --format=%s; git log -1 --format=%s side; git status --short; git stash list | cut -d' ' -f4")
        .ok()
        .prints("own\nrun\ntwo\nstart\nside\nfeature:\nmain:");
}

#[test]
fn packing_and_looking_are_not_newer_work() {
    let it = Fixture::new(None);
    it.host("git branch old; git pack-refs --all; git commit -qm two --allow-empty").ok();
    run(&it, "echo run > new; git add new; git commit -qm run; git branch -f old; git branch made");
    it.host("touch README; git status; git gc -q; echo own > own; git add own").ok();
    undo(&it, "").never_shows("keep");
    it.host("git log --no-walk=unsorted --format=%s main old; git branch --list made; git status --short")
        .prints("two\nstart\nA  own");
}

#[test]
fn a_branch_that_the_operator_has_checked_out_stays() {
    let it = Fixture::new(None);
    run(&it, "git commit -qm run --allow-empty; git branch made");
    it.host("git switch -q made").ok();
    previews(&undo(&it, ""), "keep newer branch made");
    it.host("git log --no-walk=unsorted --format=%s HEAD main").prints("run\nstart");
}

#[test]
fn nested_repositories_and_submodules_are_repositories_too() {
    let it = Fixture::new(None);
    it.host(
        "git clone -q . ~/lib; git -c protocol.file.allow=always submodule add -q ~/lib lib; git commit -qm lib
         git clone -q ~/lib nested; git -C nested branch venv; echo nested >> .gitignore",
    )
    .ok();
    let both = format!("for each in lib nested; do (cd $each; {STATE}); done");
    let before = it.host(&both).ok().stdout.clone();
    for script in [
        "for each in lib nested; do (cd $each; echo x > README; git commit -qam run; git gc -q); done",
        "rm -rf nested",
        "mv nested moved",
    ] {
        run(&it, script);
        it.host("git -C lib status; test ! -e moved || { touch moved/README; git -C moved update-index --refresh --force-write-index; }").ok();
        undo(&it, "");
        assert_eq!(it.host(&format!("test ! -e moved; {both}")).ok().stdout, before, "{script}");
    }
    run(&it, "mv nested moved");
    it.host("git -C moved commit -qm own --allow-empty").ok();
    previews(&undo(&it, ""), "keep newer the repository moved/.git");
    it.host("test ! -e nested; cd moved; git fsck --no-dangling; git status --short; git log -1 --format=%s")
        .ok()
        .prints("own");
}

#[test]
fn a_repository_that_the_run_made_goes_only_if_nobody_has_used_it() {
    let it = Fixture::new(None);
    run(&it, "for each in unused used; do git clone -q --no-local . $each; done");
    it.host("touch -d yesterday unused/README; git -C unused status; touch -r used/README unused/README; git -C used commit -qm own --allow-empty").ok();
    let done = undo(&it, "");
    previews(&done, "keep newer the repository used/.git");
    it.host("test ! -e unused; cd used; git fsck; git status --short; git log --format=%s").ok().prints("own\nstart");
}

#[test]
fn a_worktree_that_the_run_made_goes_only_if_nobody_has_used_it() {
    let it = Fixture::new(None);
    run(&it, "for each in unused used; do git worktree add -q $each; git -C $each commit -qm run --allow-empty; done");
    it.host("git -C used commit -qm own --allow-empty").ok();
    undo(&it, "");
    it.host("test ! -e unused; git branch --format='%(refname:short)'; git worktree list | wc -l; cd used; git status --short; git log --format=%s")
        .ok()
        .prints("main\nused\n2\nown\nrun\nstart");
}

#[test]
fn only_a_lock_that_the_run_left_is_removed() {
    let it = Fixture::new(None);
    run(&it, "git commit -qm run --allow-empty; touch .git/HEAD.lock");
    it.host("touch .git/index.lock; palisade undo --yes").fails().stderr_contains(".git/index.lock");
    it.host("git log -1 --format=%s; rm .git/index.lock").prints("run");
    undo(&it, "");
    it.host("test ! -e .git/HEAD.lock; git log -1 --format=%s").ok().prints("start");
}

#[test]
fn a_linked_worktree_has_its_repository_outside() {
    let it = Fixture::new(None);
    it.host("cd; mv project first; git -C first worktree add -q ../project -b work").ok();
    round_trip(&it, "echo x > new; git add new; git commit -qm run; git switch -qc other");
}
