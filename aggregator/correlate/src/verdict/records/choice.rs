//! Which of the verdicts under one id answers a question about it.

use faultline_proto::{Fault, GetJobRequest, JobPresence, JobVerdict};

use super::has_failed;

const CLUSTERS_NAMED: usize = 5;
const ATTEMPTS_LISTED: usize = 100;
const FRAMES_KEPT: usize = 5;

/// The ids that a spelling can stand for, the likeliest first. Slurm shows a step as `81234.0` or `81234_7.batch`.
pub fn spellings(id: &str) -> Vec<String> {
    let id = id.trim();
    let is_slurms = |job: &&str| job.split(['_', '+']).all(|part| part.parse::<u64>().is_ok());
    let of_step = id.split_once('.').map(|(job, _)| job).filter(is_slurms);
    [id].into_iter().chain(of_step).map(str::to_owned).collect()
}

/// Takes the verdicts of one job's id, each cluster's oldest first. By default it leads with the latest attempt that
/// failed, in the cluster where one failed last.
pub fn lead(mut verdicts: Vec<JobVerdict>, request: &GetJobRequest) -> Option<JobVerdict> {
    let job = |verdict: &JobVerdict| verdict.job.clone().unwrap_or_default();
    let interest =
        |verdict: &JobVerdict| (has_failed(verdict), verdict.ended.is_none(), verdict.ended, verdict.started);
    let cluster = match request.cluster.as_str() {
        "" => job(verdicts.iter().max_by_key(|verdict| interest(verdict))?).cluster,
        asked => asked.to_owned(),
    };
    let elsewhere = verdicts.extract_if(.., |verdict| ![&cluster, ""].contains(&job(verdict).cluster.as_str()));
    let mut others: Vec<String> = elsewhere.map(|verdict| job(&verdict).cluster).collect();
    others.dedup();
    others.truncate(CLUSTERS_NAMED);

    let is_asked = |verdict: &&JobVerdict| request.attempt.is_none_or(|it| it == job(verdict).attempt.unwrap_or(0));
    let mut chosen = verdicts.iter().filter(is_asked).max_by_key(|verdict| has_failed(verdict))?.clone();
    if verdicts.len() > 1 {
        chosen.attempts = verdicts.drain(verdicts.len().saturating_sub(ATTEMPTS_LISTED)..).map(brief).collect();
    }
    Some(JobVerdict { other_clusters: others, ..chosen })
}

/// A verdict for a list: its size depends on its nodes alone, and it stays the same while its job merely runs on.
pub fn brief(mut verdict: JobVerdict) -> JobVerdict {
    verdict.nodes.dedup_by(|a, b| a.node == b.node);
    let nodes = verdict.nodes.into_iter().map(|stay| JobPresence { node: stay.node, ..JobPresence::default() });
    let first_cause = verdict.first_cause.map(|mut cause| {
        let mut place = 0..;
        cause.frames.retain(|frame| place.next() < Some(FRAMES_KEPT) || frame.user);
        Fault { excerpt: String::new(), occurrences: Vec::new(), ..cause }
    });
    let (evidence, victims, timeline, gpus) = Default::default();
    JobVerdict { nodes: nodes.collect(), first_cause, evidence, victims, timeline, gpus, timeline_count: 0, ..verdict }
}
