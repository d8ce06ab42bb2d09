//! A reading of this host's kernel LNet, which counts messages on each NI and bytes only in all.

use lnet_core::{Error, Pid};
use lnet_kernel::{Kernel, Ni, Peer, to_json};

use super::reading::{Entry, Reading, now_s};

pub(super) fn read(kernel: &Kernel) -> Result<Reading, Error> {
    let state = kernel.state()?;
    let (totals, time_s) = (to_json(&kernel.show("stats", &[])?)?, now_s());
    let bytes =
        ["send_length", "recv_length"].map(|key| totals["statistics"][key].as_u64().unwrap_or(0));
    Ok(Reading {
        pid: Pid::LUSTRE.get(),
        time_s,
        nis: state.nis.iter().map(ni).collect(),
        peers: state.peers.iter().flat_map(peer_nis).collect(),
        kernel_bytes: Some(bytes),
    })
}

fn ni(ni: &Ni) -> Entry {
    let free = ni.free_credits.map(|[now, _]| now);
    Entry {
        name: ni.nid.to_string(),
        through: ni.interface.clone(),
        messages: Some([ni.sent, ni.received]),
        errors: ni.errors,
        health: if ni.is_up { ni.health } else { 0 },
        trouble: (!ni.is_up).then(|| "it is down".into()),
        ..free.map_or_else(Entry::default, |free| with_credits(ni.credits, free))
    }
}

fn peer_nis(peer: &Peer) -> impl Iterator<Item = Entry> {
    peer.nis.iter().map(|ni| Entry {
        name: ni.nid.to_string(),
        through: peer.primary.to_string(),
        messages: Some([ni.sent, ni.received]),
        errors: ni.errors,
        health: ni.health,
        ..with_credits(ni.credits, ni.free_credits[0])
    })
}

fn with_credits(credits: u32, free: i32) -> Entry {
    Entry {
        credits: Some(credits),
        credits_in_use: credits.saturating_sub(free.max(0).unsigned_abs()) as usize,
        waiting: free.min(0).unsigned_abs() as usize,
        ..Entry::default()
    }
}
