mod storms;

use faultline_proto::{Acknowledgement, DeliveryState, Mute, Severity};
use serde_json::{Value, json};

use super::*;
use crate::notify::{
    Receivers,
    fixtures::{START, burst, gpu_alert, job_failed, resolved},
    payload::Envelope,
};

const STEP: Duration = Duration::from_millis(250);
const HOUR: u64 = 3600;
const NOTHING: [&str; 0] = [];

/// A dispatcher with one receiver, a store and a clock.
struct Rig {
    dispatcher: Dispatcher,
    settings: Value,
    now: Time,
    alerts: Vec<Alert>,
    stored: HashMap<String, DeliveryRecord>,
    /// How the receiver answers a message.
    answer: fn(&Message) -> Option<Failure>,
    attempts: Vec<(Time, Message)>,
}

impl Rig {
    fn new(format: &str) -> Self {
        let mut rig = Self {
            dispatcher: Dispatcher::default(),
            settings: json!([{"name": "pager", "url": "http://127.0.0.1:1", "format": format, "routing_key": (format == "pagerduty").then_some("key")}]),
            now: START,
            alerts: Vec::new(),
            stored: HashMap::new(),
            answer: |_| None,
            attempts: Vec::new(),
        };
        rig.restart();
        rig
    }

    fn restart(&mut self) {
        let mut records: Vec<_> = self.stored.values().cloned().collect();
        records.sort_by_key(|record| record.queued);
        self.dispatcher = Dispatcher::restore(self.dispatcher.firing().cloned().collect(), records);
        let configs: Vec<_> = serde_json::from_value(self.settings.clone()).unwrap();
        self.dispatcher.set_receivers(Receivers::load(&configs).unwrap().0);
        self.publish(self.alerts.clone());
    }

    fn publish(&mut self, alerts: Vec<Alert>) {
        self.alerts.clone_from(&alerts);
        self.dispatcher.publish(alerts, self.now);
        self.dispatcher.reconcile(self.now);
    }

    /// Lets time pass, and returns the messages that were accepted.
    fn run(&mut self, seconds: u64) -> Vec<String> {
        let (mut heard, end) = (Vec::new(), self.now + Duration::from_secs(seconds));
        while self.now < end {
            self.dispatcher.reconcile(self.now);
            self.dispatcher.tidy(self.now);
            while let Some((receiver, message)) = self.dispatcher.begin("pager", self.now) {
                let failure = (self.answer)(&message);
                self.dispatcher.finish(&receiver, failure.as_ref(), self.now);
                let news = message.news.iter().map(|alert| format!("{} {}", alert.id, alert.status()));
                heard.extend(failure.is_none().then(|| news.collect::<Vec<_>>().join(", ")));
                self.attempts.push((self.now, message));
            }
            self.stored
                .extend(self.dispatcher.take_unsaved().records.into_iter().map(|record| (record.id.clone(), record)));
            self.now = self.now + if seconds > HOUR { STEP * 100 } else { STEP };
        }
        heard
    }

    fn mute(&mut self, seconds: u64) {
        let ends_at = Some(self.now + Duration::from_secs(seconds));
        self.dispatcher.mutes.put(Mute {
            labels: [("kind".into(), "gpu_*".into())].into(),
            ends_at,
            ..Mute::default()
        });
    }

    /// Of every attempt.
    fn bodies(&self) -> Vec<Value> {
        let envelope = Envelope { receiver: "pager", routing_key: "key", dashboard_url: "http://fleet", now: self.now };
        self.attempts.iter().map(|(_, message)| self.dispatcher.receivers[0].format.body(message, &envelope)).collect()
    }

    fn states(&self) -> Vec<DeliveryState> {
        self.stored.values().map(|record| record.state).collect()
    }
}

fn down(_: &Message) -> Option<Failure> {
    Some(Failure::default())
}

fn critical(alert: Alert) -> Alert {
    Alert { severity: Severity::Critical.into(), ..alert }
}

fn hours_old(alert: Alert) -> Alert {
    Alert { starts_at: Some(START - Duration::from_secs(5 * HOUR)), ..alert }
}

