//! The agent's local socket, where `faultline run` hands in faults and endings, and root clears a GPU.
//!
//! Anyone may call, so a caller's fault is only ever job output, of the job that the kernel says it is in.

use std::{
    collections::BTreeMap,
    io,
    os::unix::net::UnixListener,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use faultline_host::{
    framing::{self, Caller},
    lock,
    owner::Owner,
    process,
};
use faultline_model::source;
use faultline_proto::{Ending, Fault, Job, Source, SourceState, Time, Witness, limits, text::clip};
use faultline_run::protocol::{Answer, Destination, PATIENCE, Question, Receipt};
use nix::unistd::geteuid;
use prost::Message;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::{access::Access, attribution, processes::Processes};
use crate::{
    node::{Origin, jobs::bare_job},
    pipeline::Pipeline,
};

const FAULTS_PER_USER_A_MINUTE: u32 = 3000;
const PROGRAM_BYTES: usize = 100;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Clear {
        gpu: String,
    },
    #[serde(untagged)]
    Run(Question),
}

pub struct LocalSocket {
    pipeline: Arc<Pipeline>,
    access: Arc<Access>,
    processes: Arc<Processes>,
    /// When this minute began, and each user's faults in it.
    tally: Mutex<(Instant, BTreeMap<u32, u32>)>,
}

impl LocalSocket {
    pub fn new(pipeline: Arc<Pipeline>, access: Arc<Access>, processes: Arc<Processes>) -> Self {
        Self { pipeline, access, processes, tally: Mutex::new((Instant::now(), BTreeMap::new())) }
    }

    pub fn serve(self, listener: &UnixListener) {
        let pipeline = self.pipeline.clone();
        let answer = move |caller, request: io::Result<Request>| {
            let outcome = match request {
                Ok(Request::Run(question)) => self.answer(caller, question),
                Ok(Request::Clear { gpu }) => self.clear(caller, &gpu),
                Err(error) => Err(format!("the agent cannot read the question: {error}")),
            };
            (outcome.map_or_else(Answer::Refused, Answer::Done), None)
        };
        framing::serve(listener, || !pipeline.is_closed(), answer);
    }

    fn answer(&self, caller: Caller, question: Question) -> Result<Receipt, String> {
        match question {
            Question::Started { program } => Ok(Receipt { job: Some(self.adopt(caller, &program).0), is_read: false }),
            Question::Fault { program, destination, fault } => {
                self.admit(caller, fault.encoded_len(), fault.time.map(|time| time.max(fault.last_at())))?;
                let (job, output_is_followed) = self.adopt(caller, &program);
                let is_read = self.is_read(&destination, output_is_followed);
                if !is_read {
                    let mut fault = Fault { job: Some(job.clone()), ..*fault };
                    self.claim(caller, &mut fault);
                    self.pipeline.commit_faults(vec![fault]);
                }
                Ok(Receipt { job: Some(job), is_read })
            }
            Question::Ended { program, stream, ending } => {
                self.admit(caller, ending.encoded_len(), ending.time)?;
                let (job, output_is_followed) = self.adopt(caller, &program);
                let is_read = stream.as_ref().is_some_and(|stream| self.is_read(stream, output_is_followed));
                if !is_read {
                    let witness = if stream.is_some() { Witness::Log } else { Witness::Run };
                    self.report_ending(caller, *ending, witness, job.clone());
                }
                Ok(Receipt { job: Some(job), is_read })
            }
        }
    }

    fn clear(&self, caller: Caller, gpu: &str) -> Result<Receipt, String> {
        if ![0, geteuid().as_raw()].contains(&caller.uid) {
            return Err("only root and the agent's user may clear a GPU".into());
        }
        let clearance = self.pipeline.node().clearance_of(gpu, Time::now());
        let clearance = clearance.ok_or_else(|| format!("this node has no GPU {:?}", clip(gpu, PROGRAM_BYTES)))?;
        self.pipeline.node().clear(&clearance);
        tracing::info!("user {} cleared {}", caller.uid, if gpu.is_empty() { "every GPU" } else { gpu });
        Ok(Receipt::default())
    }

