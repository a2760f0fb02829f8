//! The memory controllers' counts of uncorrected errors.

use std::{collections::BTreeMap, path::Path};

use faultline_host::files;

/// By each DIMM's label, and by the controller's name for what it has not put down to a labelled DIMM.
pub fn uncorrected(sys_root: &Path) -> BTreeMap<String, u64> {
    let (controllers, mut totals) = (sys_root.join("devices/system/edac/mc"), BTreeMap::new());
    for name in files::names(&controllers) {
        let controller = controllers.join(&name);
        let Some(mut unplaced) = files::number(controller.join("ue_count")) else { continue };
        for dimm in files::names(&controller).filter(|name| name.starts_with("dimm") || name.starts_with("rank")) {
            let dimm = controller.join(dimm);
            // A host has dozens of DIMMs, and nearly always no error.
            let count = if unplaced > 0 { files::number(dimm.join("dimm_ue_count")).unwrap_or(0) } else { 0 };
            if let Some(label) = files::text(dimm.join("dimm_label")) {
                *totals.entry(label).or_default() += count;
                unplaced = unplaced.saturating_sub(count);
            }
        }
        totals.insert(name, unplaced);
    }
    totals
}
