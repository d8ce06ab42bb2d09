//! What is settled before a request is sent.

use std::net::SocketAddrV4;
use std::time::Duration;

use super::{Scripted, address};
use crate::O2ibOptions;
use crate::device::Port;
use crate::route::Route;
use crate::verbs::{CmEvent, CmId};

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn more_connections_than_there_are_low_ports_come_from_one() {
    let route = Route { is_privileged: true, ..route(O2ibOptions::default(), 987) };
    let ids: Vec<_> = (0..1100).map(|_| route.bound_id().unwrap()).collect();
    assert!(ids.iter().all(|id| (512..1024).contains(&id.local_port()) && id.local_port() != 987));
}

/// The acceptor here sets nothing, as a kernel does not. Left alone it would have 17 or 19.
#[tokio::test]
#[ignore = "needs a RoCE device"]
async fn the_ack_timeout_reaches_the_peer_on_roce() {
    let ack_timeout = Duration::from_secs(4);
    let route = route(O2ibOptions { ack_timeout, ..Default::default() }, 7005);
    let mut listener = CmId::new(route.port.rdma).unwrap();
    listener.bind(route.to).and_then(|()| listener.listen(1)).unwrap();
    let mut initiator =
        Scripted::queue_pair(&route.port, route.resolve().await.ok().unwrap().into_inner());
    initiator.0.connect(&[], Scripted::RETRIES).unwrap();
    let CmEvent::ConnectRequest(id, _) = listener.next_event().await else { panic!("no request") };
    let mut acceptor = Scripted::queue_pair(&route.port, id);
    acceptor.0.accept(&[], Scripted::RETRIES).unwrap();
    assert_eq!(acceptor.0.settings().unwrap().ack_timeout, 20);
}

fn route(options: O2ibOptions, port: u16) -> Route {
    let to = SocketAddrV4::new(address(), port);
    let port = Port::open(&super::interface(), address().into(), &options).unwrap();
    Route { port, options, to, is_privileged: false, highest_mtu: None }
}
