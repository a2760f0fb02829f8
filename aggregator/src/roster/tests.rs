use faultline_proto::{Clearance, NodeState, NodeStatus};

use super::*;

const PATIENCE: Duration = Duration::from_secs(180);

fn at(seconds: i64) -> Time {
    Time::from_seconds(seconds)
}

/// Reports states of one node, and gives the times of those that went into history.
fn report(roster: &Roster, states: &[(i64, &str)]) -> Vec<i64> {
    let heartbeats = states.iter().map(|(time, driver)| Heartbeat {
        heard_at: at(*time),
        state: NodeState {
            time: Some(at(*time)),
            node: "n1".into(),
            driver_version: (*driver).into(),
            ..Default::default()
        },
    });
    let heartbeats: Vec<_> = heartbeats.collect();
    let changes = roster.changes(&heartbeats);
    roster.update(&changes, &heartbeats);
    changes.iter().map(|change| change.at().seconds()).collect()
}

#[test]
fn only_changes_go_into_history() {
    let roster = Roster::default();
    assert_eq!(report(&roster, &[(10, "a"), (20, "a"), (30, "b"), (40, "b")]), [10, 30]);
    assert_eq!(report(&roster, &[(50, "b")]), [0; 0]);
}

#[test]
fn a_late_change_does_not_leave_history_ending_on_it() {
    let roster = Roster::default();
    report(&roster, &[(10, "a"), (50, "a")]);
    assert_eq!(report(&roster, &[(20, "b"), (30, "a")]), [20, 30]);
    assert_eq!(report(&roster, &[(60, "a"), (70, "a")]), [60]);
}

#[test]
fn a_silence_is_recorded_once_and_ended_by_the_first_later_state() {
    let roster = Roster::default();
    report(&roster, &[(10, "a")]);
    assert_eq!(roster.silences(at(189), PATIENCE), []);
    let silences = roster.silences(at(500), PATIENCE);
    assert_eq!(silences.iter().map(Event::at).collect::<Vec<_>>(), [at(190)]);
    roster.update(&silences, &[]);
    assert_eq!(roster.silences(at(900), PATIENCE), []);
    assert_eq!(roster.read("n1", |entry| entry.status(at(900))), Some(NodeStatus::Silent));

    assert_eq!(report(&roster, &[(40, "a"), (910, "a"), (940, "a")]), [910]);
    assert_eq!(roster.read("n1", |entry| entry.status(at(940))), Some(NodeStatus::Healthy));
}

#[test]
fn a_node_that_is_retired_and_then_switched_off_is_not_silent_unless_it_had_come_back() {
    let goes_quiet_after = |heartbeats: &[i64]| {
        let roster = Roster::default();
        report(&roster, &[(10, "a")]);
        roster
            .update(&[Event::Retire(Retirement { time: Some(at(20)), node: "n1".into(), ..Default::default() })], &[]);
        report(&roster, &Vec::from_iter(heartbeats.iter().map(|&time| (time, "a"))));
        roster.silences(at(999_999), PATIENCE)[0].type_name()
    };
    assert_eq!(goes_quiet_after(&[40, 70]), "retire");
    assert_eq!(goes_quiet_after(&[4000, 4030]), "silence");
    assert_eq!(goes_quiet_after(&Vec::from_iter((40..100_000).step_by(200))), "silence");
}

#[test]
fn a_named_host_gives_its_driver_only_to_faults_since_its_last_change() {
    let roster = Roster::default();
    report(&roster, &[(10, "a"), (50, "b")]);
    let described = |time| {
        let mut fault = Fault { node: "n1.cluster.test".into(), time: Some(at(time)), ..Default::default() };
        roster.describe_host(&mut fault);
        (fault.node, fault.driver_version)
    };
    assert_eq!(described(60), ("n1".into(), "b".into()));
    assert_eq!(described(40), ("n1".into(), String::new()));
}

/// One agent's stream.
#[derive(Default)]
struct Stream(Option<String>);

impl Stream {
    /// Gives the other boots that the state names, if it went into history.
    fn report(&mut self, roster: &Roster, boot_id: &str, time: i64) -> Option<Vec<String>> {
        let state =
            NodeState { time: Some(at(time)), node: "n1".into(), boot_id: boot_id.into(), ..Default::default() };
        let mut heartbeats = [Heartbeat { heard_at: at(time), state }];
        roster.compare_boots(&mut heartbeats[0], &mut self.0, PATIENCE);
        let changes = roster.changes(&heartbeats);
        roster.update(&changes, &heartbeats);
        let [Heartbeat { state, .. }] = heartbeats;
        (!changes.is_empty()).then_some(state.other_boot_ids)
    }
}

#[test]
fn twins_name_each_other_once_and_through_a_broken_connection() {
    let (roster, mut a, mut b) = (Roster::default(), Stream::default(), Stream::default());
    assert_eq!(a.report(&roster, "a", 10), Some(vec![]));
    assert_eq!(b.report(&roster, "b", 20), Some(vec!["a".into()]));
    assert_eq!(a.report(&roster, "a", 40), Some(vec!["b".into()]));
    assert_eq!([b.report(&roster, "b", 50), a.report(&roster, "a", 70)], [None, None]);
    roster.disconnect("n1", "a");
    assert_eq!(b.report(&roster, "b", 80), None);
    assert_eq!(b.report(&roster, "b", 260), Some(vec![]));
}

#[test]
fn a_reboot_is_no_twin_once_the_old_connection_has_closed() {
    let (roster, mut before, mut after) = (Roster::default(), Stream::default(), Stream::default());
    before.report(&roster, "a", 10);
    roster.disconnect("n1", "a");
    assert_eq!([after.report(&roster, "a", 20), after.report(&roster, "b", 30)], [None, Some(vec![])]);
}

#[test]
fn each_parts_latest_clearance_is_kept() {
    let roster = Roster::default();
    report(&roster, &[(10, "a")]);
    let clear = |(pci, time): (&str, i64)| {
        Event::Clear(Clearance { time: Some(at(time)), node: "n1".into(), pci: pci.into(), ..Default::default() })
    };
    roster.update(&[("p", 30), ("q", 20), ("p", 40), ("p", 35)].map(clear), &[]);
    let times = roster.read("n1", |entry| Vec::from_iter(entry.clearances.iter().map(|clearance| clearance.time)));
    assert_eq!(times.unwrap(), [Some(at(20)), Some(at(40))]);
}
