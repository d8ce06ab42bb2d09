use lnet_rpc::ErrorKind;
use tokio::time::{Instant, sleep};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_shutdown_drains_and_refuses() {
    let pair = Pair::new(Endpoint::builder().drain(ms(3000))).await;
    let (short, long) = (spawn(pair.work(1, 2000)), spawn(pair.work(2, 9000)));
    sleep(ms(1)).await;
    let start = Instant::now();
    let ((), late) = tokio::join!(pair.server.shutdown(), pair.work(3, 0).into_future());
    assert_eq!(start.elapsed(), ms(3000));
    assert_eq!(short.await.unwrap().unwrap(), 1);
    let errors = [long.await.unwrap(), late].map(Result::unwrap_err);
    let outcomes = errors.map(|error| (error.kind(), error.may_have_run()));
    assert_eq!(outcomes, [(ErrorKind::ShutDown, true), (ErrorKind::ShutDown, false)]);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_shuts_down_waits_for_its_calls() {
    let pair = Pair::new(Endpoint::builder()).await;
    let (call, start) = (spawn(pair.work(1, 2000)), Instant::now());
    sleep(ms(1)).await;
    pair.client.shutdown().await;
    assert_eq!((call.await.unwrap().unwrap(), start.elapsed()), (1, ms(2000)));
    let error = pair.work(2, 0).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::ShutDown, false));
    assert_eq!(pair.log.ids(), [1]);
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_ends_with_its_node() {
    let pair = Pair::new(Endpoint::builder()).await;
    let call = spawn(pair.work(1, 9000));
    sleep(ms(1)).await;
    pair.client.node().shutdown().await;
    assert_eq!(call.await.unwrap().unwrap_err().kind(), ErrorKind::ShutDown);
    let error = Endpoint::builder().start(pair.client.node()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ShutDown);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_endpoints_frees_everything() {
    let pair = Pair::new(Endpoint::builder()).await;
    assert!(tokio::time::timeout(ms(1), pair.work(1, 1 << 30).send([noise(9)])).await.is_err());
    let (nodes, log) =
        ([&pair.server, &pair.client].map(|end| end.node().downgrade()), pair.log.clone());
    drop(pair);
    sleep(ms(2000)).await;
    assert!(nodes.iter().all(|node| node.upgrade().is_none()));
    assert_eq!(Arc::strong_count(&log.0), 1);
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_node_has_one_endpoint_at_a_time() {
    let mut pair = Pair::new(Endpoint::builder()).await;
    let node = pair.server.node().clone();
    let error = Endpoint::builder().start(&node).await.unwrap_err();
    assert!(error.to_string().contains("already has an RPC endpoint"));
    pair.work(1, 0).await.unwrap();

    pair.server.shutdown().await;
    pair.server = pair.log.serve(Endpoint::builder()).start(&node).await.unwrap();
    pair.work(2, 0).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_endpoint_has_stopped_refuses_at_once() {
    let Pair { server, client, log, cluster: _cluster } = Pair::new(Endpoint::builder()).await;
    let (node, address) = (server.node().clone(), server.address());
    let mut server = Some(server);
    for drains in [false, true, false] {
        let mut events = client.peer_events();
        if drains {
            server.as_ref().unwrap().shutdown().await;
        }
        drop(server.take());
        let start = Instant::now();
        for len in [0, 10_000, 20_000].repeat(20) {
            let error = client.call(address, &Echo(vec![1; len])).await.unwrap_err();
            assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::ShutDown, false));
        }
        assert!(matches!(events.recv().await, Ok(lnet_rpc::PeerEvent::Down { .. })));
        assert!(start.elapsed() < ms(100));

        server = Some(log.serve(Endpoint::builder()).start(&node).await.unwrap());
        for _ in 0..40 {
            client.call(address, &Echo(Vec::new())).await.unwrap();
        }
    }
}
