//! Picks out the faults that are independent of each other, and notes who else was at risk of each.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use faultline_proto::{Kind, Time};
use serde::{Deserialize, Serialize};

use super::gaps::{Gap, Gaps};
use crate::{
    census::{Census, DRIVERS, MOST_ATTRIBUTES, MOST_GROUPS_AN_ATTRIBUTE, ModelId, NodeSet, Topic, ValueId},
    sighting::Sighting,
    span::days,
    time_series::TimeSeries,
    words::short,
};

const WORKLOAD_GAP: Duration = days(1);
const USER_GAP: Duration = days(1);
const FLEET_GAP: Duration = Duration::from_mins(2);
const RACK_GAP: Duration = Duration::from_hours(1);
/// How long after a user's episode on a value that user's episodes say nothing about that value, wherever they
/// fall. Otherwise a week's sweep on a canary is seven strikes. It depends only on the past, so it biases nothing.
const OWNER_GAP: Duration = days(7);
const REMEMBERED: Duration = days(400);
/// How far back a decision looks.
pub const RECENT: Duration = days(30);
/// For how many of a topic's latest episodes it is known just which nodes were at risk.
const PEERS_KEPT: usize = 1000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Episode {
    pub node: Arc<str>,
    pub model: ModelId,
    pub fault_id: Box<str>,
    pub rack: Option<Box<str>>,
    pub workload: Option<Box<str>>,
    /// The user or else the workload, for a fault that may be the job's.
    pub owner: Option<Box<str>>,
    pub fingerprint: Option<Box<str>>,
    /// For each attribute of the node, one for each value that it or a peer had. In the order of the values.
    pub shares: Box<[Share]>,
}

/// A value's part of the nodes that could have had an episode. There are many, so it is packed.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Share(u16, f32, bool, bool);

const _: () = assert!(MOST_ATTRIBUTES * MOST_GROUPS_AN_ATTRIBUTE <= u16::MAX as usize);

impl Share {
    pub fn value(self) -> ValueId {
        self.0.into()
    }

    /// That the episode would fall on this value, if the attribute made no difference.
    pub fn chance(self) -> f64 {
        self.1.into()
    }

    /// Whether it did.
    pub fn is_hit(self) -> bool {
        self.2
    }

    /// False within [`OWNER_GAP`].
    pub fn is_evidence(self) -> bool {
        self.3
    }
}

impl Episode {
    pub fn share(&self, value: ValueId) -> Option<Share> {
        Some(self.shares[self.shares.binary_search_by_key(&value, |share| share.value()).ok()?])
    }

    /// The value's share, if this episode says anything about it.
    pub fn evidence(&self, value: ValueId) -> Option<Share> {
        self.share(value).filter(|share| share.is_evidence())
    }

    pub fn is_on(&self, value: ValueId) -> bool {
        self.share(value).is_some_and(Share::is_hit)
    }

