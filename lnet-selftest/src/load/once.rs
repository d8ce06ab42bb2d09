//! A single operation, to see whether it works.

use std::{sync::Arc, time::Duration};

use lnet_core::{Error, ProcessId, Rails};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Load, LoadSpec, Tally};
use crate::{
    console::{Console, TestSpec},
    flow::Flow,
    wire::{BYTE_LENGTHS, Work},
};

impl Console {
    /// Does `work` once with a server that is in the session, at exactly that NID. Returns whether
    /// it had to be reissued.
    pub async fn try_once(
        &self,
        server: ProcessId,
        batch: u64,
        work: Work,
        timeout: Duration,
    ) -> Result<bool, Error> {
        let loops = Some(1);
        let test = TestSpec { batch, work, concurrency: 1, loops };
        if let Some(kernel) = &self.kernel {
            let (client, moved) =
                (kernel.own_node(server.nid.net()).peer, Arc::new(Instant::now().into()));
            let flow = Flow { client, server, patience: timeout, moved };
            flow.add(self, test).await?;
            return flow.run(self, batch, None).await.map(|_| false);
        }
        self.add_server_test(server, test, 1).await?;
        let spec = LoadSpec {
            work,
            features: BYTE_LENGTHS,
            servers: vec![server],
            rails: Rails::Named,
            concurrency: 1,
            loops,
            stop_on_error: true,
            timeout,
        };
        let tally = Arc::<Mutex<Tally>>::default();
        let load = Load::new(&self.node, spec, tally.clone());
        load.start();
        load.idle().await;
        let mut tally = tally.lock();
        tally.first_error.take().map_or(Ok(tally.take_journey().0.retries > 0), Err)
    }
}
