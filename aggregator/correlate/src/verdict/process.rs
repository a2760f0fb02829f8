//! Explains an end that began in one process and not in a GPU: an exception, a signal, memory, storage or the network.

use faultline_model::KindExt;
use faultline_proto::{Action, Blame, Confidence, Fault, Kind, Occurrence};

use super::{
    case::{Case, Explanation},
    cause::{self, AT_ONCE},
    ties::{SOON, Tie, Tied},
    words::{place, raised, who},
};
use crate::{
    health::wording::sentence,
    roles::{is_echo, is_second_hand},
};

impl<'a> Case<'a> {
    pub(super) fn blame_the_process(&self, fault: &'a Fault) -> Explanation<'a> {
        let seen = self.first_witness(fault);
        let signal = &self.attempt.signal;
        let (deed, advice) = match (fault.kind(), fault.blame()) {
            (Kind::Exception, Blame::Unknown) => (
                "stopped on an error whose cause is not in the log".into(),
                "Look at the rest of its logs, and at its workers' own.",
            ),
            (Kind::Exception, Blame::Environment) => (raised(fault), "Mend the job's environment, and resubmit."),
            (Kind::Exception, _) => (raised(fault), "Fix the job's code or its input."),
            (Kind::Signal, Blame::Application) => {
                (format!("died of {signal}"), "Run it with `python -X faulthandler`, or with core dumps on.")
            }
            (Kind::Signal, _) if signal == "SIGKILL" => {
                ("died of SIGKILL".into(), "Nothing shows who sent it. An OOM killer often has, so check its memory.")
            }
            (Kind::Signal, _) => (format!("died of {signal}"), "Nothing shows who sent it."),
            (Kind::HostOutOfMemory, blame) => ("ran out of host memory".into(), memory_advice(blame)),
            (Kind::Storage, _) => {
                ("had a storage error".into(), "Check the filesystem's space, quota and servers, and resubmit.")
            }
            (Kind::Network, _) => {
                ("had a network error".into(), "Check the addresses that it uses, and the nodes' ports and cables.")
            }
            (kind, _) => (format!("printed that its node {}", kind.info().deed), "Resubmit."),
        };
        // A job can print anything, so its output alone never condemns hardware.
        let blame = Some(fault.blame()).filter(|blame| matches!(blame, Blame::Application | Blame::Environment));
        let doubts = [
            blame.is_none(),
            !self.attempt.is_fatal,
            is_second_hand(fault),
            self.attempt.survival().is_some() && self.attempt.told.outcome.is_none(),
        ];
        let evidence = (fault.kind() != Kind::Signal || !fault.frames.is_empty()).then(|| self.printed(fault, &seen));
        Explanation {
            confidence: cause::despite(&doubts),
            evidence: Vec::from_iter(evidence),
            ..self.of_process(fault, seen, blame.unwrap_or(Blame::Unknown), &deed, advice)
        }
    }

    /// The kernel's record of the OOM kill that ended the job, if one did.
    pub(super) fn oom_kill(&self) -> Option<Tied<'a>> {
        let attempt = self.attempt;
        let first = attempt.reports.first();
        let was_killed = first.is_some_and(|first| {
            first.kind() == Kind::HostOutOfMemory || first.kind() == Kind::Signal && attempt.signal == "SIGKILL"
        });
        let is_unexplained = first.is_none_or(|first| is_echo(first) || is_second_hand(first));
        let is_it = |tied: &&Tied| {
            let fault = tied.fault;
            let is_on_its_node = first.is_some_and(|first| first.node.is_empty() || first.node == fault.node);
            let is_recent =
                attempt.failed_at.since(fault.last_at()) <= SOON || first.is_some_and(|it| it.time_estimated);
            let is_timely = if was_killed {
                is_recent && (tied.tie == Tie::Process || is_on_its_node)
            } else {
                is_unexplained && tied.tie == Tie::Process && !attempt.worked_after(fault, AT_ONCE)
            };
            fault.kind() == Kind::HostOutOfMemory && is_timely && fault.at() <= attempt.failed_at + SOON
        };
        self.node_faults.iter().rfind(is_it).copied()
    }

    pub(super) fn blame_memory(&self, kill: Tied<'a>) -> Explanation<'a> {
        let fault = kill.fault;
        let death = self.attempt.reports.first().filter(|first| !is_echo(first) && !is_second_hand(first));
        let rank = fault.rank.or(death.and_then(|death| self.first_witness(death).rank));
        let seen = Occurrence { rank, node: fault.node.clone(), ..Occurrence::default() };
        let (blame, deed) = match fault.blame() {
            Blame::Application => (Blame::Application, "was killed at the job's memory limit"),
            _ => (Blame::Environment, "was killed when its node ran out of memory"),
        };
        Explanation {
            confidence: cause::despite(&[kill.tie < Tie::Process, death.is_none()]),
            evidence: vec![format!("The kernel's OOM killer struck{}.", place(&fault.node))],
            ..self.of_process(fault, seen, blame, deed, memory_advice(blame))
        }
    }

    fn of_process(
        &self,
        cause: &'a Fault,
        seen: Occurrence,
        blame: Blame,
        deed: &str,
        advice: &str,
    ) -> Explanation<'a> {
        // An exception's kind says little, so its fingerprint tells whether another rank has the same bug.
        let is_same_bug = |fault: &Fault| fault.kind() == cause.kind() && fault.fingerprint == cause.fingerprint;
        let (victims, sequel) = self.victims(&seen, is_same_bug);
        Explanation {
            blame,
            action: match blame {
                Blame::Application => Action::FixJob,
                Blame::Environment => Action::FixEnvironment,
                _ => Action::RestartJob,
            },
            confidence: Confidence::High,
            account: sentence(&format!("{}{} {deed}{sequel}", who(&seen), place(&seen.node))),
            advice: advice.to_owned() + &self.leftover().unwrap_or_default(),
            cause: Some(cause),
            first: Some(seen),
            victims,
            ..Explanation::default()
        }
    }
}

fn memory_advice(blame: Blame) -> &'static str {
    match blame {
        Blame::Application => "Ask for more memory or use less, as with fewer data loader workers.",
        _ => "Use less memory, or find what else holds the node's.",
    }
}
