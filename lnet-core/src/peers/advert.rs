//! What a node says about itself, in answer to a ping and in a push.

use bytes::{Buf, BufMut};

use crate::{Nid, Pid};

const MAGIC: u32 = 0x7069_6e67;
const STATUS_UP: u32 = 0x15aa_c0de;
const STATUS_DOWN: u32 = 0xdead_face;
const ENTRY_LEN: usize = 16;

const HAS_STATUS: u32 = 0x02;
const ROUTING_OFF: u32 = 0x04;
const MULTI_RAIL: u32 = 0x08;
const DISCOVERY: u32 = 0x10;
const LARGE_ENTRIES: u32 = 0x20;
const LARGE_PRIMARY: u32 = 0x40;
/// Ours. Kernels pass over bits that they do not know.
const USER_SPACE: u32 = 1 << 31;
/// Ours too, and set together with `ROUTING_OFF`.
const HANDING_OVER: u32 = 1 << 30;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Advert {
    pub(crate) pid: Pid,
    /// Raised at each change.
    pub(crate) sequence: u32,
    /// The primary first, without `0@lo`.
    pub(crate) nids: Vec<Nid>,
    /// Those of them that are down.
    pub(crate) down: Vec<Nid>,
    pub(crate) routing: bool,
    /// It is a router that is about to stop. It wants no new traffic, but still forwards.
    pub(crate) handing_over: bool,
    pub(crate) multi_rail: bool,
    pub(crate) discovery: bool,
    pub(crate) kernel: bool,
}

impl Advert {
    /// That of a node which has not started.
    pub(crate) fn empty(pid: Pid) -> Self {
        let (nids, down) = (Vec::new(), Vec::new());
        Self {
            pid,
            sequence: 0,
            nids,
            down,
            routing: false,
            handing_over: false,
            multi_rail: false,
            discovery: false,
            kernel: false,
        }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let status = |nid: &Nid| if self.down.contains(nid) { STATUS_DOWN } else { STATUS_UP };
        let all = [Nid::LOOPBACK].iter().chain(&self.nids);
        let short: Vec<_> = all.filter_map(|nid| Some((nid.to_short()?, status(nid)))).collect();
        let large: Vec<_> = self.nids.iter().filter(|nid| nid.to_short().is_none()).collect();
        let flags = [
            (true, HAS_STATUS),
            (!self.routing, ROUTING_OFF),
            (self.handing_over, HANDING_OVER),
            (self.multi_rail, MULTI_RAIL),
            (self.discovery, DISCOVERY),
            (!large.is_empty(), LARGE_ENTRIES),
            (self.nids.first().is_some_and(|primary| primary.to_short().is_none()), LARGE_PRIMARY),
            (!self.kernel, USER_SPACE),
        ];
        let features = flags.iter().filter(|(set, _)| *set).map(|(_, bits)| bits).sum();
        let len = |nid: &Nid| (8 + usize::from(nid.to_large()[0])).next_multiple_of(4);
        let total = match large.iter().map(|nid| 4 + len(nid)).sum::<usize>() {
            0 => 0,
            bytes => ENTRY_LEN * (1 + short.len()) + bytes,
        };
        let mut out = Vec::new();
        for word in [MAGIC, features, self.pid.get(), short.len() as u32] {
            out.put_u32_le(word);
        }
        for (index, (nid, status)) in short.into_iter().enumerate() {
            let (status, extra) = if index == 0 { (self.sequence, total) } else { (status, 0) };
            out.put_u64_le(nid);
            out.put_u32_le(status);
            out.put_u32_le(extra as u32);
        }
        for nid in large {
            out.put_u32_le(status(nid));
            out.put_slice(&nid.to_large()[..len(nid)]);
        }
        out
    }

    /// A buffer that was cut short gives the NIDs that fit.
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, &'static str> {
        let mut input = bytes;
        if input.len() < 2 * ENTRY_LEN {
            return Err("too few bytes");
        }
        let [magic, features, pid, count] = [(); 4].map(|()| input.get_u32_le());
        match magic {
            MAGIC => {}
            _ if magic == MAGIC.swap_bytes() => {
                return Err("the other byte order, which is not supported");
            }
            _ => return Err("a wrong magic number"),
        }
        let entry = |input: &mut &[u8]| {
            (Nid::from_short(input.get_u64_le()), input.get_u32_le(), input.get_u32_le())
        };
        let (first, sequence, total) = entry(&mut input);
        if features & HAS_STATUS == 0 || count == 0 || first != Some(Nid::LOOPBACK) {
            return Err("a list that does not start with 0@lo");
        }
        let listed = count as usize - 1;
        let present = listed.min(input.len() / ENTRY_LEN);
        let mut nids: Vec<_> = (0..present)
            .map(|_| entry(&mut input))
            .filter_map(|(nid, status, _)| Some((nid?, status)))
            .collect();

