//! The pieces that the version test's alerts and answers share.

use faultline_proto::{Alert, RateRatio, Severity, text::counted};

use crate::{
    alerts::{LISTED, new_alert},
    census::{Census, Topic, ValueId},
    versions::tally::Tally,
    words::{listed, ranked, rounded},
};

pub const COUNTED_ONCE: &str =
    "Faults count once if they repeat on a node within 7 days, come together, or come from one workload.";

/// As in "4.1 times (95%: 1.9 to 8.3)".
pub fn ratio_in_words(value: f64, low: f64, high: f64) -> String {
    format!("{} times (95%: {} to {})", rounded(value), rounded(low), rounded(high))
}

/// A bound that is still true as it is shown.
pub fn rounded_up(ratio: f64) -> String {
    rounded(if ratio < 10.0 { (ratio * 10.0).ceil() / 10.0 } else { ratio.ceil() })
}

/// As in "gpu_lost faults at 4.1 times (95%: 1.9 to 8.3) the rate of comparable nodes".
pub fn how_much(topic: Topic, ratio: Option<&RateRatio>, others: &str) -> String {
    match ratio {
        Some(it) => format!("{topic} at {} the rate of {others}", ratio_in_words(it.value, it.low, it.high)),
        None => format!("more {topic} than {others}"),
    }
}

/// As in "4 of 5 faults, where its fair share is 0.5".
pub fn counts(hits: usize, all: usize, expected: f64) -> String {
    format!("{hits} of {}, where its fair share is {}", counted(all, "fault"), rounded(expected))
}

/// As in "driver 580.65.06 and kernel 6.8.0-52".
pub fn names(value: ValueId, also: &[ValueId], census: &Census) -> String {
    listed([value].iter().chain(also).map(|&it| census.name(it)), 4)
}

/// A driver's alerts are named `Driver...`, and all others `Version...`.
pub fn bare_alert(sort: &str, severity: Severity, value: ValueId, more: (&str, &str), census: &Census) -> Alert {
    let about = &census.values[value];
    let (subject, labels) = match about.vendor {
        Some(vendor) => ("Driver", [("driver_version", &*about.text), ("vendor", vendor.name()), more]),
        None => ("Version", [("attribute", &*census.attribute_of(value).name), ("value", &*about.text), more]),
    };
    new_alert(&format!("{subject}{sort}"), severity, &labels)
}

/// The nodes and the faults of the latest episodes.
pub fn examples(tally: &Tally) -> (Vec<String>, Vec<String>) {
    let latest = || tally.hits.iter().rev().take(LISTED);
    let nodes = ranked(latest().map(|episode| &*episode.node)).into_iter().map(|(node, _)| node.to_owned());
    (nodes.collect(), latest().map(|episode| episode.fault_id.to_string()).collect())
}
