//! Calls that handlers make.

use std::io;

use lnet_core::Pool;
use lnet_rpc::ErrorKind;
use tokio::time::{Instant, sleep};

use super::*;

/// Three servers, and a client.
async fn ring(builder: impl Fn() -> Builder) -> (Cluster, Vec<Endpoint>, Endpoint) {
    let (cluster, mut servers) = (Cluster::new(), Vec::new());
    for host in 1..=3 {
        let node = cluster.node(&format!("10.0.0.{host}@tcp")).await;
        servers.push(builder().start(&node).await.unwrap());
    }
    let client = Endpoint::builder().start(&cluster.client("10.0.0.9@tcp").await).await.unwrap();
    (cluster, servers, client)
}

/// The head of the chain that starts at server `first`, and the rest of it from its end.
fn chain(servers: &[Endpoint], first: usize) -> (ProcessId, Vec<ProcessId>) {
    let at = |step: usize| servers[(first + step) % 3].address();
    (at(0), vec![at(2), at(1)])
}

#[tokio::test(start_paused = true)]
async fn servers_that_forward_to_each_other_finish_every_call_within_their_limits() {
    request!(Write(Vec<ProcessId>) -> ());
    // How many handlers run, and the most that did.
    let running = Arc::new(Mutex::new((0, 0)));
    let write =
        async |running: Arc<Mutex<(i32, i32)>>, Write(mut rest): Write, context: Context| {
            let count = |change| {
                let (now, most) = &mut *running.lock().unwrap();
                *now += change;
                *most = (*now).max(*most);
            };
            count(1);
            sleep(ms(200)).await;
            if let Some(next) = rest.pop() {
                context.endpoint().call(next, &Write(rest)).await?;
            }
            count(-1);
            Ok(())
        };
    let (_cluster, servers, client) =
        ring(|| Endpoint::builder().handle_with(running.clone(), write)).await;
    let start = |index| {
        let (head, rest) = chain(&servers, index);
        spawn(client.call(head, &Write(rest)).timeout(ms(10_000)))
    };
    for call in (0..6000).map(start).collect::<Vec<_>>() {
        call.await.unwrap().unwrap();
    }
    assert!(running.lock().unwrap().1 <= 3 * 3 * 288);
}

request!(Store(Vec<ProcessId>) -> Vec<u32>);

/// Answers with the checksum of what each server of the chain has seen.
async fn store(pool: Pool, Store(mut rest): Store, context: Context) -> Result<Vec<u32>, Error> {
    let next = rest.pop().map(|server| context.endpoint().call(server, &Store(rest)));
    let (mut relay, mut checksum) = (context.relay(&pool, next).await?, 0);
    while let Some(part) = relay.next().await? {
        checksum = crc32c::crc32c_append(checksum, &part);
        sleep(ms(1)).await;
    }
    Ok([vec![checksum], relay.finish().await?.concat()].concat())
}

