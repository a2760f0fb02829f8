//! Decides which node and job a fault from a log belongs to. The reader of a shared log is often not the writer.

use std::path::Path;

use faultline_model::revision;
use faultline_proto::{Ending, Fault, Job, parse::short_host};

use super::jobs::{Table, Writer};

/// The log that a fault was read from.
pub struct LogOrigin<'a> {
    pub path: &'a Path,
    /// Whether other nodes can write it.
    pub shared: bool,
    pub writer: Option<&'a Writer>,
}

pub struct Placement {
    pub node: String,
    pub host: String,
}

impl Placement {
    /// `ran_here` says whether a rank of a job was on this node.
    pub fn place(&self, fault: &mut Fault, origin: &LogOrigin<'_>, ran_here: impl Fn(&str, u32) -> bool) {
        fault.path = origin.path.to_string_lossy().into_owned();
        if let Some(writer) = origin.writer {
            fault.job = Some(writer.job.clone());
            fault.rank = fault.rank.or(writer.rank);
        } else if let Some(id) = origin.path.file_name().and_then(|name| slurm_job_id(name.to_str()?)) {
            fault.job.get_or_insert_with(|| Job { id: id.to_owned(), ..Job::default() });
        }
        let here = match origin.writer {
            Some(writer) if writer.local => true,
            _ if !fault.node.is_empty() => self.is_named(&fault.node),
            None if !origin.shared => true,
            _ => fault.rank.is_some_and(|rank| ran_here(fault.job_id(), rank)),
        };
        if here {
            fault.node.clone_from(&self.node);
        }
        for occurrence in fault.occurrences.iter_mut().filter(|occurrence| self.is_named(&occurrence.node)) {
            occurrence.node.clone_from(&self.node);
        }
        fault.revision = revision::placed(fault.revision, here, origin.writer.is_some());
    }

    /// Gives an ending its job, and says whether it has one.
    pub fn place_ending(&self, ending: &mut Ending, origin: &LogOrigin<'_>, jobs: &Table) -> bool {
        let by_name = origin.path.file_name().and_then(|name| slurm_job_id(name.to_str()?));
        let own = ending.job.take().or(by_name.map(|id| Job { id: id.to_owned(), ..Job::default() }));
        let Some(job) = origin.writer.map(|writer| &writer.job).or(own.as_ref()) else { return false };
        // A file that is appended to also holds earlier attempts, and other jobs.
        ending.job = match jobs.attempt_at(&job.id, ending.time.unwrap_or_default()) {
            Ok(known) => Some(known.unwrap_or(job).clone()),
            Err(_) => own.clone(),
        };
        ending.path = origin.path.to_string_lossy().into_owned();
        ending.revision = revision::placed(ending.revision, false, origin.writer.is_some());
        for node in ending.nodes.iter_mut().chain(&mut ending.lost_nodes).filter(|node| self.is_named(node)) {
            node.clone_from(&self.node);
        }
        ending.job.is_some() && ending.time.is_some()
    }

    /// Libraries print a host's name with or without its domain.
    fn is_named(&self, name: &str) -> bool {
        let same = |own: &String| own == name || short_host(own) == name || short_host(name) == own;
        !name.is_empty() && [&self.node, &self.host].into_iter().any(same)
    }
}

/// The id in a name such as `slurm-81234.out`, or `slurm-81234_7.out` for a task of an array.
fn slurm_job_id(name: &str) -> Option<&str> {
    let rest = name.strip_prefix("slurm-")?;
    let id =
        rest.split(|character: char| !character.is_ascii_digit() && character != '_').next()?.trim_end_matches('_');
    id.starts_with(|character: char| character.is_ascii_digit()).then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placed(placement: &Placement, mut fault: Fault, shared: bool, writer: Option<&Writer>) -> Fault {
        placement.place(
            &mut fault,
            &LogOrigin { path: Path::new("/logs/slurm-7.out"), shared, writer },
            |job, rank| (job, rank) == ("7", 3),
        );
        fault
    }

    fn reader(node: &str) -> Placement {
        Placement { node: node.to_owned(), host: format!("{node}.example.org") }
    }

    #[test]
    fn a_private_log_is_its_readers_and_a_shared_one_is_nobodys() {
        let private = placed(&reader("n1"), Fault::default(), false, None);
        assert_eq!((private.node.as_str(), private.job_id()), ("n1", "7"));
        assert_eq!(placed(&reader("n1"), Fault::default(), true, None).node, "");
        let batch = Writer { job: Job::default(), rank: None, local: false };
        assert_eq!(placed(&reader("n1"), Fault::default(), false, Some(&batch)).node, "");
    }

    #[test]
    fn the_node_that_a_line_names_outranks_other_readers() {
        let named = Fault { node: "n2.example.org".into(), revision: 5, ..Fault::default() };
        let (other, own) = (placed(&reader("n1"), named.clone(), true, None), placed(&reader("n2"), named, true, None));
        assert_eq!((other.node.as_str(), own.node.as_str()), ("n2.example.org", "n2"));
        assert!(own.revision > other.revision);
    }

    #[test]
    fn a_rank_is_claimed_only_by_the_node_that_ran_it() {
        let placement = reader("n1");
        let node_of = |rank| placed(&placement, Fault { rank: Some(rank), ..Fault::default() }, true, None).node;
        assert_eq!([node_of(3), node_of(4)], ["n1", ""]);
    }
}
