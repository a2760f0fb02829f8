//! What a `FaultBurst` says.

use std::{collections::VecDeque, sync::Arc};

use faultline_proto::{Alert, Kind, Severity, text::counted};

use super::{
    Burst,
    window::{Arrival, JUST_UPGRADED},
};
use crate::{
    alerts::{LISTED, alert_id, name_nodes, new_alert},
    census::Census,
    words::{listed, percent, ranked, rounded, short, spoken},
};

const NAME: &str = "FaultBurst";
/// The traits whose values only `job_evidence` may give.
const OF_JOBS: [&str; 3] = ["workload", "job", "user"];

/// A routine burst and a warning are two alerts, so that the warning is announced afresh.
pub fn id(kind: Kind, severity: Severity) -> String {
    alert_id(NAME, &[("kind", kind.name()), ("severity", severity.name())])
}

fn share_of_fleet(version: &str, census: &Census) -> f64 {
    f64::from(census.serving_version(version)) / f64::from(census.in_service.max(1))
}

/// The version that all of these nodes run, if independent faults would seldom fall that way by chance.
pub fn outstanding_version(arrivals: &VecDeque<Arc<Arrival>>, census: &Census) -> Option<Arc<str>> {
    let version = arrivals.front()?.driver_version.as_ref()?;
    let causes = ranked(arrivals.iter().map(|arrival| arrival.cause)).len();
    let is_shared = arrivals.iter().all(|arrival| arrival.driver_version.as_ref() == Some(version));
    (is_shared && causes > 2 && share_of_fleet(version, census).powi(causes as i32) < 0.05).then(|| version.clone())
}

/// Something that most of a burst's nodes have in common, and how many of them.
struct Shared<'a> {
    what: &'a str,
    value: &'a str,
    nodes: usize,
}

pub fn alert(kind: Kind, burst: &Burst, census: &Census) -> Alert {
    let mut arrivals: Vec<&Arrival> = burst.members.values().map(Arc::as_ref).collect();
    arrivals.sort_by_key(|arrival| arrival.time);
    let total = arrivals.len();
    let of_all = |count: usize| if count == total { format!("all {total}") } else { format!("{count} of {total}") };
    let versions = ranked(arrivals.iter().filter_map(|arrival| arrival.driver_version.as_deref()));
    let shared = shared(&arrivals);
    let find = |what: &str| shared.iter().find(|shared| shared.what == what);
    let culprit = OF_JOBS.into_iter().find_map(find).filter(|_| burst.severity == Severity::Info);
    let named = burst.named.as_deref().and_then(|named| versions.iter().find(|(version, _)| *version == named));
    let named = named.filter(|&&(_, count)| 2 * count > total);
    let upgraded = ranked(arrivals.iter().filter_map(|arrival| arrival.upgrade()));

    let mut alert = new_alert(NAME, burst.severity, &[("kind", kind.name())]);
    alert.id = id(kind, burst.severity);
    alert.labels.extend(burst.named.iter().map(|version| ("driver_version".to_owned(), version.to_string())));
    let span = spoken(arrivals[total - 1].time.since(arrivals[0].time));
    let on_version = |&(version, count): &(&str, usize)| {
        let share = percent(share_of_fleet(version, census));
        format!("{} on driver {}, which {share} of the fleet runs", of_all(count), short(version))
    };
    let listing = format!("`faultline faults --kind {kind}` lists the faults.");
    let (clue, advice) = match (culprit, find("rack"), named) {
        (Some(Shared { what, nodes, .. }), ..) => (
            format!(", {} from one {what}", of_all(*nodes)),
            format!(
                "One job's crash explains this. `faultline job {}` says whether the code or a GPU was the cause.",
                // Any id but a scheduler's number is a name.
                find("job").map(|job| job.value).filter(|id| id.parse::<u64>().is_ok()).unwrap_or("ID")
            ),
        ),
        (_, Some(rack), _) if upgraded.is_empty() => (
            format!(", {} in rack {}", of_all(rack.nodes), short(rack.value)),
            format!("Check the power, cooling and network of rack {}.", short(rack.value)),
        ),
        (.., Some(named)) => (
            format!(", {}", on_version(named)),
            format!(
                "Pause any rollout of {}, and roll one of these nodes back to see whether it recovers.",
                short(named.0)
            ),
        ),
        _ => (
            match versions.as_slice() {
                [] => String::new(),
                [only] => format!(", {}", on_version(only)),
                several => format!(", across {} driver versions", several.len()),
            },
            "Look for what the nodes share: a recent change, a job, power, cooling or the network.".to_owned(),
        ),
    };
    alert.summary = format!("{kind} hit {total} nodes within {span}{clue}.");
    alert.advice = format!("{advice} {listing}");

    if !versions.is_empty() {
        let counts = versions.iter().map(|&(version, count)| {
            format!("{count} on {} ({} of the fleet)", short(version), percent(share_of_fleet(version, census)))
        });
        alert.evidence.push(format!("Nodes by driver version: {}.", listed(counts, 6)));
    }
    if let Some((version, count)) = upgraded.first() {
        let (version, within) = (short(version), spoken(JUST_UPGRADED));
        alert.evidence.push(format!("Upgraded to {version} within {within} before the fault: {}.", of_all(*count)));
    }
    if !shared.is_empty() {
        let traits = shared.iter().map(|it| match it.what {
            what if OF_JOBS.contains(&what) => format!("one {what} ({})", of_all(it.nodes)),
            what => format!("{what} {} ({})", short(it.value), of_all(it.nodes)),
        });
        alert.evidence.push(format!("They share {}.", listed(traits, 8)));
    }
    let of_jobs = OF_JOBS.into_iter().filter_map(find);
    alert.job_evidence.extend(of_jobs.map(|it| format!("The {} is {}.", it.what, short(it.value))));
    alert.evidence.push(format!(
        "This fleet of {} usually has about {} such faults a day, and {} nodes in 10 minutes make a burst.",
        counted(census.in_service, "node"),
        rounded(burst.daily_rate),
        burst.threshold,
    ));
    name_nodes(&mut alert, arrivals.iter().map(|arrival| &*arrival.node));
    alert.fault_ids = arrivals.iter().take(LISTED).map(|arrival| arrival.fault_id.to_string()).collect();
    alert
}

/// What at least three in four of the nodes have in common.
fn shared<'a>(arrivals: &[&'a Arrival]) -> Vec<Shared<'a>> {
    let traits = arrivals.iter().flat_map(|arrival| {
        let state = arrival.state.as_deref();
        let labels = state.into_iter().flat_map(|state| &state.labels);
        let others = [
            ("workload", arrival.workload.as_deref()),
            ("user", arrival.user.as_deref()),
            ("job", arrival.job_id.as_deref()),
            ("fingerprint", arrival.fingerprint.as_deref()),
            ("GPU model", state.map(|state| state.gpu_model.as_str())),
            ("kernel", state.map(|state| state.kernel_release.as_str())),
        ];
        let others = others.into_iter().filter_map(|(what, value)| Some((what, value?)));
        others.chain(labels.map(|(key, value)| (key.as_str(), value.as_str()))).filter(|(_, value)| !value.is_empty())
    });
    let common = ranked(traits).into_iter().take_while(|&(_, nodes)| 4 * nodes >= 3 * arrivals.len());
    let shared =
        |((what, value), nodes): ((&'a str, &'a str), usize)| Shared { what, value, nodes: nodes.min(arrivals.len()) };
    common.map(shared).collect()
}
