//! Warns of NIs in one subnet whose interfaces Linux would not keep apart.

use crate::diagnostic::Warning;
use crate::host::{Host, device_of};
use crate::resolve::LocalNi;
use crate::syntax::nid_set::same_subnet;

/// A warning if some of `nis` share a subnet and would get each other's traffic.
pub(crate) fn warning(host: &Host, nis: &[LocalNi]) -> Option<Warning> {
    let has_neighbour = |ni: &&LocalNi| {
        nis.iter().any(|other| {
            let bits = ni.prefix_len.min(other.prefix_len).into();
            device_of(&other.interface) != device_of(&ni.interface)
                && same_subnet(ni.nid.ip(), other.nid.ip(), bits)
        })
    };
    let sharing: Vec<_> =
        nis.iter().filter(|ni| ni.nid.ip().is_ipv4()).filter(has_neighbour).collect();
    let interfaces = host.interfaces().iter();
    let interfaces: Vec<_> = interfaces
        .filter(|interface| sharing.iter().any(|ni| ni.interface == interface.name()))
        .collect();
    let settings: Vec<_> = interfaces
        .iter()
        .flat_map(|interface| interface.settings_to_share_subnet().to_vec())
        .collect();
    let names: Vec<_> = interfaces.iter().map(|interface| interface.name()).collect();
    let message = format!(
        "{} share a subnet, and Linux may take one rail's traffic in by another's interface, \
             or drop it; run `sudo sysctl -w {}`",
        names.join(" and "),
        settings.join(" ")
    );
    (!settings.is_empty()).then(|| Warning::new(None, message))
}
