//! Alerts for this module's tests.

use faultline_proto::{Alert, AlertStatus, Severity, Time};

pub const START: Time = Time::from_seconds(1_767_225_600);

pub fn gpu_alert(node: &str, slot: u8) -> Alert {
    let pci = format!("0000:{slot:02x}:00.0");
    Alert {
        id: format!("{node}-{slot}"),
        name: "GpuNeedsAction".into(),
        summary: format!("GPU {pci} on {node} fell off the bus."),
        labels: [("node".into(), node.into()), ("pci".into(), pci), ("action".into(), "reboot_node".into())].into(),
        advice: format!("Reboot {node}."),
        ..burst("")
    }
}

pub fn burst(id: &str) -> Alert {
    Alert {
        id: id.into(),
        name: "FaultBurst".into(),
        status: AlertStatus::Firing.into(),
        severity: Severity::Warning.into(),
        starts_at: Some(START),
        labels: [("kind".into(), "gpu_lost".into())].into(),
        summary: "3 nodes lost a GPU.".into(),
        evidence: vec!["All run 580.65.06.".into(), "They share rack r1.".into()],
        ..Alert::default()
    }
}

pub fn job_failed(id: &str) -> Alert {
    let labels = [("job_id", id), ("user", "ana"), ("blame", "hardware"), ("outcome", "failed")];
    Alert {
        name: "JobFailed".into(),
        labels: labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
        summary: format!("Job {id} failed."),
        ..burst(id)
    }
}

pub fn resolved(alert: Alert, at: Time) -> Alert {
    Alert { status: AlertStatus::Resolved.into(), ends_at: Some(at), ..alert }
}
