//! Faults and their groups, in each format.

use std::io;

use faultline_proto::{Fault, FaultGroup};

use crate::output::{self, Cell, Column, Format, Listing, Tone};

const COLUMNS: [Column; 22] = [
    Column::new("time"),
    Column::new("node"),
    Column::new("kind"),
    Column::new("severity").optional(),
    Column::new("blame").optional(),
    Column::new("job_id").optional(),
    Column::new("id").optional(),
    Column::new("driver_version").optional(),
    Column::new("count").right().optional(),
    Column::new("summary").clip(),
    Column::new("action").csv_only(),
    Column::new("last_time").csv_only(),
    Column::new("vendor").csv_only(),
    Column::new("code").csv_only(),
    Column::new("xid").csv_only(),
    Column::new("pci").csv_only(),
    Column::new("gpu_uuid").csv_only(),
    Column::new("gpu_model").csv_only(),
    Column::new("user").csv_only(),
    Column::new("source").csv_only(),
    Column::new("fingerprint").csv_only(),
    Column::new("component").csv_only(),
];

pub enum Printer {
    Lines(Listing),
    Full { any: bool },
}

impl Printer {
    pub fn new(format: Format, full: bool) -> io::Result<Self> {
        Ok(if full && format == Format::Text {
            Self::Full { any: false }
        } else {
            Self::Lines(Listing::new(format, COLUMNS)?)
        })
    }

    /// People want to hear of a fault again only when its meaning has changed.
    pub fn shows_every_revision(&self) -> bool {
        matches!(self, Self::Lines(listing) if listing.format() != Format::Text)
    }

    pub fn push(&mut self, fault: &Fault) -> io::Result<()> {
        match self {
            Self::Lines(listing) => listing.push(fault, cells(fault)),
            Self::Full { any } => {
                if std::mem::replace(any, true) {
                    output::blank()?;
                }
                output::fault_details(fault)
            }
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if let Self::Lines(listing) = self { listing.flush() } else { Ok(()) }
    }

    pub fn finish(self, when_empty: &str) -> io::Result<()> {
        match self {
            Self::Lines(listing) => return listing.finish(when_empty),
            Self::Full { any: false } => output::note(when_empty),
            Self::Full { any: true } => {}
        }
        Ok(())
    }
}

fn cells(fault: &Fault) -> [Cell; COLUMNS.len()] {
    [
        Cell::time(fault.time),
        Cell::from(&fault.node),
        Cell::from(fault.kind()).tone(fault.severity()),
        Cell::severity(fault.severity()),
        fault.blame().into(),
        fault.job_id().into(),
        Cell::from(&fault.id).tone(Tone::Faint),
        Cell::from(&fault.driver_version),
        fault.count.into(),
        Cell::from(&fault.summary),
        fault.action().into(),
        Cell::time(fault.last_time),
        fault.vendor().into(),
        Cell::from(&fault.code),
        Cell::maybe(fault.xid),
        Cell::from(&fault.pci),
        Cell::from(&fault.gpu_uuid),
        Cell::from(&fault.gpu_model),
        Cell::maybe(fault.job.as_ref().map(|job| &job.user)),
        fault.source().into(),
        Cell::from(&fault.fingerprint),
        Cell::from(&fault.component),
    ]
}

pub fn groups(groups: &[FaultGroup], format: Format) -> io::Result<()> {
    let columns = [
        Column::new("last_seen"),
        Column::new("kind"),
        Column::new("faults").right(),
        Column::new("nodes").right(),
        Column::new("fingerprint").optional(),
        Column::new("first_seen").optional(),
        Column::new("driver_versions").optional(),
        Column::new("summary").clip(),
    ];
    let mut listing = Listing::new(format, columns)?;
    for group in groups {
        let cells = [
            Cell::ago(group.last_seen),
            Cell::from(group.kind()).tone(group.severity()),
            group.faults.into(),
            group.nodes.into(),
            Cell::from(&group.fingerprint).tone(Tone::Faint),
            Cell::ago(group.first_seen),
            group.driver_versions.join(" ").into(),
            Cell::from(&group.summary),
        ];
        listing.push(group, cells)?;
    }
    listing.finish("No faults match.")
}
