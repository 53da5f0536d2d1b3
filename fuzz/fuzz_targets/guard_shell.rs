//! See [`palisade_fuzz::guard::shell`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| palisade_fuzz::guard::shell(input));
