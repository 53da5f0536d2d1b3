//! The quick mode of `bench/faults/faults.py`.

use std::process::Command;

use crate::support::fixture::finish;

#[test]
#[ignore = "needs root, Python and strace"]
fn state_is_whole_after_a_kill_and_on_a_full_disk() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../bench/faults/faults.py");
    let binary = std::env::var_os("PALISADE_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_palisade").into());
    let done = finish(Command::new("python3").args([script, "--quick"]).arg(binary));
    assert!(done.ok().stdout.contains("10 cases, seed 1: 20 kills, 20 full disks"), "{done:#?}");
}
