//! The driver's tunables.

use std::time::Duration;

use lnet_core::{Error, ErrorKind};

use crate::proto::patience::Patience;

/// The port on which kernel LNet listens, unless it is told otherwise.
pub(crate) const KERNEL_SERVICE: u16 = 987;
/// Longer times are refused, so that no deadline overflows.
const LONGEST: Duration = Duration::from_secs(365 * 86_400);

/// Tunables. All but `peer_credits_max` and `ack_timeout` have the names and meanings of `ko2iblnd`'s
/// module options. [`O2ibOptions::default`] has the defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct O2ibOptions {
    /// The RDMA CM port of PID 12345.
    pub service: u16,
    /// How long a peer may leave a transfer waiting before its connection closes.
    pub timeout: Duration,
    /// How long a connection stays silent before it is tested. Zero is for ever.
    pub keepalive: Duration,
    /// Messages in flight to one peer, from 1 to 255. It is also the queue depth that a connection
    /// offers, which is at least 8.
    pub peer_credits: u32,
    /// The most messages in flight to a peer that asks for more than `peer_credits`, up to 255. Our
    /// own nodes ask for this many. It has no effect while `peer_credits` is below 8.
    pub peer_credits_max: u32,
    /// How many credits are owed before a message is sent only to return them. `None` is half the
    /// queue depth.
    pub peer_credits_hiw: Option<u32>,
    /// Messages in flight to all peers of an NI. `None` is no limit.
    pub credits: Option<u32>,
    /// Connections that are opened to each peer and used in turn, from 1 to 127.
    pub conns_per_peer: u32,
    /// How often an adapter resends what is not acknowledged, at most 7. The side that connects
    /// chooses for both.
    pub retry_count: u8,
    /// How often a peer resends while we have no receive buffer. 7 is for ever, which is what
    /// connections that share a receive queue always use.
    pub rnr_retry_count: u8,
    /// On RoCE, how long an adapter waits for an acknowledgement before it resends, from 1 ms to a
    /// minute. It is rounded up to 4.096 µs times a power of two.
    pub ack_timeout: Duration,
    /// The type of service of connections that we open. `None` is the system's.
    pub tos: Option<u8>,
    /// The highest path MTU of connections that we open: 256, 512, 1024, 2048 or 4096.
    /// `None` is the path's own.
    pub ib_mtu: Option<u32>,
    /// Whether our messages carry a checksum. RDMA data never does, and neither does a connection
    /// that a kernel opened without one.
    pub cksum: bool,
    /// Whether to connect from a port below 1024 when the peer may need it and the process may.
    pub use_privileged_port: bool,
    /// Whether to reject connections from other ports.
    pub require_privileged_port: bool,
}

impl Default for O2ibOptions {
    fn default() -> Self {
        Self {
            service: KERNEL_SERVICE,
            timeout: Duration::from_secs(50),
            keepalive: Duration::from_secs(100),
            peer_credits: 8,
            peer_credits_max: 32,
            peer_credits_hiw: None,
            credits: None,
            conns_per_peer: 1,
            retry_count: 5,
            rnr_retry_count: 6,
            ack_timeout: Duration::from_millis(500),
            tos: None,
            ib_mtu: None,
            cksum: false,
            use_privileged_port: true,
            require_privileged_port: false,
        }
    }
}

impl O2ibOptions {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let is_mtu = |mtu: u32| mtu.is_power_of_two() && (256..=4096).contains(&mtu);
        let rules = [
            ("service", self.service != 0, "a port from 1 to 65535"),
            (
                "timeout",
                !self.timeout.is_zero() && self.timeout <= LONGEST,
                "more than 0, and at most a year",
            ),
            ("keepalive", self.keepalive <= LONGEST, "at most a year, or 0 for none"),
            ("peer_credits", (1..=255).contains(&self.peer_credits), "a number from 1 to 255"),
            (
                "peer_credits_max",
                (1..=255).contains(&self.peer_credits_max),
                "a number from 1 to 255",
            ),
            (
                "ack_timeout",
                (1..=60_000).contains(&self.ack_timeout.as_millis()),
                "a time from 1 ms to 60 s",
            ),
            ("credits", self.credits != Some(0), "at least 1"),
            ("conns_per_peer", (1..=127).contains(&self.conns_per_peer), "a number from 1 to 127"),
            ("retry_count", self.retry_count <= 7, "a number from 0 to 7"),
            ("rnr_retry_count", self.rnr_retry_count <= 7, "a number from 0 to 7"),
            ("ib_mtu", self.ib_mtu.is_none_or(is_mtu), "256, 512, 1024, 2048 or 4096"),
        ];
        rules.iter().find(|(_, holds, _)| !holds).map_or(Ok(()), |(name, _, range)| {
            Err(Error::new(ErrorKind::Config, format!("the o2ib option {name} is out of range"))
                .with_fix(format!("set it to {range}")))
        })
    }

    /// The queue depth to offer. A kernel's floor is 8 too.
    pub(crate) fn depth(&self) -> u8 {
        self.peer_credits.clamp(8, 255) as u8
    }

    /// The highest queue depth to agree on.
    pub(crate) fn deepest(&self) -> u8 {
        let most = if self.peer_credits < 8 { 0 } else { self.peer_credits_max.min(255) as u8 };
        self.depth().max(most)
    }

    /// The messages that may be in flight on a connection of this depth.
    pub(crate) fn peer_credits_at(&self, depth: u8) -> u32 {
        if self.peer_credits < 8 { self.peer_credits } else { self.peer_credits.max(depth.into()) }
    }

    /// The timeout is 4.096 µs times 2 to this.
    pub(crate) fn ack_timeout_exponent(&self) -> u8 {
        self.ack_timeout.as_nanos().div_ceil(4096).next_power_of_two().ilog2() as u8
    }

    /// The high-water mark, scaled to the depth that a connection agreed on.
    pub(crate) fn high_water(&self, depth: u8) -> u8 {
        let offered = u32::from(self.depth());
        let mark = self.peer_credits_hiw.unwrap_or(offered / 2).min(offered);
        (mark * u32::from(depth) / offered) as u8
    }

    /// How long a connection may end no transfer while others wait for its locked memory.
    pub(crate) fn memory_patience(&self) -> Duration {
        (self.timeout / 10).clamp(Duration::from_secs(2), Duration::from_secs(5))
    }

    pub(crate) fn patience(&self) -> Patience {
        Patience::new(self.timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_option_is_named_with_its_range() {
        assert!(O2ibOptions::default().check().is_ok());
        let error = O2ibOptions { ib_mtu: Some(1500), ..Default::default() }.check().unwrap_err();
        assert_eq!(
            error.to_string(),
            "the o2ib option ib_mtu is out of range; set it to 256, 512, 1024, 2048 or 4096"
        );
    }

    #[test]
    fn the_ack_timeout_is_rounded_up() {
        let exponent = |millis| {
            let ack_timeout = Duration::from_millis(millis);
            O2ibOptions { ack_timeout, ..Default::default() }.ack_timeout_exponent()
        };
        assert_eq!([1, 67, 68, 500, 60_000].map(exponent), [8, 14, 15, 17, 24]);
    }

    #[test]
    fn the_high_water_mark_follows_the_agreed_depth() {
        let options =
            O2ibOptions { peer_credits: 128, peer_credits_hiw: Some(96), ..Default::default() };
        assert_eq!([128, 8].map(|depth| options.high_water(depth)), [96, 6]);
        assert_eq!(O2ibOptions::default().high_water(8), 4);
    }
}
