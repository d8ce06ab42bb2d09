use lnet_rpc::{ErrorKind, PeerEvent};
use tokio::{
    sync::{broadcast, mpsc},
    time::{Instant, sleep},
};

use super::*;

fn make_lossy(pair: &Pair) -> [FaultHandle; 2] {
    [&pair.server, &pair.client].map(|end| {
        let loss = end.node().add_fault(FaultRule::drop().one_in(6));
        end.node().add_fault(FaultRule::delay(ms(1700)).one_in(5));
        loss
    })
}

#[tokio::test(start_paused = true)]
async fn a_request_runs_once_on_a_network_that_loses_and_reorders() {
    let pair =
        Pair::with(Endpoint::builder().concurrency(8).queue(8), Endpoint::builder().window(32));
    let pair = pair.await;
    let losses = make_lossy(&pair);
    let work = |id| spawn(pair.work(id, u64::from(id % 3) * 700).timeout(ms(3_600_000)));
    for (id, call) in (0..500).map(|id| (id, work(id))).collect::<Vec<_>>() {
        assert_eq!(call.await.unwrap().unwrap(), id);
    }
    let mut ids = pair.log.ids();
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..500));
    assert!(losses.iter().all(|loss| loss.applied() > 50));
}

#[tokio::test(start_paused = true)]
async fn a_caller_is_never_told_wrongly_that_nothing_ran() {
    let mut pair = Pair::new(Endpoint::builder().concurrency(2).queue(1)).await;
    let mut calls = Vec::new();
    for id in 0..1500 {
        if id % 100 == 0 {
            if id > 0 {
                pair.restart_server().await;
            }
            pair.server.node().add_fault(FaultRule::drop().one_in(4));
            pair.server.node().add_fault(FaultRule::delay(ms(90)).one_in(3));
            pair.client.node().add_fault(FaultRule::drop().one_in(40));
        }
        calls.push(spawn(pair.work(id, 40).timeout(ms(20 + u64::from(id % 17) * 20))));
        sleep(ms(5)).await;
    }
    sleep(ms(5000)).await;
    let (ran, mut outcomes) = (pair.log.ids(), [0; 3]);
    for (id, call) in (0..).zip(calls) {
        let (outcome, allowed) = match call.await.unwrap() {
            Ok(_) => (0, 1..=1),
            Err(error) if error.may_have_run() => (1, 0..=1),
            Err(_) => (2, 0..=0),
        };
        outcomes[outcome] += 1;
        assert!(allowed.contains(&ran.iter().filter(|&&other| other == id).count()), "call {id}");
    }
    assert!(outcomes.iter().all(|&count| count > 0), "{outcomes:?}");
}

