//! `palisade diff`

use serde_json::json;

use super::scene::{latest_id, run, step};
use crate::support::fixture::{Fixture, SECRET};

const FILES: &str = r#"seq 30 > long; printf 'a\nb' > unended; seq 5 > old; seq 40 50 > edited; echo x > tool; ln -s old link; echo f > kind
                       printf 'a\r\nb\r\n' > crlf; printf 'caf\351\n' > latin; mkdir dir; echo in > dir/in"#;

#[test]
fn the_patch_is_gits_own_and_git_applies_it() {
    let it = Fixture::new(None);
    it.host(&format!("{FILES}; git add .; git commit -qm files; cp -a . ~/copy")).ok();
    run(
        &it,
        r#"sed -i 's/^2$/two/; /^9$/d; s/^28$/&\nnew/' long; printf 'a\nc' > unended; mv old new; chmod +x tool; ln -sfn new link
           rm kind README; ln -s long kind; printf 'a\r\nc\r\n' > crlf; printf 'th\351\n' >> latin; touch empty; mv dir moved
           echo 1 > 'a b'; echo 2 > "$(printf 'q"\t\303\251\377')""#,
    );
    it.host("palisade diff > ~/ours; git add -A; git diff --cached | grep -av '^index ' | sed 's/^\\(@@ .* @@\\).*/\\1/' > ~/gits; diff -a ~/gits ~/ours").ok();
    it.host("cd ~/copy; git apply ~/ours; git add -A; git write-tree; git -C ~/project write-tree | grep -x $(git write-tree)").ok();
    it.host("palisade diff --stat long tool new old").prints(
        " long       | 4 ++--\n old => new | 0\n tool       | 0\n 3 files changed, 2 insertions(+), 2 deletions(-)",
    );
}

#[test]
fn only_the_runs_own_changes_are_shown() {
    let it = Fixture::new(None);
    it.host("seq 20 > list; echo uncommitted >> README; mkdir sub").ok();
    run(
        &it,
        &format!(
            "sed -i s/^10$/ten/ list; echo passing > temp; rm temp; {}; echo run > sub/new; touch README",
            step("second")
        ),
    );
    let id = latest_id(&it);
    it.host("sed -i s/^11$/mine/ list; echo mine > sub/new").ok();
    run(&it, "git status");
    let changed = |words: &str| it.host(&format!("cd sub; palisade diff {words} | grep '^[-+][^-+]'"));
    changed("").prints("-10\n+ten\n+run");
    changed(".").prints("+run");
    changed(&format!("{id} --since 1")).prints("+run");
    changed(&format!("{} ../list", &id[..id.len() - 1])).prints("-10\n+ten");
    let listed = it.host("palisade diff --json").json();
    let expected = json!({"path": "list", "oldPath": null, "status": "modified", "kind": "file", "oldMode": "644", "newMode": "644",
                          "added": 1, "removed": 1, "binary": false, "secret": false});
    assert_eq!((&listed["id"], &listed["files"][0]), (&json!(id), &expected));
    it.host("palisade diff README").fails().stderr_contains("no change to show");
}

#[test]
fn secrets_binaries_and_gits_files_are_told_in_words() {
    let it = Fixture::new(None);
    it.host(&format!("git branch old; echo x >> README; git stash -q; echo KEY={SECRET} > token; git remote add origin https://me:{SECRET}@example.invalid/a")).ok();
    run(
        &it,
        "cp token .env.local; printf '\\0' > blob; mkfifo pipe; mkdir empty; git add blob; git commit -qm run
             git branch -qD old; git stash drop -q; git config pull.rebase true",
    );
    let done = it.host("palisade diff; palisade diff --stat; palisade diff --json");
    for text in [
        "# .env.local: secret file added",
        "Binary files /dev/null and b/blob differ",
        "# pipe: pipe added",
        "# empty: folder added",
        "# git: branch main moved from ",
        "# git: branch old was deleted at ",
        "# git: the stash lost: WIP on main",
        "# git: the index changed for blob",
        "#   +\trebase = \"true\"",
        "#    [a secret]",
    ] {
        done.stdout_contains(text);
    }
    done.ok().never_shows(SECRET).never_shows(".git/objects");
}

#[test]
fn binary_files_apply_on_request() {
    let it = Fixture::new(None);
    it.host("head -c 999 /bin/sh | tee changed > gone; echo more >> gone; cp -a . ~/copy").ok();
    run(&it, "head -c 5001 /bin/ls >> changed; rm gone; printf '\\0' > new; echo text >> README");
    it.host("palisade diff --binary > ~/patch; cd ~/copy; git apply ~/patch; diff -rx .git . ~/project; git apply -R ~/patch; ls")
        .ok()
        .prints("README\nchanged\ngone");
}

#[test]
fn a_patch_applies_although_the_run_made_a_worktree() {
    let it = Fixture::new(None);
    it.host("cp -a . ~/copy").ok();
    run(&it, "git worktree add -q inner; git config user.name Agent; mkdir empty; echo more >> README");
    it.host("palisade diff > ~/patch; cd ~/copy; git apply ~/patch; cat README inner/README")
        .ok()
        .prints("one\nmore\none");
}

#[test]
fn a_terminal_gets_colour_and_none_of_the_files_escapes() {
    let it = Fixture::new(None);
    run(&it, r"printf '\033]0;title\007\tend\n' > new");
    let on_terminal = |variables: &str| it.host(&format!("{variables} script -qec 'palisade diff' /dev/null"));
    on_terminal("").stdout_contains("\x1b[32m+\\u{1b}]0;title\\u{7}\tend\x1b[m");
    on_terminal("NO_COLOR=1").stdout_contains("title").never_shows("\x1b");
    it.host("palisade diff").stdout_contains("\n+\x1b]0;title\x07\tend\n");
}
