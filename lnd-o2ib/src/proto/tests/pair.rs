//! Two sessions joined by imitation queue pairs, which panic where hardware would fail.

use std::collections::{HashMap, VecDeque};
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::proto::credits::receive_buffers;
use crate::proto::send_queue::{Outcome, SendQueue, Transfer};
use crate::proto::session::{Config, Delivery, Method, Session, TimedOut, Violation};
use crate::proto::wire::*;

pub(super) const TIMEOUT: Duration = Duration::from_secs(50);
pub(super) const KEEPALIVE: Duration = Duration::from_secs(100);
/// Added to a job's id for its other end.
pub(super) const TARGET: u32 = 1 << 31;

pub(super) struct Pair {
    pub(super) sides: [Side; 2],
    pub(super) now: Instant,
}

pub(super) struct Side {
    pub(super) session: Session<Job>,
    pub(super) send_queue: Fake,
    config: Config,
    /// Messages that occupy receive buffers.
    inbox: VecDeque<Vec<u8>>,
}

/// A transfer. Its header tells the other side what to match it with.
#[derive(Debug, Default)]
pub(super) struct Job {
    pub(super) id: u32,
    pub(super) length: u32,
    /// How many bytes the target has room for, or offers. `None` matches nothing.
    pub(super) matched: Option<u32>,
    pub(super) deadline: Option<Instant>,
    /// The payload, or what has been written into the sink.
    pub(super) data: Vec<u8>,
    key: Option<u32>,
    leased: bool,
}

pub(super) struct Fake {
    pub(super) send_slots: usize,
    /// How many more sinks and sources there is memory for.
    pub(super) sinks: usize,
    pub(super) sources: usize,
    pub(super) registration_fails: bool,
    /// The size of the fragments that sinks are described in.
    pub(super) fragment: u32,
    pub(super) finished: HashMap<u32, (Outcome<()>, Vec<u8>)>,
    /// The type of every message that was sent.
    pub(super) sent: Vec<u8>,
    queue: VecDeque<Work>,
    windows: HashMap<u32, Vec<u8>>,
}

enum Work {
    Send(Vec<u8>),
    Write { key: u32, address: u64, data: Vec<u8> },
    Finish(Job, Outcome<()>),
}

impl Job {
    pub(super) fn new(id: u32, length: u32, matched: Option<u32>) -> Self {
        Self { id, length, matched, data: pattern(id, length), ..Self::default() }
    }
}

pub(super) fn pattern(id: u32, length: u32) -> Vec<u8> {
    (0..length).map(|at| ((id & !TARGET) * 31 + at % 251) as u8).collect()
}

impl Pair {
    pub(super) fn new(depth: u8, high_water: [u8; 2]) -> Self {
        let now = Instant::now();
        let sides = [0, 1].map(|index: u64| {
            let [local, peer] = [index, 1 - index].map(|nid| Endpoint { nid, stamp: 100 + nid });
            let config = Config {
                local,
                peer,
                depth,
                high_water: high_water[index as usize],
                timeout: TIMEOUT,
                keepalive: KEEPALIVE,
            };
            let send_queue = Fake {
                send_slots: 1000,
                sinks: 1000,
                sources: 1000,
                registration_fails: false,
                fragment: u32::MAX,
                finished: HashMap::new(),
                sent: Vec::new(),
                queue: VecDeque::new(),
                windows: HashMap::new(),
            };
            Side { session: Session::new(config, now), send_queue, config, inbox: VecDeque::new() }
        });
        Self { sides, now }
    }

    /// `None` sends an immediate message.
    pub(super) fn start(&mut self, side: usize, method: Option<Method>, job: Job) {
        self.now += Duration::from_micros(1);
        let Side { session, send_queue, .. } = &mut self.sides[side];
        match method {
            Some(method) => session.send_request(method, job, self.now),
            None => session.send_immediate(job, self.now),
        }
        session.transmit(send_queue, self.now);
    }

