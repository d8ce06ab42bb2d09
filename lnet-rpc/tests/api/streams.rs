use lnet_core::Pool;
use lnet_rpc::ErrorKind;
use tokio::{sync::mpsc, time::sleep};

use super::*;

request!(Store(Duration) -> Vec<u8>);
request!(Fetch(usize) -> usize);

/// Answers with every thousandth byte.
async fn store(Store(delay): Store, context: Context) -> Result<Vec<u8>, Error> {
    sleep(delay).await;
    let (mut reader, mut all) = (context.reader(&Pool::new(300_000, 4)), Vec::new());
    while let Some(part) = reader.next().await? {
        all.extend_from_slice(&part);
    }
    Ok(all.into_iter().step_by(1000).collect())
}

async fn fetch(Fetch(len): Fetch, context: Context) -> Result<usize, Error> {
    let mut writer = context.writer();
    for part in parts(len) {
        writer.write(part).await?;
    }
    writer.finish().await.map(|()| len)
}

/// [`noise`], in parts of many sizes.
fn parts(len: usize) -> impl Iterator<Item = Buffer> {
    let (mut rest, mut sizes) = (noise(len), [1, 0, 70_000, 9, 2 * MIB].into_iter().cycle());
    std::iter::from_fn(move || {
        let size = sizes.next()?.min(rest.len());
        (!rest.is_empty()).then(|| rest.split_to(size))
    })
}

pub(super) fn serve(builder: Builder) -> Builder {
    builder.handle(store).handle(fetch)
}

pub(super) async fn check_streams(pair: &Pair, len: usize) {
    let (data, hour) = (noise(len), ms(3_600_000));
    let mut upload = pair.call(&Store(ms(0))).timeout(hour).upload().await.unwrap();
    for part in parts(len) {
        upload.write(part).await.unwrap();
    }
    assert!(upload.finish().await.unwrap().iter().eq(data.iter().step_by(1000)));

    let pool = Pool::new(MIB, 3);
    let mut download = pair.call(&Fetch(len)).timeout(hour).download(&pool).await.unwrap();
    let mut all = Vec::new();
    while let Some(part) = download.next().await.unwrap() {
        all.extend_from_slice(&part);
    }
    assert_eq!(download.finish().await.unwrap(), len);
    assert!(all == data[..]);
}

#[tokio::test(start_paused = true)]
async fn streams_of_any_size_go_both_ways() {
    let pair = Pair::with(serve(Endpoint::builder()), Endpoint::builder().window(1)).await;
    for len in [0, 1, 12 * MIB + 1] {
        check_streams(&pair, len).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_holds_the_writer_back() {
    let pair = Pair::new(serve(Endpoint::builder())).await;
    let mut upload = pair.call(&Store(ms(10_000))).upload().await.unwrap();
    let mut written = 0;
    while let Ok(result) = tokio::time::timeout(ms(100), upload.write(noise(1000))).await {
        written += result.map(|()| 1).unwrap();
    }
    assert_eq!(written, 8);
    assert_eq!(upload.finish().await.unwrap().len(), 8);
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_is_dropped_is_not_taken_for_whole() {
    request!(Drain() -> ());
    let (report, mut reports) = mpsc::unbounded_channel();
    let drain = async |report: mpsc::UnboundedSender<_>, Drain(), context: Context| {
        let mut reader = context.reader(&Pool::new(8, 1));
        loop {
            let part = reader.next().await.map(|part| part.map(|part| part.len()));
            report.send(part.clone().map_err(|error| error.kind())).unwrap();
            part?;
        }
    };
    let pair = Pair::new(Endpoint::builder().handle_with(report, drain)).await;
    let mut upload = pair.call(&Drain()).upload().await.unwrap();
    upload.write(noise(5)).await.unwrap();
    assert_eq!(reports.recv().await, Some(Ok(Some(5))));
    drop(upload);
    assert_eq!(reports.recv().await, Some(Err(ErrorKind::Cancelled)));
}

#[tokio::test(start_paused = true)]
async fn a_stream_fails_with_its_handlers_error() {
    request!(Full() -> ());
    request!(Careless() -> ());
    let full = async |Full(), context: Context| {
        context.reader(&Pool::new(8, 1)).next().await?;
        sleep(ms(10)).await;
        Err(Error::new("the disk is full").with_code(28))
    };
    let careless = async |Careless(), context: Context| context.writer().write(noise(5)).await;
    let pair = Pair::new(Endpoint::builder().handle(full).handle(careless)).await;

    let mut upload = pair.call(&Full()).upload().await.unwrap();
    let error = loop {
        if let Err(error) = upload.write(noise(8)).await {
            break error;
        }
    };
    assert_eq!(error.code(), Some(28));
    assert_eq!(upload.finish().await.unwrap_err().code(), Some(28));

    let mut download = pair.call(&Careless()).download(&Pool::new(8, 1)).await.unwrap();
    let error = loop {
        match download.next().await {
            Ok(part) => assert!(part.is_some(), "a part passed for the whole"),
            Err(error) => break error,
        }
    };
    assert!(error.to_string().contains("before its writer had finished"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn finishing_a_download_early_stops_its_writer() {
    let pair = Pair::new(serve(Endpoint::builder())).await;
    let mut download = pair.call(&Fetch(9 * MIB)).download(&Pool::new(MIB, 2)).await.unwrap();
    download.next().await.unwrap().unwrap();
    assert!(download.finish().await.unwrap_err().to_string().contains("has stopped"));
}
