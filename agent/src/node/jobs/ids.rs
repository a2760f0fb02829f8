//! The ids that schedulers show, for the jobs whose cgroups are named otherwise.

use std::collections::VecDeque;

use faultline_host::owner::Owner;

use super::MAX_JOBS;

/// By the whole owner that a cgroup gives, the newest first. They outlast their jobs, for the OOM killer's line.
#[derive(Default)]
pub struct Ids(VecDeque<(Owner, String)>);

impl Ids {
    pub fn learn(&mut self, by_cgroup: &Owner, id: String) {
        let whole = by_cgroup.whole();
        self.0.retain(|(known, _)| *known != whole);
        self.0.truncate(MAX_JOBS - 1);
        self.0.push_front((whole, id));
    }

    /// The same owner under its scheduler's id, where that has been learnt.
    pub fn resolve(&self, mut owner: Owner) -> Owner {
        let whole = owner.whole();
        if let Some((_, id)) = self.0.iter().find(|(known, _)| *known == whole)
            && let Owner::Slurm { job, .. } | Owner::Batch { job, .. } = &mut owner
        {
            job.clone_from(id);
        }
        owner
    }
}
