//! RPC bodies that are too long for a message cost no registration in a steady load.

#[allow(dead_code)]
mod census;

use std::process::Command;

use lnet::{
    Node, Pool,
    rpc::{Context, Endpoint, Error, Request},
};

#[derive(serde::Serialize, serde::Deserialize)]
struct Echo(String);

impl Request for Echo {
    const NAME: &'static str = "echo";
    type Reply = String;
}

async fn echo(request: Echo, _: Context) -> Result<String, Error> {
    Ok(request.0)
}

/// The kernel numbers a device's registrations in turn, so a new one shows how many there have been.
fn registrations_so_far(node: &Node) -> u64 {
    let probe = Pool::new(4096, 1);
    node.register(&probe).unwrap();
    let listed = Command::new("rdma").args(["resource", "show", "mr"]).output().unwrap().stdout;
    let listed = String::from_utf8(listed).unwrap();
    let numbers =
        listed.split(" mrn ").skip(1).map(|rest| rest.split(' ').next().unwrap().parse().unwrap());
    numbers.max().unwrap()
}

#[tokio::test]
#[ignore = "needs an RDMA device: tests/lab/rpc.sh runs it"]
async fn on_o2ib() {
    let [server, client] = census::server_and_client(census::on("o2ib(ens2)", "")).await;
    let server = Endpoint::builder().handle(echo).start(&server).await.unwrap();
    let client = Endpoint::builder().start(&client).await.unwrap();
    let rounds = async |count| {
        for len in [20_000, 100_000, 300_000].repeat(count) {
            let request = Echo("x".repeat(len));
            let reply = client.call(server.address(), &request).timeout(census::PATIENCE).await;
            assert!(reply.unwrap() == request.0);
        }
    };
    rounds(10).await;
    let before = registrations_so_far(client.node());
    rounds(20).await;
    // One is the probe's. A buffer may also be wanted a moment before its last use has ended.
    let added = registrations_so_far(client.node()) - before;
    println!("60 calls took {} registrations", added - 1);
    assert!((1..=4).contains(&added), "{added}");
}
