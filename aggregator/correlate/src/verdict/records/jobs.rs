//! Sorts the records of many jobs by job, whichever of its ids each was made under.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use faultline_model::attributes::LIBRARIES;
use faultline_proto::{Ending, Fault, Job, JobPresence, Witness};

use super::{
    attempts::{self, Record},
    pods,
};
use crate::verdict::Attempt;

/// What is known of some jobs, in any order. Stays and endings may come in several revisions.
#[derive(Debug, Default)]
pub struct JobRecords {
    pub stays: Vec<JobPresence>,
    pub faults: Vec<Fault>,
    pub endings: Vec<Ending>,
}

/// The ids under which an ending's job can have records.
pub fn ids_of(ending: &Ending) -> impl Iterator<Item = &str> {
    let pods = ending.members.iter().flat_map(|pod| [&pod.id, &pod.uid]).filter(|id| !id.is_empty());
    ending.job.iter().map(|job| &job.id).chain(&ending.aliases).chain(pods).map(String::as_str)
}

impl Attempt {
    /// The ids under which it has records, its own first. Some come twice.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        [self.job.id.as_str()].into_iter().chain(self.endings.iter().flat_map(ids_of))
    }
}

pub(super) fn aliases(attempt: &Attempt) -> Vec<String> {
    let all = attempt.endings.iter().flat_map(|ending| ending.job.iter().map(|job| &job.id).chain(&ending.aliases));
    let others: BTreeSet<&String> = all.filter(|id| **id != attempt.job.id).collect();
    others.into_iter().cloned().collect()
}

/// NCCL's banner has its whole version, which a library's file name may lack, and only the CUDA that it was built for.
pub(super) fn libraries(attempt: &Attempt) -> BTreeMap<String, String> {
    let seen = attempt.endings.iter().flat_map(|ending| ending.libraries.iter().map(move |it| (ending.witness(), it)));
    let mut seen =
        Vec::from_iter(seen.filter(|(_, (name, version))| LIBRARIES.contains(&name.as_str()) && version.len() <= 32));
    seen.sort_by_key(|(witness, (name, _))| (*witness == Witness::Log) == (*name == "nccl"));
    seen.into_iter().map(|(_, (name, version))| (name.clone(), version.clone())).collect()
}

impl JobRecords {
    /// In order of id, cluster and start.
    pub fn attempts(mut self) -> Vec<Attempt> {
        self.endings.sort_by(|a, b| (&a.id, b.revision, b.time).cmp(&(&b.id, a.revision, a.time)));
        self.endings.dedup_by(|a, b| !a.id.is_empty() && a.id == b.id);
        fn key(stay: &JobPresence) -> impl Ord {
            let job = stay.job.as_ref().map(|job| (&job.id, &job.cluster, job.attempt, &job.step, &job.container));
            (job, &stay.node, stay.first_seen)
        }
        self.stays.sort_by(|a, b| key(a).cmp(&key(b)).then(b.last_seen.cmp(&a.last_seen)));
        self.stays.dedup_by(|a, b| key(a) == key(b));
        pods::adopt(&mut self.stays, &mut self.faults, &mut self.endings);

        let own_ids = own_ids(&self.endings);
        let records = self.endings.into_iter().map(Record::Ending);
        let records =
            records.chain(self.stays.into_iter().map(Record::Stay)).chain(self.faults.into_iter().map(Record::Fault));
        let mut by_job = BTreeMap::<String, Vec<Record>>::new();
        for record in records {
            let Some(Job { id, .. }) = record.job().filter(|job| !job.id.is_empty()) else { continue };
            by_job.entry(own_ids.get(id).unwrap_or(id).clone()).or_default().push(record);
        }
        by_job.into_iter().flat_map(|(id, records)| attempts::split(&id, records)).collect()
    }
}

/// An array's task and a heterogeneous job's part each have a number of their own, which their nodes know them by.
fn own_ids(endings: &[Ending]) -> HashMap<String, String> {
    let is_number = |id: &&str| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_digit());
    let mut own_ids = HashMap::new();
    for ending in endings.iter().filter(|ending| !ending.aliases.is_empty()) {
        let Some(own) = ids_of(ending).find(is_number).or(ids_of(ending).next()) else { continue };
        let others = ids_of(ending).filter(|id| *id != own && !is_number(id));
        own_ids.extend(others.map(|id| (id.to_owned(), own.to_owned())));
    }
    own_ids
}