        if features & LARGE_ENTRIES != 0 && present == listed {
            let range = bytes.len() - input.len()..bytes.len().min(total as usize);
            let large = decode_large(bytes.get(range).unwrap_or_default());
            let primary = usize::from(features & LARGE_PRIMARY != 0).min(large.len());
            nids.splice(..0, large[..primary].iter().copied());
            nids.extend(&large[primary..]);
        }
        Ok(Self {
            pid: Pid::new(pid),
            sequence,
            down: nids
                .iter()
                .filter(|(_, status)| *status != STATUS_UP)
                .map(|&(nid, _)| nid)
                .collect(),
            nids: nids.into_iter().map(|(nid, _)| nid).collect(),
            routing: features & ROUTING_OFF == 0,
            handing_over: features & (USER_SPACE | HANDING_OVER) == USER_SPACE | HANDING_OVER,
            multi_rail: features & MULTI_RAIL != 0,
            discovery: features & DISCOVERY != 0,
            kernel: features & USER_SPACE == 0,
        })
    }
}

fn decode_large(mut input: &[u8]) -> Vec<(Nid, u32)> {
    let mut nids = Vec::new();
    while let Some(&size) = input.get(4) {
        let len = 8 + usize::from(size);
        let mut large = [0; 20];
        let (Some(from), Some(to)) = (input.get(4..4 + len), large.get_mut(..len)) else { break };
        to.copy_from_slice(from);
        let status = (&input[..4]).get_u32_le();
        nids.extend(Nid::from_large(large).map(|nid| (nid, status)));
        input = input.get(4 + len.next_multiple_of(4)..).unwrap_or_default();
    }
    nids
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advert(nids: &str) -> Advert {
        let nids = nids.split(' ').map(|nid| nid.parse().unwrap()).collect();
        Advert {
            sequence: 1,
            nids,
            multi_rail: true,
            discovery: true,
            ..Advert::empty(Pid::LUSTRE)
        }
    }

    #[test]
    fn a_kernels_answer_encodes_again_to_the_same_bytes() {
        // From Lustre 2.17.0.
        let captured = b"gnip\x1e\0\0\0\x39\x30\0\0\x02\0\0\0\0\0\0\0\0\0\x09\0\x01\0\0\0\0\0\0\0\
            \x02\0\x0a\x0a\0\0\x02\0\xde\xc0\xaa\x15\0\0\0\0";
        let kernel = Advert { kernel: true, ..advert("10.10.0.2@tcp") };
        assert_eq!(Advert::decode(captured), Ok(kernel.clone()));
        assert_eq!(kernel.encode(), captured);
    }

    #[test]
    fn a_router_says_which_of_its_nids_are_down() {
        let mut router =
            Advert { routing: true, ..advert("10.0.0.1@o2ib 10.0.1.1@tcp fd00::1@tcp1") };
        router.down = router.nids[1..].to_vec();
        assert_eq!(router.encode()[4] & 0x1f, 0x1a);
        assert_eq!(Advert::decode(&router.encode()), Ok(router));
    }

    #[test]
    fn a_large_nid_takes_the_room_that_its_size_says() {
        let mut sent = advert("10.0.0.1@o2ib fd00::1@tcp");
        let mut odd = [0; 20];
        odd[..9].fill(1);
        sent.nids.insert(1, Nid::from_large(odd).unwrap());
        assert_eq!(Advert::decode(&sent.encode()), Ok(sent));
    }

    #[test]
    fn the_primary_stays_first() {
        for nids in [
            "10.0.0.1@o2ib 10.0.0.1@tcp",
            "10.0.0.1@o2ib fd00::1@tcp",
            "fd00::1@tcp 10.0.0.1@o2ib fd00::2@tcp",
        ] {
            assert_eq!(Advert::decode(&advert(nids).encode()), Ok(advert(nids)));
        }
    }

    #[test]
    fn a_cut_answer_gives_its_first_nids_and_a_damaged_one_never_panics() {
        let sent = advert("10.0.0.1@o2ib fd00::1@tcp");
        let bytes = sent.encode();
        for len in 0..bytes.len() {
            assert!(
                Advert::decode(&bytes[..len]).map_or(true, |cut| sent.nids.starts_with(&cut.nids))
            );
            for value in [0, 0x7f, 0xff] {
                let mut damaged = bytes.clone();
                damaged[len] = value;
                let in_magic = len < 4;
                assert!(Advert::decode(&damaged).is_err() || !in_magic);
            }
        }
    }
}
