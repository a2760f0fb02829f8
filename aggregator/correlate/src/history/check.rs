//! What a record must be to enter the store. Whatever passes here, ClickHouse accepts.

use std::time::Duration;

use faultline_proto::{
    Ending, Event, Fault, GpuSample, JobPresence, Kind, Mute, NodeState, Time, limits, parse::spell_pci, text::clip,
};
use prost::Message;
use xxhash_rust::xxh3::xxh3_128;

/// The last instant of 2105. The store's calendar ends soon after.
const LATEST_TIME: Time = Time::from_micros(4_291_747_200_000_000 - 1);
/// How far ahead imported history may be, which allows for a time zone mistaken for UTC.
const FURTHEST_AHEAD: Duration = Duration::from_secs(86_400);

pub type Checked = Result<(), String>;

pub fn name(what: &str, name: &str) -> Checked {
    if name.is_empty() {
        return Err(format!("it has no {what:?}"));
    }
    if name.len() > limits::NAME_BYTES {
        return Err(format!("its {what} {:?}... is over {} bytes", clip(name, 40), limits::NAME_BYTES));
    }
    Ok(())
}

fn time(time: Option<Time>) -> Checked {
    match time {
        None => Err(r#"it has no "time""#.to_owned()),
        Some(time) if time.micros() < 0 || time.micros() > LATEST_TIME.micros() => {
            Err(format!("its time {time} is not from 1970 to 2105"))
        }
        Some(_) => Ok(()),
    }
}

fn size(record: &impl Message) -> Checked {
    match record.encoded_len() {
        bytes if bytes > limits::RECORD_BYTES => {
            Err(format!("its {bytes} bytes are over the limit of {}", limits::RECORD_BYTES))
        }
        _ => Ok(()),
    }
}

/// A newer agent's kind becomes `other`, and is never dropped.
pub fn fault(fault: &mut Fault) -> Checked {
    time(fault.time)?;
    name("id", &fault.id)?;
    // An agent can read a fault in a shared log that names no node.
    if !fault.node.is_empty() || fault.reporter.is_empty() {
        name("node", &fault.node)?;
    }
    size(fault)?;
    match Kind::try_from(fault.kind) {
        Ok(Kind::Unspecified) => return Err(r#"it has no "kind""#.to_owned()),
        Ok(_) => {}
        Err(_) => fault.set_kind(Kind::Other),
    }
    // The alert rules must see what the store will give back.
    fault.time = Some(Time::from_micros(fault.at().micros()));
    fault.last_time =
        Some(Time::from_micros(fault.last_at().micros().clamp(fault.at().micros(), LATEST_TIME.micros())));
    fault.count = fault.count.max(1);
    fault.occurrences.iter_mut().map(|seen| &mut seen.pci).chain([&mut fault.pci]).for_each(spell_pci);
    Ok(())
}

pub fn state(state: &mut NodeState) -> Checked {
    name("node", &state.node)?;
    time(state.time)?;
    size(state)?;
    if state.labels.len() > limits::LABELS {
        return Err(format!("its {} labels are over the limit of {}", state.labels.len(), limits::LABELS));
    }
    for (key, value) in &state.labels {
        name("label key", key)?;
        if !value.is_empty() {
            name("label value", value)?;
        }
    }
    state.time = Some(Time::from_micros(state.at().micros()));
    let of_needs = state.needs.iter_mut().flat_map(|list| &mut list.open).map(|need| &mut need.pci);
    state.gpus.iter_mut().map(|gpu| &mut gpu.pci).chain(of_needs).for_each(spell_pci);
    Ok(())
}

pub fn sample(sample: &mut GpuSample) -> Checked {
    for reading in [&mut sample.temperature_celsius, &mut sample.power_watts, &mut sample.utilization_percent] {
        *reading = reading.filter(|value| value.is_finite());
    }
    spell_pci(&mut sample.pci);
    name("node", &sample.node)?;
    time(sample.time)?;
    size(sample)
}

pub fn presence(presence: &mut JobPresence) -> Checked {
    name("node", &presence.node)?;
    name("job id", presence.job.as_ref().map_or("", |job| &job.id))?;
    if let Some(job) = presence.job.as_ref().filter(|job| !job.cluster.is_empty()) {
        name("cluster", &job.cluster)?;
    }
    time(Some(presence.first_seen.ok_or(r#"it has no "first_seen""#)?))?;
    presence.last_seen = presence.last_seen.max(presence.first_seen);
    presence.processes.iter_mut().flat_map(|process| &mut process.pcis).for_each(spell_pci);
    size(presence)
}

/// One with no id gets one that depends only on what it says, so a line read twice is one ending.
pub fn ending(ending: &mut Ending) -> Checked {
    time(ending.time)?;
    ending.started.map_or(Ok(()), |started| time(Some(started)))?;
    if ending.id.is_empty() {
        ending.id = format!("{:032x}", xxh3_128(&ending.encode_to_vec()));
    }
    name("id", &ending.id)?;
    if ending.job.as_ref().is_none_or(|job| job.id.is_empty()) {
        return Err(r#"it has no "job id""#.to_owned());
    }
    ending.aliases.iter().try_for_each(|alias| name("alias", alias))?;
    size(ending)
}

fn mute(mute: &Mute) -> Checked {
    name("id", &mute.id)?;
    time(Some(mute.starts_at.ok_or(r#"it has no "starts_at""#)?))?;
    time(Some(mute.ends_at.ok_or(r#"it has no "ends_at""#)?))?;
    // With no label, it would hold back every alert.
    if !(1..=limits::LABELS).contains(&mute.labels.len()) {
        return Err(format!("a mute needs 1 to {} labels", limits::LABELS));
    }
    mute.labels.iter().try_for_each(|(key, value)| name("label key", key).and(name("label value", value)))?;
    size(mute)
}

/// History that is stored must have happened. A backtest's need not have.
pub fn is_past(event: &Event, now: Time) -> Checked {
    match event.at() {
        time if time > now + FURTHEST_AHEAD => Err(format!("its time {time} is in the future")),
        _ => Ok(()),
    }
}

pub fn event(event: &mut Event) -> Checked {
    match event {
        Event::Fault(record) => return fault(record),
        Event::Node(record) => return state(record),
        Event::Stay(record) => return presence(record),
        Event::Ending(record) => return ending(record),
        Event::Mute(record) => return mute(record),
        Event::Reading(record) | Event::HourlyReading(record) => return sample(record),
        Event::Import(record) => return size(record).and(time(record.time)),
        Event::Acknowledgement(record) => {
            return size(record).and(time(record.time)).and(name("alert_id", &record.alert_id));
        }
        Event::Silence(record) => size(record)?,
        Event::Maintenance(record) => size(record)?,
        Event::Retire(record) => size(record)?,
        Event::Clear(record) => {
            spell_pci(&mut record.pci);
            size(record)?;
        }
    }
    name("node", event.node())?;
    time(event.time())
}

#[cfg(test)]
mod tests {
    use faultline_proto::Job;

    use super::*;

    #[test]
    fn nanoseconds_that_carry_a_time_past_the_latest_are_refused() {
        let carried = prost_types::Timestamp { seconds: LATEST_TIME.seconds() - 1, nanos: 2_000_000_000 };
        let time = Time::decode(carried.encode_to_vec().as_slice()).ok();
        let sound = Fault { id: "f".into(), node: "n1".into(), kind: Kind::Thermal.into(), ..Default::default() };
        assert!(fault(&mut Fault { time, ..sound.clone() }).unwrap_err().contains("2105"));
        let mut lasting = Fault { time: Some(Time::from_seconds(1)), last_time: time, ..sound };
        assert_eq!((fault(&mut lasting), lasting.last_time), (Ok(()), Some(LATEST_TIME)));
    }

    #[test]
    fn a_clusters_name_is_bounded_as_it_is_kept_for_each_rank() {
        let job = Job { id: "7".into(), cluster: "c".repeat(limits::NAME_BYTES + 1), ..Default::default() };
        let mut stay = JobPresence {
            job: Some(job),
            node: "n1".into(),
            first_seen: Some(Time::from_seconds(1)),
            ..Default::default()
        };
        assert!(presence(&mut stay).unwrap_err().contains("cluster"));
    }
}
