//! Servers that are not up yet, or that restart.

use lnet_rpc::{ErrorKind, PeerEvent};
use tokio::time::{Instant, sleep, timeout};

use super::*;

#[tokio::test(start_paused = true)]
async fn an_idle_client_hears_of_a_restart_after_any_outage() {
    for seconds in [0, 3, 40, 600] {
        let mut pair = Pair::new(Endpoint::builder()).await;
        let mut events = pair.client.peer_events();
        pair.cluster.kill(pair.server.node()).await;
        sleep(Duration::from_secs(seconds)).await;
        pair.restart_server().await;
        let restarted =
            async { while !matches!(events.recv().await.unwrap(), PeerEvent::Restarted { .. }) {} };
        let patience = Duration::from_secs((seconds + 3).min(35));
        assert!(timeout(patience, restarted).await.is_ok(), "after {seconds} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_can_wait_for_its_server() {
    let mut pair = Pair::new(Endpoint::builder()).await;
    pair.cluster.kill(pair.server.node()).await;
    assert_eq!(pair.work(1, 0).await.unwrap_err().kind(), ErrorKind::Network);

    let start = Instant::now();
    let error = pair.work(2, 0).wait_for_server(ms(2000)).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Network, false));
    assert_eq!(start.elapsed().as_secs(), 2);

    let call = spawn(pair.work(3, 0).wait_for_server(ms(10_000)));
    sleep(ms(4000)).await;
    pair.restart_server().await;
    assert_eq!((call.await.unwrap().unwrap(), pair.log.ids()), (3, vec![3]));
}
