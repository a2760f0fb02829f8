//! What the rules made of one run.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use faultline_model::attributes::DRIVER;
use faultline_proto::{Alert, AlertStatus, Event, Kind, Severity, Time};

use super::{
    scenario::{Scenario, Truth},
    world::{ROLLOUT, Version, time_of},
};
use crate::{engine::Engine, history::complete_fault};

#[derive(Debug, Clone, Default)]
pub struct Score {
    pub months: f64,
    /// `DriverRegression` and `VersionRegression` alerts.
    pub pages: usize,
    /// Those of them that put right an earlier one, which then resolved.
    pub corrections: usize,
    /// Those that named nothing guilty.
    pub false_pages: usize,
    /// `DriverSuspect` and `VersionSuspect` alerts likewise.
    pub false_suspects: usize,
    /// How often the rule "three nodes on one driver within an hour" would have paged.
    pub naive_pages: usize,
    pub burst_warnings: usize,
    pub is_inconclusive: bool,
    /// How long after the rollout began every guilty version had been named.
    pub found: Option<Duration>,
    /// Whether the first alert to name a guilty version named nothing else, and whether it did by the end.
    pub is_alone_at_once: bool,
    pub is_alone_in_the_end: bool,
}

impl Scenario {
    /// Puts one run of 1,000 nodes through the rules.
    pub fn score(&self, seed: u64) -> Score {
        let world = self.world(1000, seed);
        let mut events = Vec::from_iter(world.events().map(Box::new));
        events.sort_by_cached_key(|event| event.at());
        let (rollout, mut engine, mut naive) = (time_of(ROLLOUT), Engine::default(), ThreeNodesInAnHour::default());
        let (mut drivers, mut naive_pages) = (HashMap::new(), 0);
        for (number, mut event) in events.into_iter().enumerate() {
            match &mut *event {
                Event::Node(state) => drop(drivers.insert(state.node.clone(), state.driver_version.clone())),
                Event::Fault(fault) => {
                    (fault.id, fault.driver_version) = (number.to_string(), drivers[&fault.node].clone());
                    complete_fault(fault, None);
                    let pages = naive.pages(fault.at(), &fault.node, &fault.driver_version, fault.kind());
                    naive_pages += usize::from(pages && fault.at() >= rollout);
                }
                _ => {}
            }
            engine.apply(&event);
        }
        engine.advance(time_of(world.end));

        let changes = engine.take_changes();
        let (sort, guilty) = if let Truth::Guilty(sort, guilty) = self.truth { (sort, guilty) } else { ("", &[][..]) };
        let fired = |sort: &'static str| {
            let firing = changes.iter().filter(|alert| alert.status() == AlertStatus::Firing);
            firing.filter(move |alert| alert.name.ends_with(sort) && alert.starts_at >= Some(rollout))
        };
        let is_right = |alert: &Alert| guilty.iter().any(|&version| names(alert, version));
        let is_alone = |alert: &Alert| is_right(alert) && alert.also.is_empty();
        let first = |&version: &Version| fired(sort).find(|alert| names(alert, version))?.starts_at;
        let found = guilty.iter().map(first).collect::<Option<Vec<Time>>>().and_then(|times| times.into_iter().max());
        let is_corrected = |alert: &Alert| alert.evidence.first().is_some_and(|it| it.contains("turned out to follow"));
        Score {
            months: (world.end - ROLLOUT) / 30.0,
            pages: fired("Regression").count(),
            corrections: changes.iter().filter(|it| it.name.ends_with("Regression") && is_corrected(it)).count(),
            false_pages: fired("Regression").filter(|alert| !is_right(alert)).count(),
            false_suspects: fired("Suspect").filter(|alert| !is_right(alert)).count(),
            naive_pages,
            burst_warnings: fired("FaultBurst").filter(|alert| alert.severity() == Severity::Warning).count(),
            is_inconclusive: fired("Inconclusive").next().is_some(),
            found: found.map(|time| time.since(rollout)),
            is_alone_at_once: fired(sort).find(|alert| is_right(alert)).is_some_and(|alert| is_alone(alert)),
            is_alone_in_the_end: engine.alerts().any(|alert| alert.name.ends_with(sort) && is_alone(alert)),
        }
    }
}

fn names(alert: &Alert, (attribute, value): Version) -> bool {
    let label = |key: &str| alert.labels.get(key).map(String::as_str);
    let named = label("driver_version").map(|it| (DRIVER, it)).or(label("attribute").zip(label("value")));
    named == Some((attribute, value)) || alert.also.get(attribute).is_some_and(|it| it == value)
}

/// The obvious rule. It pages again only after an hour in which it did not hold.
#[derive(Default)]
struct ThreeNodesInAnHour(HashMap<(String, Kind), Window>);

#[derive(Default)]
struct Window {
    faults: VecDeque<(Time, String)>,
    held: Option<Time>,
}

impl ThreeNodesInAnHour {
    fn pages(&mut self, now: Time, node: &str, driver: &str, kind: Kind) -> bool {
        let Window { faults, held } = self.0.entry((driver.to_owned(), kind)).or_default();
        faults.retain(|(time, other)| other != node && *time + Duration::from_hours(1) > now);
        faults.push_back((now, node.to_owned()));
        faults.len() >= 3 && held.replace(now).is_none_or(|held| held + Duration::from_hours(1) <= now)
    }
}
