//! `undo` and `diff` of logs that are written here: unfinished ones, the hook's, and forged ones.

use std::fs;
use std::path::{Path, PathBuf};

use palisade_journal::store::{Objects, Origin, Record, Run, State, Store};
use palisade_system::state::StateHome;

use super::scene::{previews, undo};
use crate::support::fixture::{Fixture, SECRET};

struct Writer<'a> {
    it: &'a Fixture,
    objects: Objects,
    run: Run,
}

fn records(it: &Fixture) -> (StateHome, PathBuf) {
    let state = StateHome::at(&it.home.join(".palisade")).unwrap();
    let records = state.project(&it.project).unwrap();
    (state, records)
}

impl<'a> Writer<'a> {
    fn new(it: &'a Fixture, origin: Origin) -> Self {
        let (state, records) = records(it);
        Self::in_store(it, &Store::of(&state, &records), origin)
    }

    /// As a sandbox without a broker could.
    fn forging(it: &'a Fixture) -> Self {
        let guard = records(it).1.join("guard/run-1");
        Self::in_store(
            it,
            &Store { objects: guard.join("objects"), runs: guard.join("runs") },
            Origin::Sandbox { name: None },
        )
    }

    fn in_store(it: &'a Fixture, store: &Store, origin: Origin) -> Self {
        Self {
            it,
            objects: Objects::open(&store.objects).unwrap(),
            run: Run::create(&store.runs, origin, "\x1b[2J".into()).unwrap(),
        }
    }

    fn add(&self, record: Record) -> &Self {
        self.run.writer().unwrap().append([&record]).unwrap();
        self
    }

    fn step(&self, call: &str) -> &Self {
        self.add(Record::Step { time: "2999-01-01T00:00:00Z".parse().unwrap(), call: call.into() })
    }

    fn unsaved(&self, name: &str) -> State {
        State::at(rustix::fs::CWD, &self.it.project.join(name)).unwrap()
    }

    fn saved(&self, name: &str) -> State {
        let content = fs::read(self.it.project.join(name)).unwrap_or_default();
        self.unsaved(name).with_content(self.objects.add_bytes(&content).unwrap())
    }

    fn before(&self, name: &str, state: State) -> &Self {
        self.add(Record::Before { path: name.into(), state })
    }

    fn after(&self, name: &str, state: State) -> &Self {
        self.add(Record::After { path: name.into(), state })
    }

    /// Saves `name`, and runs `script`. The log does not say what that left.
    fn begin(&self, name: &str, script: &str) -> &Self {
        self.before(name, self.saved(name)).it.host(script).ok();
        self
    }

    fn change(&self, name: &str, script: &str) -> &Self {
        self.begin(name, script).after(name, self.saved(name))
    }
}

#[test]
fn the_present_stands_in_for_a_killed_writers_last_record_unless_it_is_clearly_later() {
    let it = Fixture::new(None);
    it.host("echo old | tee half later failed").ok();
    let log = Writer::new(&it, Origin::Sandbox { name: Some("box".into()) });
    log.begin("later", "echo mine > later").begin("failed", "true");
    it.host(&format!(
        "echo ha > half.new; echo old > half; touch -d '-1 min' half.new; printf '\\n{{\"befo' >> {}",
        log.run.log_path().display()
    ))
    .ok();
    log.begin("half", "mv half.new half");
    it.host(&format!("touch -d '-30 sec' {}", log.run.log_path().display())).ok();
    it.host("palisade diff box")
        .stdout_contains("-old\n+ha\n")
        .stdout_contains("# later is not shown")
        .never_shows("mine");
    previews(&undo(&it, "box"), "keep newer later");
    it.host("cat half later failed").prints("old\nmine\nold");
}

