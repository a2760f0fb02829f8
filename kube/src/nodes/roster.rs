//! Tells the aggregator of the cluster's nodes: their labels, and which have been deleted.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use faultline_proto::{LabelNodesRequest, NodeFitness, NodeLabels, RetireNodesRequest};
use tokio::time::Instant;

use super::{labels::digest, node::Node};
use crate::Context;

const NODES_PER_CALL: usize = 200;
/// An agent sends its last reports after its Node has gone. One that goes on for this long has only left the cluster.
const LAST_REPORTS: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Roster {
    missing_since: HashMap<String, Instant>,
    /// The retirements that a dry run has told of.
    printed: HashSet<String>,
}

impl Roster {
    /// A node can go before it was ever labelled as this cluster's.
    pub fn note_deleted(&mut self, names: impl Iterator<Item = String>) {
        self.missing_since.extend(names.map(|name| (name, Instant::now())));
    }

    pub async fn tell(
        &mut self,
        context: &Context,
        nodes: &[Node],
        fleet: &HashMap<&str, &NodeFitness>,
    ) -> anyhow::Result<()> {
        let (deleted, mut news) = self.missing(&context.cluster, nodes, fleet);
        if context.settings.dry_run {
            let printed = std::mem::replace(&mut self.printed, deleted.iter().cloned().collect());
            for node in deleted.iter().filter(|node| !printed.contains(*node)) {
                crate::print(&format!("would retire {node}, whose Node was deleted"));
            }
            return Ok(());
        }
        for nodes in deleted.chunks(NODES_PER_CALL) {
            let request = RetireNodesRequest { nodes: nodes.into(), reason: "its Node was deleted".into() };
            context.ask(context.aggregator.admin().retire_nodes(request)).await?;
            tracing::info!("retired {}", nodes.join(", "));
        }
        news.extend(nodes.iter().filter_map(|node| {
            let (known, digest) = (fleet.get(&*node.name).filter(|it| !it.retired)?, digest(&node.labels));
            (known.cluster != context.cluster || known.labels_digest != digest).then(|| NodeLabels {
                node: node.name.clone(),
                cluster: context.cluster.clone(),
                labels: node.labels.clone(),
                digest,
            })
        }));
        for nodes in news.chunks(NODES_PER_CALL) {
            context.ask(context.aggregator.admin().label_nodes(LabelNodesRequest { nodes: nodes.into() })).await?;
        }
        Ok(())
    }

    /// Of the cluster's nodes that have no Node any more, those to retire and those that live on elsewhere.
    fn missing(
        &mut self,
        cluster: &str,
        nodes: &[Node],
        fleet: &HashMap<&str, &NodeFitness>,
    ) -> (Vec<String>, Vec<NodeLabels>) {
        let present: HashSet<&str> = nodes.iter().map(|node| &*node.name).collect();
        for ours in fleet.values().filter(|it| it.cluster == cluster && !it.retired && !present.contains(&*it.node)) {
            self.missing_since.entry(ours.node.clone()).or_insert_with(Instant::now);
        }
        let (mut deleted, mut left) = (Vec::new(), Vec::new());
        self.missing_since.retain(|name, since| {
            let (known, is_recent) = (fleet.get(&**name).filter(|it| !it.retired), since.elapsed() < LAST_REPORTS);
            match known.map(|it| &*it.cluster) {
                _ if present.contains(&**name) => return false,
                Some(its) if is_recent && (its == cluster || its.is_empty()) => deleted.push(name.clone()),
                Some(its) if its == cluster => left.push(NodeLabels { node: name.clone(), ..NodeLabels::default() }),
                _ => return is_recent,
            }
            true
        });
        (deleted, left)
    }
}
