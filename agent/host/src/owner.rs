//! Whose a process is, by its cgroup.
//!
//! A path is read from its root down, and the first part that names an owner settles it.
//! Users can make cgroups of any name further down, inside their own units and containers.

use std::path::Path;

use crate::files;

const RUNTIMES: [&str; 5] =
    ["containerd.service", "k3s.service", "k3s-agent.service", "rke2-agent.service", "rke2-server.service"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// `job` is a number, or from Slurm 26.05 a SLUID.
    Slurm {
        job: String,
        step: String,
    },
    Batch {
        scheduler: Scheduler,
        job: String,
    },
    Pod {
        uid: String,
        container_id: String,
    },
    Container {
        id: String,
    },
    Unit {
        name: String,
    },
    /// What `faultline run` started outside any scheduler.
    Run {
        pid: u32,
        program: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scheduler {
    Pbs,
    Lsf,
}

impl Owner {
    pub fn of_process(proc_root: &Path, pid: u32) -> Option<Self> {
        let text = files::text(proc_root.join(format!("{pid}/cgroup")))?;
        // With the first version of cgroups, Slurm has some hierarchies and systemd has others.
        text.lines().filter_map(|line| Self::from_cgroup(line.splitn(3, ':').nth(2)?)).min()
    }

    /// The job that a Slurm inside a process's container has put it in. Whoever runs the container can forge it.
    pub fn within_container(proc_root: &Path, pid: u32, container_id: &str) -> Option<Self> {
        let text = files::text(proc_root.join(format!("{pid}/cgroup")))?;
        let below = text.lines().filter_map(|line| line.split_once(container_id)?.1.split_once('/'));
        below.filter_map(|(_, path)| Self::from_cgroup(path)).find(|owner| matches!(owner, Self::Slurm { .. }))
    }

    pub fn from_cgroup(path: &str) -> Option<Self> {
        let mut parts = path.split('/').filter(|part| !matches!(*part, "" | ".."));
        loop {
            let part = parts.next()?;
            if let Some(uid) = pod_uid(part) {
                return Some(Self::Pod {
                    uid,
                    container_id: [part].into_iter().chain(parts).find_map(container_id).unwrap_or_default(),
                });
            }
            // Under the cgroupfs driver, containerd puts a pod that the kubelet names as a slice below its own unit.
            if RUNTIMES.contains(&part) && parts.clone().next().and_then(pod_uid).is_some() {
                continue;
            }
            if part.ends_with("slurmstepd.scope") || part == "slurm" || part.starts_with("slurm_") {
                let folder = parts.find(|part| !part.starts_with("uid_"))?;
                let job = folder.strip_prefix("job_").filter(|job| is_number(job));
                let job = job.or(Some(folder).filter(|folder| is_sluid(folder)))?;
                let step = parts.next().and_then(|part| part.strip_prefix("step_")).unwrap_or_default();
                return Some(Self::Slurm { job: job.into(), step: step.into() });
            }
            if let Some((scheduler, job)) = batch_job(part, parts.clone()) {
                return Some(Self::Batch { scheduler, job });
            }
            if let Some(id) = container_id(part) {
                return Some(Self::Container { id });
            }
            if part.starts_with("user@") {
                let unit = parts.find(|part| is_unit(part)).unwrap_or(part);
                return Some(Self::Unit { name: format!("{}/{unit}", part.trim_end_matches(".service")) });
            }
            if is_unit(part) {
                return (part != "init.scope").then(|| Self::Unit { name: part.into() });
            }
        }
    }

    /// From the title that slurmstepd gives itself, as in `slurmstepd: [81234.batch]`.
    pub fn from_stepd_title(title: &str) -> Option<Self> {
        let (job, step) = title.strip_prefix("slurmstepd: [")?.split_once(']')?.0.split_once('.')?;
        let step = step.split([' ', '+']).next().unwrap_or_default();
        is_number(job).then(|| Self::Slurm { job: job.into(), step: step.into() })
    }

    /// The same for every step and container of one job.
    pub fn whole(&self) -> Self {
        match self {
            Self::Slurm { job, .. } => Self::Slurm { job: job.clone(), step: String::new() },
            other => other.clone(),
        }
    }

    /// Whether it looks after GPUs, and so holds them without being a job.
    pub fn is_gpu_service(&self) -> bool {
        const SERVICES: [&str; 6] = ["nvidia-", "dcgm", "amd-metrics", "faultline-agent", "faultline-helper", "slurmd"];
        matches!(self, Self::Unit { name } if SERVICES.iter().any(|start| name.starts_with(start)))
    }

    /// Whether it is PBS's or LSF's own service, in which jobs stay where those make no cgroups.
    pub fn is_batch_service(&self) -> bool {
        matches!(self, Self::Unit { name } if name.starts_with("pbs") || name.starts_with("lsf"))
    }

    /// Whether it is a login or the like, in which a person runs one thing after another.
    pub fn is_session(&self) -> bool {
        matches!(self, Self::Unit { name } if name.ends_with(".scope") || name.starts_with("ssh") || name.starts_with("cron"))
    }
}

pub fn is_number(text: &str) -> bool {
    leading_number(text) == Some(text)
}

/// As in `1234` of `1234[5].server`.
pub fn leading_number(text: &str) -> Option<&str> {
    text.split(|character: char| !character.is_ascii_digit()).next().filter(|digits| digits.parse::<u64>().is_ok())
}

/// An `s` and 13 of Crockford's base-32 digits.
fn is_sluid(text: &str) -> bool {
    let is_digit = |byte: u8| byte.is_ascii_digit() || (byte.is_ascii_uppercase() && !b"ILOU".contains(&byte));
    text.strip_prefix('s').is_some_and(|digits| digits.len() == 13 && digits.bytes().all(is_digit))
}

/// From `pbs_jobs.service/jobid/ID`, `pbs_jobs.service/jobs/NUMBER.PLACE` or `lsf/CLUSTER/job.ID.PID.TIME`.
fn batch_job<'a>(part: &str, mut below: impl Iterator<Item = &'a str>) -> Option<(Scheduler, String)> {
    let (scheduler, job) = match (part, below.next()?, below.next()?) {
        ("pbs_jobs.service", "jobid", id) => (Scheduler::Pbs, id.to_owned()),
        ("pbs_jobs.service", "jobs", name) => {
            // An array's subjob has its index plus one there, and any other job has 1.
            let job = match name.split_once('.').map(|(number, place)| (number, place.parse::<u32>())) {
                Some((number, Ok(place @ 2..))) => format!("{number}[{}]", place - 1),
                Some((number, Ok(_))) => number.to_owned(),
                _ => name.to_owned(),
            };
            (Scheduler::Pbs, job)
        }
        ("lsf", _, name) => (Scheduler::Lsf, name.strip_prefix("job.")?.split('.').next()?.to_owned()),
        _ => return None,
    };
    leading_number(&job).is_some().then_some((scheduler, job))
}

fn is_unit(part: &str) -> bool {
    part.ends_with(".service") || part.ends_with(".scope")
}

/// From `pod<uid>`, or systemd's `kubepods-burstable-pod<uid>.slice`, in which the uid has underscores.
/// The latter may go on with `:cri-containerd:<id>`.
fn pod_uid(part: &str) -> Option<String> {
    let part = part.split(':').next()?;
    let sliced = || part.strip_suffix(".slice").filter(|slice| slice.contains("kubepods"))?.rsplit_once("-pod");
    let uid = part.strip_prefix("pod").or_else(|| Some(sliced()?.1))?.replace('_', "-");
    (uid.len() >= 32 && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')).then_some(uid)
}

/// From `<id>`, or `docker-<id>.scope` and its like.
fn container_id(part: &str) -> Option<String> {
    let id = part.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| id.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0";

    fn slurm(job: &str, step: &str) -> Option<Owner> {
        Some(Owner::Slurm { job: job.into(), step: step.into() })
    }

    fn batch(scheduler: Scheduler, job: &str) -> Option<Owner> {
        Some(Owner::Batch { scheduler, job: job.into() })
    }

    fn unit(name: &str) -> Option<Owner> {
        Some(Owner::Unit { name: name.into() })
    }

    #[test]
    fn each_schedulers_layout_is_read() {
        let id = "ab".repeat(32);
        let pod = Some(Owner::Pod { uid: UID.into(), container_id: id.clone() });
        let sliced = UID.replace('-', "_");
        for (path, owner) in [
            ("/system.slice/slurmstepd.scope/job_81234/step_0/user/task_3".into(), slurm("81234", "0")),
            ("/system.slice/n1_slurmstepd.scope/job_7/step_batch/user/task_0".into(), slurm("7", "batch")),
            ("/slurm_n1/uid_1000/job_7/step_2/task_0".into(), slurm("7", "2")),
            ("/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0/user/task_0".into(), slurm("s5K1KKYAYG5D00", "0")),
            ("/system.slice/slurmstepd.scope/system".into(), None),
            ("/pbs_jobs.service/jobid/12[5].head".into(), batch(Scheduler::Pbs, "12[5].head")),
            ("/pbs_jobs.service/jobs/12.1/3".into(), batch(Scheduler::Pbs, "12")),
            ("/pbs_jobs.service/jobs/12.6".into(), batch(Scheduler::Pbs, "12[5]")),
            ("/pbs_jobs.service/jobid/orphan".into(), unit("pbs_jobs.service")),
            ("/lsf/east/job.12.4242.1800000000".into(), batch(Scheduler::Lsf, "12")),
            ("/system.slice/a.service/lsf/east/job.12.4242.1800000000".into(), unit("a.service")),
            (format!("/kubepods/burstable/pod{UID}/{id}"), pod.clone()),
            (format!("/system.slice/containerd.service/kubepods-pod{sliced}.slice:cri-containerd:{id}"), pod.clone()),
            (format!("/system.slice/a.service/kubepods-pod{sliced}.slice:cri-containerd:{id}"), unit("a.service")),
            ("/system.slice/containerd.service".into(), unit("containerd.service")),
            (format!("/../../pod{UID}/{id}"), pod.clone()),
            (format!("/kubepods.slice/kubepods-pod{sliced}.slice/cri-containerd-{id}.scope"), pod),
            (format!("/system.slice/docker-{id}.scope"), Some(Owner::Container { id: id.clone() })),
            (format!("/docker/{id}"), Some(Owner::Container { id: id.clone() })),
            ("/system.slice/system-serve.slice/serve@8000.service".into(), unit("serve@8000.service")),
            ("/user.slice/user-1000.slice/session-4.scope".into(), unit("session-4.scope")),
            ("/".into(), None),
        ] {
            assert_eq!(Owner::from_cgroup(&path), owner, "{path}");
        }
        assert_eq!(Owner::from_stepd_title("slurmstepd: [12.batch]\0\0"), slurm("12", "batch"));
    }

    #[test]
    fn a_users_own_cgroups_do_not_pass_for_a_schedulers() {
        let delegated = "/user.slice/user-1000.slice/user@1000.service/app.slice/slurmstepd.scope/job_7/step_0";
        assert_eq!(Owner::from_cgroup(delegated), unit("user@1000/slurmstepd.scope"));
        assert_eq!(Owner::from_cgroup("/system.slice/a.service/slurm/uid_0/job_7"), unit("a.service"));
    }
}
