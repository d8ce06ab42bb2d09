use std::{
    future::Future,
    io,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use nix::{
    sched::{CpuSet, sched_setaffinity},
    unistd::Pid as OsPid,
};
use parking_lot::Mutex;
use tokio::{runtime, sync::oneshot, task::JoinHandle};

use crate::{Error, ErrorKind};

/// Where a connection or a completion queue lives: the caller's runtime, or one worker thread.
#[derive(Clone, Debug)]
pub struct Shard {
    runtime: runtime::Handle,
    busy_poll: bool,
}

impl Shard {
    /// Runs a task on the shard. A descriptor that the task registers with tokio belongs to the
    /// shard too.
    pub fn spawn<F>(&self, task: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.runtime.spawn(task)
    }

    /// Whether tasks should keep trying their socket or queue while traffic is recent, yielding
    /// in between, and not wait for readiness.
    pub fn busy_poll(&self) -> bool {
        self.busy_poll
    }
}

/// How a node wants its shards.
#[derive(Clone, Debug, Default)]
pub(crate) struct Workers {
    pub(crate) count: usize,
    pub(crate) cpus: Vec<usize>,
    pub(crate) busy_poll: bool,
}

pub(crate) struct Shards {
    shards: Vec<Shard>,
    next: AtomicUsize,
    threads: Mutex<Vec<Worker>>,
}

struct Worker {
    /// Dropping it stops the thread.
    stop: oneshot::Sender<()>,
    /// Closes when the thread's runtime is gone.
    stopped: oneshot::Receiver<()>,
    thread: thread::JoinHandle<()>,
}

impl Shards {
    pub(crate) async fn start(workers: &Workers) -> Result<Self, Error> {
        let Workers { count, ref cpus, busy_poll } = *workers;
        // Spinning would starve the caller's own tasks, so it always gets a thread.
        let count = if count > 0 { count } else { cpus.len().max(busy_poll.into()) };
        let (mut shards, mut threads) = (Vec::new(), Vec::new());
        for index in 0..count {
            let cpu = (!cpus.is_empty()).then(|| cpus[index % cpus.len()]);
            let (runtime, worker) = Worker::start(index, cpu).await?;
            shards.push(Shard { runtime, busy_poll });
            threads.push(worker);
        }
        if shards.is_empty() {
            shards.push(Shard { runtime: runtime::Handle::current(), busy_poll });
        }
        Ok(Self { shards, next: AtomicUsize::new(0), threads: Mutex::new(threads) })
    }

    pub(crate) fn get(&self, index: usize) -> &Shard {
        &self.shards[index % self.shards.len()]
    }

    pub(crate) fn len(&self) -> usize {
        self.shards.len()
    }

    pub(crate) fn next_index(&self) -> usize {
        self.next.fetch_add(1, Relaxed) % self.shards.len()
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
    async fn start(index: usize, cpu: Option<usize>) -> Result<(runtime::Handle, Self), Error> {
        let (stop, stop_requested) = oneshot::channel();
        let (running, stopped) = oneshot::channel::<()>();
        let (report, started) = oneshot::channel();
        let thread = thread::Builder::new()
            .name(format!("lnet-{index}"))
            .spawn(move || {
                let _running = running;
                match pinned_runtime(cpu) {
                    Ok(runtime) => {
                        drop(report.send(Ok(runtime.handle().clone())));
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

fn pinned_runtime(cpu: Option<usize>) -> Result<runtime::Runtime, Error> {
    if let Some(cpu) = cpu {
        let mut set = CpuSet::new();
        set.set(cpu).and_then(|()| sched_setaffinity(OsPid::from_raw(0), &set)).map_err(|_| {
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