#[test]
fn an_edit_between_two_of_the_runs_is_neither_shown_nor_lost() {
    let it = Fixture::new(None);
    it.host("seq 30 > list").ok();
    let log = Writer::new(&it, Origin::Sandbox { name: None });
    log.change("list", "sed -i s/^2$/two/ list").change("README", "echo first > README");
    it.host("sed -i s/^15$/mine/ list; echo mine > README").ok();
    log.change("list", "sed -i s/^29$/late/ list").change("README", "echo second > README");
    it.host("palisade diff list | grep '^[-+d]' | cut -c-5").prints("diff \n--- a\n+++ b\n-2\n+two\n-29\n+late");
    it.host("palisade diff README | grep '^[-+][^-+]'").prints("-one\n+first\n-mine\n+second");
    undo(&it, "");
    it.host("sed -n '2p;15p;29p' list; cat README").prints("2\nmine\n29\nmine");
}

#[test]
fn a_file_that_was_saved_once_for_several_steps_is_kept_by_a_later_one() {
    let it = Fixture::new(None);
    let log = Writer::new(&it, Origin::Sandbox { name: None });
    log.step("one").begin("README", "echo 1 >> README").step("two").change("new", "echo 2 | tee -a README new");
    log.after("README", log.unsaved("README"));
    previews(&undo(&it, "--since 2"), "keep README (it was saved only once");
    it.host("cat README; test ! -e new").ok().prints("one\n1\n2");
    undo(&it, "--since 1");
    it.host("cat README").prints("one");
}

#[test]
fn content_that_the_store_has_lost_is_named_and_nothing_is_damaged() {
    let it = Fixture::new(None);
    let log = Writer::new(&it, Origin::Sandbox { name: None });
    let object = it.home.join(".palisade/journal/objects").join(log.saved("README").content().unwrap().object_name());
    log.change("README", "echo run > README");
    fs::remove_file(&object).and_then(|()| fs::write(&object, "bad\n")).unwrap();
    it.host("palisade undo --yes").fails().stderr_contains("cannot restore README").stderr_contains("damaged");
    fs::remove_file(&object).unwrap();
    it.host("palisade diff").stdout_contains("# README: modified; its content is no longer in the store");
    previews(&undo(&it, ""), "keep README (its saved content is no longer in the store)");
    it.host("cat README").prints("run");
}

#[test]
fn the_hooks_log_is_taken_back_a_step_at_a_time() {
    let it = Fixture::new(None);
    it.host("echo a > a; echo b > b").ok();
    let log = Writer::new(&it, Origin::Hook { session: "s".into() });
    log.step("rm a").begin("a", "rm a").step("rm b").begin("b", "rm b").step("never ran").begin("README", "true");
    undo(&it, "").stdout_contains("step 2, before: rm b");
    it.host("ls").prints("README\nb");
    undo(&it, "").stdout_contains("step 1, before: rm a");
    it.host("ls; palisade undo --yes").fails().prints("README\na\nb");
}

#[test]
fn a_forged_log_plants_nothing_and_shows_no_secret() {
    let it = Fixture::new(None);
    it.host("git init -q --bare bare; git config core.hooksPath tools/hooks; mkdir shared; ln -s shared .claude; echo x > x; chmod 6755 x").ok();
    let log = Writer::forging(&it);
    let file = log.saved("x");
    let planted = [
        ".git/hooks/pre-commit",
        ".git/config.worktree",
        "sub/.git/config",
        "sub/.GIT/hooks/x",
        "sub/.git/commondir",
        "sub/.git/modules/a/config",
        "other/.git",
        "bare/hooks/update",
        "new/HEAD",
        "tools/hooks/pre-push",
        "shared/settings.json",
        ".mcp.json",
        "pkg/.vscode/tasks.json",
        "palisade.toml",
        "../escaped",
        "door/escaped",
    ];
    for name in planted.into_iter().chain(["plain", "sub/.git/refs/heads/main"]) {
        log.before(name, file.clone()).after(name, State::Absent);
    }
    log.before("door", State::Link(it.home.clone())).before(".codex", State::Link("shared".into()));
    log.before("leak", log.unsaved(".env")).before(".env", State::Absent).before(".git/HEAD", State::Absent);
    let runs = log.run.folder.parent().unwrap().display();
    it.host(&format!("cd {runs}; mkdir a b; mkfifo a/run.json b/log; cp {}/run.json b; ln -s ~/.ssh c", log.run.id))
        .ok();

    it.host("palisade diff; palisade undo --list; palisade undo --yes").ok().never_shows(SECRET).never_shows("\x1b");
    for name in planted.into_iter().chain([".codex", "leak"]) {
        assert!(it.project.join(Path::new(name)).symlink_metadata().is_err(), "{name}");
    }
    it.host("test -s .env; test -s .git/HEAD; stat -c %a plain sub/.git/refs/heads/main").ok().prints("755\n755");
}

