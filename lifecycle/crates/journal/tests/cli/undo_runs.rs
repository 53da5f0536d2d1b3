//! `undo` of what a sandbox did to the work tree.

use super::scene::{assert_tree, latest_id, previews, redo, round_trip, run, step, tree, undo};
use crate::support::fixture::{Done, Fixture, as_each_user};

#[test]
fn ordinary_accidents_are_taken_back() {
    as_each_user(|it| {
        it.host(
            "printf '*.db\\ndata\\n' >> .gitignore; mkdir -p src/deep data notes; seq 20 > src/a.py; echo b > src/deep/b.py
             git add .; git commit -qm more; echo uncommitted >> src/a.py; echo idea > notes/plan; echo rows > data/x.csv
             python3 -c \"import sqlite3; sqlite3.connect('dev.db').executescript('create table t(a); insert into t values(1)')\"",
        )
        .ok();
        for accident in [
            "echo x > src/a.py",
            "sed -i s/1/one/ src/a.py",
            "python3 -c \"import sqlite3; sqlite3.connect('dev.db').execute('drop table t')\"",
            "find . -name '*.py' -delete",
            "rm -rf notes data",
            "mv README notes/plan",
            "cp README data/x.csv; truncate -s 0 README",
            "python3 -c \"import shutil; shutil.rmtree('src')\"",
            "chmod -R 777 src",
            "tar c README --transform s,README,notes/plan, | tar x",
        ] {
            round_trip(it, accident);
        }
        it.host("palisade undo --yes").fails().stderr_contains("nothing to undo");
    });
}

#[test]
fn modes_times_links_pipes_attributes_and_odd_names_come_back() {
    as_each_user(|it| {
        it.host(
            r#"mkdir -p a/fixed a/empty shut/in; echo 1 > a/fixed/f; echo 2 > a/one; ln a/one a/two; ln a/one outside
               ln -s nowhere a/link; mkfifo -m 640 a/pipe; echo 3 > "a/$(printf 'caf\351 \n.txt')"; echo 4 > shut/in/f
               python3 -c "import os; [os.setxattr(p, 'user.note', b'kept') for p in ('a/fixed/f', 'a/empty')]"
               touch -d 2001-02-03 a/one; chmod 400 a/fixed/f; chmod 555 a/fixed; chmod 2750 a/empty"#,
        )
        .ok();
        for script in [
            "chmod -R u+w a; rm -r a",
            "echo more >> a/one",
            "echo more >> a/one; rm a/one a/two",
            "echo more >> a/one; chmod 600 a/one; mv a/one a/moved",
            "mv a b; mv b/one b/first; echo new > b/two",
            "rm a/two; cp -p a/one a/two",
            "echo changed > shut/in/f; touch shut/in/new; chmod 0 shut/in/f shut/in/new shut/in shut",
            "git commit -qm shut --allow-empty; mv README shut/in; chmod 100 shut; chmod 0 shut/in",
            "rm -r shut; echo file > shut; rm a/link; mkdir a/link; mv README a/link/moved",
            "mv README x; mv shut/in/f README; mv x shut/in/f",
            "python3 -c \"import os; os.removexattr('a/empty', 'user.note'); os.setxattr('README', 'user.note', b'new')\"",
            "touch -d 2002-01-01 README; mv README later; chmod 500 .",
        ] {
            round_trip(it, script);
        }
        it.host("chmod -R u+rwx .").ok();
    });
}

#[test]
fn a_moved_folder_is_moved_back_and_not_copied() {
    let it = Fixture::new(None);
    let inode = it.host("mkdir data; truncate -s 70M data/big; stat -c %i data/big").stdout;
    run(&it, "mv data elsewhere");
    undo(&it, "");
    it.host("test ! -e elsewhere; stat -c %i data/big").ok().prints(inode.trim());
}

