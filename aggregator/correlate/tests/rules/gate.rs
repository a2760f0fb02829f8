//! The figures of `drivers`, and the rollout gate.

use faultline_correlate::CompareError;
use faultline_proto::{CompareDriversResponse, DriverVerdict, ListDriversRequest, RolloutDecision, Vendor};
use serde_json::json;

use crate::story::*;

/// A canary of 100 in 500, and a fault every 6 hours, every fifth of them on the canary.
fn harmless_canary(days: usize) -> Story {
    let mut story = Story::fleet(500, 100);
    let nodes = (0..days * 4).map(|index| if index % 5 == 2 { index / 5 } else { 100 + index });
    story.faults(1.0, 6.0, nodes, "ecc_correctable");
    story
}

fn compare(story: &Story, until: f64, ratio: f64) -> CompareDriversResponse {
    story.compare("", [OLD, NEW], ratio, until)
}

fn verdicts(story: &Story, until: f64) -> Vec<(String, DriverVerdict)> {
    let stats = story.list("", until);
    stats.iter().map(|stats| (stats.driver_version.clone(), stats.verdict())).collect()
}

#[test]
fn exposure_follows_upgrades_and_leaves_out_maintenance_and_silence() {
    let mut story = Story::fleet(10, 0);
    story.install(10.0, 0..4, NEW).line("maintenance", 12.0, 0, json!({"until": at(15.0)}));
    story.line("silence", 18.0, 9, json!({})).faults(16.0, 1.0, [1, 1, 2], "thermal");
    story.faults(16.0, 1.0, [3], "out_of_memory");
    let request = ListDriversRequest { since: Some(at(5.0)), ..Default::default() };
    let stats = story.run(20.0).engine.versions(at(20.0)).list(&request).unwrap().drivers;
    let [old, new] = stats.as_slice() else { panic!("{stats:#?}") };
    assert_eq!((old.nodes, old.gpu_hours.round(), old.episodes), (6, 8.0 * (50.0 + 58.0), 0));
    assert_eq!((new.nodes, new.gpu_hours.round(), new.unattributed_episodes), (4, 8.0 * 37.0, 1));
    assert_eq!(json!(new.episodes_by_kind), json!({"thermal": 2}));
    assert!((new.rate.unwrap().value - 2000.0 / 296.0).abs() < 1e-6);
    assert_eq!((new.rollout[0].nodes, new.rollout.last().unwrap().nodes), (0, 4));
}

#[test]
fn time_in_service_counts_listed_gpus_and_nodes_with_no_known_driver() {
    let mut story = Story::fleet(1, 0);
    story.line("node", 0.0, 1, json!({"gpu_count": null, "gpus": [{"index": 0}, {"index": 1}]}));
    story.line("node", 0.0, 2, json!({"driver_version": ""})).line("maintenance", 4.0, 2, json!({"until": at(4.5)}));
    let parts = story.run(10.0).engine.time_in_service(at(0.0), at(10.0));
    let hours = Vec::from_iter(parts.iter().map(|part| (&*part.driver_version, part.gpu_hours.round())));
    assert_eq!(hours, [(OLD, 100.0), ("", 76.0)]);
    let rows = story.list("", 10.0);
    assert_eq!(Vec::from_iter(rows.iter().map(|row| (&*row.driver_version, row.gpu_hours.round()))), hours);
}

#[test]
fn silence_is_too_little_data_until_a_regression_would_have_shown() {
    use DriverVerdict::*;
    let both = |old, new| [(OLD.to_owned(), old), (NEW.to_owned(), new)];
    assert_eq!(verdicts(&harmless_canary(2), 2.0 * DAY), both(TooLittleData, TooLittleData));
    assert_eq!(verdicts(&harmless_canary(10), 10.0 * DAY), both(TooLittleData, TooLittleData));
    assert_eq!(verdicts(&harmless_canary(40), 40.0 * DAY), both(NoEvidence, NoEvidence));
    let mut rolled_back = harmless_canary(40);
    rolled_back.faults(40.0 * DAY, 3.0, 50..58, "gpu_lost").install(42.0 * DAY, 0..100, OLD);
    assert_eq!(verdicts(&rolled_back, 43.0 * DAY), both(NoEvidence, Worse));
}

#[test]
fn a_harmless_canary_passes_after_about_the_wait_that_was_foretold() {
    let early = compare(&harmless_canary(5), 5.0 * DAY, 2.0);
    assert_eq!(early.decision(), RolloutDecision::Undecided);
    assert_eq!(early.warnings, [""; 0]);
    let days = 5 + (early.node_days_needed.unwrap() / 100.0) as usize;
    let decision = |days: usize| compare(&harmless_canary(days), days as f64 * DAY, 2.0).decision();
    assert_eq!([decision(days - 4), decision(days + 4)], [RolloutDecision::Undecided, RolloutDecision::Pass]);
    assert_eq!(compare(&harmless_canary(5), 5.0 * DAY, 10.0).decision(), RolloutDecision::Pass);
}

#[test]
fn a_chatty_kind_does_not_hide_a_rare_one() {
    let with_losses = |count: usize| {
        let mut story = harmless_canary(60);
        compare(story.faults(50.0 * DAY, DAY, 80..80 + count, "gpu_lost"), 60.0 * DAY, 2.0)
    };
    let decisions = [0, 3, 8].map(|count| with_losses(count).decision());
    assert_eq!(decisions, [RolloutDecision::Pass, RolloutDecision::Undecided, RolloutDecision::Worse]);
    assert!(with_losses(8).summary.contains("have gpu_lost faults at"));
}

