//! What a node runs and is made of, as one map. Whatever is rolled out or bought in batches is in it.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use faultline_proto::NodeState;

pub const DRIVER: &str = "driver";
pub const KERNEL: &str = "kernel";
pub const VBIOS: &str = "vbios";
pub const GSP_FIRMWARE: &str = "gsp_firmware";
pub const NIC_FIRMWARE: &str = "nic_firmware";
pub const BOARD_PART: &str = "board_part";
/// What a job brings with it, and no node has. Its versions are compared within a workload, and never page.
pub const LIBRARIES: [&str; 3] = ["cuda", "rocm", "nccl"];
/// The labels that are attributes unless a site names others too.
pub const LABELS: [&str; 2] = ["image", "batch"];

/// A node's attributes by name, with those of its labels that are in [`LABELS`] or `more_labels`. None is empty.
pub fn of<'a>(state: &'a NodeState, more_labels: &[String]) -> BTreeMap<&'a str, Cow<'a, str>> {
    let labels = state.labels.iter().filter(|(key, _)| LABELS.contains(&key.as_str()) || more_labels.contains(key));
    let named = labels.chain(&state.attributes).map(|(key, value)| (key.as_str(), Cow::from(value)));
    let vbios = joined(state.gpus.iter().map(|gpu| gpu.vbios.as_str()));
    let implied = [(KERNEL, Cow::from(&state.kernel_release)), (VBIOS, vbios.into())];
    let all = implied.into_iter().chain(named).chain([(DRIVER, Cow::from(&state.driver_version))]);
    // The firmware that comes with a driver is no attribute of its own.
    all.filter(|(name, value)| !value.is_empty() && (*name != GSP_FIRMWARE || **value != state.driver_version))
        .collect()
}

/// One value for a node whose parts may differ: the distinct ones, sorted and joined by `+`.
pub fn joined<'a>(values: impl IntoIterator<Item = &'a str>) -> String {
    let distinct: BTreeSet<&str> = values.into_iter().filter(|value| !value.is_empty()).collect();
    Vec::from_iter(distinct).join("+")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_attribute_beats_an_implied_one_and_a_drivers_own_firmware_is_none() {
        let state = r#"{"driver_version":"570","kernel_release":"6.8","gpus":[{"vbios":"b"},{"vbios":"a"},{"vbios":"b"}],
            "labels":{"rack":"r1","image":"i1","pool":"p"},"attributes":{"kernel":"6.9","gsp_firmware":"570"}}"#;
        let state: NodeState = serde_json::from_str(state).unwrap();
        let found = of(&state, &["pool".into()]).into_iter().map(|(name, value)| format!("{name}={value}"));
        assert_eq!(found.collect::<Vec<_>>(), ["driver=570", "image=i1", "kernel=6.9", "pool=p", "vbios=a+b"]);
    }
}
