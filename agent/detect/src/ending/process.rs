//! Which of a job's processes a line comes from, or speaks of.

use faultline_proto::parse::short_host;
use serde::{Deserialize, Serialize};

use crate::line::{
    Message,
    cursor::{contains, number_after},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub rank: Option<u32>,
    /// srun's or mpirun's number for it, which is its rank unless it is itself a launcher's child.
    pub task: Option<u32>,
    pub local_rank: Option<u32>,
    pub pid: Option<u32>,
    pub node: String,
}

impl Process {
    pub fn writing(message: &Message<'_>, prefix: &str) -> Self {
        let header = &message.header;
        let is_ranked = ["[rank", "[Rank ", " rank="].iter().any(|sign| contains(prefix, sign));
        let label = prefix.trim_start().split_once(": ").and_then(|(label, _)| label.parse().ok());
        // vLLM and SGLang number a worker within its tensor-parallel group, which is the job unless they name others.
        let has_groups = ["PP", "DP"].iter().any(|group| contains(prefix, group));
        let shard = number_after(prefix, " TP").or_else(|| number_after(prefix, "_TP")).filter(|_| !has_groups);
        Self {
            rank: header.rank.filter(|_| is_ranked).or_else(|| number_after(prefix, "[rank: ")).or(shard),
            task: if is_ranked { label } else { header.rank },
            local_rank: number_after(prefix, "[default"),
            pid: header.pid,
            node: header.host.to_owned(),
        }
    }

    /// Whether nothing tells the two apart.
    pub fn may_be(&self, other: &Self) -> bool {
        let agree = |one: Option<u32>, other: Option<u32>| one.is_none() || other.is_none() || one == other;
        agree(self.rank, other.rank)
            && agree(self.task, other.task)
            && agree(self.local_rank, other.local_rank)
            && agree(self.pid, other.pid)
            && (self.node.is_empty() || other.node.is_empty() || short_host(&self.node) == short_host(&other.node))
    }

    /// Whether something shows the two to be one.
    pub fn is(&self, other: &Self) -> bool {
        let same = |one: Option<u32>, other: Option<u32>| one.is_some() && one == other;
        same(self.rank, other.rank) || same(self.pid, other.pid) && self.may_be(other)
    }

    pub fn learn(&mut self, other: &Self) {
        self.rank = self.rank.or(other.rank);
        self.task = self.task.or(other.task);
        self.local_rank = self.local_rank.or(other.local_rank);
        self.pid = self.pid.or(other.pid);
        if self.node.is_empty() {
            self.node.clone_from(&other.node);
        }
    }
}
