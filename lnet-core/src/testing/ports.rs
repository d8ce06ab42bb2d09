use std::{
    net::{Ipv4Addr, TcpListener},
    ops::Range,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use crate::Pid;

/// Below the ports that [`Pid::ANY`] and outgoing connections draw from.
const PORTS: Range<u32> = 13_000..20_000;

/// A PID whose TCP port is free on loopback, for a test that must know it before its node starts.
///
/// Tests that run side by side in one process get different PIDs.
///
/// # Panics
///
/// If no port can be bound.
pub fn free_pid() -> Pid {
    static DRAWN: AtomicU32 = AtomicU32::new(0);
    // Processes that start one after another begin far apart.
    let (start, count) = (std::process::id().wrapping_mul(997), PORTS.end - PORTS.start);
    let next = |_| PORTS.start + start.wrapping_add(DRAWN.fetch_add(1, Relaxed)) % count;
    let is_free = |&port: &u32| TcpListener::bind((Ipv4Addr::LOCALHOST, port as u16)).is_ok();
    Pid::new(PORTS.map(next).find(is_free).expect("loopback has a free port"))
}
