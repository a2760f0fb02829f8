//! What is left of a message for a caller who may see nothing of jobs and users.
//!
//! Numbers, times and enumerations stay. Text stays only if it is listed here, so a new field starts out hidden.

use std::sync::LazyLock;

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, Kind, ReflectMessage, Value};
use tonic::Status;

/// Each message that may be shown inside another, with its fields of text that no job or user can reach.
const SHOWN: &[(&str, &[&str])] = &[
    ("Acknowledgement", &["alert_id"]),
    ("Alert", &["id", "name", "labels", "summary", "evidence", "advice", "nodes", "fault_ids", "also", "node_ranges"]),
    ("CanaryPlan", &[]),
    ("Clearance", &["node", "pci", "gpu_uuid", "component"]),
    ("CompareDriversRequest", &["baseline", "candidate", "by"]),
    ("CompareDriversResponse", &["summary", "warnings", "attribute", "observed_kind"]),
    ("ComparedDriver", &["driver_version", "value"]),
    ("Delivery", &["alert_id", "alert_name", "alert_status", "receiver"]),
    ("DriverStats", &["driver_version", "gpu_model", "episodes_by_kind", "summary", "attribute", "value"]),
    ("Estimate", &[]),
    ("EvidencePoint", &[]),
    ("EvidenceTrail", &[]),
    ("FaultCount", &[]),
    ("FaultFilter", &["nodes", "driver_versions", "fingerprint", "gpu_uuid", "pci"]),
    ("GetAlertRequest", &["id"]),
    ("GetGpuRequest", &["gpu_uuid"]),
    ("GetNodeRequest", &["node"]),
    ("Gpu", &["pci", "uuid", "model", "serial", "vbios", "mig_uuids", "board_part", "gsp_firmware"]),
    ("GpuHealth", &["node", "pci", "gpu_uuid", "component", "reason", "fault_id"]),
    ("GpuPlacement", &["node", "pci", "replaced_by", "driver_versions", "kernel_release"]),
    ("GpuSample", &["node", "pci", "gpu_uuid", "counters"]),
    ("HistoryEvent", &[]),
    ("InterruptedNode", &["node", "gpu_model", "driver_version", "fault_id"]),
    ("InterruptionRate", &["name"]),
    ("KindComparison", &[]),
    ("KindEvidence", &[]),
    ("ListAlertsRequest", &["names"]),
    ("ListDeliveriesRequest", &["alert_id"]),
    ("ListDriversRequest", &["by"]),
    ("ListDriversResponse", &["attributes", "alerting_attributes"]),
    ("ListGpuMetricsRequest", &["node", "pci", "gpu_uuid"]),
    ("ListNodesRequest", &["nodes", "page_token"]),
    ("ListNodesResponse", &["next_page_token"]),
    ("Maintenance", &["node"]),
    ("Need", &["pci", "gpu_uuid", "component", "code", "fault_id", "boot_id"]),
    ("NeedList", &[]),
    ("NewFingerprint", &["fingerprint"]),
    ("Node", &["reason", "storage_outages"]),
    (
        "NodeState",
        &[
            "node",
            "gpu_model",
            "driver_version",
            "labels",
            "boot_id",
            "kernel_release",
            "agent_version",
            "losses",
            "attributes",
            "other_boot_ids",
            "doubt",
        ],
    ),
    ("RateRatio", &["kind"]),
    ("Retirement", &["node"]),
    ("RolloutPoint", &[]),
    ("Silence", &["node"]),
    ("SourceStatus", &["name", "reason", "remedy"]),
    ("Timestamp", &[]),
];

/// The alerts whose words name no job or user. Any other keeps only its id and name.
const SHOWN_ALERTS: &[&str] = &[
    "DriverInconclusive",
    "DriverRegression",
    "DriverSuspect",
    "FaultBurst",
    "GpuNeedsAction",
    "NodeNameClash",
    "NodeSilent",
    "RepeatOffender",
    "SharedStorageFailing",
    "StoreDamaged",
    "StoreFailing",
    "VersionInconclusive",
    "VersionRegression",
    "VersionSuspect",
];

