//! Sorts a job's lives into attempts, and says how each attempt ended. It does no I/O.
//!
//! Pods are deleted long before anyone asks about their job, so it builds on the endings that are already stored.
//! A life's id is `kube/RUN/SLOT/POD/RESTARTS`, and an attempt's is `kube/RUN/ATTEMPT`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use faultline_proto::{Ending, Job, Outcome, Time, Witness};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    join::{Part, Run},
    lives::{LAST_WORDS, lives},
    owner::End,
    pod::{DELETED, VANISHED, outcome_of},
};

/// One job's endings, by id.
pub type Endings = BTreeMap<String, Ending>;

pub struct Teller<'a> {
    pub namespace: &'a str,
    pub reporter: &'a str,
    pub now: Time,
    /// The uids of the pods and owners that were seen to be deleted, and when.
    pub deleted: &'a HashMap<String, Time>,
}

pub fn attempt_of(ending: &Ending) -> u32 {
    ending.job.as_ref().and_then(|job| job.attempt).unwrap_or(0)
}

pub fn is_open(ending: &Ending) -> bool {
    ending.members.first().map_or(ending.outcome() == Outcome::Running, |_| ending.state.is_empty())
}

/// The start of the ids of a run's endings.
pub fn prefix(reporter: &str, namespace: &str, run: &Run<'_>) -> String {
    format!("kube/{:016x}/", xxh3_64(format!("{reporter}/{namespace}/{}/{}", run.top.name, run.top.uid).as_bytes()))
}

