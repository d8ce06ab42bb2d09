//! Starting a node in place of one that was dropped, and with times that would overflow.

use std::time::Duration;

use lnet::{
    Config, ErrorKind, HealthOptions, Node, Pid, Route, RoutingOptions,
    driver::Interface,
    rpc::Endpoint,
    tcp::{TcpDriver, TcpOptions},
};

#[tokio::test]
async fn the_port_of_a_dropped_node_can_be_taken_at_once() {
    let mut config = Config::from_networks("tcp(lo)").unwrap();
    // Below the ports that the kernel hands out, so that no connection takes it meanwhile.
    let is_free = |&port: &u16| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok();
    let port = (11_000 + std::process::id() as u16 % 1000..12_345).find(is_free).unwrap();
    config.set_pid(Some(Pid::new(port.into())));
    for has_endpoint in [false, true].repeat(10) {
        let node = lnet::start(&config).await.unwrap();
        if has_endpoint {
            Endpoint::builder().start(&node).await.unwrap();
        }
    }
    let _running = lnet::start(&config).await.unwrap();
    assert_eq!(lnet::start(&config).await.unwrap_err().kind(), ErrorKind::PortInUse);
}

#[tokio::test]
async fn a_time_that_would_overflow_is_refused_or_cut() {
    let start = |options| {
        let interface = Interface::new("127.0.0.1@tcp".parse().unwrap(), "lo", 8);
        let builder = Node::builder().timeout(Duration::MAX);
        builder.driver(TcpDriver::new(options)).interface(interface).start()
    };
    type Field = fn(&mut TcpOptions) -> &mut Duration;
    let times: [(_, Field); 3] = [
        ("accept_timeout", |options| &mut options.accept_timeout),
        ("sock_timeout", |options| &mut options.sock_timeout),
        ("keepalive", |options| &mut options.keepalive),
    ];
    for (name, time) in times {
        let mut options = TcpOptions::default();
        *time(&mut options) = Duration::MAX;
        let error = start(options).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.cause().contains(name), "{error}");
    }

    let node = start(TcpOptions::default()).await.unwrap();
    let (mut health, mut routing) = (HealthOptions::default(), RoutingOptions::default());
    (health.silence, health.max_recovery_interval) = (Duration::MAX, Duration::MAX);
    (routing.check_interval, routing.check_timeout) = (Duration::MAX, Duration::MAX);
    node.set_health(health);
    node.set_routing(routing);
    node.set_routes(vec![Route::new("tcp1".parse().unwrap(), "127.77.0.9@tcp".parse().unwrap())]);
    node.check_gateways(Duration::MAX).await;
    assert!(node.routes()[0].down.is_some());
}
