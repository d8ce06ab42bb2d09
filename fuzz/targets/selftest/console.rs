//! A console whose test nodes report anything. It must end, with a report that can be printed and
//! saved, and that cannot steer a terminal.

use std::{sync::Arc, time::Duration};

use lnet::{
    driver::Outgoing,
    selftest::{self, Plan, Report, Test},
};
use lnet_fuzz::{Input, Kind, Message, Wire, scramble};
use serde_json::{Value, json};

use crate::{CONTROL, DATA, Host, PING_MAGIC, QUERY, TEST, message, pattern, words};

pub(crate) async fn check(mut input: Input<'_>) {
    let (wire, mut plan) = (Wire::start().await, Plan::default());
    plan.servers = vec!["10.10.0.1@tcp".parse().unwrap()];
    plan.clients.extend(input.flag().then(|| "10.10.0.3@tcp".parse::<lnet::Target>().unwrap()));
    (plan.tests, plan.sizes) = (vec![input.pick(&[Test::Write, Test::Read, Test::Ping])], vec![64]);
    (plan.duration, plan.timeout) = (Duration::from_millis(100), Duration::from_secs(1));
    (plan.concurrency, plan.all_rails) = (Some(1), input.flag());
    plan.inspector = Some(Arc::new(Host));
    plan.findings = true;
    plan.raw = plan.clients.is_empty() && !plan.all_rails && input.flag();

    let peers = async {
        for tick in 0.. {
            tokio::time::sleep(Duration::from_millis(20)).await;
            wire.take_sent().into_iter().for_each(|sent| answer(&wire, sent, tick, &mut input));
        }
    };
    let report = tokio::select! {
        report = selftest::run(&wire.node, &plan, drop, std::future::pending()) => report,
        () = peers => unreachable!(),
    };
    if let Ok(report) = report {
        assert!(!report.to_string().contains('\u{1b}'));
        let saved = serde_json::to_string(&report).unwrap();
        serde_json::from_str::<Report>(&saved).expect("a saved report opens");
    }
    wire.shutdown().await;
}

fn answer(wire: &Wire, sent: Outgoing, tick: u64, input: &mut Input<'_>) {
    let (asked, request) = (Message::of(sent.header()), sent.payload().to_vec());
    wire.complete(sent, &Wire::advert(asked.to.pid, 0x8000_001e, 1, &[asked.to.nid]));
    let id = |index: usize| u64::from_le_bytes(request.as_chunks().0[index]);
    match asked.portal {
        QUERY => {
            let mut reply = reply(&serde_json::from_slice(&request).unwrap(), tick);
            scramble(&mut reply, input);
            wire.put(asked.to, DATA, asked.data, reply.to_string().as_bytes());
        }
        TEST => {
            if request[8] == 12 {
                let mut bulk = wire.message(asked.to, DATA, id(4), 64);
                bulk.kind = if request[40] == 1 { Kind::Put } else { Kind::Get };
                wire.deliver(&bulk, &pattern(64));
            }
            let body = [&words(&[0, PING_MAGIC]), &request[36..40]].concat();
            wire.put(asked.to, DATA, id(3), &message(u32::from(request[8]) + 1, &body));
        }
        CONTROL => {
            let mut reply = message(u32::from(request[8]) + 1, &[]);
            if request[8] == 6 {
                // The session's age, and then the counts of requests.
                reply[44..48].copy_from_slice(&words(&[20 * tick as u32]));
                reply[68..76].copy_from_slice(&words(&[tick as u32; 2]));
            }
            for _ in 0..input.below(4) {
                reply[20 + input.below(140)] = input.byte();
            }
            wire.put(asked.to, DATA, id(3), &reply);
        }
        _ => {}
    }
}

fn reply(question: &Value, tick: u64) -> Value {
    let (ask, now) = (&question["ask"], tick as f64 / 50.0);
    let answer = match ask.as_str() {
        None if ask.is_null() => {
            let rail = json!({ "local": "10.10.0.3@tcp", "peer": "10.10.0.1@tcp", "ops": 9 });
            return json!({
                "clocks": { "wall_s": now, "user_s": now, "system_s": now, "host_s": now },
                "strain": { "threads": { "1": tick }, "cores": { "0": tick } },
                "host": "a", "process": 1, "software_device": false, "registered_limit": 1 << 30,
                "latencies": [[1000, 5], [2000, 4]],
                "journey": { "retries": 0, "longest_stall_s": 0.1, "rails": [rail, rail] },
            });
        }
        Some("facts") => json!({
            "name": "node", "busy_poll": false, "settings": { "version": "1" },
            "nis": [{
                "nid": "10.10.0.1@tcp", "interface": "eth0", "rdma": false, "peer_credits": 8,
                "link": { "mtu": 1500, "rdma_mtu": 1024, "layer": "ethernet", "rate_bps": 1_000_000_000,
                    "pcie_card": "a", "pcie_bps": 10_000_000_000_u64 },
            }],
        }),
        Some("counters") => {
            let counter =
                json!({ "interface": "eth0", "name": "a", "kind": "drop", "value": tick });
            json!([counter, counter])
        }
        Some(_) => json!([{ "id": "mtu", "status": "warning", "found": "a", "fix": "b" }]),
        None if ask["listen"].is_object() => json!({ "port": 1, "from": "10.10.0.2@tcp" }),
        None => json!({ "seconds": 0.1, "total": 6400, "rates": [64e3, 64e3] }),
    };
    json!({ "Ok": answer })
}