    /// The node's values.
    pub fn values(&self) -> impl Iterator<Item = ValueId> {
        self.shares.iter().filter(|share| share.is_hit()).map(|share| share.value())
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct OfTopic {
    episodes: TimeSeries<Episode>,
    peers: TimeSeries<NodeSet, PEERS_KEPT>,
    latest: Option<Time>,
    latest_unattributed: Option<Time>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Episodes {
    topics: BTreeMap<Topic, OfTopic>,
    /// Would-be episodes that name no workload. A crash loop that moves between nodes looks just like them.
    unattributed: TimeSeries<(ModelId, Box<[ValueId]>)>,
    gaps: Gaps,
}

impl Episodes {
    pub fn since(&self, topic: Topic, start: Time) -> impl Iterator<Item = (Time, &Episode)> {
        self.topics.get(&topic).into_iter().flat_map(move |of_topic| of_topic.episodes.since(start))
    }

    /// The recent episodes, each with the other nodes that could have had it.
    pub fn with_peers(&self, topic: Topic, start: Time) -> impl Iterator<Item = (Time, &Episode, &NodeSet)> {
        self.topics.get(&topic).into_iter().flat_map(move |OfTopic { episodes, peers, .. }| {
            let start = peers.since(start).next().map_or(start, |(first, _)| first);
            episodes.since(start).zip(peers.since(start)).map(|((time, episode), (_, peers))| (time, episode, peers))
        })
    }

    /// The topics that have had any.
    pub fn topics(&self) -> impl Iterator<Item = Topic> {
        self.topics.keys().copied()
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.topics().filter_map(Topic::kind)
    }

    /// Each once, under its own kind.
    pub fn of_every_kind(&self, start: Time) -> impl Iterator<Item = (Kind, &Episode)> {
        self.kinds().flat_map(move |kind| self.since(Topic::Kind(kind), start).map(move |(_, it)| (kind, it)))
    }

    pub fn unattributed_since(&self, start: Time) -> impl Iterator<Item = (ModelId, &[ValueId])> {
        self.unattributed.since(start).map(|(_, (model, values))| (*model, &**values))
    }

    /// Records the fault if it is an episode of the topic. The census must not have noted it yet.
    pub fn consider(&mut self, topic: Topic, seen: &Sighting, census: &Census) -> Option<&Episode> {
        let now = seen.time;
        let workload = seen.workload().filter(|_| seen.may_be_the_jobs());
        if let Some(workload) = workload {
            let is_repeat = self.gaps.is_running(topic, Gap::Workload(workload), now);
            self.gaps.restart(topic, Gap::Workload(workload), now, WORKLOAD_GAP);
            if is_repeat {
                return None;
            }
        }
        let model = census.members[seen.id].model.filter(|_| census.is_at_risk(seen.id, topic))?;
        let of_topic = self.topics.entry(topic).or_default();
        let is_too_soon = |latest: Option<Time>| latest.is_some_and(|latest| now < latest + FLEET_GAP);
        if seen.may_be_the_jobs() && workload.is_none() {
            if !is_too_soon(of_topic.latest_unattributed.replace(now)) {
                self.unattributed.forget_before(now - REMEMBERED);
                self.unattributed.push(now, (model, values_of(seen, model, census).into()));
            }
            return None;
        }
        let user = workload.and(seen.user());
        let gaps = [(user.map(Gap::User), USER_GAP), (seen.rack().map(Gap::Rack), RACK_GAP)];
        let gaps = || gaps.iter().filter_map(|&(gap, span)| Some((gap?, span)));
        if is_too_soon(of_topic.latest) || gaps().any(|(gap, _)| self.gaps.is_running(topic, gap, now)) {
            return None;
        }
        gaps().for_each(|(gap, span)| self.gaps.restart(topic, gap, now, span));

        let (owner, peers) = (user.or(workload), census.peers(seen.id, model, topic));
        let mut shares = shares(&values_of(seen, model, census), model, &peers, census);
        if let Some(owner) = owner {
            for share in &mut shares {
                let gap = Gap::OwnerOnValue(owner, share.value());
                share.3 = !self.gaps.is_running(topic, gap, now);
                if share.is_evidence() && share.is_hit() {
                    self.gaps.restart(topic, gap, now, OWNER_GAP);
                }
            }
        }
        let kept = |name: Option<&str>| name.map(|name| short(name).into());
        let episode = Episode {
            node: seen.node.name.clone(),
            model,
            fault_id: seen.fault.id.as_str().into(),
            rack: kept(seen.rack()),
            workload: kept(seen.workload()),
            owner: kept(owner),
            fingerprint: kept(seen.fingerprint()),
            shares: shares.into(),
        };
        of_topic.latest = Some(now);
        of_topic.peers.forget_before(now - RECENT);
        of_topic.peers.push(now, peers);
        of_topic.episodes.forget_before(now - REMEMBERED);
        of_topic.episodes.push(now, episode);
        of_topic.episodes.at(now).map(|(_, episode)| episode)
    }
}

/// The node's values, with the driver that the fault names.
fn values_of(seen: &Sighting, model: ModelId, census: &Census) -> Vec<ValueId> {
    let named = seen.driver_version().and_then(|it| census.find_value(DRIVERS, census.models[model].vendor, it));
    let held = census.members[seen.id].held().map(|held| held.value);
    let named = named.filter(|&driver| census.find_group(model, driver).is_some());
    held.filter_map(|value| if census.values[value].attribute == DRIVERS { named } else { Some(value) }).collect()
}

/// Divides a node and its peers among the values of each of its attributes. A peer that lacks one is left out of it.
fn shares(own: &[ValueId], model: ModelId, peers: &NodeSet, census: &Census) -> Vec<Share> {
    let mut shares = Vec::new();
    for &own in own {
        let first = shares.len();
        for group in census.groups_by(model, census.values[own].attribute).map(|group| &census.groups[group]) {
            let others =
                if group.installed > 0 { peers.intersection_count(&census.values[group.value].nodes) } else { 0 };
            if let nodes @ 1.. = others + usize::from(group.value == own) {
                shares.push(Share(group.value as u16, nodes as f32, group.value == own, true));
            }
        }
        let total: f32 = shares[first..].iter().map(|share| share.1).sum();
        shares[first..].iter_mut().for_each(|share| share.1 /= total);
    }
    shares.sort_unstable_by_key(|share| share.value());
    shares
}
