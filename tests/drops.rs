//! A runtime that ends before its nodes leaves nothing of them.

#[allow(dead_code)]
mod census;

use std::sync::Arc;

use lnet::{Buffer, Config, Descriptor, MatchBits, MatchEntry, Pid, Portal, ProcessId};

fn drop_a_runtime_under_load(workers: usize) {
    let text = format!("networks = 'tcp(lo)'\n[lnet]\nworkers = {workers}");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let nodes = runtime.block_on(async {
        let [server, client] = census::server_and_client(Config::parse("", &text).unwrap()).await;
        let (portal, bits) = (Portal::new(9).unwrap(), MatchBits(1));
        let sink = Descriptor::sink(Buffer::zeroed(1 << 20)).unlimited().remote_offset();
        server.attach(MatchEntry::new(portal, bits), sink, Arc::new(drop), 0).unwrap();
        let id = |pid| ProcessId::new(server.nids()[0], pid);
        let put = |pid| client.put(id(pid), portal, bits, Buffer::zeroed(1 << 20)).ack();
        put(Pid::new(silent.local_addr().unwrap().port().into())).submit(Arc::new(drop), 0);
        put(server.pid()).await.result.unwrap();
        for _ in 0..4 {
            put(server.pid()).submit(Arc::new(drop), 0);
        }
        [server, client]
    });
    drop(runtime);
    drop(nodes);
}

#[tokio::test]
async fn nodes_are_freed_although_their_runtime_ended_first() {
    census::leaves_nothing(async || {
        for workers in [0, 2].repeat(10) {
            std::thread::spawn(move || drop_a_runtime_under_load(workers)).join().unwrap();
        }
    })
    .await;
}
