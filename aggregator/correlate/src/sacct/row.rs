//! One attempt as accounting has it, and the ending that it stands for.

use faultline_model::signals;
use faultline_proto::{
    Blame, Ending, Failure, FailureRole, Fault, Job, Kind, Outcome, Source, Time, Witness, limits::NAME_BYTES, parse,
    text::clip,
};
use xxhash_rust::xxh3::xxh3_128;

use super::Context;

/// The signal by which Slurm's exit status tells of an OOM kill.
const OOM_SIGNAL: i32 = 125;
const OUT_OF_MEMORY: &str = "OUT_OF_MEMORY";
/// Keeps an ending within the limit of a record. The agents know the nodes of a larger job.
const MOST_NODE_BYTES: usize = 24 << 10;

/// Each state as sacct spells it in full, with its outcome. `None` is for a job that has not run.
const STATES: [(&str, Option<Outcome>); 21] = [
    ("COMPLETED", Some(Outcome::Succeeded)),
    ("FAILED", Some(Outcome::Failed)),
    (OUT_OF_MEMORY, Some(Outcome::Failed)),
    ("LAUNCH_FAILED", Some(Outcome::Failed)),
    ("SPECIAL_EXIT", Some(Outcome::Failed)),
    ("TIMEOUT", Some(Outcome::TimeLimit)),
    ("DEADLINE", Some(Outcome::TimeLimit)),
    ("CANCELLED", Some(Outcome::Cancelled)),
    ("REQUEUED", Some(Outcome::Cancelled)),
    ("REQUEUE_HOLD", Some(Outcome::Cancelled)),
    ("REQUEUE_FED", Some(Outcome::Cancelled)),
    ("PREEMPTED", Some(Outcome::Preempted)),
    ("NODE_FAIL", Some(Outcome::NodeFailure)),
    ("BOOT_FAIL", Some(Outcome::NodeFailure)),
    ("RUNNING", Some(Outcome::Running)),
    ("SUSPENDED", Some(Outcome::Running)),
    ("COMPLETING", Some(Outcome::Unspecified)),
    ("CONFIGURING", None),
    ("RESIZING", None),
    ("REVOKED", None),
    ("PENDING", None),
];

#[derive(Debug, Clone, Default)]
pub struct Row {
    /// As Slurm shows it, such as 7_1, and its own number.
    pub id: String,
    pub raw_id: String,
    pub cluster: String,
    pub user: String,
    pub name: String,
    pub state: &'static str,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub submitted: Option<Time>,
    pub start: Option<Time>,
    pub end: Option<Time>,
    pub nodes: String,
    pub failed_node: String,
    pub gpus: Option<u32>,
    pub restarts: Option<u32>,
    /// The first of its steps that was killed for memory, or that crashed.
    pub struck_step: Option<Box<Row>>,
}

/// Takes `CANCELLED by 1000`, and the `OUT_OF_ME+` of a column that is too narrow.
pub fn state(text: &str) -> Result<&'static str, String> {
    let word = text.split([' ', ',']).next().unwrap_or_default().to_ascii_uppercase();
    let is_it = |name: &&str| **name == word || word.strip_suffix('+').is_some_and(|start| name.starts_with(start));
    match STATES.iter().map(|(name, _)| *name).find(is_it) {
        None if !word.is_empty() => Err(format!("{:?} is no state of a Slurm job", clip(text, 40))),
        known => Ok(known.unwrap_or_default()),
    }
}

/// The ending as the controller's word, which accounting's later one does not replace.
pub fn as_epilog(ending: Ending) -> Ending {
    Ending { id: format!("{}-epilog", ending.id), witness: Witness::Epilog.into(), ..ending }
}

impl Row {
    fn is_out_of_memory(&self) -> bool {
        self.state == OUT_OF_MEMORY || self.signal == Some(OOM_SIGNAL)
    }

    pub fn add_step(&mut self, step: Self) {
        let has_crashed =
            step.signal.and_then(signals::name).is_some_and(|name| signals::blame(name) == Blame::Application);
        if self.struck_step.is_none() && (step.is_out_of_memory() || has_crashed) {
            self.struck_step = Some(step.into());
        }
    }

