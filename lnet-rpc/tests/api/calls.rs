use std::io;

use lnet_rpc::ErrorKind;
use tokio::{sync::mpsc, time::Instant};

use super::*;

#[tokio::test(start_paused = true)]
async fn messages_of_any_size_go_both_ways() {
    let pair = Pair::new(Endpoint::builder()).await;
    // 16,326 bytes and their length are the most that one message holds.
    for len in [0, 1, 454, 455, 4038, 4039, 16_326, 16_327, MIB + 1] {
        let bytes = noise(len).to_vec();
        assert!(pair.call(&Echo(bytes.clone())).await.unwrap() == bytes, "{len}");
    }
}

#[tokio::test(start_paused = true)]
async fn errors_and_panics_reach_the_caller() {
    request!(Open() -> ());
    request!(Crash() -> ());
    request!(Unserved() -> ());
    let server = Endpoint::builder()
        .handle(async |Open(), _| Err(io::Error::from_raw_os_error(2).into()))
        .handle(async |Crash(), _| panic!("on purpose"))
        .concurrency(1);
    let pair = Pair::new(server).await;

    let error = pair.call(&Open()).await.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Handler, Some(2)));
    assert!(error.may_have_run() && error.to_string().contains("No such file"));
    assert_eq!(io::Error::from(error).kind(), io::ErrorKind::NotFound);

    for _ in 0..2 {
        let error = pair.call(&Crash()).await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Panicked, true));
        assert_eq!(error.to_string(), "the handler of `Crash` panicked: on purpose");
    }

    let error = pair.call(&Unserved()).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::UnknownRequest, false));
    assert!(error.to_string().contains("`Unserved`"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_nested_calls_error_keeps_its_kind_but_the_handler_has_run() {
    request!(Outer() -> ());
    request!(Inner() -> ());
    let outer =
        async |Outer(), context: Context| context.endpoint().call(context.peer(), &Inner()).await;
    let pair = Pair::new(Endpoint::builder().handle(outer)).await;
    let error = pair.call(&Outer()).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::UnknownRequest, true));
}

#[tokio::test(start_paused = true)]
async fn a_handler_sees_the_deadline_and_the_caller_leaving() {
    request!(Wait() -> ());
    let (report, mut reports) = mpsc::unbounded_channel();
    let wait = async |report: mpsc::UnboundedSender<_>, Wait(), context: Context| {
        report
            .send((context.remaining(), context.cancelled().await.kind(), Instant::now()))
            .unwrap();
        std::future::pending().await
    };
    let pair = Pair::new(Endpoint::builder().handle_with(report, wait)).await;

    let start = Instant::now();
    let error = pair.call(&Wait()).timeout(ms(700)).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::TimedOut, true));
    assert!(error.to_string().contains("did not answer `Wait` within 700ms"), "{error}");
    assert_eq!(reports.recv().await, Some((ms(700), ErrorKind::TimedOut, start + ms(700))));

    let start = Instant::now();
    assert!(tokio::time::timeout(ms(5), pair.call(&Wait())).await.is_err());
    assert_eq!(reports.recv().await, Some((ms(50_000), ErrorKind::Cancelled, start + ms(5))));
}

#[tokio::test(start_paused = true)]
async fn a_server_calls_a_client_that_listens_nowhere() {
    request!(Lock() -> u32);
    request!(Recall() -> u32);
    let lock = async |Lock(), context: Context| {
        context.endpoint().call(context.peer(), &Recall()).timeout(context.remaining()).await
    };
    let client = Endpoint::builder().handle(async |Recall(), _| Ok(7));
    let pair = Pair::with(Endpoint::builder().handle(lock), client).await;
    assert!(pair.client.address().pid.is_user());
    assert_eq!(pair.call(&Lock()).await.unwrap(), 7);
    assert_eq!(pair.server.call(pair.client.address(), &Recall()).await.unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn calls_outlast_the_memory_of_their_channel() {
    let pair = Pair::new(Endpoint::builder()).await;
    let mut events = pair.client.peer_events();
    for (id, idle) in [(1, 200), (2, 2000)] {
        tokio::time::sleep(Duration::from_secs(idle)).await;
        assert_eq!(pair.work(id, 0).await.unwrap(), id);
    }
    let long = pair.work(3, 1_000_000).timeout(Duration::MAX);
    assert_eq!(long.await.unwrap(), 3);
    assert_eq!(pair.log.ids(), [1, 2, 3]);
    assert!(events.try_recv().is_err());
}
