use faultline_correlate::alert_types::AlertType;

use super::*;

fn at(seconds: i64) -> Time {
    Time::from_seconds(seconds)
}

/// Replayed, and with n1 heard.
fn sound() -> Troubles {
    let troubles = Troubles::at_start(at(0));
    troubles.know_needs();
    troubles.catch_up([("n1", at(1))]);
    assert_eq!(troubles.doubts().of("n1"), None);
    troubles
}

fn problems(troubles: &Troubles, now: i64) -> Vec<String> {
    let alerts = troubles.alerts(at(now));
    assert!(alerts.iter().all(AlertType::describes));
    alerts.into_iter().flat_map(|alert| alert.labels.into_values()).collect()
}

#[test]
fn after_reports_were_turned_away_only_a_later_one_vouches_for_its_node() {
    let troubles = sound();
    troubles.miss_reports(at(100));
    troubles.catch_up([("n1", at(99)), ("n2", at(100))]);
    assert!(troubles.doubts().of("n1").unwrap().contains("has not reported since the store last failed"));
    assert_eq!(troubles.doubts().of("n2"), None);
}

#[test]
fn a_node_is_in_doubt_until_the_last_of_its_faults_is_judged() {
    let troubles = sound();
    let [first, second] = [(); 2].map(|()| troubles.await_rules(["n1".to_owned()].into()));
    drop(first);
    assert!(troubles.doubts().of("n1").is_some());
    drop(second);
    assert_eq!(troubles.doubts().of("n1"), None);
}

#[test]
fn only_damage_to_history_hides_health() {
    for (table, hides) in [("faults", true), ("node_history_local", true), ("gpu_samples", false)] {
        let troubles = sound();
        troubles.set_damage(vec![DamagedPart { table: table.into(), name: "all_1_1_0".into(), set_aside_at: None }]);
        assert_eq!((troubles.doubts().of("n1").is_some(), problems(&troubles, 2)), (hides, vec![table.to_owned()]));
    }
}

#[test]
fn brief_outages_alert_nobody_and_a_flapping_one_alerts_once() {
    let troubles = sound();
    let outage = |from, to| {
        troubles.raise(Trouble::Unwritable, "why", at(from));
        troubles.end(Trouble::Unwritable, at(to));
        problems(&troubles, to + 20).len()
    };
    assert_eq!([outage(100, 150), outage(200, 250)], [0, 0]);
    assert_eq!([outage(300, 340), outage(360, 400), outage(420, 421)], [0, 1, 1]);
    assert_eq!(problems(&troubles, 451), [""; 0]);
    troubles.raise(Trouble::DiskFull, "why", at(500));
    assert_eq!(problems(&troubles, 500), ["disk_full"]);
}
