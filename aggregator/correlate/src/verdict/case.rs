//! Chooses how to explain a job's end, and explains those that a GPU or a node had a part in.

use crate::health::wording::{device_name, remedy, sentence, what_happened};
use faultline_model::KindExt;
use faultline_proto::{Action, Blame, Confidence, Fault, Kind, NodeState, Occurrence, Outcome, Severity, Source};

use super::{
    Surroundings,
    attempt::Attempt,
    cause::{self, AT_ONCE},
    gaps::{Gap, state_at},
    needs,
    ranks::{Casualties, Placement, absentees},
    ties::{Tie, Tied},
    words::{aftermath, crowd, job_advice, node_advice, place, relative, several, span, waited, who},
};
use crate::roles::{is_a_jobs_doing, is_echo, is_of_a_process, is_self_evident, is_the_nodes_trouble, is_wordless};

const USUAL_GPUS: u32 = 8;

/// What is known about one attempt.
pub(super) struct Case<'a> {
    pub attempt: &'a Attempt,
    pub surroundings: &'a Surroundings,
    pub outcome: Outcome,
    pub node_faults: Vec<Tied<'a>>,
    pub gaps: Vec<Gap>,
    pub placement: Placement<'a>,
}

/// An explanation, before the driver's record and the gaps in the evidence have had their say.
#[derive(Default)]
pub(super) struct Explanation<'a> {
    pub blame: Blame,
    pub action: Action,
    pub confidence: Confidence,
    /// What happened, as a sentence.
    pub account: String,
    pub advice: String,
    pub evidence: Vec<String>,
    pub cause: Option<&'a Fault>,
    /// Who failed first, where the cause itself does not say.
    pub first: Option<Occurrence>,
    pub victims: Casualties,
    pub suspects: Vec<String>,
}

/// A node that goes away is no verdict on its hardware: it may have lost its power or its network, or been shut down.
pub(super) fn lost<'a>(nodes: &[String]) -> Explanation<'a> {
    Explanation {
        blame: Blame::Unknown,
        action: Action::RestartJob,
        confidence: Confidence::Medium,
        advice: format!("Find out what happened to {}, and resubmit elsewhere.", several(nodes)),
        suspects: nodes.to_vec(),
        ..Explanation::default()
    }
}

impl<'a> Case<'a> {
    /// The first failure's victims, and a clause on all the other ranks. Those with the same bug are no victims.
    pub(super) fn victims(&self, first: &Occurrence, is_same_bug: impl Fn(&Fault) -> bool) -> (Casualties, String) {
        let Self { attempt, placement, .. } = self;
        let those = |counts: &dyn Fn(&Fault) -> bool| {
            Casualties::of(attempt, counts, Some(first), placement).with_silent(attempt, first, placement)
        };
        (those(&|fault| !is_same_bug(fault)), aftermath(&those(&|_| true), placement.len()))
    }