    /// Steps both sides until neither can move.
    pub(super) fn settle(&mut self) {
        while self.step_device(0) | self.step_device(1) | self.step_host(0) | self.step_host(1) {}
    }

    /// Does one work request of a side's send queue.
    pub(super) fn step_device(&mut self, side: usize) -> bool {
        let [this, other] = self.sides.get_disjoint_mut([side, 1 - side]).unwrap();
        match this.send_queue.queue.pop_front() {
            None => return false,
            Some(Work::Send(bytes)) => {
                // NOOPs cost no credit, so only retries protect them from a host that sleeps.
                let is_noop = |bytes: &Vec<u8>| bytes[6] == 0xd0;
                let counted =
                    other.inbox.iter().chain([&bytes]).filter(|bytes| !is_noop(bytes)).count();
                assert!(counted <= receive_buffers(other.config.depth) - 2, "no receive buffer");
                other.inbox.push_back(bytes);
            }
            Some(Work::Write { key, address, data }) => {
                let window =
                    other.send_queue.windows.get_mut(&key).expect("a write without a window");
                window[address as usize..][..data.len()].copy_from_slice(&data);
            }
            Some(Work::Finish(job, outcome)) => this.send_queue.hand_back(job, outcome),
        }
        this.session.transmit(&mut this.send_queue, self.now);
        true
    }

    /// Handles one of the messages that a side has received.
    pub(super) fn step_host(&mut self, side: usize) -> bool {
        let Some(bytes) = self.sides[side].inbox.pop_front() else { return false };
        self.sides[side].handle(Message::decode(&bytes).unwrap(), self.now).unwrap();
        true
    }

    /// Gives a side a message that its peer never sent.
    pub(super) fn forge(
        &mut self,
        side: usize,
        credits: u8,
        body: Body<'_>,
    ) -> Result<(), Violation> {
        let Config { local, peer, .. } = self.sides[side].config;
        self.sides[side].handle(Message { credits, from: peer, to: local, body }, self.now)
    }

    /// Moves the clock to a side's alarm.
    pub(super) fn ring(&mut self, side: usize) -> Result<(), TimedOut> {
        let Side { session, send_queue, .. } = &mut self.sides[side];
        self.now = session.alarm();
        session.handle_timeout(send_queue, self.now)?;
        session.transmit(send_queue, self.now);
        Ok(())
    }

    pub(super) fn outcome(&self, side: usize, id: u32) -> Option<&Outcome<()>> {
        self.sides[side].send_queue.finished.get(&id).map(|(outcome, _)| outcome)
    }

    /// Every send credit of `side` is somewhere: with it, on its way, or held or owed by the peer.
    pub(super) fn check_credits(&self, side: usize) {
        let (this, other) = (&self.sides[side], &self.sides[1 - side]);
        let spent = this
            .send_queue
            .unsent()
            .chain(&other.inbox)
            .filter(|bytes| matches!(bytes[6], 0xd1 | 0xd2 | 0xd6))
            .count();
        let returning: usize =
            other.send_queue.unsent().chain(&this.inbox).map(|bytes| usize::from(bytes[7])).sum();
        let (ours, theirs) = (&this.session.credits, &other.session.credits);
        assert_eq!(usize::from(ours.send) + spent + returning, usize::from(theirs.lent));
        assert!(usize::from(theirs.lent) + usize::from(theirs.owed) <= this.config.depth.into());
    }
}

impl Side {
    pub(super) fn handle(&mut self, message: Message<'_>, now: Instant) -> Result<(), Violation> {
        let target = |header: &LnetHeader| {
            let [id, length, matched] =
                [0, 4, 8].map(|at| u32::from_le_bytes(header[at..at + 4].try_into().unwrap()));
            (matched != u32::MAX).then(|| Job::new(id | TARGET, length.min(matched), None))
        };
        match self.session.handle_message(message, &mut self.send_queue, now)? {
            None => {}
            Some(Delivery::Immediate(header, payload)) => {
                if let Some(job) = target(header) {
                    self.send_queue.hand_back(
                        Job { data: payload.to_vec(), ..job },
                        Outcome::Filled(payload.len()),
                    );
                }
            }
            Some(Delivery::Put(header, cookie)) => {
                self.session.answer_put(cookie, target(header).filter(|job| job.length > 0), now)
            }
            Some(Delivery::Get(header, cookie, sink)) => {
                self.session.answer_get(cookie, sink, target(header), now)
            }
        }
        self.session.transmit(&mut self.send_queue, now);
        Ok(())
    }
}

