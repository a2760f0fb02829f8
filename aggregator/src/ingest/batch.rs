//! Records that have been checked, and are stored together.

use faultline_correlate::history::check::{self, Checked};
use faultline_proto::{
    Ending, Event, Fault, GpuSample, JobPresence, Mute, ReportRequest, Source, Time, limits, text::clip,
};
use tonic::Status;

use super::clock::Clock;
use crate::{store::Heartbeat, troubles::Unevaluated};

#[derive(Default)]
pub(crate) struct Batch {
    pub faults: Vec<Fault>,
    /// Nodes' states and silences, and operators' words.
    pub events: Vec<Event>,
    pub heartbeats: Vec<Heartbeat>,
    pub samples: Vec<GpuSample>,
    pub hourly_samples: Vec<GpuSample>,
    pub jobs: Vec<JobPresence>,
    pub endings: Vec<Ending>,
    pub mutes: Vec<Mute>,
    /// The nodes whose agents had nothing more to send, and when.
    pub(super) drained: Vec<(String, Time)>,
    pub(super) unevaluated: Vec<Unevaluated>,
}

impl Batch {
    pub fn of_history(events: Vec<Event>) -> Result<Self, Status> {
        let (mut batch, now) = (Self::default(), Time::now());
        for (number, mut event) in (1..).zip(events) {
            let checked = check::event(&mut event).and_then(|()| check::is_past(&event, now));
            checked.map_err(|reason| Status::invalid_argument(format!("event {number} is refused: {reason}")))?;
            match event {
                Event::Fault(fault) => batch.faults.push(fault),
                Event::Stay(stay) => batch.jobs.push(stay),
                Event::Ending(ending) => batch.endings.push(ending),
                Event::Mute(mute) => batch.mutes.push(mute),
                Event::Reading(sample) => batch.samples.push(sample),
                Event::HourlyReading(sample) => batch.hourly_samples.push(sample),
                other => batch.events.push(other),
            }
        }
        Ok(batch)
    }

    /// The fit records of an agent's batch, and why each of the others is refused.
    pub(super) fn of_report(report: ReportRequest, clock: Clock, now: Time) -> Result<(Self, Vec<String>), Status> {
        let ReportRequest { node, mut faults, mut states, mut samples, mut jobs, mut endings, .. } = report;
        let records = faults.len() + states.len() + samples.len() + jobs.len() + endings.len();
        if records > limits::BATCH_RECORDS {
            let reason = format!("a batch of {records} records is over the limit of {}", limits::BATCH_RECORDS);
            return Err(Status::invalid_argument(reason));
        }
        let mut refusals = Vec::new();
        let mut keep =
            |what: &str, checked: Checked| checked.map_err(|why| refusals.push(format!("{what}: {why}"))).is_ok();
        faults.retain_mut(|fault| {
            fault.reporter.clone_from(&node);
            let occurrences = fault.occurrences.iter_mut().map(|occurrence| &mut occurrence.time);
            occurrences.chain([&mut fault.time, &mut fault.last_time]).for_each(|time| clock.correct(time, now));
            let owned = if fault.source() == Source::Job { Ok(()) } else { claim(&mut fault.node, &node) };
            let checked = owned.and_then(|()| check::fault(fault));
            checked.is_ok() || keep(&format!("fault {:?}", clip(&fault.id, 64)), checked)
        });
        states.retain_mut(|state| {
            let of_needs = state.needs.iter_mut().flat_map(|list| list.times_mut());
            of_needs.chain([&mut state.time]).for_each(|time| clock.correct(time, now));
            keep("node state", claim(&mut state.node, &node).and_then(|()| check::state(state)))
        });
        samples.retain_mut(|sample| {
            clock.correct(&mut sample.time, now);
            keep("sample", claim(&mut sample.node, &node).and_then(|()| check::sample(sample)))
        });
        jobs.retain_mut(|presence| {
            clock.correct(&mut presence.first_seen, now);
            clock.correct(&mut presence.last_seen, now);
            keep("job", claim(&mut presence.node, &node).and_then(|()| check::presence(presence)))
        });
        endings.retain_mut(|ending| {
            ending.reporter.clone_from(&node);
            let of_failures =
                ending.failures.iter_mut().filter_map(|failure| failure.fault.as_mut()).flat_map(|fault| {
                    fault.occurrences.iter_mut().map(|it| &mut it.time).chain([&mut fault.time, &mut fault.last_time])
                });
            let of_members = ending.members.iter_mut().flat_map(|member| [&mut member.since, &mut member.until]);
            let own = [&mut ending.time, &mut ending.started, &mut ending.worked];
            of_failures.chain(of_members).chain(own).for_each(|time| clock.correct(time, now));
            keep("ending", check::ending(ending))
        });
        let heartbeats = states.into_iter().map(|state| Heartbeat { heard_at: now, state }).collect();
        Ok((Self { faults, heartbeats, samples, jobs, endings, ..Self::default() }, refusals))
    }

    /// Whether someone may be waiting to hear of it.
    pub(super) fn is_urgent(&self) -> bool {
        !self.faults.is_empty() || !self.events.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.counts().iter().map(|(_, count)| count).sum()
    }

    /// How many records it has of each sort, by the sort's name in metrics.
    pub(super) fn counts(&self) -> [(&'static str, usize); 6] {
        [
            ("fault", self.faults.len()),
            ("history", self.events.len() + self.mutes.len()),
            ("heartbeat", self.heartbeats.len()),
            ("sample", self.samples.len() + self.hourly_samples.len()),
            ("job", self.jobs.len()),
            ("ending", self.endings.len()),
        ]
    }

    pub(super) fn append(&mut self, other: Self) {
        self.faults.extend(other.faults);
        self.events.extend(other.events);
        self.heartbeats.extend(other.heartbeats);
        self.samples.extend(other.samples);
        self.hourly_samples.extend(other.hourly_samples);
        self.jobs.extend(other.jobs);
        self.endings.extend(other.endings);
        self.mutes.extend(other.mutes);
        self.drained.extend(other.drained);
        self.unevaluated.extend(other.unevaluated);
    }
}

/// An agent speaks for its own node alone.
fn claim(named: &mut String, reporter: &str) -> Checked {
    if named.is_empty() {
        reporter.clone_into(named);
    }
    if named == reporter { Ok(()) } else { Err(format!("{reporter:?} cannot speak for {:?}", clip(named, 64))) }
}
