//! Nodes and GPUs that keep failing, whatever runs on them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use faultline_model::KindExt;
use faultline_proto::{Alert, Blame, Clearance, Fault, Kind, NodeState, Severity, Time, text::counted};
use serde::{Deserialize, Serialize};
use statrs::distribution::{DiscreteCDF, Poisson};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    covers, is_replaced, still_holds, uuid_of,
    wording::{clear_command, gpu_name, sentence},
};
use crate::{
    alerts::{Alerts, new_alert},
    conviction::Convictions,
    fleet::{Fleet, Node, NodeId},
};

const NAME: &str = "RepeatOffender";
const WINDOW_DAYS: u64 = 14;
const WINDOW: Duration = Duration::from_secs(WINDOW_DAYS * 24 * 3600);
const LEAST_STRIKES: usize = 3;
const MOST_STRIKES: usize = 50;
/// How many ordinary nodes of the whole fleet may reach the threshold by chance.
const CHANCE_OFFENDERS: f64 = 0.1;
const MOST_WORKLOADS: usize = 20_000;

/// One incident that counts against a node.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Strike {
    incident: u32,
    time: Time,
    kind: Kind,
    pci: String,
    uuid: String,
    fault_id: String,
    /// Hashes, so that no name which a user chose can reach an alert.
    workload: Option<u64>,
    user: Option<u64>,
    /// No job can cause it.
    is_hardware: bool,
    /// Its GPU has left the node, and takes the strike along if it turns up elsewhere.
    is_absent: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Record {
    strikes: Arc<Vec<Strike>>,
    /// The label `pci` of the open alert, which is empty if that is about the whole node.
    open: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Offenders {
    records: HashMap<Arc<str>, Record>,
    total_strikes: usize,
    expiries: BTreeSet<(Time, Arc<str>)>,
    /// By UUID, the node whose record holds a GPU's strikes.
    homes: HashMap<Arc<str>, Arc<str>>,
    /// When each workload last had each kind of fault, and on which node if it was always the same.
    workloads: HashMap<(u64, Kind), (Time, Option<NodeId>)>,
    convictions: Convictions,
}

impl Offenders {
    pub fn observe_fault(&mut self, fault: &Fault, incident: u32, fleet: &Fleet, alerts: &mut Alerts) {
        if !could_be_the_nodes(fault) || !fleet.node(&fault.node).is_some_and(Node::is_in_service) {
            return;
        }
        let hash = |name: &String| (!name.is_empty()).then(|| xxh3_64(name.as_bytes()));
        let (workload, user) = fault.job.as_ref().map_or((None, None), |job| (hash(&job.workload), hash(&job.user)));
        let (now, kind, is_hardware) = (alerts.now(), fault.kind(), fault.blame() == Blame::Hardware);
        match workload {
            Some(workload) if !is_hardware && self.sight((workload, kind), fleet.id(&fault.node), now) => return,
            None if kind.info().is_usually_the_jobs() && !is_hardware => return,
            _ => {}
        }
        let earlier = self.records.get(fault.node.as_str()).map_or(&[][..], |record| &record.strikes);
        let is_familiar = earlier.iter().any(|old| old.workload == workload);
        let is_new = earlier.iter().all(|old| old.incident != incident);
        let counts = is_new && (is_hardware || workload.is_none() || !is_familiar);
        if counts && !is_put_down_to_a_version(kind, fleet.state(&fault.node), &self.convictions) {
            let (pci, fault_id) = (fault.pci.clone(), fault.id.clone());
            let uuid = uuid_of(fault, fleet.state(&fault.node)).to_owned();
            let strike = Strike {
                incident,
                time: now,
                kind,
                pci,
                uuid,
                fault_id,
                workload,
                user,
                is_hardware,
                is_absent: false,
            };
            self.add(&fault.node, vec![strike], fleet, alerts);
        }
    }

    /// Notes where a workload failed, and says whether it does so on other nodes too.
    fn sight(&mut self, key: (u64, Kind), node: Option<NodeId>, now: Time) -> bool {
        if self.workloads.len() >= MOST_WORKLOADS {
            let mut times: Vec<Time> = self.workloads.values().map(|&(time, _)| time).collect();
            let median = *times.select_nth_unstable(MOST_WORKLOADS / 2).1;
            self.workloads.retain(|_, (time, _)| *time > median);
        }
        let (last, home) = self.workloads.entry(key).or_insert((now, node));
        *home = if now.since(*last) > WINDOW || *home == node { node } else { None };
        *last = now;
        home.is_none()
    }

    fn add(&mut self, node: &str, strikes: Vec<Strike>, fleet: &Fleet, alerts: &mut Alerts) {
        let name: Arc<str> = node.into();
        for strike in &strikes {
            self.expiries.insert((strike.time + WINDOW, name.clone()));
            if !strike.uuid.is_empty() {
                self.homes.insert(strike.uuid.as_str().into(), name.clone());
            }
        }
        self.total_strikes += strikes.len();
        let all = Arc::make_mut(&mut self.records.entry(name).or_default().strikes);
        all.extend(strikes);
        all.sort_by_key(|strike| strike.time);
        if let Some(excess) = all.len().checked_sub(MOST_STRIKES + 1).map(|index| all[index].time) {
            self.remove(node, |strike| strike.time <= excess);
        }
        self.judge(node, true, fleet, alerts);
    }

    fn remove(&mut self, node: &str, is_chosen: impl Fn(&Strike) -> bool) -> Vec<Strike> {
        let Some(record) = self.records.get_mut(node) else { return Vec::new() };
        let removed: Vec<Strike> =
            Arc::make_mut(&mut record.strikes).extract_if(.., |strike| is_chosen(strike)).collect();
        self.total_strikes -= removed.len();
        for uuid in removed.iter().map(|strike| strike.uuid.as_str()) {
            let is_home = self.homes.get(uuid).is_some_and(|home| **home == *node);
            if is_home && record.strikes.iter().all(|strike| strike.uuid != uuid) {
                self.homes.remove(uuid);
            }
        }
        removed
    }

    /// Opens, updates or resolves a node's alert. Only a new strike may open one.
    fn judge(&mut self, node: &str, may_open: bool, fleet: &Fleet, alerts: &mut Alerts) {
        let Some(record) = self.records.get(node) else { return };
        let has_own_bug = |strike: &Strike| {
            let sighting = strike.workload.and_then(|workload| self.workloads.get(&(workload, strike.kind)));
            !strike.is_hardware && sighting.is_some_and(|(_, home)| home.is_none())
        };
        let mut strikes: Vec<&Strike> = record.strikes.iter().filter(|s| !s.is_absent && !has_own_bug(s)).collect();
        let others = fleet.nodes().len().saturating_sub(1);
        let usual = (self.total_strikes - record.strikes.len()) as f64 / others.max(1) as f64;
        let subject = record.open.clone().or_else(|| may_open.then(|| subject(&strikes, usual, others + 1)).flatten());
        let open = subject.filter(|pci| {
            strikes.retain(|strike| pci.is_empty() || strike.pci == *pci);
            strikes.len() >= LEAST_STRIKES - 1
        });
        let is_empty = record.strikes.is_empty();
        match open {
            Some(pci) => {
                alerts.fire(alert(node, &pci, &strikes, (others > 0).then_some(usual), fleet.state(node)));
                if let Some(record) = self.records.get_mut(node) {
                    record.open = Some(pci);
                }
            }
            None => self.close(node, alerts),
        }
        if is_empty {
            self.records.remove(node);
        }
    }

    pub fn close(&mut self, node: &str, alerts: &mut Alerts) {
        if let Some(pci) = self.records.get_mut(node).and_then(|record| record.open.take()) {
            alerts.resolve(&bare_alert(node, &pci).id);
        }
    }

    pub fn observe_state(&mut self, state: &NodeState, fleet: &Fleet, alerts: &mut Alerts) {
        let has_left = |strike: &Strike| !strike.is_absent && is_replaced(state, &strike.pci, &strike.uuid);
        let record = self.records.get_mut(state.node.as_str());
        if let Some(record) = record.filter(|record| record.strikes.iter().any(has_left)) {
            Arc::make_mut(&mut record.strikes).iter_mut().for_each(|strike| strike.is_absent |= has_left(strike));
            self.judge(&state.node, false, fleet, alerts);
        }
        for gpu in &state.gpus {
            let Some(home) = self.homes.get(gpu.uuid.as_str()).cloned() else { continue };
            let is_its = |strike: &Strike| strike.uuid == gpu.uuid;
            let has_moved = if *home == *state.node {
                let is_misplaced = |strike: &Strike| is_its(strike) && (strike.is_absent || strike.pci != gpu.pci);
                self.records.get(&home).is_some_and(|record| record.strikes.iter().any(is_misplaced))
            } else {
                !still_holds(fleet, &home, &gpu.uuid)
            };
            if has_moved {
                let strikes = self.remove(&home, is_its).into_iter();
                let moved = strikes.map(|strike| Strike { pci: gpu.pci.clone(), is_absent: false, ..strike }).collect();
                self.judge(&home, false, fleet, alerts);
                self.add(&state.node, moved, fleet, alerts);
            }
        }
    }

    pub fn clear(&mut self, clearance: &Clearance, fleet: &Fleet, alerts: &mut Alerts) {
        self.remove(&clearance.node, |strike| !strike.is_absent && covers(clearance, &strike.pci, &strike.uuid));
        self.judge(&clearance.node, false, fleet, alerts);
    }

    /// Takes back the strikes that a version turns out to be behind.
    pub fn observe_convictions(&mut self, convictions: &Convictions, fleet: &Fleet, alerts: &mut Alerts) {
        self.convictions = convictions.clone();
        for node in BTreeSet::from_iter(self.records.keys().cloned()) {
            let is_explained = |strike: &Strike| is_put_down_to_a_version(strike.kind, fleet.state(&node), convictions);
            if !self.remove(&node, is_explained).is_empty() {
                self.judge(&node, false, fleet, alerts);
            }
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.expiries.first().map(|(time, _)| *time)
    }

    pub fn wake(&mut self, fleet: &Fleet, alerts: &mut Alerts) {
        let Some((due, node)) = self.expiries.pop_first() else { return };
        self.remove(&node, |strike| strike.time + WINDOW <= due);
        self.judge(&node, false, fleet, alerts);
    }
}

/// One alert about a bad version must not become one about each node that has it.
fn is_put_down_to_a_version(kind: Kind, state: Option<&NodeState>, convictions: &Convictions) -> bool {
    state.and_then(|state| convictions.on_node(state, kind)).is_some_and(|conviction| conviction.is_firing)
}

fn could_be_the_nodes(fault: &Fault) -> bool {
    let is_never = matches!(
        fault.kind(),
        Kind::DeviceAssert
            | Kind::OutOfMemory
            | Kind::NoBinaryForGpu
            | Kind::CollectiveTimeout
            | Kind::CollectiveError
            | Kind::DriverMismatch
    );
    !is_never && fault.severity() >= Severity::Warning && fault.blame() != Blame::Environment
}

/// The address of the GPU that fails too often, or an empty one if it is the node as a whole.
fn subject(strikes: &[&Strike], usual: f64, nodes: usize) -> Option<String> {
    let is_telling = |strikes: &[&Strike]| {
        let chance = || Poisson::new(usual).map_or(0.0, |counts| counts.sf(strikes.len() as u64 - 1));
        // One user's experiments have many names, and the same bug.
        let is_one_user = || {
            strikes.iter().all(|s| s.kind.info().is_usually_the_jobs() && s.user.is_some() && s.user == strikes[0].user)
        };
        strikes.len() >= LEAST_STRIKES && !is_one_user() && chance() * nodes as f64 <= CHANCE_OFFENDERS
    };
    let pci = &strikes.last()?.pci;
    let on_gpu: Vec<&Strike> = strikes.iter().copied().filter(|strike| strike.pci == *pci).collect();
    if is_telling(&on_gpu) { Some(pci.clone()) } else { is_telling(strikes).then(String::new) }
}

fn bare_alert(node: &str, pci: &str) -> Alert {
    new_alert(NAME, Severity::Warning, &[("node", node), ("pci", pci)])
}

fn alert(node: &str, pci: &str, strikes: &[&Strike], usual: Option<f64>, state: Option<&NodeState>) -> Alert {
    let name = if pci.is_empty() { format!("node {node}") } else { gpu_name(node, pci, state) };
    let workloads = strikes.iter().filter_map(|strike| strike.workload).collect::<BTreeSet<_>>().len();
    let under = if workloads > 1 { format!(", under {workloads} different workloads") } else { String::new() };
    let mut kinds = BTreeMap::<Kind, usize>::new();
    strikes.iter().for_each(|strike| *kinds.entry(strike.kind).or_default() += 1);
    let kinds: Vec<String> = kinds.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    let mut evidence = vec![format!("Its separate incidents: {}.", kinds.join(", "))];
    evidence.extend(usual.map(|usual| format!("The fleet's other nodes average {usual:.2} in the same time.")));
    if strikes.iter().any(|strike| !strike.is_hardware && strike.workload.is_some()) {
        evidence.push("Workloads that fail in the same way on other nodes are not counted.".into());
    }
    Alert {
        summary: sentence(&format!(
            "{name} has failed {} in {WINDOW_DAYS} days{under}",
            counted(strikes.len(), "time")
        )),
        evidence,
        advice: format!(
            "Drain {node} and run the vendor's diagnostics. Replace what fails them, or run {} if all is well.",
            clear_command(node, pci)
        ),
        nodes: vec![node.to_owned()],
        fault_ids: strikes.iter().rev().map(|strike| strike.fault_id.clone()).collect(),
        ..bare_alert(node, pci)
    }
}