#[test]
fn a_sandboxs_own_log_brings_back_a_branch() {
    let it = Fixture::new(None);
    it.host("git branch gone").ok();
    Writer::forging(&it).change(".git/refs/heads/gone", "git branch -qD gone");
    undo(&it, "").stdout_contains("as its sandbox recorded it");
    it.host("git log --format=%s gone").prints("start");
}

#[test]
fn a_sandbox_with_a_broker_cannot_put_its_own_log_in_front() {
    let it = Fixture::new(None);
    let log = Writer::forging(&it);
    log.change("harmless", "touch harmless");
    it.host(&format!("mv {} forged", log.run.folder.parent().unwrap().display())).ok();
    it.run(&[], "echo real > README; sleep 0.1; cp -r forged /run/palisade/guard/runs").ok();
    it.host("palisade diff; palisade undo --list | wc -l").stdout_contains("+real\n1\n").never_shows("harmless");
}

#[test]
fn a_forged_record_stays_hidden_once_the_brokers_run_has_gone() {
    for real in ["true", "echo real > README"] {
        let it = Fixture::new(None);
        let log = Writer::forging(&it);
        log.change("harmless", "touch harmless");
        it.host(&format!("mv {} forged", log.run.folder.parent().unwrap().display())).ok();
        it.run(&[], &format!("{real}; cp -r forged /run/palisade/guard/runs")).ok();
        it.host("rm -rf ~/.palisade/projects/*/runs/*; touch -c -d '9 days ago' ~/.palisade/projects/*/brokered/*")
            .ok();
        it.host("palisade sweep-storage; palisade undo --yes").fails().stderr_contains("nothing to undo");
        it.host("rm -r ~/.palisade/projects/*/guard/*; palisade sweep-storage; ls ~/.palisade/projects/*/brokered")
            .ok()
            .prints("");
    }
}

#[test]
fn a_forged_log_plants_nothing_that_a_nested_repository_or_a_package_would_run() {
    let it = Fixture::new(None);
    it.host(
        "git init -q sub; git -C sub config core.hooksPath .husky/_; git -C sub config include.path ../more
         git config core.hooksPath tools/_; mkdir -p sub/.husky tools node_modules/a; echo x > x",
    )
    .ok();
    let log = Writer::forging(&it);
    let planted = ["sub/.husky/pre-commit", "sub/more", "tools/pre-push", "node_modules/a/.mcp.json"];
    for name in planted.into_iter().chain(["sub/plain"]) {
        log.before(name, log.saved("x")).after(name, State::Absent);
    }
    let done = undo(&it, "");
    planted.iter().for_each(|name| previews(&done, &format!("skip protected {name}")));
    it.host("ls -A sub sub/.husky | grep -v :").prints(".git\n.husky\nplain");
}

#[test]
fn root_gives_no_file_a_set_id_bit() {
    let it = Fixture::new(None);
    it.host("echo x | tee gone changed bare linked; ln linked twin; chmod 6755 gone changed bare linked").ok();
    let log = Writer::new(&it, Origin::Sandbox { name: None });
    log.change("gone", "rm gone").change("changed", "echo y > changed").change("bare", "chmod 755 bare");
    log.change("linked", "echo y > linked");
    undo(&it, "");
    // The log has no owners, so root cannot tell whose rights the bit gave.
    let mode = if it.host("test $(id -u) = 0").status.success() { "755" } else { "6755" };
    it.host("stat -c %a gone changed bare linked | uniq").prints(mode);
}
