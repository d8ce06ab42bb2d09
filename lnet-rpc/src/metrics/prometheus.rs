//! The metrics, for `prometheus-client`.

use std::{
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType,
};

use super::{MethodMetrics, Metrics};
use crate::{Endpoint, endpoint::Shared};

impl Endpoint {
    /// Exports [the metrics](Self::metrics). It does not keep the endpoint running.
    ///
    /// The histograms are `lnet_rpc_call_seconds` and `lnet_rpc_request_seconds`, with the label
    /// `method`. The counters `lnet_rpc_call_errors_total` and `lnet_rpc_request_errors_total` also have
    /// `kind`.
    ///
    /// ```
    /// # use lnet_rpc::{Endpoint, Error, Request};
    /// # #[derive(serde::Serialize, serde::Deserialize)] struct Stat;
    /// # impl Request for Stat { const NAME: &'static str = "fs.stat"; type Reply = (); }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
    /// # let node = lnet_core::Node::builder().start().await?;
    /// # let endpoint = Endpoint::builder().handle(async |Stat, _| Err(Error::new("no"))).start(&node).await?;
    /// let mut registry = prometheus_client::registry::Registry::default();
    /// registry.register_collector(endpoint.collector());
    ///
    /// # endpoint.call(endpoint.address(), &Stat).await.unwrap_err();
    /// let mut page = String::new();
    /// prometheus_client::encoding::text::encode(&mut page, &registry).unwrap();
    /// assert!(page.contains(r#"lnet_rpc_call_seconds_count{method="fs.stat"} 1"#));
    /// assert!(page.contains(r#"lnet_rpc_request_errors_total{method="fs.stat",kind="Handler"} 1"#));
    /// # Ok(()) }
    /// ```
    pub fn collector(&self) -> Box<dyn Collector> {
        Box::new(Exporter(Arc::downgrade(&self.shared)))
    }
}

#[derive(Debug)]
struct Exporter(Weak<Shared>);

impl Collector for Exporter {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Some(shared) = self.0.upgrade() else { return Ok(()) };
        let Metrics { calls, requests } = Metrics::of(&shared);
        encode(&mut encoder, "call", "calls that this endpoint made", &calls)?;
        encode(&mut encoder, "request", "requests that this endpoint served", &requests)
    }
}

fn encode(
    encoder: &mut DescriptorEncoder<'_>,
    side: &str,
    what: &str,
    methods: &[MethodMetrics],
) -> fmt::Result {
    let (name, help) = (format!("lnet_rpc_{side}_seconds"), format!("The times of the {what}."));
    let mut times = encoder.encode_descriptor(&name, &help, None, MetricType::Histogram)?;
    for method in methods {
        let seconds = |bound: Duration| match bound {
            Duration::MAX => f64::MAX,
            bound => bound.as_secs_f64(),
        };
        let buckets: Vec<_> =
            method.histogram.iter().map(|&(bound, count)| (seconds(bound), count)).collect();
        let (labels, sum) = ([("method", label(method))], method.total_time.as_secs_f64());
        let mut family = times.encode_family(&labels)?;
        family.encode_histogram::<NoLabelSet>(sum, method.count, &buckets, None)?;
    }

    let (name, help) = (format!("lnet_rpc_{side}_errors"), format!("The failed {what}."));
    let mut errors = encoder.encode_descriptor(&name, &help, None, MetricType::Counter)?;
    for method in methods {
        for (kind, count) in &method.errors {
            let labels = [("method", label(method)), ("kind", format!("{kind:?}"))];
            errors.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(count, None)?;
        }
    }
    Ok(())
}

/// The encoder writes a label's value as it is given.
fn label(method: &MethodMetrics) -> String {
    method.name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}
