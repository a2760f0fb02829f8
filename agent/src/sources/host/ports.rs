//! `/sys/class/infiniband`, which serves InfiniBand, RoCE and EFA alike.

use std::path::Path;

use faultline_host::files;

use crate::node::{PortCounter, PortReading};

const COUNTERS: [(PortCounter, &str); 5] = [
    (PortCounter::LinkDowned, "link_downed"),
    (PortCounter::SymbolErrors, "symbol_error"),
    (PortCounter::IntegrityErrors, "local_link_integrity_errors"),
    (PortCounter::LinkRecoveries, "link_error_recovery"),
    (PortCounter::ReceiveErrors, "port_rcv_errors"),
];

pub fn read(sys_root: &Path) -> Vec<PortReading> {
    let class = sys_root.join("class/infiniband");
    // A virtual function is a guest's or a container's, and comes and goes with it.
    let adapters = files::names(&class).filter(|name| !class.join(name).join("device/physfn").exists());
    adapters.flat_map(|name| ports_of(&class.join(&name), &name)).collect()
}

fn ports_of(adapter: &Path, name: &str) -> Vec<PortReading> {
    let text = |file: &str| files::text(adapter.join(file)).unwrap_or_default();
    let common = PortReading {
        guid: Some(text("node_guid")).filter(|guid| guid.contains(|c| !matches!(c, '0' | ':'))).unwrap_or_default(),
        pci: files::link_name(adapter.join("device")).unwrap_or_default(),
        board: text("board_id"),
        firmware: text("fw_ver"),
        ..PortReading::default()
    };
    let is_efa = files::link_name(adapter.join("device/driver")).as_deref() == Some("efa");
    let port = |number: u32| {
        let folder = adapter.join("ports").join(number.to_string());
        let mut port = PortReading { name: format!("{name}/{number}"), number, ..common.clone() };
        port.link_layer = files::text(folder.join("link_layer")).unwrap_or_default();
        // 4 is ACTIVE, and 5 the same while an error is deferred.
        port.is_active = files::text(folder.join("state")).is_some_and(|state| state.starts_with(['4', '5']));
        if is_efa {
            port.is_active &= has_carrier(adapter);
            let unanswered = files::number(adapter.join("hw_counters/no_completion_cmds"));
            port.counters.extend(unanswered.map(|total| (PortCounter::UnansweredCommands, total)));
        }
        if port.is_active {
            port.megabits = files::text(folder.join("rate")).and_then(|rate| megabits(&rate));
            let total = |(counter, file)| Some((counter, files::number(folder.join("counters").join(file))?));
            port.counters.extend(COUNTERS.into_iter().filter_map(total));
        }
        port
    };
    files::names(adapter.join("ports")).filter_map(|number| number.parse().ok()).map(port).collect()
}

/// EFA's driver always calls its port active. An adapter with no interface of its own cannot say more.
fn has_carrier(adapter: &Path) -> bool {
    let interfaces = adapter.join("device/net");
    !files::names(&interfaces).any(|name| files::number(interfaces.join(name).join("carrier")) == Some(0))
}

/// From `400 Gb/sec (4X NDR)` or `2.5 Gb/sec (1X SDR)`.
fn megabits(rate: &str) -> Option<u64> {
    let gigabits: f64 = rate.split_once(" Gb/sec")?.0.parse().ok()?;
    Some((gigabits * 1000.0) as u64).filter(|megabits| *megabits > 0)
}
