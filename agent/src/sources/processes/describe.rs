//! The job and the rank that a process's owner and environment spell.

use std::path::Path;

use faultline_helper::{Container, Inspection};
use faultline_host::{owner::Owner, process::Stat};
use faultline_proto::Job;

use super::schedulers::batch_job_name;
use crate::node::jobs::{Rank, bare_job};

const FRAMEWORK_RANKS: [&str; 2] = ["RANK", "OMPI_COMM_WORLD_RANK"];
const LAUNCHER_RANKS: [&str; 3] = ["PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];

pub fn rank(owner: &Owner, inspection: &Inspection) -> Option<Rank> {
    let first = |names: &[&str]| names.iter().find_map(|name| inspection.variables.get(*name)?.parse().ok());
    // A batch script is always task 0 of its own step, whatever it goes on to start.
    let is_script = matches!(owner, Owner::Slurm { step, .. } if step.parse::<u32>().is_err());
    let frameworks = first(&FRAMEWORK_RANKS).map(|number| Rank { is_frameworks: true, number });
    frameworks.or(first(&LAUNCHER_RANKS).filter(|_| !is_script).map(|number| Rank { is_frameworks: false, number }))
}

pub fn describe(node: &str, owner: &Owner, stat: &Stat, user: &str, inspection: &Inspection) -> Job {
    if let Some(container) = inspection.container.clone() {
        let Container { job_id: id, job_name: name, user, workload, attempt, name: container, .. } = container;
        return Job { id, name, user, workload, attempt, container, ..Job::default() };
    }
    let mut job = match owner {
        Owner::Pod { uid, .. } => return Job { id: uid.clone(), ..Job::default() },
        _ => bare_job(owner, node).unwrap_or_default(),
    };
    let variable = |name| inspection.variables.get(name).cloned();
    match owner {
        // Root has processes in anyone's job, such as the one that holds the allocation.
        Owner::Slurm { step, .. } if user == "root" && (step == "extern" || variable("SLURM_JOB_NAME").is_none()) => {
            return job;
        }
        Owner::Slurm { .. } => {
            (job.name, job.cluster) =
                (variable("SLURM_JOB_NAME").unwrap_or_default(), variable("SLURM_CLUSTER_NAME").unwrap_or_default());
            let restarts = variable("SLURM_RESTART_COUNT").and_then(|count| count.parse().ok());
            job.attempt = restarts.or((!job.name.is_empty()).then_some(0));
        }
        Owner::Batch { scheduler, .. } => match batch_job_name(*scheduler, inspection) {
            Some(name) => job.name = name.into(),
            None if user == "root" => return job,
            None => {}
        },
        _ if job.name.is_empty() => job.name.clone_from(&stat.name),
        _ => {}
    }
    job.user = user.into();
    if job.workload.is_empty() && !job.name.is_empty() {
        job.workload = format!("{user}/{}", job.name);
    }
    job
}

/// Whether a file's name ends in the rank, as Slurm's `%t` makes it, so that it is that rank's alone.
pub fn is_named_for(path: &Path, rank: u32, job_id: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().replacen(job_id, "-", 1);
    name.rsplit(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty()).and_then(|digits| digits.parse().ok())
        == Some(rank)
}
