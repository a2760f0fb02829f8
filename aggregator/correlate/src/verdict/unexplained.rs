//! What to say of an attempt that has no first cause: nothing was wrong, or nothing shows what was.

use faultline_proto::{Action, Blame, Confidence, FailureRole, Outcome, Witness};

use super::{
    case::{Case, Explanation, lost},
    gaps::Gap,
    ranks::Casualties,
    words::{aftermath, crowd, place, several, who},
};
use crate::health::wording::sentence;

impl<'a> Case<'a> {
    pub(super) fn explain_nothing(&self) -> Explanation<'a> {
        let attempt = self.attempt;
        let fine = |confidence, account: &str, advice: &str| Explanation {
            blame: Blame::None,
            action: Action::None,
            confidence,
            account: account.into(),
            advice: advice.into(),
            ..Explanation::default()
        };
        let has_log = attempt.endings.iter().any(|it| matches!(it.witness(), Witness::Log | Witness::Run));
        let sure = if has_log { Confidence::High } else { Confidence::Medium };
        let loss = self.gaps.iter().find(|gap| gap.is_a_loss());
        match (self.outcome, loss) {
            (Outcome::Succeeded, _) => fine(Confidence::High, "The job succeeded.", ""),
            (Outcome::Running, _) => fine(Confidence::Unspecified, "The job is still running.", ""),
            (Outcome::NodeFailure, _) => self.lose_node(loss),
            (Outcome::Preempted, _) => fine(sure, "The job was preempted.", ""),
            (_, Some(gap)) => {
                let clause = gap.clause(Some((attempt.failed_at, "the job was last seen")));
                Explanation {
                    account: format!("{clause}, and the job logged no error of its own."),
                    ..lost(&gap.nodes)
                }
            }
            (Outcome::TimeLimit, _) => {
                fine(sure, "The job reached its time limit.", "Ask for more time, or resume from a checkpoint.")
            }
            (Outcome::Cancelled, _) => fine(sure, "The job was cancelled.", ""),
            _ if self.outcome == Outcome::Failed || !attempt.reports.is_empty() => self.tell_the_status(),
            _ if attempt.endings.iter().any(|ending| !ending.last_words.is_empty() || ending.worked.is_some()) => {
                let account = "Nothing tells how the job ended, and its log does not end in an error.";
                fine(
                    Confidence::Low,
                    account,
                    "Success leaves no trace without `faultline run`, the Slurm hooks or sacct.",
                )
            }
            _ => Explanation {
                blame: Blame::Unknown,
                action: Action::None,
                account: "Nothing tells how the job ended, and no fault was recorded for it.".into(),
                advice: "If it failed, see its own log.".into(),
                ..Explanation::default()
            },
        }
    }

    fn lose_node(&self, loss: Option<&Gap>) -> Explanation<'a> {
        let named = self.attempt.lost_nodes();
        let nodes = loss.filter(|_| named.is_empty()).map_or(named, |gap| gap.nodes.clone());
        let name = if nodes.is_empty() { "one of the job's nodes".into() } else { several(&nodes) };
        Explanation {
            account: format!("The scheduler lost {name}, and no fault before it shows why."),
            advice: format!("Find out what happened to {name}, and resubmit elsewhere."),
            victims: Casualties::of(self.attempt, |_| true, None, &self.placement),
            ..lost(&nodes)
        }
    }

    /// It failed, and the process that began it said nothing.
    fn tell_the_status(&self) -> Explanation<'a> {
        let attempt = self.attempt;
        let exit = attempt.silent.iter().find(|failure| failure.role() == FailureRole::Own);
        let seen = exit.and_then(|failure| failure.fault.as_ref()).map(|fault| self.first_witness(fault));
        let victims = Casualties::of(attempt, |_| true, seen.as_ref(), &self.placement);
        let code = exit.and_then(|failure| failure.exit_code).or(attempt.told.exit_code);
        let status = code.map(|code| format!(" with exit code {code}")).unwrap_or_default();
        let account = match &seen {
            None if !attempt.reports.is_empty() => {
                format!("{} lost touch with a process that left no error", crowd(&victims))
            }
            _ => {
                let seen = seen.unwrap_or_default();
                let sequel = aftermath(&victims, self.placement.len());
                format!("{}{} failed{status}, and no error shows why{sequel}", who(&seen), place(&seen.node))
            }
        };
        Explanation {
            blame: Blame::Unknown,
            action: Action::RestartJob,
            confidence: Confidence::Low,
            account: sentence(&account),
            advice: "Look at the job's other logs.".into(),
            victims,
            ..Explanation::default()
        }
    }
}