#[test]
fn an_alert_is_announced_once_when_it_fires_and_once_when_it_resolves_across_restarts() {
    let mut rig = Rig::new("webhook");
    rig.publish(vec![burst("a")]);
    assert_eq!(rig.run(1), ["a firing"]);
    rig.publish(vec![Alert { summary: "4 nodes.".into(), starts_at: Some(START - STEP), ..burst("a") }]);
    rig.restart();
    assert_eq!(rig.run(600), NOTHING);
    rig.publish(vec![resolved(burst("a"), rig.now)]);
    assert_eq!(rig.run(1), ["a resolved"]);
    rig.restart();
    assert_eq!(rig.run(HOUR), NOTHING);
    rig.publish(vec![Alert { starts_at: Some(rig.now), ..burst("a") }]);
    assert_eq!(rig.run(1), ["a firing"]);
    assert_eq!(rig.attempts.iter().map(|(_, message)| &message.id).collect::<HashSet<_>>().len(), 3);
}

#[test]
fn two_aggregators_give_a_message_the_same_id() {
    let ids = [0, 7].map(|lag| {
        let mut rig = Rig::new("webhook");
        rig.run(lag);
        rig.publish(vec![burst("a")]);
        rig.run(1);
        rig.attempts.remove(0).1.id
    });
    assert_eq!(ids[0], ids[1]);
}

#[test]
fn an_alert_that_the_rules_withdraw_is_resolved() {
    let mut rig = Rig::new("webhook");
    rig.publish(vec![burst("a")]);
    rig.run(1);
    rig.publish(Vec::new());
    assert_eq!(rig.dispatcher.take_unsaved().alerts, [resolved(burst("a"), rig.now)]);
    assert_eq!(rig.run(1), ["a resolved"]);
}

#[test]
fn info_waits_until_it_becomes_a_warning_and_only_a_rise_is_announced_again() {
    let mut rig = Rig::new("webhook");
    let mut heard = Vec::new();
    for severity in [Severity::Info, Severity::Warning, Severity::Critical, Severity::Info, Severity::Critical] {
        rig.publish(vec![Alert { severity: severity.into(), ..burst("a") }]);
        heard.push(rig.run(1).len());
    }
    assert_eq!(heard, [0, 1, 1, 0, 0]);
}

#[test]
fn a_receiver_that_was_down_for_hours_hears_everything_in_order() {
    let mut rig = Rig::new("webhook");
    rig.answer = down;
    rig.publish(vec![burst("a")]);
    rig.run(2 * HOUR);
    rig.publish(vec![resolved(burst("a"), rig.now)]);
    rig.run(4 * HOUR);
    assert!(rig.attempts.len() < 6 * 3600 / 15, "it backs off");
    rig.restart();
    rig.answer = |_| None;
    assert_eq!(rig.run(31), ["a firing", "a resolved"]);
    assert_eq!(rig.attempts[0].1.id, rig.attempts[rig.attempts.len() - 2].1.id);
}

#[test]
fn a_message_is_given_up_after_three_days() {
    let mut rig = Rig::new("webhook");
    rig.answer = down;
    rig.publish(vec![burst("a")]);
    rig.run(71 * HOUR);
    assert_eq!(rig.states(), [DeliveryState::Pending]);
    rig.run(2 * HOUR);
    assert_eq!(rig.states(), [DeliveryState::Failed]);
}

#[test]
fn a_message_that_always_fails_holds_up_no_other() {
    let mut rig = Rig::new("webhook");
    rig.answer = |message| (message.news[0].id == "a").then(Failure::default);
    rig.publish(vec![burst("a")]);
    rig.run(600);
    rig.publish(vec![burst("a"), burst("b"), burst("c")]);
    assert_eq!(rig.run(1), ["b firing", "c firing"]);
}

#[test]
fn a_refused_message_is_not_repeated_until_the_settings_are_loaded_again() {
    let mut rig = Rig::new("webhook");
    rig.answer = |_| Some(Failure { is_final: true, ..Failure::default() });
    rig.publish(vec![burst("a")]);
    rig.run(600);
    assert_eq!((rig.attempts.len(), rig.states()), (1, vec![DeliveryState::Failed]));
    rig.answer = |_| None;
    rig.restart();
    assert_eq!(rig.run(1), ["a firing"]);
}

