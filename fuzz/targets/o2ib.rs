//! o2iblnd's messages, handshake and sessions. They are all private, so the checks are beside them.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    lnet_fuzz::heap::audit(16 << 20, || lnet::o2ib::fuzz(bytes));
});
