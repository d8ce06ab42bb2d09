//! Path records, through which an initiator lowers the MTU of both ends of a connection.

use std::io;

use super::{CmId, mtu_in_bytes};
use crate::sys;

/// A resolved route.
#[derive(Clone, Copy)]
pub(crate) struct Path(sys::ibv_sa_path_rec);

impl CmId {
    /// A copy of the resolved route. iWARP has none.
    pub(crate) fn path(&self) -> Option<Path> {
        // SAFETY: the id is live, and `path_rec` is null or points to a record that it owns.
        unsafe { self.raw.as_ref().route.path_rec.as_ref() }.map(|record| Path(*record))
    }

    /// Takes the place of `resolve_route`, and raises the same event.
    pub(crate) fn set_path(&mut self, path: Path) -> io::Result<()> {
        self.set_option(sys::RDMA_OPTION_IB, sys::RDMA_OPTION_IB_PATH, path.packed())
    }
}

impl Path {
    pub(crate) fn mtu(self) -> u32 {
        mtu_in_bytes(self.0.mtu.into())
    }

    /// Lowers the MTU to at most `bytes`, a power of two from 256.
    pub(crate) fn limit_mtu(mut self, bytes: u32) -> Self {
        self.0.mtu = self.0.mtu.min((bytes / 128).ilog2() as u8);
        self
    }

    /// The subnet administrator's wire format, which is what the kernel takes.
    fn packed(self) -> sys::ibv_path_data {
        const EXACTLY: u8 = 2 << 6;
        let record = self.0;
        sys::ibv_path_data {
            flags: sys::IBV_PATH_FLAG_GMP
                | sys::IBV_PATH_FLAG_PRIMARY
                | sys::IBV_PATH_FLAG_BIDIRECTIONAL,
            reserved: 0,
            path: sys::ibv_path_record {
                dgid: record.dgid,
                sgid: record.sgid,
                dlid: record.dlid,
                slid: record.slid,
                flowlabel_hoplimit: (u32::from_be(record.flow_label) << 8
                    | u32::from(record.hop_limit))
                .to_be(),
                tclass: record.traffic_class,
                reversible_numpath: 1 << 7 | 1,
                pkey: record.pkey,
                qosclass_sl: u16::from(record.sl).to_be(),
                mtu: EXACTLY | record.mtu,
                rate: EXACTLY | record.rate,
                packetlifetime: EXACTLY | record.packet_life_time,
                preference: record.preference,
                ..Default::default()
            },
        }
    }
}
