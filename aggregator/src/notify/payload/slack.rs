//! A Block Kit message for a Slack incoming webhook.

use faultline_proto::{
    Alert,
    parse::fold_hosts,
    text::{counted, printable, shortened},
};
use serde_json::{Value, json};

use super::{Group, Message, digest, link_of, shared_node};

/// Slack's limits are in characters, of which a text never has more than it has bytes.
const HEADER_BYTES: usize = 150;
const SECTION_BYTES: usize = 3000;
/// Slack also refuses blocks that add up to about 13,000 characters, or number over 50.
pub(super) const ALL_SECTIONS_BYTES: usize = 9000;
pub(super) const MOST_LINES: usize = 40;
const MOST_SECTIONS: usize = 16;
const NOTIFICATION_BYTES: usize = 500;

pub(super) fn body(message: &Message, dashboard_url: &str) -> Value {
    let Some(lead) = message.news.iter().rev().max_by_key(|alert| (alert.is_firing(), alert.severity())) else {
        return Value::Null;
    };
    let state = if lead.is_firing() { lead.severity().name() } else { "resolved" }.to_uppercase();
    let Text { subject, gist, sections, mut notes } =
        if matches!(message.group, Group::Digest(_)) { of_digest(message) } else { of_each(message, lead) };
    let title = format!("[{state}] {subject}");
    let heading = json!({"type": "plain_text", "text": shortened(&title, HEADER_BYTES), "emoji": false});
    let mut blocks = vec![json!({"type": "header", "text": heading})];
    blocks.extend(sections.into_iter().map(|text| json!({"type": "section", "text": markup(text)})));
    if !message.standing.is_empty() {
        let place = if message.group == Group::Node { "this node" } else { "these nodes" };
        notes.push(format!("Still open on {place}: {}.", counted(message.standing.len(), "other alert")));
    }
    let link = link_of(&message.group, lead, dashboard_url);
    notes.push(format!("<{}|Open in Faultline>", escape(&link, SECTION_BYTES / 2)));
    blocks.push(json!({"type": "context", "elements": [markup(notes.join(" "))]}));
    let notification = escape(format!("{title}: {}", printable(&gist)).trim_end_matches(": "), NOTIFICATION_BYTES);
    json!({"text": notification, "blocks": blocks, "unfurl_links": false})
}

/// The sections and notes are escaped.
struct Text {
    subject: String,
    /// What a phone's notification shows after the title.
    gist: String,
    sections: Vec<String>,
    notes: Vec<String>,
}

fn of_each(message: &Message, lead: &Alert) -> Text {
    // A header cannot be escaped and then cut safely, so it goes without the three special characters.
    let place = shared_node(lead).map(|node| format!(" on {}", printable(node).replace(['&', '<', '>'], "_")));
    let (shown, others) = message.news.split_at(message.news.len().min(MOST_SECTIONS));
    let budget = SECTION_BYTES.min(ALL_SECTIONS_BYTES / shown.len());
    Text {
        subject: format!("{}{}", lead.name, place.unwrap_or_default()),
        gist: lead.summary.clone(),
        sections: shown.iter().map(|alert| escape(&account(alert, shown.len() == 1), budget)).collect(),
        notes: Vec::from_iter((!others.is_empty()).then(|| format!("And {} more.", others.len()))),
    }
}

fn of_digest(message: &Message) -> Text {
    let alerts = Vec::from_iter(&message.news);
    let section = |line: digest::Line| match &*line.nodes {
        "" => escape(&line.words, SECTION_BYTES),
        // As code, so that a name's underscores make no italics.
        nodes => escape(&format!("*{}:* `{}`", line.words, nodes.replace('`', "'")), SECTION_BYTES),
    };
    let example = alerts.first().filter(|alert| alert.is_firing() && alert.labels.contains_key("node"));
    let example = example.map(|alert| format!("For example: {} {}", alert.summary, alert.advice));
    let ranges = fold_hosts(digest::nodes(&alerts));
    Text {
        subject: digest::subject(&alerts),
        // A cut range would name the wrong nodes.
        gist: if ranges.len() < NOTIFICATION_BYTES / 2 { ranges } else { String::new() },
        sections: digest::lines(alerts).into_iter().map(section).collect(),
        notes: Vec::from_iter(example.map(|text| escape(&printable(text.trim_end()), NOTIFICATION_BYTES))),
    }
}

