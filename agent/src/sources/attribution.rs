//! Takes a fault from a log to the node, and looks up whatever the node cannot know without I/O.

use std::{path::Path, time::Duration};

use faultline_host::{
    owner::Owner,
    process::{self, Stat},
};
use faultline_model::{Facts, Trusted};
use faultline_proto::{Ending, Fault, Source, Time};

use super::devices::bus;
use crate::{node::Origin, pipeline::Pipeline};

/// How long after a fault a living process with its pid is still taken for the same one.
const PID_STILL_GOOD: Duration = Duration::from_secs(60);

/// Fills in a fault's job, rank, GPU and driver, and records what it means for the node's fitness.
/// Takes every revision of every fault.
pub fn attribute(pipeline: &Pipeline, fault: &mut Fault, origin: Origin<'_>) {
    if fault.source() == Source::Job && fault.node != pipeline.name {
        return pipeline.node().jobs.complete_job(fault);
    }
    let (host, now) = (&pipeline.host, Time::now());
    if !pipeline.node().find_job(fault, origin) {
        let is_fresh = pipeline.node().is_this_boot(fault.at(), origin) && now.since(fault.at()) < PID_STILL_GOOD;
        let living = || owner_of_living(&host.proc_root, fault.pid.filter(|_| is_fresh)?, fault.at());
        // The OOM killer names its victim's cgroup, which outlasts the process.
        let cgroup = fault.cgroup().filter(|_| fault.trust().may_condemn()).or(origin.cgroup);
        if let Some(owner) = cgroup.and_then(Owner::from_cgroup).or_else(living) {
            // Only a service's user is looked up, as a person's name can be on a server that hangs.
            let is_service = matches!(owner, Owner::Unit { .. }) && !owner.is_session();
            let user = origin.uid.filter(|_| is_service).map(process::user_name).unwrap_or_default();
            fault.job = pipeline.node().job_of(&owner, user);
        }
    }
    let unknown_driver = pipeline.node().find_device(fault, origin, now);
    // Most faults are newer than the last poll.
    if let Some(vendor) = unknown_driver {
        let module = bus::module(&host.sys_root, &host.proc_root, vendor);
        let mut node = pipeline.node();
        node.confirm_driver(vendor, module.as_ref(), now);
        node.find_device(fault, origin, now);
    }
    let mut node = pipeline.node();
    let is_this_boot = node.is_this_boot(fault.at(), origin);
    node.take_fault(fault, is_this_boot);
}

/// Fills in each failure as `fill` does a fault, and leaves out what the ending says once for all of them.
pub fn attribute_failures(ending: &mut Ending, mut fill: impl FnMut(&mut Fault)) {
    for fault in ending.failures.iter_mut().filter_map(|failure| failure.fault.as_mut()) {
        (fault.job, fault.time) = (ending.job.clone(), fault.time.or(ending.time));
        fill(fault);
        (fault.job, fault.path, fault.revision) = Default::default();
    }
}

/// The owner of a process that is alive now and already was at `time`.
fn owner_of_living(proc_root: &Path, pid: u32, time: Time) -> Option<Owner> {
    let started = Time::now() - Stat::read(proc_root, pid)?.age(proc_root);
    Owner::of_process(proc_root, pid)
        .filter(|owner| started <= time + Duration::from_secs(1) && !owner.is_gpu_service())
}
