//! What a follower needs of the rest of the agent.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, ErrorKind},
    path::Path,
    sync::{Arc, Mutex},
};

use faultline_host::lock;
use faultline_proto::{Ending, Fault, Vendor};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    delivery::spool::Checkpoint,
    node::{LogOrigin, Origin, Placement},
    pipeline::{Pipeline, Policy},
    sources::{access::Access, attribution},
};

const MAX_DENIALS_REMEMBERED: usize = 4096;

/// Tests stand in for it, to crash between any two commits.
pub trait Host: Send + Sync {
    fn node_name(&self) -> &str;
    fn open(&self, path: &Path) -> io::Result<File>;
    fn policy(&self) -> Arc<Policy>;
    fn vendor(&self) -> Vendor;
    fn is_congested(&self) -> bool;
    fn attribute(&self, fault: &mut Fault, origin: &LogOrigin<'_>);
    /// Says whether the ending is of a known job.
    fn attribute_ending(&self, ending: &mut Ending, origin: &LogOrigin<'_>) -> bool;
    fn commit(&self, found: (Vec<Fault>, Vec<Ending>), checkpoints: Vec<Checkpoint>);
    fn count_loss(&self, reason: &str);
}

pub struct Live {
    pipeline: Arc<Pipeline>,
    access: Arc<Access>,
    placement: Placement,
    /// The logs whose denial has been counted, by hash.
    denied: Mutex<BTreeSet<u64>>,
}

impl Live {
    pub fn new(pipeline: Arc<Pipeline>, access: Arc<Access>) -> Self {
        let placement = Placement { node: pipeline.name.clone(), host: faultline_host::name() };
        Self { pipeline, access, placement, denied: Mutex::default() }
    }
}

impl Host for Live {
    fn node_name(&self) -> &str {
        &self.pipeline.name
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        self.access.open(path).inspect_err(|error| {
            let mut denied = lock(&self.denied);
            if denied.len() >= MAX_DENIALS_REMEMBERED {
                denied.pop_first();
            }
            if error.kind() == ErrorKind::PermissionDenied
                && denied.insert(xxh3_64(path.as_os_str().as_encoded_bytes()))
            {
                self.pipeline.count_loss("logs_denied");
            }
        })
    }

    fn policy(&self) -> Arc<Policy> {
        self.pipeline.policy()
    }

    fn vendor(&self) -> Vendor {
        self.pipeline.node().vendor().unwrap_or_default()
    }

    fn is_congested(&self) -> bool {
        self.pipeline.outbox.is_congested()
    }

    fn attribute(&self, fault: &mut Fault, origin: &LogOrigin<'_>) {
        self.placement.place(fault, origin, |job, rank| self.pipeline.node().jobs.runs_here(job, Some(rank)));
        attribution::attribute(&self.pipeline, fault, Origin::default());
    }

    fn attribute_ending(&self, ending: &mut Ending, origin: &LogOrigin<'_>) -> bool {
        let has_job = self.placement.place_ending(ending, origin, &self.pipeline.node().jobs);
        attribution::attribute_failures(ending, |fault| self.attribute(fault, origin));
        has_job
    }

    fn commit(&self, found: (Vec<Fault>, Vec<Ending>), checkpoints: Vec<Checkpoint>) {
        self.pipeline.commit(found, checkpoints);
    }

    fn count_loss(&self, reason: &str) {
        self.pipeline.count_loss(reason);
    }
}
