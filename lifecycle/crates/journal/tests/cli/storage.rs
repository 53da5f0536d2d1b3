//! The store's bound, and `palisade storage`.

use std::fs::File;
use std::path::PathBuf;

use palisade_journal::store::{Digest, Objects, Origin, Record, Run, State, Store};
use palisade_system::state::StateHome;

use crate::support::fixture::{Fixture, as_each_user};

const MIB: usize = 1 << 20;

/// Writes runs as a broker would, as the current user.
struct History<'a> {
    it: &'a Fixture,
    store: Store,
}

impl<'a> History<'a> {
    fn of(it: &'a Fixture, bound: &str) -> Self {
        it.host(&format!("palisade config set journal.maxSize {bound}")).ok();
        let state = StateHome::at(&it.home.join(".palisade")).unwrap();
        Self { it, store: Store::of(&state, &state.project(&it.project).unwrap()) }
    }

    /// Makes a file of 3 MiB in the project, and stores it.
    fn file(&self, name: &str) -> (PathBuf, State) {
        let (path, content) = (self.it.project.join(name), name.bytes().cycle().take(3 * MIB).collect::<Vec<_>>());
        std::fs::write(&path, &content).unwrap();
        let digest = Objects::open(&self.store.objects).unwrap().add_bytes(&content).unwrap();
        (name.into(), State::at(rustix::fs::CWD, &path).unwrap().with_content(digest))
    }

    fn run(&self, days_ago: u32, records: &[Record]) -> Run {
        let run = Run::create(&self.store.runs, Origin::Sandbox { name: None }, "work".into()).unwrap();
        run.writer().unwrap().append(records).unwrap();
        self.it.host(&format!("find {} -exec touch -d '{days_ago} days ago' {{}} +", run.folder.display())).ok();
        run
    }

    fn deleted(&self, name: &str, days_ago: u32) -> Run {
        let (path, state) = self.file(name);
        std::fs::remove_file(self.it.project.join(name)).unwrap();
        self.run(days_ago, &[Record::Before { path, state }])
    }

    /// Which of these files' contents are still stored.
    fn kept(&self, names: &str) -> String {
        let digest = |name: &str| Digest::of(&name.bytes().cycle().take(3 * MIB).collect::<Vec<_>>());
        let is_kept = |name: &&str| self.store.objects.join(digest(name).object_name()).exists();
        Vec::from_iter(names.split(' ').filter(is_kept)).join(" ")
    }

    fn sweep(&self) {
        // What changed in the same tick of the clock is spared.
        self.it.host("sleep 0.02; palisade sweep-storage").ok();
    }
}

#[test]
fn what_is_no_only_copy_goes_first_then_the_oldest_and_never_what_is_recent() {
    let it = Fixture::new(None);
    let history = History::of(&it, "13M");
    history.deleted("oldest", 20);
    history.deleted("old", 10);
    history.deleted("recent", 6);
    history.deleted("today", 0);
    let [(path, state), (left, after)] = ["unchanged", "left"].map(|name| history.file(name));
    history.run(2, &[Record::Before { path, state }, Record::After { path: left, state: after }]);
    let all = "oldest old recent today unchanged left";
    history.sweep();
    assert_eq!(history.kept(all), "oldest old recent today");
    it.host("palisade config set journal.maxSize 10M").ok();
    history.sweep();
    assert_eq!(history.kept(all), "old recent today");
    it.run(&[], "true").ok().stderr_contains("of the oldest history");
    it.host("palisade config set journal.maxSize 6M").ok();
    history.sweep();
    assert_eq!(history.kept(all), "recent today");
    it.run(&[], "true").ok().stderr_contains("over its bound of 6 MiB").stderr_contains("palisade storage prune");
    it.host("palisade doctor || true").stdout_contains("over its bound");
    it.host("palisade storage prune").fails().stderr_contains("--yes");
    it.host("palisade storage prune --dry-run").ok().stdout_contains("1 run, last changed 6 days ago");
    assert_eq!(history.kept(all), "recent today");
    it.host("palisade storage prune --yes").ok();
    assert_eq!(history.kept(all), "today");
}

#[test]
fn a_live_run_and_a_call_that_has_not_run_yet_keep_their_contents() {
    let it = Fixture::new(None);
    let history = History::of(&it, "6M");
    let live = history.deleted("live", 40).writer().unwrap();
    let (path, state) = history.file("waiting");
    history.run(0, &[Record::Before { path, state }]);
    // Renamed, and then changed in place by the operator: only the state that the run left has its content.
    let (path, state) = history.file("renamed");
    let State::File { attributes, identity, .. } = state.clone() else { panic!("{state:?}") };
    let before = Record::Before { path: "first".into(), state: State::File { attributes, identity, content: None } };
    history.run(2, &[before, Record::After { path, state }]);
    history.sweep();
    it.host("palisade storage prune --older-than 30d --yes").ok().stderr_contains("a running sandbox uses");
    drop(live);
    history.deleted("expired", 31);
    let [all, needed] = ["live waiting renamed expired", "waiting renamed"];
    assert_eq!(history.kept(all), all);
    history.sweep();
    assert_eq!(history.kept(all), needed);
}

