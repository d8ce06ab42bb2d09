//! A server and a client in one process, and one call with 3 MiB of bulk.

use lnet::rpc::{Context, Endpoint, Error, Request};
use lnet::{Buffer, Config, Pid};

#[derive(serde::Serialize, serde::Deserialize)]
struct Write {
    name: String,
}

impl Request for Write {
    const NAME: &'static str = "demo.write";
    type Reply = usize;
}

async fn write(request: Write, context: Context) -> Result<usize, Error> {
    if context.bulk_len() > 4 << 20 {
        return Err(Error::new(format!("{} is larger than 4 MiB", request.name)));
    }
    // The server pulls the data when it has room for it, straight into this buffer.
    Ok(context.pull(0, Buffer::zeroed(4 << 20)).await?.len())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut config = Config::from_networks("tcp(lo)")?; // for RDMA: "o2ib(ib0)"
    let client = Endpoint::builder().start(&lnet::start(&config).await?).await?;
    config.set_pid(Some(Pid::new(7001))); // a node with a PID listens, on that port
    let server = Endpoint::builder().handle(write).start(&lnet::start(&config).await?).await?;

    let call = client.call(server.address(), &Write { name: "notes".into() });
    let written = call.send([Buffer::zeroed(3 << 20)]).await?;
    assert_eq!(written, 3 << 20);

    for endpoint in [client, server] {
        endpoint.shutdown().await;
        endpoint.node().shutdown().await;
    }
    Ok(())
}
