//! What a request would do to a node in memory. Nothing is applied or sent.

use std::time::Duration;

use lnet_config::{Config, Host, Interface};
use lnet_core::testing::Cluster;
use tokio::{runtime, time::timeout};

use super::{Outcome, Request};

const CONFIG: &str = "networks = 'tcp(eth0)'
route = [{ net = 'tcp1', gateway = '10.0.0.9@tcp' }]
peer = [{ nids = ['10.0.0.[2-3]@tcp'] }]
udsp = [{ src = 'tcp', priority = 1 }]";

pub(crate) fn evaluate(request: Request) {
    let host = Host::new([Interface::new("eth0", [([10, 0, 0, 1].into(), 24)])]);
    let plan = Config::parse("fuzz", CONFIG).and_then(|config| config.plan(&host)).unwrap();
    let runtime = runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let evaluation = async {
        let (node, json) = (Cluster::new().node("10.0.0.1@tcp").await, request.json);
        match request.evaluate(&node, &plan) {
            Ok(Outcome::Text(text, _)) if json => {
                serde_json::from_str::<serde_json::Value>(&text).expect("--json gives JSON");
            }
            Ok(Outcome::Change(change)) if change.plan.routes().len() < 500 => {
                Config::parse("export", change.plan.export(true).text()).expect("it exports");
            }
            _ => {}
        }
        node.shutdown().await;
    };
    let bounded = async { timeout(Duration::from_secs(20_000), evaluation).await };
    runtime.unwrap().block_on(bounded).expect("it hangs");
}
