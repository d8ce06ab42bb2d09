//! What the fuzz targets cannot reach through the public API.

use crate::facts::{cpu::CpuSet, flow_control::Dcb};

/// Reads `bytes` as the kernel's DCB attributes, and as a list of CPUs.
pub fn facts(bytes: &[u8]) {
    if let Some(dcb) = Dcb::parse(bytes) {
        assert!(dcb.dscp.iter().all(|&(_, priority)| priority < 8));
    }
    let cpus = str::from_utf8(bytes).ok().and_then(|text| text.parse::<CpuSet>().ok());
    if let Some(cpus) = cpus.filter(|cpus| !cpus.0.is_empty()) {
        assert_eq!(cpus.to_string().parse(), Ok(cpus));
    }
}
