//! Says which job each pod is part of: by its owners, and never by its name. It does no I/O.

use std::collections::{BTreeMap, HashMap};

use super::{
    owner::{Owner, is_a_run},
    pod::{Pod, Reference},
};

const JOB_INDEX: &str = "batch.kubernetes.io/job-completion-index";

/// One object's, or one gang's, run of a job.
#[derive(Debug, Clone, Default)]
pub struct Run<'a> {
    /// The job's name. A gang has no object, and so no kind or uid.
    pub top: Reference,
    /// The name of what outlives it, such as its CronJob.
    pub workload: String,
    pub owner: Option<&'a Owner>,
    pub parts: Vec<Part<'a>>,
}

/// A pod's place in a run.
#[derive(Debug, Clone)]
pub struct Part<'a> {
    pub pod: &'a Pod,
    pub owner: Option<&'a Owner>,
    /// What its replacement will have too. Ray's pods come and go, and have none.
    pub slot: Option<String>,
    pub rank: Option<u32>,
    /// How often the whole job had been restarted, where its operator counts.
    pub restarts: u32,
}

/// One namespace's owners, by uid.
pub type Owners<'a> = HashMap<&'a str, &'a Owner>;

/// The objects above a pod that are each a run, lowest first, and the owner above those.
fn chain<'a>(pod: &'a Pod, owners: &Owners<'a>) -> (Vec<&'a Reference>, Option<&'a Reference>) {
    let (mut runs, mut next) = (Vec::new(), pod.owner.as_ref());
    while let Some(run) = next.filter(|it| is_a_run(it) && !runs.contains(it)) {
        runs.push(run);
        next = owners.get(&*run.uid).and_then(|owner| owner.parent.as_ref());
    }
    (runs, next)
}

/// Whether it names an owner that another watch has yet to bring.
pub fn lacks_an_owner(pod: &Pod, owners: &Owners<'_>) -> bool {
    chain(pod, owners).0.iter().any(|run| !owners.contains_key(&*run.uid))
}

/// One namespace's runs, those that have no pod left among them.
pub fn join<'a>(pods: &[&'a Pod], owners: &Owners<'a>) -> Vec<Run<'a>> {
    let mut runs = BTreeMap::<Reference, Run<'a>>::new();
    let tops = owners.values().filter(|owner| !owner.parent.as_ref().is_some_and(is_a_run));
    for owner in tops {
        let workload = owner.parent.as_ref().unwrap_or(&owner.this).name.clone();
        runs.insert(key(&owner.this), Run { top: owner.this.clone(), workload, owner: Some(owner), parts: Vec::new() });
    }
    let borrowers = Vec::from_iter(owners.values().filter(|owner| owner.borrows.is_some()));
    for pod in pods {
        let (top, workload) = job_of(pod, owners);
        let borrowers =
            borrowers.iter().filter(|it| top.kind == "RayCluster" && it.borrows.as_ref() == Some(&top.name));
        let borrowers = borrowers.map(|it| (it.this.clone(), it.this.name.clone()));
        for (top, workload) in borrowers.chain([(top.clone(), workload)]) {
            let run = runs.entry(key(&top)).or_insert_with(|| Run { top, workload, ..Run::default() });
            let owner = pod.owner.as_ref().and_then(|owner| owners.get(&*owner.uid).copied());
            let counted = pod.number("jobset.sigs.k8s.io/restart-attempt").or(run.owner.map(|it| it.retries));
            run.parts.push(Part { pod, owner, slot: None, rank: None, restarts: counted.unwrap_or(0) });
        }
    }
    runs.values_mut().for_each(number);
    runs.into_values().collect()
}

/// A reference may name another version of its object's kind than the one that is watched.
fn key(top: &Reference) -> Reference {
    Reference { name: top.name.clone(), uid: top.uid.clone(), ..Reference::default() }
}

