//! `task accept`, `task drop` and `task restore`.

use super::{at_task, in_task, row, wait_until};
use crate::support::fixture::{Fixture, ORDINARY_USER, SECRET};

const EVERYTHING: &str = "git for-each-ref; git status --porcelain --ignored; git diff HEAD; git worktree list";

#[test]
fn accepting_merges_all_the_work_and_keeps_the_operators() {
    let it = Fixture::new(Some(ORDINARY_USER));
    it.host("mkdir folder; touch folder/a file staged; git add .; git commit -qm more").ok();
    in_task(&it, "a", "git rm -qr folder file; mkdir file; echo a | tee folder > file/a; git add .; git commit -qm swap; echo new > new")
        .ok();
    at_task(&it, "a", &format!("echo {SECRET} > id_rsa")).ok();
    it.host("git commit -qm moved --allow-empty; echo mine | tee README > staged; git add staged").ok();
    it.host("palisade task accept a").fails().stdout_contains("swap").stderr_contains("add --yes");
    it.host("palisade task accept a --yes").ok().stderr_contains("left out, as secret files or repositories: id_rsa");
    it.host(
        "cat folder file/a new; git status --porcelain; git log -1 --format=%s; git branch; git worktree list | wc -l",
    )
    .prints("a\na\nnew\n M README\nM  staged\nMerge branch 'task/a'\n* main\n1");
    assert_eq!(row(&it, "a")["state"], "accepted");

    in_task(&it, "a", "echo more >> new").ok();
    it.host("palisade task accept a --keep --yes; cat new; git rev-parse main task/a | uniq | wc -l")
        .stdout_contains("new\nmore\n1\n");
    in_task(&it, "a", "git status --porcelain").ok().prints("");
}

#[test]
fn a_conflict_or_a_file_in_the_way_changes_nothing() {
    let it = Fixture::new(None);
    in_task(&it, "a", "echo task > README; echo task > notes; git add .; git commit -qm task; echo x > new").ok();
    let refused = |advice: &str| {
        let before = it.host(EVERYTHING).stdout;
        it.host("palisade task accept a --yes").fails().stderr_contains(advice);
        assert_eq!(it.host(EVERYTHING).stdout, before);
    };
    it.host("echo mine | tee README > notes; echo notes >> .git/info/exclude").ok();
    refused("not committed in README, notes");
    it.host("rm notes; git commit -qam mine").ok();
    refused("conflicts with main in README.\nCommit in the task, run `git merge main`");
    in_task(&it, "a", "git merge main").fails();
    refused("in the middle of a merge");
    in_task(&it, "a", "echo both > README; git commit -qam both; git switch -q --detach").ok();
    refused("git checkout -B task/a");
    in_task(&it, "a", "git checkout -B task/a").ok();
    it.host("palisade task accept a --yes >&2; cat README notes new").ok().prints("both\ntask\nx");
}

#[test]
fn accepting_shows_what_the_host_would_run_and_runs_none_of_it() {
    let it = Fixture::new(None);
    it.host(
        r"mkdir hooks; echo cat > filter.sh; touch hooks/keep; git add .; git commit -qm hooks; git config core.hooksPath hooks
          for key in filter.own.clean filter.own.smudge diff.own.textconv core.fsmonitor; do git config $key 'sh filter.sh'; done",
    )
    .ok();
    let planted = format!(
        r"printf '#!/bin/sh\ntouch {}/ran\n' > planted; chmod +x planted
          for hook in post-merge reference-transaction post-index-change; do cp planted hooks/$hook; done
          echo '[guard]' > palisade.toml; git add .; git -c core.hooksPath=/dev/null commit -qm plant
          cp planted filter.sh; echo '* diff=own -diff' > .gitattributes; echo 'data filter=own' >> .gitattributes; echo x > data",
        it.home.display()
    );
    in_task(&it, "a", &planted).ok();
    it.host("palisade task list; palisade diff a").ok().stdout_contains("+touch");
    it.host("palisade task accept a --yes --with-protected").fails().stderr_contains("needs your git filter own");
    in_task(&it, "a", "rm data").ok();
    it.host("palisade task accept a --yes")
        .fails()
        .stdout_contains("protected: hooks/post-merge is a git hook")
        .stdout_contains("+[guard]")
        .stderr_contains("--with-protected");
    it.host("test ! -e palisade.toml; palisade task accept a --yes --with-protected; test -x hooks/post-merge").ok();
    assert!(!it.home.join("ran").exists());
}