#[tokio::test(start_paused = true)]
async fn crossing_relays_finish_with_the_least_pool() {
    let (_cluster, servers, client) =
        ring(|| Endpoint::builder().handle_with(Pool::new(4096, 4), store)).await;
    let start = |index| {
        let ((head, rest), data) = (chain(&servers, index), noise(index * 1001));
        let checksum = crc32c::crc32c(&data);
        let call = client.call(head, &Store(rest)).send([data]);
        (checksum, spawn(if index % 2 == 0 { call.checksums() } else { call }))
    };
    for (checksum, call) in (0..96).map(start).collect::<Vec<_>>() {
        assert_eq!(call.await.unwrap().unwrap(), [checksum; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_too_small_to_relay_is_refused_with_the_size_that_it_needs() {
    let (_cluster, servers, client) =
        ring(|| Endpoint::builder().handle_with(Pool::new(4096, 3), store)).await;
    let (head, rest) = chain(&servers, 0);
    let error = client.call(head, &Store(rest)).send([noise(100_000)]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("needs a pool of 4 buffers"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_timeout_names_what_the_call_waited_for() {
    request!(Take() -> ());
    let pool = Pool::new(4096, 1);
    let take = async |pool: Pool, Take(), _| {
        pool.take().await;
        Ok(())
    };
    let server = Endpoint::builder().limit::<Work>(1).handle_with(pool.clone(), take);
    let pair = Pair::with(server, Endpoint::builder().window(4)).await;
    let _taken = pool.take().await;
    let says = |result: Result<(), Error>, words| {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(words) && !message.contains("allow more time"), "{message}");
    };
    says(pair.call(&Take()).timeout(ms(3000)).await, "pool");

    let mut running = vec![spawn(pair.work(1, 20_000))];
    sleep(ms(1)).await;
    says(pair.work(2, 0).timeout(ms(3000)).await.map(drop), "concurrency");

    running.extend((3..6).map(|id| spawn(pair.work(id, 0))));
    sleep(ms(1)).await;
    says(pair.work(6, 0).timeout(ms(100)).await.map(drop), "window");
}

request!(Outer(ProcessId, bool) -> u64);
request!(Inner() -> ());

/// Each inner request's trace, the time that it had, and when it was cancelled.
type Seen = Arc<Mutex<Vec<(u64, Duration, Instant)>>>;

fn nesting(seen: &Seen) -> Builder {
    let outer = async |Outer(next, is_detached): Outer, context: Context| {
        let call = context.endpoint().call(next, &Inner());
        if is_detached {
            spawn(call.detached().timeout(ms(7000)));
            sleep(ms(1)).await;
        } else {
            call.await?;
        }
        Ok(context.trace())
    };
    let inner = async |seen: Seen, Inner(), context: Context| {
        let remaining = context.remaining();
        let reason = context.cancelled().await;
        seen.lock().unwrap().push((context.trace(), remaining, Instant::now()));
        Err(reason)
    };
    Endpoint::builder().handle(outer).handle_with(seen.clone(), inner)
}

#[tokio::test(start_paused = true)]
async fn a_nested_call_has_its_requests_deadline_and_cancellation() {
    let seen = Seen::default();
    let (_cluster, servers, client) = ring(|| nesting(&seen)).await;
    let call = || client.call(servers[0].address(), &Outer(servers[1].address(), false));
    assert_eq!(call().timeout(ms(300)).await.unwrap_err().kind(), ErrorKind::TimedOut);
    sleep(ms(10)).await;
    assert!((ms(290)..=ms(300)).contains(&seen.lock().unwrap()[0].1));

    let start = Instant::now();
    assert!(tokio::time::timeout(ms(100), call()).await.is_err());
    sleep(ms(10)).await;
    assert!(seen.lock().unwrap()[1].2 - start < ms(110));
}

#[tokio::test(start_paused = true)]
async fn a_detached_call_outlasts_its_request_and_keeps_its_trace() {
    let seen = Seen::default();
    let (_cluster, servers, client) = ring(|| nesting(&seen)).await;
    let (start, request) = (Instant::now(), Outer(servers[1].address(), true));
    let trace = client.call(servers[0].address(), &request).timeout(ms(300)).await.unwrap();
    sleep(ms(8000)).await;
    let (inner_trace, _, ended) = seen.lock().unwrap()[0];
    assert_eq!((inner_trace, (ended - start).as_secs()), (trace, 7));
}

#[tokio::test(start_paused = true)]
async fn a_forwarded_error_keeps_its_kind_and_its_errno() {
    request!(Forward(ProcessId, bool) -> ());
    request!(Full() -> ());
    request!(Unserved() -> ());
    let forward = async |Forward(next, is_served): Forward, context: Context| {
        // As through a file system's own layers, which know only `io::Error`.
        let result: io::Result<()> = match is_served {
            true => context.endpoint().call(next, &Full()).await.map_err(Into::into),
            false => context.endpoint().call(next, &Unserved()).await.map_err(Into::into),
        };
        Ok(result?)
    };
    let full = async |Full(), _| Err(io::Error::from_raw_os_error(28).into());
    let (_cluster, servers, client) =
        ring(|| Endpoint::builder().handle(forward).handle(full)).await;
    let call =
        |is_served| client.call(servers[0].address(), &Forward(servers[1].address(), is_served));

    let error = call(false).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::UnknownRequest, true));
    let error = io::Error::from(call(true).await.unwrap_err());
    assert_eq!((error.raw_os_error(), error.kind()), (Some(28), io::ErrorKind::StorageFull));
}

#[tokio::test(start_paused = true)]
async fn a_streams_write_gives_the_handlers_own_error() {
    request!(Append() -> ());
    let append = async |Append(), context: Context| {
        context.reader(&Pool::new(4096, 2)).next().await?;
        Err(Error::new("the disk is full").with_code(28))
    };
    let pair = Pair::new(Endpoint::builder().handle(append)).await;
    let mut upload = pair.call(&Append()).upload().await.unwrap();
    let error = loop {
        if let Err(error) = upload.write(noise(4096)).await {
            break error;
        }
    };
    assert_eq!((error.kind(), error.code()), (ErrorKind::Handler, Some(28)));
    assert_eq!(error.to_string(), "the disk is full");
}
