//! Objects as operators and kubelets write them, and the endings that follow.

use std::collections::HashMap;

use faultline_proto::{Ending, FailureRole, Kind, Outcome, Time};
use serde_json::{Value, json};

use super::{
    attempts::{Endings, Teller, attempt_of},
    join,
    owner::{self, Owner},
    pod::Pod,
};

fn at(seconds: i64) -> Time {
    Time::from_seconds(1_800_000_000 + seconds)
}

/// As `batch/v1 Job train`.
fn reference(object: &str) -> Value {
    let [version, kind, name] = Vec::from_iter(object.split(' '))[..] else { return json!([]) };
    json!([{"apiVersion": version, "kind": kind, "name": name, "uid": format!("{kind}-{name}"), "controller": true}])
}

fn owner(object: &str, parent: &str, status: Value) -> Value {
    let this = &reference(object)[0];
    let metadata = json!({"name": this["name"], "uid": this["uid"], "creationTimestamp": at(0), "ownerReferences": reference(parent)});
    json!({"apiVersion": this["apiVersion"], "kind": this["kind"], "metadata": metadata, "status": status})
}

fn condition(kind: &str, reason: &str) -> Value {
    json!({"conditions": [{"type": kind, "status": "True", "reason": reason, "lastTransitionTime": at(100)}]})
}

fn pod(name: &str, owner: &str, labels: &str, created: i64) -> Value {
    let labels = HashMap::<_, _>::from_iter(labels.split(' ').filter_map(|label| label.split_once('=')));
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": name, "uid": format!("{name}-{created}"), "creationTimestamp": at(created),
            "labels": labels, "ownerReferences": reference(owner),
        },
        "spec": {
            "nodeName": "n1", "restartPolicy": if owner.starts_with("apps") { "Always" } else { "Never" },
            "containers": [{"name": "proxy"}, {"name": "main", "resources": {"limits": {"amd.com/gpu": "1"}}}],
        },
        "status": {"phase": "Running", "containerStatuses": [{"name": "main", "state": {"running": {"startedAt": at(created)}}}]},
    })
}

fn exited(mut pod: Value, time: i64, code: i32, reason: &str) -> Value {
    pod["status"]["phase"] = json!(if code == 0 { "Succeeded" } else { "Failed" });
    pod["status"]["containerStatuses"][0]["state"] =
        json!({"terminated": {"exitCode": code, "reason": reason, "finishedAt": at(time)}});
    pod
}

/// What the aggregator holds, by job.
#[derive(Default)]
struct Store(HashMap<String, Endings>);

impl Store {
    /// Shows the controller these objects, and that those with these uids were just deleted.
    fn see(&mut self, objects: &[Value], deleted: &[&str]) -> &mut Self {
        let (pods, owners): (Vec<_>, Vec<_>) = objects.iter().cloned().partition(|it| it["kind"] == "Pod");
        let pods = Vec::from_iter(pods.into_iter().filter_map(|it| Pod::of(&serde_json::from_value(it).unwrap())));
        let owners = Vec::from_iter(owners.into_iter().map(|it| {
            let resource =
                owner::resources().find(|kind| it["apiVersion"] == kind.api_version && it["kind"] == kind.kind);
            Owner::of(&resource.unwrap(), &serde_json::from_value(it).unwrap()).unwrap()
        }));
        let runs = join::join(&Vec::from_iter(&pods), &owners.iter().map(|it| (&*it.this.uid, it)).collect());
        let deleted = deleted.iter().map(|uid| ((*uid).to_owned(), at(90))).collect();
        runs.iter().for_each(|run| _ = self.0.entry(run.top.name.clone()).or_default());
        for (name, endings) in &mut self.0 {
            let runs = Vec::from_iter(runs.iter().filter(|run| run.top.name == *name));
            let teller = |now| Teller { namespace: "ns", reporter: "test", now: at(now), deleted: &deleted };
            teller(200).revise(endings, &runs);
            let once = endings.clone();
            teller(300).revise(endings, &runs);
            assert_eq!(*endings, once, "a second look must change nothing");
        }
        self
    }

    fn attempts(&self, job: &str) -> Vec<&Ending> {
        let mut attempts = Vec::from_iter(self.0[job].values().filter(|it| it.members.is_empty()));
        attempts.sort_by_key(|it| attempt_of(it));
        attempts
    }

    fn outcomes(&self, job: &str) -> Vec<Outcome> {
        self.attempts(job).iter().map(|it| it.outcome()).collect()
    }