#[tokio::test(start_paused = true)]
async fn bulk_and_streams_survive_such_a_network() {
    let pair = Pair::new(streams::serve(bulk::server())).await;
    pair.server.node().set_timeout(ms(5000));
    pair.client.node().set_timeout(ms(5000));
    // Loss this heavy would have the nodes give their only path up, and each other.
    for end in [&pair.server, &pair.client] {
        let mut health = end.node().health();
        health.sensitivity = 0;
        end.node().set_health(health);
        end.node().add_fault(FaultRule::drop().one_in(12));
        end.node().add_fault(FaultRule::delay(ms(300)).one_in(3));
    }
    bulk::check_mirror(&pair, 12 * MIB, false).await;
    bulk::check_mirror(&pair, 12 * MIB, true).await;
    streams::check_streams(&pair, 12 * MIB).await;
    for _ in 0..10 {
        let bytes = noise(20_000).to_vec();
        assert!(pair.call(&Echo(bytes.clone())).timeout(ms(600_000)).await.unwrap() == bytes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_comes_from_the_cache_while_that_has_room() {
    for (cache, expected) in [(100, Ok(1)), (0, Err((ErrorKind::Forgotten, true)))] {
        let pair = Pair::new(Endpoint::builder().reply_cache(cache)).await;
        let (loss, call) = (pair.lose_replies(), spawn(pair.work(1, 0)));
        sleep(ms(500)).await;
        loss.remove();
        let result = call.await.unwrap().map_err(|error| (error.kind(), error.may_have_run()));
        assert_eq!((result, pair.log.ids()), (expected, vec![1]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_succeeds_if_all_of_its_copies_reach_the_restarted_server() {
    let mut pair = Pair::new(Endpoint::builder()).await;
    pair.work(1, 0).await.unwrap();
    pair.restart_server().await;
    // A second copy leaves after an eighth of the timeout, before the first has been declined.
    pair.server.node().add_fault(FaultRule::delay(ms(700)));
    pair.work(2, 0).timeout(ms(4000)).await.unwrap();
    assert_eq!(pair.log.ids(), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_restarted_server_does_not_repeat_a_request() {
    let mut pair = Pair::new(Endpoint::builder()).await;
    let call = spawn(pair.work(1, 10_000));
    sleep(ms(10)).await;
    pair.restart_server().await;
    let error = call.await.unwrap().unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Forgotten, true));

    pair.restart_server().await;
    pair.work(2, 0).await.unwrap();
    assert_eq!(pair.log.ids(), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_server_fails_calls_at_once() {
    let pair = Pair::new(Endpoint::builder()).await;
    let call = spawn(pair.work(1, 10_000));
    sleep(ms(10)).await;
    let start = Instant::now();
    pair.cluster.kill(pair.server.node()).await;
    let error = call.await.unwrap().unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Network, true));
    let error = pair.work(2, 0).await.unwrap_err();
    assert_eq!(error.network().unwrap().kind(), lnet_core::ErrorKind::Refused);
    assert!(!error.may_have_run() && start.elapsed() < ms(100));
}

async fn next(events: &mut broadcast::Receiver<PeerEvent>) -> (&'static str, ProcessId) {
    match tokio::time::timeout(ms(60_000), events.recv()).await.unwrap().unwrap() {
        PeerEvent::Up { peer, .. } => ("up", peer),
        PeerEvent::Down { peer, .. } => ("down", peer),
        PeerEvent::Restarted { peer, .. } => ("restarted", peer),
        other => panic!("{other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn events_follow_a_server() {
    let mut pair = Pair::new(Endpoint::builder()).await;
    let (mut events, server) = (pair.client.peer_events(), pair.address());
    pair.cluster.partition(SERVER, CLIENT);
    pair.work(1, 0).timeout(ms(1000)).await.unwrap_err();
    assert_eq!(next(&mut events).await, ("down", server));
    pair.cluster.heal();
    pair.work(2, 0).await.unwrap();
    assert_eq!(next(&mut events).await, ("up", server));

    pair.cluster.kill(pair.server.node()).await;
    assert_eq!(next(&mut events).await, ("down", server));
    pair.restart_server().await;
    pair.work(3, 0).await.unwrap();
    assert_eq!(next(&mut events).await, ("restarted", server));
    assert!(events.try_recv().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_client_that_dies_or_falls_silent_is_down_and_its_calls_cancelled() {
    request!(Wait() -> ());
    let (report, mut reports) = mpsc::unbounded_channel();
    let wait = async |report: mpsc::UnboundedSender<_>, Wait(), context: Context| {
        report.send(context.cancelled().await.kind()).unwrap();
        Ok(())
    };
    let pair = Pair::new(Endpoint::builder().handle_with(report, wait)).await;
    let mut events = pair.server.peer_events();
    for (nid, dies) in [("10.0.0.3@tcp", true), ("10.0.0.4@tcp", false)] {
        let client = Endpoint::builder().start(&pair.cluster.client(nid).await).await.unwrap();
        let _call = spawn(client.call(pair.address(), &Wait()).timeout(ms(3_600_000)));
        assert_eq!(next(&mut events).await, ("up", client.address()));
        sleep(ms(100_000)).await;
        assert!(events.try_recv().is_err());
        pair.cluster.partition(SERVER, nid);
        if dies {
            pair.cluster.kill(client.node()).await;
        }
        assert_eq!(next(&mut events).await, ("down", client.address()));
        assert_eq!(reports.recv().await, Some(ErrorKind::Cancelled));
    }
}

#[tokio::test(start_paused = true)]
async fn a_routed_call_recovers_from_a_loss_beyond_its_gateway() {
    let (cluster, log) = (Cluster::new(), Log::default());
    let _router = cluster.router("10.0.0.9@tcp 10.0.1.9@o2ib").await;
    let (server, client) = (cluster.node("10.0.1.1@o2ib").await, cluster.node(CLIENT).await);
    cluster.add_route(&server, "tcp", "10.0.1.9@o2ib");
    cluster.add_route(&client, "o2ib", "10.0.0.9@tcp");
    let loss = server.add_fault(FaultRule::drop().portals([MESSAGES]).once_every(ms(1500)));
    let server = log.serve(bulk::server()).start(&server).await.unwrap();
    let client = Endpoint::builder().start(&client).await.unwrap();
    let pair = Pair { cluster, server, client, log };
    pair.work(1, 0).await.unwrap();
    bulk::check_mirror(&pair, 3 * MIB, true).await;
    assert!(loss.applied() > 0 && pair.log.ids() == [1]);
}
