use lnet_rpc::ErrorKind;
use tokio::time::{Instant, sleep};

use super::*;

async fn time_for_twelve(pair: &Pair) -> Duration {
    let start = Instant::now();
    for (id, call) in (0..12).map(|id| (id, spawn(pair.work(id, 1000)))).collect::<Vec<_>>() {
        assert_eq!(call.await.unwrap().unwrap(), id);
    }
    assert_eq!(pair.log.ids().len(), 12);
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn the_server_and_the_window_bound_concurrency() {
    assert_eq!(time_for_twelve(&Pair::new(Endpoint::builder()).await).await, ms(1000));
    let server = Endpoint::builder().limit::<Work>(4);
    assert_eq!(time_for_twelve(&Pair::new(server).await).await, ms(3000));
    let pair = Pair::with(Endpoint::builder(), Endpoint::builder().window(2)).await;
    assert_eq!(time_for_twelve(&pair).await, ms(6000));
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_makes_callers_back_off() {
    let pair = Pair::new(Endpoint::builder().concurrency(1).queue(0)).await;
    assert!(time_for_twelve(&pair).await >= ms(12_000));

    let first = spawn(pair.work(20, 5000));
    sleep(ms(1)).await;
    let error = pair.work(21, 0).timeout(ms(1000)).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Busy, false));
    // Another type has a queue of its own.
    pair.call(&Echo(Vec::new())).timeout(ms(1)).await.unwrap();
    first.await.unwrap().unwrap();
    assert!(!pair.log.ids().contains(&21));
}

#[tokio::test(start_paused = true)]
async fn a_full_window_times_out_without_running() {
    let pair = Pair::with(Endpoint::builder(), Endpoint::builder().window(1)).await;
    let _first = spawn(pair.work(1, 5000));
    sleep(ms(1)).await;
    let error = pair.work(2, 0).timeout(ms(100)).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Busy, false));
}

#[tokio::test(start_paused = true)]
async fn queued_requests_that_nobody_awaits_do_not_run() {
    let pair = Pair::new(Endpoint::builder().concurrency(1)).await;
    let first = spawn(pair.work(1, 5000));
    sleep(ms(1)).await;
    assert_eq!(pair.work(2, 0).timeout(ms(100)).await.unwrap_err().kind(), ErrorKind::TimedOut);
    assert!(tokio::time::timeout(ms(100), pair.work(3, 0)).await.is_err());
    first.await.unwrap().unwrap();
    pair.work(4, 0).await.unwrap();
    assert_eq!(pair.log.ids(), [1, 4]);
}

#[tokio::test(start_paused = true)]
async fn either_end_refuses_a_message_above_its_limit() {
    request!(Produce() -> Vec<u8>);
    let builder = |most| Endpoint::builder().max_message(most);
    for (server, client) in [(50_000, MIB), (MIB, 50_000)] {
        let server = builder(server).handle(async |Produce(), _| Ok(vec![0; 50_000]));
        let pair = Pair::with(server, builder(client)).await;
        let error = pair.call(&Echo(vec![0; 50_000])).await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::TooLarge, false));
        let error = pair.call(&Produce()).await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::TooLarge, true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_builder_refuses_what_cannot_work() {
    let (node, log) = (Cluster::new().node(SERVER).await, Log::default());
    for (builder, words) in [
        (Endpoint::builder().window(0), "a window holds"),
        (log.serve(Endpoint::builder()).concurrency(0), "could never run"),
        (log.serve(log.serve(Endpoint::builder())), "clash"),
        (Endpoint::builder().limit::<Work>(1), "no handler"),
    ] {
        let error = builder.start(&node).await.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(words));
    }
}
