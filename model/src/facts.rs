//! The facts of a fault that code acts on, with their types.
//!
//! They travel and are stored among its `details`, where rules capture them and people read them.
//! Only this file knows under which keys, and in what form.

use std::{str::FromStr, time::Duration};

use faultline_proto::Fault;

const OUTCOME: &str = "outcome";
const BOOT_ID: &str = "boot_id";
const TIMEOUT_MS: &str = "timeout_ms";
const RANKS: &str = "ranks";
const WAITING_RANKS: &str = "waiting_ranks";
const CGROUP: &str = "task_memcg";
const PEER: &str = "peer";
const PEER_ERRORS: &str = "peer_errors";

pub trait Facts {
    /// It ended with a reset or a recovery that worked.
    fn has_recovered(&self) -> bool;
    fn set_recovered(&mut self, has_recovered: bool);
    /// The boot in which the node's own fault happened.
    fn boot_id(&self) -> Option<&str>;
    fn set_boot_id(&mut self, boot_id: &str);
    /// The cgroup of the process that the kernel killed for memory, which names its job.
    fn cgroup(&self) -> Option<&str>;
    /// How long a collective operation waited.
    fn timeout(&self) -> Option<Duration>;
    /// How many ranks saw it, where `occurrences` cannot list them all.
    fn rank_count(&self) -> Option<usize>;
    fn set_rank_count(&mut self, count: u32);
    /// The ranks whose collective errors were folded into it. A log chooses the ranges, so take only so many.
    fn waiting_ranks(&self) -> impl Iterator<Item = u32>;
    /// Takes ranges, as in "0-138,140-511".
    fn set_waiting_ranks(&mut self, ranges: String);
    /// The host that a rank lost touch with.
    fn peer(&self) -> Option<&str>;
    /// How many other ranks' collective errors were folded into it.
    fn peer_errors(&self) -> Option<u64>;
    fn set_peer_errors(&mut self, count: u64);
    /// Drops every detail but these, which quote no job.
    fn keep_only_facts(&mut self);
}

impl Facts for Fault {
    fn has_recovered(&self) -> bool {
        text(self, OUTCOME) == Some("succeeded")
    }

    fn set_recovered(&mut self, has_recovered: bool) {
        if has_recovered {
            set(self, OUTCOME, "succeeded");
        } else {
            self.details.remove(OUTCOME);
        }
    }

    fn boot_id(&self) -> Option<&str> {
        text(self, BOOT_ID)
    }

    fn set_boot_id(&mut self, boot_id: &str) {
        set(self, BOOT_ID, boot_id);
    }

    fn cgroup(&self) -> Option<&str> {
        text(self, CGROUP)
    }

    fn timeout(&self) -> Option<Duration> {
        number(self, TIMEOUT_MS).map(Duration::from_millis)
    }

    fn rank_count(&self) -> Option<usize> {
        number(self, RANKS)
    }

    fn set_rank_count(&mut self, count: u32) {
        set(self, RANKS, count);
    }

    fn waiting_ranks(&self) -> impl Iterator<Item = u32> {
        let ranges = text(self, WAITING_RANKS).into_iter().flat_map(|list| list.split(','));
        let ranges = ranges.filter_map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
        });
        ranges.flatten()
    }

    fn set_waiting_ranks(&mut self, ranges: String) {
        set(self, WAITING_RANKS, ranges);
    }

    fn peer(&self) -> Option<&str> {
        text(self, PEER)
    }

    fn peer_errors(&self) -> Option<u64> {
        number(self, PEER_ERRORS)
    }

    fn set_peer_errors(&mut self, count: u64) {
        set(self, PEER_ERRORS, count);
    }

    fn keep_only_facts(&mut self) {
        // A site's rule can capture any text under these names.
        self.details.retain(|key, value| match key.as_str() {
            OUTCOME => value == "succeeded",
            TIMEOUT_MS | RANKS | WAITING_RANKS | PEER_ERRORS => {
                value.bytes().all(|byte| byte.is_ascii_digit() || b",-".contains(&byte))
            }
            BOOT_ID | PEER => value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".:_-".contains(&byte)),
            _ => false,
        });
    }
}

fn text<'a>(fault: &'a Fault, key: &str) -> Option<&'a str> {
    fault.details.get(key).map(String::as_str).filter(|value| !value.is_empty())
}

fn number<T: FromStr>(fault: &Fault, key: &str) -> Option<T> {
    text(fault, key)?.parse().ok()
}

fn set(fault: &mut Fault, key: &str, value: impl ToString) {
    fault.details.insert(key.to_owned(), value.to_string());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hiding_a_jobs_text_keeps_what_its_verdict_needs() {
        let details = [("assertion", "secret"), ("timeout_ms", "600000"), ("waiting_ranks", "0-2,5"), ("peer", "a b")];
        let details = details.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let mut fault = Fault { details, ..Fault::default() };
        fault.keep_only_facts();
        assert_eq!(fault.details.len(), 2);
        assert_eq!(fault.timeout(), Some(Duration::from_secs(600)));
        assert_eq!(fault.waiting_ranks().collect::<Vec<_>>(), [0, 1, 2, 5]);
    }
}
