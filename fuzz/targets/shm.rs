//! Two nodes that share memory, while something scribbles on it.

#![no_main]

use lnet_fuzz::run;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    run(lnet::shm::fuzzing::play(script));
});