#[test]
fn the_alert_the_table_and_the_gate_agree_at_every_moment_on_faults_spread_over_many_kinds() {
    let kinds = ["gpu_lost", "gpu_hang", "thermal", "power", "pcie_error", "interconnect", "row_remap"];
    // Three in seven are on a fifth of the nodes, which is 3 times the rate.
    let nodes = (0..120).map(|it| if it % 7 % 2 == 1 { it * 13 % 100 } else { 100 + it });
    let mut story = Story::fleet(500, 100);
    story.faults_with(1.0, 6.0, nodes, |index| json!({"kind": kinds[(index + index / 7) % kinds.len()]}));
    let mut decisions = Vec::new();
    for until in [2.0, 12.0, 22.0, 30.0].map(|day| day * DAY) {
        let (gate, row) = (compare(&story, until, 2.0), story.list("", until).remove(1));
        let alert = story.run(until).engine.alerts().find(|alert| alert.name == "DriverRegression").cloned();
        let (ratio, observed) = (row.ratio.clone().unwrap(), gate.observed_ratio.unwrap());
        assert_eq!([ratio.value, ratio.low, ratio.high], [observed.value, observed.low, observed.high]);
        assert!(ratio.low < 3.0 && 3.0 < ratio.high, "{ratio:?}");
        assert_eq!(gate.decision() == RolloutDecision::Worse, alert.is_some());
        assert_eq!(row.verdict(), if alert.is_some() { DriverVerdict::Worse } else { DriverVerdict::TooLittleData });
        if let Some(alert) = alert {
            assert_eq!((alert.labels["kind"].as_str(), alert.ratio.as_ref()), ("all", Some(&ratio)));
        }
        decisions.push(gate.decision());
    }
    assert_eq!([decisions[0], decisions[3]], [RolloutDecision::Undecided, RolloutDecision::Worse]);
}

#[test]
fn a_small_fleet_is_told_what_is_ruled_out_and_which_canary_would_settle_it() {
    let story = |days: usize, canary: usize| {
        let mut story = Story::fleet(64, canary);
        story.faults(1.0, 36.0, (0..days * 2 / 3).map(|it| (it * 27 + 9) % 64), "ecc_correctable");
        compare(&story, days as f64 * DAY, 2.0)
    };
    let answer = story(30, 8);
    let [own, quarter, half] = answer.plan.as_slice() else { panic!("{answer:#?}") };
    assert_eq!([own.nodes, quarter.nodes, half.nodes], [8, 16, 32]);
    assert!(own.days > quarter.days && quarter.days > half.days, "{answer:#?}");
    assert!(
        answer.summary.contains("times worse, but there have been too few faults to rule out 2 times"),
        "{answer:#?}"
    );
    assert!(half.ruled_out_in_30_days < own.ruled_out_in_30_days && own.ruled_out_in_30_days < answer.ruled_out_ratio);
}

#[test]
fn no_faults_at_all_rule_nothing_out() {
    let answer = compare(&Story::fleet(500, 100), 30.0 * DAY, 2.0);
    assert_eq!((answer.decision(), answer.observed_ratio), (RolloutDecision::Undecided, None));
}

#[test]
fn a_weak_canary_is_warned_of() {
    let mut story = Story::fleet(100, 2);
    story.line("node", 0.0, 50, json!({"labels": {}})).line("node", 0.0, 51, json!({"gpu_model": "A100"}));
    let warnings = compare(&story, DAY, 2.0).warnings.join("\n");
    for expected in ["only 2 racks", "missing on 1 of 99 nodes", "nothing about A100"] {
        assert!(warnings.contains(expected), "{warnings}");
    }
}

#[test]
fn what_cannot_be_compared_is_refused() {
    let mut story = Story::fleet(4, 2);
    let engine = story.line("node", 0.0, 9, json!({"vendor": "amd", "driver_version": "6.10.5"})).run(DAY).engine;
    let error = |versions, ratio| engine.versions(at(DAY)).compare(&gate("", versions, ratio)).unwrap_err();
    assert_eq!(error([OLD, "6.10.5"], 2.0), CompareError::DifferentVendors(Vendor::Nvidia, Vendor::Amd));
    assert_eq!(error([OLD, OLD], 2.0), CompareError::SameVersion);
    assert_eq!(error([OLD, NEW], 1.0), CompareError::Ratio(1.0));
    assert!(error([OLD, "580"], 2.0).to_string().contains(NEW));
    let unknown = engine.versions(at(DAY)).compare(&gate("kernal", [OLD, NEW], 2.0)).unwrap_err();
    assert!(unknown.to_string().contains("the known ones are driver"), "{unknown}");
}

#[test]
fn a_version_whose_kernel_log_is_not_read_is_neither_cleared_nor_a_standard_for_others() {
    let blind = |driver| json!({"driver_version": driver, "sources": [{"name": "journal", "state": "absent"}]});
    let mut quiet_canary = Story::fleet(500, 100);
    quiet_canary.faults(2.0, 6.0, 100..300, "ecc_correctable");
    assert_eq!(compare(&quiet_canary, 50.0 * DAY, 2.0).decision(), RolloutDecision::Pass);
    let answer = compare(quiet_canary.lines("node", 1.0, 0..100, blind(NEW)), 50.0 * DAY, 2.0);
    assert_eq!(answer.decision(), RolloutDecision::Undecided);
    assert!(answer.warnings[0].contains("not read on 100 nodes"), "{answer:?}");

    let mut quiet_baseline = Story::fleet(500, 100);
    quiet_baseline.faults(2.0, 6.0, 0..40, "ecc_correctable");
    assert_eq!(quiet_baseline.fired(20.0 * DAY, "DriverRegression").len(), 1);
    assert_eq!(quiet_baseline.lines("node", 1.0, 100..500, blind(OLD)).fired(20.0 * DAY, "DriverRegression"), []);
}