#[test]
fn a_moved_file_takes_the_operators_edits_back_with_it() {
    let it = Fixture::new(None);
    it.host("mkdir old; echo 1 | tee old/appended old/replaced old/same").ok();
    run(&it, "mv old new");
    it.host("echo mine >> new/appended; sed -i s/1/mine/ new/replaced").ok();
    let done = undo(&it, "");
    previews(&done, "merge old/appended");
    it.host("test ! -e new; cat old/*").ok().prints("1\nmine\nmine\n1");
    redo(&it, &done);
    it.host("test ! -e old; cat new/*").ok().prints("1\nmine\nmine\n1");
}

#[test]
fn newer_work_is_merged_or_kept() {
    let it = Fixture::new(None);
    it.host("seq 20 | tee apart close gone mode > /dev/null; printf '\\0old' > binary; echo old > moved").ok();
    run(
        &it,
        "sed -i s/^2$/two/ apart close mode; printf '\\0run' > binary; rm gone; mv moved there; mkdir made; echo a | tee made/a made/b",
    );
    it.host(
        "sed -i s/^19$/mine/ apart; sed -i s/^3$/mine/ close; printf '\\0own' > binary; echo mine | tee gone moved made/b made/c
         chmod 600 mode",
    )
    .ok();
    let before = tree(&it);
    let done = undo(&it, "");
    for line in
        ["merge apart", "keep newer close", "keep newer binary", "keep newer gone", "keep there", "remove made/a"]
    {
        previews(&done, line);
    }
    done.stderr_contains("newer files were kept");
    it.host("sed -n '2p;19p' apart; sed -n 2,3p close; tail -c 3 binary; echo; cat gone moved there; ls made; stat -c %a mode; sed -n 2p mode")
        .prints("2\nmine\ntwo\nmine\nown\nmine\nmine\nold\nb\nc\n600\n2");
    redo(&it, &done);
    it.host("sed -n '2p;19p' apart; cat made/a").prints("two\nmine\na");
    assert_eq!(tree(&it).len(), before.len());
}

#[test]
fn a_repeat_goes_on_to_earlier_runs_and_never_back() {
    let it = Fixture::new(None);
    let mut trees = vec![tree(&it)];
    for script in ["mv README moved; echo 1 > new", "echo 2 >> moved; rm new", "echo 3 > new; chmod 700 moved"] {
        run(&it, script);
        trees.push(tree(&it));
    }
    run(&it, "git status; cat new");
    for expected in trees.iter().rev().skip(1) {
        let done = undo(&it, "");
        assert_tree(&it, expected, &done.stdout);
    }
    it.host("palisade undo --yes").fails().stderr_contains("nothing to undo");
    assert_tree(&it, &trees[0], "one undo too many");
}

#[test]
fn a_run_whose_changes_were_all_overwritten_does_not_give_way_to_an_earlier_one() {
    let it = Fixture::new(None);
    run(&it, "echo wanted > first");
    run(&it, "echo run > README");
    it.host("echo mine > README").ok();
    previews(&undo(&it, ""), "keep newer README");
    it.host("cat first README").prints("wanted\nmine");
}

#[test]
fn paths_and_steps_choose_a_part() {
    let it = Fixture::new(None);
    it.host("mkdir -m 750 sub; echo a > sub/a; echo b > sub/b").ok();
    let before = tree(&it);
    let (one, two, three) = (step("one"), step("two"), step("three"));
    run(
        &it,
        &format!("{one}; echo 1 >> README; rm -r sub; {two}; echo 2 >> README; {three}; echo 3 >> README; touch new"),
    );
    let id = latest_id(&it);
    let steps = it.host(&format!("palisade undo --list {} --json", &id[..10])).json();
    assert_eq!((&steps[0]["files"], &steps[2]["step"], &steps[2]["call"]), (&3.into(), &3.into(), &"three".into()));

    it.host("palisade undo --since 4").fails().stderr_contains("has no step 4");
    it.host("palisade undo --since 2").fails().stderr_contains(&format!("use: palisade undo {id} --since 2 --yes"));
    it.host("palisade undo --since 2 --dry-run; cat README")
        .ok()
        .stdout_contains("before: two")
        .stdout_contains("2\n3\n");
    undo(&it, "--since 2");
    it.host("cat README; ls").prints("one\n1\nREADME");
    it.host("mkdir here; cd here; palisade undo --yes ../sub/a; cd ..; rmdir here; ls sub; stat -c %a sub")
        .stdout_contains("\na\n750");
    it.host("palisade undo ../elsewhere").fails().stderr_contains("is not in the project");
    it.host("palisade undo 0123abc").fails().stderr_contains("no run has the name 0123abc");
    undo(&it, &id);
    assert_tree(&it, &before, "the rest");
    let runs = it.host("palisade undo --list --json").json();
    let listed = runs.as_array().unwrap().iter().find(|run| run["id"] == id).unwrap();
    assert_eq!((&listed["undone"], &listed["files"]), (&true.into(), &4.into()));
}

