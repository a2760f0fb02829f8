//! Which of a node's labels become Faultline's.

use std::collections::BTreeMap;

use faultline_proto::limits;
use xxhash_rust::xxh3::xxh3_64;

/// They list a processor's features, repeat other labels, or change by themselves.
const NOISE: [&str; 6] = [
    "feature.node.kubernetes.io/",
    "beta.kubernetes.io/",
    "beta.amd.com/",
    "failure-domain.beta.kubernetes.io/",
    "nvidia.com/gpu.deploy.",
    "nvidia.com/gfd.timestamp",
];
/// Leaves room for the agent's own.
const MOST: usize = limits::LABELS - 8;

pub fn kept(labels: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut kept = Vec::from_iter(labels.iter().map(|(key, value)| (key.as_str(), value)));
    kept.retain(|(key, _)| key.len() <= limits::NAME_BYTES && !NOISE.iter().any(|it| key.starts_with(it)));
    // Kubernetes has no standard label for a rack, and sites give theirs a prefix.
    let rack = labels.iter().find(|(key, _)| key.ends_with("/rack") && !labels.contains_key("rack"));
    kept.extend(rack.map(|(_, rack)| ("rack", rack)));
    // Where there are too many, the vendors' go first: the agent reports most of what they say.
    kept.sort_by_key(|(key, _)| {
        (*key != "rack" && !key.starts_with("topology."), key.starts_with("nvidia.com/") || key.starts_with("amd.com/"))
    });
    kept.into_iter().take(MOST).map(|(key, value)| (key.to_owned(), value.clone())).collect()
}

pub fn digest(labels: &BTreeMap<String, String>) -> String {
    format!("{:016x}", xxh3_64(format!("{labels:?}").as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn where_a_node_is_survives_any_number_of_other_labels() {
        let many = (0..100).flat_map(|it| [format!("nvidia.com/{it}"), format!("feature.node.kubernetes.io/{it}")]);
        let keys = many.chain(["topology.kubernetes.io/zone", "site.example/rack", "team"].map(String::from));
        let kept = kept(&keys.map(|key| (key, "x".to_owned())).collect());
        let others = Vec::from_iter(kept.keys().filter(|key| !key.starts_with("nvidia")));
        assert_eq!(others, ["rack", "site.example/rack", "team", "topology.kubernetes.io/zone"]);
        assert_eq!(kept.len(), MOST);
    }
}