    /// As `POD JOB WORKLOAD RANK ATTEMPT`.
    fn members(&self) -> Vec<String> {
        let lives = self.0.values().flat_map(Endings::values).filter_map(|it| it.members.first().zip(it.job.as_ref()));
        let mut lines = Vec::from_iter(lives.map(|(member, job)| {
            let rank = member.rank.map_or("-".into(), |rank| rank.to_string());
            format!("{} {} {} {rank} {}", member.id, job.id, job.workload, job.attempt.unwrap()).replace("ns/", "")
        }));
        lines.sort();
        lines
    }
}

const JOB: &str = "batch/v1 Job train";

fn indexed(index: u32, created: i64) -> Value {
    pod(&format!("p{index}"), JOB, &format!("batch.kubernetes.io/job-completion-index={index}"), created)
}

#[test]
fn pods_join_their_top_owner_or_gang_whatever_their_names() {
    let in_set = |job| format!("jobset.sigs.k8s.io/job-global-index={job} batch.kubernetes.io/job-completion-index=1");
    let replica = |role| format!("training.kubeflow.org/replica-type={role} training.kubeflow.org/replica-index=0");
    let group = "leaderworkerset.sigs.k8s.io/name=llm leaderworkerset.sigs.k8s.io/group-index=2 leaderworkerset.sigs.k8s.io/worker-index=3";
    let [set, trainer] = ["jobset.x-k8s.io/v1alpha2 JobSet tune", "trainer.kubeflow.org/v1alpha1 TrainJob tune"];
    let [torch, mpi] = ["kubeflow.org/v1 PyTorchJob torch", "kubeflow.org/v2beta1 MPIJob mpi"];
    let mut borrower = owner("ray.io/v1 RayJob guest", "", json!({}));
    borrower["spec"] = json!({"clusterSelector": {"ray.io/cluster": "shared"}});
    let objects = [
        owner("batch/v1 Job nightly-29", "batch/v1 CronJob nightly", json!({})),
        pod("a", "batch/v1 Job nightly-29", "", 0),
        owner(trainer, "", json!({})),
        owner(set, trainer, json!({})),
        owner("batch/v1 Job x", set, json!({})),
        owner("batch/v1 Job y", set, json!({})),
        pod("b", "batch/v1 Job x", &in_set(0), 0),
        pod("c", "batch/v1 Job y", &in_set(1), 0),
        pod("d", torch, &replica("master"), 0),
        pod("e", torch, &replica("worker"), 0),
        owner("batch/v1 Job z", mpi, json!({})),
        pod("f", "batch/v1 Job z", "training.kubeflow.org/job-role=launcher", 0),
        pod("g", mpi, "training.kubeflow.org/replica-index=0", 0),
        owner("ray.io/v1 RayCluster r", "ray.io/v1 RayJob rays", json!({})),
        pod("h", "ray.io/v1 RayCluster r", "ray.io/node-type=head", 0),
        borrower,
        pod("i", "ray.io/v1 RayCluster shared", "ray.io/node-type=worker", 0),
        pod("j", "apps/v1 StatefulSet llm-2", group, 0),
        pod("k", "batch.volcano.sh/v1alpha1 Job lava", "volcano.sh/task-spec=worker volcano.sh/task-index=1", 0),
        pod("l", "", "scheduling.k8s.io/group-name=gang", 0),
        pod("m", "", "kueue.x-k8s.io/pod-group-name=queued kueue.x-k8s.io/pod-group-pod-index=4", 0),
        pod("n", "apps/v1 ReplicaSet serve-7d9", "pod-template-hash=7d9 scheduling.k8s.io/group-name=gang", 0),
        pod("torch-worker-1", "", &replica("x").replace("index", "other"), 0),
    ];
    let expected = [
        "a nightly-29 nightly - 0",
        "b tune tune 1 0",
        "c tune tune 3 0",
        "d torch torch 0 0",
        "e torch torch 1 0",
        "f mpi mpi - 0",
        "g mpi mpi 0 0",
        "h rays rays - 0",
        "i guest guest - 0",
        "i shared shared - 0",
        "j llm-2 llm 3 0",
        "k lava lava 1 0",
        "l gang gang - 0",
        "m queued queued 4 0",
        "n n serve - 0",
        "torch-worker-1 torch-worker-1 torch-worker-1 - 0",
    ];
    assert_eq!(Store::default().see(&objects, &[]).members(), expected);
}

