//! Says, fault by fault, which incident each belongs to.

use std::time::Duration;

use faultline_model::{Subject, Trusted, xid};
use faultline_proto::{Blame, Fault, Job, Kind, Time};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{LONGEST_WAIT, SPREAD, UNMENDED, reach_in_job};
use crate::roles::{is_echo, is_harmful, is_the_nodes_trouble};

/// Beyond this many, the older half of the jobs is forgotten.
const MOST_JOBS: usize = 50_000;

/// What a fault adds to its incident.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Nothing before it explains it.
    Cause,
    /// The cause's kind again, as from another rank.
    Repeat,
    Echo,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Membership {
    /// Numbers count up from 0, in the order in which incidents begin.
    pub incident: u32,
    /// Another incident, which this fault shows to be the same one.
    pub merged: Option<u32>,
    pub role: Role,
}

/// How much a fault can explain, least first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Weight {
    Wear,
    Waiting,
    JobsCrash,
    NodesTrouble,
}

impl Weight {
    pub fn of(fault: &Fault) -> Self {
        if !is_harmful(fault) {
            Self::Wear
        } else if is_echo(fault) {
            Self::Waiting
        } else if fault.trust().is_the_nodes() && is_the_nodes_trouble(fault) {
            Self::NodesTrouble
        } else {
            Self::JobsCrash
        }
    }

    /// Of an incident's faults, the first of the likeliest is its cause.
    pub fn likelihood(self, fault: &Fault) -> (Self, bool) {
        let is_explained = match self {
            // Firmware times out on a GPU that is falling off the bus before the driver says that it has fallen.
            Self::NodesTrouble => fault.blame() == Blame::Hardware,
            _ => !matches!(fault.blame(), Blame::Unknown | Blame::Unspecified),
        };
        (self, is_explained)
    }
}

/// A short hash of a name, or zero where there is none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Name(u32);

impl Name {
    fn of(text: &str) -> Self {
        Self(if text.is_empty() { 0 } else { xxh3_64(text.as_bytes()) as u32 | 1 })
    }

    fn is_known(self) -> bool {
        self.0 != 0
    }

    fn differs(self, other: Self) -> bool {
        self.is_known() && other.is_known() && self != other
    }
}

/// A fault that later ones can join.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Latest {
    incident: u32,
    micros: i64,
    /// What explains its incident so far.
    cause: (Weight, Kind),
    /// The job's id, cluster, attempt and user. Each source knows only some of them.
    job: [Name; 4],
    workload: Name,
    /// Unknown for what concerns the whole node.
    gpu: Name,
    is_the_nodes_word: bool,
    is_judged: bool,
}

impl Latest {
    fn of(fault: &Fault, weight: Weight) -> Self {
        let names = |job: &Job| {
            let attempt = Name(job.attempt.map_or(0, |attempt| attempt.saturating_add(1)));
            [Name::of(&job.id), Name::of(&job.cluster), attempt, Name::of(&job.user)]
        };
        let gpu = match Subject::of(fault) {
            Subject::Gpu { pci, .. } if !xid::is_of_a_switch(fault.xid) => Name::of(pci),
            _ => Name::default(),
        };
        Self {
            incident: 0,
            micros: fault.last_at().micros(),
            cause: (weight, fault.kind()),
            job: fault.job.as_ref().map(names).unwrap_or_default(),
            workload: fault.job.as_ref().map(|job| Name::of(&job.workload)).unwrap_or_default(),
            gpu,
            is_the_nodes_word: fault.trust().is_the_nodes(),
            is_judged: false,
        }
    }

    fn is_within(&self, reach: Duration, now: Time) -> bool {
        now <= Time::from_micros(self.micros) + reach
    }

    fn is_of_another_job(&self, other: &Self) -> bool {
        self.job.iter().zip(other.job).any(|(own, other)| own.differs(other))
    }

    /// Whether this trouble of the node's can be behind a job's crash. That of another job's GPU cannot.
    fn can_hit(&self, crash: &Self) -> bool {
        let shares_gpu = if crash.gpu.is_known() { self.gpu == crash.gpu } else { !self.is_of_another_job(crash) };
        !crash.is_judged && (shares_gpu || !self.gpu.is_known())
    }

    /// Whether two crashes on one node are one, as the driver and the job each tell it.
    fn is_same_crash(&self, other: &Self) -> bool {
        let is_one_gpus = self.is_the_nodes_word && other.is_the_nodes_word && !self.gpu.differs(other.gpu);
        !self.is_of_another_job(other) || (is_one_gpus && !other.is_judged)
    }
}

/// The latest fault of each weight on a node.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct OnNode {
    trouble: Option<Latest>,
    crash: Option<Latest>,
    wear: Option<Latest>,
}

/// It takes faults in order of time, and is cheap to clone.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Grouping {
    jobs: HashMap<u64, Latest>,
    nodes: HashMap<u64, OnNode>,
    /// The latest trouble of each part of a node, and apart from that the node's latest wear.
    parts: HashMap<u64, Latest>,
    incidents: u32,
    next_sweep: Time,
}

