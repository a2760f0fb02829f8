//! Makes the record of each incident that stopped work.

use std::collections::BTreeSet;

use faultline_model::Subject;
use faultline_proto::{Blame, Fault, Incident, JobVerdict, Time, Victim};
use foldhash::HashMap;

use super::{Grouping, SPREAD, grouping::Weight};

const FAULTS_LISTED: usize = 50;
const VICTIMS_LISTED: usize = 50;

/// A verdict, and what tells which faults were its attempt's.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Judged {
    pub verdict: JobVerdict,
    /// The job ids that its faults carry.
    pub ids: BTreeSet<String>,
    /// From the first of them to the last.
    pub fault_times: Option<(Time, Time)>,
}

/// An incident so far.
struct Open {
    record: Incident,
    /// That of its cause.
    likelihood: (Weight, bool),
    /// The verdicts on the attempts that it ended, by their place.
    ended: BTreeSet<usize>,
}

enum Slot {
    Open(Box<Open>),
    MergedInto(usize),
}

/// It takes faults in order of time.
///
/// A verdict knows where its job ran and how it ended, so there it has the last word: the faults of a job's failure
/// belong with the verdict's first cause and with no other trouble. That is why a report cannot contradict a verdict.
pub struct Collector<'a> {
    verdicts: &'a [Judged],
    by_job: HashMap<&'a str, Vec<usize>>,
    by_cause: HashMap<&'a str, Vec<usize>>,
    /// The incident of each verdict that has one so far.
    of_verdict: HashMap<usize, usize>,
    grouping: Grouping,
    /// By the grouping's numbers.
    slots: Vec<Slot>,
}

impl<'a> Collector<'a> {
    pub fn new(verdicts: &'a [Judged]) -> Self {
        let (mut by_job, mut by_cause) = (HashMap::<_, Vec<_>>::default(), HashMap::<_, Vec<_>>::default());
        for (place, Judged { verdict, ids, .. }) in verdicts.iter().enumerate() {
            for id in ids {
                by_job.entry(id.as_str()).or_default().push(place);
            }
            if let Some(cause) = verdict.first_cause.as_ref().filter(|cause| !cause.id.is_empty()) {
                by_cause.entry(cause.id.as_str()).or_default().push(place);
            }
        }
        let (of_verdict, grouping, slots) = Default::default();
        Self { verdicts, by_job, by_cause, of_verdict, grouping, slots }
    }

    pub fn observe(&mut self, fault: &Fault) {
        let weight = Weight::of(fault);
        if weight == Weight::Wear {
            return;
        }
        let verdict = self.verdict_on(fault).filter(|_| weight != Weight::NodesTrouble);
        let was_survived = verdict.is_some_and(|place| self.verdicts[place].verdict.blame() == Blame::None);
        let failure = verdict.filter(|&place| {
            !was_survived && self.verdicts[place].verdict.time.is_some_and(|failed| failed <= fault.last_at() + SPREAD)
        });
        let member = self.grouping.take(fault, failure.is_some() || was_survived);

        let (slot, new) = (member.incident as usize, Open::of(fault, weight, was_survived));
        if slot == self.slots.len() {
            self.slots.push(Slot::Open(Box::new(new)));
        } else {
            self.open(slot).absorb(new);
        }
        if let Some(other) = member.merged {
            self.merge(slot, other as usize);
        }
        let caused = self.by_cause.remove(fault.id.as_str()).unwrap_or_default();
        for place in failure.into_iter().chain(caused) {
            let other = *self.of_verdict.entry(place).or_insert(slot);
            self.merge(slot, other);
            self.open(slot).ended.insert(place);
        }
    }

    /// How many incidents it has begun, before any were merged.
    pub fn begun(&self) -> usize {
        self.slots.len()
    }

    /// The incidents, oldest first.
    pub fn finish(self) -> Vec<Incident> {
        let open =
            self.slots.into_iter().filter_map(|slot| if let Slot::Open(open) = slot { Some(open) } else { None });
        open.map(|open| open.close(self.verdicts)).collect()
    }

    /// The verdict on the attempt that had this fault.
    fn verdict_on(&self, fault: &Fault) -> Option<usize> {
        let places = self.by_job.get(fault.job_id())?;
        let cluster = fault.job.as_ref().map_or("", |job| &job.cluster);
        places.iter().copied().find(|&place| {
            let Judged { verdict, fault_times, .. } = &self.verdicts[place];
            (cluster.is_empty() || verdict.job.as_ref().is_some_and(|job| job.cluster == cluster))
                && fault_times.is_some_and(|(first, last)| (first..=last).contains(&fault.at()))
        })
    }

    fn root(&self, mut slot: usize) -> usize {
        while let Slot::MergedInto(other) = self.slots[slot] {
            slot = other;
        }
        slot
    }

