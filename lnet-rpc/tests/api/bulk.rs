use lnet_core::{Pool, SharedBuffer};
use lnet_rpc::ErrorKind;
use tokio::time::{Instant, sleep};

use super::*;

request!(Mirror(bool) -> ());

/// Sends the bulk back, by a reader and a writer if asked.
async fn mirror(Mirror(in_order): Mirror, context: Context) -> Result<(), Error> {
    if !in_order {
        let whole = context.pull(0, Buffer::zeroed(context.bulk_len() as usize + 9)).await?;
        return context.push(0, whole).await;
    }
    let (mut reader, mut writer) = (context.reader(&Pool::new(MIB + 3, 16)), context.writer());
    while let Some(part) = reader.next().await? {
        writer.write(part).await?;
    }
    writer.finish().await
}

pub(super) fn server() -> Builder {
    Endpoint::builder().handle(mirror)
}

/// Sends `len` bytes and gets them back, as vectors that are cut in different places.
pub(super) async fn check_mirror(pair: &Pair, len: usize, in_order: bool) {
    let data = noise(len).freeze();
    let sources = [0..len / 7, len / 7..len / 7, len / 7..len].map(|range| data.slice(range));
    let sinks = [len / 2, 0, len - len / 2 + 5].map(Buffer::zeroed);
    let call = pair.call(&Mirror(in_order)).timeout(ms(3_600_000));
    let received = call.send(sources).receive(sinks).await.unwrap();
    let bytes = received.buffers.iter().map(|buffer| &buffer[..]).collect::<Vec<_>>().concat();
    assert_eq!((received.len, bytes.len()), (len, len + 5));
    assert!(bytes[..len] == data[..], "{len} bytes came back changed");
    assert!(data.try_into_mut().is_ok(), "the call still holds its sources");
}

#[tokio::test(start_paused = true)]
async fn vectors_of_any_size_go_both_ways() {
    let pair = Pair::new(server()).await;
    for len in [0, 1, 4097, MIB, 19 * MIB + 1] {
        check_mirror(&pair, len, false).await;
        check_mirror(&pair, len, true).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_layout_too_long_for_a_message_spills() {
    let (pair, data) = (Pair::new(server()).await, noise(17_000).freeze());
    let call = pair.call(&Mirror(false)).send((0..data.len()).map(|at| data.slice(at..at + 1)));
    let received = call.receive([Buffer::zeroed(data.len())]).await.unwrap();
    assert!(received.buffers[0][..] == data[..]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_moves_what_it_wants_when_it_is_ready() {
    request!(Swap() -> (u64, u64));
    let swap = async |Swap(), context: Context| {
        sleep(ms(20_000)).await;
        let (end, start) = (context.pull(4, Buffer::zeroed(9)), context.pull(0, Buffer::zeroed(2)));
        let (end, start) = tokio::try_join!(end, start)?;
        tokio::try_join!(context.push(0, end), context.push(3, start))?;
        assert!(context.pull(u64::MAX, Buffer::zeroed(1)).await?.is_empty());
        let refusal = context.push(7, Buffer::zeroed(2)).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
        Ok((context.bulk_len(), context.bulk_room()))
    };
    let pair = Pair::new(Endpoint::builder().handle(swap)).await;
    let call = pair.call(&Swap()).send([Buffer::copy_of(b"abcdef")]);
    let received = call.receive([Buffer::copy_of(b"........")]).await.unwrap();
    assert_eq!((received.reply, received.len), ((6, 8), 5));
    assert_eq!(&received.buffers[0][..], b"ef.ab...");
}

#[tokio::test(start_paused = true)]
async fn bulk_is_pipelined() {
    let pair = Pair::new(server()).await;
    pair.client.node().add_fault(FaultRule::delay(ms(100)).portals([Portal::new(57).unwrap()]));
    let (start, data) = (Instant::now(), noise(16 * MIB));
    pair.call(&Mirror(false)).send([data]).receive([Buffer::zeroed(16 * MIB)]).await.unwrap();
    assert_eq!(start.elapsed(), ms(400));
}

#[tokio::test(start_paused = true)]
async fn bulk_spreads_over_the_rails_and_outlives_one() {
    let client = (Endpoint::builder(), "10.0.0.2@tcp 10.0.1.2@tcp");
    let pair = Pair::on((server(), "10.0.0.1@tcp 10.0.1.1@tcp"), client).await;
    sleep(ms(1000)).await;
    check_mirror(&pair, 16 * MIB, false).await;
    for ni in pair.server.node().interfaces() {
        let moved = ni.statistics.sent_bytes.min(ni.statistics.received_bytes);
        assert!(moved > 4 * MIB as u64, "{} moved {moved} bytes", ni.interface.nid());
    }
    pair.cluster.partition("10.0.0.1@tcp", "10.0.0.2@tcp 10.0.1.2@tcp");
    check_mirror(&pair, 16 * MIB, true).await;
}

#[tokio::test(start_paused = true)]
async fn a_dropped_call_withdraws_its_memory() {
    request!(Late() -> ());
    let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
    let late = async |report: tokio::sync::mpsc::UnboundedSender<_>, Late(), context: Context| {
        sleep(ms(5000)).await;
        report.send(context.push(0, Buffer::zeroed(8)).await.unwrap_err().kind()).unwrap();
        Ok(())
    };
    let pair = Pair::new(Endpoint::builder().handle_with(report, late)).await;
    let pool = Pool::new(8, 2);
    let call = pair.call(&Late()).send([SharedBuffer::from(pool.take().await)]);
    assert!(tokio::time::timeout(ms(10), call.receive([pool.take().await])).await.is_err());
    let start = Instant::now();
    let _both = (pool.take().await, pool.take().await);
    assert!(start.elapsed() <= ms(1001));
    assert_eq!(reports.recv().await, Some(ErrorKind::Cancelled));
}
