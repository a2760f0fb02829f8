//! What a fault or a need is about.

use faultline_proto::{Blame, Fault, Kind, Need};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject<'a> {
    /// One of the two may be unknown.
    Gpu { pci: &'a str, uuid: &'a str },
    /// Another part of the node, such as `mlx5_3/1` or `nvme0n1`.
    Component(&'a str),
    /// What many nodes depend on, such as a file server. It alerts once for the fleet, and drains nobody.
    Shared(&'a str),
    /// The fault names no part.
    Node,
}

impl<'a> Subject<'a> {
    pub fn of(fault: &'a Fault) -> Self {
        // A local drive that the kernel reports is blamed on hardware.
        if fault.kind() == Kind::Storage && fault.blame() != Blame::Hardware && !fault.component.is_empty() {
            return Self::Shared(&fault.component);
        }
        Self::named(&fault.component, &fault.pci, &fault.gpu_uuid)
    }

    pub fn of_need(need: &'a Need) -> Self {
        Self::named(&need.component, &need.pci, &need.gpu_uuid)
    }

    fn named(component: &'a str, pci: &'a str, uuid: &'a str) -> Self {
        match (component, pci, uuid) {
            ("", "", "") => Self::Node,
            ("", ..) => Self::Gpu { pci, uuid },
            _ => Self::Component(component),
        }
    }

    /// What tells it from the node's other parts: a PCI address or a component's name. Empty if neither is known.
    pub fn part(self) -> &'a str {
        match self {
            Self::Gpu { pci: name, .. } | Self::Component(name) | Self::Shared(name) => name,
            Self::Node => "",
        }
    }
}
