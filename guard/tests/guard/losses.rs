//! What an allowed call would take out of the project.

use palisade_guard::Guard;
use palisade_policies::guard::Action;

use crate::fixture::Fixture;

const FILES: &str = "big.bin notes/a.md notes/b.txt run-1.log";

/// Asserts which of `FILES` each command may take.
#[track_caller]
fn assert_losses(cases: &[(&str, &str)]) {
    let fixture = Fixture::new();
    FILES.split(' ').for_each(|file| fixture.write(file, "work"));
    let guard = fixture.guard("rules = { delete-outside = 'off' }");
    for (command, expected) in cases {
        assert_eq!(taken(&guard, command), *expected, "{command}");
    }
}

fn taken(guard: &Guard, command: &str) -> String {
    let verdict = guard.check(command);
    assert_eq!(verdict.action(), Action::Off, "{command}: {}", verdict.message());
    let losses = guard.losses(&verdict);
    let is_taken = |file: &&str| {
        let file = guard.root().join(file);
        losses.iter().any(|loss| file.starts_with(loss.path()) && loss.takes(&file, false))
    };
    FILES.split(' ').filter(is_taken).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_partly_known_target_takes_only_what_it_could_name() {
    assert_losses(&[
        ("rm -f /tmp/x-$$.log", ""),
        ("rm -f \"/tmp/x-$(date +%s).log\"", ""),
        ("rm -rf ../x-$$", ""),
        ("rm -f run-$$.log", "run-1.log"),
        ("rm -f r*-$$.log", "run-1.log"),
        ("rm -f notes/a$(next)", "notes/a.md"),
        ("rm -rf notes/$(next)", "notes/a.md notes/b.txt"),
        ("rm -rf ../pro$(next)", FILES),
        ("rm -rf x$(next)/../notes", FILES),
        ("rm -rf \"$(next)\"", FILES),
    ]);
}

#[test]
fn temporary_files_are_no_loss() {
    assert_losses(&[
        ("python3 -c 'f,p=tempfile.mkstemp(); os.unlink(p)'", ""),
        ("python3 -c '(f, p) = tempfile.mkstemp(); os.unlink(p)'", ""),
        ("python3 -c 'os.unlink(tempfile.mkstemp()[1])'", ""),
        ("python3 -c 'with tempfile.NamedTemporaryFile(delete=False) as f: os.remove(f.name)'", ""),
        ("ruby -e 't = Tempfile.new(\"a\"); File.delete(t.path)'", ""),
        ("python3 -c 'f = pick(); os.remove(f.name)'", FILES),
    ]);
}

#[test]
fn a_move_that_ends_in_a_delete_loses_the_source() {
    let notes = "notes/a.md notes/b.txt";
    assert_losses(&[
        ("mv notes old", ""),
        ("mv notes ~/kept", ""),
        ("mv notes old && rm -rf old", notes),
        ("mv notes old && mv old older && rm older/a.md", "notes/a.md"),
        ("mv notes old && find old -name '*.txt' -delete", "notes/b.txt"),
        ("mv notes /tmp/trash", notes),
        ("mv notes old; mv old /tmp/trash", notes),
        ("mv notes dist/", notes),
        ("mv notes \"$(trash)\"", notes),
        ("tar czf n.tgz --remove-files notes", notes),
        ("tar cz --remove-files notes | wc -c", notes),
        ("rsync -a --remove-source-files notes/ host:notes", notes),
        ("zip -rm n.zip notes", notes),
        ("zip -r n.zip notes", ""),
    ]);
}

#[test]
fn overwrites_are_losses() {
    assert_losses(&[
        ("echo x > run-1.log", "run-1.log"),
        ("sed -i s/a/b/ notes/*.md", "notes/a.md"),
        ("find notes -name '*.txt' -exec sed -i s/a/b/ {} +", "notes/b.txt"),
        ("cp run-1.log big.bin", "big.bin"),
        ("mv run-1.log big.bin", "big.bin run-1.log"),
        ("cp big.bin copy && rm big.bin", "big.bin"),
        ("date | tee notes/a.md /tmp/x", "notes/a.md"),
        ("cat big.bin > /tmp/x", ""),
    ]);
}

#[test]
fn allowed_git_discards_are_losses() {
    assert_losses(&[("git checkout --ours notes/a.md", "notes/a.md")]);
    let fixture = Fixture::new();
    let guard = fixture.guard("");
    let verdict = guard.check("git clean -fdx dist");
    assert_eq!(Vec::from_iter(guard.losses(&verdict).iter().map(|loss| loss.path())), [fixture.project.join("dist")]);
}
