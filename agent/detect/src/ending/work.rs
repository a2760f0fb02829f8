//! Tells the lines of a job that is working from those of one that is being torn down.

use serde::{Deserialize, Serialize};

use super::errors::Certainty;
use crate::line::cursor::{Cursor, contains};

/// The work that shows an error to have been survived.
pub const ENOUGH: u32 = 1200;

/// With a number after it, one of these is a measure of progress. So is a name that ends in one, as `eval_loss` does.
const MEASURES: [&str; 22] = [
    "step",
    "steps",
    "epoch",
    "iter",
    "iters",
    "iteration",
    "batch",
    "loss",
    "lr",
    "acc",
    "accuracy",
    "throughput",
    "episode",
    "reward",
    "ppl",
    "perplexity",
    "update",
    "updates",
    "trial",
    "round",
    "token",
    "norm",
];
const GOING_ON: [&str; 16] = [
    "retry",
    "retrying",
    "continuing",
    "continue",
    "skipping",
    "falling",
    "fallback",
    "resuming",
    "recovered",
    "ignoring",
    "finished",
    "completed",
    "complete",
    "done",
    "saved",
    "successfully",
];
/// How the words of failure and teardown begin.
const TEARDOWN: [&str; 20] = [
    "error",
    "exception",
    "fail",
    "abort",
    "shut",
    "terminat",
    "kill",
    "exit",
    "destroy",
    "clean",
    "signal",
    "crash",
    "fatal",
    "wandb",
    "nccl",
    "srun",
    "slurm",
    "traceback",
    "stopp",
    "leak",
];
/// The rest of a longer line is its payload.
const READ_BYTES: usize = 400;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// A step, a loss, a request served, or a progress bar that has moved.
    Progress,
    /// The job says that it goes on, or that it is done. A script says that after a crash too.
    GoingOn,
    /// A logger's everyday line.
    Logged,
    Other,
}

impl Work {
    /// How much of [`ENOUGH`] it is for an error. Another writer's work says little of the one that failed.
    pub fn worth(self, certainty: Certainty, is_same_writer: bool) -> u32 {
        let lines_needed = match (certainty, self) {
            (Certainty::Caught, Self::Progress | Self::GoingOn) => 1,
            (Certainty::Caught, Self::Logged) => 2,
            (Certainty::Caught, Self::Other) => 30,
            (Certainty::Unknown | Certainty::Likely, Self::Progress) => 2,
            (Certainty::Unknown, Self::GoingOn) => 2,
            (Certainty::Unknown, Self::Logged) => 6,
            (Certainty::Dead, Self::Progress) => 50,
            (Certainty::Reported, Self::Progress) => 3,
            (Certainty::Likely | Certainty::Reported, Self::GoingOn | Self::Logged) => 40,
            _ => 600,
        };
        (ENOUGH / lines_needed / if is_same_writer { 1 } else { 10 }).max(1)
    }
}

/// Remembers the last progress bar, since a bar is drawn once more as its process dies.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Bars(Option<(u32, u32)>);

impl Bars {
    /// `None` for a line that shows no work.
    pub fn work(&mut self, prefix: &str, body: &str) -> Option<Work> {
        let body = faultline_proto::text::clip(body, READ_BYTES);
        if let Some((done, total)) = bar(body) {
            let has_moved = self.0.is_some_and(|(before, known)| known == total && done > before);
            if has_moved || self.0.is_none_or(|(_, known)| known != total) {
                self.0 = Some((done, total));
            }
            return has_moved.then_some(Work::Progress);
        }
        if ["ERROR", "CRITICAL", "FATAL"].iter().any(|level| contains(prefix, level)) {
            return None;
        }
        let (mut is_teardown, mut is_warning, mut is_measured, mut goes_on) = (false, false, false, false);
        let (mut cursor, mut words) = (Cursor(body), 0);
        while !cursor.0.is_empty() {
            cursor.take_while(|byte| !byte.is_ascii_alphabetic());
            let word = cursor.take_while(|byte| byte.is_ascii_alphabetic() || byte == b'_');
            let begins = |start: &&str| word.get(..start.len()).is_some_and(|word| word.eq_ignore_ascii_case(start));
            let last_part = word.rsplit('_').next().unwrap_or(word);
            let gap = cursor.0.bytes().take_while(|byte| b" :='\"[#\t".contains(byte)).count();
            let has_number = cursor.0.as_bytes().get(gap).is_some_and(u8::is_ascii_digit);
            is_teardown |= TEARDOWN.iter().any(begins) && !(has_number && word.contains('_'));
            is_warning |= begins(&"warn") || word.ends_with("Warning");
            is_measured |= has_number && MEASURES.iter().any(|name| last_part.eq_ignore_ascii_case(name));
            goes_on |= GOING_ON.iter().any(|known| word.eq_ignore_ascii_case(known));
            words += usize::from(!word.is_empty());
        }
        if is_teardown || words == 0 {
            says_it_goes_on(body).then_some(Work::GoingOn)
        } else if is_measured || [" HTTP/1.1\" 2", " HTTP/1.1\" 4"].iter().any(|served| contains(body, served)) {
            Some(Work::Progress)
        } else if goes_on {
            Some(Work::GoingOn)
        } else if is_warning || contains(prefix, "WARN") {
            None
        } else if contains(prefix, "INFO") || contains(body, "INFO") {
            Some(Work::Logged)
        } else {
            Some(Work::Other)
        }
    }
}

/// Whether a line that tells of an error also tells that the job gets past it.
pub fn says_it_goes_on(text: &str) -> bool {
    ["etrying", "ill retry", "alling back", "kipping", "ontinuing", "rying again"].iter().any(|end| contains(text, end))
}

/// How far a bar of tqdm's or Keras's has come, and its total if it has one.
fn bar(text: &str) -> Option<(u32, u32)> {
    ["%|", "it/s", "s/it", "- ETA: "].iter().any(|sign| contains(text, sign)).then_some(())?;
    let mut counted = text.split([' ', '|']).filter_map(|word| {
        let (done, total) = word.split_once('/').or_else(|| Some((word.strip_suffix("it")?, "0")))?;
        Some((done.parse().ok()?, total.parse().ok()?))
    });
    // An epoch's number can come before the bar's own count.
    counted.next_back().or(contains(text, "%|").then_some((0, 0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn teardown_is_no_work_even_with_a_loss_in_it() {
        for (line, work) in [
            ("{'eval_loss': 5.2, 'epoch': 1.0}", Some(Work::Progress)),
            ("iteration 40/ 900 | mean_squared_error: 0.1", Some(Work::Progress)),
            ("10.0.0.1:4000 - \"POST /v1/completions HTTP/1.1\" 200 OK", Some(Work::Progress)),
            ("upload failed, retrying", Some(Work::GoingOn)),
            ("wandb: train/loss 0.3", None),
            ("Killing subprocess 44", None),
            ("-----------", None),
            ("Cores per node: 8", Some(Work::Other)),
        ] {
            assert_eq!(Bars::default().work("", line), work, "{line}");
        }
    }

    #[test]
    fn a_bar_counts_only_when_it_moves() {
        let mut bars = Bars::default();
        let seen =
            [7, 7, 6, 7, 8].map(|done| bars.work("", &format!("Epoch 1/5:  7%|#   | {done}/100 [00:01<00:09, 9it/s]")));
        assert_eq!(seen, [None, None, None, None, Some(Work::Progress)]);
    }
}
