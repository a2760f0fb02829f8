//! Keeps each Node's condition, taint or cordon in step with its fitness.

mod apply;
mod labels;
mod node;
mod plan;
mod roster;

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use faultline_proto::{ListFitnessRequest, NodeFitness};
use futures_util::{StreamExt, stream};
use kube::Api;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

pub use self::node::Hold;
use self::{
    node::Node,
    plan::{Change, Step},
    roster::Roster,
};
use crate::{Context, ROUND, mirror::Mirror, trouble::Trouble};

/// How long the aggregator may be away before no node is called fit any more.
const PATIENCE: Duration = Duration::from_secs(8);
/// So that marking a whole fleet does not delay the next unfit node.
const CHANGES_PER_ROUND: usize = 256;
const WRITES_AT_ONCE: usize = 16;

pub async fn run(context: &Context) {
    let mirror = Mirror::new();
    let (fleet, news) = watch::channel(None);
    let nodes = mirror.follow("nodes", Api::all(context.kubernetes.clone()), |node| Some(Node::of(node)));
    tokio::join!(nodes, ask(context, fleet), act(context, &mirror, news.clone()), tell(context, &mirror, news));
}

/// The aggregator's latest answer, or none if its latest was an error.
type Fleet = Option<std::sync::Arc<Vec<NodeFitness>>>;

async fn ask(context: &Context, fleet: watch::Sender<Fleet>) {
    let mut trouble = Trouble::new("learn the nodes' fitness");
    loop {
        let answer = context.ask(context.aggregator.query().list_fitness(ListFitnessRequest {})).await;
        fleet.send_replace(trouble.note(answer).map(|answer| answer.nodes.into()));
        sleep(ROUND).await;
    }
}

fn by_name(fleet: &[NodeFitness]) -> HashMap<&str, &NodeFitness> {
    fleet.iter().map(|it| (&*it.node, it)).collect()
}

fn listed(mirror: &Mirror<Node>) -> Option<Vec<Node>> {
    let nodes = mirror.lock();
    nodes.is_listed.then(|| nodes.in_namespace("").cloned().collect())
}

async fn tell(context: &Context, mirror: &Mirror<Node>, mut news: watch::Receiver<Fleet>) {
    let (mut roster, mut trouble) = (Roster::default(), Trouble::new("label or retire nodes"));
    while news.changed().await.is_ok() {
        let fleet = news.borrow_and_update().clone();
        let Some((fleet, nodes)) = fleet.zip(listed(mirror)) else { continue };
        roster.note_deleted(mirror.lock().deleted.drain(..).map(|(_, node)| node.name));
        trouble.note(roster.tell(context, &nodes, &by_name(&fleet)).await);
    }
}

async fn act(context: &Context, mirror: &Mirror<Node>, mut news: watch::Receiver<Fleet>) {
    let (mut heard, mut said, mut trouble) = (Instant::now(), HashSet::new(), Trouble::new("change a node"));
    // The watch lags behind this controller's own writes, which the cap must count.
    let mut written = HashMap::<String, Node>::new();
    loop {
        let has_news = tokio::time::timeout(2 * ROUND, news.changed()).await.is_ok();
        let fleet = news.borrow_and_update().clone().filter(|_| has_news);
        let Some(mut nodes) = listed(mirror) else { continue };
        let mut ahead = std::mem::take(&mut written);
        for node in &mut nodes {
            if let Some(newer) = ahead.remove(&node.uid).filter(|newer| newer.version > node.version) {
                node.clone_from(&newer);
                written.insert(newer.uid.clone(), newer);
            }
        }
        let mut changes = match fleet {
            Some(fleet) => {
                heard = Instant::now();
                plan::plan(&nodes, &by_name(&fleet), &context.settings)
            }
            None if heard.elapsed() > PATIENCE => plan::plan_without_aggregator(&nodes),
            None => continue,
        };
        drop_repeats(&mut changes, &mut said, context.settings.dry_run);
        if context.settings.dry_run {
            for Change { node, why, steps } in &changes {
                steps.iter().for_each(|step| crate::print(&apply::describe(step, node, why)));
            }
            continue;
        }
        changes.sort_by_key(|change| change.steps.iter().all(|step| matches!(step, Step::Mark(_))));
        let writes = stream::iter(changes.iter().take(CHANGES_PER_ROUND)).map(async |change| {
            let mut node = change.node.clone();
            (apply::apply(&context.kubernetes, change, &mut node).await, node)
        });
        for (result, node) in writes.buffer_unordered(WRITES_AT_ONCE).collect::<Vec<_>>().await {
            let is_conflict =
                |error: &anyhow::Error| matches!(error.downcast_ref(), Some(kube::Error::Api(it)) if it.is_conflict());
            if result.is_err() {
                said.remove(&(node.uid.clone(), String::new()));
            }
            if !result.as_ref().is_err_and(is_conflict) {
                trouble.note(result);
            }
            written.insert(node.uid.clone(), node);
        }
        for change in changes.iter().skip(CHANGES_PER_ROUND) {
            said.remove(&(change.node.uid.clone(), String::new()));
        }
    }
}

/// A step that changes nothing in the node is planned again in every round, and is worth saying once.
fn drop_repeats(changes: &mut Vec<Change<'_>>, said: &mut HashSet<(String, String)>, dry_run: bool) {
    let before = std::mem::take(said);
    changes.retain_mut(|Change { node, why, steps }| {
        steps.retain(|step| {
            let key = match step {
                _ if dry_run => (node.uid.clone(), apply::describe(step, node, why)),
                Step::LeaveIn(_) => (node.uid.clone(), String::new()),
                _ => return true,
            };
            let is_new = !before.contains(&key);
            said.insert(key);
            is_new
        });
        !steps.is_empty()
    });
}
