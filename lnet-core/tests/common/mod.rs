use lnet_core::{driver::Interface, testing::MemoryNetwork, *};

pub(crate) const PORTAL: Portal = Portal::new(9).unwrap();

pub(crate) async fn nodes<const N: usize>() -> [Node; N] {
    let network = MemoryNetwork::new(NetType::TCP);
    let mut nodes = Vec::new();
    for host in 1..=N {
        let interface = Interface::new(format!("10.0.0.{host}@tcp").parse().unwrap(), "eth0", 24);
        let builder = Node::builder().pid(Pid::LUSTRE).driver(network.clone());
        nodes.push(builder.interface(interface).start().await.unwrap());
    }
    nodes.try_into().unwrap()
}

pub(crate) fn id(node: &Node) -> ProcessId {
    ProcessId::new(node.nids()[0], node.pid())
}
