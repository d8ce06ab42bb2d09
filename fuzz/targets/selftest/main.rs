//! Both ends of the selftest, in Lustre's protocol and in ours.

#![no_main]

mod agent;
mod console;

use std::net::{IpAddr, SocketAddr};

use lnet::{Error, MAX_PAYLOAD, driver::Interface};
use lnet_facts::{Check, Counter};
use lnet_fuzz::{Input, heap, run};
use lnet_selftest::inspect::{Confirm, Facts, Flow, Inspector, Transfer};

const TEST: u32 = 50;
const CONTROL: u32 = 51;
const DATA: u32 = 52;
const QUERY: u32 = 60;
const PING_MAGIC: u32 = 0xbabe_face;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| heap::audit(agent::MOST_MEMORY, || {
    let mut input = Input(bytes);
    if input.flag() { run(console::check(input)) } else { run(agent::check(input)) }
}));

/// A message of Lustre's protocol.
fn message(message_type: u32, body: &[u8]) -> Vec<u8> {
    let mut bytes = [&words(&[0xeeb0_f00d, 1, message_type, 0, 0, 1]), body].concat();
    bytes.resize(160, 0);
    bytes
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Data that passes every check.
fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = 0xeeb0_eeb1_eeb2_eeb3_u64.to_le_bytes().repeat(len.div_ceil(8));
    bytes.truncate(len);
    bytes
}

/// A host without sockets.
#[derive(Debug)]
struct Host;

impl Inspector for Host {
    fn describe(&self, _: &[Interface], _: &mut Facts) {}

    fn counters(&self, _: &[Interface]) -> Vec<Counter> {
        Vec::new()
    }

    fn findings(&self, _: &[Interface]) -> Vec<Check> {
        Vec::new()
    }

    fn listen(
        &self,
        _: &Interface,
        _: IpAddr,
        flow: Flow,
        _: Confirm,
    ) -> Result<(u16, Transfer), Error> {
        assert!(flow.size <= MAX_PAYLOAD && flow.depth <= 1024 && flow.ms <= 60_000, "{flow:?}");
        Ok((1, Box::pin(std::future::pending())))
    }

    fn connect(&self, _: &Interface, _: SocketAddr, _: Flow, confirm: Confirm) -> Transfer {
        confirm(0);
        Box::pin(async { Ok(()) })
    }
}