    pub fn ending(self, context: &Context) -> Result<Option<Ending>, String> {
        let has_failed = self.exit_code > Some(0) || self.signal == Some(OOM_SIGNAL);
        let outcome = match STATES.iter().find(|(name, _)| *name == self.state) {
            Some((_, None)) => return Ok(None),
            Some((_, Some(outcome))) if *outcome != Outcome::Unspecified => *outcome,
            // A time limit and a cancellation give a zero too, or a signal.
            _ if has_failed => Outcome::Failed,
            _ => Outcome::Unspecified,
        };
        // What is left of an array that has not started is one row.
        if self.id.contains('[') {
            return Ok(None);
        }
        let id = if self.raw_id.is_empty() { &self.id } else { &self.raw_id };
        let ended = self.end.filter(|_| outcome != Outcome::Running);
        let time = ended.unwrap_or(context.saved.max(self.start.unwrap_or_default()));
        let is_oom = outcome == Outcome::Failed && self.is_out_of_memory();
        let name = |text: &str| clip(text, NAME_BYTES).to_owned();
        let identity =
            format!("sacct {} {id} {:?}", self.cluster, self.start.or(self.submitted).or(ended).map(Time::seconds));
        let is_final = !matches!(outcome, Outcome::Running | Outcome::Unspecified);
        let failures = Vec::from_iter(self.struck().filter(|_| outcome == Outcome::Failed));
        Ok(Some(Ending {
            id: format!("{:032x}", xxh3_128(identity.as_bytes())),
            // A job's state changes from running to an end, and from there only to a requeue.
            revision: if is_final { 1 << 40 } else { context.saved.seconds().unsigned_abs() }
                + 8 * u64::from(is_final && self.state != "COMPLETING")
                + 4 * u64::from(self.state.starts_with("REQUEUE"))
                + 2 * u64::from(!failures.is_empty())
                + u64::from(self.gpus.is_some()),
            time: Some(time),
            time_estimated: ended.is_none() && outcome != Outcome::Running,
            job: Some(Job {
                id: name(id),
                cluster: name(&self.cluster),
                attempt: self.restarts,
                user: name(&self.user),
                name: name(&self.name),
                ..Job::default()
            }),
            aliases: Vec::from_iter((self.id != *id && !self.id.is_empty()).then(|| name(&self.id))),
            witness: Witness::Sacct.into(),
            outcome: outcome.into(),
            exit_code: self
                .exit_code
                .filter(|_| outcome != Outcome::Running && self.signal.is_none_or(|signal| signal == 0)),
            signal: self.signal.and_then(signals::name).unwrap_or_default().into(),
            state: if is_oom {
                OUT_OF_MEMORY
            } else {
                Some(self.state).filter(|state| *state != "COMPLETING").unwrap_or_default()
            }
            .into(),
            started: self.start.filter(|start| *start <= time),
            nodes: hosts(&self.nodes)?,
            gpu_count: self.gpus,
            lost_nodes: hosts(&self.failed_node)?,
            failures,
            ..Ending::default()
        }))
    }

    /// Where only a step says why the job failed.
    fn struck(&self) -> Option<Failure> {
        let row = self.struck_step.as_deref().or(self.is_out_of_memory().then_some(self))?;
        let node = hosts(&row.nodes).ok().filter(|nodes| nodes.len() == 1).and_then(|mut nodes| nodes.pop());
        let mut fault = Fault {
            time: row.end,
            node: node.unwrap_or_default(),
            source: Source::Job.into(),
            count: 1,
            ..Fault::default()
        };
        if row.is_out_of_memory() {
            fault.set_kind(Kind::HostOutOfMemory);
            fault.set_blame(Blame::Application);
        }
        let signal = row.signal.and_then(signals::name).unwrap_or_default().into();
        Some(Failure { fault: Some(fault), role: FailureRole::Own.into(), fatal: true, signal, ..Failure::default() })
    }
}

fn hosts(list: &str) -> Result<Vec<String>, String> {
    // A list that was cut to fit its column names some nodes wrongly.
    if list.is_empty() || list.starts_with("None") || list == "(null)" || list.ends_with('+') {
        return Ok(Vec::new());
    }
    let nodes = parse::hosts(list).map_err(|problem| format!("its list of nodes: {problem}"))?.names();
    Ok(if nodes.iter().map(|node| node.len() + 3).sum::<usize>() > MOST_NODE_BYTES { Vec::new() } else { nodes })
}
