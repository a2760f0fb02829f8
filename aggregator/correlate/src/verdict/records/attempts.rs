//! Splits the records under one id into clusters and attempts.
//!
//! Each source knows only part. A log's name gives the id alone, an agent also the cluster and the restart count, and
//! `sacct` perhaps neither. What a record does not say follows from its node and its time.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use faultline_proto::{Ending, Fault, Job, JobPresence, Outcome, Time, Witness};

use crate::{
    span::days,
    verdict::attempt::{Attempt, SLACK},
};

/// Two machines' clocks differ by less than this.
pub(super) const CLOCKS: Duration = Duration::from_secs(5);
/// An id and attempt that come again this long after their end are another job's.
const REUSE: Duration = days(1);

#[allow(clippy::large_enum_variant)]
pub(super) enum Record {
    Stay(JobPresence),
    Fault(Fault),
    Ending(Ending),
}

impl Record {
    pub fn job(&self) -> Option<&Job> {
        match self {
            Self::Stay(stay) => stay.job.as_ref(),
            Self::Fault(fault) => fault.job.as_ref(),
            Self::Ending(ending) => ending.job.as_ref(),
        }
    }

    fn cluster(&self) -> &str {
        self.job().map_or("", |job| &job.cluster)
    }

    fn nodes(&self) -> impl Iterator<Item = &String> {
        let (own, more) = match self {
            Self::Stay(stay) => (&stay.node, &[][..]),
            Self::Fault(fault) => (if fault.node.is_empty() { &fault.reporter } else { &fault.node }, &[][..]),
            Self::Ending(ending) => (&ending.reporter, &ending.nodes[..]),
        };
        more.iter().chain([own]).filter(|node| !node.is_empty())
    }

    /// When the attempt began here, if it tells that.
    fn beginning(&self) -> Option<Time> {
        match self {
            Self::Stay(stay) => stay.first_seen,
            Self::Fault(_) => None,
            Self::Ending(ending) => ending.started,
        }
    }

    fn period(&self) -> (Time, Time) {
        let (first, last) = match self {
            Self::Stay(stay) => (stay.first_seen, stay.last_seen),
            Self::Fault(fault) => (fault.time, fault.last_time),
            Self::Ending(ending) => (ending.started.or(ending.time), ending.time),
        };
        (first.unwrap_or_default(), first.max(last).unwrap_or_default())
    }

    /// A backlog's time is a guess, and processes can take long to leave a node.
    fn can_begin_an_attempt(&self) -> bool {
        match self {
            Self::Stay(_) => true,
            Self::Fault(fault) => !fault.time_estimated,
            Self::Ending(ending) => {
                let has_left = (ending.witness(), ending.outcome()) == (Witness::Processes, Outcome::Unspecified);
                !ending.time_estimated && !has_left
            }
        }
    }
}

/// Whether it is the scheduler's word that the whole attempt is over.
pub(super) fn is_final(ending: &Ending) -> bool {
    match ending.witness() {
        Witness::Epilog | Witness::Sacct | Witness::Kubernetes => ending.outcome() != Outcome::Running,
        _ => matches!(
            ending.outcome(),
            Outcome::TimeLimit | Outcome::Cancelled | Outcome::Preempted | Outcome::NodeFailure
        ),
    }
}

#[derive(Default)]
struct Span {
    number: Option<u32>,
    last: Time,
    /// When the scheduler ended it.
    closed: Option<Time>,
    is_accounted: bool,
    records: Vec<Record>,
}

impl Span {
    fn takes(&self, record: &Record) -> bool {
        let (start, _) = record.period();
        let is_closed = |grace| self.closed.is_some_and(|closed| start > closed + grace);
        match (self.number, record.job().and_then(|job| job.attempt)) {
            (Some(own), Some(number)) => own == number && !is_closed(REUSE),
            (None, Some(0)) => !is_closed(REUSE),
            // Slurm tells a job its restart count only from the second attempt on.
            (None, Some(_)) if record.beginning().is_some() && start > self.last => false,
            // Accounting has one row for each attempt.
            _ if self.is_accounted && is_accounting(record) => self.closed.is_none_or(|closed| start < closed),
            _ if record.beginning().is_some() => !is_closed(CLOCKS),
            _ => !record.can_begin_an_attempt() || !is_closed(SLACK),
        }
    }

    fn add(&mut self, record: Record) {
        self.number = self.number.or(record.job().and_then(|job| job.attempt));
        self.last = self.last.max(record.period().1);
        self.is_accounted |= is_accounting(&record);
        if matches!(&record, Record::Ending(ending) if is_final(ending)) {
            self.closed = self.closed.max(Some(record.period().1));
        }
        self.records.push(record);
    }
}

