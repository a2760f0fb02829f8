//! A container's name and log, from the folders that the kubelet and Docker keep.

use std::path::PathBuf;

use faultline_host::{files, owner::Owner};
use serde::{Deserialize, Serialize};

use crate::Folders;

/// The letters and digits from which Kubernetes makes the endings of names.
const GENERATED: &str = "bcdfghjklmnpqrstvwxz2456789";
/// What training operators put between a job's name and a pod's number.
const ROLES: [&str; 6] = ["worker", "master", "launcher", "chief", "ps", "head"];
const DOCKER_CONFIG_BYTES: u64 = 1 << 20;

/// A container as a job. What is not known is empty.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Container {
    pub job_id: String,
    pub job_name: String,
    pub user: String,
    pub workload: String,
    pub attempt: Option<u32>,
    pub name: String,
    pub log: Option<PathBuf>,
}

impl Container {
    pub fn find(folders: &Folders, owner: &Owner) -> Option<Self> {
        match owner {
            Owner::Pod { uid, container_id } => Self::in_pod(folders, uid, container_id),
            Owner::Container { id } => Self::of_docker(folders, id),
            _ => None,
        }
    }

    /// Logs are at `pods/NAMESPACE_POD_UID/CONTAINER/RESTARTS.log`, with links
    /// named `containers/POD_NAMESPACE_CONTAINER-ID.log`.
    fn in_pod(folders: &Folders, uid: &str, container_id: &str) -> Option<Self> {
        let pod_folder = files::names(&folders.pod_log_dir).find(|name| name.ends_with(&format!("_{uid}")))?;
        let (namespace, pod) = pod_folder.rsplit_once('_')?.0.split_once('_')?;
        let folder = folders.pod_log_dir.join(&pod_folder);
        let (start, end) = (format!("{pod}_{namespace}_"), format!("-{container_id}.log"));
        let mut links = files::names(folders.pod_log_dir.with_file_name("containers"));
        let linked = links.find_map(|name| Some(name.strip_prefix(&start)?.strip_suffix(&end)?.to_owned()));
        let only = || <[String; 1]>::try_from(files::names(&folder).collect::<Vec<_>>()).ok().map(|[name]| name);
        let container = linked.or_else(only).unwrap_or_default();
        let logs = files::names(folder.join(&container));
        let attempt = logs.filter_map(|name| name.strip_suffix(".log")?.parse::<u32>().ok()).max();
        let log = attempt.map(|attempt| folder.join(&container).join(format!("{attempt}.log")));
        let (job_id, workload) = (format!("{namespace}/{pod}"), format!("{namespace}/{}", top_owner(pod)));
        Some(Self { job_id, job_name: pod.into(), user: namespace.into(), workload, attempt, name: container, log })
    }

    fn of_docker(folders: &Folders, id: &str) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Described {
            name: String,
            #[serde(default)]
            restart_count: u32,
        }
        let folder = folders.docker_container_dir.join(id);
        let described = files::bytes(folder.join("config.v2.json"), DOCKER_CONFIG_BYTES).ok()?;
        let Described { name, restart_count } = serde_json::from_slice(&described).ok()?;
        let (job_name, short_id) = (name.trim_start_matches('/'), &id[..12]);
        Some(Self {
            job_id: short_id.into(),
            job_name: job_name.into(),
            workload: format!("docker/{job_name}"),
            attempt: Some(restart_count),
            name: short_id.into(),
            log: Some(folder.join(format!("{id}-json.log"))).filter(|log| log.exists()),
            ..Self::default()
        })
    }
}

/// The name of a pod's top-level owner, as far as the pod's own name tells it.
fn top_owner(pod: &str) -> &str {
    let is_generated = |part: &str| (5..=10).contains(&part.len()) && part.chars().all(|c| GENERATED.contains(c));
    let mut name = pod;
    while let Some((rest, last)) = name.rsplit_once('-') {
        if !(is_generated(last) || last.bytes().all(|byte| byte.is_ascii_digit()) || ROLES.contains(&last)) {
            break;
        }
        name = rest;
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_is_what_its_pods_names_share() {
        for (pod, owner) in [
            ("serve-7d9f8b6c54-x2kqp", "serve"),
            ("nightly-eval-29012345-b7hjm", "nightly-eval"),
            ("llama-70b-worker-12", "llama-70b"),
            ("train-0-zw4rt", "train"),
            ("notebook", "notebook"),
        ] {
            assert_eq!(top_owner(pod), owner);
        }
    }
}
