//! Version 4 of the payload that Alertmanager sends to its own webhooks.

use faultline_proto::Alert;
use serde_json::{Value, json};

use super::{Group, MOST_LISTED, Message, annotations_of, page_of};
use crate::notify::labels::{Labels, labels_of};

/// Go's zero time, which stands for "not yet".
const NO_END: &str = "0001-01-01T00:00:00Z";
/// A digest repeats only this many of its open alerts, and only to show why it is not resolved.
const STANDING_IN_DIGEST: usize = 8;

pub(super) fn body(message: &Message, receiver: &str, dashboard_url: &str) -> Value {
    let standing = match message.group {
        Group::Digest(_) if message.news.iter().any(Alert::is_firing) => &[],
        _ => &message.standing[..],
    };
    let repeated = standing.len().min(if message.group == Group::Node { MOST_LISTED } else { STANDING_IN_DIGEST });
    let alerts: Vec<&Alert> = message.news.iter().chain(&standing[..repeated]).collect();
    let group = alerts.first().map(|alert| group_labels(&message.group, alert)).unwrap_or_default();
    let pairs: Vec<String> = group.iter().map(|(key, value)| format!("{key}={value:?}")).collect();
    json!({
        "version": "4",
        "groupKey": format!("{{}}:{{{}}}", pairs.join(", ")),
        "truncatedAlerts": standing.len() - repeated,
        "status": if alerts.iter().any(|alert| alert.is_firing()) { "firing" } else { "resolved" },
        "receiver": receiver,
        "groupLabels": group,
        "commonLabels": common(alerts.iter().map(|alert| labels_of(alert))),
        "commonAnnotations": common(alerts.iter().map(|alert| annotations_of(alert))),
        "externalURL": dashboard_url,
        "alerts": alerts.iter().map(|alert| entry(alert, dashboard_url)).collect::<Vec<_>>(),
    })
}

fn entry(alert: &Alert, dashboard_url: &str) -> Value {
    json!({
        "status": alert.status().name(),
        "labels": labels_of(alert),
        "annotations": annotations_of(alert),
        "startsAt": alert.starts_at.unwrap_or_default(),
        "endsAt": alert.ends_at.map_or(NO_END.to_owned(), |end| end.to_string()),
        "generatorURL": page_of(alert, dashboard_url),
        "fingerprint": alert.id,
    })
}

/// Incident tools key on the group, so it leaves out the severity, which can rise.
fn group_labels(group: &Group, alert: &Alert) -> Labels {
    let mut labels = labels_of(alert);
    match group {
        Group::Alert => drop(labels.remove("severity")),
        Group::Node => labels.retain(|key, _| key == "alertname" || key == "node"),
        Group::Digest(id) => labels = [("alertname".into(), alert.name.clone()), ("digest".into(), id.clone())].into(),
    }
    labels
}

fn common(sets: impl Iterator<Item = Labels>) -> Labels {
    let shared = sets.reduce(|mut shared, set| {
        shared.retain(|key, value| set.get(key) == Some(value));
        shared
    });
    shared.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::notify::fixtures::{START, burst, gpu_alert, resolved};

    #[test]
    fn a_firing_alert_has_every_field_of_version_4() {
        let labels = json!({"alertname": "FaultBurst", "kind": "gpu_lost", "severity": "warning"});
        let annotations = json!({
            "summary": "3 nodes lost a GPU.", "description": "All run 580.65.06.\nThey share rack r1.", "alert_id": "a1",
        });
        let expected = json!({
            "version": "4", "groupKey": r#"{}:{alertname="FaultBurst", kind="gpu_lost"}"#, "truncatedAlerts": 0,
            "status": "firing", "receiver": "pager", "groupLabels": {"alertname": "FaultBurst", "kind": "gpu_lost"},
            "commonLabels": labels, "commonAnnotations": annotations, "externalURL": "http://fleet",
            "alerts": [{
                "status": "firing", "labels": labels, "annotations": annotations, "startsAt": "2026-01-01T00:00:00Z",
                "endsAt": "0001-01-01T00:00:00Z", "generatorURL": "http://fleet/alerts/a1?started=1767225600000000", "fingerprint": "a1",
            }],
        });
        assert_eq!(body(&Message { news: vec![burst("a1")], ..Message::default() }, "pager", "http://fleet"), expected);
    }

    #[test]
    fn a_node_stays_firing_until_its_last_gpu_is_resolved() {
        let news = vec![resolved(gpu_alert("n1", 1), START)];
        let mut message =
            Message { group: Group::Node, news, standing: vec![gpu_alert("n1", 2)], ..Message::default() };
        let partly = body(&message, "pager", "");
        assert_eq!((&partly["status"], &partly["alerts"][0]["status"]), (&json!("firing"), &json!("resolved")));
        assert_eq!(partly["commonLabels"].get("pci"), None);
        message.standing.clear();
        let wholly = body(&message, "pager", "");
        assert_eq!((&wholly["status"], &wholly["groupKey"]), (&json!("resolved"), &partly["groupKey"]));
    }
}
