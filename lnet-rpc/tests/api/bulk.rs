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
        context.decline_rest();
        Ok((context.bulk_len(), context.bulk_room()))
    };
    let pair = Pair::new(Endpoint::builder().handle(swap)).await;
    let call = pair.call(&Swap()).send([Buffer::copy_of(b"abcdef")]);
    let received = call.receive([Buffer::copy_of(b"........")]).await.unwrap();
    assert_eq!((received.reply, received.len), ((6, 8), 5));
    assert_eq!(&received.buffers[0][..], b"ef\0ab...");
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

#[tokio::test(start_paused = true)]
async fn bytes_within_the_length_were_pushed_or_are_zeros() {
    request!(Scatter(Vec<(usize, usize)>) -> ());
    let scatter = async |Scatter(parts), context: Context| {
        for (start, len) in parts {
            context.push(start as u64, vec![1; len]).await?;
        }
        Ok(())
    };
    let pair = Pair::new(Endpoint::builder().handle(scatter)).await;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let parts: Vec<_> =
            (0..random.u8(..5)).map(|_| (random.usize(..50), random.usize(1..10))).collect();
        let mut expected = [9; 60];
        let len = parts.iter().map(|(start, len)| start + len).max().unwrap_or(0);
        expected[..len].fill(0);
        for &(start, len) in &parts {
            expected[start..start + len].fill(1);
        }
        let sinks = [20, 0, 7, 33].map(|len| Buffer::from(vec![9; len]));
        let received = pair.call(&Scatter(parts)).receive(sinks).await.unwrap();
        let bytes: Vec<_> = received.buffers.iter().flat_map(|buffer| buffer.to_vec()).collect();
        assert_eq!((received.len, &bytes[..]), (len, &expected[..]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_takes_only_a_part_does_not_succeed() {
    request!(Pull(Vec<(u64, usize)>, Result<(), ()>) -> Result<(), ()>);
    let pull = async |Pull(parts, reply), context: Context| {
        for (offset, len) in parts {
            context.pull(offset, Buffer::zeroed(len)).await?;
        }
        Ok(reply)
    };
    let pair = Pair::new(Endpoint::builder().handle(pull)).await;
    let call = |parts: &[_], reply| pair.call(&Pull(parts.into(), reply)).send([noise(8)]);
    for (parts, taken) in [(&[][..], 0), (&[(0, 4)], 4), (&[(0, 4), (0, 4)], 4), (&[(1, 99)], 7)] {
        let error = call(parts, Ok(())).await.unwrap_err();
        assert!(error.to_string().contains(&format!("{taken} of the 8 bytes")), "{error}");
        assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Handler, true));
        assert_eq!(call(parts, Err(())).await.unwrap(), Err(()));
    }
    assert_eq!(call(&[(3, 99), (0, 5)], Ok(())).await.unwrap(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn what_a_reader_has_only_read_ahead_is_not_taken() {
    request!(Read(usize, bool) -> ());
    let read = async |Read(parts, declines), context: Context| {
        let mut reader = context.reader(&Pool::new(4, 8));
        for _ in 0..parts {
            reader.next().await?;
        }
        if declines {
            context.decline_rest();
        }
        Ok(())
    };
    let pair = Pair::new(Endpoint::builder().handle(read)).await;
    for (parts, declines) in (0..5).flat_map(|parts| [(parts, false), (parts, true)]) {
        let vector = pair.call(&Read(parts, declines)).send([noise(12)]).await;
        let mut upload = pair.call(&Read(parts, declines)).upload().await.unwrap();
        for _ in 0..3 {
            let _ = upload.write(noise(4)).await;
        }
        let succeeds = [vector.is_ok(), upload.finish().await.is_ok()];
        assert_eq!(succeeds, [parts >= 3 || declines; 2], "{parts} parts");
    }
}
