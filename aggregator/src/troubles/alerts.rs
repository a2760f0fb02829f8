//! The alerts about the store. They cannot follow from history, as the others do.

use std::{collections::BTreeMap, time::Duration};

use faultline_correlate::alerts::new_alert;
use faultline_proto::{Alert, AlertStatus, Severity, Time, text::counted};

use super::{Trouble, Troubles};
use crate::store::DamagedPart;

pub(super) const FAILING: &str = "StoreFailing";
pub(super) const DAMAGED: &str = "StoreDamaged";
/// A restart of ClickHouse wakes nobody.
const PATIENCE: Duration = Duration::from_secs(60);
/// A trouble that returns sooner is the same one, so its alert does not flap.
const QUIET: Duration = Duration::from_secs(30);
const PARTS_LISTED: usize = 10;

/// A trouble's time, through short breaks.
pub(super) struct Outage {
    detail: String,
    /// How long it had lasted at `changed`.
    lasted: Duration,
    changed: Time,
    is_open: bool,
}

impl Outage {
    pub fn begin(earlier: Option<Self>, detail: String, now: Time) -> Self {
        match earlier.and_then(|outage| Some((outage.length(now)?, outage.detail))) {
            Some((lasted, detail)) => Self { detail, lasted, changed: now, is_open: true },
            None => Self { detail, lasted: Duration::ZERO, changed: now, is_open: true },
        }
    }

    pub fn end(&mut self, now: Time) {
        if self.is_open {
            (self.lasted, self.changed, self.is_open) = (self.lasted + now.since(self.changed), now, false);
        }
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// None once it is over for good.
    fn length(&self, now: Time) -> Option<Duration> {
        match now.since(self.changed) {
            open_for if self.is_open => Some(self.lasted + open_for),
            closed_for => (closed_for < QUIET).then_some(self.lasted),
        }
    }
}

impl Troubles {
    pub fn is_own_alert(alert: &Alert) -> bool {
        [FAILING, DAMAGED].contains(&alert.name.as_str())
    }

    /// Those that fire now, with no start.
    pub fn alerts(&self, now: Time) -> Vec<Alert> {
        let state = self.state();
        let is_due = |(trouble, outage): &(&Trouble, &Outage)| match trouble {
            Trouble::Replaying => false,
            Trouble::DiskFull => outage.length(now).is_some(),
            _ => outage.length(now) >= Some(PATIENCE),
        };
        let failing = state.outages.iter().find(is_due).map(|(trouble, outage)| failing(*trouble, &outage.detail));
        let mut tables = BTreeMap::<&str, Vec<&DamagedPart>>::new();
        state.damage.iter().for_each(|part| tables.entry(&part.table).or_default().push(part));
        let alerts = failing.into_iter().chain(tables.iter().map(|(table, parts)| damaged(table, parts)));
        alerts.map(|alert| Alert { status: AlertStatus::Firing.into(), ..alert }).collect()
    }
}

fn failing(trouble: Trouble, detail: &str) -> Alert {
    let remedy = match trouble {
        Trouble::DiskFull => "Make room on the disk that holds ClickHouse's data.",
        _ => "Look at ClickHouse, and at the aggregator's log.",
    };
    Alert {
        summary: format!("The health of the fleet is unknown, because {}.", trouble.reason()),
        evidence: vec![detail.to_owned()],
        advice: format!("{remedy} Agents keep their reports meanwhile, and the aggregator recovers by itself."),
        ..new_alert(FAILING, Severity::Critical, &[("problem", trouble.name())])
    }
}

fn damaged(table: &str, parts: &[&DamagedPart]) -> Alert {
    let effect = match parts.iter().any(|part| part.is_history()) {
        true => "so no node counts as healthy and no alert is withdrawn",
        false => "so its rows are missing from answers",
    };
    let place = |part: &&DamagedPart| match &part.set_aside_at {
        Some(path) => format!("Set aside in {path}."),
        None => format!("Still in use: `ALTER TABLE {} DETACH PART '{}'` sets it aside.", part.table, part.name),
    };
    Alert {
        summary: format!("ClickHouse's table {table} has {}, {effect}.", counted(parts.len(), "damaged part")),
        evidence: parts.iter().take(PARTS_LISTED).map(place).collect(),
        advice: "Check the disk, and restore a backup or import an export. Then, or to accept the loss, delete the \
                 folders that were set aside, which ends this alert."
            .to_owned(),
        ..new_alert(DAMAGED, Severity::Critical, &[("table", table)])
    }
}
