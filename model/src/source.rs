//! The agent's sources, by the names that `doctor` and the API show, and what it means to lack one.

use faultline_proto::{NodeState, SourceState, SourceStatus, Vendor};

pub const FILES: &str = "files";
pub const HELPER: &str = "helper";
pub const HOST: &str = "host";
pub const JOBS: &str = "jobs";
pub const JOURNAL: &str = "journal";
/// Listed only while it has failed. It holds back what was seen, and loses none of it while there is room.
pub const SPOOL: &str = "spool";

pub const VENDORS: [Vendor; 2] = [Vendor::Nvidia, Vendor::Amd];

pub fn of_vendor(vendor: Vendor) -> &'static str {
    if vendor == Vendor::Amd { "rocm" } else { "nvml" }
}

/// Why a node's fitness is unknown, if a source that could show a need has failed. Jobs' logs never show one.
pub fn doubt<'a>(sources: impl IntoIterator<Item = &'a SourceStatus>) -> Option<String> {
    let failed = Vec::from_iter(sources.into_iter().filter(|source| source.state() == SourceState::Failed));
    let mut names = [JOURNAL, HOST].into_iter().chain(VENDORS.map(of_vendor));
    let source = names.find_map(|name| failed.iter().find(|source| source.name == name))?;
    Some(format!("{} failed: {}", source.name, source.reason))
}

/// Imported history lists no sources, and is taken to hold the kernel's faults.
pub fn reads_kernel_log(state: &NodeState) -> bool {
    let is_it = |source: &SourceStatus| source.name == JOURNAL && source.state() == SourceState::Active;
    state.sources.is_empty() || state.sources.iter().any(is_it)
}

/// Whether a source's reasons give paths, which may be a user's or a job's.
pub fn has_private_reasons(name: &str) -> bool {
    name == FILES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unlistable_log_folder_casts_no_doubt_on_the_node() {
        let files = SourceStatus::failed(FILES, "cannot list /home/bob", "");
        assert_eq!(doubt([&files]), None);
        assert_eq!(doubt([&files, &SourceStatus::failed("nvml", "it hangs", "")]).unwrap(), "nvml failed: it hangs");
    }
}
