//! A period's interruptions against the GPU-hours in which they happened, and what failed jobs cost.

use std::{collections::BTreeMap, time::Duration};

use faultline_correlate::{InService, rate_per_thousand};
use faultline_proto::{GetReportRequest, GetReportResponse, InterruptionRate, Time};
use tonic::Status;

use super::size;
use crate::{App, store::InterruptionCount};

const WEEK: Duration = Duration::from_secs(7 * 86_400);
/// How long it waits for what has just been stored to be counted.
const PATIENCE: Duration = Duration::from_secs(3);
const LEAST_FAILURES_OF_A_LOOP: u64 = 3;
/// More than there are blames or kinds.
const ALL_CAUSES: usize = 100;

pub async fn get_report(app: &App, request: GetReportRequest) -> Result<GetReportResponse, Status> {
    let worst = size("worst_nodes", request.worst_nodes, 10, 1000)?;
    // GPU-hours that have yet to pass would dilute every rate.
    let until = request.until.map_or_else(Time::now, |until| until.min(Time::now()));
    let since = request.since.unwrap_or(until - WEEK);
    if since >= until {
        return Err(Status::invalid_argument("the period must start before it ends, and before now"));
    }
    let periods @ [period, earlier] = [(since, until), (since - until.since(since), since)];
    let is_current = async {
        app.evaluator.settle().await;
        app.judge.catch_up(PATIENCE).await
    };
    let catching_up = app.judge.is_behind() || !tokio::time::timeout(PATIENCE, is_current).await.unwrap_or_default();
    let [service, earlier_service] =
        app.evaluator.read(move |engine| periods.map(|(since, until)| engine.time_in_service(since, until))).await?;
    let (counts, earlier_counts, worst_nodes, lost, crash_loops) = tokio::try_join!(
        app.store.interruption_counts(period),
        app.store.interruption_counts(earlier),
        app.store.worst_nodes(period, worst),
        app.store.lost_time(period, worst.max(ALL_CAUSES)),
        app.store.crash_loops(period, LEAST_FAILURES_OF_A_LOOP, worst),
    )?;
    let [mut lost, lost_by_blame, lost_by_kind, mut lost_by_user, mut lost_by_node] = lost;
    lost_by_user.truncate(worst);
    lost_by_node.truncate(worst);
    let total = total_of(&counts, &service);
    let of_fleet = |name| {
        let parts = rates(&counts, name, &[], |_| "").into_iter();
        parts.map(|part| rate(&part.name, part.interruptions, total.gpu_hours)).collect()
    };
    Ok(GetReportResponse {
        since: Some(since),
        until: Some(until),
        previous: Some(total_of(&earlier_counts, &earlier_service)),
        by_model: rates(&counts, |it| &it.gpu_model, &service, |it| &it.gpu_model),
        by_driver: rates(&counts, |it| &it.driver_version, &service, |it| &it.driver_version),
        by_blame: of_fleet(|it| &it.blame),
        by_kind: of_fleet(|it| &it.kind),
        total: Some(total),
        worst_nodes,
        lost: Some(lost.pop().unwrap_or_default()),
        lost_by_blame,
        lost_by_kind,
        lost_by_user,
        lost_by_node,
        crash_loops,
        catching_up,
    })
}

fn total_of(counts: &[InterruptionCount], service: &[InService]) -> InterruptionRate {
    rate("", counts.iter().map(|it| it.count).sum(), service.iter().fold(0.0, |sum, it| sum + it.gpu_hours))
}

/// The most interruptions first.
fn rates(
    counts: &[InterruptionCount],
    name_of_count: fn(&InterruptionCount) -> &str,
    service: &[InService],
    name_of_service: fn(&InService) -> &str,
) -> Vec<InterruptionRate> {
    let mut parts = BTreeMap::<&str, (u64, f64)>::new();
    counts.iter().for_each(|it| parts.entry(name_of_count(it)).or_default().0 += it.count);
    for it in service.iter().filter(|it| it.gpu_hours > 0.0) {
        parts.entry(name_of_service(it)).or_default().1 += it.gpu_hours;
    }
    let mut rates = Vec::from_iter(parts.into_iter().map(|(name, (count, hours))| rate(name, count, hours)));
    rates.sort_by_key(|rate| std::cmp::Reverse(rate.interruptions));
    rates
}

fn rate(name: &str, interruptions: u64, gpu_hours: f64) -> InterruptionRate {
    let rate = rate_per_thousand(interruptions, gpu_hours);
    InterruptionRate { name: name.to_owned(), interruptions, gpu_hours, rate }
}