fn is_accounting(record: &Record) -> bool {
    matches!(record, Record::Ending(ending) if ending.witness() == Witness::Sacct)
}

pub(super) fn split(id: &str, records: Vec<Record>) -> Vec<Attempt> {
    let of_cluster = |(cluster, records): (String, Vec<Record>)| {
        let job = Job { id: id.to_owned(), cluster, ..Job::default() };
        by_attempt(records)
            .into_iter()
            .map(move |span| attempt(Job { attempt: span.number, ..job.clone() }, span.records))
    };
    by_cluster(records).into_iter().flat_map(of_cluster).collect()
}

/// A record that names no cluster belongs to the one whose job was on its node, or else nearest in time.
fn by_cluster(mut records: Vec<Record>) -> BTreeMap<String, Vec<Record>> {
    let unnamed: Vec<Record> = records.extract_if(.., |record| record.cluster().is_empty()).collect();
    let mut known = BTreeMap::<String, (BTreeSet<String>, Time, Time)>::new();
    let mut clusters = BTreeMap::<String, Vec<Record>>::new();
    for record in records {
        let (first, last) = record.period();
        let (nodes, since, until) = known.entry(record.cluster().to_owned()).or_insert((BTreeSet::new(), first, last));
        nodes.extend(record.nodes().cloned());
        (*since, *until) = (first.min(*since), last.max(*until));
        clusters.entry(record.cluster().to_owned()).or_default().push(record);
    }
    for record in unnamed {
        let (first, last) = record.period();
        let nearest = known.iter().min_by_key(|(_, (nodes, since, until))| {
            (!record.nodes().any(|node| nodes.contains(node)), first.since(*until) + since.since(last))
        });
        clusters.entry(nearest.map(|(name, _)| name.clone()).unwrap_or_default()).or_default().push(record);
    }
    clusters
}

fn by_attempt(mut records: Vec<Record>) -> Vec<Span> {
    records.sort_by_key(|record| (record.period().0, record.beginning().is_none()));
    let mut spans = Vec::<Span>::new();
    for record in records {
        let number = record.job().and_then(|job| job.attempt);
        let numbered = spans.iter().rposition(|span| number.is_some() && span.number == number);
        // An epilog can tell of an attempt after the next has begun.
        let next = number.and_then(|number| spans.iter().position(|span| span.number == number.checked_add(1)));
        let place =
            numbered.or(next.unwrap_or(spans.len()).checked_sub(1)).filter(|&place| spans[place].takes(&record));
        let place = place.unwrap_or(spans.len());
        spans.resize_with(spans.len().max(place + 1), Span::default);
        spans[place].add(record);
    }
    if spans.len() > 1 {
        let mut next = 0;
        for span in &mut spans {
            next = span.number.get_or_insert(next).saturating_add(1);
        }
    }
    spans
}

fn attempt(mut job: Job, records: Vec<Record>) -> Attempt {
    for named in records.iter().filter_map(Record::job) {
        for (own, told) in [
            (&mut job.user, &named.user),
            (&mut job.name, &named.name),
            (&mut job.workload, &named.workload),
            (&mut job.container, &named.container),
        ] {
            // An epilog may know a user only by number.
            if own.is_empty() || (own.parse::<u32>().is_ok() && !told.is_empty()) {
                own.clone_from(told);
            }
        }
    }
    if job.workload.is_empty() && !job.user.is_empty() && !job.name.is_empty() {
        job.workload = format!("{}/{}", job.user, job.name);
    }
    let (mut stays, mut faults, mut endings) = (Vec::new(), Vec::new(), Vec::new());
    for record in records {
        match record {
            Record::Stay(stay) => stays.push(stay),
            // One name for the job spares whatever reads its faults from knowing the others.
            Record::Fault(mut fault) => {
                fault.job.iter_mut().for_each(|named| named.id.clone_from(&job.id));
                faults.push(fault);
            }
            Record::Ending(ending) => endings.push(ending),
        }
    }
    let mut seen: BTreeSet<String> = stays.iter().map(|stay| stay.node.clone()).collect();
    for ending in &endings {
        let unseen = ending.nodes.iter().filter(|node| ending.started.is_some() && seen.insert((*node).clone()));
        stays.extend(unseen.map(|node| JobPresence {
            job: Some(job.clone()),
            node: node.clone(),
            first_seen: ending.started,
            last_seen: ending.time,
            ..JobPresence::default()
        }));
    }
    Attempt::new(job, stays, faults, endings)
}
