//! What each node is at the present moment of history.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use faultline_proto::{Event, NodeState, Source, Time};
use serde::{Deserialize, Serialize};

use crate::span::days;

/// A node's place in the fleet. Once a node is forgotten, another may take it.
pub type NodeId = usize;

/// No rule looks further back than this, so autoscaled nodes need not pile up.
const FORGOTTEN_AFTER: Duration = days(35);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Node {
    pub name: Arc<str>,
    /// Its latest state. A node known only from its faults has none.
    pub state: Option<Arc<NodeState>>,
    pub silent: bool,
    /// Retired, offline, or an ephemeral node that went quiet.
    pub gone: bool,
    pub maintenance_until: Option<Time>,
    gone_since: Option<Time>,
}

impl Node {
    /// Whether its time and its faults belong in statistics.
    pub fn is_in_service(&self) -> bool {
        !self.silent && !self.gone && self.maintenance_until.is_none()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Fleet {
    ids: Arc<HashMap<Arc<str>, NodeId>>,
    nodes: Vec<Node>,
    maintenance_ends: BTreeSet<(Time, NodeId)>,
    departures: BTreeSet<(Time, NodeId)>,
    vacant: Vec<NodeId>,
}

impl Fleet {
    pub fn id(&self, name: &str) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.id(name).map(|id| &self.nodes[id])
    }

    /// The node's latest state.
    pub fn state(&self, name: &str) -> Option<&NodeState> {
        self.node(name)?.state.as_deref()
    }

    /// The nodes by [`NodeId`], including those that are gone.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Takes the next event, and gives the node that it is about.
    pub fn observe(&mut self, event: &Event) -> Option<NodeId> {
        let id = match (self.id(event.node()), event) {
            (Some(id), _) => id,
            // A job can print any name, and that must not grow the fleet.
            (None, Event::Fault(fault)) if fault.source() == Source::Job => return None,
            (None, _) if event.node().is_empty() => return None,
            (None, _) => self.add(event.node()),
        };
        let node = &mut self.nodes[id];
        match event {
            Event::Node(state) => {
                (node.silent, node.gone) = (false, state.offline);
                node.state = Some(Arc::new(state.clone()));
            }
            Event::Silence(_) if node.state.as_ref().is_some_and(|state| state.ephemeral) => node.gone = true,
            Event::Silence(_) => node.silent = true,
            Event::Retire(_) => node.gone = true,
            Event::Maintenance(window) => {
                let until = window.until.filter(|&until| until > event.at());
                if let Some(earlier) = std::mem::replace(&mut node.maintenance_until, until) {
                    self.maintenance_ends.remove(&(earlier, id));
                }
                self.maintenance_ends.extend(until.map(|until| (until, id)));
            }
            _ => {}
        }
        if let Some(since) = node.gone_since.take_if(|_| !node.gone) {
            self.departures.remove(&(since, id));
        } else if node.gone && node.gone_since.is_none() {
            node.gone_since = Some(event.at());
            self.departures.insert((event.at(), id));
        }
        Some(id)
    }

    /// When the next maintenance window ends, and whose it is.
    pub fn next_maintenance_end(&self) -> Option<(Time, &str)> {
        self.maintenance_ends.first().map(|&(until, id)| (until, &*self.nodes[id].name))
    }

    /// Forgets one node that has long been gone, if there is any.
    pub fn forget_one(&mut self, now: Time) -> Option<NodeId> {
        self.departures.first().filter(|&&(since, _)| since + FORGOTTEN_AFTER <= now)?;
        let (_, id) = self.departures.pop_first()?;
        let node = &mut self.nodes[id];
        Arc::make_mut(&mut self.ids).remove(&node.name);
        if let Some(until) = node.maintenance_until.take() {
            self.maintenance_ends.remove(&(until, id));
        }
        node.state = None;
        self.vacant.push(id);
        Some(id)
    }

    fn add(&mut self, name: &str) -> NodeId {
        let id = self.vacant.pop().unwrap_or(self.nodes.len());
        let name = Arc::<str>::from(name);
        Arc::make_mut(&mut self.ids).insert(name.clone(), id);
        let node = Node { name, state: None, silent: false, gone: false, maintenance_until: None, gone_since: None };
        match self.nodes.get_mut(id) {
            Some(place) => *place = node,
            None => self.nodes.push(node),
        }
        id
    }
}
