//! The delivery log, mutes and test messages.

use std::time::Duration;

use faultline_proto::{
    CreateMuteRequest, CreateMuteResponse, DeleteMuteRequest, DeleteMuteResponse, Delivery, ListDeliveriesRequest,
    ListDeliveriesResponse, ListMutesRequest, ListMutesResponse, Mute, SendTestAlertRequest, SendTestAlertResponse,
    Time, limits, text::clip,
};
use tonic::Status;

use super::{operator::checked_reason, size};
use crate::{App, notify::check_mute};

const DEFAULT_DELIVERIES: usize = 100;
const MOST_DELIVERIES: usize = 1000;
pub(super) const MOST_MUTES: usize = 1000;
const LONGEST_MUTE: Duration = Duration::from_secs(366 * 24 * 3600);

pub async fn list_deliveries(app: &App, request: ListDeliveriesRequest) -> Result<ListDeliveriesResponse, Status> {
    let limit = size("limit", request.limit, DEFAULT_DELIVERIES, MOST_DELIVERIES)?;
    let records = app.store.deliveries(clip(&request.alert_id, limits::NAME_BYTES), limit).await?;
    Ok(ListDeliveriesResponse { deliveries: records.iter().map(Delivery::from).collect() })
}

pub async fn list_mutes(app: &App, _request: ListMutesRequest) -> Result<ListMutesResponse, Status> {
    Ok(ListMutesResponse { mutes: app.store.mutes(Time::now()).await? })
}

pub async fn create_mute(app: &App, request: CreateMuteRequest, by: String) -> Result<CreateMuteResponse, Status> {
    let CreateMuteRequest { labels, duration_seconds, reason } = request;
    let (duration, now) = (Duration::from_secs(duration_seconds), Time::now());
    if !(1..=limits::LABELS).contains(&labels.len()) {
        let message = format!("a mute needs 1 to {} labels; alertname=* selects every alert", limits::LABELS);
        return Err(Status::invalid_argument(message));
    }
    if !labels.iter().flat_map(|(key, value)| [key, value]).all(|text| (1..=limits::NAME_BYTES).contains(&text.len())) {
        let message = format!("a label's name and value are each 1 to {} bytes", limits::NAME_BYTES);
        return Err(Status::invalid_argument(message));
    }
    check_mute(&labels).map_err(Status::invalid_argument)?;
    if duration.is_zero() || duration > LONGEST_MUTE {
        return Err(Status::invalid_argument("a mute lasts from a second to a year"));
    }
    if app.store.mutes(now).await?.len() >= MOST_MUTES {
        return Err(Status::resource_exhausted(format!("{MOST_MUTES} mutes are in force; end some first")));
    }
    let mute = Mute {
        id: format!("{:012x}", fastrand::u64(..1 << 48)),
        labels,
        starts_at: Some(now),
        ends_at: Some(now + duration),
        reason: checked_reason(reason)?,
        by,
        ..Mute::default()
    };
    app.notifier.put_mute(mute.clone()).await?;
    Ok(CreateMuteResponse { mute: Some(mute) })
}

pub async fn delete_mute(app: &App, request: DeleteMuteRequest, by: String) -> Result<DeleteMuteResponse, Status> {
    let (id, now) = (clip(&request.id, limits::NAME_BYTES), Time::now());
    let mute = app.store.mutes(now).await?.into_iter().find(|mute| mute.id == id);
    let mute = mute.ok_or_else(|| Status::not_found(format!("no mute in force has the id {id:?}")))?;
    app.notifier.put_mute(Mute { ends_at: Some(now), ended_by: by, ..mute }).await?;
    Ok(DeleteMuteResponse {})
}

pub async fn send_test_alert(app: &App, request: SendTestAlertRequest) -> Result<SendTestAlertResponse, Status> {
    let mut names = app.notifier.receiver_names();
    if names.is_empty() {
        let message = "the aggregator has no receiver; give it --webhook URL, or a [[receiver]] in its configuration";
        return Err(Status::failed_precondition(message));
    }
    if names.contains(&request.receiver) {
        names = vec![request.receiver];
    } else if !request.receiver.is_empty() {
        // The name is not repeated, in case it is the receiver's URL.
        return Err(Status::not_found(format!("no receiver has that name; there are {}", names.join(", "))));
    }
    Ok(SendTestAlertResponse { deliveries: app.notifier.test(&names).await })
}
