//! Whether Fabric Manager runs, for GPUs before Hopper, which cannot say whether they have joined their fabric.

use std::path::Path;

use faultline_host::{files, process::Stat};

/// The kernel keeps 15 bytes of `nv-fabricmanager`.
const NAME: &str = "nv-fabricmanage";

#[derive(Default)]
pub struct FabricManager {
    pid: Option<u32>,
}

impl FabricManager {
    /// Nothing if this /proc is a container's, or hides root's processes.
    pub fn is_running(&mut self, proc_root: &Path) -> Option<bool> {
        let is_it = |pid: &u32| Stat::read(proc_root, *pid).is_some_and(|stat| stat.name == NAME);
        let search = || files::names(proc_root).filter_map(|name| name.parse().ok()).find(is_it);
        self.pid = self.pid.filter(is_it).or_else(search);
        let shows_all = || files::text(proc_root.join("2/comm")).as_deref() == Some("kthreadd");
        (self.pid.is_some() || shows_all()).then_some(self.pid.is_some())
    }
}