impl Grouping {
    pub fn observe(&mut self, fault: &Fault) -> Membership {
        self.take(fault, false)
    }

    /// A fault that `is_judged` joins no trouble of its node's, as its job's verdict says whether one was behind it.
    pub(super) fn take(&mut self, fault: &Fault, is_judged: bool) -> Membership {
        let (now, weight) = (fault.at(), Weight::of(fault));
        self.sweep(now);
        let mut own = Latest { is_judged, ..Latest::of(fault, weight) };
        let job = (weight > Weight::Wear && own.job[0].is_known()).then(|| xxh3_64(fault.job_id().as_bytes()));
        let node = (!fault.node.is_empty()).then(|| xxh3_64(fault.node.as_bytes()));
        let part = node.filter(|_| own.is_the_nodes_word && matches!(weight, Weight::Wear | Weight::NodesTrouble));
        // A node that runs hot wears its GPUs one after another.
        let part = part.map(|node| match weight {
            Weight::Wear => node,
            _ => xxh3_64_with_seed(Subject::of(fault).part().as_bytes(), node),
        });

        let in_job = job.and_then(|job| self.jobs.get(&job));
        let in_job = in_job.filter(|it| it.is_within(reach_in_job(fault), now) && !it.is_of_another_job(&own)).copied();
        // Another workload shows that the part went back to work in between.
        let unmended = || {
            let earlier = self.parts.get(&part?).filter(|it| it.is_within(UNMENDED, now));
            earlier.filter(|it| !own.workload.is_known() || own.workload == it.workload).copied()
        };
        let on_node = node.and_then(|node| self.nodes.get(&node)?.joined_by(&own, now)).or_else(unmended);

        let earlier = on_node.into_iter().chain(in_job).max_by_key(|it| it.cause.0).map(|it| it.cause);
        let role = match earlier {
            Some((heavier, _)) if weight > heavier => Role::Cause,
            Some((_, kind)) if kind == fault.kind() => Role::Repeat,
            Some((Weight::Wear, _)) | None => Role::Cause,
            Some(_) => Role::Echo,
        };
        own.cause = earlier.filter(|_| role != Role::Cause).unwrap_or(own.cause);
        own.incident = on_node.or(in_job).map_or(self.incidents, |it| it.incident);
        self.incidents = self.incidents.wrapping_add(earlier.is_none().into());

        let keep =
            |earlier: Option<Latest>| Latest { micros: own.micros.max(earlier.map_or(0, |it| it.micros)), ..own };
        if let Some(job) = job {
            self.jobs.insert(job, keep(in_job));
        }
        if let Some(part) = part {
            // Wear can go on for weeks, and must not stay the echo of a trouble that it once came with.
            let cause = if weight == Weight::Wear { (weight, fault.kind()) } else { own.cause };
            self.parts.insert(part, Latest { cause, ..own });
        }
        if let Some(node) = node {
            let on_node = self.nodes.entry(node).or_default();
            match weight {
                Weight::NodesTrouble => on_node.trouble = Some(own),
                Weight::Wear => {
                    on_node.wear = own
                        .is_the_nodes_word
                        .then_some(Latest { cause: (weight, fault.kind()), ..own })
                        .or(on_node.wear)
                }
                _ => on_node.crash = Some(own),
            }
        }
        let merged = in_job.map(|it| it.incident).filter(|other| *other != own.incident);
        Membership { incident: own.incident, merged, role }
    }

    fn sweep(&mut self, now: Time) {
        if self.jobs.len() >= MOST_JOBS {
            let mut times: Vec<i64> = self.jobs.values().map(|it| it.micros).collect();
            let median = *times.select_nth_unstable(MOST_JOBS / 2).1;
            self.jobs.retain(|_, it| it.micros > median);
        }
        if now >= self.next_sweep {
            self.next_sweep = now + UNMENDED;
            self.jobs.retain(|_, it| it.is_within(LONGEST_WAIT + SPREAD, now));
            self.parts.retain(|_, it| it.is_within(UNMENDED, now));
            self.nodes
                .retain(|_, on| [on.trouble, on.crash, on.wear].iter().flatten().any(|it| it.is_within(SPREAD, now)));
        }
    }
}

impl OnNode {
    /// What has just happened here that a new fault is part of.
    fn joined_by(&self, new: &Latest, now: Time) -> Option<Latest> {
        let [trouble, crash, wear] =
            [self.trouble, self.crash, self.wear].map(|latest| latest.filter(|it| it.is_within(SPREAD, now)));
        match new.cause.0 {
            Weight::Wear => trouble.or(wear),
            Weight::NodesTrouble => trouble.or(crash.filter(|crash| new.can_hit(crash))).or(wear),
            _ => trouble.filter(|it| it.can_hit(new)).or(crash.filter(|it| it.is_same_crash(new))),
        }
    }
}
