//! A few runs of each scenario. The benchmark `simulation` makes the full tables.

use faultline_correlate::simulate::{DRIVERS_ALONE, Scenario, Score, Truth};

#[test]
fn innocent_versions_are_left_alone_where_the_obvious_rule_pages_daily() {
    let innocent = DRIVERS_ALONE.iter().filter(|scenario| scenario.truth == Truth::Innocent);
    let scores: Vec<Score> = innocent.chain(Scenario::named("joint")).map(|scenario| scenario.score(0)).collect();
    assert!(scores.iter().map(|score| score.false_pages + score.false_suspects).sum::<usize>() <= 1, "{scores:#?}");
    assert!(scores.iter().all(|score| score.naive_pages >= 30 && score.burst_warnings <= 3), "{scores:#?}");
    assert_eq!(scores.iter().filter(|score| score.is_inconclusive).count(), 1, "only the new model is in doubt");
}

#[test]
fn guilty_versions_are_found_in_time_and_page_once() {
    const DAY: u64 = 86_400;
    let of_drivers = [("common-20", 3, 5 * DAY), ("jobs-20", 3, 8 * DAY), ("novel", 1, DAY), ("all-20", 1, DAY)];
    let others = [("breaks", 1, 180), ("kernel", 3, 6 * DAY), ("batch", 1, 20 * DAY), ("ten-kinds", 1, 30 * DAY)];
    for (name, runs, median_seconds) in of_drivers.into_iter().chain(others) {
        let mut scores = Vec::from_iter((0..runs).map(|seed| Scenario::named(name).unwrap().score(seed)));
        scores.sort_by_key(|score| score.found.expect(name));
        assert!(scores[scores.len() / 2].found.expect(name).as_secs() <= median_seconds, "{name}: {scores:?}");
        assert!(scores.iter().all(|score| score.pages <= 1 && score.false_pages == 0), "{name}: {scores:?}");
    }
}