impl Teller<'_> {
    /// Brings a job's endings up to date with the runs that have its name now.
    pub fn revise(&self, endings: &mut Endings, runs: &[&Run<'_>]) {
        let mut prefixes = BTreeMap::from_iter(endings.keys().filter_map(|id| Some((id.get(..22)?.to_owned(), None))));
        let mut shown = HashSet::new();
        for run in runs {
            let prefix = prefix(self.reporter, self.namespace, run);
            let mut parts = Vec::from_iter(&run.parts);
            parts.sort_by_key(|part| (part.pod.created, &part.pod.uid));
            let mut numbering = Numbering::of(endings, &prefix);
            for part in parts {
                shown.extend(self.note(endings, &mut numbering, run, part));
            }
            prefixes.insert(prefix, Some(*run));
        }
        for life in endings.values_mut().filter(|it| !it.members.is_empty() && is_open(it) && !shown.contains(&it.id)) {
            (life.state, life.time) = (VANISHED.into(), Some(self.now));
            life.members[0].until.get_or_insert(self.now + LAST_WORDS);
        }
        for (prefix, run) in prefixes {
            self.conclude(endings, &prefix, run);
        }
    }

    /// Writes down a pod's lives, and gives their ids.
    fn note(&self, endings: &mut Endings, numbering: &mut Numbering, run: &Run<'_>, part: &Part<'_>) -> Vec<String> {
        let name = |name: &str| format!("{}/{name}", self.namespace);
        let slot = format!("{}{}/", numbering.prefix, part.slot.as_deref().unwrap_or("-"));
        let mut ids = Vec::new();
        for mut life in lives(self.namespace, part) {
            life.id = format!("{slot}{}/{}", part.pod.uid, life.members[0].restarts);
            ids.push(life.id.clone());
            let old = endings.get(&life.id);
            // A borrowed pod is the job's only from the job's start to its end.
            let is_borrowed = run.owner.is_some_and(|owner| owner.borrows.is_some());
            let is_over = run.owner.is_some_and(|owner| owner.end.is_some());
            // Nor does clearing a pod away change how it ended.
            let is_settled =
                |old: &Ending| !is_open(old) && (is_open(&life) || life.state == DELETED && old.state != DELETED);
            if old.map_or(is_borrowed && is_over && numbering.has_lives, is_settled) {
                continue;
            }
            if let Some(time) = self.deleted.get(&part.pod.uid).filter(|_| is_open(&life)) {
                (life.state, life.time) = (DELETED.into(), Some(*time));
            }
            let attempt = old.map_or_else(|| numbering.attempt(&slot, part, &life), attempt_of);
            let has_left = !is_open(&life) || is_borrowed && is_over;
            let (member, known) = (&mut life.members[0], old.map(|old| &old.members[0]));
            member.since = member.since.max(run.owner.filter(|_| is_borrowed).map(|owner| owner.created));
            member.until = known.and_then(|it| it.until).or(has_left.then(|| self.now + LAST_WORDS));
            // A master that has been deleted no longer shows in the count.
            member.rank = member.rank.max(known.and_then(|it| it.rank));
            life.started = life.started.or(old.and_then(|old| old.started)).max(member.since.filter(|_| is_borrowed));
            life.job = Some(Job {
                id: name(&run.top.name),
                attempt: Some(attempt),
                user: self.namespace.into(),
                name: run.top.name.clone(),
                workload: name(&run.workload),
                ..Job::default()
            });
            (life.reporter, life.revision) = (self.reporter.into(), old.map_or(0, |old| old.revision));
            life.set_witness(Witness::Kubernetes);
            numbering.count(&life);
            endings.insert(life.id.clone(), life);
        }
        ids
    }

    /// Writes the ending of each of a run's attempts. `run` is none once nothing of it is left in the cluster.
    fn conclude(&self, endings: &mut Endings, prefix: &str, run: Option<&Run<'_>>) {
        let mut attempts = BTreeMap::<u32, Vec<&Ending>>::new();
        for life in endings.values().filter(|it| it.id.starts_with(prefix) && !it.members.is_empty()) {
            attempts.entry(attempt_of(life)).or_default().push(life);
        }
        let latest = attempts.keys().last().copied();
        let concluded = attempts.iter().filter_map(|(&attempt, lives)| {
            let (id, is_latest) = (format!("{prefix}{attempt}"), Some(attempt) == latest);
            let old = endings.get(&id);
            let is_tracked =
                run.is_some_and(|run| run.owner.is_some_and(|it| !self.deleted.contains_key(&it.this.uid)));
            // What is cleared away afterwards does not change how it ended.
            let is_cleared = !is_latest || !is_tracked;
            if old.is_some_and(|old| !is_open(old)) && is_cleared && !lives.iter().any(|it| is_open(it) && is_latest) {
                let mut old = old?.clone();
                self.describe(&mut old, lives);
                return Some(old);
            }
            let mut ending = Ending { id, revision: old.map_or(0, |old| old.revision), ..Ending::default() };
            let end = if is_latest { self.end_of_latest(run, lives) } else { Some(first_bad_end(lives)) };
            if old.is_some_and(|old| !is_open(old)) && end.is_none() && is_cleared {
                return None;
            }
            self.describe(&mut ending, lives);
            ending.set_outcome(end.as_ref().map_or(Outcome::Running, |end| end.outcome));
            ending.time = match &end {
                Some(end) => end.time.or(old.filter(|old| !is_open(old)).and_then(|old| old.time)).or(Some(self.now)),
                None => ending.started,
            };
            ending.state = end.map(|end| end.state).unwrap_or_default();
            let first = lives.iter().filter(|life| life.state == ending.state).min_by_key(|life| life.time);
            match (ending.outcome(), first.and_then(|life| life.failures.first())) {
                (Outcome::Succeeded, _) => ending.exit_code = Some(0),
                (Outcome::Running, _) | (_, None) => {}
                (_, Some(first)) => (ending.exit_code, ending.signal) = (first.exit_code, first.signal.clone()),
            }
            Some(ending)
        });
        for ending in Vec::from_iter(concluded) {
            endings.insert(ending.id.clone(), ending);
        }
    }

    fn describe(&self, ending: &mut Ending, lives: &[&Ending]) {
        ending.set_witness(Witness::Kubernetes);
        (ending.job, ending.reporter) = (lives[0].job.clone(), self.reporter.into());
        let scheduled = || lives.iter().filter_map(|life| life.members[0].since).min();
        ending.started = lives.iter().filter_map(|life| life.started).min().or_else(scheduled);
        let gpus = lives.iter().try_fold(0_u32, |sum, life| sum.checked_add(life.members[0].gpu_count?));
        ending.gpu_count = gpus.filter(|&count| count > 0);
        // Each life names its own node, so a list that is cut short here loses none.
        let lost = BTreeSet::from_iter(lives.iter().flat_map(|life| &life.lost_nodes));
        ending.lost_nodes = lost.into_iter().take(64).cloned().collect();
    }

    fn end_of_latest(&self, run: Option<&Run<'_>>, lives: &[&Ending]) -> Option<End> {
        let owner = run.and_then(|run| run.owner);
        let deleted = owner.and_then(|owner| self.deleted.get(&owner.this.uid));
        let by_pods = first_bad_end(lives);
        // A JobSet says only that one of its Jobs failed.
        let parts = run.into_iter().flat_map(|run| &run.parts);
        let late = parts.filter_map(|part| part.owner?.end.clone()).find(|end| end.outcome == Outcome::TimeLimit);
        let has_failed = !matches!(by_pods.outcome, Outcome::Succeeded | Outcome::Cancelled | Outcome::Unknown);
        let end = match (owner.and_then(|owner| owner.end.clone()), deleted) {
            (Some(end), _) if end.outcome != Outcome::Failed => end,
            (Some(end), _) => {
                late.unwrap_or(if has_failed { End { time: end.time.max(by_pods.time), ..by_pods } } else { end })
            }
            (None, Some(&time)) if !has_failed => {
                End { outcome: Outcome::Cancelled, state: DELETED.into(), time: Some(time) }
            }
            (None, None) if owner.is_some_and(|owner| owner.is_tracked) => return None,
            (None, None) if lives.iter().any(|life| is_open(life)) => return None,
            (None, _) => late.unwrap_or(End { time: lives.iter().filter_map(|life| life.time).max(), ..by_pods }),
        };
        Some(end)
    }
}

