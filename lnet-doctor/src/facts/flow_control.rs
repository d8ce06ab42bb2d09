//! Data centre bridging and pause frames, by `linux/dcbnl.h` and `linux/ethtool_netlink.h`.

use nix::sys::socket::SockProtocol;

use super::System;
use super::netlink::{self, NLA_F_NESTED, all, array, attribute, find, string};

const RTM_GETDCB: u16 = 78;
const DCB_CMD_IEEE_GET: u8 = 21;
const DCB_ATTR_IFNAME: u16 = 1;
const DCB_ATTR_IEEE: u16 = 13;
const DCB_ATTR_DCBX: u16 = 14;
const DCB_ATTR_IEEE_ETS: u16 = 1;
const DCB_ATTR_IEEE_PFC: u16 = 2;
const DCB_ATTR_IEEE_APP_TABLE: u16 = 3;
const DCB_ATTR_IEEE_PEER_PFC: u16 = 5;
const DCB_ATTR_IEEE_APP: u16 = 1;
const IEEE_8021QAZ_APP_SEL_DSCP: u8 = 5;
const IEEE_8021QAZ_TSA_ETS: u8 = 2;
const DCB_CAP_DCBX_HOST: u8 = 1;

const ETHTOOL_MSG_PAUSE_GET: u8 = 21;
const ETHTOOL_A_HEADER_DEV_NAME: u16 = 2;
const ETHTOOL_A_HEADER_FLAGS: u16 = 3;
const ETHTOOL_FLAG_STATS: u32 = 1 << 2;
const ETHTOOL_A_PAUSE_HEADER: u16 = 1;
const ETHTOOL_A_PAUSE_RX: u16 = 3;
const ETHTOOL_A_PAUSE_TX: u16 = 4;
const ETHTOOL_A_PAUSE_STATS: u16 = 5;
const ETHTOOL_A_PAUSE_STAT_TX_FRAMES: u16 = 2;
const ETHTOOL_A_PAUSE_STAT_RX_FRAMES: u16 = 3;

pub(crate) struct Dcb {
    /// A bit for each priority that has PFC.
    pub(crate) pfc: u8,
    /// The same at the switch, if DCBX told the adapter.
    pub(crate) peer_pfc: Option<u8>,
    /// PFC frames sent and received, by priority.
    pub(crate) pfc_frames: [[u64; 8]; 2],
    /// For each priority, the percentage that ETS guarantees its class. None is a class outside ETS.
    pub(crate) shares: Option<[Option<u8>; 8]>,
    /// DSCP values with their priorities. An adapter that has any trusts DSCP, and otherwise PCP.
    pub(crate) dscp: Vec<(u8, u8)>,
    /// Whether the host, and not the adapter's firmware, is in charge of DCBX.
    pub(crate) host_dcbx: Option<bool>,
}

impl Dcb {
    pub(crate) fn parse(reply: &[u8]) -> Option<Self> {
        let ieee = find(reply, DCB_ATTR_IEEE)?;
        let pfc = find(ieee, DCB_ATTR_IEEE_PFC)?;
        let frames = |start: usize| {
            std::array::from_fn(|index| array(pfc, start + 8 * index).map_or(0, u64::from_ne_bytes))
        };
        let shares = |ets: &[u8]| {
            let (bandwidth, algorithm, class): ([u8; 8], [u8; 8], [u8; 8]) =
                (array(ets, 3)?, array(ets, 19)?, array(ets, 27)?);
            Some(class.map(usize::from).map(|class| {
                (*algorithm.get(class)? == IEEE_8021QAZ_TSA_ETS).then(|| bandwidth[class])
            }))
        };
        let table = find(ieee, DCB_ATTR_IEEE_APP_TABLE).unwrap_or_default();
        let dscp = all(table, DCB_ATTR_IEEE_APP).filter_map(|app| {
            let [selector, priority, protocol @ ..] = array::<4>(app, 0)?;
            let dscp = u8::try_from(u16::from_ne_bytes(protocol)).ok()?;
            (selector == IEEE_8021QAZ_APP_SEL_DSCP && priority < 8).then_some((dscp, priority))
        });
        Some(Self {
            pfc: *pfc.get(1)?,
            peer_pfc: find(ieee, DCB_ATTR_IEEE_PEER_PFC).and_then(|pfc| pfc.get(1).copied()),
            pfc_frames: [frames(8), frames(72)],
            shares: find(ieee, DCB_ATTR_IEEE_ETS).and_then(shares),
            dscp: dscp.collect(),
            host_dcbx: find(reply, DCB_ATTR_DCBX)
                .and_then(|mode| Some(mode.first()? & DCB_CAP_DCBX_HOST != 0)),
        })
    }

