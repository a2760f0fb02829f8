//! Joins pods into jobs, tells the aggregator how each ended, and brings the verdicts back.

mod attempts;
mod join;
mod lives;
mod owner;
mod pod;
#[cfg(test)]
mod tests;
mod verdicts;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use faultline_proto::{Ending, ListEndingsRequest, RecordEndingsRequest, Time, text::counted};
use futures_util::future::join_all;
use kube::{Api, api::DynamicObject};
use tokio::time::{Instant, sleep};

use self::{
    attempts::{Endings, Teller},
    join::{Owners, Run},
    owner::Owner,
    pod::Pod,
    verdicts::Verdicts,
};
use crate::{Context, ROUND, mirror::Mirror, trouble::Trouble};

/// How long a new pod waits for its owner to arrive by another watch.
const OWNER_WAIT: Duration = Duration::from_secs(6);
/// How long what was deleted is remembered: a job's pods outlast it by their grace period.
const REMEMBERED: Duration = Duration::from_secs(120);
const LIST_WAIT: Duration = Duration::from_secs(60);
const PER_CALL: usize = 200;

pub async fn run(context: &Context) {
    if context.settings.dry_run {
        return;
    }
    let client = || context.kubernetes.clone();
    let (pods, owners) = (Mirror::new(), Vec::from_iter(owner::resources().map(|it| (it, Mirror::new()))));
    let watches = owners.iter().map(async |(resource, mirror)| {
        let (what, api) = (format!("{}.{}", resource.plural, resource.group), Api::all_with(client(), resource));
        mirror.follow(&what, api, |object: &DynamicObject| Owner::of(resource, object)).await;
    });
    let mirrors = Mirrors { pods: &pods, owners: owners.iter().map(|(_, mirror)| mirror).collect() };
    tokio::join!(pods.follow("pods", Api::all(client()), Pod::of), join_all(watches), work(context, mirrors));
}

struct Mirrors<'a> {
    pods: &'a Mirror<Pod>,
    owners: Vec<&'a Mirror<Owner>>,
}

/// What is known of one namespace beside what it holds now.
#[derive(Default)]
struct Namespace {
    needs_a_look: bool,
    deleted_pods: Vec<Pod>,
    deleted_owners: Vec<Owner>,
    deleted_at: HashMap<String, Time>,
    /// What the aggregator has, by the job's name.
    stored: HashMap<String, Endings>,
    /// Jobs that were running when this controller began, and may have gone since.
    unaccounted: BTreeSet<String>,
}

async fn work(context: &Context, mirrors: Mirrors<'_>) {
    let (reporter, mut trouble) = (format!("kubernetes/{}", context.cluster), Trouble::new("report jobs"));
    let (mut namespaces, mut verdicts) = (BTreeMap::<String, Namespace>::new(), Verdicts::new());
    let running = loop {
        let request = ListEndingsRequest { reporter: reporter.clone(), job_ids: Vec::new() };
        match trouble.note(context.ask(context.aggregator.query().list_endings(request)).await) {
            Some(answer) => break answer.endings,
            None => sleep(ROUND).await,
        }
    };
    for (namespace, name) in running.iter().filter_map(|ending| ending.job.as_ref()?.id.split_once('/')) {
        let namespace = namespaces.entry(namespace.into()).or_default();
        namespace.needs_a_look = true;
        namespace.unaccounted.insert(name.into());
    }
    // One operator's broken API must not hide every other's jobs.
    let began = Instant::now();
    let has_owners = || mirrors.owners.iter().all(|mirror| mirror.lock().is_listed) || began.elapsed() > LIST_WAIT;
    while !mirrors.pods.lock().is_listed || !has_owners() {
        sleep(ROUND / 10).await;
    }
    loop {
        mirrors.take_news(&mut namespaces);
        for (name, namespace) in namespaces.iter_mut().filter(|(_, it)| it.needs_a_look) {
            if trouble.note(namespace.look(name, context, &reporter, &mirrors, &mut verdicts).await).is_none() {
                break;
            }
        }
        namespaces.retain(|_, it| it.needs_a_look || !it.stored.is_empty());
        verdicts.post(context).await;
        sleep(ROUND / 2).await;
    }
}

impl Mirrors<'_> {
    fn take_news(&self, namespaces: &mut BTreeMap<String, Namespace>) {
        let now = Time::now();
        let mut pods = self.pods.lock();
        let mut changed = std::mem::take(&mut pods.changed);
        for (name, pod) in pods.deleted.drain(..) {
            let namespace = namespaces.entry(name).or_default();
            namespace.deleted_at.insert(pod.uid.clone(), now);
            namespace.deleted_pods.push(pod);
        }
        for mut owners in self.owners.iter().map(|mirror| mirror.lock()) {
            changed.append(&mut owners.changed);
            for (name, owner) in owners.deleted.drain(..) {
                let namespace = namespaces.entry(name).or_default();
                namespace.deleted_at.insert(owner.this.uid.clone(), now);
                namespace.deleted_owners.push(owner);
            }
        }
        changed.into_iter().for_each(|name| namespaces.entry(name).or_default().needs_a_look = true);
    }
}