    fn adopt(&self, caller: Caller, program: &str) -> (Job, bool) {
        let program = clip(program, PROGRAM_BYTES);
        let (job, output_is_followed) = self.processes.adopt(caller.pid, program);
        let job = job.unwrap_or_else(|| {
            let user = process::user_name(caller.uid);
            let job = bare_job(&Owner::Run { pid: caller.pid, program: program.into() }, &self.pipeline.name);
            Job { workload: format!("{user}/{program}"), user, ..job.unwrap_or_default() }
        });
        (job, output_is_followed)
    }

    fn admit(&self, caller: Caller, bytes: usize, time: Option<Time>) -> Result<(), String> {
        let (minute, counts) = &mut *lock(&self.tally);
        if minute.elapsed() > Duration::from_secs(60) {
            (*minute, *counts) = (Instant::now(), BTreeMap::new());
        }
        let count = counts.entry(caller.uid).or_default();
        *count += 1;
        let refusal = if *count > FAULTS_PER_USER_A_MINUTE {
            format!("the agent takes {FAULTS_PER_USER_A_MINUTE} faults a minute from one user")
        } else if bytes > limits::RECORD_BYTES / 2 {
            "the fault is too large".into()
        } else if time.is_none_or(|time| time > Time::now() + PATIENCE) {
            "the fault has no time, or one in the future".into()
        } else {
            return Ok(());
        };
        self.pipeline.count_loss("run_faults_refused");
        Err(refusal)
    }

    fn is_read(&self, destination: &Destination, output_is_followed: bool) -> bool {
        match destination {
            Destination::File(path) => {
                let is_followed = self.pipeline.node().jobs.follows(path);
                (is_followed || self.access.is_watched(path)) && self.access.open(path).is_ok()
            }
            Destination::Journal => {
                self.pipeline.node().source(source::JOURNAL).is_some_and(|source| source.state() == SourceState::Active)
            }
            Destination::JobsOwnPipe => output_is_followed,
            Destination::Copies(copies) => copies.iter().any(|copy| self.is_read(copy, output_is_followed)),
            Destination::Elsewhere => false,
        }
    }

    /// No caller can revise another's records.
    fn own_id(&self, caller: Caller, claimed: &str) -> String {
        format!("{:032x}", xxh3_128(format!("{} run {} {claimed}", self.pipeline.name, caller.uid).as_bytes()))
    }

    /// Puts what the agent knows in place of what the caller cannot.
    fn claim(&self, caller: Caller, fault: &mut Fault) {
        fault.id = self.own_id(caller, &fault.id);
        fault.set_source(Source::Job);
        (fault.node, fault.reporter) = (self.pipeline.name.clone(), self.pipeline.name.clone());
        (fault.path, fault.gpu_uuid, fault.gpu_model, fault.driver_version) = Default::default();
        attribution::attribute(&self.pipeline, fault, Origin::default());
    }

    fn report_ending(&self, caller: Caller, claimed: Ending, witness: Witness, job: Job) {
        let Ending {
            revision, time, outcome, exit_code, signal, started, failures, worked, last_words, libraries, ..
        } = claimed;
        let mut ending = Ending {
            id: self.own_id(caller, &claimed.id),
            job: Some(job),
            witness: witness.into(),
            nodes: vec![self.pipeline.name.clone()],
            revision,
            time,
            outcome,
            exit_code,
            signal,
            started,
            failures,
            worked,
            last_words,
            libraries,
            ..Ending::default()
        };
        attribution::attribute_failures(&mut ending, |fault| {
            let is_stored = !fault.id.is_empty();
            self.claim(caller, fault);
            if !is_stored {
                fault.id.clear();
            }
        });
        self.pipeline.commit_endings(vec![ending]);
    }
}