    pub fn explanation(&self) -> Explanation<'a> {
        let witness = cause::kernel_witness(self.attempt, &self.node_faults);
        // Ranks that time out and are torn down can crash on their way out.
        let crash = self.attempt.reports.iter().find(|fault| !is_echo(fault)).filter(|crash| {
            self.attempt
                .reports
                .iter()
                .all(|echo| echo.kind() != Kind::CollectiveTimeout || crash.at() <= echo.at() + AT_ONCE)
        });
        let first = self.attempt.reports.first();
        // A peer's "connection closed" is no fault, and only tells that another process has died.
        let has_fault = self.attempt.reports.iter().any(|it| !it.id.is_empty() || it.kind() == Kind::CollectiveTimeout);
        if self.outcome == Outcome::Succeeded || self.outcome == Outcome::Running && !self.attempt.is_stricken() {
            self.explain_nothing()
        } else if let Some(cause) = cause::node_cause(self.attempt, &self.node_faults) {
            self.blame_the_node(cause)
        } else if self.outcome == Outcome::NodeFailure {
            self.explain_nothing()
        } else if let Some(kill) = self.oom_kill() {
            self.blame_memory(kill)
        } else if let Some(crash) =
            crash.filter(|crash| is_of_a_process(crash) && !(witness.is_some() && is_wordless(crash)))
        {
            self.blame_the_process(crash)
        } else if let Some(crash) = crash.filter(|crash| !is_of_a_process(crash)).or(witness.map(|tied| tied.fault)) {
            self.blame_the_job(crash, witness)
        } else if first.is_some() && has_fault {
            self.explain_timeouts()
        } else {
            self.explain_nothing()
        }
    }

    pub fn device(&self, fault: &Fault) -> String {
        device_name(fault, self.state(&fault.node))
    }

    fn state(&self, node: &str) -> Option<&NodeState> {
        state_at(self.surroundings.history.get(node)?, self.attempt.failed_at)
    }

    pub fn first_witness(&self, fault: &Fault) -> Occurrence {
        self.placement.witnesses(fault).into_iter().next().unwrap_or_default()
    }

    fn blame_the_node(&self, cause: Tied<'a>) -> Explanation<'a> {
        let (attempt, fault) = (self.attempt, cause.fault);
        let crashes = attempt.reports.iter().filter(|report| !is_echo(report));
        let struck =
            crashes.flat_map(|crash| self.placement.witnesses(crash).into_iter().map(move |seen| (crash, seen)));
        let struck = struck.min_by_key(|(_, seen)| (seen.node != fault.node, seen.time));
        let victims = Casualties::of(attempt, |_| true, struck.as_ref().map(|(_, seen)| seen), &self.placement);
        let sequel = match &struck {
            Some((crash, seen)) => {
                let when = relative(fault.at(), seen.time.unwrap_or(crash.at()));
                format!(" {when} {} failed{}", who(seen), aftermath(&victims, self.placement.len()))
            }
            None if victims.count > 0 => {
                format!(" {} {} {}", relative(fault.at(), attempt.failed_at), crowd(&victims), waited(&victims))
            }
            None if cause.tie == Tie::Process => " while the job was using it".into(),
            None if attempt.told.outcome.is_some() => {
                format!(" {} the job ended", relative(fault.at(), attempt.told.time.unwrap_or(attempt.failed_at)))
            }
            None => format!(" {} the job was last seen", relative(fault.at(), attempt.failed_at)),
        };
        let same_node = self
            .node_faults
            .iter()
            .filter(|tied| tied.fault.node == fault.node && tied.tie >= cause.tie.min(Tie::Node));
        let action = needs::remedy(same_node.map(|tied| tied.fault));
        let device = self.device(fault);
        let mut evidence = vec![self.testimony(&cause)];
        let here = struck.as_ref().filter(|(_, seen)| seen.node.is_empty() || seen.node == fault.node);
        let rank = fault.rank.or(here.and_then(|(_, seen)| seen.rank));
        evidence.extend(struck.map(|(crash, seen)| self.printed(crash, &seen)));
        Explanation {
            blame: match fault.blame() {
                Blame::Application | Blame::Unspecified => Blame::Unknown,
                blame => blame,
            },
            action,
            confidence: cause::confidence(&cause, attempt),
            account: sentence(&format!("{device} {}{sequel}", what_happened(fault))),
            advice: node_advice(action, fault, &device),
            evidence,
            cause: Some(fault),
            first: Some(Occurrence { rank, node: fault.node.clone(), ..Occurrence::default() }),
            victims,
            suspects: vec![fault.node.clone()],
        }
    }

    fn blame_the_job(&self, crash: &'a Fault, witness: Option<Tied<'a>>) -> Explanation<'a> {
        let is_printed = witness.is_none_or(|tied| tied.fault.id != crash.id);
        let seen = self.first_witness(crash);
        let (victims, sequel) = self.victims(&seen, |fault| fault.kind() == crash.kind());
        let mut evidence = Vec::from_iter(is_printed.then(|| self.printed(crash, &seen)));
        evidence.extend(witness.map(|tied| self.testimony(&tied)));
        let subject = who(&seen) + &place(&seen.node);
        let explanation =
            Explanation { cause: Some(crash), victims, first: Some(seen.clone()), ..Explanation::default() };
        if !crash.kind().info().is_usually_the_jobs()
            && !matches!(crash.blame(), Blame::Application | Blame::Environment)
        {
            evidence.push("A job can print anything, so its output alone never condemns hardware.".into());
            let claim = format!("{subject} printed that a GPU {}, which no kernel log confirms", what_happened(crash));
            let node = if seen.node.is_empty() { "the node" } else { &seen.node };
            return Explanation {
                blame: Blame::Unknown,
                action: Action::RestartJob,
                confidence: Confidence::Low,
                account: sentence(&(claim + &sequel)),
                advice: format!("Resubmit, and run the vendor's diagnostics on {node} if it happens there again."),
                evidence,
                ..explanation
            };
        }
        let blame = if crash.blame() == Blame::Environment { Blame::Environment } else { Blame::Application };
        let deed = match crash.kind() {
            Kind::InitFailure => "could not open a GPU".into(),
            _ => what_happened(crash),
        };
        Explanation {
            blame,
            action: if blame == Blame::Environment { Action::FixEnvironment } else { Action::FixJob },
            confidence: self.own_confidence(crash, witness, is_printed),
            account: sentence(&format!("{subject} {deed}{sequel}")),
            advice: job_advice(crash.kind(), blame).to_owned() + &self.leftover().unwrap_or_default(),
            evidence,
            ..explanation
        }
    }

    /// A job's own crash can leave a GPU broken, and then its fix is not all there is to do.
    pub fn leftover(&self) -> Option<String> {
        let broken = needs::unmet(self.node_faults.iter().map(|tied| tied.fault), &[]).into_iter();
        let fault = broken.filter(|fault| fault.severity() == Severity::Critical).max_by_key(|fault| fault.action())?;
        Some(format!(" Separately, {} needed {}; see `faultline nodes`.", self.device(fault), remedy(fault.action())))
    }

    /// Whether only a log tells where the job ran, and it names no node, or more ranks than its nodes can hold.
    pub fn may_have_unknown_nodes(&self) -> bool {
        let room = |node: &&str| {
            self.state(node).and_then(|state| state.gpu_count).filter(|gpus| *gpus > 0).unwrap_or(USUAL_GPUS)
        };
        let ranks = Casualties::of(self.attempt, |_| true, None, &self.placement).count as u64;
        self.attempt.stays.is_empty()
            && self.attempt.known_nodes().iter().map(|node| u64::from(room(node))).sum::<u64>() < ranks
    }

    fn own_confidence(&self, crash: &Fault, witness: Option<Tied>, is_printed: bool) -> Confidence {
        let doubts = [
            !matches!(crash.blame(), Blame::Application | Blame::Environment),
            crash.kind() == Kind::RuntimeCrash,
            !is_printed && witness.is_some_and(|tied| tied.tie < Tie::Gpu),
            !is_self_evident(crash) && self.node_faults.iter().any(|tied| is_the_nodes_trouble(tied.fault)),
            !is_self_evident(crash) && (crash.time_estimated || self.may_have_unknown_nodes()),
            self.attempt.survival().is_some() && self.attempt.told.outcome.is_none(),
        ];
        cause::despite(&doubts)
    }

    /// The job only tells that it waited.
    fn explain_timeouts(&self) -> Explanation<'a> {
        let attempt = self.attempt;
        let victims = Casualties::of(attempt, is_echo, None, &self.placement);
        let waiting = format!("{} {} in a collective operation", crowd(&victims), waited(&victims));
        let mut explanation = Explanation {
            blame: Blame::Unknown,
            action: Action::RestartJob,
            confidence: Confidence::Low,
            account: sentence(&format!("{waiting}, and nothing on the job's nodes explains it")),
            advice: "Resubmit. If it recurs, look for a stalled rank or a network fault; NCCL_DEBUG=INFO helps.".into(),
            cause: attempt.reports.first(),
            ..Explanation::default()
        };
        if let Some(gap) = self.gaps.iter().find(|gap| gap.is_a_loss()) {
            explanation = Explanation {
                account: format!("{}.", gap.clause(Some((attempt.failed_at, &waiting)))),
                ..lost(&gap.nodes)
            };
        } else if let Some(absent) = absentees(attempt, &self.placement, &victims) {
            let nodes = several(&absent.nodes);
            let name = match absent.ranks.as_slice() {
                [] => nodes.clone(),
                [rank] => format!("rank {rank}{}", place(&nodes)),
                ranks => format!("ranks {}{}", several(ranks), place(&nodes)),
            };
            explanation.account = sentence(&format!("{waiting}, waiting for {name}, which logged no GPU fault"));
            explanation.advice =
                format!("Look at what {name} was doing, such as loading data or saving, and resubmit.");
            explanation.evidence.push(match absent.are_named {
                true => format!("The job's own error names {name}."),
                false => format!("Only {name} did not time out, so the others were waiting for it."),
            });
            if let ([rank], node) = (absent.ranks.as_slice(), absent.nodes.first()) {
                let node = node.cloned().unwrap_or_default();
                explanation.first = Some(Occurrence { rank: Some(*rank), node, ..Occurrence::default() });
            }
            (explanation.confidence, explanation.suspects) = (Confidence::Medium, absent.nodes);
        }
        Explanation { victims, ..explanation }
    }

    /// What the kernel or the device said, and what ties that to the job.
    pub fn testimony(&self, tied: &Tied) -> String {
        let fault = tied.fault;
        let speaker = if fault.source() == Source::Device { "The device" } else { "The kernel" };
        let link = match tied.tie {
            Tie::Process if is_a_jobs_doing(fault) => ", in one of the job's own processes",
            Tie::Process | Tie::Gpu => "; the job was using that GPU",
            Tie::Node => "; the job was on that node",
            Tie::Reader => "; that node read the job's log, which does not say where it ran",
            Tie::Neighbour => "; the job was not using that GPU",
        };
        let age = self.attempt.failed_at.since(fault.last_at());
        let standing = if tied.is_standing && fault.last_at() < self.attempt.window().0 {
            format!(", and in the {} since, nothing had mended it", span(age))
        } else {
            String::new()
        };
        format!("{speaker} reported that {} {}{link}{standing}.", self.device(fault), what_happened(fault))
    }

    /// It quotes the job, which only evidence may.
    pub fn printed(&self, crash: &Fault, seen: &Occurrence) -> String {
        let frame = crash.frames.iter().find(|frame| frame.user).filter(|frame| !frame.file.is_empty());
        let line = frame.and_then(|frame| frame.line).map(|line| format!(":{line}")).unwrap_or_default();
        let origin = frame.map(|frame| format!(", at {}{line}", frame.file)).unwrap_or_default();
        let said = if crash.summary.is_empty() { crash.kind().name() } else { crash.summary.trim_end_matches('.') };
        sentence(&format!("{}{} logged{origin}: {said}", who(seen), place(&seen.node)))
    }
}
