//! The kinds of fault. Adding one takes a value in `fault.proto`, an entry in `table.rs`, and a rule that reports it.

mod table;

use faultline_proto::{Action, Blame, Kind, Severity};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KindInfo {
    pub area: Area,
    pub stops: Stops,
    pub severity: Severity,
    pub blame: Blame,
    pub action: Action,
    /// What its subject did, as in "fell off the bus". It quotes no log, so an alert can use it.
    pub deed: &'static str,
    pub summary: &'static str,
    pub advice: &'static str,
    /// In job output, the kinds that make this one an echo. `Other` stands for all.
    pub explained_by: &'static [Kind],
}

/// Where a kind's cause usually lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Area {
    /// In what the job did.
    Job,
    /// In a GPU or its driver.
    Gpu,
    /// In the rest of the node, or in what it is attached to.
    Host,
    /// Only ever a verdict's first cause. It never alerts, and never counts against a node or a version.
    Ending,
}

/// What a fault of a kind usually brings to a halt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stops {
    /// It is wear, which work goes on through.
    Nothing,
    Process,
    /// Whatever uses the part.
    Device,
}

impl KindInfo {
    pub fn is_usually_the_jobs(&self) -> bool {
        matches!(self.area, Area::Job | Area::Ending)
    }
}

pub trait KindExt {
    fn info(self) -> &'static KindInfo;
}

impl KindExt for Kind {
    fn info(self) -> &'static KindInfo {
        table::of(self)
    }
}
