//! The caller's side.

mod attempts;
mod call;
mod channel;
mod record;
mod start;
mod streams;

use std::sync::Arc;

pub use call::{Call, Receive, Received};
pub(crate) use channel::{Channel, Order, PendingCall};
use dashmap::DashMap;
use foldhash::fast::RandomState;
use lnet_core::ProcessId;
pub use streams::{Download, Upload};

use crate::{
    endpoint::Shared,
    post::Body,
    wire::{Foreign, Header},
};

#[derive(Default)]
pub(crate) struct Channels {
    by_target: DashMap<ProcessId, Arc<Channel>, RandomState>,
    by_id: DashMap<u64, Arc<Channel>, RandomState>,
}

impl Channels {
    pub(crate) fn receive(&self, from: ProcessId, header: &Header, body: Body) {
        if let Some(channel) = self.by_id.get(&header.id.channel) {
            channel.receive(from, header, body);
        }
    }

    pub(crate) fn refused(&self, refusal: &Foreign) {
        if let Some(channel) = self.by_id.get(&refusal.id.channel) {
            channel.refused(refusal);
        }
    }

    pub(crate) fn resend(&self, target: ProcessId) {
        if let Some(channel) = self.by_target.get(&target) {
            channel.resend();
        }
    }

    /// Forgets a channel that only these tables and its own task refer to.
    fn retire(&self, channel: &Channel) -> bool {
        self.by_target.remove_if(&channel.target, |_, own| Arc::strong_count(own) == 3).is_some()
    }

    fn remove(&self, channel: &Channel) {
        self.by_target.remove_if(&channel.target, |_, own| own.id == channel.id);
        self.by_id.remove(&channel.id);
    }
}

impl Shared {
    pub(crate) fn channel(self: &Arc<Self>, target: ProcessId) -> Arc<Channel> {
        let Channels { by_target, by_id } = &self.channels;
        if let Some(channel) = by_target.get(&target) {
            return channel.clone();
        }
        let mut timer = None;
        let entry = by_target.entry(target).or_insert_with(|| {
            let channel = Channel::new(self.clone(), target);
            by_id.insert(channel.id, channel.clone());
            timer = Some(channel.clone().keep_time());
            channel
        });
        let channel = entry.clone();
        // A runtime that is shutting down drops the task at once, and that takes the lock.
        drop(entry);
        timer.into_iter().for_each(|timer| self.spawn(timer));
        channel
    }
}