#[test]
fn a_run_anywhere_starts_a_sweep_of_every_project_when_one_is_due() {
    let it = Fixture::new(None);
    let history = History::of(&it, "10G");
    history.deleted("expired", 31);
    it.host(
        "mkdir -p ~/.palisade/projects/other/guard; cd ~/.palisade/projects/other/guard
         mkdir -p host/checkpoints run-1/objects run-2 run-3; touch host/checkpoints/a.tar run-1/objects/x host/log.jsonl
         ln -s ~/.ssh run-2/checkpoints; ln -s ~/.ssh run-2/objects; mkfifo run-2/runs; touch -d '90 days ago' ~/.ssh/*
         find . -exec touch -hd '90 days ago' {} +; touch host/checkpoints/b.tar run-2/log.jsonl run-3/log.jsonl
         touch ~/.palisade/journal/objects/.palisade-draft-1",
    )
    .ok();
    it.run(&[], "true").ok();
    it.host("test ! -e ~/.palisade/journal/swept.json; touch -d '2 days ago' ~/.palisade/journal/sweep.lock").ok();
    it.run(&[], "true").ok();
    it.host(
        "for _ in $(seq 200); do test -e ~/.palisade/journal/swept.json || sleep 0.1; done; test -e ~/.ssh/id_ed25519
         find ~/.palisade/journal/objects -name '.pal*'; cd ~/.palisade/projects/other/guard; find . -type f | sort",
    )
    .ok()
    .prints("./host/checkpoints/b.tar\n./host/log.jsonl\n./run-2/log.jsonl\n./run-3/log.jsonl");
    assert_eq!(history.kept("expired"), "");
}

#[test]
fn a_run_that_cannot_be_read_keeps_every_content() {
    let it = Fixture::new(None);
    let history = History::of(&it, "10G");
    let run = history.deleted("newer", 1);
    File::create(run.folder.join("run.json")).unwrap();
    history.sweep();
    assert_eq!(history.kept("newer"), "newer");
    it.run(&[], "true").ok().stderr_contains("could not be pruned");
}

#[test]
fn the_homes_of_projects_that_have_gone_are_pruned_but_no_work_is() {
    as_each_user(|it| {
        it.host(
            "for name in clean ahead edited; do git init -q ~/$name; (cd ~/$name; palisade run -- true); rm -rf ~/$name; done
             palisade run -- touch ~/note; cd ~/.palisade/projects
             for home in */homes/*/; do git clone -q ~/project $home/work; mkdir -p $home/mod/a; chmod 555 $home/mod; done
             git -C ahead-*/homes/*/work commit -q --allow-empty -m more; echo x > $(echo edited-*/homes/*/work/README)
             mkdir -p $(echo clean-*)/held; echo x > $(echo clean-*)/held/change",
        )
        .ok();
        let listed = it.host("palisade storage --json").ok().json();
        let gone = listed["projects"].as_array().unwrap().iter().map(|it| (it["gone"] == true, it["homes"] != 0));
        assert_eq!(Vec::from_iter(gone), [(true, true), (true, true), (true, true), (false, true)]);
        it.host("palisade storage").ok().stdout_contains("clean (gone)").stderr_contains("prune --gone");
        it.host("palisade storage prune --yes").ok().stdout_contains("nothing to remove");
        let left = "cd ~/.palisade/projects; test -e clean-*/held/change; echo $(ls -d */homes/*/ | cut -d- -f1)";
        it.host("palisade storage prune --gone --yes")
            .ok()
            .stderr_contains("/work may hold git work that is not pushed");
        it.host(left).ok().prints("ahead edited project");
        it.host(&format!("palisade storage prune --gone --force --yes >&2; {left}")).ok().prints("project");

        let mut running = it.start(&[], "echo up; read _ || true");
        it.host("palisade storage prune --project --homes --yes").ok().stderr_contains("a running sandbox uses");
        running.wait().unwrap();
        it.host(left).ok().prints("project");
        it.host("palisade storage prune --project --homes --yes; palisade run -- test ! -e ~/note").ok();
    });
}

#[test]
fn a_file_that_was_overwritten_and_given_its_old_time_keeps_its_saved_content() {
    let it = Fixture::new(None);
    let history = History::of(&it, "6M");
    let before = |name| {
        let (path, state) = history.file(name);
        Record::Before { path, state }
    };
    history.run(2, &["disguised", "same"].map(before));
    history.deleted("gone", 2);
    it.host("touch -r disguised time; printf X | dd of=disguised conv=notrunc; touch -r time disguised").ok();
    history.sweep();
    assert_eq!(history.kept("disguised same gone"), "disguised gone");
}

#[test]
fn runs_that_cannot_be_listed_keep_every_content() {
    // The log, the folder of runs, the project's folder, and the folder of projects.
    for level in [0, 2, 3, 4] {
        let it = Fixture::new(None);
        let history = History::of(&it, "10G");
        let log = history.deleted("only", 1).log_path();
        // Unlike a mode, a link to itself stops root too.
        let place = log.ancestors().nth(level).unwrap().display();
        it.host(&format!("mv {place} ~/aside; ln -s {place} {place}")).ok();
        history.sweep();
        it.host("palisade storage prune --yes").fails();
        assert_eq!(history.kept("only"), "only", "{place}");
    }
}
