//! The embedder's own memory, and `Bytes`.

mod common;

use std::{
    fs::File,
    future::IntoFuture,
    os::unix::fs::{FileExt, OpenOptionsExt},
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use common::*;
use lnet_core::*;

/// Memory whose drop can be seen.
struct Watched(Vec<u8>, #[expect(dead_code)] Arc<()>);

impl AsMut<[u8]> for Watched {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

fn watched(len: usize) -> (Watched, Weak<()>) {
    let alive = Arc::new(());
    (Watched(vec![0; len], alive.clone()), Arc::downgrade(&alive))
}

#[test]
fn carving_covers_the_memory_once_and_frees_it_with_the_last_part() {
    let (memory, alive) = watched(10);
    let start = memory.0.as_ptr().addr();
    let mut parts = Buffer::carve(memory, 4);
    let places: Vec<_> =
        parts.iter().map(|part| (part.as_ptr().addr() - start, part.len())).collect();
    assert_eq!(places, [(0, 4), (4, 4), (8, 2)]);
    parts.truncate(1);
    assert!(alive.upgrade().is_some());
    drop(parts);
    assert!(alive.upgrade().is_none());

    assert_eq!(Buffer::from_memory([1, 2, 3])[..], [1, 2, 3]);
    assert!(Buffer::from_memory(Vec::new()).is_empty());
}

#[test]
fn a_pool_in_own_memory_is_aligned_disjoint_and_inside_it() {
    for (len, size) in [(100, 7), (8191, 4096), (40_000, 4096), (40_000, 5000)] {
        let (memory, alive) = watched(len);
        let whole = memory.0.as_ptr_range();
        let pool = Pool::from_memory(memory, size).unwrap();
        let buffers: Vec<_> = std::iter::from_fn(|| pool.try_take()).collect();
        assert_eq!(buffers.len(), pool.capacity());
        drop(pool);
        let mut free = whole.start;
        for buffer in &buffers {
            assert!(buffer.as_ptr() >= free && buffer.len() == size);
            assert!(size < 4096 || buffer.as_ptr().addr() % 4096 == 0);
            free = buffer.as_ptr_range().end;
        }
        assert!(free <= whole.end && alive.upgrade().is_some());
        drop(buffers);
        assert!(alive.upgrade().is_none());
    }
    for size in [0, 101, usize::MAX] {
        let error = Pool::from_memory(vec![0; 100], size).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn pools_suit_direct_io() {
    let path = format!("{}/direct-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let mut options = File::options();
    options.read(true).write(true).create(true).custom_flags(nix::libc::O_DIRECT);
    let file = options.open(&path);
    let _ = std::fs::remove_file(&path);
    let Ok(file) = file else { return eprintln!("skipped: {path} takes no O_DIRECT") };
    let mut written = Pool::from_memory(vec![0; 20_000], 8192).unwrap().try_take().unwrap();
    let mut read = Pool::new(8192, 1).try_take().unwrap();
    fastrand::fill(&mut written);
    file.write_all_at(&written, 0).unwrap();
    file.read_exact_at(&mut read, 0).unwrap();
    assert_eq!(read[..], written[..]);
}

#[tokio::test(start_paused = true)]
async fn own_memory_outlives_a_dropped_or_forgotten_operation() {
    let [a, b] = nodes().await;
    let source = Descriptor::source(Buffer::zeroed(64)).unlimited();
    b.attach(MatchEntry::new(PORTAL, MatchBits(1)), source, Arc::new(|_| {}), 0).unwrap();
    b.add_fault(FaultRule::delay(Duration::from_secs(1)).portals([PORTAL]));
    let get = || {
        let (memory, alive) = watched(64);
        (a.get(id(&b), PORTAL, MatchBits(1), Buffer::from_memory(memory)).into_future(), alive)
    };
    let ((dropped, first), (forgotten, second)) = (get(), get());
    drop(dropped);
    std::mem::forget(forgotten);
    tokio::time::sleep(Duration::from_millis(900)).await;
    assert!(first.upgrade().is_some() && second.upgrade().is_some(), "the replies are yet to come");
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert!(first.upgrade().is_none());
}

#[test]
fn bytes_are_copied_only_when_shared() {
    let unique = Bytes::from(vec![1; 100]).slice(10..);
    let address = unique.as_ptr();
    let back = Bytes::from(SharedBuffer::from(unique));
    assert_eq!((back.as_ptr(), back.len()), (address, 90));

    for shared in [back, Bytes::from_static(b"in a read-only page")] {
        let copy = SharedBuffer::from(shared.clone());
        assert!(copy.as_ptr() != shared.as_ptr() && copy[..] == shared[..]);
    }

    let pool = Pool::new(16, 1);
    let bytes = Bytes::from(pool.try_take().unwrap());
    assert!(pool.try_take().is_none());
    drop(bytes);
    assert!(pool.try_take().is_some());
}

#[test]
fn a_pool_never_shows_earlier_bytes() {
    let mut random = fastrand::Rng::with_seed(1);
    for pool in [Pool::new(300, 1), Pool::from_memory(vec![0xee; 300], 300).unwrap()] {
        for _ in 0..500 {
            let mut back = pool.try_take().unwrap();
            assert_eq!(back[..], [0; 300]);
            back.truncate(random.usize(..=300));
            let mut front = back.split_to(random.usize(..=back.len()));
            match random.u8(..4) {
                0 => front.fill(1),
                1 => back.fill(2),
                2 => {
                    front.unsplit(back);
                    front.fill(3);
                }
                _ => {
                    drop(front);
                    back.freeze().try_into_mut().unwrap().fill(4);
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_peer_wrote_is_cleared_too() {
    let [a, b] = nodes().await;
    let source = Descriptor::source(Buffer::copy_of(b"secret")).truncate();
    b.attach(MatchEntry::new(PORTAL, MatchBits(1)), source, Arc::new(|_| {}), 0).unwrap();
    let pool = Pool::new(64, 1);
    let reply = a.get(id(&b), PORTAL, MatchBits(1), pool.take().await).await;
    assert_eq!(&reply.buffer.unwrap()[..6], b"secret");
    assert_eq!(pool.take().await[..], [0; 64]);
}

#[tokio::test(start_paused = true)]
async fn without_memory_a_buffer_is_refused_or_awaited() {
    for len in [1 << 60, usize::MAX] {
        assert_eq!(Buffer::try_zeroed(len).unwrap_err().kind(), ErrorKind::Exhausted);
        let pool = Pool::new(len, 1);
        assert!(pool.try_take().is_none());
        assert!(tokio::time::timeout(Duration::from_secs(1), pool.take()).await.is_err());
        let [node] = nodes().await;
        assert_eq!(node.register(&pool).unwrap_err().kind(), ErrorKind::Exhausted);
    }
}
