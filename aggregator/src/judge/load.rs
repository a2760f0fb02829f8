//! Reads what some jobs' verdicts rest on, and reaches them. One job or thousands take the same few queries.

use std::collections::{BTreeSet, HashMap};

use faultline_correlate::{
    conviction::Convictions,
    incidents::Judged,
    verdict::{Attempt, JobRecords, NodeRecords, Sought, ids_of},
};
use faultline_proto::{Ending, Event, Fault, NodeStatus, Severity, Time};

use crate::{
    roster::Roster,
    store::{Result, Store},
    tasks::off_the_runtime,
};

/// Of each sort of record. A single job is judged on the most telling of them, and several are taken apart.
const MOST_RECORDS: usize = 40_000;

#[derive(Clone)]
pub struct Sources {
    pub store: Store,
    pub roster: Roster,
}

/// The verdicts of all attempts under some ids.
pub struct Loaded {
    /// Those that were asked for, and the jobs' other ids.
    pub ids: Vec<String>,
    pub judged: Vec<Judged>,
    /// They reflect all that was stored before this.
    pub read_at: Time,
}

impl Sources {
    /// None if there are several ids, and too many records under them.
    pub async fn judge(&self, ids: &[String], convictions: Convictions) -> Result<Option<Loaded>> {
        let is_too_many = |count: usize| count >= MOST_RECORDS && ids.len() > 1;
        let now = Time::now();
        let (ids, endings) = self.with_other_ids(ids).await?;
        if is_too_many(endings.len()) {
            return Ok(None);
        }
        let (stays, faults) =
            tokio::try_join!(self.store.job_stays(&ids, MOST_RECORDS), self.store.job_faults(&ids, MOST_RECORDS))?;
        if is_too_many(stays.len().max(faults.len())) {
            return Ok(None);
        }
        let (attempts, sought) = off_the_runtime(move || {
            let attempts = JobRecords { stays, faults, endings }.attempts();
            let sought = attempts.iter().map(Attempt::sought).filter(|it| !it.nodes.is_empty()).reduce(Sought::and);
            (attempts, sought)
        })
        .await;

        let (mut faults, mut events, mut latest) = (Vec::new(), Vec::new(), HashMap::new());
        if let Some(mut sought) = sought {
            faults = self.store.node_faults(&sought, MOST_RECORDS).await?;
            // A reboot can have mended a fault from long before the job.
            let critical = faults.iter().filter(|fault| fault.severity() == Severity::Critical);
            sought.since = critical.map(Fault::at).fold(sought.since, Time::min);
            events = self.store.events_around(&sought, MOST_RECORDS).await?;
            let heard = |node: String| {
                let state =
                    self.roster.read(&node, |it| (it.status(now) != NodeStatus::Imported).then(|| it.state.clone()));
                Some((node, state??))
            };
            latest = sought.nodes.into_iter().filter_map(heard).collect();
        }
        if is_too_many(faults.len().max(events.len())) {
            return Ok(None);
        }
        let judged = off_the_runtime(move || {
            let mut nodes = NodeRecords::from_iter(faults.into_iter().map(Event::Fault).chain(events));
            nodes.latest = latest;
            attempts.iter().map(|attempt| attempt.conclude(&nodes, &convictions, now)).collect()
        });
        Ok(Some(Loaded { ids, judged: judged.await, read_at: now }))
    }

    /// The ids, with every other id of their jobs, and the endings that told those.
    pub async fn with_other_ids(&self, asked: &[String]) -> Result<(Vec<String>, Vec<Ending>)> {
        let (mut ids, mut endings) = (BTreeSet::from_iter(asked.iter().cloned()), Vec::new());
        let mut unread = asked.to_vec();
        while !unread.is_empty() && endings.len() < MOST_RECORDS {
            let found = self.store.job_endings(&unread, MOST_RECORDS).await?;
            unread = found.iter().flat_map(ids_of).map(str::to_owned).filter(|id| ids.insert(id.clone())).collect();
            endings.extend(found);
        }
        Ok((ids.into_iter().collect(), endings))
    }
}
