//! Runs the target that `PALISADE_FUZZ_TARGET` names. One program serves all, since each would have to be linked.
#![no_main]

use std::sync::LazyLock;

static CHECK: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let wanted = std::env::var("PALISADE_FUZZ_TARGET").unwrap_or_default();
    let found = palisade_fuzz::targets().find(|(name, _)| *name == wanted);
    found.expect("set PALISADE_FUZZ_TARGET to the name of a folder in fuzz/seeds").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input));
