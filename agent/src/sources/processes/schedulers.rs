//! What schedulers tell a job in its environment. The job's user can set any of it.

use std::path::Path;

use faultline_helper::{HET_GROUP_ID, Inspection};
use faultline_host::{
    files,
    owner::{Owner, Scheduler, is_number, leading_number},
};

/// Only root can write here. Any other path could be a FIFO, or on a mount that hangs.
const PBS_NODE_FOLDERS: [&str; 3] = ["/var/spool/pbs/aux", "/var/spool/PBS/aux", "/var/spool/torque/aux"];

fn variable<'a>(inspection: &'a Inspection, name: &str) -> Option<&'a str> {
    inspection.variables.get(name).map(String::as_str)
}

fn number<'a>(inspection: &'a Inspection, name: &str) -> Option<&'a str> {
    variable(inspection, name).filter(|text| is_number(text))
}

pub fn slurm_job_number(inspection: &Inspection) -> Option<String> {
    number(inspection, "SLURM_JOB_ID").map(str::to_owned)
}

/// The job of PBS's or LSF's that the process says it is in.
pub fn claimed_job(inspection: &Inspection) -> Option<(Scheduler, String)> {
    let of_lsf = number(inspection, "LSB_JOBID").map(|job| match number(inspection, "LSB_JOBINDEX") {
        Some("0") | None => job.to_owned(),
        Some(index) => format!("{job}[{index}]"),
    });
    let is_id = |id: &&str| {
        leading_number(id).is_some() && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"[]._-".contains(&byte))
    };
    let of_pbs = variable(inspection, "PBS_JOBID").filter(is_id).map(str::to_owned);
    of_lsf.map(|job| (Scheduler::Lsf, job)).or(of_pbs.map(|job| (Scheduler::Pbs, job)))
}

pub fn batch_job_name(scheduler: Scheduler, inspection: &Inspection) -> Option<&str> {
    match scheduler {
        Scheduler::Pbs => variable(inspection, "PBS_JOBNAME"),
        // An array's element has its index after the array's name.
        Scheduler::Lsf => variable(inspection, "LSB_JOBNAME").map(|name| match name.rsplit_once('[') {
            Some((array, index)) if index.strip_suffix(']').is_some_and(is_number) => array,
            _ => name,
        }),
    }
}

/// Another id under which the scheduler shows the job: `81234_7`, `81234+1`, or PBS's without its server.
pub fn alias(owner: &Owner, inspection: &Inspection) -> Option<String> {
    match owner {
        Owner::Slurm { job, .. } => {
            let mut parts = inspection.variables.iter().filter(|(_, id)| *id == job);
            let part = parts.find_map(|(name, _)| name.strip_prefix(HET_GROUP_ID).filter(|part| is_number(part)));
            let of_part = number(inspection, &format!("{HET_GROUP_ID}0")).zip(part);
            let of_task = number(inspection, "SLURM_ARRAY_JOB_ID").zip(number(inspection, "SLURM_ARRAY_TASK_ID"));
            let of_part = of_part.map(|(leader, part)| format!("{leader}+{part}"));
            of_part.or(of_task.map(|(array, task)| format!("{array}_{task}")))
        }
        Owner::Batch { job, .. } => job.split_once('.').map(|(short, _)| short.to_owned()),
        _ => None,
    }
}

/// Whether all that the job's files here hold was printed on this node.
pub fn is_local(owner: &Owner, inspection: &Inspection) -> bool {
    match owner {
        Owner::Slurm { .. } => variable(inspection, "SLURM_JOB_NUM_NODES") == Some("1"),
        // Each host, and its number of slots.
        Owner::Batch { scheduler: Scheduler::Lsf, .. } => {
            variable(inspection, "LSB_MCPU_HOSTS").is_none_or(|hosts| hosts.split_whitespace().count() <= 2)
        }
        // Only the node that gathers the others' output has the list.
        Owner::Batch { scheduler: Scheduler::Pbs, .. } => variable(inspection, "PBS_NODEFILE").is_none_or(|path| {
            let is_roots = PBS_NODE_FOLDERS.iter().any(|folder| Path::new(path).parent() == Some(Path::new(folder)));
            let hosts = is_roots.then(|| files::text(path)).flatten();
            hosts.is_some_and(|hosts| hosts.lines().all(|host| Some(host) == hosts.lines().next()))
        }),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(environment: &str) -> Inspection {
        let pairs = environment.split(',').filter_map(|pair| pair.split_once('='));
        Inspection { variables: pairs.map(|(name, value)| (name.into(), value.into())).collect(), ..Default::default() }
    }

    #[test]
    fn a_task_and_a_part_have_the_ids_that_squeue_shows() {
        const PARTS: &str = "SLURM_JOB_ID=70,SLURM_JOB_ID_HET_GROUP_0=70,SLURM_JOB_ID_HET_GROUP_1=71";
        for (job, environment, shown) in [
            ("90", "SLURM_ARRAY_JOB_ID=81,SLURM_ARRAY_TASK_ID=7", Some("81_7")),
            ("71", PARTS, Some("70+1")),
            ("70", PARTS, Some("70+0")),
            // It was submitted from that job, and has its environment.
            ("99", PARTS, None),
            ("90", "SLURM_ARRAY_JOB_ID=81,SLURM_ARRAY_TASK_ID=x", None),
        ] {
            let owner = Owner::Slurm { job: job.into(), step: String::new() };
            assert_eq!(alias(&owner, &with(environment)).as_deref(), shown);
        }
    }

    #[test]
    fn only_a_well_formed_id_is_taken_from_the_environment() {
        for (environment, job) in [
            ("LSB_JOBID=12,LSB_JOBINDEX=0", Some((Scheduler::Lsf, "12"))),
            ("LSB_JOBID=12,LSB_JOBINDEX=3", Some((Scheduler::Lsf, "12[3]"))),
            ("PBS_JOBID=12[3].head-1", Some((Scheduler::Pbs, "12[3].head-1"))),
            ("PBS_JOBID=12 x", None),
            ("PBS_JOBID=,LSB_JOBID=a", None),
        ] {
            assert_eq!(claimed_job(&with(environment)), job.map(|(scheduler, id)| (scheduler, id.to_owned())));
        }
    }

    #[test]
    fn a_log_is_local_unless_the_job_may_have_other_hosts() {
        for (scheduler, environment, local) in [
            (Scheduler::Lsf, "LSB_MCPU_HOSTS=n1 8 ", true),
            (Scheduler::Lsf, "LSB_MCPU_HOSTS=n1 8 n2 8 ", false),
            (Scheduler::Pbs, "", true),
            (Scheduler::Pbs, "PBS_NODEFILE=/proc/sys/kernel/hostname", false),
        ] {
            assert_eq!(is_local(&Owner::Batch { scheduler, job: "1".into() }, &with(environment)), local);
        }
    }
}
