//! An event for PagerDuty's Events API v2. Each group is one of PagerDuty's alerts, by its `dedup_key`.

use faultline_correlate::alerts::alert_id;
use faultline_proto::{Alert, parse::fold_hosts, text::shortened};
use serde_json::{Value, json};

use super::{Group, Message, annotations_of, digest, link_of};
use crate::notify::labels::labels_of;

const SUMMARY_BYTES: usize = 1024;
/// An event may have 512 kB, and a digest's text is escaped once more as JSON.
pub(super) const DIGEST_BYTES: usize = 100_000;
const MOST_DETAILED: usize = 16;

pub(super) fn body(message: &Message, routing_key: &str, dashboard_url: &str) -> Value {
    let Some(first) = message.news.first() else { return Value::Null };
    let mut event = json!({"routing_key": routing_key, "dedup_key": dedup_key(&message.group, first)});
    let firing: Vec<&Alert> = message.news.iter().filter(|alert| alert.is_firing()).chain(&message.standing).collect();
    let Some(lead) = firing.first() else {
        event["event_action"] = "resolve".into();
        return event;
    };
    if message.news.iter().all(|alert| alert.is_firing() && alert.acknowledgement.is_some()) {
        event["event_action"] = "acknowledge".into();
        return event;
    }
    let link = link_of(&message.group, lead, dashboard_url);
    event["event_action"] = "trigger".into();
    event["payload"] = payload(&message.group, lead, &firing);
    event["client"] = "Faultline".into();
    event["client_url"] = link.as_str().into();
    event["links"] = json!([{"href": link, "text": "Open in Faultline"}]);
    event
}

/// The severity is part of it, since a trigger for an open alert rings nobody.
fn dedup_key(group: &Group, alert: &Alert) -> String {
    let node = alert.labels.get("node").map_or("", String::as_str);
    match group {
        Group::Alert => format!("{}-{}", alert.id, alert.severity()),
        Group::Node => format!("{}-{}", alert_id(&alert.name, &[("node", node)]), alert.severity()),
        Group::Digest(id) => id.clone(),
    }
}

fn payload(group: &Group, lead: &Alert, firing: &[&Alert]) -> Value {
    let mut payload = json!({"severity": lead.severity().name(), "class": lead.name, "source": "faultline"});
    if let Some(started) = firing.iter().filter_map(|alert| alert.starts_at).min() {
        payload["timestamp"] = started.to_string().into();
    }
    let mut details = json!(annotations_of(lead));
    let summary = if let Group::Digest(_) = group {
        let told = digest::room(firing, DIGEST_BYTES, usize::MAX);
        let lines = digest::lines(firing[..told].iter().copied());
        let lines = lines.iter().map(|line| format!("{} {}", line.words, line.nodes).trim_end().to_owned());
        details = json!({"alerts": lines.collect::<Vec<_>>(), "for_example": details});
        if told < firing.len() {
            details["alerts_not_listed"] = (firing.len() - told).into();
        }
        format!("{} {}", digest::subject(firing), fold_hosts(digest::nodes(firing)))
    } else {
        details["labels"] = json!(labels_of(lead));
        for (field, label) in [("source", "node"), ("component", "pci"), ("component", "component")] {
            if let Some(value) = lead.labels.get(label) {
                payload[field] = value.as_str().into();
            }
        }
        let others: Vec<&str> = firing[1..].iter().take(MOST_DETAILED).map(|alert| &*alert.summary).collect();
        if others.is_empty() {
            lead.summary.clone()
        } else {
            details["also_on_this_node"] = others.into();
            format!("{} The node has {} alerts.", lead.summary, firing.len())
        }
    };
    payload["summary"] = shortened(summary.trim_end(), SUMMARY_BYTES).into();
    payload["custom_details"] = details;
    payload
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::notify::fixtures::{START, gpu_alert, resolved};

    fn event(news: Vec<Alert>, standing: Vec<Alert>) -> Value {
        body(&Message { group: Group::Node, news, standing, ..Message::default() }, "key", "http://fleet")
    }

    #[test]
    fn a_nodes_incident_is_resolved_only_with_its_last_gpu() {
        let [first, second] = [1, 2].map(|slot| gpu_alert("n1", slot));
        let events = [
            event(vec![first.clone(), second.clone()], Vec::new()),
            event(vec![resolved(first, START)], vec![second.clone()]),
            event(vec![resolved(second, START)], Vec::new()),
        ];
        assert_eq!(events.each_ref().map(|it| it["event_action"].as_str().unwrap()), ["trigger", "trigger", "resolve"]);
        assert!(events.iter().all(|it| it["dedup_key"] == events[0]["dedup_key"]));
        assert_eq!(events[1]["payload"]["component"], "0000:02:00.0");
        assert_ne!(event(vec![gpu_alert("n2", 1)], Vec::new())["dedup_key"], events[0]["dedup_key"]);
    }
}
