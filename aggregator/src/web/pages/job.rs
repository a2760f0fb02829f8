//! `/jobs/ID`: how a job ended and why, and in what order its nodes failed.

use axum::extract::Path;
use faultline_proto::{Action, Blame, GetJobRequest, Job, JobGpus, JobVerdict, parse::fold_hosts};
use maud::{Markup, Render, html};

use crate::{
    service::Queries,
    web::{
        chart,
        layout::{Answer, page},
        links,
        params::Params,
        parts::{self, Tone, card, link, maybe},
        units, words,
    },
};

const MOST_FAULTS: usize = 50;
const NODES_OPEN: usize = 2;

pub async fn show(queries: Queries, Path(id): Path<String>, params: Params) -> Answer {
    let request =
        GetJobRequest { id: id.clone(), cluster: params.get("cluster").to_owned(), attempt: params.parse("attempt")? };
    let verdict = queries.get_job(request).await?.verdict.unwrap_or_default();
    let job = verdict.job.clone().unwrap_or_default();
    let tone = Tone::from(verdict.blame());
    let finding = match verdict.blame() {
        Blame::None => String::new(),
        Blame::Unknown | Blame::Unspecified => "cause unknown".to_owned(),
        blame => format!("{blame} fault"),
    };
    let title = html! {
        "Job " (id) (parts::outcome(verdict.outcome())) (parts::badge(tone, &finding))
        @if verdict.provisional { (parts::badge(Tone::Info, "provisional")) }
    };
    let under = html! {
        (words::dotted([job.name.as_str(), &job.user, if verdict.ended.is_some() { "Ended " } else { "" }])) (parts::ago(verdict.ended))
    };
    let suspects = fold_hosts(&verdict.suspect_nodes);
    let suspects = html! { @if !suspects.is_empty() { "Look at " (link(&links::with("/nodes", [("q", &*suspects)]), &suspects)) "." } };
    let action = if verdict.action() == Action::None { "" } else { words::action(verdict.action()) };
    let excerpt = verdict.first_cause.as_ref().map_or("", |cause| &cause.excerpt);
    let timeline = chart::job_timeline(&verdict);
    let body = html! {
        (parts::heading(title, under, elsewhere(&verdict, &job)))
        p.lead { (verdict.summary) }
        (parts::callout(tone, action, suspects))
        div.split {
            div.stack {
                @if !verdict.evidence.is_empty() { (card("Evidence", "", parts::sentences(&verdict.evidence))) }
                @if !excerpt.is_empty() { (card("First cause", "", parts::log("First cause", excerpt))) }
                @if !verdict.attempts.is_empty() { (card("Attempts", "Oldest first", parts::job_table(&verdict.attempts))) }
                @if !timeline.0.is_empty() { (card("Timeline across nodes", "", timeline)) }
                (faults(&params, &verdict, &job)?)
            }
            div.stack {
                (card("Verdict", "", findings(&verdict)))
                (card("Job", "", identity(&verdict, &job)))
                @if !verdict.gpus.is_empty() { (card("GPUs", "", gpus(&verdict.gpus))) }
            }
        }
    };
    page(&queries, &params, "/jobs", &format!("Job {id}"), body)
}

/// The jobs that have this id in other clusters.
fn elsewhere(verdict: &JobVerdict, job: &Job) -> Markup {
    let there = |cluster: &str| links::job(&Job { id: job.id.clone(), cluster: cluster.to_owned(), ..Job::default() });
    html! { @for cluster in &verdict.other_clusters { (parts::button(&there(cluster), &format!("This id in {cluster}"))) } }
}

fn faults(params: &Params, verdict: &JobVerdict, job: &Job) -> Result<Markup, tonic::Status> {
    let (shown, pager) = parts::paged(params, "page", &verdict.timeline, MOST_FAULTS)?;
    let (listed, all) = (verdict.timeline.len() as u64, verdict.timeline_count);
    let since = verdict.timeline.first().map(|first| first.at().to_string()).unwrap_or_default();
    let list = links::with("/faults", [("job", &*job.id), ("since", &since), ("view", "list")]);
    let aside = html! {
        @if all > listed { (words::count(listed)) " of " (words::count(all)) ". " (link(&list, "List the job's own")) } @else { "Oldest first" }
    };
    Ok(html! { @if !shown.is_empty() { (card("Faults", aside, html! { (parts::fault_table(shown)) (pager) })) } })
}

fn gpus(nodes: &[JobGpus]) -> Markup {
    let rows = |nodes: &[JobGpus]| {
        html! {
            ul.rows { @for it in nodes { li {
                div.line { (parts::node_link(&it.node)) span.muted { (words::dotted([&it.gpu_model, &it.driver_version])) } }
                div.line { @for gpu in &it.gpus { (parts::gpu_link(&gpu.pci, &gpu.uuid)) } }
            } } }
        }
    };
    let (first, rest) = nodes.split_at(nodes.len().min(NODES_OPEN));
    html! { (rows(first)) @if !rest.is_empty() { details { summary { (words::counted(rest.len(), "more node")) } (rows(rest)) } } }
}

fn findings(verdict: &JobVerdict) -> Markup {
    let cause = verdict.first_cause.clone().unwrap_or_default();
    let kind = verdict.first_cause.as_ref().map(|cause| words::kind(cause.kind())).unwrap_or_default();
    parts::facts([
        ("Outcome", words::label(verdict.outcome().name()).render()),
        ("Exit code", maybe(verdict.exit_code)),
        ("Signal", verdict.signal.render()),
        ("Blame", words::label(verdict.blame().name()).render()),
        ("Confidence", words::label(verdict.confidence().name()).render()),
        ("First cause", if cause.id.is_empty() { kind.render() } else { link(&links::fault(&cause.id), kind) }),
        ("Part", parts::mono(&cause.component)),
        ("Node", parts::node_link(&cause.node)),
        ("GPU", parts::gpu_link(&cause.pci, &cause.gpu_uuid)),
        ("Rank", maybe(cause.rank)),
        ("Failed after it", maybe((verdict.victim_count > 0).then(|| words::count(verdict.victim_count)))),
        ("Time", parts::when(verdict.time)),
        ("GPU-hours lost", maybe(verdict.gpu_hours_lost.map(|hours| format!("Up to {}", units::number(hours))))),
    ])
}

fn identity(verdict: &JobVerdict, job: &Job) -> Markup {
    let nodes = Vec::from_iter(verdict.nodes.iter().map(|stay| &stay.node));
    let facts = [
        ("Id", job.id.render()),
        ("Also known as", verdict.aliases.join(", ").render()),
        ("Name", job.name.render()),
        ("User", job.user.render()),
        ("Workload", job.workload.render()),
        ("Cluster", job.cluster.render()),
        ("Attempt", maybe(job.attempt)),
        ("GPUs", maybe(verdict.gpu_count)),
        ("Started", parts::when(verdict.started)),
        ("Ended", parts::when(verdict.ended)),
    ];
    let libraries = verdict.libraries.iter().map(|(name, version)| (name.as_str(), parts::mono(version)));
    html! { (parts::facts(facts.into_iter().chain(libraries))) @if !nodes.is_empty() { (parts::node_links(&nodes)) } }
}
