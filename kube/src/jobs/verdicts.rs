//! Puts each failed attempt's verdict on its workload, and keeps it current while the evidence comes in.

use std::{collections::HashMap, time::Duration};

use faultline_proto::{Ending, GetJobRequest, Outcome};
use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::ObjectReference;
use tokio::time::Instant;

use super::{attempts::attempt_of, join::Run, pod::Reference};
use crate::{Context, ROUND, events::Notice, trouble::Trouble};

/// How long after an attempt's end late reports can still change its Event.
pub const FOLLOWED: Duration = Duration::from_secs(900);
const ASKED_PER_ROUND: usize = 64;
const ASKED_AT_ONCE: usize = 4;

struct Pending {
    object: ObjectReference,
    request: GetJobRequest,
    posted: String,
    since: Instant,
    due: Instant,
}

/// By the id of the attempt's ending.
pub struct Verdicts(HashMap<String, Pending>, Trouble);

impl Verdicts {
    pub fn new() -> Self {
        Self(HashMap::new(), Trouble::new("post a job's verdict"))
    }

    pub fn expect(&mut self, namespace: &str, run: &Run<'_>, ending: &Ending) {
        let has_failed =
            [Outcome::Failed, Outcome::TimeLimit, Outcome::Preempted, Outcome::NodeFailure].contains(&ending.outcome());
        let Some((job, Reference { api_version, kind, name, uid })) =
            ending.job.as_ref().zip(subject(run)).filter(|_| has_failed)
        else {
            return;
        };
        let [api_version, kind, name, uid, namespace] = [api_version, kind, name, uid, namespace.into()].map(Some);
        let object = ObjectReference { api_version, kind, name, uid, namespace, ..Default::default() };
        let request = GetJobRequest { id: job.id.clone(), attempt: Some(attempt_of(ending)), ..Default::default() };
        let now = Instant::now();
        self.0.insert(ending.id.clone(), Pending { object, request, posted: String::new(), since: now, due: now });
    }

    pub async fn post(&mut self, context: &Context) {
        self.0.retain(|_, it| it.since.elapsed() < if it.posted.is_empty() { 4 * FOLLOWED } else { FOLLOWED });
        let mut due = Vec::from_iter(self.0.iter_mut().filter(|(_, it)| it.due <= Instant::now()));
        due.sort_by_key(|(_, it)| (!it.posted.is_empty(), it.due));
        let posts = stream::iter(due).take(ASKED_PER_ROUND).map(async |(id, pending)| {
            pending.due = Instant::now() + (pending.since.elapsed() / 8).clamp(ROUND / 2, 15 * ROUND);
            let answer = context.ask(context.aggregator.query().get_job(pending.request.clone())).await?;
            let message = answer.verdict.unwrap_or_default().summary;
            if message != pending.posted {
                let notice = Notice { reason: "JobVerdict", is_warning: true, message };
                notice.post(&context.kubernetes, &pending.object, id).await?;
                pending.posted = notice.message;
            }
            Ok(())
        });
        for result in posts.buffer_unordered(ASKED_AT_ONCE).collect::<Vec<_>>().await {
            self.1.note(result);
        }
    }
}

/// A gang has no object of its own, so its leader or first pod stands for it.
fn subject(run: &Run<'_>) -> Option<Reference> {
    if !run.top.uid.is_empty() {
        return Some(run.top.clone());
    }
    let pod = run.parts.iter().map(|part| part.pod).min_by_key(|pod| (pod.name != run.top.name, &pod.name))?;
    Some(Reference { api_version: "v1".into(), kind: "Pod".into(), name: pod.name.clone(), uid: pod.uid.clone() })
}
