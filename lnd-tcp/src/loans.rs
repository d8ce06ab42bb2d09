//! The writes whose memory the kernel still reads, and whether such writes pay. There is no I/O here.
//!
//! The kernel numbers a socket's zero-copy writes from 0, and reports ranges of them as finished. It
//! also says if it had to copy after all, as it does for a peer on the same host.

use std::{collections::VecDeque, time::Duration};

use lnet_core::SharedBuffer;
use tokio::time::Instant;

/// The kernel reports a copy even if it was of one packet, as it is for a card that cannot gather. So
/// only this many reports in a row show that lending gains nothing. Runs of eight are common there.
const COPIES_IN_A_ROW: u32 = 64;
/// A packet capture also makes the kernel copy, so a connection tries again after this long.
const AFTER_COPIES: Duration = Duration::from_secs(10);
/// Other sockets of the same user may have used up the locked-memory limit.
const AFTER_A_REFUSAL: Duration = Duration::from_secs(1);

/// The memory of one zero-copy write.
#[derive(Default)]
pub struct Loan {
    /// The heads and small payloads.
    pub(crate) gathered: Vec<u8>,
    pub(crate) payloads: Vec<SharedBuffer>,
    /// How much the socket took.
    pub(crate) bytes: usize,
    is_returned: bool,
}

/// The kernel has finished with the writes from `first` to `last`.
#[derive(Clone, Copy)]
pub(crate) struct Notice {
    pub(crate) first: u32,
    pub(crate) last: u32,
    pub(crate) was_copied: bool,
}

#[derive(Default)]
pub(crate) struct Loans {
    open: VecDeque<Loan>,
    spare: Vec<Loan>,
    /// How many have been returned, with none missing.
    returned: u64,
    copies_in_a_row: u32,
    mode: Mode,
}

#[derive(Clone, Copy, Default)]
enum Mode {
    /// One write at a time, until the kernel has sent one without a copy.
    #[default]
    Trying,
    Lending,
    CopyingUntil(Instant),
}

impl Loans {
    /// An empty loan, if the next write is to be one.
    pub(crate) fn begin(&mut self, now: Instant) -> Option<Loan> {
        if matches!(self.mode, Mode::CopyingUntil(end) if end <= now) {
            self.mode = Mode::Trying;
        }
        match self.mode {
            Mode::Trying if !self.open.is_empty() => None,
            Mode::Trying | Mode::Lending => Some(self.spare.pop().unwrap_or_default()),
            Mode::CopyingUntil(_) => None,
        }
    }

    /// Takes back what [`Self::begin`] gave. It is kept if the socket took any of it.
    pub(crate) fn end(&mut self, loan: Loan) {
        if loan.bytes > 0 { self.open.push_back(loan) } else { self.spare.push(loan) }
    }

    /// With loans open the limit is probably our own doing, and their return makes room.
    pub(crate) fn handle_refusal(&mut self, now: Instant) {
        if self.open.is_empty() {
            self.mode = Mode::CopyingUntil(now + AFTER_A_REFUSAL);
        }
    }

    /// Returns how many bytes went without a copy.
    pub(crate) fn handle_notice(&mut self, notice: Notice, now: Instant) -> usize {
        let Notice { first, last, was_copied } = notice;
        let mut bytes = 0;
        for (number, loan) in (self.returned..).zip(&mut self.open) {
            if (number as u32).wrapping_sub(first) <= last.wrapping_sub(first) {
                (loan.is_returned, bytes) = (true, bytes + loan.bytes);
            }
        }
        while let Some(mut loan) = self.open.pop_front_if(|loan| loan.is_returned) {
            loan.payloads.clear();
            self.spare.push(Loan { bytes: 0, is_returned: false, ..loan });
            self.returned += 1;
        }
        if was_copied {
            self.copies_in_a_row += 1;
            if self.copies_in_a_row >= COPIES_IN_A_ROW {
                (self.mode, self.copies_in_a_row) = (Mode::CopyingUntil(now + AFTER_COPIES), 0);
            }
            return 0;
        }
        self.copies_in_a_row = 0;
        if matches!(self.mode, Mode::Trying) {
            self.mode = Mode::Lending;
        }
        bytes
    }

    pub(crate) fn returned(&self) -> u64 {
        self.returned
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use lnet_core::Pool;

    use super::*;

    fn lend(loans: &mut Loans, now: Instant, payload: Option<SharedBuffer>) -> bool {
        let Some(mut loan) = loans.begin(now) else { return false };
        loan.payloads.extend(payload);
        loans.end(Loan { bytes: 100, ..loan });
        true
    }

    fn notice(first: u32, last: u32, was_copied: bool) -> Notice {
        Notice { first, last, was_copied }
    }

    #[test]
    fn a_connection_lends_freely_only_while_the_kernel_does_not_copy() {
        let (mut loans, now) = (Loans::default(), Instant::now());
        assert!(lend(&mut loans, now, None) && !lend(&mut loans, now, None));
        assert_eq!(loans.handle_notice(notice(0, 0, false), now), 100);
        assert!((1..=2 * COPIES_IN_A_ROW).all(|_| lend(&mut loans, now, None)));
        for number in 1..=2 * COPIES_IN_A_ROW {
            assert!(loans.begin(now).is_some(), "before notice {number}");
            let bytes = loans.handle_notice(notice(number, number, number != COPIES_IN_A_ROW), now);
            assert_eq!(bytes, if number == COPIES_IN_A_ROW { 100 } else { 0 });
        }
        assert!(!lend(&mut loans, now + AFTER_COPIES / 2, None));
        assert!(lend(&mut loans, now + AFTER_COPIES, None));
        assert!(!lend(&mut loans, now + AFTER_COPIES, None));
    }

    #[test]
    fn only_a_refusal_with_nothing_lent_pauses_lending() {
        let (mut loans, now) = (Loans { mode: Mode::Lending, ..Loans::default() }, Instant::now());
        lend(&mut loans, now, None);
        loans.handle_refusal(now);
        assert!(lend(&mut loans, now, None));
        loans.handle_notice(notice(0, 1, false), now);
        loans.handle_refusal(now);
        assert!(!lend(&mut loans, now, None) && lend(&mut loans, now + AFTER_A_REFUSAL, None));
    }

    #[test]
    fn memory_is_kept_until_every_earlier_write_is_back_also_where_numbers_wrap() {
        let (returned, now, pool) = (u64::from(u32::MAX) - 1, Instant::now(), Pool::new(8, 1));
        let mut loans = Loans { returned, mode: Mode::Lending, ..Loans::default() };
        for payload in [pool.try_take().map(Into::into), None, None] {
            lend(&mut loans, now, payload);
        }
        assert_eq!(loans.handle_notice(notice(u32::MAX, 0, false), now), 200);
        assert!(loans.returned() == returned && pool.try_take().is_none());
        loans.handle_notice(notice(u32::MAX - 1, u32::MAX - 1, false), now);
        assert!(loans.returned() == returned + 3 && pool.try_take().is_some());
    }
}
