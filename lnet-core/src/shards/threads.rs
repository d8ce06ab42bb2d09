use std::{
    future::Future,
    io,
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use nix::{
    sched::{CpuSet, sched_setaffinity},
    unistd::Pid as OsPid,
};
use parking_lot::Mutex;
use tokio::{runtime, sync::oneshot, task::JoinHandle};

use super::placement::{Placement, Topology, Workers};
use crate::{Error, ErrorKind, address::Interface};

/// Where a connection or a completion queue lives: the caller's runtime, or one worker thread.
#[derive(Clone, Debug)]
pub struct Shard {
    /// Weak, because a handle keeps a runtime's descriptors open after its thread has ended.
    worker: Option<Weak<runtime::Handle>>,
    callers: runtime::Handle,
    busy_poll: bool,
}

impl Shard {
    /// Runs a task on the shard. A descriptor that the task registers with tokio belongs to the
    /// shard too.
    pub fn spawn<F>(&self, task: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        // Boxed, so that tokio's task is compiled once for each output, and not for each caller.
        let task: Pin<Box<dyn Future<Output = F::Output> + Send>> = Box::pin(task);
        let Some(worker) = &self.worker else { return self.callers.spawn(task) };
        let Some(worker) = worker.upgrade() else {
            // As on a runtime that has shut down, the task is dropped and reported as cancelled.
            let cancelled = self.callers.spawn(std::future::pending());
            cancelled.abort();
            return cancelled;
        };
        worker.spawn(task)
    }

    /// Whether tasks should keep trying their socket or queue while traffic is recent, yielding
    /// in between, and not wait for readiness.
    pub fn busy_poll(&self) -> bool {
        self.busy_poll
    }
}

pub(crate) struct Shards {
    shards: Vec<Shard>,
    places: Vec<Placement>,
    topology: Topology,
    /// How many NIs have been given shards.
    nis: AtomicUsize,
    threads: Mutex<Vec<Worker>>,
}

/// The shards that serve one NI.
pub(crate) struct NearShards {
    shards: Vec<Shard>,
    next: AtomicUsize,
}

struct Worker {
    /// Dropping it stops the thread.
    stop: oneshot::Sender<()>,
    /// Closes when the thread's runtime is gone.
    stopped: oneshot::Receiver<()>,
    thread: thread::JoinHandle<()>,
}

impl NearShards {
    pub(crate) fn get(&self, index: usize) -> &Shard {
        &self.shards[index % self.shards.len()]
    }

    /// The same shards, with turns of their own.
    pub(crate) fn again(&self) -> Self {
        Self { shards: self.shards.clone(), next: AtomicUsize::new(0) }
    }

    pub(crate) fn len(&self) -> usize {
        self.shards.len()
    }

    pub(crate) fn next_index(&self) -> usize {
        self.next.fetch_add(1, Relaxed) % self.shards.len()
    }
}

impl Shards {
    pub(crate) async fn start(workers: &Workers, nis: &[&Interface]) -> Result<Self, Error> {
        let busy_poll = workers.busy_poll;
        let topology =
            if workers.threads() > 0 { Topology::of_this_process() } else { Topology::default() };
        let mut places = topology.places(workers, nis.iter().copied());
        let (mut shards, mut threads) = (Vec::new(), Vec::new());
        for (index, place) in places.iter().enumerate() {
            tracing::debug!(index, ?place, "starting a worker");
            let (runtime, worker) = Worker::start(index, place.cpus.clone()).await?;
            shards.push(Shard {
                worker: Some(runtime),
                callers: runtime::Handle::current(),
                busy_poll,
            });
            threads.push(worker);
        }
        if shards.is_empty() {
            shards.push(Shard { worker: None, callers: runtime::Handle::current(), busy_poll });
            places.push(Placement::default());
        }
        Ok(Self {
            shards,
            places,
            topology,
            nis: AtomicUsize::new(0),
            threads: Mutex::new(threads),
        })
    }

    /// Each NI starts one further round, so that the rails to one peer get different shards.
    pub(crate) fn near(&self, ni: &Interface) -> NearShards {
        let near = self.topology.near(&self.places, ni).into_iter();
        let shards = near.map(|index| self.shards[index].clone()).collect();
        NearShards { shards, next: AtomicUsize::new(self.nis.fetch_add(1, Relaxed)) }
    }

    /// Tells the threads to stop, and does not wait for them.
    pub(crate) fn abandon(&self) {
        self.threads.lock().clear();
    }

    pub(crate) async fn stop(&self) {
        let threads = std::mem::take(&mut *self.threads.lock());
        for Worker { stop, stopped, thread } in threads {
            drop(stop);
            let _ = stopped.await;
            // The thread has nothing left to do but return.
            let _ = thread.join();
        }
    }
}

impl Worker {
    async fn start(index: usize, cpus: Vec<usize>) -> Result<(Weak<runtime::Handle>, Self), Error> {
        let (stop, stop_requested) = oneshot::channel();
        let (running, stopped) = oneshot::channel::<()>();
        let (report, started) = oneshot::channel();
        let thread = thread::Builder::new()
            .name(format!("lnet-{index}"))
            .spawn(move || {
                let _running = running;
                match pinned_runtime(&cpus) {
                    Ok(runtime) => {
                        let handle = Arc::new(runtime.handle().clone());
                        drop(report.send(Ok(Arc::downgrade(&handle))));
                        let _ = runtime.block_on(stop_requested);
                    }
                    Err(error) => drop(report.send(Err(error))),
                }
            })
            .map_err(cannot_start)?;
        let runtime = started.await.map_err(|_| Error::shut_down())??;
        Ok((runtime, Self { stop, stopped, thread }))
    }
}

fn pinned_runtime(cpus: &[usize]) -> Result<runtime::Runtime, Error> {
    if let Some(cpu) = cpus.first() {
        let mut set = CpuSet::new();
        let listed = cpus.iter().try_for_each(|&cpu| set.set(cpu));
        listed.and_then(|()| sched_setaffinity(OsPid::from_raw(0), &set)).map_err(|_| {
            Error::new(ErrorKind::Config, format!("a worker may not run on CPU {cpu}"))
                .with_fix("list only CPUs that `taskset -cp $$` shows in worker_cpus")
        })?;
    }
    runtime::Builder::new_current_thread().enable_io().enable_time().build().map_err(cannot_start)
}

fn cannot_start(error: io::Error) -> Error {
    Error::new(ErrorKind::Exhausted, format!("cannot start a worker thread: {error}"))
        .with_fix("use fewer workers, or raise `ulimit -u` and `ulimit -n`")
}
