//! The driver by which a process reaches itself.

use std::{future::Future, pin::Pin, sync::Arc};

use parking_lot::Mutex;
use tokio::{sync::mpsc, task::JoinHandle};

use crate::{
    Error, NetType, ProcessId,
    driver::{Driver, Ni, Outgoing, Transport, TransportInfo},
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

/// A transport that hands each message to a function, on a task. Credits bound its queue.
pub(crate) struct Relay {
    queue: mpsc::UnboundedSender<Option<Outgoing>>,
    task: Mutex<Option<JoinHandle<()>>>,
}

impl Relay {
    pub(crate) fn start(ni: &Ni, carry: impl Fn(Outgoing) + Send + 'static) -> Arc<Self> {
        let (queue, mut messages) = mpsc::unbounded_channel();
        let task = ni.shard(0).spawn(async move {
            while let Some(Some(message)) = messages.recv().await {
                carry(message);
            }
        });
        Arc::new(Self { queue, task: Mutex::new(Some(task)) })
    }
}

impl Transport for Relay {
    fn send(&self, message: Outgoing) {
        if let Err(mpsc::error::SendError(Some(message))) = self.queue.send(Some(message)) {
            message.finish(Err(Error::shut_down()));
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