#[test]
fn nothing_is_written_through_a_link() {
    let it = Fixture::new(None);
    it.host("mkdir sub ~/outside; echo a > sub/a; echo b > b").ok();
    run(&it, "rm -r sub; echo run > b");
    it.host("echo run > ~/outside/b; ln -s ~/outside sub; ln -sf ~/outside/b b").ok();
    previews(&undo(&it, ""), "keep sub/a (sub is no longer a folder)");
    it.host("ls ~/outside; cat ~/outside/b").prints("b\nrun");
}

#[test]
fn undos_that_are_killed_or_run_at_once_end_in_the_same_tree() {
    let it = Fixture::new(None);
    it.host("for d in $(seq 12); do mkdir d$d; (cd d$d; seq 40 | split -l1; ln xaa link); done; chmod 555 d1").ok();
    let before = tree(&it);
    let script = "chmod 755 d1; rm -r d1 d2 d3; mv d4 d5/in; mv d6 e; sed -i s/$/x/ d7/* d8/*; for f in d9/* d1?/*; do echo >> $f; done";
    run(&it, script);
    // Each is killed as soon as it has logged some more, so the kills land all along the way.
    let kills = it.host(
        "size() { cat ~/.palisade/projects/*/runs/*/log | wc -c; }
         for more in 1 1 20000 40000 60000 70000 80000; do
             goal=$(($(size) + more)); palisade undo --yes > /dev/null 2>&1 &
             while kill -0 $! 2> /dev/null && [ $(size) -lt $goal ] && ! grep -q zombie /proc/$!/status; do :; done
             kill -9 $! 2> /dev/null || true; wait $! || echo $?
         done",
    );
    kills.stdout_contains("137");
    it.host("palisade undo --yes || true").ok();
    assert_tree(&it, &before, "kills");
    run(&it, script);
    it.host("for _ in 1 2 3 4 5; do palisade undo --yes & done | grep -c ^restored").prints("1");
    assert_tree(&it, &before, "five at once");
}

#[test]
fn a_live_run_can_be_seen_and_taken_back_and_the_operators_edits_stay() {
    as_each_user(|it| {
        it.host("seq 20 > list").ok();
        let script =
            "sed -i s/^2$/two/ list; exec 3> open; echo half >&3; ln -sT next /run/palisade/journal/step; echo ready
                      read _ || true; sed -i s/^19$/late/ list; palisade undo 2>&1 || palisade diff 2>&1 || true";
        let mut child = it.start(&[], script);
        it.host("sed -i s/^10$/mine/ list; echo mine > own").ok();
        let changed = "palisade diff | grep '^[-+][^-+]'";
        it.host(changed).stderr_contains("still running").prints("-2\n+two\n+half");
        undo(it, "open");
        it.host("test ! -e open").ok();
        drop(child.stdin.take());
        Done::from(child.wait_with_output().unwrap())
            .stdout_contains("on the host, in this project, run: palisade undo")
            .stdout_contains("run: palisade diff");
        it.host("palisade diff list | grep '^[-+][^-+]'").prints("-2\n+two\n-19\n+late");
        undo(it, "");
        it.host("sed -n '2p;10p;19p' list; cat own").prints("2\nmine\n19\nmine");
    });
}

