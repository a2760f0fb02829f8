//! A fault as the fleet-wide rules see it.

use faultline_model::{KindExt, Subject, Trusted, kinds::Area};
use faultline_proto::{Fault, Kind, NodeState, Severity, Source, Time};

use crate::fleet::{Node, NodeId};

pub struct Sighting<'a> {
    pub time: Time,
    pub kind: Kind,
    pub fault: &'a Fault,
    pub id: NodeId,
    pub node: &'a Node,
}

impl<'a> Sighting<'a> {
    /// None for a fault that belongs in no statistic: one during maintenance or on a node that is gone,
    /// one whose time is a guess, a driver's mere notice, a job's own exception or signal, and a file server's.
    pub fn new(fault: &'a Fault, id: NodeId, node: &'a Node) -> Option<Self> {
        let kind = fault.kind();
        let is_notice = kind == Kind::Unspecified || (kind == Kind::Other && fault.severity() == Severity::Info);
        let is_no_nodes = kind.info().area == Area::Ending || matches!(Subject::of(fault), Subject::Shared(_));
        let counts =
            !is_notice && !is_no_nodes && !fault.time_estimated && !node.gone && node.maintenance_until.is_none();
        counts.then(|| Self { time: fault.at(), kind, fault, id, node })
    }

    /// Whether a job could have brought it about, or merely printed it.
    pub fn may_be_the_jobs(&self) -> bool {
        self.kind.info().is_usually_the_jobs() || !self.fault.trust().is_the_nodes()
    }

    fn state(&self) -> Option<&'a NodeState> {
        self.node.state.as_deref()
    }

    pub fn rack(&self) -> Option<&'a str> {
        self.state()?.rack().and_then(known)
    }

    /// The version that the fault names, which is newer than the node's state just after a reboot.
    /// A job's log can be read on another node, so there the node's state is believed.
    pub fn driver_version(&self) -> Option<&'a str> {
        let (own, nodes) = (known(&self.fault.driver_version), self.nodes_driver_version());
        if self.fault.source() == Source::Job { nodes.or(own) } else { own.or(nodes) }
    }

    pub fn nodes_driver_version(&self) -> Option<&'a str> {
        known(&self.state()?.driver_version)
    }

    pub fn workload(&self) -> Option<&'a str> {
        known(&self.fault.job.as_ref()?.workload)
    }

    pub fn user(&self) -> Option<&'a str> {
        known(&self.fault.job.as_ref()?.user)
    }

    pub fn job_id(&self) -> Option<&'a str> {
        known(self.fault.job_id())
    }

    pub fn fingerprint(&self) -> Option<&'a str> {
        known(&self.fault.fingerprint)
    }
}

fn known(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}
