//! An alert's labels as receivers see them.

use std::collections::BTreeMap;

use faultline_proto::Alert;

pub(super) type Labels = BTreeMap<String, String>;

/// The alert's own labels, with `alertname` and `severity`.
pub(super) fn labels_of(alert: &Alert) -> Labels {
    let own = alert.labels.iter().filter(|(_, value)| !value.is_empty());
    let mut labels: Labels = own.map(|(key, value)| (key.clone(), value.clone())).collect();
    labels.insert("alertname".into(), alert.name.clone());
    labels.insert("severity".into(), alert.severity().to_string());
    labels
}

pub(super) fn value_of<'a>(alert: &'a Alert, key: &str) -> Option<&'a str> {
    match key {
        "alertname" => Some(&alert.name),
        "severity" => Some(alert.severity().name()),
        _ => alert.labels.get(key).map(String::as_str),
    }
}

#[cfg(test)]
mod tests {
    use faultline_correlate::alert_types::ALERT_TYPES;

    #[test]
    fn every_label_has_a_name_that_alertmanager_accepts() {
        for key in ALERT_TYPES.iter().flat_map(|it| it.labels) {
            assert!(key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_'), "{key}");
        }
    }
}
