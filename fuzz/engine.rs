#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ferrule_fuzz::TARGET(input));
