//! The log. This is a program of its own, since a subscriber is the whole process's.

use std::{
    io,
    sync::{Arc, Mutex},
};

use lnet_core::{ProcessId, testing::Cluster};
use lnet_rpc::{Context, Endpoint, Error, Request};

#[derive(serde::Serialize, serde::Deserialize)]
struct Hop(Option<ProcessId>);

impl Request for Hop {
    const NAME: &'static str = "test.hop";
    type Reply = ();
}

async fn hop(Hop(next): Hop, context: Context) -> Result<(), Error> {
    tracing::info!("in the handler");
    match next {
        Some(next) => context.endpoint().call(next, &Hop(None)).await,
        None => Ok(()),
    }
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A field of the innermost span of a line.
fn field<'a>(line: &'a str, name: &str) -> &'a str {
    line.rsplit_once(&format!("{name}=")).unwrap().1.split([' ', '}']).next().unwrap()
}

#[tokio::test(start_paused = true)]
async fn both_ends_log_one_request_number_and_a_chain_shares_its_trace() {
    let (cluster, log) = (Cluster::new(), Log::default());
    let (writer, level) = (log.clone(), tracing::Level::DEBUG);
    let subscriber = tracing_subscriber::fmt().with_max_level(level).with_ansi(false);
    subscriber.with_writer(move || writer.clone()).init();
    let mut endpoints = Vec::new();
    for host in 1..=3 {
        let node = cluster.node(&format!("10.0.0.{host}@tcp")).await;
        endpoints.push(Endpoint::builder().handle(hop).start(&node).await.unwrap());
    }
    let [first, second, third] = [0, 1, 2].map(|index| endpoints[index].address());
    endpoints[0].call(second, &Hop(Some(third))).await.unwrap();

    let text = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    let lines = |words| text.lines().filter(|line| line.contains(words)).collect::<Vec<_>>();
    let (served, called) = (lines("in the handler"), lines("the call was answered"));
    let trace = field(served[0], "request");
    for (served, called, caller, server) in
        [(served[0], called[1], first, second), (served[1], called[0], second, third)]
    {
        assert_eq!([field(served, "method"), field(called, "method")], ["\"test.hop\""; 2]);
        assert_eq!(
            [field(served, "peer"), field(called, "peer")],
            [caller, server].map(|id| id.to_string())
        );
        assert_eq!(field(served, "request"), field(called, "request"));
        assert_eq!([field(served, "trace"), field(called, "trace")], [trace; 2]);
    }
    assert_ne!(field(served[1], "request"), trace);
}
