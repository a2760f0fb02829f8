//! The alerts that charge a value.

use faultline_proto::{Alert, RateRatio, Severity, text::counted};

use super::{
    advice,
    parts::{COUNTED_ONCE, bare_alert, counts, examples, how_much, names},
};
use crate::{
    census::ValueId,
    versions::{
        cases::Case,
        episodes::{Episode, RECENT},
        takeover::BeforeAndAfter,
        tally::{Record, Tally},
    },
    words::{listed_with_counts, ranked, rounded, spoken},
};

pub fn regression(tally: &Tally, case: &Case, ratio: Option<RateRatio>, record: Record) -> Alert {
    let (Record { census, now, .. }, value) = (record, tally.value);
    let mut alert = charge("Regression", Severity::Critical, tally, &case.also, record);
    let (names, how_much) =
        (names(value, &case.also, census), how_much(tally.topic, ratio.as_ref(), "comparable nodes"));
    let doubt = if case.also.is_empty() { "" } else { ", and it is not yet clear which is the cause" };
    alert.summary = format!("Nodes with {names} have {how_much}{doubt}.");
    let compared = ratio.iter().map(|it| {
        format!(
            "Compared: its {} and {} of the same GPU model and repair history, for {}. It had {}.",
            counted(census.values[value].installed, "node"),
            counted(census.installed(&census.rivals(value)), "other"),
            spoken(now.since(case.since)),
            counts(it.episodes as usize, (it.episodes + it.other_episodes) as usize, it.expected_episodes),
        )
    });
    let sure =
        "How sure: chance alone raises an alert like this less than once a year. An early ratio tends to be high.";
    alert.evidence.splice(0..0, compared.chain([sure.to_owned()]));
    alert.advice = format!("{} {}", advice::on_a_regression(value, &case.also, record), advice::listing(tally, census));
    Alert { ratio, ..alert }
}

pub fn suspect(tally: &Tally, also: &[ValueId], models: &[BeforeAndAfter], record: Record) -> Alert {
    let Record { census, now, .. } = record;
    let expected = |it: &BeforeAndAfter| f64::from(it.episodes_before) * it.node_days_after / it.node_days_before;
    let since = models.iter().map(|model| model.time).min().unwrap_or(now);
    let mut alert = charge("Suspect", Severity::Warning, tally, also, record);
    alert.summary = format!(
        "Since the change to {}, nodes have had more {}: {} in {}, where the earlier rate gives about {}.",
        names(tally.value, also, census),
        tally.topic,
        models.iter().map(|model| model.episodes_after).sum::<u32>(),
        spoken(now.since(since)),
        rounded(models.iter().map(expected).sum()),
    );
    let compared = models.iter().take(8).map(|it| {
        format!(
            "Compared on {}: {} in {} node-days since, against {} in {} node-days before.",
            census.models[it.model].shown(),
            counted(it.episodes_after, "fault"),
            rounded(it.node_days_after),
            it.episodes_before,
            rounded(it.node_days_before),
        )
    });
    let sure = "How sure: too few nodes were left unchanged to compare with, so anything else that changed at the \
        same time could be the cause.";
    alert.evidence.splice(0..0, compared.chain([sure.to_owned()]));
    alert.advice = format!(
        "Check what else changed with it. To settle it, return a tenth of the nodes, from several racks, to the \
         earlier version. {}",
        advice::listing(tally, census)
    );
    alert
}

/// An alert with its labels, and its sentences on where the episodes were.
fn charge(sort: &str, severity: Severity, tally: &Tally, also: &[ValueId], record: Record) -> Alert {
    let census = record.census;
    let by = |name: fn(&Episode) -> Option<&str>| ranked(tally.hits.iter().filter_map(|episode| name(episode)));
    let nodes = counted(by(|episode| Some(&episode.node)).len(), "node");
    let mut evidence = vec![match by(|episode| episode.rack.as_deref()) {
        racks if racks.is_empty() => {
            format!("It hit {nodes}. They have no rack label, but are not all neighbours by name.")
        }
        racks => format!("It hit {nodes} in {}: {}.", counted(racks.len(), "rack"), listed_with_counts(&racks, 5)),
    }];
    let kinds = record.episodes.of_every_kind(record.now - RECENT).take_while(|_| tally.topic.kind().is_none());
    let kinds = kinds.filter(|&(kind, episode)| tally.topic.covers(kind) && episode.is_on(tally.value));
    let models = tally.hits.iter().filter(|_| census.models.len() > 1).map(|it| &*census.models[it.model].name);
    let lists = [
        ("Kinds", ranked(kinds.map(|(kind, _)| kind.name()))),
        ("GPU models", ranked(models)),
        ("Top fingerprints", by(|episode| episode.fingerprint.as_deref())),
    ];
    let lists = lists.iter().filter(|(_, names)| !names.is_empty());
    evidence.extend(lists.map(|(title, names)| format!("{title}: {}.", listed_with_counts(names, 4))));
    let (workloads, mut job_evidence) = (by(|episode| episode.workload.as_deref()), Vec::new());
    if !workloads.is_empty() {
        evidence.push(format!("It hit {}.", counted(workloads.len(), "workload")));
        job_evidence.push(format!("Workloads: {}.", listed_with_counts(&workloads, 3)));
    }
    evidence.push(COUNTED_ONCE.to_owned());
    let also = also.iter().map(|&it| (census.attribute_of(it).name.to_string(), census.values[it].text.to_string()));
    let (nodes, fault_ids) = examples(tally);
    let bare = bare_alert(sort, severity, tally.value, ("kind", tally.topic.name()), census);
    Alert { evidence, job_evidence, also: also.collect(), nodes, fault_ids, ..bare }
}