/// The advice comes before the evidence, so that it is the last thing to be cut.
fn account(alert: &Alert, with_evidence: bool) -> String {
    if !alert.is_firing() {
        return format!("*No longer firing:* {}", printable(&alert.summary));
    }
    let mut lines = vec![printable(&alert.summary).into_owned()];
    if !alert.advice.is_empty() {
        lines.push(format!("*Next:* {}", printable(&alert.advice)));
    }
    if with_evidence {
        lines.extend(alert.evidence.iter().map(|sentence| format!("• {}", printable(sentence))));
    }
    lines.join("\n")
}

/// `verbatim` keeps Slack from making mentions and links out of bare words.
fn markup(text: String) -> Value {
    json!({"type": "mrkdwn", "text": text, "verbatim": true})
}

/// Escapes Slack's three control characters, and cuts to `bytes` without splitting an escape.
fn escape(text: &str, bytes: usize) -> String {
    const CUT: char = '…';
    let mut escaped = String::new();
    for character in text.chars() {
        let before = escaped.len();
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            _ => escaped.push(character),
        }
        if escaped.len() + CUT.len_utf8() > bytes {
            escaped.truncate(before);
            escaped.push(CUT);
            break;
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::notify::fixtures::{START, burst, gpu_alert, resolved};

    fn body_of(news: Vec<Alert>) -> Value {
        body(&Message { news, ..Message::default() }, "http://fleet")
    }

    #[test]
    fn a_message_says_what_happened_what_to_do_and_where_to_look() {
        let body = body_of(vec![Alert { advice: "Pause the rollout.".into(), ..burst("a1") }]);
        assert_eq!(body["text"], "[WARNING] FaultBurst: 3 nodes lost a GPU.");
        assert_eq!(
            body["blocks"][1]["text"]["text"],
            "3 nodes lost a GPU.\n*Next:* Pause the rollout.\n• All run 580.65.06.\n• They share rack r1."
        );
        assert_eq!(
            body["blocks"][2]["elements"][0]["text"],
            "<http://fleet/alerts/a1?started=1767225600000000|Open in Faultline>"
        );
    }

    #[test]
    fn a_name_cannot_page_the_channel() {
        let body = body_of(vec![gpu_alert("<!channel>&", 0)]).to_string();
        assert!(!body.contains("<!channel") && body.contains("&lt;!channel&gt;&amp;"), "{body}");
    }

    #[test]
    fn a_gpu_that_got_worse_is_not_headed_resolved() {
        let body = body_of(vec![resolved(gpu_alert("n1", 0), START), gpu_alert("n1", 1)]);
        assert_eq!(body["blocks"][0]["text"]["text"], "[WARNING] GpuNeedsAction on n1");
    }

    #[test]
    fn huge_alerts_stay_within_slacks_limits() {
        for count in [1, 3, 200] {
            let body = body_of((0..count).map(|slot| gpu_alert(&"é&".repeat(4000), slot)).collect());
            let blocks = body["blocks"].as_array().unwrap();
            let texts: Vec<&str> = blocks.iter().filter_map(|block| block["text"]["text"].as_str()).collect();
            assert!(blocks.len() <= 50 && texts[0].chars().count() <= 150);
            assert!(texts.iter().all(|text| text.chars().count() <= 3000));
            assert!(texts.iter().map(|text| text.len()).sum::<usize>() < 10_000);
            assert!(texts[1].ends_with("é…") || texts[1].ends_with("&amp;…"), "{}", texts[1]);
        }
    }
}