impl Namespace {
    /// On an error nothing is forgotten, so the next look sends the same again.
    async fn look(
        &mut self,
        name: &str,
        context: &Context,
        reporter: &str,
        mirrors: &Mirrors<'_>,
        verdicts: &mut Verdicts,
    ) -> anyhow::Result<()> {
        let now = Time::now();
        let (mut pods, mut owners) = (self.deleted_pods.clone(), self.deleted_owners.clone());
        pods.extend(mirrors.pods.lock().in_namespace(name).cloned());
        mirrors.owners.iter().for_each(|mirror| owners.extend(mirror.lock().in_namespace(name).cloned()));
        let owners = Owners::from_iter(owners.iter().map(|owner| (&*owner.this.uid, owner)));
        let (waiting, pods): (Vec<&Pod>, _) = pods.iter().partition(|pod| {
            now.since(pod.created).max(pod.created.since(now)) < OWNER_WAIT && join::lacks_an_owner(pod, &owners)
        });
        let runs = join::join(&pods, &owners);
        let mut jobs = BTreeMap::<String, Vec<&Run<'_>>>::new();
        for run in runs.iter().filter(|run| is_worth_telling(run)) {
            jobs.entry(run.top.name.clone()).or_default().push(run);
        }
        jobs.values_mut().for_each(|runs| runs.sort_by_key(|run| run.parts.iter().map(|it| it.pod.created).min()));
        let gone = self.unaccounted.iter().chain(self.stored.keys());
        gone.for_each(|job| _ = jobs.entry(job.clone()).or_default());

        let new = Vec::from_iter(jobs.keys().filter(|job| !self.stored.contains_key(*job)).cloned());
        self.recall(name, context, reporter, &new).await?;
        let teller = Teller { namespace: name, reporter, now, deleted: &self.deleted_at };
        let mut news = Vec::new();
        for (job, runs) in &jobs {
            let stored = &self.stored[job];
            let mut endings = stored.clone();
            teller.revise(&mut endings, runs);
            for mut ending in endings.into_values() {
                let is_news = stored.get(&ending.id) != Some(&ending);
                // The last leader may have stopped between an ending and its Event.
                let may_lack_event = new.binary_search(job).is_ok() && ending.time > Some(now - verdicts::FOLLOWED);
                let run = runs.iter().find(|run| ending.id.starts_with(&attempts::prefix(reporter, name, run)));
                if let Some(run) = run.filter(|_| is_news || may_lack_event) {
                    verdicts.expect(name, run, &ending);
                }
                if is_news {
                    ending.revision = now.micros().unsigned_abs().max(ending.revision + 1);
                    news.push((job, ending));
                }
            }
        }
        // An attempt's outcome goes last, so that it is never judged without its pods.
        news.sort_by_key(|(_, ending)| ending.members.is_empty());
        for news in news.chunks(PER_CALL) {
            let endings = news.iter().map(|(_, ending)| ending.clone()).collect();
            let answer =
                context.ask(context.aggregator.admin().record_endings(RecordEndingsRequest { endings })).await?;
            if let Some(first) = answer.refusals.first() {
                tracing::warn!("the aggregator refused {}; {first}", counted(answer.refusals.len(), "ending"));
            }
            for (job, ending) in news {
                self.stored.entry((*job).clone()).or_default().insert(ending.id.clone(), ending.clone());
            }
        }

        self.stored.retain(|job, _| !jobs[job].is_empty());
        self.unaccounted.clear();
        self.deleted_at.retain(|_, time| now.since(*time) < REMEMBERED);
        self.deleted_pods.retain(|pod| waiting.iter().any(|it| it.uid == pod.uid));
        self.deleted_owners.retain(|owner| self.deleted_at.contains_key(&owner.this.uid));
        self.needs_a_look = !waiting.is_empty();
        Ok(())
    }

    /// Fetches what was told of these jobs before, perhaps by another leader.
    async fn recall(&mut self, name: &str, context: &Context, reporter: &str, jobs: &[String]) -> anyhow::Result<()> {
        for jobs in jobs.chunks(PER_CALL) {
            let job_ids = jobs.iter().map(|job| format!("{name}/{job}")).collect();
            let request = ListEndingsRequest { reporter: reporter.into(), job_ids };
            let answer = context.ask(context.aggregator.query().list_endings(request)).await?;
            self.stored.extend(jobs.iter().map(|job| (job.clone(), Endings::new())));
            let job_of = |ending: &Ending| ending.job.as_ref().map(|job| job.name.clone()).unwrap_or_default();
            for ending in answer.endings.into_iter().map(|ending| Ending { by: String::new(), ..ending }) {
                self.stored.entry(job_of(&ending)).and_modify(|it| drop(it.insert(ending.id.clone(), ending)));
            }
        }
        Ok(())
    }
}

/// A database's pod is no job.
fn is_worth_telling(run: &Run<'_>) -> bool {
    run.top.kind != "Pod"
        || run.parts.iter().any(|it| it.pod.gpu_count != Some(0) || !it.pod.is_service || it.pod.owner.is_none())
}
