use crate::Pid;

/// Names one run of a process in a handshake: socklnd's incarnation and o2iblnd's stamp.
///
/// A kernel sends its start time and only compares stamps for equality. Ours hold a marker byte
/// that no such time has, then the PID, then 24 random bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp(u64);

const MARKER: u64 = 0xa7;

impl Stamp {
    /// The stamp with this value on the wire.
    pub const fn new(value: u64) -> Self {
        Self(value)
    }

    /// A stamp for a new run of `pid`.
    pub fn generate(pid: Pid) -> Self {
        Self(MARKER << 56 | u64::from(pid.get()) << 24 | fastrand::u64(..1 << 24))
    }

    /// The value on the wire.
    pub const fn get(self) -> u64 {
        self.0
    }

    /// The sender's PID. `None` if the stamp is a kernel's.
    pub fn pid(self) -> Option<Pid> {
        (self.0 >> 56 == MARKER).then(|| Pid::new((self.0 >> 24) as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_stamps_hold_a_pid() {
        for pid in [Pid::LUSTRE, Pid::user(0x0fff_ffff)] {
            assert_eq!(Stamp::generate(pid).pid(), Some(pid));
        }
        let year_2100 = 4_102_444_800_u64;
        assert_eq!(Stamp::new(year_2100 * 1_000_000).pid(), None);
        assert_eq!(Stamp::new(year_2100 * 1_000_000_000).pid(), None);
    }
}
