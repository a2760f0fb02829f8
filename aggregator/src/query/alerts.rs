//! Alerts and their episodes.

use std::{cmp::Reverse, collections::HashMap};

use faultline_proto::{
    Alert, AlertStatus, GetAlertRequest, GetAlertResponse, ListAlertsRequest, ListAlertsResponse, Time, limits,
    text::clip,
};
use tonic::Status;

use super::size;
use crate::{App, store::LATEST_TIME};

const DEFAULT_ALERTS: usize = 1000;
const MOST_ALERTS: usize = 10_000;
const MOST_EPISODES: usize = 1000;

pub async fn list_alerts(app: &App, request: ListAlertsRequest) -> Result<ListAlertsResponse, Status> {
    let limit = size("limit", request.limit, DEFAULT_ALERTS, MOST_ALERTS)?;
    let mut alerts = app.store.alerts(&request, limit).await?;
    if request.earlier_episodes && request.status() != AlertStatus::Firing {
        alerts.extend(app.store.ended_episodes(&request, limit).await?);
        alerts = distinct_episodes(alerts);
        alerts.sort_by_key(|alert| (alert.ends_at.is_some(), Reverse((alert.severity, alert.starts_at))));
        alerts.truncate(limit);
    }
    Ok(ListAlertsResponse { alerts })
}

pub async fn get_alert(app: &App, request: GetAlertRequest) -> Result<GetAlertResponse, Status> {
    let id = clip(&request.id, limits::NAME_BYTES);
    let mut episodes = app.notifier.episodes(id);
    match app.store.episodes(id, MOST_EPISODES).await {
        Ok(stored) => episodes.extend(stored),
        Err(error) if episodes.is_empty() => return Err(error.into()),
        // Messages go out while the store is down, and their links must work.
        Err(_) => {}
    }
    let mut episodes = distinct_episodes(episodes);
    episodes.sort_by_key(|alert| Reverse((alert.ends_at.is_none(), alert.starts_at)));
    // Late history can move a start, so the nearest episode is the one meant.
    let distance = |alert: &&Alert| {
        let (start, end) = span(alert);
        request.started.map(|time| (start.since(time) + time.since(end), start != time))
    };
    let alert = episodes.iter().min_by_key(distance).cloned();
    let alert = alert.ok_or_else(|| Status::not_found(format!("no alert has the id {id:?}")))?;
    let outline = |it: Alert| Alert {
        id: it.id,
        status: it.status,
        starts_at: it.starts_at,
        ends_at: it.ends_at,
        ..Alert::default()
    };
    Ok(GetAlertResponse {
        mutes: app.notifier.mutes_of(&alert),
        alert: Some(alert),
        episodes: episodes.into_iter().map(outline).collect(),
    })
}

fn span(alert: &Alert) -> (Time, Time) {
    (alert.starts_at.unwrap_or_default(), alert.ends_at.unwrap_or(LATEST_TIME))
}

/// Episodes that overlap are two accounts of one, from before and after late history. The first given is kept.
fn distinct_episodes(mut episodes: Vec<Alert>) -> Vec<Alert> {
    let mut kept = HashMap::<String, Vec<(Time, Time)>>::new();
    episodes.retain(|episode| {
        let (spans, (start, end)) = (kept.entry(episode.id.clone()).or_default(), span(episode));
        let is_new = !spans.iter().any(|&(from, to)| from == start || from < end && start < to);
        spans.extend(is_new.then_some((start, end)));
        is_new
    });
    episodes
}