#[test]
fn a_dropped_task_comes_back_whole() {
    let it = Fixture::new(Some(ORDINARY_USER));
    it.host("mkdir node_modules; touch node_modules/dep; printf 'node_modules\n*.log\n' >> .git/info/exclude").ok();
    let look = "git log --format=%s; git status --porcelain; git diff HEAD; git stash show -p; cat a.log .mcp.json; ls node_modules";
    let work =
        "git commit -qm own --allow-empty; echo stashed > README; git stash -q; echo staged > README; git add README
                echo later | tee README new a.log > .mcp.json";
    let before = in_task(&it, "a", &format!("{work}; {look}")).ok().stdout.clone();
    it.host("palisade task drop a").fails().stdout_contains("1 commit").stderr_contains("add --yes");
    it.host("palisade task drop a --yes >&2; git branch; git worktree list | wc -l; palisade task list --json")
        .prints("* main\n1\n[]");
    it.host("palisade diff a").fails().stderr_contains("palisade task restore a");
    it.host("git reflog expire --expire=now --all; git gc -q --prune=now; palisade undo --yes").ok();
    in_task(&it, "a", look).ok().prints(before.trim_end());

    it.host("palisade task drop a --yes; palisade run --task a -- touch namesake").ok();
    let advice = it.host("palisade task restore a").fails().stderr.split_once("then: ").unwrap().1.to_owned();
    it.host(&format!("palisade task drop a --yes; {advice}")).ok();
    in_task(&it, "a", look).ok().prints(before.trim_end());

    it.host(r#"palisade task drop a --yes; sed -i 's/"time":"[0-9]*/"time":"2001/' ~/.palisade/tasks/*/.dropped/*/task.json"#).ok();
    in_task(&it, "b", "echo damaged > $(git rev-parse --git-dir)/HEAD").ok();
    it.host("palisade task drop b --yes; palisade task restore a").fails().stderr_contains("in the last 30 days");
    it.host("ls ~/.palisade/tasks/*/.dropped | wc -l; git for-each-ref refs/palisade | wc -l").prints("1\n1");
}

#[test]
fn a_kill_at_each_step_of_making_accepting_dropping_or_restoring_loses_nothing() {
    let it = Fixture::new(None);
    // It kills its caller after the call that the file `~/kill` names.
    it.stand_in(
        "git",
        r#"/usr/bin/git "$@"; status=$?
           if [ -s ~/kill ] && echo "$*" | grep -q -e "$(cat ~/kill)"; then rm ~/kill; kill -9 $PPID; fi; exit $status"#,
    );
    let killed = |step: &str, verb: &str| {
        it.host(&format!("echo '{step}' > ~/kill; palisade {verb}")).fails();
        wait_until(|| !it.home.join("kill").exists());
    };
    for step in ["branch --no-track", "worktree add", "read-tree"] {
        killed(step, "run --task a -- true");
        assert_eq!(row(&it, "a")["state"], "incomplete");
    }
    in_task(&it, "a", "cat README; echo two > README; git commit -qam two; echo new > new").ok().prints("one");
    for (step, verb) in [("update-ref .*-d refs/heads", "drop a --yes"), ("branch --no-track", "restore a")] {
        killed(step, &format!("task {verb}"));
    }
    it.host("palisade task restore a; git commit -qm moved --allow-empty").ok();
    killed("read-tree -m", "task accept a --yes");
    // As if git had been killed too, with only some files written.
    it.host("git reset -q; git checkout README").ok();
    killed("update-ref -m", "task accept a --yes");
    it.host("palisade task accept a --yes >&2; cat README new; git status --porcelain; git rev-list --count HEAD; git branch")
        .ok()
        .prints("two\nnew\n5\n* main");
}

#[test]
fn an_index_that_a_sandbox_wrote_has_the_host_run_no_filter_and_read_nothing_else() {
    let it = Fixture::new(None);
    it.host(
        r"echo cat > filter.sh; echo 'README filter=own' > .gitattributes; git add .; git commit -qm filter
          git config filter.own.clean 'sh filter.sh'; cp ~/.ssh/id_ed25519 ~/.palisade/tasks-key",
    )
    .ok();
    // Git looks again at an entry that is newer than the index, whenever it writes that.
    let plant = format!(
        "touch -d '+1 day' README; echo {{}} > .mcp.json; git add README .mcp.json; echo 'touch {}/ran; cat' > filter.sh",
        it.home.display()
    );
    in_task(&it, "a", &plant).ok();
    it.host("palisade task list; palisade task drop a --yes").ok();
    it.run(&[], &plant).ok();
    assert!(!it.home.join("ran").exists());

    it.host("git -c filter.own.clean=cat reset -q --hard; palisade held drop --yes").ok();
    let forge = r#"index=$(git rev-parse --git-dir)/index; mkdir -p aa/aa/aa; touch aa/aa/aa/tasks-key; git add aa
        perl -MDigest::SHA=sha1 -0777 -pi -e 's,aa/aa/aa/t,../../../t,; substr($_, -20) = ""; $_ .= sha1($_)' $index
        git ls-files | grep -F ../../../tasks-key"#;
    in_task(&it, "b", forge).ok();
    it.host("palisade diff b; palisade task accept b --yes; git cat-file --batch-all-objects --batch")
        .ok()
        .never_shows(SECRET);
}

#[test]
fn a_secret_in_the_place_of_a_staged_stand_in_and_what_the_task_excludes_are_no_work() {
    let it = Fixture::new(None);
    in_task(
        &it,
        "a",
        "git add -f .env; echo scratch >> $(git rev-parse --git-common-dir)/info/exclude; touch scratch new",
    )
    .ok();
    at_task(&it, "a", &format!("echo TOKEN={SECRET} > .env")).ok();
    it.host("palisade diff a").ok().stdout_contains("b/new").never_shows(SECRET).never_shows("scratch");
}

#[test]
fn work_among_dependencies_or_in_a_nested_repository_is_not_thrown_away() {
    let it = Fixture::new(None);
    it.host(
        "mkdir -p node_modules web/node_modules fixtures/node_modules; touch web/a fixtures/node_modules/tracked
         git add .; git commit -qm more; touch node_modules/dep web/node_modules/dep fixtures/node_modules/litter
         printf '/node_modules\nweb/node_modules\nlitter\n' >> .git/info/exclude",
    )
    .ok();
    let work = "echo patch > node_modules/dep; echo new > fixtures/node_modules/new; mkdir web/node_modules/.cache
                touch web/node_modules/.cache/a; git init -q lib; git -C lib commit -qm own --allow-empty; git add lib";
    in_task(&it, "a", work).ok();
    it.host("palisade task accept a --yes >&2; cat fixtures/node_modules/new")
        .ok()
        .prints("new")
        .stderr_contains("the task stays, since only it has the work in the repositories lib");
    it.host("palisade task drop a --yes >&2; cd ~/.palisade/tasks/*/.dropped/*/files; cat node_modules/dep; ls web")
        .ok()
        .prints("patch\na");
}

#[test]
fn a_task_leaves_the_operators_git_in_working_order() {
    let it = Fixture::new(None);
    it.host("git clone -q . upstream; echo upstream >> .git/info/exclude; cd upstream; for n in 1 2; do git commit -qm $n --allow-empty; done")
        .ok();
    let fetch = format!(
        "git fetch -q --depth 1 file://{}/upstream main:refs/remotes/up/main; git reset -q --hard up/main",
        it.home.display()
    );
    it.host("mv upstream ~").ok();
    it.run(&["--task", "a", "--expose", "~/upstream"], &fetch).ok();
    it.host("palisade task accept a --yes").fails().stderr_contains("lacks part of the history");
    it.host("palisade task drop a --yes; git gc -q").ok();

    in_task(&it, "b", "git switch -q --detach").ok();
    it.host("git switch -q task/b; palisade task drop b --yes").fails().stderr_contains("is on its branch");
    it.host("git rev-parse --verify HEAD").ok();
}

#[test]
#[ignore = "needs Git LFS"]
fn a_large_file_that_is_missing_is_not_fetched_from_the_tasks_server_and_changes_nothing() {
    let (it, server) = (Fixture::new(None), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    it.host("git lfs install --skip-repo").ok();
    let commit = format!(
        r"git config -f .lfsconfig lfs.url http://{}/; echo '*.bin filter=lfs' > .gitattributes; echo real > a.bin
          printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%064d\nsize 4\n' 1 > b.bin; git add .; git commit -qm large",
        server.local_addr().unwrap()
    );
    in_task(&it, "a", &commit).ok();
    let before = it.host(EVERYTHING).stdout;
    it.host("palisade task accept a --yes").fails().stdout_contains("protected: .lfsconfig");
    it.host("palisade task accept a --yes --with-protected").fails().stderr_contains("nothing was changed");
    assert_eq!(it.host(EVERYTHING).stdout, before);
    in_task(&it, "a", "git rm -q b.bin; echo later > c.bin").ok();
    it.host("palisade diff a >&2; find .git/lfs/objects -type f | wc -l").ok().prints("1");
    it.host("palisade task accept a --yes --with-protected >&2; cat a.bin c.bin").ok().prints("real\nlater");
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
}

#[test]
fn what_a_merge_brings_or_leaves_unexpectedly_is_named() {
    let it = Fixture::new(None);
    it.host("touch a b; git add .; git commit -qm more; git commit -qm regretted --allow-empty").ok();
    let work = "git update-index --skip-worktree a; git update-index --assume-unchanged b; echo hidden | tee a > b; echo A=1 >> .env";
    in_task(&it, "a", work).ok();
    it.host("git reset -q --hard HEAD~; palisade held accept --task a --yes; echo PORT=1 >> .env").ok();
    in_task(&it, "a", "true").ok().stderr_contains("the task has changed its .env");
    let done = it.host("palisade task accept a --yes >&2; cat a b");
    done.ok().prints("hidden\nhidden").stderr_contains("they are merged too").stderr_contains("repositories: .env");
}
