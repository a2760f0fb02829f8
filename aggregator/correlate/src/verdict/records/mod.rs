//! From history to verdicts. The aggregator, `backtest` and `scan` all come this way, so they agree.

mod attempts;
mod choice;
mod ends;
mod jobs;
mod nodes;
mod pods;
#[cfg(test)]
mod tests;

use faultline_proto::{Event, Time};

pub use self::{
    choice::{brief, lead, spellings},
    ends::has_failed,
    jobs::{JobRecords, ids_of},
    nodes::{NodeRecords, Sought},
};
use super::{Attempt, judge};
use crate::{conviction::Convictions, incidents::Judged};

/// A whole history, held in memory.
#[derive(Debug, Default)]
pub struct Records {
    pub jobs: JobRecords,
    pub nodes: NodeRecords,
}

impl Records {
    /// The verdict on every attempt of every job.
    pub fn verdicts(self, convictions: &Convictions, now: Time) -> Vec<Judged> {
        self.jobs.attempts().iter().map(|attempt| attempt.conclude(&self.nodes, convictions, now)).collect()
    }
}

impl FromIterator<Event> for Records {
    fn from_iter<T: IntoIterator<Item = Event>>(events: T) -> Self {
        let (mut jobs, mut of_nodes) = (JobRecords::default(), Vec::new());
        for event in events {
            match event {
                Event::Fault(fault) => {
                    if !fault.job_id().is_empty() {
                        jobs.faults.push(fault.clone());
                    }
                    of_nodes.push(Event::Fault(fault));
                }
                Event::Stay(stay) => jobs.stays.push(stay),
                Event::Ending(ending) => jobs.endings.push(ending),
                event => of_nodes.extend(event.is_for_the_rules().then_some(event)),
            }
        }
        Self { jobs, nodes: of_nodes.into_iter().collect() }
    }
}

impl Attempt {
    /// `nodes` must hold what [`Self::sought`] asks for.
    pub fn conclude(&self, nodes: &NodeRecords, convictions: &Convictions, now: Time) -> Judged {
        let weigh = |attempt: &Self| judge(attempt, &nodes.around(attempt, convictions, now));
        let later = self.ending().map(|ending| weigh(&ending)).filter(|verdict| !verdict.suspect_nodes.is_empty());
        let mut verdict = later.unwrap_or_else(|| weigh(self));
        pods::name_the_pods(self, &mut verdict);
        verdict.libraries = jobs::libraries(self);
        verdict.aliases = jobs::aliases(self);
        verdict.gpus = nodes.gpus_of(self, &verdict.suspect_nodes);
        ends::add_cost(self, &mut verdict);
        verdict.settled = ends::is_settled(self, &verdict, &nodes.latest, now);
        let ids = self.ids().map(str::to_owned).collect();
        Judged { verdict, ids, fault_times: self.fault_times }
    }
}
