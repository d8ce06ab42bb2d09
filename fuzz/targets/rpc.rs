//! An RPC endpoint whose callers and servers say anything, and stall or fail in any transfer.
//!
//! No request may run twice, no call may outlive its deadline, no stale byte may leave, and once the
//! peers have gone the endpoint must hold nothing for them and serve the next.

#![no_main]

use std::{collections::HashSet, sync::Arc, time::Duration};

use lnet::{
    Buffer, Pool, ProcessId,
    driver::Outgoing,
    rpc::{Context, Endpoint, Error, Request},
};
use lnet_fuzz::{Input, Kind, Message, Wire, heap, run, settle};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

const PEERS: [&str; 3] = ["10.10.0.1@tcp", "10.11.0.1@tcp1", "U9-10.10.0.3@tcp"];
const MESSAGES: u32 = 56;
const BULK: u32 = 57;
/// What the handlers' pool holds before they use it.
const STALE: u8 = 0xee;
const FILL: u8 = 0x5a;

/// Its id is unique to the session, slot and sequence that carry it.
#[derive(Serialize, Deserialize)]
struct Job {
    id: [u8; 11],
    task: u8,
}

impl Request for Job {
    const NAME: &'static str = "job";
    type Reply = String;
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| heap::audit(64 << 20, || run(check(Input(bytes)))));

async fn check(mut input: Input<'_>) {
    let mut story = Story::start().await;
    for _ in 0..100 {
        if input.is_empty() {
            break;
        }
        story.step(&mut input).await;
        story.collect().await;
    }
    story.end().await;
}

struct Server {
    ran: Mutex<HashSet<[u8; 11]>>,
    pool: Pool,
}

impl Server {
    async fn serve(self: Arc<Self>, job: Job, context: Context) -> Result<String, Error> {
        assert!(job.id[0] != 1 || self.ran.lock().insert(job.id), "a request ran twice");
        match job.task % 6 {
            0 => {}
            1 => return Ok("x".repeat(20_000)),
            2 => return Err(context.cancelled().await),
            3 => {
                let buffer = self.pool.try_take().ok_or(Error::new("no buffer"))?;
                context.push(0, context.pull(job.task.into(), buffer).await?).await?;
            }
            4 => {
                let (mut reader, mut writer) = (context.reader(&self.pool), context.writer());
                while let Some(part) = reader.next().await? {
                    writer.write(part).await?;
                }
                writer.finish().await?;
            }
            _ => return context.endpoint().call(context.peer(), &job).await,
        }
        if job.task.is_multiple_of(2) {
            context.decline_rest();
        }
        Ok(String::new())
    }
}

struct Story {
    wire: Wire,
    endpoint: Endpoint,
    server: Arc<Server>,
    calls: JoinSet<()>,
    /// The endpoint's pings and transfers, which a driver would hold.
    held: Vec<Outgoing>,
    /// Its requests, and who they were for.
    requests: Vec<(ProcessId, Vec<u8>)>,
    /// By channel, as the endpoint last named them.
    sessions: [u64; 5],
    replies: usize,
}

impl Story {
    async fn start() -> Self {
        let (wire, pool) = (Wire::start().await, Pool::new(256, 4).holding_nothing_private());
        drop([(); 4].map(|()| pool.try_take().map(|mut buffer| (buffer.fill(STALE), buffer))));
        let server = Arc::new(Server { ran: Mutex::default(), pool });
        let builder = Endpoint::builder().concurrency(3).queue(3).window(3).reply_cache(64);
        let builder = builder.max_message(1 << 16).handle_with(server.clone(), Server::serve);
        let endpoint = builder.start(&wire.node).await.unwrap();
        let (calls, held, requests, sessions, replies) = Default::default();
        Self { wire, endpoint, server, calls, held, requests, sessions, replies }
    }

    async fn step(&mut self, input: &mut Input<'_>) {
        let peer = input.pick(&PEERS).parse().unwrap();
        match input.below(10) {
            0..3 => self.request(peer, input.below(4), input),
            3 => self.wire.put(peer, MESSAGES, 0, input.bytes()),
            4 | 5 => self.answer(input),
            6 => self.transfer(input),
            7 => self.call(peer, input),
            8 => self.wire.lose(peer),
            _ => tokio::time::sleep(input.pause()).await,
        }
    }

    async fn collect(&mut self) {
        settle().await;
        for sent in self.wire.take_sent() {
            let (message, bytes) = (Message::of(sent.header()), sent.payload().to_vec());
            if (message.kind, message.portal) != (Kind::Put, MESSAGES) {
                assert!(message.portal != BULK || !bytes.contains(&STALE), "stale bytes leave");
                self.held.push(sent);
                continue;
            }
            sent.finish(Ok(()));
            let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
            match bytes[1] {
                1 | 2 => self.requests.push((message.to, bytes)),
                4 => self.replies += 1,
                8 if word(1) < 5 => self.sessions[word(1) as usize] = word(5),
                _ => {}
            }
        }
    }