/// The first of the lives to end badly. Operators delete the survivors, so a deletion counts only if there is no other.
fn first_bad_end(lives: &[&Ending]) -> End {
    let order = |life: &&&Ending| {
        let outcome = outcome_of(&life.state);
        let class = [Outcome::Cancelled, Outcome::Unknown, Outcome::Running, Outcome::Succeeded]
            .iter()
            .position(|it| *it == outcome);
        (class, life.time, outcome == Outcome::Failed)
    };
    let first = lives.iter().min_by_key(order).unwrap_or(&lives[0]);
    let outcome = Some(outcome_of(&first.state)).filter(|outcome| *outcome != Outcome::Running);
    End { outcome: outcome.unwrap_or(Outcome::Unknown), state: first.state.clone(), time: first.time }
}

/// Gives new lives their attempts.
struct Numbering {
    prefix: String,
    has_lives: bool,
    /// A job that is submitted again under its name goes on counting.
    first: u32,
    /// When each of the run's attempts ended.
    ended: Vec<(Time, u32)>,
    /// When lives ended badly, and in which attempt, by slot.
    vacated: HashMap<String, Vec<(Time, u32)>>,
}

impl Numbering {
    fn of(endings: &Endings, prefix: &str) -> Self {
        let (own, others): (Vec<_>, Vec<_>) = endings.values().partition(|it| it.id.starts_with(prefix));
        let next = others.iter().map(|it| attempt_of(it).saturating_add(1)).max();
        let concluded = own.iter().filter(|it| it.members.is_empty() && !is_open(it));
        let mut numbering = Self {
            prefix: prefix.into(),
            has_lives: !own.is_empty(),
            first: next.unwrap_or(0).min(own.iter().map(|it| attempt_of(it)).min().unwrap_or(u32::MAX)),
            ended: concluded.filter_map(|it| Some((it.time?, attempt_of(it)))).collect(),
            vacated: HashMap::new(),
        };
        own.iter().filter(|it| !it.members.is_empty()).for_each(|life| numbering.count(life));
        numbering
    }

    fn count(&mut self, life: &Ending) {
        let slot = life.id.rsplitn(3, '/').last().unwrap_or_default();
        if !matches!(outcome_of(&life.state), Outcome::Running | Outcome::Succeeded) && !slot.ends_with("/-") {
            // Pods that share a slot and were made together do not replace each other.
            let is_shared = slot.ends_with('.');
            let earliest = life.members[0].since.map(|since| since + std::time::Duration::from_secs(is_shared.into()));
            let time = if is_shared { life.time.max(earliest) } else { earliest };
            self.vacated.entry(format!("{slot}/")).or_default().push((time.unwrap_or_default(), attempt_of(life)));
        }
    }

    fn attempt(&self, slot: &str, part: &Part<'_>, life: &Ending) -> u32 {
        let restarts = life.members[0].restarts;
        let began = life.started.filter(|_| restarts > 0).unwrap_or(part.pod.created).max(part.pod.created);
        let replaced = self.vacated.get(slot).into_iter().flatten().filter(|(time, _)| *time <= began);
        let after = replaced.chain(self.ended.iter().filter(|(time, _)| *time < began && self.has_lives));
        let counted = self.first.saturating_add(part.restarts).saturating_add(restarts);
        after.map(|(_, attempt)| attempt.saturating_add(1)).fold(counted, u32::max)
    }
}