    pub(crate) fn trust(&self) -> &'static str {
        if self.dscp.is_empty() { "pcp" } else { "dscp" }
    }
}

/// The priorities in a PFC mask.
pub(crate) fn priorities(mask: u8) -> impl Iterator<Item = u8> {
    (0..8).filter(move |priority| mask >> priority & 1 == 1)
}

/// Pause frames for the whole port.
pub(crate) struct Pause {
    pub(crate) rx: bool,
    pub(crate) tx: bool,
    pub(crate) sent: Option<u64>,
    pub(crate) received: Option<u64>,
}

impl System {
    pub(crate) fn dcb(&self, port: &str) -> Option<Dcb> {
        let reply = self.reply("dcb", port, || {
            let name = string(DCB_ATTR_IFNAME, port);
            netlink::ask(SockProtocol::NetlinkRoute, RTM_GETDCB, [0, DCB_CMD_IEEE_GET, 0, 0], &name)
        });
        Dcb::parse(&reply?)
    }

    pub(crate) fn pause(&self, port: &str) -> Option<Pause> {
        let reply = self.reply("pause", port, || {
            let family = netlink::family("ethtool")?;
            let ask = |flags: u32| {
                let flags = attribute(ETHTOOL_A_HEADER_FLAGS, &flags.to_ne_bytes());
                let header = [string(ETHTOOL_A_HEADER_DEV_NAME, port), flags].concat();
                let header = attribute(ETHTOOL_A_PAUSE_HEADER | NLA_F_NESTED, &header);
                let head = [ETHTOOL_MSG_PAUSE_GET, 1, 0, 0];
                netlink::ask(SockProtocol::NetlinkGeneric, family, head, &header)
            };
            // Linux before 5.10 refuses the flag.
            ask(ETHTOOL_FLAG_STATS).or_else(|| ask(0))
        })?;
        let is_on = |kind| Some(*find(&reply, kind)?.first()? != 0);
        let count = |kind| {
            array(find(find(&reply, ETHTOOL_A_PAUSE_STATS)?, kind)?, 0).map(u64::from_ne_bytes)
        };
        Some(Pause {
            rx: is_on(ETHTOOL_A_PAUSE_RX)?,
            tx: is_on(ETHTOOL_A_PAUSE_TX)?,
            sent: count(ETHTOOL_A_PAUSE_STAT_TX_FRAMES),
            received: count(ETHTOOL_A_PAUSE_STAT_RX_FRAMES),
        })
    }

    /// Whether the adapter both sends and obeys congestion notices. Only NVIDIA's own driver says.
    pub(crate) fn ecn(&self, port: &str, priority: u8) -> Option<bool> {
        let ecn = self.node("sys/class/net").join(port).join("ecn");
        let is_on = |role| Some(ecn.parse::<u8>(&format!("{role}/enable/{priority}"))? != 0);
        Some(is_on("roce_np")? & is_on("roce_rp")?)
    }

    /// The 802.1p priority that a VLAN gives a type of service. Only root can read the map.
    pub(crate) fn vlan_priority(&self, vlan: &str, tos: u8) -> Option<u8> {
        // Linux first turns bits 3 and 4 into a socket priority.
        let socket_priority = ["0", "2", "6", "4"][usize::from(tos >> 3 & 3)];
        let text = self.node("proc/net/vlan").text(vlan)?;
        let mut pairs = text.split_once("EGRESS priority mappings:")?.1.split_whitespace();
        let mapped = pairs.find_map(|pair| pair.strip_prefix(socket_priority)?.strip_prefix(':'));
        mapped.map_or(Some(0), |priority| priority.parse().ok().filter(|&priority| priority < 8))
    }

    fn reply(
        &self,
        topic: &str,
        port: &str,
        ask: impl FnOnce() -> Option<Vec<u8>>,
    ) -> Option<Vec<u8>> {
        if self.live { ask() } else { self.node("netlink").join(topic).bytes(port) }
    }
}