    fn request(&self, peer: ProcessId, channel: usize, input: &mut Input<'_>) {
        let kind = input.pick(&[1, 1, 2, 3]);
        let (slot, sequence, session) = (input.byte() % 8, input.byte(), self.sessions[channel]);
        let id = [&[1, slot, sequence][..], &session.to_le_bytes()].concat();
        let (name, body) = match input.below(6) {
            _ if kind == 2 => (Job::NAME, segments(input)),
            0..3 => (
                Job::NAME,
                map([
                    ("id", [&[0xc4, 11][..], &id].concat()),
                    ("task", number(input.byte().into())),
                ]),
            ),
            3 | 4 => {
                ("lnet.chunk", map(["stream", "index"].map(|name| (name, number(input.number())))))
            }
            _ => (input.pick(&["lnet.ping", "unknown"]), vec![0xc7, 0, 0]),
        };
        let layout = if input.flag() { layout(input) } else { Vec::new() };
        let fnv = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let method = name.bytes().fold(0xcbf2_9ce4_8422_2325, fnv);
        let (incarnation, micros) = (input.number(), input.pick(&[5_000_000, u64::MAX, 1500, 0]));
        let words = [channel as u64, sequence.into(), session, incarnation, method, micros];
        let head = [2, kind, slot, 0, layout.len() as u8, 0, 0, 0];
        let message = [&head[..], &words.map(u64::to_le_bytes).concat(), &body, &layout].concat();
        self.wire.put(peer, MESSAGES, 0, &message);
    }

    fn answer(&self, input: &mut Input<'_>) {
        let Some((peer, request)) = self.requests.iter().rev().nth(input.below(4)) else { return };
        let (mut answer, kind) = (request[..56].to_vec(), input.below(13) as u8);
        (answer[1], answer[32], answer[40]) = (kind, input.byte() % 4, input.byte());
        answer[33..40].fill(0);
        answer.extend(if kind == 5 { segments(input) } else { input.bytes().to_vec() });
        self.wire.put(*peer, MESSAGES, 0, &answer);
    }

    fn transfer(&mut self, input: &mut Input<'_>) {
        let Some(sent) = input.remove(&mut self.held) else { return };
        let len = Message::of(sent.header()).len as usize;
        match input.below(6) {
            0..3 => self.wire.complete(sent, &vec![FILL; len]),
            3 => self.wire.complete(sent, &vec![FILL; len / 2]),
            4 => sent.finish(Ok(())),
            _ => drop(sent),
        }
    }

    fn call(&mut self, peer: ProcessId, input: &mut Input<'_>) {
        let (timeout, mode) = (input.pause(), input.below(4));
        let call = self.endpoint.call(peer, &Job { id: [0; 11], task: 0 }).timeout(timeout);
        let data = || Buffer::from(vec![FILL; 100]);
        let work = async move {
            match mode {
                0 => call.await.map(drop),
                1 => call.send([data()]).receive([data()]).await.map(drop),
                2 => {
                    let mut upload = call.upload().await?;
                    upload.write(data()).await?;
                    upload.finish().await.map(drop)
                }
                _ => {
                    let mut download = call.download(&Pool::new(64, 2)).await?;
                    while download.next().await?.is_some() {}
                    download.finish().await.map(drop)
                }
            }
        };
        self.calls.spawn(async move {
            let ended = tokio::time::timeout(timeout + Duration::from_millis(100), work).await;
            assert!(ended.is_ok(), "a call outlives its deadline");
        });
    }

    async fn end(mut self) {
        self.held.clear();
        self.wire.fall_silent(Duration::from_secs(60)).await;
        std::mem::take(&mut self.calls).join_all().await;
        let free = [(); 4].map(|()| self.server.pool.try_take());
        assert!(free.iter().all(Option::is_some), "a buffer has not come back");
        assert_eq!(Arc::strong_count(&self.server), 2, "a handler still runs for nobody");

        let (newcomer, before) = ("10.10.0.77@tcp".parse().unwrap(), self.replies);
        for _ in 0..2 {
            self.request(newcomer, 4, &mut Input(&[0, 0, 1, 0, 0, 0, 133]));
            self.collect().await;
        }
        assert_eq!(self.replies, before + 1, "a newcomer is not served");
        self.held.clear();
        self.endpoint.shutdown().await;
        self.wire.shutdown().await;
    }
}

fn number(value: u64) -> Vec<u8> {
    [&[0xcf][..], &value.to_be_bytes()].concat()
}

fn map<const N: usize>(fields: [(&str, Vec<u8>); N]) -> Vec<u8> {
    let field = |(name, value): (&str, Vec<u8>)| {
        [&[0xa0 + name.len() as u8], name.as_bytes(), &value].concat()
    };
    [vec![0x80 + N as u8], fields.map(field).concat()].concat()
}

fn segments(input: &mut Input<'_>) -> Vec<u8> {
    let (key, count) = (number(input.number()), input.below(4));
    let mut lens = vec![0x90 + count as u8];
    lens.extend((0..count).flat_map(|_| number(input.word().into())));
    map([("key", key), ("lens", lens)])
}

fn layout(input: &mut Input<'_>) -> Vec<u8> {
    let (sources, sinks) = (segments(input), segments(input));
    let [upload, download] =
        [0, 1].map(|_| vec![if input.flag() { input.byte() % 4 } else { 0xc0 }]);
    map([("sources", sources), ("sinks", sinks), ("upload", upload), ("download", download)])
}
