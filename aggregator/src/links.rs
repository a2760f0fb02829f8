//! The dashboard's addresses. Names come from logs, so all are encoded.

use faultline_proto::{Alert, Job};
use url::form_urlencoded::{Serializer, byte_serialize};

fn under(section: &str, name: &str) -> String {
    format!("/{section}/{}", byte_serialize(name.as_bytes()).collect::<String>().replace('+', "%20"))
}

pub fn alert(id: &str) -> String {
    under("alerts", id)
}

/// This time that the alert fired, whatever it does later.
pub fn episode(of: &Alert) -> String {
    with(&alert(&of.id), [("started", &*of.starts_at.map(|time| time.micros().to_string()).unwrap_or_default())])
}

pub fn fault(id: &str) -> String {
    under("faults", id)
}

pub fn node(name: &str) -> String {
    under("nodes", name)
}

pub fn gpu(uuid: &str) -> String {
    under("gpus", uuid)
}

pub fn job(job: &Job) -> String {
    let attempt = job.attempt.map(|attempt| attempt.to_string()).unwrap_or_default();
    with(&under("jobs", &job.id), [("cluster", job.cluster.as_str()), ("attempt", &attempt)])
}

/// Adds the parameters that have a value.
pub fn with<'a>(path: &str, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let given = parameters.into_iter().filter(|(_, value)| !value.is_empty());
    match Serializer::new(String::new()).extend_pairs(given).finish().as_str() {
        "" => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_within_its_segment() {
        assert_eq!(node("a/b c+d?#"), "/nodes/a%2Fb%20c%2Bd%3F%23");
        assert_eq!(job(&Job { id: "7".into(), cluster: "a&b".into(), ..Job::default() }), "/jobs/7?cluster=a%26b");
    }
}
