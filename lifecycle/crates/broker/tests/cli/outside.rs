//! Work that a sandbox leaves outside the project is named, and kept.

use crate::support::fixture::{Fixture, as_each_user};

#[track_caller]
fn kept(said: &str, place: &str) -> String {
    let line = said.lines().find(|line| line.contains(&format!("{place} was written outside"))).expect(said);
    line.split("it is kept in ").nth(1).unwrap().to_owned()
}

#[test]
fn a_report_is_named_and_a_programs_litter_is_not() {
    as_each_user(|it| {
        let script =
            "echo a > ~/a.md; echo b > /tmp/b.md; mkdir ../copy ~/.cache /tmp/cache; mktemp >&2; chmod 500 /tmp/cache
                      mkdir -p /tmp/notes/a /tmp/bare /tmp/pytest-of-me; echo c | tee /tmp/notes/a/c /tmp/Makefile /tmp/pytest-of-me/x";
        let done = it.run(&[], script);
        done.ok()
            .stderr_contains("/copy was written outside")
            .never_shows("cache")
            .never_shows("bare")
            .never_shows("pytest");
        let [a, b, notes, make] =
            ["/a.md", "/tmp/b.md", "/tmp/notes", "/tmp/Makefile"].map(|it| kept(&done.stderr, it));
        it.host(&format!("cat {a} {b} {notes}/a/c {make}")).ok().prints("a\nb\nc\nc");
        it.run(&[], "echo x > $(mktemp)").ok().never_shows("outside");
        it.host("cd ~/.palisade/projects/*/tmp; find . -mindepth 2 -maxdepth 3 | wc -l").ok().prints("4");
    });
}

#[test]
fn a_clone_in_tmp_is_kept_if_it_has_work_of_its_own() {
    let it = Fixture::new(None);
    let done = it
        .run(&[], "git clone -q . /tmp/read; git clone -q . /tmp/fork; git -C /tmp/fork commit -qm mine --allow-empty");
    done.ok().never_shows("/tmp/read");
    it.run(&[], "cd $(mktemp -d); git clone -q ~/project fork; echo mine > fork/new").ok().stderr_contains("/tmp/tmp.");
    it.host(&format!("git -C {} log -1 --format=%s", kept(&done.stderr, "/tmp/fork"))).ok().prints("mine");
}

#[test]
fn a_worktree_outside_the_project_is_refused_or_kept() {
    let work = |place: &str| format!("git worktree add -q {place}; echo work > {place}/new");
    let is_kept = |it: &Fixture, said: &str, place: &str| {
        it.host(&format!("cat {}/new", kept(said, place))).ok().prints("work").stdout.clone()
    };
    as_each_user(|it| {
        is_kept(it, &it.run(&[], &work("../feat")).ok().stderr, "/feat");
        is_kept(it, &it.run(&[], &work("/var/tmp/a/brief")).ok().stderr, "/var/tmp/a/brief");
        it.run(&[], "git worktree prune; git -C ../feat status -s").ok().prints("?? new");
        it.host("git worktree prune; git worktree list | grep -c locked").ok().prints("2");

        it.host(&format!("git clone -q . ~/../deep; cd ~/../deep; palisade run -- sh -ec '{}'", work("../feat")))
            .fails()
            .stderr_contains("Read-only file system");

        let direct = tempfile::tempdir_in("/tmp").unwrap();
        let owner = std::os::unix::fs::MetadataExt::uid(&it.home.metadata().unwrap());
        std::os::unix::fs::chown(&direct, Some(owner), None).unwrap();
        let script = format!(
            "cd {}; git clone -q ~/project .; palisade run -- sh -ec '{}'",
            direct.path().display(),
            work("../x")
        );
        is_kept(it, &it.host(&script).ok().stderr, "/tmp/x");
    });
}

#[test]
fn no_link_leads_the_host_to_a_repository_in_the_sandboxs_home() {
    let it = Fixture::new(None);
    it.run(&[], "git init -q ~/tool").ok();
    let records = it.host("cd ~/.palisade/projects; ls").ok().stdout.trim().to_owned();
    it.run(&[], &format!("ln -s ../.palisade/projects all; ln -s all/{records}/homes homes"))
        .fails()
        .stderr_contains("the symlink homes was refused");
}
