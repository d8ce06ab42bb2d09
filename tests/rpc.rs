//! What RPC promises of real sockets and threads.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
        mpsc,
    },
    time::Duration,
};

use lnet::{
    Config, Node, Pid, ProcessId,
    rpc::{Endpoint, Request},
};
use serde::{Deserialize, Serialize};
use tokio::{io::AsyncReadExt, net::TcpListener, task::JoinSet, time::sleep};

#[derive(Serialize, Deserialize)]
struct Work(u32);

impl Request for Work {
    const NAME: &'static str = "test.work";
    type Reply = ();
}

async fn node(pid: Option<Pid>, has_shm: bool) -> Node {
    let text = format!("networks = 'tcp(lo)'\n[lnet]\nshm = {has_shm}");
    let mut config = Config::parse("", &text).unwrap();
    config.set_pid(pid);
    lnet::start(&config).await.unwrap()
}

async fn client(has_shm: bool) -> Endpoint {
    Endpoint::builder().start(&node(None, has_shm).await).await.unwrap()
}

#[tokio::test]
async fn a_server_on_port_0_is_found_by_its_name_and_port() {
    let builder = Endpoint::builder().handle(async |Work(_), _| Ok(()));
    let server = builder.start(&node(Some(Pid::new(0)), false).await).await.unwrap();
    let (client, port) = (client(false).await, server.address().pid);
    for text in [format!("localhost:{port}"), format!("{port}-localhost@tcp")] {
        let address = client.node().resolve(&text).await.unwrap();
        assert_eq!(address, server.address());
        client.call(address, &Work(0)).await.unwrap();
    }
    let json = serde_json::to_string(&server.address()).unwrap();
    assert_eq!(json, format!("\"{port}-127.0.0.1@tcp\""));
    assert_eq!(serde_json::from_str::<ProcessId>(&json).unwrap(), server.address());
}

#[tokio::test]
async fn a_call_waits_for_a_server_whose_predecessor_hung_up() {
    let predecessor = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = predecessor.local_addr().unwrap().port();
    let client = client(false).await;
    let address = client.node().resolve(&format!("127.0.0.1:{port}")).await.unwrap();
    let call = client.call(address, &Work(0)).wait_for_server(Duration::from_secs(60));
    let call = tokio::spawn(call.into_future());
    tokio::select! {
        () = sleep(Duration::from_millis(1500)) => {}
        _ = async {
            while let Ok((mut socket, _)) = predecessor.accept().await {
                let _ = socket.read(&mut [0; 4096]).await;
            }
        } => {}
    }
    drop(predecessor);
    let builder = Endpoint::builder().handle(async |Work(_), _| Ok(()));
    let _server = builder.start(&node(Some(address.pid), false).await).await.unwrap();
    call.await.unwrap().unwrap();
}

/// The blocked handler is let go only after the other call's reply, so a stall is a timeout.
#[test]
fn a_blocking_handler_stalls_no_other_call() {
    let runtime = |threads| {
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .enable_all()
            .build()
            .unwrap()
    };
    let (servers, clients) = (runtime(8), runtime(1));
    let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = Arc::new(Mutex::new(released));
    let work =
        async |(enter, released): (mpsc::Sender<_>, Arc<Mutex<mpsc::Receiver<_>>>), Work(id), _| {
            if id == 1 {
                enter.send(()).unwrap();
                let _ = released.lock().unwrap().recv();
            }
            Ok(())
        };
    for has_shm in [false, true] {
        let builder = Endpoint::builder().handle_with((enter.clone(), released.clone()), work);
        let start = async move { builder.start(&node(Some(Pid::new(0)), has_shm).await).await };
        let server = servers.block_on(servers.spawn(start)).unwrap().unwrap();
        let [first, second] = [(); 2].map(|()| clients.block_on(client(has_shm)));
        for _ in 0..5 {
            let blocked = clients.spawn(first.call(server.address(), &Work(1)).into_future());
            entered.recv().unwrap();
            let results = [&second, &first].map(|client| {
                client
                    .call(server.address(), &Work(0))
                    .timeout(Duration::from_secs(20))
                    .blocking_wait()
            });
            release.send(()).unwrap();
            assert!(results.iter().all(Result::is_ok), "{results:?}");
            clients.block_on(blocked).unwrap().unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_graceful_restart_leaves_no_doubt_about_calls_that_did_not_start() {
    for has_shm in [false, true] {
        let started = Arc::new(Mutex::new(HashSet::new()));
        let serve = async |pid| {
            let work = async |started: Arc<Mutex<HashSet<u32>>>, Work(id), _| {
                assert!(started.lock().unwrap().insert(id));
                sleep(Duration::from_millis(2)).await;
                Ok(())
            };
            let builder = Endpoint::builder().concurrency(8).handle_with(started.clone(), work);
            builder.start(&node(Some(pid), has_shm).await).await.unwrap()
        };
        let (mut server, client) = (serve(Pid::new(0)).await, client(has_shm).await);
        let (address, next) = (server.address(), Arc::new(AtomicU32::new(0)));
        let (mut callers, is_over) = (JoinSet::new(), Arc::new(AtomicBool::new(false)));
        for caller in 0..32 {
            let (client, next, is_over) = (client.clone(), next.clone(), is_over.clone());
            let patience = Duration::from_secs(if caller % 2 == 0 { 30 } else { 0 });
            callers.spawn(async move {
                let mut failures = Vec::new();
                while !is_over.load(Relaxed) {
                    let id = next.fetch_add(1, Relaxed);
                    if let Err(error) =
                        client.call(address, &Work(id)).wait_for_server(patience).await
                    {
                        assert!(patience.is_zero(), "{error:?}");
                        failures.push((id, error));
                        sleep(Duration::from_millis(1)).await;
                    }
                }
                failures
            });
        }
        for _ in 0..8 {
            let before = started.lock().unwrap().len();
            while started.lock().unwrap().len() < before + 100 {
                sleep(Duration::from_millis(5)).await;
            }
            server.shutdown().await;
            server.node().shutdown().await;
            server = serve(address.pid).await;
        }
        is_over.store(true, Relaxed);
        let failures = callers.join_all().await.concat();
        assert!(!failures.is_empty());
        for (id, error) in failures {
            assert_eq!(error.may_have_run(), started.lock().unwrap().contains(&id), "{error:?}");
        }
    }
}
