//! History out and in.

use std::{sync::Arc, time::Duration};

use faultline_proto::{
    Event, ExportHistoryRequest, ExportHistoryResponse, HistoryEvent, Import, ImportHistoryRequest,
    ImportHistoryResponse, Time, limits,
};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use prost::Message;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::notifications::MOST_MUTES;
use crate::{App, ingest::Batch, store::Store, tasks::joined};

/// How often an export that is not being read looks whether its turn is wanted.
const STALL: Duration = Duration::from_secs(5);

type Exported = Result<ExportHistoryResponse, Status>;

/// A reader may pause for any time while there is a turn left for another export.
pub fn export_history(
    app: &App,
    request: ExportHistoryRequest,
    turn: OwnedSemaphorePermit,
) -> BoxStream<'static, Exported> {
    let (sender, receiver) = mpsc::channel(1);
    // A stream that is not read is not polled, so it could never let go of anything.
    let store = app.store.clone();
    let task = tokio::spawn(async move { send_export(store, request, sender, turn.semaphore()).await });
    let failure = stream::once(joined(AbortOnDropHandle::new(task))).filter_map(async |end| end.err().map(Err));
    ReceiverStream::new(receiver).chain(failure).boxed()
}

async fn send_export(
    store: Store,
    request: ExportHistoryRequest,
    sender: mpsc::Sender<Exported>,
    turns: &Arc<Semaphore>,
) -> Result<(), Status> {
    let mut events = store.export(request.since, request.until, !request.omit_readings).await?.fuse();
    loop {
        let (mut message, mut bytes) = (ExportHistoryResponse::default(), 0);
        while bytes < limits::HISTORY_MESSAGE_BYTES
            && let Some(event) = events.next().await
        {
            let event = HistoryEvent::from(event?);
            bytes += event.encoded_len();
            message.events.push(event);
        }
        if message.events.is_empty() {
            return Ok(());
        }
        let room = loop {
            match timeout(STALL, sender.reserve()).await {
                Ok(Ok(room)) => break room,
                Ok(Err(_reader_left)) => return Ok(()),
                Err(_) if turns.available_permits() > 0 => {}
                Err(_) => {
                    return Err(Status::resource_exhausted(
                        "the export is incomplete: it was not being read, and no other could start; run it again",
                    ));
                }
            }
        };
        room.send(Ok(message));
    }
}

pub async fn import_history(
    app: &App,
    request: ImportHistoryRequest,
    by: String,
) -> Result<ImportHistoryResponse, Status> {
    let count = request.events.len();
    if count > limits::BATCH_RECORDS {
        return Err(Status::invalid_argument(format!(
            "{count} events are over the limit of {}",
            limits::BATCH_RECORDS
        )));
    }
    let _importing = app.notifier.importing();
    if count == 0 {
        app.evaluator.settle().await;
        app.judge.settle().await;
        return Ok(ImportHistoryResponse {});
    }
    let events = (1..).zip(request.events).map(|(number, event)| {
        event
            .event
            .ok_or_else(|| Status::invalid_argument(format!("event {number} is of no type that this aggregator knows")))
    });
    let (mut batch, now) = (Batch::of_history(events.collect::<Result<_, _>>()?)?, Time::now());
    // Equal lines are one, so the many requests of an import leave a line a minute.
    let minute = Time::from_seconds(now.seconds() / 60 * 60);
    batch.events.push(Event::Import(Import { time: Some(minute), by }));
    let lasting = batch.mutes.iter().filter(|mute| mute.ends_at > Some(now));
    let lasting: Vec<String> = lasting.map(|mute| mute.id.clone()).collect();
    if !lasting.is_empty() {
        let others = app.store.mutes(now).await?.into_iter().filter(|mute| !lasting.contains(&mute.id));
        if others.count() + lasting.len() > MOST_MUTES {
            return Err(Status::resource_exhausted(format!("over {MOST_MUTES} mutes would be in force")));
        }
    }
    app.writer.write(batch).await?;
    if !lasting.is_empty() {
        // The store is asked, since a mute that was ended here stays ended.
        for mute in app.store.mutes(now).await?.into_iter().filter(|mute| lasting.contains(&mute.id)) {
            app.notifier.put_mute(mute).await?;
        }
    }
    Ok(ImportHistoryResponse {})
}
