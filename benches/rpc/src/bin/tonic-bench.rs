//! tonic, without Nagle's delay, with the widest windows and frames, with payloads that it need
//! not copy when it decodes, and with bulk on a connection of its own.

use bytes::Bytes;
use rpc_bench::{Arguments, Client, Direction, MIB, Outcome};
use tonic::{
    Request, Response, Status,
    transport::{Channel, Endpoint, Server},
};

use crate::{
    bench_client::BenchClient,
    bench_server::{Bench, BenchServer},
};

include!(concat!(env!("OUT_DIR"), "/bench.Bench.rs"));

const WINDOW: u32 = (1 << 31) - 1;
const FRAME: u32 = (1 << 24) - 1;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Payload {
    #[prost(bytes = "bytes", tag = "1")]
    data: Bytes,
    #[prost(uint64, tag = "2")]
    len: u64,
}

type Answer = Result<Response<Payload>, Status>;

struct Service(Bytes);

#[tonic::async_trait]
impl Bench for Service {
    async fn echo(&self, request: Request<Payload>) -> Answer {
        Ok(Response::new(request.into_inner()))
    }

    async fn write(&self, request: Request<Payload>) -> Answer {
        Ok(Response::new(Payload { data: Bytes::new(), len: request.get_ref().data.len() as u64 }))
    }

    async fn read(&self, _: Request<Payload>) -> Answer {
        Ok(Response::new(Payload { data: self.0.clone(), len: 0 }))
    }
}

#[derive(Clone)]
struct Caller {
    small: BenchClient<Channel>,
    bulk: BenchClient<Channel>,
    data: Bytes,
}

impl Client for Caller {
    async fn echo(&mut self, data: Bytes) -> Outcome<Bytes> {
        Ok(self.small.echo(Payload { data, len: 0 }).await?.into_inner().data)
    }

    async fn bulk(&mut self, direction: Direction) -> Outcome<usize> {
        let full = Payload { data: self.data.clone(), len: 0 };
        Ok(match direction {
            Direction::Write => self.bulk.write(full).await?.get_ref().len as usize,
            Direction::Read => self.bulk.read(Payload::default()).await?.get_ref().data.len(),
        })
    }
}

fn main() -> Outcome {
    Arguments::run(run)
}

async fn run(arguments: Arguments) -> Outcome {
    let data = Bytes::from(vec![7; MIB]);
    if arguments.is_server {
        let server = Server::builder().tcp_nodelay(true).max_frame_size(FRAME);
        let server =
            server.initial_stream_window_size(WINDOW).initial_connection_window_size(WINDOW);
        let router =
            server.max_concurrent_streams(4096).add_service(BenchServer::new(Service(data)));
        return Ok(router.serve(arguments.address).await?);
    }
    let endpoint =
        Endpoint::from_shared(format!("http://{}", arguments.address))?.tcp_nodelay(true);
    let endpoint =
        endpoint.initial_stream_window_size(WINDOW).initial_connection_window_size(WINDOW);
    let endpoint = endpoint.max_frame_size(FRAME);
    let small = BenchClient::new(endpoint.connect().await?);
    let bulk = BenchClient::new(endpoint.connect().await?);
    arguments.measure(Caller { small, bulk, data }).await
}