    fn open(&mut self, slot: usize) -> &mut Open {
        let root = self.root(slot);
        let Slot::Open(open) = &mut self.slots[root] else { unreachable!("a root is open") };
        open
    }

    /// The older of the two takes the other in, and so keeps its id.
    fn merge(&mut self, one: usize, other: usize) {
        let (one, other) = (self.root(one), self.root(other));
        let (older, newer) = (one.min(other), one.max(other));
        if older != newer
            && let Slot::Open(open) = std::mem::replace(&mut self.slots[newer], Slot::MergedInto(older))
        {
            self.open(older).absorb(*open);
        }
    }
}

impl Open {
    fn of(fault: &Fault, weight: Weight, survived: bool) -> Self {
        let job = fault.job.clone().filter(|job| !job.id.is_empty());
        let victim = job.map(|job| Victim { job: Some(job), rank: fault.rank, node: fault.node.clone(), outcome: 0 });
        let record = Incident {
            id: fault.id.clone(),
            time: fault.time,
            last_time: Some(fault.last_at()),
            cause: Some(outline(fault)),
            survived,
            fault_count: 1,
            fault_ids: vec![fault.id.clone()],
            victims: Vec::from_iter(victim),
            ..Incident::default()
        };
        Self { record, likelihood: weight.likelihood(fault), ended: BTreeSet::new() }
    }

    fn absorb(&mut self, mut later: Self) {
        self.ended.append(&mut later.ended);
        let (own, other) = (&mut self.record, later.record);
        let time = |cause: &Option<Fault>| cause.as_ref().map(Fault::at);
        if (later.likelihood, time(&own.cause)) > (self.likelihood, time(&other.cause)) {
            (self.likelihood, own.cause) = (later.likelihood, other.cause);
        }
        own.last_time = own.last_time.max(other.last_time);
        own.survived &= other.survived;
        own.fault_count += other.fault_count;
        own.fault_ids.extend(other.fault_ids);
        own.fault_ids.truncate(FAULTS_LISTED);
        for victim in other.victims {
            if own.victims.len() < VICTIMS_LISTED && own.victims.iter().all(|known| job_id(known) != job_id(&victim)) {
                own.victims.push(victim);
            }
        }
    }

    fn close(self, verdicts: &[Judged]) -> Incident {
        let (mut record, ended) = (self.record, || self.ended.iter().map(|&place| &verdicts[place]));
        let likelihood = |it: &&JobVerdict| it.first_cause.as_ref().map(|cause| Weight::of(cause).likelihood(cause));
        let verdict = ended().map(|judged| &judged.verdict).rev().max_by_key(likelihood);
        let cause =
            verdict.and_then(|verdict| verdict.first_cause.as_ref()).map(outline).or(record.cause).unwrap_or_default();
        let is_the_nodes = Weight::of(&cause) == Weight::NodesTrouble;
        record.blame = match verdict.map_or(cause.blame(), JobVerdict::blame) {
            // What a job prints is no verdict on hardware.
            Blame::Hardware if !is_the_nodes && verdict.is_none() => Blame::Unknown,
            Blame::Unspecified => Blame::Unknown,
            blame => blame,
        }
        .into();
        record.counts_against_node =
            is_the_nodes && !cause.node.is_empty() && !matches!(Subject::of(&cause), Subject::Shared(_));
        for Judged { verdict, ids, .. } in ended() {
            let printed = record.victims.iter().position(|known| known.outcome == 0 && ids.contains(job_id(known)));
            let hit = printed.map(|place| record.victims.remove(place));
            let hit = hit.unwrap_or_else(|| Victim { node: cause.node.clone(), ..Victim::default() });
            record.victims.push(Victim { job: verdict.job.clone(), outcome: verdict.outcome, ..hit });
            record.victims.truncate(VICTIMS_LISTED);
            record.last_time = record.last_time.max(verdict.time);
        }
        Incident { cause: Some(cause), ..record }
    }
}

/// What a fault is and where, without its text.
fn outline(fault: &Fault) -> Fault {
    let Fault { time, kind, vendor, xid, severity, blame, action, source, rank, .. } = *fault;
    Fault {
        id: fault.id.clone(),
        node: fault.node.clone(),
        pci: fault.pci.clone(),
        component: fault.component.clone(),
        gpu_model: fault.gpu_model.clone(),
        driver_version: fault.driver_version.clone(),
        // Whose word an imported fault is depends on whether it has a job.
        job: fault.job.as_ref().map(|job| faultline_proto::Job { id: job.id.clone(), ..Default::default() }),
        ..Fault { time, kind, vendor, xid, severity, blame, action, source, rank, ..Fault::default() }
    }
}

fn job_id(victim: &Victim) -> &str {
    victim.job.as_ref().map_or("", |job| &job.id)
}
