/// A bug put into the simulated network or the workload, to show that a checker catches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// The workload misses an operation's last event.
    LoseEvent,
    /// The workload sees an operation's last event twice.
    DoubleEvent,
    /// The workload sees a last event after the operation's deadline.
    DelayEvent,
    /// A target acknowledges PUTs and does not store them.
    DiscardPuts,
    /// The workload keeps a buffer.
    KeepBuffer,
    /// The network delivers each PUT twice.
    Duplicate,
    /// The network flips a bit in each large PUT.
    CorruptPuts,
    /// The network flips a bit in each large answer to a GET.
    CorruptReplies,
    /// A socket sends a PUT, and then reports that the write failed.
    DenySending,
    /// The driver never finishes a message.
    LeakMessage,
    /// The driver tells the core of more credits for each peer than it has.
    OverstatePeerCredits,
    /// The driver tells the core of more credits for the NI than it has.
    OverstateCredits,
    /// The network loses a PUT, and says nothing.
    DropPut,
    /// The network keeps carrying a message for a network that nobody is on.
    Circulate,
    /// The driver panics.
    Panic,
    /// One host never comes back.
    NeverHeal,
    /// The o2ib driver waits 10 s for a handshake, and 2 s while others want its place.
    Impatience,
}