/// The top of the pod's run, and its workload's name.
fn job_of(pod: &Pod, owners: &Owners<'_>) -> (Reference, String) {
    let gang = |name: &str| (Reference { name: name.into(), ..Reference::default() }, name.to_owned());
    let (runs, above) = chain(pod, owners);
    if let Some(&top) = runs.last() {
        // Where a Job cannot be read, its pods still say whose it is.
        let named = pod.mark("jobset.sigs.k8s.io/jobset-name").or(pod.mark("training.kubeflow.org/job-name"));
        return match named.filter(|_| top.kind == "Job" && !owners.contains_key(&*top.uid)) {
            Some(name) => owners
                .values()
                .find(|it| it.this.name == name && it.this.kind != "Job" && !it.parent.as_ref().is_some_and(is_a_run))
                .map_or_else(|| gang(name), |it| (it.this.clone(), name.into())),
            None => (top.clone(), above.unwrap_or(top).name.clone()),
        };
    }
    if let Some((set, group)) =
        pod.mark("leaderworkerset.sigs.k8s.io/name").zip(pod.mark("leaderworkerset.sigs.k8s.io/group-index"))
    {
        return (gang(&format!("{set}-{group}")).0, set.into());
    }
    let is_deployed = above.is_some_and(|owner| owner.kind == "ReplicaSet");
    // Volcano makes such a group for each pod or owner that brings none.
    let group = pod.mark("scheduling.k8s.io/group-name").filter(|name| !name.starts_with("podgroup-"));
    if let Some(name) = group.or(pod.mark("kueue.x-k8s.io/pod-group-name")).filter(|_| !is_deployed) {
        return gang(name);
    }
    let itself =
        Reference { api_version: "v1".into(), kind: "Pod".into(), name: pod.name.clone(), uid: pod.uid.clone() };
    match above {
        None => (itself, pod.name.clone()),
        Some(owner) if !pod.is_service => (owner.clone(), owner.name.clone()),
        Some(owner) => {
            let hash = format!("-{}", pod.mark("pod-template-hash").unwrap_or_default());
            (itself, owner.name.strip_suffix(&hash).unwrap_or(&owner.name).into())
        }
    }
}

/// The pod's group, in an order that puts a master before its workers, and its index in that group.
fn place<'a>(pod: &'a Pod, top: &Reference) -> ((u32, &'a str), Option<u32>) {
    let mark = |key| pod.mark(key).unwrap_or_default();
    if let Some(job) = pod.number("jobset.sigs.k8s.io/job-global-index") {
        // A TrainJob's other Jobs only prepare its data.
        let role = mark("jobset.sigs.k8s.io/replicatedjob-name");
        return (
            (job, role),
            pod.number(JOB_INDEX).filter(|_| top.kind != "TrainJob" || !role.contains("initializer")),
        );
    }
    if top.kind == "MPIJob" && mark("training.kubeflow.org/job-role") == "launcher" {
        return ((0, "launcher"), None);
    }
    let indexes = [
        "training.kubeflow.org/replica-index",
        "leaderworkerset.sigs.k8s.io/worker-index",
        "volcano.sh/task-index",
        "kueue.x-k8s.io/pod-group-pod-index",
        JOB_INDEX,
    ];
    let role = pod.mark("training.kubeflow.org/replica-type").or(pod.mark("volcano.sh/task-spec"));
    ((0, role.unwrap_or_default()), indexes.into_iter().find_map(|key| pod.number(key)))
}

/// Gives each pod its slot, and its rank by counting through the groups.
fn number(run: &mut Run<'_>) {
    let mut sizes = BTreeMap::<_, u32>::new();
    for (group, index) in run.parts.iter().map(|part| place(part.pod, &run.top)) {
        let size = sizes.entry(group).or_default();
        *size = index.map_or(0, |index| index.saturating_add(1)).max(*size);
    }
    let mut next = 0_u32;
    sizes.values_mut().for_each(|size| (*size, next) = (next, next.saturating_add(*size)));
    for part in &mut run.parts {
        let (group @ (job, role), index) = place(part.pod, &run.top);
        let slot = format!("{job}.{role}.{}", index.map(|index| index.to_string()).unwrap_or_default());
        part.slot = part.pod.mark("ray.io/node-type").is_none().then_some(slot);
        // An index counts pods, and a pod with several GPUs holds several ranks.
        let index = index.filter(|_| part.pod.gpu_count.is_some_and(|count| count <= 1));
        part.rank = index.map(|index| sizes[&group].saturating_add(index));
    }
}
