//! Records as an agent would send them, for tests to vary.

use std::{fmt::Display, fs};

use faultline_proto::{Fault, Gpu, Kind, NodeState, Severity, Source, SourceStatus, Time, Vendor};
use tempfile::NamedTempFile;

/// A warning from the kernel, just now.
pub fn fault(id: &str, node: &str, kind: Kind) -> Fault {
    let now = Some(Time::now());
    Fault {
        id: id.into(),
        revision: 1,
        time: now,
        last_time: now,
        count: 1,
        kind: kind.into(),
        vendor: Vendor::Nvidia.into(),
        severity: Severity::Warning.into(),
        source: Source::Kernel.into(),
        summary: format!("A {kind} fault."),
        fingerprint: kind.name().into(),
        node: node.into(),
        reporter: node.into(),
        ..Default::default()
    }
}

/// A healthy node with one GPU, just now.
pub fn node_state(node: &str, driver_version: &str) -> NodeState {
    let (vendor, model) = (Vendor::Nvidia.into(), "H100".to_owned());
    let (pci, uuid) = ("0000:3b:00.0".to_owned(), format!("GPU-{node}"));
    NodeState {
        time: Some(Time::now()),
        node: node.into(),
        vendor,
        gpu_model: model.clone(),
        gpu_count: Some(1),
        driver_version: driver_version.into(),
        gpus: vec![Gpu { index: Some(0), pci, uuid, vendor, model, ..Default::default() }],
        sources: vec![SourceStatus::active("journal", "")],
        ..Default::default()
    }
}

/// Lines of history, as `import` and `backtest` read them.
pub fn history_file(lines: impl IntoIterator<Item = impl Display>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, String::from_iter(lines.into_iter().map(|line| format!("{line}\n")))).unwrap();
    file
}
