//! A server that restarts under thousands of clients gets them all back.

use lnet_sim::{Restart, Sabotage};

#[test]
fn every_client_is_back_although_the_kernel_drops_most_requests() {
    let restart = Restart { seed: 1, clients: 3000, sabotage: None };
    let recovery = restart.run();
    assert!(recovery.failures.is_empty(), "{recovery}");
    assert!(recovery.tally.dropped_handshakes > 1500, "{recovery}");
}

#[test]
fn an_impatient_driver_loses_clients() {
    let recovery = Restart { seed: 1, clients: 3000, sabotage: Some(Sabotage::Impatience) }.run();
    assert!(recovery.failures.len() > 100, "{recovery}");
}
