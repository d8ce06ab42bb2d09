//! Why a connection closes, and whether that counts against its peer.

use lnet_core::driver::Ni;
use lnet_core::{Error, ErrorKind, ProcessId, Refusal};

use crate::memory::RAISE_THE_LIMIT;
use crate::verbs::{Breakdown, CmEvent, WorkError};

pub(super) struct FailureSource<'a> {
    pub(super) ni: &'a Ni,
    pub(super) peer: ProcessId,
    pub(super) device: &'a str,
}

impl FailureSource<'_> {
    /// `None` if the connection goes on.
    pub(super) fn event(&self, event: CmEvent) -> Option<Error> {
        let Self { peer, device, .. } = self;
        Some(match event {
            CmEvent::Disconnected | CmEvent::Rejected { .. } => {
                lost(format!("{peer} closed the connection"))
            }
            CmEvent::Failed(error) => lost(format!("the connection to {peer} failed: {error}")),
            CmEvent::DeviceRemoved => {
                Error::new(ErrorKind::Device, format!("{device} was removed"))
            }
            CmEvent::AddressChanged => lost(format!("our address moved away from {device}")),
            _ => return None,
        })
    }

    pub(super) fn work(&self, error: WorkError) -> Error {
        let peer = self.peer;
        if error.is_silence() {
            return lost(format!("{peer} stopped acknowledging ({error})")).with_fix(
                "check that its host is up, and that every link on the way carries our MTU",
            );
        }
        if error.is_violation() {
            self.ni.refuse(
                Refusal::Protocol,
                peer,
                format_args!("{} reports: {error}", self.device),
            );
        } else if error.is_unreceived() {
            self.ni.refuse(Refusal::Stalled, peer, "it posts no receive buffers");
        }
        lost(format!("the connection to {peer} failed: {error}"))
    }

    pub(super) fn breakdown(&self, breakdown: Breakdown) -> Error {
        let Self { peer, device, .. } = self;
        let error = lost(format!("{device} stopped the connection to {peer}: {breakdown}"));
        if breakdown.is_violation() {
            self.ni.refuse(Refusal::Protocol, peer, &error);
            return error;
        }
        let error = error.with_fix("see `dmesg`; the next message connects again");
        self.ni.refuse(Refusal::Resources, peer, &error);
        error
    }

    pub(super) fn hoarding(&self) -> Error {
        let cause =
            format!("{} finished no transfer while others waited for locked memory", self.peer);
        Error::new(ErrorKind::TimedOut, cause)
            .with_fix(format!("check that peer, and if `ulimit -l` is low here, {RAISE_THE_LIMIT}"))
    }

    pub(super) fn closing(&self, reason: &Error) {
        match reason.kind() {
            ErrorKind::Protocol => self.ni.refuse(Refusal::Protocol, self.peer, reason),
            ErrorKind::TimedOut => self.ni.refuse(Refusal::Stalled, self.peer, reason),
            _ => tracing::debug!(peer = %self.peer, %reason, "closing a connection"),
        }
    }
}

fn lost(cause: String) -> Error {
    Error::new(ErrorKind::ConnectionLost, cause)
}
