//! See [`palisade_fuzz::proxy::socks`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| palisade_fuzz::proxy::socks(input));
