//! What the operator does while an `undo` is under way is never lost.

use super::scene::run;
use crate::support::fixture::{Done, Fixture};

/// Runs `script` while `undo` waits for its answer, and then says yes.
fn undo_after(it: &Fixture, script: &str) -> Done {
    it.host(&format!(
        r#"python3 -c '
import os, pty, sys
child, terminal = pty.fork()
child or os.execvp("palisade", ["palisade", "undo"])
shown = b""
while b"changes?" not in shown: shown += os.read(terminal, 999)
assert os.system(sys.argv[1]) == 0
os.write(terminal, b"y\n")
try:
    while more := os.read(terminal, 999): shown += more
except OSError: pass
print(shown.decode())
sys.exit(os.wait()[1] != 0)' '{script}'"#
    ))
}

#[test]
fn a_moved_file_stays_if_its_old_name_is_taken_at_the_prompt() {
    for (moves, left) in [
        ("mv a b", "a:mine\nb:first\nc:second"),
        ("mkdir d; mv a d/b", "a:mine\nc:second\nd/b:first"),
        ("mv c b; mv a c", "a:mine\nb:second\nc:first"),
    ] {
        let it = Fixture::new(None);
        it.host("echo first > a; echo second > c").ok();
        run(&it, &format!("{moves}; echo run > README"));
        undo_after(&it, "echo mine > a").ok().stdout_contains("kept, because they changed since the preview");
        it.host("grep -r . [a-d] | sort; cat README").prints(&format!("{left}\none"));
    }
}

#[test]
fn a_save_while_a_large_file_is_copied_back_is_kept() {
    for damage in ["rm big", "echo run > big"] {
        let it = Fixture::new(None);
        it.host("head -c 48M /dev/zero > big").ok();
        run(&it, damage);
        it.host(
            r#"python3 -c '
import glob, subprocess
undo = subprocess.Popen(["palisade", "undo", "--yes"])
while undo.poll() is None and not glob.glob(".palisade-draft-*"): pass
with open("big", "w") as file: file.write("mine")
assert undo.wait() == 0' >&2; head -c 9 big"#,
        )
        .ok()
        .prints("mine");
    }
}
