//! Many alerts of one name in few words, with every node named.

use std::collections::{BTreeMap, BTreeSet};

use faultline_proto::{
    Alert,
    parse::fold_hosts,
    text::{counted, printable, shortened},
};

/// A line fits in one of Slack's sections.
const LINE_BYTES: usize = 2700;
const WORDS_BYTES: usize = 400;

/// The nodes that share an alert's other labels, or one alert that is about no single node.
pub(super) struct Line {
    pub words: String,
    /// As ranges.
    pub nodes: String,
}

pub(super) fn lines<'a>(alerts: impl IntoIterator<Item = &'a Alert>) -> Vec<Line> {
    let (mut lines, mut alike) = (Vec::new(), BTreeMap::<Vec<&str>, BTreeSet<&str>>::new());
    for alert in alerts {
        if let Some(node) = alert.labels.get("node") {
            let others = alert.labels.iter().filter(|(key, _)| !["node", "pci", "component"].contains(&key.as_str()));
            alike.entry(others.map(|(_, value)| value.as_str()).collect()).or_default().insert(node);
        } else {
            lines.push(Line {
                words: shortened(&printable(&alert.summary), WORDS_BYTES).into_owned(),
                nodes: String::new(),
            });
        }
    }
    for (labels, nodes) in alike {
        add_ranges(&mut lines, &labels.join(", ").replace('_', " "), &Vec::from_iter(nodes));
    }
    lines
}

fn add_ranges(lines: &mut Vec<Line>, labels: &str, nodes: &[&str]) {
    let ranges = printable(&fold_hosts(nodes)).into_owned();
    if escaped_size(&ranges) > LINE_BYTES && nodes.len() > 1 {
        return nodes.chunks(nodes.len().div_ceil(2)).for_each(|half| add_ranges(lines, labels, half));
    }
    let count = counted(nodes.len(), "node");
    lines.push(Line { words: if labels.is_empty() { count } else { format!("{count}, {labels}") }, nodes: ranges });
}

/// An upper bound for Slack, whose longest escape is `&amp;`.
fn escaped_size(text: &str) -> usize {
    text.len() + 4 * text.matches(['&', '<', '>']).count()
}

/// How many of these alerts, and at least one, can be told in so many bytes and lines.
pub(super) fn room(alerts: &[&Alert], bytes: usize, most_lines: usize) -> usize {
    let fits = |count: usize| {
        let lines = lines(alerts[..count].iter().copied());
        let size = |line: &Line| escaped_size(&line.words) + escaped_size(&line.nodes) + 8;
        lines.len() <= most_lines && lines.iter().map(size).sum::<usize>() <= bytes
    };
    if fits(alerts.len()) {
        return alerts.len();
    }
    let (mut fitting, mut too_many) = (1, alerts.len());
    while fitting + 1 < too_many {
        let middle = fitting.midpoint(too_many);
        *(if fits(middle) { &mut fitting } else { &mut too_many }) = middle;
    }
    fitting
}

/// As in "GpuNeedsAction on 12 nodes" and "3 FaultBurst alerts".
pub(super) fn subject(alerts: &[&Alert]) -> String {
    let name = alerts.first().map_or("", |alert| &alert.name);
    match nodes(alerts).len() {
        0 => counted(alerts.len(), &format!("{name} alert")),
        count => format!("{name} on {}", counted(count, "node")),
    }
}

pub(super) fn nodes<'a>(alerts: &[&'a Alert]) -> BTreeSet<&'a str> {
    alerts.iter().filter_map(|alert| alert.labels.get("node")).map(String::as_str).collect()
}
