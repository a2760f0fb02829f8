//! `JobFailed`.

use std::time::Duration;

use faultline_correlate::{
    alerts::{LISTED, alert_id, new_alert},
    verdict::has_failed,
};
use faultline_proto::{Alert, AlertStatus, JobVerdict, Severity, Time};

const NAME: &str = "JobFailed";
/// An older failure is history, as after an import, and not news.
const NEWS_FOR: Duration = Duration::from_secs(6 * 3600);

/// The alert that announces a verdict, if it is a settled failure and recent. Its id is the attempt's alone.
pub(super) fn of(verdict: &JobVerdict, now: Time) -> Option<Alert> {
    let ended = verdict.ended.filter(|ended| verdict.settled && has_failed(verdict) && now.since(*ended) < NEWS_FOR)?;
    let job = verdict.job.as_ref()?;
    let attempt = job.attempt.unwrap_or_default().to_string();
    let identity = [("job_id", job.id.as_str()), ("cluster", &job.cluster), ("attempt", &attempt)];
    let filters =
        [("user", job.user.as_str()), ("blame", verdict.blame().name()), ("outcome", verdict.outcome().name())];
    let cause = verdict.first_cause.iter().map(|cause| cause.id.clone()).filter(|id| !id.is_empty());
    Some(Alert {
        id: alert_id(NAME, &identity),
        status: AlertStatus::Firing.into(),
        starts_at: Some(ended),
        // The summary never quotes the job, and the evidence does.
        summary: format!("Job {}: {}", job.id, verdict.summary),
        advice: format!("`faultline job {}` gives the evidence.", job.id),
        nodes: verdict.suspect_nodes.iter().take(LISTED).cloned().collect(),
        fault_ids: cause.collect(),
        ..new_alert(NAME, Severity::Warning, &[identity, filters].concat())
    })
}