#[test]
fn retry_after_holds_new_messages_too() {
    let mut rig = Rig::new("webhook");
    rig.answer = |_| Some(Failure { retry_after: Some(Duration::from_secs(90)), ..Failure::default() });
    rig.publish(vec![burst("a")]);
    rig.run(1);
    rig.answer = |_| None;
    rig.publish(vec![burst("a"), burst("b")]);
    assert_eq!(rig.run(89), NOTHING);
    assert_eq!(rig.run(1).len(), 2);
}

#[test]
fn slack_gets_one_message_a_second() {
    let mut rig = Rig::new("slack");
    rig.publish(vec![burst("a"), burst("b"), burst("c")]);
    assert_eq!([rig.run(1), rig.run(1), rig.run(1)], [["a firing"], ["b firing"], ["c firing"]]);
}

#[test]
fn old_history_is_silent_unless_it_still_fires() {
    let mut rig = Rig::new("webhook");
    rig.dispatcher.begin_import();
    rig.publish(vec![hours_old(burst("ends-later")), hours_old(burst("open")), burst("live")]);
    assert_eq!(rig.run(60), ["live firing"]);
    let over = |id| resolved(hours_old(burst(id)), START);
    rig.publish(vec![over("ends-later"), over("over"), hours_old(burst("open")), burst("live")]);
    rig.dispatcher.end_import(rig.now);
    assert_eq!(rig.run(60), ["open firing"]);
}

#[test]
fn a_backlog_that_arrives_in_two_batches_raises_no_stale_alarm() {
    let mut rig = Rig::new("webhook");
    rig.publish(vec![hours_old(burst("a"))]);
    assert_eq!(rig.run(1), NOTHING);
    rig.publish(Vec::new());
    assert_eq!(rig.run(60), NOTHING);
}

#[test]
fn an_alert_that_came_and_went_a_moment_ago_is_told_once() {
    let mut rig = Rig::new("webhook");
    rig.publish(vec![resolved(burst("a"), START)]);
    assert_eq!(rig.run(HOUR), ["a firing", "a resolved"]);
}

#[test]
fn a_nodes_gpus_share_a_message_and_stragglers_share_the_next() {
    let mut rig = Rig::new("webhook");
    let mut alerts = vec![gpu_alert("n1", 0), gpu_alert("n1", 1), gpu_alert("n2", 0)];
    rig.publish(alerts.clone());
    assert_eq!(rig.run(1), ["n1-0 firing, n1-1 firing", "n2-0 firing"]);
    for slot in [2, 3] {
        alerts.push(gpu_alert("n1", slot));
        rig.publish(alerts.clone());
        assert_eq!(rig.run(3), NOTHING);
    }
    assert_eq!(rig.run(5), ["n1-2 firing, n1-3 firing"]);
    assert_eq!(rig.attempts[2].1.standing.len(), 2);
    alerts.push(critical(gpu_alert("n1", 4)));
    rig.publish(alerts);
    assert_eq!(rig.run(1), ["n1-4 firing"], "worse news does not wait");
}

#[test]
fn a_muted_alert_is_announced_if_it_outlasts_the_mute_and_otherwise_never() {
    let mut rig = Rig::new("webhook");
    rig.mute(60);
    rig.publish(vec![burst("brief"), burst("long")]);
    assert_eq!(rig.run(30), NOTHING);
    rig.publish(vec![resolved(burst("brief"), rig.now), burst("long")]);
    assert_eq!(rig.run(30), NOTHING);
    assert_eq!(rig.states(), [DeliveryState::Muted; 3]);
    assert_eq!(rig.run(HOUR), ["long firing"]);
}

#[test]
fn a_mute_stops_what_is_waiting_but_not_the_end_of_what_was_announced() {
    let mut rig = Rig::new("webhook");
    rig.publish(vec![burst("told")]);
    rig.run(1);
    rig.answer = down;
    rig.publish(vec![burst("told"), burst("waiting")]);
    rig.run(1);
    rig.mute(HOUR);
    rig.answer = |_| None;
    rig.publish(vec![resolved(burst("told"), rig.now), burst("waiting")]);
    assert_eq!(rig.run(600), ["told resolved"]);
}

