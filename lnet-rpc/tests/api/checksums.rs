//! Bulk that is damaged on its way, staged by a peer that sends other bytes than it has summed.

use lnet_core::{Descriptor, EventQueue, MatchBits, MatchEntry};
use lnet_rpc::ErrorKind;

use super::{
    foreign::{EMPTY, Raw, message},
    *,
};

const BULK: Portal = Portal::new(57).unwrap();
const INTACT: &[u8] = b"123456789";
const DAMAGED: &[u8] = b"123456709";

#[derive(Serialize, Deserialize)]
struct Transfer(Vec<u8>);

impl Request for Transfer {
    const NAME: &'static str = "Transfer";
    type Reply = ();
}

#[tokio::test(start_paused = true)]
async fn a_handler_never_gets_damaged_bulk() {
    let pulls = Arc::new(Mutex::new(Vec::new()));
    let pull = async |pulls: Arc<Mutex<Vec<_>>>, _: Transfer, context: Context| {
        let part = context.pull(2, Buffer::zeroed(3)).await;
        let whole = context.pull(0, Buffer::zeroed(9)).await;
        let outcome =
            |pull: Result<Buffer, Error>| pull.map(|data| data.to_vec()).map_err(|e| e.kind());
        pulls.lock().unwrap().extend([part, whole].map(outcome));
        Ok(())
    };
    let pair = Pair::new(Endpoint::builder().handle_with(pulls.clone(), pull)).await;
    let (mut raw, events) = (Raw::new(&pair.cluster).await, EventQueue::new());
    let session = raw.open_session(pair.address()).await;
    for (key, data) in [(1, INTACT), (2, DAMAGED)] {
        let source = Descriptor::source(Buffer::copy_of(data)).unlimited().remote_offset();
        let entry = MatchEntry::new(BULK, MatchBits(key.into()));
        raw.node.attach(entry, source, events.handler(), 0).unwrap();
        let sums = b"\xa4lens\x91\x09\xa9checksums\x91\xce\xe3\x06\x92\x83\xa9checksums\xc3";
        let trailer = [&b"\x82\xa7sources\x83\xa3key"[..], &[key], sums].concat();
        let mut request = message(1, key.into(), session, "Transfer", &[EMPTY, &trailer].concat());
        request[4] = trailer.len() as u8;
        raw.send(pair.address(), &request).await;
        raw.receive().await;
    }
    let corrupted = Err(ErrorKind::Corrupted);
    let expected = [Ok(b"345".to_vec()), Ok(INTACT.to_vec()), corrupted.clone(), corrupted];
    assert_eq!(*pulls.lock().unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_caller_never_gets_damaged_bulk() {
    let pair = Pair::new(Endpoint::builder()).await;
    let mut raw = Raw::new(&pair.cluster).await;
    let server = ProcessId::new(raw.node.nids()[0], raw.node.pid());
    for (data, expected) in [(INTACT, Ok(9)), (DAMAGED, Err(ErrorKind::Corrupted))] {
        let call = pair.client.call(server, &Transfer(Vec::new())).checksums();
        let call = spawn(call.receive([Buffer::zeroed(9)]));
        let (caller, request) = loop {
            let (caller, message) = raw.receive().await;
            if message[1] == 1 {
                break (caller, message);
            }
        };
        let at = request.windows(4).position(|word| word == b"key\xcf").unwrap() + 4;
        let key = u64::from_be_bytes(request[at..at + 8].try_into().unwrap());
        let push = raw.node.put(caller, BULK, MatchBits(key), Buffer::copy_of(data));
        push.header_data(1 << 32 | 0xe306_9283).ack().await.result.unwrap();
        let unit = [0xc7, 0, 0];
        raw.send(caller, &[&[2, 4], &request[2..4], &[0; 4], &request[8..56], &unit].concat())
            .await;
        let outcome = call.await.unwrap().map(|received| received.len);
        assert_eq!(outcome.map_err(|error| error.kind()), expected);
    }
}
