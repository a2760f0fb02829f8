//! A detector for the kernel, and one for each run of each service.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use faultline_detect::{Detector, Entry, Rules};
use faultline_host::owner::Owner;
use faultline_model::Subject;
use faultline_proto::{Fault, Source, Time, Vendor};
use serde::{Deserialize, Serialize};

use super::entry::Fields;
use crate::{
    delivery::{
        outbox::{forget, save},
        spool::Checkpoint,
    },
    node::Origin,
    pipeline::Pipeline,
    sources::{
        attribution,
        stream::{Found, StreamClock, detector_if_readable},
    },
};

const KEY_PREFIX: &str = "journal/v1/stream/";
const MOST_STREAMS: usize = 256;
const FORGET_AFTER: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
struct Stream {
    #[serde(deserialize_with = "detector_if_readable")]
    detector: Option<Box<Detector>>,
    kernel: bool,
    #[serde(default)]
    gpfs: bool,
    boot: String,
    cgroup: Option<String>,
    uid: Option<u32>,
    #[serde(skip)]
    clock: StreamClock,
    #[serde(skip)]
    unsaved: bool,
}

impl Stream {
    /// Whether it is kept through the boot, as a recovery can come long after its fault.
    fn is_lasting(&self) -> bool {
        self.kernel || self.gpfs
    }

    fn is_idle(&self) -> bool {
        self.detector.as_ref().is_none_or(|detector| detector.is_idle() && !detector.ending_is_due().0)
    }

    fn has_open_ending(&self) -> bool {
        self.detector.as_ref().is_some_and(|detector| detector.ending_is_due().1)
    }

    /// Only a service that is known to be a job has an ending. With no `now` it takes any that has changed.
    fn collect_endings(&mut self, pipeline: &Pipeline, found: &mut Found, now: Option<Time>) {
        for mut ending in self.detector.as_deref_mut().map(|detector| detector.take_endings(now)).unwrap_or_default() {
            self.unsaved = true;
            ending.job =
                self.cgroup.as_deref().and_then(Owner::from_cgroup).and_then(|it| pipeline.node().jobs.job_of(&it));
            if ending.job.is_some() {
                attribution::attribute_failures(&mut ending, |fault| {
                    fault.node.clone_from(&pipeline.name);
                    attribution::attribute(pipeline, fault, Origin::default());
                });
                found.add_ending(ending);
            }
        }
    }

    fn collect(&mut self, pipeline: &Pipeline, found: &mut Found, take: impl FnOnce(&mut Detector) -> Vec<Fault>) {
        for mut fault in self.detector.as_deref_mut().map(take).unwrap_or_default() {
            fault.node.clone_from(&pipeline.name);
            // GPFS's daemon says of its filesystems what the kernel says of NFS's. That can drain no node.
            if self.gpfs && matches!(Subject::of(&fault), Subject::Shared(_)) {
                (fault.source, fault.pid) = (Source::Kernel.into(), None);
            }
            let origin = Origin { boot_id: Some(&self.boot), cgroup: self.cgroup.as_deref(), uid: self.uid };
            attribution::attribute(pipeline, &mut fault, origin);
            found.add(fault);
            self.unsaved = true;
        }
    }
}

pub struct Streams<'a> {
    pipeline: &'a Pipeline,
    open: HashMap<String, Stream>,
    ended: Vec<String>,
    pub found: Found,
}

impl<'a> Streams<'a> {
    pub fn restore(pipeline: &'a Pipeline) -> Self {
        let open = pipeline.outbox.saved(KEY_PREFIX).into_iter().collect();
        Self { pipeline, open, ended: Vec::new(), found: Found::default() }
    }

    pub fn absorb(&mut self, rules: &Rules, vendor: Vendor, boot: &str, cursor: &str, time: Time, fields: &Fields) {
        let crashed = fields.is_core_dump().then(|| self.latest_in(fields.cgroup()?)).flatten();
        let key = crashed.unwrap_or_else(|| format!("{KEY_PREFIX}{boot}/{}", fields.stream()));
        if self.open.len() >= MOST_STREAMS && !self.open.contains_key(&key) {
            self.end_the_quietest(rules);
        }
        let kernel = fields.is_kernel();
        let stream = self.open.entry(key.clone()).or_insert_with(|| Stream {
            detector: None,
            kernel,
            gpfs: fields.is_gpfs(),
            boot: boot.to_owned(),
            cgroup: fields.cgroup(),
            uid: fields.uid(),
            clock: StreamClock::default(),
            unsaved: true,
        });
        let source = if kernel { Source::Kernel } else { Source::Journal };
        let detector = stream.detector.get_or_insert_with(|| {
            let detector = Detector::new(&format!("{}/{key}", self.pipeline.name), source);
            Box::new(if kernel { detector } else { detector.with_endings() })
        });
        detector.set_vendor(vendor);
        detector.entry(rules, Entry { cursor, time, message: &fields.message, pid: fields.pid().filter(|_| !kernel) });
        (stream.clock, stream.unsaved) = (StreamClock::new(time, Instant::now()), true);
    }

    pub fn poll(&mut self, rules: &Rules) {
        let now = Instant::now();
        for stream in
            self.open.values_mut().filter(|stream| stream.unsaved || !stream.is_idle() || stream.has_open_ending())
        {
            let time = stream.clock.time(now);
            stream.collect(self.pipeline, &mut self.found, |detector| detector.poll(rules, time));
            stream.collect_endings(self.pipeline, &mut self.found, Some(Time::now()));
        }
        self.end(rules, |_, stream| !stream.is_lasting() && stream.clock.idle(now) > FORGET_AFTER);
    }

    pub fn is_idle(&self) -> bool {
        self.open.values().all(Stream::is_idle)
    }

    /// Ends the streams of every boot but this one.
    pub fn keep_boot(&mut self, rules: &Rules, boot: Option<&str>) {
        self.end(rules, |_, stream| Some(stream.boot.as_str()) != boot);
    }

    pub fn checkpoints(&mut self) -> Vec<Checkpoint> {
        let mut checkpoints: Vec<_> = self.ended.drain(..).map(forget).collect();
        for (key, stream) in self.open.iter_mut().filter(|(_, stream)| stream.unsaved) {
            stream.unsaved = false;
            checkpoints.push(save(key.clone(), stream));
        }
        checkpoints
    }

    /// The stream that a core dump from this cgroup is an echo of.
    fn latest_in(&self, cgroup: String) -> Option<String> {
        let now = Instant::now();
        let streams = self.open.iter().filter(|(_, stream)| stream.cgroup.as_ref() == Some(&cgroup));
        streams.min_by_key(|(_, stream)| stream.clock.idle(now)).map(|(key, _)| key.clone())
    }

    fn end_the_quietest(&mut self, rules: &Rules) {
        let now = Instant::now();
        let services = self.open.iter().filter(|(_, stream)| !stream.is_lasting());
        let quietest = services.max_by_key(|(_, stream)| (stream.is_idle(), stream.clock.idle(now)));
        let quietest = quietest.map(|(key, _)| key.clone());
        self.end(rules, |key, _| Some(key) == quietest.as_ref());
    }

    fn end(&mut self, rules: &Rules, is_over: impl Fn(&String, &Stream) -> bool) {
        for (key, mut stream) in self.open.extract_if(|key, stream| is_over(key, stream)) {
            stream.collect(self.pipeline, &mut self.found, |detector| detector.finish(rules));
            stream.collect_endings(self.pipeline, &mut self.found, None);
            self.ended.push(key);
        }
    }
}
