//! The driver by which a process reaches itself.

use std::{future::Future, pin::Pin, sync::Arc};

use parking_lot::Mutex;
use tokio::{sync::mpsc, task::JoinHandle};

use super::{Driver, Ni, Outgoing};
use crate::{
    Error, NetType, ProcessId,
    transport::{Transport, TransportInfo},
};

pub(crate) struct Loopback;

impl Driver for Loopback {
    fn net_type(&self) -> NetType {
        NetType::LO
    }

    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error> {
        let own = ni.clone();
        Ok(Relay::start(&ni, move |message| {
            let from = message.next_hop();
            deliver(&own, from, message);
        }))
    }
}

/// A transport that hands each message to a function, on a task.
pub(crate) struct Relay {
    ni: Ni,
    /// The peers for which messages wait, each at most once. `None` ends the task.
    queue: mpsc::UnboundedSender<Option<ProcessId>>,
    task: Mutex<Option<JoinHandle<()>>>,
}

impl Relay {
    pub(crate) fn start(ni: &Ni, carry: impl Fn(Outgoing) + Send + 'static) -> Arc<Self> {
        let ((queue, mut peers), own) = (mpsc::unbounded_channel(), ni.clone());
        let task = ni.shard(0).spawn(async move {
            let mut messages = Vec::new();
            while let Some(Some(peer)) = peers.recv().await {
                own.take_waiting(peer, &mut messages);
                messages.drain(..).for_each(&carry);
            }
            peers.close();
            while let Ok(Some(peer)) = peers.try_recv() {
                own.dial_ended(peer, Err(Error::shut_down()));
            }
        });
        Arc::new(Self { ni: ni.clone(), queue, task: Mutex::new(Some(task)) })
    }
}

impl Transport for Relay {
    fn connect(&self, peer: ProcessId) {
        if self.queue.send(Some(peer)).is_err() {
            let ni = self.ni.clone();
            self.ni.shard(0).spawn(async move { ni.dial_ended(peer, Err(Error::shut_down())) });
        }
    }

    fn info(&self) -> TransportInfo {
        TransportInfo { peer_credits: 64, ..TransportInfo::default() }
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        let _ = self.queue.send(None);
        let task = self.task.lock().take();
        Box::pin(async move {
            if let Some(task) = task {
                let _ = task.await;
            }
        })
    }
}

/// Carries a message to an NI in this process.
pub(crate) fn deliver(to: &Ni, from: ProcessId, message: Outgoing) {
    let result = to.receive(from, message.header()).map(|sink| {
        if let Some(sink) = sink {
            sink.finish_with(message.payload());
        }
    });
    message.finish(result);
}