#[test]
fn the_first_pod_to_end_says_how_a_failed_job_did() {
    let stopped = |reason: &str, disruption: &str| {
        let mut pod = exited(indexed(0, 0), 55, 143, "Error");
        pod["status"]["reason"] = json!(reason);
        if !disruption.is_empty() {
            pod["status"]["conditions"] = json!([{"type": "DisruptionTarget", "status": "True", "reason": disruption, "lastTransitionTime": at(50)}]);
        }
        pod
    };
    for (first, outcome, state, code) in [
        (exited(indexed(0, 0), 50, 3, "Error"), Outcome::Failed, "Error", 3),
        (exited(indexed(0, 0), 50, 137, "OOMKilled"), Outcome::Failed, "OOMKilled", 137),
        (stopped("Evicted", "TerminationByKubelet"), Outcome::Preempted, "Evicted", 143),
        (stopped("", "EvictionByEvictionAPI"), Outcome::Preempted, "Evicted", 143),
        (stopped("", "PreemptionByScheduler"), Outcome::Preempted, "Preempted", 143),
        (stopped("", "DeletionByPodGC"), Outcome::NodeFailure, "NodeLost", 143),
        (stopped("DeadlineExceeded", ""), Outcome::TimeLimit, "DeadlineExceeded", 143),
    ] {
        let job = owner(JOB, "", condition("Failed", "BackoffLimitExceeded"));
        let mut store = Store::default();
        let ending = store.see(&[job, first, exited(indexed(1, 0), 60, 1, "Error")], &[]).attempts("train")[0].clone();
        assert_eq!(
            (ending.outcome(), &*ending.state, ending.exit_code, ending.gpu_count),
            (outcome, state, Some(code), Some(2))
        );
        let failure =
            &store.0["train"].values().find(|it| it.state == state && !it.failures.is_empty()).unwrap().failures[0];
        assert_eq!(failure.role() == FailureRole::Own, outcome == Outcome::Failed, "{state}");
        assert_eq!(failure.fault.as_ref().unwrap().kind() == Kind::HostOutOfMemory, state == "OOMKilled");
        assert_eq!(store.see(&[], &[]).attempts("train"), [&ending], "clearing it away changes nothing");
    }
}

#[test]
fn the_owner_has_the_last_word() {
    let ray =
        json!({"jobStatus": "FAILED", "jobDeploymentStatus": "Failed", "reason": "DeadlineExceeded", "failed": 1});
    for (object, status, outcome) in [
        (JOB, json!({"active": 1}), Outcome::Running),
        (JOB, condition("Complete", ""), Outcome::Succeeded),
        (JOB, condition("Failed", "DeadlineExceeded"), Outcome::TimeLimit),
        (JOB, condition("Suspended", ""), Outcome::Cancelled),
        ("ray.io/v1 RayJob train", ray, Outcome::TimeLimit),
        ("batch.volcano.sh/v1alpha1 Job train", json!({"state": {"phase": "Aborted"}}), Outcome::Cancelled),
    ] {
        let objects = [owner(object, "", status), exited(pod("p", object, "", 0), 50, 1, "Error")];
        let mut store = Store::default();
        assert_eq!(store.see(&objects, &[]).outcomes("train"), [outcome], "{object}");
        assert_eq!(store.members(), ["p train train - 0"]);
    }
}

#[test]
fn a_deleted_job_is_cancelled_and_one_that_went_unseen_is_unknown() {
    let objects = [owner(JOB, "", json!({"active": 1})), indexed(0, 0)];
    assert_eq!(
        Store::default().see(&objects, &[]).see(&objects, &["Job-train"]).see(&[], &[]).outcomes("train"),
        [Outcome::Cancelled]
    );
    assert_eq!(Store::default().see(&objects, &[]).see(&[], &[]).outcomes("train"), [Outcome::Unknown]);
}

#[test]
fn each_restart_is_an_attempt_though_the_earlier_pods_are_gone() {
    let job = owner(JOB, "", json!({"active": 2}));
    let mut store = Store::default();
    store.see(&[job.clone(), exited(indexed(0, 0), 10, 1, "Error"), indexed(1, 0)], &["p1-0"]);
    store.see(&[job.clone(), indexed(0, 95), indexed(1, 95)], &[]);
    assert_eq!(store.outcomes("train"), [Outcome::Failed, Outcome::Running]);

    let mut restarted = indexed(0, 95);
    let status = &mut restarted["status"]["containerStatuses"][0];
    (status["restartCount"], status["state"]["running"]["startedAt"]) = (json!(1), json!(at(98)));
    status["lastState"] = json!({"terminated": {"exitCode": 139, "finishedAt": at(97)}});
    store.see(&[owner(JOB, "", condition("Complete", "")), restarted, indexed(1, 95)], &[]);
    assert_eq!(store.outcomes("train"), [Outcome::Failed, Outcome::Failed, Outcome::Succeeded]);
    assert_eq!(store.attempts("train")[1].signal, "SIGSEGV");

    let [mut again, mut its_pod] = [job, indexed(0, 150)];
    (again["metadata"]["uid"], its_pod["metadata"]["ownerReferences"][0]["uid"]) = (json!("new"), json!("new"));
    assert_eq!(store.see(&[again, its_pod], &[]).outcomes("train")[2..], [Outcome::Succeeded, Outcome::Running]);
}
