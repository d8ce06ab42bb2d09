//! Bulk in many small buffers.

use lnet_core::SharedBuffer;

use super::*;

request!(Read(Vec<usize>) -> ());
request!(Write() -> u32);

/// `noise(len)` in buffers of these lengths, each an allocation of its own.
fn cut(lens: &[usize]) -> Vec<SharedBuffer> {
    let mut whole = noise(lens.iter().sum());
    lens.iter().map(|&len| Buffer::copy_of(&whole.split_to(len)).freeze()).collect()
}

async fn pair() -> Pair {
    let read = async |Read(lens), context: Context| context.push_vectored(0, cut(&lens)).await;
    let write = async |Write(), context: Context| {
        let data = context.pull(0, Buffer::zeroed(context.bulk_len() as usize)).await?;
        Ok(crc32c::crc32c(&data))
    };
    Pair::new(Endpoint::builder().handle(read).handle(write)).await
}

/// Reads from the server's buffers into the caller's, and writes the caller's back.
async fn round_trip(pair: &Pair, servers: &[usize], callers: &[usize], has_checksums: bool) {
    let whole = noise(servers.iter().sum());
    let (mut read, mut write) = (pair.call(&Read(servers.into())), pair.call(&Write()));
    if has_checksums {
        (read, write) = (read.checksums(), write.checksums());
    }
    let received = read.receive(callers.iter().map(|&len| Buffer::zeroed(len))).await.unwrap();
    let lens: Vec<_> = received.buffers.iter().map(|buffer| buffer.len()).collect();
    let bytes: Vec<_> = received.buffers.iter().map(|buffer| &buffer[..]).collect();
    assert!(received.len == whole.len() && lens == callers && bytes.concat() == whole[..]);
    assert_eq!(write.send(received.buffers).await.unwrap(), crc32c::crc32c(&whole));
}

#[tokio::test(start_paused = true)]
async fn a_thousand_pages_take_at_most_sixteen_messages_each_way() {
    let (pair, pages) = (pair().await, [4096; 1024]);
    let messages = || {
        let statistics = pair.client.node().statistics();
        statistics.sent_messages + statistics.received_messages
    };
    for servers in [&pages[..], &[4 * MIB]] {
        let (before, sinks) = (messages(), pages.map(Buffer::zeroed));
        let received = pair.call(&Read(servers.into())).receive(sinks).await.unwrap();
        let between = messages();
        pair.call(&Write()).send(received.buffers).await.unwrap();
        let counts = (between - before, messages() - between);
        assert!(counts.0 <= 16 && counts.1 <= 16, "{counts:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn any_two_ways_to_cut_the_data_agree() {
    let (pair, mut random) = (pair().await, fastrand::Rng::with_seed(1));
    for round in 0..60 {
        let total = random.usize(1..3 * MIB);
        let mut lens = || {
            let (mut lens, mut left) = (Vec::new(), total);
            let most = random.choice([1500, 9000, 140_000, 2 * MIB]).unwrap();
            while left > 0 {
                lens.push(if random.u8(..20) == 0 { 0 } else { random.usize(..most).min(left) });
                left -= lens[lens.len() - 1];
            }
            lens
        };
        round_trip(&pair, &lens(), &lens(), round % 2 == 0).await;
    }
}
