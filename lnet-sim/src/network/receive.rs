//! A socket's receiving half, where most sabotage happens.

use std::{future::poll_fn, time::Duration};

use lnet_core::{
    Error, ErrorKind,
    driver::{Header, MessageType},
};
use tokio::time::{Instant, sleep, timeout_at};

use super::socket::{Frame, Socket};
use crate::{Sabotage, topology::NOWHERE};

impl Socket {
    /// Gives frames to the core, in order.
    pub(super) async fn read(&self, lane: usize, remote: &Self) -> Error {
        loop {
            let result = match self.next_frame(lane, remote).await {
                Frame::Head { header, serial, direct } => {
                    self.port.network.record(self.peer, self.port.ni.nid(), &header);
                    if direct {
                        self.serve_direct_get(remote, &header, serial)
                    } else {
                        self.receive(lane, remote, &header, serial).await
                    }
                }
                Frame::Done { serial, data, .. } => {
                    self.complete(serial, data);
                    Ok(())
                }
                // Nothing has asked for it.
                Frame::Payload(_) => Ok(()),
            };
            if let Err(error) = result {
                return error;
            }
        }
    }

    async fn next_frame(&self, lane: usize, remote: &Self) -> Frame {
        self.until(|state| state.lanes[lane].inbox.front().map(drop)).await;
        self.thaw().await;
        remote.update(|_| ());
        self.until(|state| state.lanes[lane].inbox.pop_front()).await
    }

    async fn receive(
        &self,
        lane: usize,
        remote: &Self,
        header: &Header,
        serial: u64,
    ) -> Result<(), Error> {
        let (ni, journal) = (&self.port.ni, self.port.journal());
        let is_put = header.message_type() == MessageType::Put;
        let is_large = header.payload_len() > 4096;
        assert!(!journal.sabotages_once(Sabotage::Panic), "the driver was sabotaged");
        if is_put && is_large && journal.sabotages(Sabotage::DropPut) {
            self.confirm(remote, serial, true);
            return Ok(());
        }
        if header.destination().nid.net() == NOWHERE && journal.sabotages_once(Sabotage::Circulate)
        {
            self.circulate(*header);
        }

        let mut held_back = false;
        let sink = poll_fn(|context| {
            let polled = ni.poll_receive(context, self.peer, header);
            held_back |= polled.is_pending();
            polled
        })
        .await?;
        journal.tally().held_back += u64::from(held_back);
        let Some(sink) = sink else {
            self.confirm(remote, serial, !(is_put && is_large));
            return Ok(());
        };

        let deadline = sink.deadline().unwrap_or(Instant::now() + self.patience());
        let Ok(Frame::Payload(mut payload)) =
            timeout_at(deadline, self.next_frame(lane, remote)).await
        else {
            let error = self.error(ErrorKind::TimedOut, "stopped in the middle of a message");
            sink.finish(Err(error.clone().with_unknown_outcome()));
            return Err(error);
        };
        self.corrupt(
            &mut payload,
            if is_put { Sabotage::CorruptPuts } else { Sabotage::CorruptReplies },
        );
        self.confirm(remote, serial, true);
        sink.finish_with(&payload);
        if is_put
            && journal.sabotages(Sabotage::Duplicate)
            && let Some(again) = ni.receive(self.peer, header)?
        {
            again.finish_with(&payload);
        }
        Ok(())
    }

    fn serve_direct_get(&self, remote: &Self, header: &Header, serial: u64) -> Result<(), Error> {
        let source = self.port.ni.receive_direct_get(self.peer, header)?;
        let data = source.as_ref().map(|source| source.payload().to_vec());
        self.port.journal().tally().direct_gets += 1;
        self.emit(remote, None, Frame::Done { serial, data, source });
        Ok(())
    }

    fn confirm(&self, remote: &Self, serial: u64, matched: bool) {
        if self.port.link.fabric.is_rdma() {
            let data = matched.then(Vec::new);
            self.emit(remote, None, Frame::Done { serial, data, source: None });
        }
    }

    fn complete(&self, serial: u64, data: Option<Vec<u8>>) {
        let Some((held, sink)) = self.update(|state| state.posted.remove(&serial)) else { return };
        let data = data.ok_or_else(|| self.error(ErrorKind::NoMatch, "has no entry that matches"));
        let result = data.as_ref().map(drop).map_err(Error::clone);
        match (sink, data) {
            (Some(sink), Ok(mut data)) => {
                self.corrupt(&mut data, Sabotage::CorruptReplies);
                sink.finish_with(&data);
            }
            (Some(sink), Err(error)) => sink.finish(Err(error)),
            (None, _) => {}
        }
        held.finish(result);
    }

    fn corrupt(&self, data: &mut [u8], sabotage: Sabotage) {
        if data.len() > 4096 && self.port.journal().sabotages(sabotage) {
            data[data.len() / 2] ^= 1;
        }
    }

    fn circulate(&self, header: Header) {
        let (network, from, to) = (self.port.network.clone(), self.peer, self.port.ni.nid());
        tokio::spawn(async move {
            loop {
                sleep(Duration::from_millis(10)).await;
                network.record(from, to, &header);
            }
        });
    }
}
