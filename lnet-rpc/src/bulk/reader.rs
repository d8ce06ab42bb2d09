use std::{
    collections::VecDeque,
    fmt,
    future::{pending, poll_fn},
    pin::pin,
    sync::Arc,
};

use lnet_core::{Buffer, Pool};
use tokio::sync::oneshot;

use super::{
    ChunkQueue, DEPTH, DEPTH_BYTES, Destination, Intake, Pull, Remote, chunk::Offered, relay,
};
use crate::{Error, ErrorKind};

/// Takes a call's bulk in order, from [`Context::reader`](crate::Context::reader).
///
/// It reads up to 8 buffers or 8 MiB ahead, as far as its pool allows, so the network works while
/// the handler does.
pub struct Reader {
    destination: Destination,
    ahead: PendingPull,
    failure: Option<Error>,
    account: Account,
}

/// Where a handler's reader says what it has handed out.
enum Account {
    None,
    /// With the offset of the next part.
    Vector(Arc<Intake>, u64),
    Stream(Arc<Intake>),
}

struct PendingPull {
    pool: Pool,
    /// `None` once nothing follows `current`.
    inlet: Option<ChunkQueue>,
    /// The offer that is being pulled, and how much of it has been asked for.
    current: Option<(Offered, u64)>,
    flying: VecDeque<(Pull, Option<oneshot::Sender<()>>)>,
}

impl Reader {
    pub(crate) fn of_vector(
        destination: Destination,
        remote: Remote,
        intake: Option<Arc<Intake>>,
        pool: &Pool,
    ) -> Self {
        let mut reader = Self::new(destination, None, pool);
        reader.ahead.current = (remote.len() > 0).then_some((Offered { remote, receipt: None }, 0));
        reader.account = intake.map_or(Account::None, |intake| Account::Vector(intake, 0));
        reader
    }

    pub(crate) fn of_upload(destination: Destination, intake: Arc<Intake>, pool: &Pool) -> Self {
        let mut reader = Self::new(destination, intake.lend_stream(), pool);
        match reader.ahead.inlet {
            Some(_) => reader.account = Account::Stream(intake),
            None => reader.failure = Some(invalid("the call's stream already has a reader")),
        }
        reader
    }

    pub(crate) fn of_download(destination: Destination, inlet: ChunkQueue, pool: &Pool) -> Self {
        Self::new(destination, Some(inlet), pool)
    }

    fn new(destination: Destination, inlet: Option<ChunkQueue>, pool: &Pool) -> Self {
        let failure = (pool.buffer_size() == 0).then(|| invalid("the pool's buffers are empty"));
        let ahead =
            PendingPull { pool: pool.clone(), inlet, current: None, flying: VecDeque::new() };
        Self { destination, ahead, failure, account: Account::None }
    }

    /// The next part, or `None` at the end. It waits while the pool is empty, so drop earlier parts.
    ///
    /// Every part of a vector but the last fills its buffer. A stream's parts also end where the
    /// writer's buffers did.
    ///
    /// Cancel-safe: no data is lost.
    pub async fn next(&mut self) -> Result<Option<Buffer>, Error> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let part = self.destination.bound(self.ahead.next(&self.destination)).await;
        let part = part.inspect_err(|error| self.failure = Some(error.clone()))?;
        match (&mut self.account, &part) {
            (Account::Vector(intake, next), Some(part)) => {
                intake.note_taken(*next..*next + part.len() as u64);
                *next += part.len() as u64;
            }
            (Account::Stream(intake), None) => {
                intake.return_stream(None);
                self.account = Account::None;
            }
            _ => {}
        }
        Ok(part)
    }

    /// The pool, if data is on offer and the reader has no buffer for it.
    pub(crate) fn awaited_pool(&self) -> Option<&Pool> {
        let PendingPull { pool, current, flying, .. } = &self.ahead;
        (current.is_some() && flying.is_empty()).then_some(pool)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let PendingPull { inlet, current, flying, .. } = &mut self.ahead;
        let has_lost_nothing = self.failure.is_none() && current.is_none() && flying.is_empty();
        if let (Account::Stream(intake), true) = (&self.account, has_lost_nothing) {
            intake.return_stream(inlet.take());
        }
    }
}

impl PendingPull {
    async fn next(&mut self, destination: &Destination) -> Result<Option<Buffer>, Error> {
        enum Step {
            Offered(Offered),
            Room(Buffer),
            Pulled(Option<Buffer>),
        }
        loop {
            let Self { pool, inlet, current, flying } = self;
            if inlet.is_none() && current.is_none() && flying.is_empty() {
                return Ok(None);
            }
            let bytes: usize = flying.iter().map(|(transfer, _)| transfer.len()).sum();
            let has_room = flying.len() < DEPTH && bytes < DEPTH_BYTES;
            let is_idle = flying.is_empty();
            let start = async {
                match (&current, &mut *inlet) {
                    (Some(_), _) if has_room => {
                        Ok(Step::Room(take(pool, destination, is_idle).await))
                    }
                    (None, Some(inlet)) => inlet.next().await.map(Step::Offered),
                    _ => pending().await,
                }
            };
            let finish = async {
                let Some((transfer, _)) = flying.front_mut() else { return pending().await };
                transfer.finish(destination).await.map(Step::Pulled)
            };
            let step = tokio::select! { biased; step = start => step, step = finish => step };
            match step? {
                Step::Offered(mut offered) => match offered.confirm_if_end() {
                    true => *inlet = None,
                    false => *current = Some((offered, 0)),
                },
                Step::Room(buffer) => self.pull(destination, buffer)?,
                Step::Pulled(part) => {
                    confirm(flying.pop_front().and_then(|(_, receipt)| receipt));
                    return Ok(part);
                }
            }
        }
    }

    fn pull(&mut self, destination: &Destination, buffer: Buffer) -> Result<(), Error> {
        let Some((offered, asked)) = &mut self.current else { return Ok(()) };
        let transfer = Pull::start(destination, offered.remote.clone(), *asked, buffer)?;
        *asked += transfer.len() as u64;
        let whole = self.current.take_if(|(offered, asked)| *asked == offered.remote.len());
        self.flying.push_back((transfer, whole.and_then(|(offered, _)| offered.receipt)));
        Ok(())
    }
}

/// The pool is what holds the reader up only while it `is_idle`, so at other times nobody is told.
async fn take(pool: &Pool, destination: &Destination, is_idle: bool) -> Buffer {
    let relay = destination.call.as_ref().filter(|call| call.is_relay());
    let mut taking =
        pin!(pool.take_leaving(relay.map_or(0, |call| relay::reserve(pool, call.depth))));
    if is_idle {
        return taking.await;
    }
    poll_fn(|context| Pool::watch(|| taking.as_mut().poll(context)).0).await
}

fn confirm(receipt: Option<oneshot::Sender<()>>) {
    receipt.into_iter().for_each(|receipt| _ = receipt.send(()));
}

fn invalid(message: &str) -> Error {
    Error::of(ErrorKind::InvalidInput, message)
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reader(from {})", self.destination.peer)
    }
}
