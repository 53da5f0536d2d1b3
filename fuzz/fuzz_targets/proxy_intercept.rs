//! See [`palisade_fuzz::proxy::intercept`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| palisade_fuzz::proxy::intercept(input));
