//! Every parser of wgnn's own. An error is fine; a panic, a hang or a huge allocation is not.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| drop(wgnn::unstable::read_as_anything(input)));
