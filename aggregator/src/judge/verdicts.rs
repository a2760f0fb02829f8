//! Brings some jobs' stored verdicts up to date.

use std::{collections::HashSet, time::Duration};

use faultline_correlate::conviction::Convictions;
use faultline_proto::{Outcome, Time};

use super::{Shared, Sources, announcement, changes::Periods, load::Loaded};
use crate::{notify::Notifier, store::AttemptRow, tasks::off_the_runtime};

const JOBS_AT_ONCE: usize = 4000;
/// How soon a verdict that has not settled is looked at again, while its job runs and once it has ended.
const REVIEW_RUNNING: Duration = Duration::from_secs(60);
const REVIEW_ENDED: Duration = Duration::from_secs(5);

pub(super) struct Verdicts<'a> {
    pub shared: &'a Shared,
    pub sources: &'a Sources,
    pub notifier: &'a Notifier,
    pub convictions: &'a Convictions,
    /// An earlier round may have stored verdicts and not their incidents.
    pub is_recovering: bool,
}

impl Verdicts<'_> {
    /// It adds the periods whose incidents may have changed with them.
    pub async fn update(&self, jobs: HashSet<String>, periods: &mut Periods) -> anyhow::Result<()> {
        // Neighbouring numbers ran at about the same time, and the highest are the most pressing.
        let mut ids = Vec::from_iter(jobs);
        ids.sort_unstable_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        let mut batches = Vec::from_iter(ids.chunks(JOBS_AT_ONCE));
        while let Some(batch) = batches.pop() {
            match self.sources.judge(batch, self.convictions.clone()).await? {
                Some(loaded) => self.store(loaded, periods).await?,
                None => batches.extend(<[_; 2]>::from(batch.split_at(batch.len() / 2))),
            }
        }
        Ok(())
    }

    async fn store(&self, Loaded { ids, judged, read_at }: Loaded, periods: &mut Periods) -> anyhow::Result<()> {
        let mut stored = self.sources.store.attempt_outlines(&ids).await?;
        let mut reviews = Vec::new();
        for it in judged.iter().filter(|it| !it.verdict.settled) {
            let due = read_at + if it.verdict.outcome() == Outcome::Running { REVIEW_RUNNING } else { REVIEW_ENDED };
            reviews.extend(it.ids.iter().map(|id| (id.clone(), due)));
        }
        let fresh = off_the_runtime(move || {
            Vec::from_iter(
                judged.into_iter().map(|it| (announcement::of(&it.verdict, read_at), AttemptRow::new(it, read_at))),
            )
        });

        let (mut rows, mut alerts) = (Vec::new(), Vec::new());
        for (alert, row) in fresh.await {
            let new = row.outline();
            let old = stored.remove(&new.key());
            let has_changed = old.as_ref().is_none_or(|old| old.digest != new.digest);
            if has_changed || self.is_recovering {
                old.iter().chain([&new]).filter_map(|it| it.touches()).for_each(|period| periods.add(period));
            }
            alerts.extend(alert.filter(|_| old.is_none_or(|old| !old.is_settled_failure())));
            rows.extend(has_changed.then_some(row));
        }
        stored.values().filter_map(|old| old.touches()).for_each(|period| periods.add(period));
        rows.extend(stored.into_values().map(|old| old.removal(read_at)));
        // The row is what says that a failure has been announced, so it comes second.
        if !alerts.is_empty() {
            self.notifier.announce(alerts).await?;
        }
        self.sources.store.insert_attempts(rows).await?;

        let waiting = &mut *self.shared.waiting();
        ids.iter().for_each(|id| _ = waiting.reviews.remove(id));
        for (id, due) in reviews {
            waiting.reviews.entry(id).and_modify(|known: &mut Time| *known = due.min(*known)).or_insert(due);
        }
        Ok(())
    }
}
