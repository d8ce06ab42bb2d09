/// The most that peers can make a node hold: see [`NodeBuilder::limits`](crate::NodeBuilder::limits).
///
/// Each default lies above what the largest sites bring, and none reserves memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Connections that peers have opened to one NI.
    pub connections: usize,
    /// Connections to one listening port that have yet to finish their handshake. On tcp it is at
    /// most a quarter of the process's limit on descriptors.
    pub handshakes: usize,
    /// Processes that have opened connections to one NI.
    pub peers: usize,
    /// NIDs that discovery takes from one peer.
    pub nids_per_peer: usize,
    /// NIDs that discovery takes from all peers together, and destinations that a router has in use.
    pub known_nids: usize,
    /// Messages that wait for one peer's credits.
    pub queued_messages: usize,
    /// GETs and acknowledged PUTs to one process that have yet to be answered.
    pub unanswered_operations: usize,
    /// Bytes of PUTs that wait on [lazy portals](crate::Node::set_lazy).
    pub unmatched_bytes: usize,
    /// The same from one peer.
    pub unmatched_bytes_per_peer: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 1 << 20,
            handshakes: 4096,
            peers: 1 << 17,
            nids_per_peer: 256,
            known_nids: 1 << 18,
            queued_messages: 16_384,
            unanswered_operations: 65_536,
            unmatched_bytes: 64 << 20,
            unmatched_bytes_per_peer: 4 << 20,
        }
    }
}
