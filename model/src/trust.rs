//! Whose word a fault is, and so what it may be held to prove.

use faultline_proto::{Fault, Source};

use crate::KindExt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// A job or a service printed it, and they can print anything.
    Printed,
    /// Imported history that names no source, and reads as the node's own.
    Assumed,
    /// The kernel or a device reported it.
    Proven,
}

impl Trust {
    /// Whether it can take a node out of service.
    pub fn may_condemn(self) -> bool {
        self == Self::Proven
    }

    /// Whether statistics and verdicts take it as the node's own word.
    pub fn is_the_nodes(self) -> bool {
        self >= Self::Assumed
    }

    pub fn of(source: Source, kind: faultline_proto::Kind, has_job: bool) -> Self {
        match source {
            Source::Kernel | Source::Device => Self::Proven,
            Source::Unspecified if !has_job || !kind.info().is_usually_the_jobs() => Self::Assumed,
            Source::Unspecified | Source::Journal | Source::Job => Self::Printed,
        }
    }
}

pub trait Trusted {
    fn trust(&self) -> Trust;
}

impl Trusted for Fault {
    fn trust(&self) -> Trust {
        Trust::of(self.source(), self.kind(), self.job.is_some())
    }
}

#[cfg(test)]
mod tests {
    use faultline_proto::Kind;

    use super::*;

    #[test]
    fn printed_text_is_never_the_nodes_word_and_an_unknown_source_condemns_nothing() {
        let lost = |source| Trust::of(source, Kind::GpuLost, true);
        assert!([Source::Kernel, Source::Device].into_iter().all(|source| lost(source).may_condemn()));
        assert!(![Source::Job, Source::Journal].into_iter().any(|source| lost(source).is_the_nodes()));
        assert_eq!(lost(Source::Unspecified), Trust::Assumed);
        assert_eq!(Trust::of(Source::Unspecified, Kind::IllegalAddress, true), Trust::Printed);
    }
}
