//! Fills in what a short fault line leaves out.

use faultline_model::{KindExt, kinds::KindInfo};
use faultline_proto::{Fault, NodeState};
use prost::Message;
use xxhash_rust::xxh3::xxh3_128;

/// Completes a fault from its kind and from its node's line at that time. What it already says is kept,
/// so completing it again changes nothing. Its source stays unknown.
pub fn complete_fault(fault: &mut Fault, node: Option<&NodeState>) {
    identify(fault);
    let KindInfo { severity, blame, action, summary, .. } = *fault.kind().info();
    fault.revision = fault.revision.max(1);
    fault.count = fault.count.max(1);
    fault.last_time = fault.last_time.max(fault.time);
    fill(&mut fault.severity, || severity.into());
    fill(&mut fault.blame, || blame.into());
    fill(&mut fault.action, || action.into());
    fill(&mut fault.summary, || summary.to_owned());
    if let Some(job) = fault.job.as_mut().filter(|job| !job.user.is_empty() && !job.name.is_empty()) {
        fill(&mut job.workload, || format!("{}/{}", job.user, job.name));
    }
    if let Some(node) = node {
        fill(&mut fault.vendor, || node.vendor);
        fill(&mut fault.gpu_model, || node.gpu_model.clone());
        fill(&mut fault.driver_version, || node.driver_version.clone());
    }
}

/// Gives a fault with no id one that depends only on what its line says, so a line read twice is one fault.
pub(super) fn identify(fault: &mut Fault) {
    if fault.id.is_empty() {
        fault.id = format!("{:032x}", xxh3_128(&fault.encode_to_vec()));
    }
}

fn fill<T: Default + PartialEq>(field: &mut T, value: impl FnOnce() -> T) {
    if *field == T::default() {
        *field = value();
    }
}