#[test]
fn alertmanager_hears_again_every_minute_and_never_holds_two_severities() {
    let mut rig = Rig::new("alertmanager");
    rig.run(1);
    rig.publish(vec![burst("a"), gpu_alert("n1", 0)]);
    assert_eq!(rig.run(150), ["a firing, n1-0 firing"; 3]);
    rig.publish(vec![critical(burst("a"))]);
    assert_eq!(rig.run(1), ["a resolved, n1-0 resolved", "a firing"]);
    let severities: Vec<_> = rig.attempts[3..].iter().map(|(_, message)| message.news[0].severity()).collect();
    assert_eq!(severities, [Severity::Warning, Severity::Critical]);
    assert_eq!(rig.run(60), ["a firing"]);
}

#[test]
fn an_alert_that_ended_and_fired_again_between_two_looks_is_news_twice() {
    let mut rig = Rig::new("webhook");
    rig.publish(vec![burst("a")]);
    rig.run(60);
    let (first, second) = (resolved(burst("a"), rig.now - STEP), Alert { starts_at: Some(rig.now), ..burst("a") });
    rig.publish(vec![first.clone(), second.clone()]);
    assert_eq!(rig.dispatcher.episodes("a"), [second, first]);
    assert_eq!(rig.run(1), ["a resolved", "a firing"]);
    rig.restart();
    assert_eq!(rig.run(60), NOTHING);
}

#[test]
fn a_failed_job_is_sent_once_and_never_resolved_or_renewed() {
    for format in ["webhook", "alertmanager"] {
        let mut rig = Rig::new(format);
        rig.dispatcher.send_once(&[job_failed("unasked")], rig.now);
        rig.settings[0]["only"] = json!({"alertname": "JobFailed"});
        assert_eq!(rig.run(1), NOTHING);
        rig.restart();
        rig.dispatcher.send_once(&[job_failed("7"), job_failed("7")], rig.now);
        assert_eq!(rig.run(HOUR), ["7 firing"]);
    }
}

#[test]
fn pagerduty_hears_of_an_acknowledgement_and_gets_a_new_incident_for_a_rise() {
    let mut rig = Rig::new("pagerduty");
    let acknowledged = Alert { acknowledgement: Some(Acknowledgement::default()), ..burst("a") };
    for alerts in [vec![burst("a")], vec![acknowledged], vec![critical(burst("a"))], Vec::new()] {
        rig.publish(alerts);
        rig.run(5);
    }
    let events =
        rig.bodies().into_iter().map(|it| format!("{} {}", it["event_action"], it["dedup_key"]).replace('"', ""));
    assert_eq!(
        events.collect::<Vec<_>>(),
        ["trigger a-warning", "acknowledge a-warning", "resolve a-warning", "trigger a-critical", "resolve a-critical"]
    );
}

#[test]
fn whatever_happens_a_receiver_hears_each_alert_fire_and_resolve_in_turn() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new(["webhook", "slack", "pagerduty"][random.usize(..3)]);
        let mut firing = BTreeMap::<String, Alert>::new();
        let mut heard = Vec::new();
        for _ in 0..60 {
            match random.u8(..8) {
                0 => rig.restart(),
                1 => rig.answer = down,
                2 => rig.answer = |_| None,
                3 => rig.mute(random.u64(..20)),
                _ => {
                    let slot = random.u8(..3);
                    let alert = if random.bool() { gpu_alert("n1", slot) } else { burst(&slot.to_string()) };
                    if firing.remove(&alert.id).is_none() {
                        firing.insert(alert.id.clone(), Alert { starts_at: Some(rig.now), ..alert });
                    }
                    rig.publish(firing.values().cloned().collect());
                }
            }
            heard.extend(rig.run(random.u64(1..5)));
        }
        rig.answer = |_| None;
        heard.extend(rig.run(120));
        let mut believed = HashSet::new();
        for (id, status) in heard.iter().flat_map(|message| message.split(", ")).filter_map(|news| news.split_once(' '))
        {
            let turned = if status == "firing" { believed.insert(id) } else { believed.remove(id) };
            assert!(turned, "seed {seed}: {id} was {status} twice");
        }
        assert_eq!(believed, firing.keys().map(String::as_str).collect(), "seed {seed}");
    }
}