static DESCRIPTORS: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(faultline_proto::DESCRIPTORS).expect("the build checked them"));

/// `name` is the message's name in the API.
pub fn redact<M: Message + Default>(name: &str, message: &M) -> Result<M, Status> {
    let descriptor = DESCRIPTORS.get_message_by_name(&format!("faultline.v1.{name}"));
    let mut dynamic = DynamicMessage::new(descriptor.ok_or_else(|| Status::internal(format!("{name} is unknown")))?);
    let broken = |error: prost::DecodeError| Status::internal(error.to_string());
    dynamic.transcode_from(message).map_err(broken)?;
    clear_hidden(&mut dynamic);
    dynamic.transcode_to().map_err(broken)
}

fn clear_hidden(message: &mut DynamicMessage) {
    let shown = shown_text(message);
    for field in message.descriptor().fields().filter(|field| !is_shown(field, shown)) {
        message.clear_field(&field);
    }
    for (_, value) in message.fields_mut() {
        match value {
            Value::Message(inner) => clear_hidden(inner),
            Value::List(list) => list.iter_mut().filter_map(Value::as_message_mut).for_each(clear_hidden),
            Value::Map(map) => map.values_mut().filter_map(Value::as_message_mut).for_each(clear_hidden),
            _ => {}
        }
    }
}

fn shown_text(message: &DynamicMessage) -> &'static [&'static str] {
    let name = message.get_field_by_name("name");
    let name = name.as_deref().and_then(Value::as_str).unwrap_or_default();
    match message.descriptor().name() {
        "Alert" if !SHOWN_ALERTS.contains(&name) => &["id", "name"],
        "SourceStatus" if faultline_model::source::has_private_reasons(name) => &["name", "remedy"],
        other => listed(other).unwrap_or_default(),
    }
}

fn is_shown(field: &FieldDescriptor, shown_text: &[&str]) -> bool {
    match field.kind() {
        Kind::Message(inner) if !field.is_map() => listed(inner.name()).is_some(),
        Kind::Message(_) | Kind::String | Kind::Bytes => shown_text.contains(&field.name()),
        _ => true,
    }
}

fn listed(message: &str) -> Option<&'static [&'static str]> {
    SHOWN.iter().find(|(name, _)| *name == message).map(|&(_, fields)| fields)
}

#[cfg(test)]
mod tests {
    use faultline_proto::{Alert, Fault, GetFaultResponse, ListAlertsResponse, Severity, Time};

    use super::*;

    #[test]
    fn only_listed_text_is_left() {
        let bare = |name: &str| Alert {
            name: name.into(),
            severity: Severity::Warning.into(),
            starts_at: Some(Time::from_seconds(7)),
            ..Default::default()
        };
        let worded = |name| Alert { summary: "words".into(), labels: [("a".into(), "b".into())].into(), ..bare(name) };
        let alerts = vec![Alert { job_evidence: vec!["bob".into()], ..worded("FaultBurst") }, worded("New")];
        let left = redact("ListAlertsResponse", &ListAlertsResponse { alerts }).unwrap();
        assert_eq!(left.alerts, [worded("FaultBurst"), bare("New")]);

        let fault = Some(Fault { count: 1, ..Default::default() });
        assert_eq!(redact("GetFaultResponse", &GetFaultResponse { fault }).unwrap().fault, None);
    }

    #[test]
    fn all_that_is_listed_exists() {
        for (name, fields) in SHOWN {
            let message = DESCRIPTORS.all_messages().find(|message| message.name() == *name).expect(name);
            fields.iter().for_each(|field| assert!(message.get_field_by_name(field).is_some(), "{name}.{field}"));
        }
    }
}
