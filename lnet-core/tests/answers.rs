//! Whose ACK or REPLY ends an operation, and how many operations may wait for one.

mod cluster;

use std::{sync::Arc, time::Duration};

use cluster::{lies::*, *};
use lnet_core::{driver::Header, *};
use tokio::time::{sleep, timeout};

const MOMENT: Duration = Duration::from_millis(1);
const OWN: &str = "10.0.0.1@o2ib";
const PEER: &str = "10.0.0.2@o2ib";
const STRANGER: &str = "10.0.0.9@o2ib";
const GATEWAY: &str = "10.0.0.254@o2ib";
const FAR_PEER: &str = "10.0.5.1@tcp5";
/// Where the two words of the handle lie in a header.
const HANDLE: std::ops::Range<usize> = 32..48;

struct Asker {
    played: Played,
    node: Node,
}

type Handle = [u64; 2];

impl Asker {
    async fn start() -> Self {
        let (played, builder) = (Played::recording(), Node::builder().discovery(false));
        let node = played.start(&Cluster::new(), builder, OWN, "10.0.1.1@tcp").await;
        node.set_routes(vec![Route::new("tcp5".parse().unwrap(), nid(GATEWAY))]);
        sleep(MOMENT).await;
        Self { played, node }
    }

    /// Starts the operation that an answer of this `kind` ends.
    async fn ask(&self, kind: u64, target: &str) -> (Completion, Handle) {
        let (target, buffer) = (id(target), Buffer::zeroed(8));
        self.played.sent();
        let completion = if kind == ACK {
            self.node.put(target, PORTAL, BITS, buffer).ack().rails(Rails::Named).into_future()
        } else {
            self.node.get(target, PORTAL, BITS, buffer).rails(Rails::Named).into_future()
        };
        let bytes = self.played.sent()[0].encode_short().unwrap();
        let (words, _) = bytes[HANDLE].as_chunks();
        sleep(MOMENT).await;
        (completion, [words[0], words[1]].map(u64::from_le_bytes))
    }

    fn answer(&self, kind: u64, handle: Handle, source: &str, hop: &str) {
        let mut bytes = header(kind, id(source), id(OWN), 0).encode_short().unwrap();
        bytes[HANDLE].copy_from_slice(handle.map(u64::to_le_bytes).as_flattened());
        self.played.receive(id(hop), &Header::decode_short(&bytes).unwrap());
    }

    /// Whether an answer with the right handle ends an operation on `target`.
    async fn takes(&self, kind: u64, target: &str, source: &str, hop: &str) -> bool {
        let (completion, handle) = self.ask(kind, target).await;
        self.answer(kind, handle, source, hop);
        timeout(MOMENT, completion).await.is_ok_and(|event| event.result.is_ok())
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_peer_that_was_asked_can_answer() {
    let asker = Asker::start().await;
    asker.node.add_peer(id(PEER), [nid("10.0.0.3@o2ib")], true).unwrap();
    asker.node.add_peer(id(FAR_PEER), [nid("10.0.5.2@tcp5")], true).unwrap();
    for (target, source, hop, taken) in [
        (PEER, PEER, PEER, true),
        (PEER, "10.0.0.3@o2ib", "10.0.0.3@o2ib", true),
        (PEER, STRANGER, STRANGER, false),
        (PEER, PEER, STRANGER, false),
        (PEER, PEER, GATEWAY, false),
        (PEER, PEER, "7001-10.0.0.2@o2ib", false),
        (FAR_PEER, FAR_PEER, GATEWAY, true),
        (FAR_PEER, "10.0.5.2@tcp5", GATEWAY, true),
        (FAR_PEER, "10.0.5.9@tcp5", GATEWAY, false),
        (FAR_PEER, STRANGER, STRANGER, false),
        (FAR_PEER, GATEWAY, GATEWAY, false),
        // A router may know more NIDs of a peer that this node has not discovered.
        ("10.0.5.7@tcp5", "10.0.5.8@tcp5", GATEWAY, true),
        ("10.0.5.7@tcp5", "7001-10.0.5.7@tcp5", GATEWAY, false),
        ("10.0.5.7@tcp5", STRANGER, STRANGER, false),
    ] {
        for kind in [ACK, REPLY] {
            let found = asker.takes(kind, target, source, hop).await;
            assert_eq!(found, taken, "{source} answered through {hop} for {target}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn earlier_handles_do_not_give_away_the_next() {
    let asker = Asker::start().await;
    for kind in [ACK, REPLY] {
        let mut seen = Vec::new();
        for _ in 0..2 {
            let (completion, handle) = asker.ask(kind, PEER).await;
            asker.answer(kind, handle, PEER, PEER);
            completion.await.result.unwrap();
            seen.push(handle);
        }
        let next = |word: usize| seen[1][word].wrapping_mul(2).wrapping_sub(seen[0][word]);
        let (mut completion, handle) = asker.ask(kind, PEER).await;
        for guess in [[next(0), next(1)], [seen[1][0], handle[1]]] {
            asker.answer(kind, guess, PEER, PEER);
            assert!(timeout(MOMENT, &mut completion).await.is_err());
        }
        asker.answer(kind, handle, PEER, PEER);
        completion.await.result.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn operations_that_get_no_answer_are_bounded_for_each_peer() {
    let cluster = Cluster::new();
    let sender = cluster.node("10.0.0.1@tcp").await;
    let silent = cluster.node("10.0.0.2@tcp").await;
    let healthy = Server::new(cluster.node("10.0.0.3@tcp").await);
    let ask = || sender.put(id("10.0.0.2@tcp"), PORTAL, BITS, Buffer::zeroed(0)).ack();
    for _ in 0..66 {
        for _ in 0..1000 {
            ask().submit(Arc::new(drop::<Event>), 0);
        }
        sleep(MOMENT).await;
    }
    let error = ask().await.result.unwrap_err();
    assert!(error.kind() == ErrorKind::Exhausted && !error.may_have_arrived(), "{error}");
    assert!(error.to_string().contains("max_unanswered"), "{error}");
    put(&sender, &healthy, Rails::Best).await.unwrap();

    sleep(sender.timeout()).await;
    let _server = Server::new(silent);
    ask().await.result.unwrap();
}
