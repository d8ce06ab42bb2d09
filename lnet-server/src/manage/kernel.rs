//! The `show` verbs on a host where only the kernel runs LNet.

use lnet_core::{Error, ErrorKind};
use lnet_kernel::{Kernel, to_json};
use lnet_setup::{kernel, output};

use super::{
    Command, Request,
    arguments::{Level, Net, Peer, Route, RouteFields, Stats, Udsp},
};

pub(super) async fn show(kernel: &Kernel, request: &Request) -> Result<String, Error> {
    let Request { command, verbose, json } = request;
    let number = |value: Option<i64>| value.map(|value| value.to_string());
    let (topic, options, level): (_, Vec<(_, Option<String>)>, Option<&Level>) = match command {
        Command::Net(Net::Show { net, level }) => {
            ("net", vec![("--net", net.clone())], Some(level))
        }
        Command::Peer(Peer::Show { nid, level }) => {
            ("peer", vec![("--nid", nid.clone())], Some(level))
        }
        Command::Route(Route::Show {
            filter: RouteFields { net, gateway, hop, priority },
            level,
        }) => {
            let (hop, priority) = (number(hop.map(Into::into)), number(priority.map(Into::into)));
            let filter = [
                ("--net", net.clone()),
                ("--gateway", gateway.clone()),
                ("--hop", hop),
                ("--priority", priority),
            ];
            ("route", filter.into(), Some(level))
        }
        Command::Udsp(Udsp::Show { idx }) => {
            ("udsp", vec![("--idx", idx.map(|idx| idx.to_string()))], None)
        }
        Command::Stats(Stats::Show) => ("stats", Vec::new(), None),
        Command::Global(_) => ("global", Vec::new(), None),
        Command::Routing(_) => ("routing", Vec::new(), None),
        _ => {
            let cause = "no `lnet serve` is running, and this host's kernel LNet supports only `show` commands";
            return Err(Error::new(ErrorKind::Refused, cause)
                .with_fix("use Lustre's own lnetctl for the kernel, or start `lnet serve`"));
        }
    };
    let mut words: Vec<_> = options
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name}={}", value?)))
        .collect();
    if let Some(level) = level.filter(|_| *verbose) {
        words.push("-v".into());
        words.extend(level.level.map(|level| level.to_string()));
    }
    let show = move |kernel: &Kernel| {
        kernel.show(topic, &words.iter().map(String::as_str).collect::<Vec<_>>())
    };
    let text = kernel::call(kernel, show).await?;
    output::note(
        "note: no `lnet serve` is running, so this is the state of this host's kernel LNet",
    );
    if !json {
        return Ok(text);
    }
    let document = to_json(&text)?.as_object().cloned().unwrap_or_default();
    Ok(format!("{}\n", serde_json::Value::from(document)))
}