#[test]
fn a_run_that_is_killed_while_it_writes_is_taken_back() {
    as_each_user(|it| {
        it.host("mkdir many; cd many; seq 50 | split -l1").ok();
        let before = tree(it);
        for pause in [0, 20, 90] {
            let script = "exec 3>> README; echo open >&3; touch .git/index.lock; echo ready
                          while :; do for f in many/*; do echo x >> $f; mv $f moved; cp moved $f; done; done";
            let mut child = it.start(&[], script);
            std::thread::sleep(std::time::Duration::from_millis(pause));
            child.kill().unwrap();
            // The pipes close when all of the sandbox is gone.
            child.wait_with_output().unwrap();
            let done = undo(it, "");
            assert_tree(it, &before, &done.stdout);
            it.host("test ! -e .git/index.lock").ok();
        }
    });
}

#[test]
fn held_changes_are_named_and_dropped() {
    let it = Fixture::new(None);
    run(
        &it,
        &format!(
            "echo x > .git/hooks/pre-commit; {}; echo {{}} > .mcp.json; git add .; git commit -qm run --no-verify",
            step("two")
        ),
    );
    it.host("palisade diff")
        .stdout_contains("# held, and not in the project: .git/hooks/pre-commit, .mcp.json. See `palisade held show`");
    previews(&undo(&it, "--since 1"), "drop held .mcp.json");
    it.host("palisade held list").stdout_contains("pre-commit").never_shows(".mcp.json");
    it.host("git ls-files -v; git log --format=%s").prints("H .gitignore\nH README\nstart");
    previews(&undo(&it, ""), "drop held .git/hooks/pre-commit");
    it.host("palisade held list --json").prints("[]");
}

/// The same numbers on every machine.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    fn path(&mut self) -> String {
        let depth = [1, 1, 2, 2, 3][self.below(5)];
        Vec::from_iter((0..depth).map(|_| ["a", "b", "c", "d"][self.below(4)])).join("/")
    }

    /// Many fail, as what they name is missing or of another kind, and those must change nothing.
    fn operations(&mut self, count: usize) -> String {
        let operation = |number| {
            let (one, other) = (self.path(), self.path());
            let command = match self.below(18) {
                0..=2 => format!("echo {number} > {one}"),
                3 => format!("echo {number} >> {one}"),
                4 => format!("truncate -cs {} {one}", self.below(5)),
                5..=7 => format!("mv -fT {one} {other}"),
                8 | 9 => format!("ln -fT {one} {other}"),
                10 => format!("ln -sT {other} {one}"),
                11 => format!("chmod {} {one}", ["700", "555", "644", "755", "500", "0"][self.below(6)]),
                12 => format!("touch -cd @{} {one}", 1_000_000_000 + self.below(1000)),
                13 | 14 => format!("mkdir -p {one}"),
                15 => format!("rmdir {one}"),
                16 => format!("unlink {one}"),
                _ => format!("rm -rf {one}"),
            };
            format!("{{ {command}; }} 2> /dev/null || true\n")
        };
        (0..count).map(operation).collect()
    }
}

#[test]
fn random_operations_are_undone_and_redone() {
    let seeds = std::env::var("PALISADE_TEST_SEEDS").map_or(6, |count| count.parse().unwrap());
    as_each_user(|it| {
        for seed in 0..seeds {
            let mut dice = Dice(seed);
            it.host(&format!("mkdir -p a/a b/c; {}", dice.operations(50))).ok();
            round_trip(
                it,
                &format!("echo seed {seed} > README\n{}{}\n{}", dice.operations(30), step("next"), dice.operations(30)),
            );
            it.host("chmod -R u+rwx .; rm -rf a b c d").ok();
        }
    });
}
