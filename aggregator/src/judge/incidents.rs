//! Brings some periods' stored incidents up to date.

use std::{collections::BTreeSet, time::Duration};

use faultline_correlate::{
    conviction::Convictions,
    incidents::{self, Collector, REACH},
};
use faultline_proto::Time;

use super::changes::Periods;
use crate::store::{Result, Store};

/// A period with more faults is taken in halves.
const FAULTS_AT_ONCE: u64 = 200_000;
/// Bounds the memory of a period that is too short to halve.
const MOST_INCIDENTS: usize = 200_000;
const MOST_NODES_NAMED: usize = 5000;
const INSTANT: Duration = Duration::from_micros(1);

pub(super) async fn update(store: &Store, periods: Periods, convictions: &Convictions) -> Result<()> {
    // Oldest first, so that an incident which began in an earlier period is found in the store.
    let mut periods = Vec::from_iter(periods.oldest_first().rev());
    while let Some((first, last)) = periods.pop() {
        if last.since(first) > REACH && store.fault_total((first, last)).await? > FAULTS_AT_ONCE {
            let middle = first + last.since(first) / 2;
            periods.extend([(middle, last), (first, middle)]);
        } else {
            update_period(store, (first - REACH, last + REACH + INSTANT), convictions).await?;
        }
    }
    Ok(())
}

/// Replaces the incidents that reach into a period. To see each of them whole it reads beyond the period, and there
/// it meets parts of others, which it leaves alone.
async fn update_period(store: &Store, (mut since, until): (Time, Time), convictions: &Convictions) -> Result<()> {
    let mut verdicts = store.attempts_touching((since, until), MOST_INCIDENTS).await?;
    // A verdict can tie a job's faults to a cause from days before.
    let ties =
        verdicts.iter().filter_map(|it| it.verdict.first_cause.as_ref().filter(|cause| !cause.id.is_empty())?.time);
    let asked = (since, until);
    since = ties.fold(since, Time::min);
    let stored = store.incidents_during((since, until)).await?;
    let read = stored.span.map_or((since, until), |(first, last)| (since.min(first), until.max(last + INSTANT)));
    if read != asked {
        verdicts = store.attempts_touching(read, MOST_INCIDENTS).await?;
    }

    let mut collector = Collector::new(&verdicts);
    let is_whole = store.each_fault(read, |fault| {
        collector.observe(fault);
        collector.begun() < MOST_INCIDENTS
    });
    if !is_whole.await? {
        tracing::warn!(
            "there were over {MOST_INCIDENTS} incidents from {since} to {until}, and the rest are not counted"
        );
    }
    let mut found = collector.finish();
    found.retain(|incident| incident.last_time >= Some(since) && incident.time < Some(until));
    if !found.is_empty() {
        let nodes: BTreeSet<&String> =
            found.iter().filter_map(|it| it.cause.as_ref().map(|cause| &cause.node)).collect();
        let nodes = if nodes.len() > MOST_NODES_NAMED { Vec::new() } else { nodes.into_iter().cloned().collect() };
        incidents::place(&mut found, store.node_outlines(&nodes, read).await?, convictions);
    }
    store.replace_incidents(stored, found).await
}
