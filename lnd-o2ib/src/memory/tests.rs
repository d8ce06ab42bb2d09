use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Wake, Waker};

use super::budget::{Budget, Role, Waiter};
use super::cache::{Entry, Lease};

const MIB: usize = 1 << 20;

#[test]
fn a_buffer_is_registered_once() {
    let host = Host::new(8 * MIB, 8 * MIB);
    let buffer = host.buffer();
    for role in [Role::Sink, Role::Source, Role::Sink] {
        assert!(host.lease(&buffer, role).is_some());
    }
    assert_eq!(host.registrations.load(SeqCst), 1);
    drop(buffer);
    assert_eq!(host.pinned.load(SeqCst), 0);
}

#[test]
fn idle_registrations_make_way() {
    let host = Host::new(4 * MIB, 4 * MIB);
    let buffers: Vec<_> = (0..20).map(|_| host.buffer()).collect();
    let _busy = host.lease(&buffers[0], Role::Sink).unwrap();
    for buffer in &buffers {
        assert!(host.lease(buffer, Role::Source).is_some());
    }
    assert_eq!(host.registrations.load(SeqCst), 20, "the busy one was kept");
}

#[test]
fn each_role_leaves_room_for_the_other() {
    for (greedy, other) in [(Role::Sink, Role::Source), (Role::Source, Role::Sink)] {
        let host = Host::new(4 * MIB, 4 * MIB);
        let held = host.fill(greedy);
        assert_eq!(held.len(), 3);
        assert!(host.lease(&host.buffer(), other).is_some());
    }
}

#[test]
fn rings_wait_for_transfers_but_never_take_their_last_room() {
    let host = Host::new(4 * MIB, 4 * MIB);
    let mut sinks = host.fill(Role::Sink);
    let mut rings = host.budget.reserve(MIB / 2).unwrap();
    assert!(!rings.try_grant(), "that would leave no room for a source");
    assert!(host.lease(&host.buffer(), Role::Source).is_some());
    sinks.pop();
    assert!(host.lease(&host.buffer(), Role::Sink).is_none(), "the rings came first");
    assert!(rings.try_grant());
    assert!(host.budget.reserve(2 * MIB).is_none());
    drop(rings);
    assert_eq!(host.budget.capacity(), Some(4 * MIB));
}

#[test]
fn a_connection_that_holds_memory_leaves_room_for_another() {
    let host = Host::new(4 * MIB, 4 * MIB);
    let waiter = || Waiter::new(host.budget.clone(), Waker::noop().clone());
    let (mut greedy, mut other) = (waiter(), waiter());
    let mut held = vec![host.lease(&host.buffer(), Role::Sink)];
    while greedy.may_add(Role::Sink, MIB) {
        held.push(host.lease(&host.buffer(), Role::Sink));
    }
    assert!(!greedy.may_add(Role::Sink, 0), "a smaller transfer must not overtake");
    let mut ask = || other.in_turn(Role::Sink, || host.lease(&host.buffer(), Role::Sink));
    let last = ask();
    assert!(held.len() == 2 && last.is_some() && !greedy.is_envied());
    assert!(ask().is_none() && greedy.is_envied() && !other.is_envied());
}

#[test]
fn the_budget_learns_of_memory_that_others_pinned() {
    let host = Host::new(8 * MIB, 3 * MIB);
    let buffers: Vec<_> = (0..10).map(|_| host.buffer()).collect();
    for buffer in &buffers {
        assert!(host.lease(buffer, Role::Sink).is_some());
    }
    assert_eq!(host.budget.capacity(), Some(3 * MIB));
}

#[test]
fn a_registration_that_can_never_succeed_fails() {
    let host = Host::new(8 * MIB, 0);
    assert!(host.buffer().lease(Role::Sink, || host.register(), || ()).is_err());
}

#[test]
fn waiters_are_served_in_order() {
    let host = Host::new(2 * MIB, 2 * MIB);
    let wakes = [(); 2].map(|()| Arc::new(Wakes::default()));
    let [mut first, mut second] =
        wakes.clone().map(|wakes| Waiter::new(host.budget.clone(), Waker::from(wakes)));
    let attempt = || host.lease(&host.buffer(), Role::Sink);

    let held = second.in_turn(Role::Sink, attempt).unwrap();
    assert!(first.in_turn(Role::Sink, attempt).is_none());
    wakes[0].0.store(0, SeqCst);
    drop(held);
    assert!(wakes[0].0.load(SeqCst) > 0);
    assert!(second.in_turn(Role::Sink, attempt).is_none(), "it is not its turn");

    wakes[1].0.store(0, SeqCst);
    // The first has lost interest: a whole round passes without its asking.
    first.settle();
    first.settle();
    assert!(wakes[1].0.load(SeqCst) > 0);
    second.settle();
    assert!(second.in_turn(Role::Sink, attempt).is_some());
}

#[test]
fn threads_that_wait_their_turn_all_finish_within_the_limit() {
    struct Unpark(std::thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let host = Host::new(3 * MIB, 3 * MIB);
    let buffers: Vec<_> = (0..8).map(|_| host.buffer()).collect();
    std::thread::scope(|scope| {
        for seed in 0..6 {
            let (host, buffers) = (&host, &buffers);
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
                let mut waiter = Waiter::new(host.budget.clone(), waker);
                for _ in 0..2000 {
                    let role = [Role::Sink, Role::Source][random.usize(..2)];
                    let buffer = &buffers[random.usize(..buffers.len())];
                    while waiter
                        .in_turn(role, || {
                            host.lease(buffer, role).inspect(|_| std::thread::yield_now())
                        })
                        .is_none()
                    {
                        waiter.settle();
                        std::thread::park();
                    }
                }
            });
        }
    });
    assert_eq!(host.budget.capacity(), Some(3 * MIB), "the kernel never had to refuse");
}

/// A budget, and a kernel that enforces a limit of its own.
struct Host {
    budget: Arc<Budget>,
    enforced: usize,
    pinned: Arc<AtomicUsize>,
    registrations: AtomicUsize,
}

struct Pinned(Arc<AtomicUsize>);

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Host {
    fn new(limit: usize, enforced: usize) -> Self {
        Self {
            budget: Budget::new(limit, MIB),
            enforced,
            pinned: Arc::default(),
            registrations: AtomicUsize::new(0),
        }
    }

    fn buffer(&self) -> Arc<Entry<Pinned>> {
        Entry::new(self.budget.clone(), MIB, false)
    }

    fn register(&self) -> io::Result<Pinned> {
        let total = self.pinned.fetch_add(MIB, SeqCst) + MIB;
        let pinned = Pinned(self.pinned.clone());
        if total > self.enforced {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        self.registrations.fetch_add(1, SeqCst);
        Ok(pinned)
    }

    fn lease(&self, buffer: &Arc<Entry<Pinned>>, role: Role) -> Option<Lease<Pinned>> {
        buffer.lease(role, || self.register(), || ()).unwrap()
    }

    fn fill(&self, role: Role) -> Vec<Lease<Pinned>> {
        std::iter::from_fn(|| self.lease(&self.buffer(), role)).collect()
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.0.fetch_sub(MIB, SeqCst);
    }
}

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

impl Waiter {
    fn in_turn<R>(&mut self, role: Role, attempt: impl FnOnce() -> Option<R>) -> Option<R> {
        let result = self.has_turn(role).then(attempt).flatten();
        if result.is_some() {
            self.handle_success(role)
        } else {
            self.handle_shortage(role)
        }
        result
    }
}
