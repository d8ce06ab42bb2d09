//! A server and a client in one process, and one call with 3 MiB of bulk.

use lnet::rpc::{Context, Endpoint, Error, Request};
use lnet::{Buffer, Config, Pid, Pool};

#[derive(serde::Serialize, serde::Deserialize)]
struct Write {
    name: String,
}

impl Request for Write {
    const NAME: &'static str = "demo.write";
    type Reply = usize;
}

async fn write(pool: Pool, request: Write, context: Context) -> Result<usize, Error> {
    // The server pulls the data when it has room for it, straight into the pool's buffers.
    let (mut reader, mut total) = (context.reader(&pool), 0);
    while let Some(part) = reader.next().await? {
        total += part.len();
    }
    println!("{} wrote {total} bytes to {}", context.peer(), request.name);
    Ok(total)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut config = Config::from_networks("tcp(lo)")?; // for RDMA: "o2ib(ib0)"
    let client = Endpoint::builder().start(&lnet::start(&config).await?).await?;
    config.set_pid(Some(Pid::new(7001))); // a node with a PID listens, on that port
    let server = Endpoint::builder().handle_with(Pool::new(1 << 20, 8), write);
    let server = server.start(&lnet::start(&config).await?).await?;

    let call = client.call(server.address(), &Write { name: "notes".into() });
    let written = call.send([Buffer::zeroed(3 << 20)]).await?;
    assert_eq!(written, 3 << 20);

    for endpoint in [client, server] {
        endpoint.shutdown().await;
        endpoint.node().shutdown().await;
    }
    Ok(())
}
