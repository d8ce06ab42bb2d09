//! `memlock`: the limit on locked memory.

use lnd_o2ib::O2ibOptions;
use lnet_core::MAX_PAYLOAD;
use lnet_facts::text::rounded_size;

use super::Case;
use crate::{
    Finding,
    facts::process::{Capability, Launcher, UNLIMITED},
};

const MESSAGE: u64 = MAX_PAYLOAD as u64;
/// One message each way, and the first connection's queues.
const LEAST_LOCKED: u64 = 2 * MESSAGE + (332 << 10);

/// Whether the limit keeps o2ib from starting.
pub(super) fn starves_o2ib(case: &Case<'_>) -> bool {
    case.system.memlock().is_some_and(|(soft, _)| soft < LEAST_LOCKED) && !is_exempt(case)
}

fn is_exempt(case: &Case<'_>) -> bool {
    case.system.has_capability(Capability::IpcLock) == Some(true)
}

pub(super) fn check(case: &Case<'_>) -> Vec<Finding> {
    let Some((limit, _)) = case.system.memlock() else {
        return vec![Finding::unknown("the locked-memory limit cannot be read")];
    };
    let found = format!("the locked-memory limit is {}", rounded_size(limit));
    let credits = case
        .o2ib_rails()
        .map(|rail| rail.o2ib.peer_credits.unwrap_or(O2ibOptions::default().peer_credits));
    let wanted =
        credits.map(|credits| 2 * u64::from(credits) * MESSAGE).reduce(|all, one| all + one);
    let too_low = format!("{found}, and o2ib needs {}", rounded_size(LEAST_LOCKED));
    let fix = raise_memlock(case);
    vec![match wanted {
        _ if limit == UNLIMITED => Finding::ok("locked memory is unlimited"),
        _ if starves_o2ib(case) => Finding::new(case.rdma_gravity(), too_low).with_fix(fix),
        _ if limit < LEAST_LOCKED => {
            Finding::warn(format!("{too_low}; only CAP_IPC_LOCK exempts this process"), fix)
        }
        _ if is_exempt(case) => {
            Finding::ok(format!("{found}, but CAP_IPC_LOCK exempts this process"))
        }
        None => Finding::ok(format!("{found}, and tcp locks nothing")),
        Some(wanted) if limit < wanted => Finding::warn(
            format!(
                "{found}, which holds o2ib back: one peer's messages can take {}",
                rounded_size(wanted)
            ),
            fix,
        ),
        Some(wanted) => Finding::ok(format!(
            "{found}, and one peer's messages can take {}",
            rounded_size(wanted)
        )),
    }]
}

fn raise_memlock(case: &Case<'_>) -> String {
    match case.system.launcher() {
        Launcher::Slurm => "set LimitMEMLOCK=infinity in slurmd.service, and \
                            PropagateResourceLimitsExcept=MEMLOCK in slurm.conf"
            .into(),
        Launcher::Container => {
            "start the container with --ulimit memlock=-1, or give it CAP_IPC_LOCK".into()
        }
        Launcher::Service(unit) => {
            format!("sudo systemctl edit {unit}, and set LimitMEMLOCK=infinity under [Service]")
        }
        Launcher::Login => "ulimit -l unlimited, after adding `* - memlock unlimited` to \
                            /etc/security/limits.conf and logging in again; for a service, LimitMEMLOCK=infinity"
            .into(),
    }
}
