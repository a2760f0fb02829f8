//! Where records go once they are durable, whichever aggregator stored them.

use std::{collections::HashSet, sync::Arc, time::Duration};

use faultline_model::Trusted;
use faultline_proto::{Event, Fault, JobPresence, NodeState, Time};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::broadcast;

use super::{Batch, ranks::Ranks};
use crate::{
    evaluate::Evaluator,
    judge::Judge,
    roster::Roster,
    store::{PeerNews, PeerPosition, Store},
    troubles::Troubles,
};

/// How many commits a follower may fall behind.
const FOLLOW_BACKLOG: usize = 64;
const PEER_POLL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Fanout {
    pub(super) roster: Roster,
    pub(super) evaluator: Evaluator,
    judge: Judge,
    pub(super) troubles: Troubles,
    followers: broadcast::Sender<Arc<[Fault]>>,
    ranks: Arc<Mutex<Ranks>>,
}

impl Fanout {
    pub fn new(roster: Roster, evaluator: Evaluator, judge: Judge, troubles: Troubles) -> Self {
        Self {
            roster,
            evaluator,
            judge,
            troubles,
            followers: broadcast::channel(FOLLOW_BACKLOG).0,
            ranks: Arc::default(),
        }
    }

    /// The faults of each commit from now on.
    pub fn follow(&self) -> broadcast::Receiver<Arc<[Fault]>> {
        self.followers.subscribe()
    }

    pub(super) async fn announce(&self, mut batch: Batch) {
        self.judge.notice(&batch.faults, &batch.events, &batch.jobs, &batch.endings);
        if !batch.faults.is_empty() && self.followers.receiver_count() > 0 {
            self.followers.send(batch.faults.as_slice().into()).ok();
        }
        // Only now does it hold the changes that its heartbeats made.
        self.doubt(&mut batch);
        batch.events.extend(batch.faults.into_iter().map(Event::Fault));
        self.evaluator.observe(batch.events, batch.unevaluated).await;
        // An agent sends in order, so all that came before a state is here too.
        let states = batch.heartbeats.iter().map(|it| (it.state.node.as_str(), it.heard_at.min(it.state.at())));
        self.troubles.catch_up(states.chain(batch.drained.iter().map(|(node, time)| (node.as_str(), *time))));
    }

    /// Puts in doubt the nodes that the batch may condemn, until the rules have judged it.
    pub(super) fn doubt(&self, batch: &mut Batch) {
        let grave = batch.faults.iter().filter(|fault| fault.trust().may_condemn() && fault.action().is_for_the_node());
        // An agent that lists no needs still says what its GPUs ask for.
        let asks = |state: &NodeState| state.gpus.iter().any(|gpu| gpu.recovery_action().is_for_the_node());
        let asking = batch.events.iter().filter(|event| matches!(event, Event::Node(state) if asks(state)));
        let nodes = grave.map(|fault| fault.node.as_str()).chain(asking.map(Event::node));
        let nodes: HashSet<String> = nodes.map(str::to_owned).collect();
        if !nodes.is_empty() {
            batch.unevaluated.push(self.troubles.await_rules(nodes));
        }
    }

    /// Moves a shared log's faults to the node that they name, by host or by rank.
    pub(super) fn place_job_faults(&self, batch: &mut Batch) {
        let ranks = self.learn_ranks(&batch.jobs);
        for fault in batch.faults.iter_mut().filter(|fault| !fault.reporter.is_empty() && fault.node != fault.reporter)
        {
            if fault.node.is_empty() {
                fault.node = ranks.node_of(fault).unwrap_or_default().to_owned();
            }
            if !fault.node.is_empty() {
                self.roster.describe_host(fault);
            }
        }
    }

    fn learn_ranks(&self, jobs: &[JobPresence]) -> MutexGuard<'_, Ranks> {
        let (mut ranks, now) = (self.ranks.lock(), Time::now());
        jobs.iter().for_each(|presence| ranks.learn(presence, now));
        ranks
    }

    /// Follows what other aggregators write to the same ClickHouse.
    pub async fn follow_peers(self, store: Store, mut position: PeerPosition) {
        let mut is_failing = false;
        loop {
            tokio::time::sleep(PEER_POLL).await;
            let news = store.peer_news(&mut position).await;
            let was_failing = std::mem::replace(&mut is_failing, news.is_err());
            if is_failing {
                self.troubles.miss_reports(Time::now());
            }
            match news {
                Ok(PeerNews { faults, events, heartbeats, jobs }) => {
                    drop(self.learn_ranks(&jobs));
                    self.roster.update(&events, &heartbeats);
                    self.announce(Batch { faults, events, heartbeats, ..Default::default() }).await;
                }
                Err(error) if !was_failing => tracing::warn!("cannot see what other aggregators store: {error}"),
                Err(_) => {}
            }
        }
    }
}
