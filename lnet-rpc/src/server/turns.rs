//! A request's places in its caller's quota and in that of its type.

use std::{future::poll_fn, sync::Arc};

use super::{
    Incoming,
    quota::{Quota, Stage},
    share::Share,
};

/// It leaves both when it is dropped.
pub(super) struct Turns {
    pub(super) call: Arc<Incoming>,
    share: Arc<Share>,
    /// The caller's comes first, so that what waits for it holds nothing that others need.
    stages: [Stage; 2],
}

impl Turns {
    /// `None` while a queue is full.
    #[inline]
    pub(super) fn enter(call: Arc<Incoming>, share: Arc<Share>) -> Option<Self> {
        let [(own, _), (all, depth)] = quotas(&call, &share);
        let first = own.enter(0, true);
        if first == Stage::Outside {
            return None;
        }
        let stages = [first, all.enter(depth, first == Stage::Started)];
        Some(Self { call, share, stages }).filter(|_| stages[1] != Stage::Outside)
    }

    pub(super) fn has_started(&self) -> bool {
        self.stages[1] == Stage::Started
    }

    pub(super) async fn start(&mut self) {
        let Self { call, share, stages } = self;
        let owners = ["that one caller has", "that the server has"];
        for (((quota, depth), stage), owner) in
            quotas(call, share).into_iter().zip(stages).zip(owners)
        {
            let (most, name) = (quota.most_running, call.method.name);
            call.note_wait(Some(format!(
                "it waited for one of the {most} turns {owner} for `{name}`; raise the server's \
                 `concurrency`, `limit` or `per_caller`, or call less"
            )));
            poll_fn(|context| quota.poll_start(depth, stage, context.waker())).await;
        }
        call.note_wait(None);
    }
}

impl Drop for Turns {
    #[inline]
    fn drop(&mut self) {
        let [(own, _), (all, depth)] = quotas(&self.call, &self.share);
        all.leave(depth, self.stages[1], self.call.take_working());
        own.leave(0, self.stages[0], true);
    }
}

/// With the depth that each counts the request under.
#[inline]
fn quotas<'a>(call: &'a Incoming, share: &'a Share) -> [(&'a Quota, usize); 2] {
    let depth = crate::wire::level(call.depth);
    [(call.method.quota_of(share, depth), 0), (&call.method.quota, depth)]
}
