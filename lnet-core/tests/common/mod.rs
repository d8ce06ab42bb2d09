use lnet_core::{testing::Cluster, *};

pub(crate) const PORTAL: Portal = Portal::new(9).unwrap();

pub(crate) async fn nodes<const N: usize>() -> [Node; N] {
    let cluster = Cluster::new();
    let mut nodes = Vec::new();
    for host in 1..=N {
        nodes.push(cluster.node(&format!("10.0.0.{host}@tcp")).await);
    }
    nodes.try_into().unwrap()
}

pub(crate) fn id(node: &Node) -> ProcessId {
    ProcessId::new(node.nids()[0], node.pid())
}
