//! `/faults`: filters and text search, over groups or single faults.

use faultline_proto::{
    Blame, FaultFilter, FaultGroup, GroupFaultsRequest, Kind, ListFaultsRequest, Severity, Source,
    parse::{self, GpuName},
};
use maud::{Markup, Render, html};
use tonic::Status;

use crate::{
    service::Queries,
    web::{
        chart::{self, Buckets},
        layout::{Answer, page},
        links,
        params::Params,
        parts::{self, Pages, card, empty, link, mono},
        words,
    },
};

const DEFAULT_SPAN: &str = "7d";
const PAGE: u32 = 50;
const MOST_GROUPS: u32 = 1000;
/// Filters that other pages link with, and for which the form has no field.
const LINKED: [&str; 3] = ["fingerprint", "pci", "source"];

pub async fn show(queries: Queries, params: Params) -> Answer {
    let (filter, period) = (filter(&params)?, params.period(DEFAULT_SPAN)?);
    let buckets = Buckets::of(period);
    let view = params.or("view", if filter.fingerprint.is_empty() { "groups" } else { "list" });
    let results = async {
        if view == "list" { list(&queries, &params, &filter).await } else { groups(&queries, &params, &filter).await }
    };
    let (counts, results) = tokio::try_join!(queries.count_faults(buckets.request(filter.clone())), results)?;
    let total: u64 = counts.counts.iter().map(|count| count.faults).sum();
    let under = format!("{} since {}", words::counted(total, "fault"), words::full_time(period.since));
    let views = parts::tabs(&params, "view", view, &[("groups", "Grouped"), ("list", "One by one")]);
    let body = html! {
        (parts::heading("Faults", under, parts::periods(&params, DEFAULT_SPAN, &["1h", "24h", "7d", "30d", "365d"])))
        section.card { (form(&params)) (parts::chips(&params, &LINKED)) }
        @if let Some(results) = results {
            @if total > 0 { (card("Over time", buckets.legend(), chart::fault_counts(&counts.counts, buckets, &params))) }
            (card(if view == "list" { "Newest first" } else { "By fingerprint" }, views, results))
        } @else {
            section.card { (empty("No faults match", html! {
                "Try " (link(&params.changed(&[("since", "365d"), ("until", "")]), "the last year")) ", or " (link("/faults", "fewer filters"))
                ". A job's output is read only where an agent's " code { "--watch" } " names it, or under " code { "faultline run" } "."
            })) }
        }
    };
    page(&queries, &params, "/faults", "Faults", body)
}

pub(super) fn filter(params: &Params) -> Result<FaultFilter, Status> {
    let period = params.period(DEFAULT_SPAN)?;
    let GpuName { pci, board } = params.read("gpu", parse::gpu)?.unwrap_or_default();
    let address = params.read("pci", |text| parse::pci(text).ok_or("expected an address such as 0000:3b:00.0"))?;
    Ok(FaultFilter {
        since: Some(period.since),
        // A node whose clock runs ahead must not have its faults hidden.
        until: (!params.get("until").is_empty()).then_some(period.until),
        nodes: params.hosts("node")?,
        kinds: params.names::<Kind>("kind")?.into_iter().map(Into::into).collect(),
        driver_versions: params.list("driver"),
        job_id: params.get("job").to_owned(),
        users: params.list("user"),
        fingerprint: params.get("fingerprint").to_owned(),
        gpu_uuid: board,
        pci: address.unwrap_or(pci),
        least_severity: params.read("severity", parse::name::<Severity>)?.unwrap_or_default().into(),
        blame: params.read("blame", parse::name::<Blame>)?.unwrap_or_default().into(),
        text: params.get("q").to_owned(),
        source: params.read("source", parse::name::<Source>)?.unwrap_or_default().into(),
        ..FaultFilter::default()
    })
}

fn form(params: &Params) -> Markup {
    let mut kinds: Vec<_> = Kind::ALL.iter().map(|&kind| (kind.name(), words::kind(kind))).collect();
    kinds.sort_by_key(|(_, label)| label.to_lowercase());
    let severities = [("warning", "Warning or worse".to_owned()), ("critical", "Critical".to_owned())];
    html! {
        form.filters action="/faults" {
            (parts::text_field(params, "q", "Text", "Summary, code or excerpt"))
            (parts::select(params, "kind", "Kind", kinds))
            (parts::select(params, "severity", "Severity", severities))
            (parts::select(params, "blame", "Blame", Blame::ALL.iter().map(|blame| (blame.name(), words::label(blame.name())))))
            (parts::text_field(params, "node", "Node", "n[01-16]"))
            (parts::text_field(params, "gpu", "GPU", "Address, serial, UUID"))
            (parts::text_field(params, "driver", "Driver", "Any"))
            (parts::text_field(params, "job", "Job", "Any"))
            (parts::text_field(params, "user", "User", "Any"))
            (parts::period_fields(params, DEFAULT_SPAN))
            (parts::hidden(params, &LINKED))
            (parts::hidden(params, &["view"]))
            button { "Filter" }
        }
    }
}

async fn list(queries: &Queries, params: &Params, filter: &FaultFilter) -> Result<Option<Markup>, Status> {
    let pages = Pages::of(params);
    let request = ListFaultsRequest { filter: Some(filter.clone()), page_size: PAGE, page_token: pages.token() };
    let page = queries.list_faults(request).await?;
    Ok((!page.faults.is_empty())
        .then(|| html! { (parts::fault_table(&page.faults)) (pages.links(&page.next_page_token)) }))
}

async fn groups(queries: &Queries, params: &Params, filter: &FaultFilter) -> Result<Option<Markup>, Status> {
    // A group costs by its nodes, so only the pages so far are asked for, and one group to show that more follow.
    let pages = params.parse::<u32>("page")?.unwrap_or(1).clamp(1, MOST_GROUPS / PAGE);
    let request = GroupFaultsRequest { filter: Some(filter.clone()), limit: (pages * PAGE + 1).min(MOST_GROUPS) };
    let groups = queries.group_faults(request).await?.groups;
    let (shown, pager) = parts::paged(params, "page", &groups, PAGE as usize)?;
    let columns = [
        ("Crash", "grow"),
        ("Faults", "number"),
        ("Nodes", "number wide"),
        ("Drivers", "wider"),
        ("First seen", "wider"),
        ("Last seen", "wide"),
    ];
    Ok((!groups.is_empty()).then(|| {
        html! {
            (parts::table(columns, shown.iter().map(|group| group_row(params, group))))
            (pager)
            @if groups.len() == MOST_GROUPS as usize { p.muted { "These are the groups seen last. Narrow the filter to see others." } }
        }
    }))
}

fn group_row(params: &Params, group: &FaultGroup) -> [Markup; 6] {
    const MOST_VERSIONS: usize = 2;
    let versions = &group.driver_versions;
    [
        html! {
            div.line {
                a.title href=(links::fault(&group.latest_fault_id)) { (words::kind(group.kind())) }
                (parts::severity(group.severity()))
            }
            p.clamp { span.narrow { (parts::ago(group.last_seen)) } (group.summary) }
        },
        link(&params.changed(&[("fingerprint", &group.fingerprint), ("view", "list")]), words::count(group.faults)),
        words::count(group.nodes).render(),
        html! {
            @if versions.len() > MOST_VERSIONS { span title=(versions.join(", ")) { (versions.len()) " versions" } }
            @else { @for version in versions { div { (mono(version)) } } }
        },
        parts::ago(group.first_seen),
        parts::ago(group.last_seen),
    ]
}