impl Fake {
    /// What destroying the queue pair does.
    pub(super) fn flush(&mut self) {
        while let Some(work) = self.queue.pop_front() {
            if let Work::Finish(job, outcome) = work {
                self.hand_back(job, outcome);
            }
        }
        assert!(self.windows.is_empty(), "a sink is still exposed");
    }

    fn unsent(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.queue
            .iter()
            .filter_map(|work| if let Work::Send(bytes) = work { Some(bytes) } else { None })
    }

    fn hand_back(&mut self, mut job: Job, outcome: Outcome<()>) {
        if let Some(key) = job.key {
            job.data = self.windows.remove(&key).unwrap();
            self.sinks += 1;
        }
        self.sources += usize::from(job.leased);
        assert!(self.finished.insert(job.id, (outcome, job.data)).is_none(), "finished twice");
    }
}

impl SendQueue for Fake {
    type Transfer = Job;
    type Error = ();

    fn can_send(&self) -> bool {
        self.unsent().count() < self.send_slots
    }

    fn noops_in_flight(&self) -> usize {
        self.unsent().filter(|bytes| bytes[6] == 0xd0).count()
    }

    fn send(&mut self, message: &Message<'_>) {
        assert!(self.can_send());
        let mut bytes = vec![0; MESSAGE_SIZE];
        let length = message.encode(&mut bytes, None);
        bytes.truncate(length);
        self.sent.push(bytes[6]);
        self.queue.push_back(Work::Send(bytes));
    }

    fn expose(&mut self, job: &mut Job) -> Poll<Result<Descriptor, ()>> {
        if self.registration_fails {
            return Poll::Ready(Err(()));
        }
        let Some(left) = self.sinks.checked_sub(1) else { return Poll::Pending };
        (self.sinks, job.key) = (left, Some(job.id));
        self.windows.insert(job.id, vec![0; job.length as usize]);
        let starts = (0..job.length).step_by(self.fragment as usize);
        let mut fragments = starts
            .map(|at| Fragment { address: at.into(), length: self.fragment.min(job.length - at) });
        Poll::Ready(Ok(Descriptor {
            key: job.id,
            first: fragments.next().unwrap(),
            rest: fragments.collect(),
        }))
    }

    fn write(&mut self, job: &mut Job, length: usize, sink: &Descriptor) -> Poll<Result<(), ()>> {
        if self.registration_fails {
            return Poll::Ready(Err(()));
        }
        let Some(left) = self.sources.checked_sub(1) else { return Poll::Pending };
        (self.sources, job.leased) = (left, true);
        let pieces = sink.scatter(&job.data[..length]);
        self.queue.extend(pieces.map(|(address, data)| Work::Write {
            key: sink.key,
            address,
            data: data.to_vec(),
        }));
        Poll::Ready(Ok(()))
    }

    fn finish(&mut self, job: Job, outcome: Outcome<()>) {
        self.queue.push_back(Work::Finish(job, outcome));
    }
}

impl Transfer for Job {
    fn header(&self) -> LnetHeader {
        let mut header = [0; 72];
        header[..12].copy_from_slice(
            [self.id, self.length, self.matched.unwrap_or(u32::MAX)]
                .map(u32::to_le_bytes)
                .as_flattened(),
        );
        header
    }

    fn payload(&self) -> &[u8] {
        &self.data
    }

    fn deadline(&self) -> Option<Instant> {
        self.deadline
    }
}
