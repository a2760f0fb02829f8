//! Searches and follows faults.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use faultline_model::revision;
use faultline_proto::{
    CountFaultsRequest, CountFaultsResponse, Fault, FaultFilter, FollowFaultsRequest, FollowFaultsResponse,
    GetFaultRequest, GetFaultResponse, GroupFaultsRequest, GroupFaultsResponse, ListFaultsRequest, ListFaultsResponse,
    Time, parse, text::clip,
};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use prost::Message;
use tokio_stream::wrappers::BroadcastStream;
use tonic::Status;

use super::{drivers::with_convictions, size};
use crate::{App, store::PagePosition};

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;
/// So that a page fits the 4 MiB that gRPC clients take by default.
const PAGE_BYTES: usize = 3 << 20;
const MOST_COUNTS: usize = 50_000;
const LONGEST_TEXT_BYTES: usize = 1000;
/// How many ids a follower remembers at least, to keep repeats and overtaken revisions from it.
const FOLLOW_MEMORY: usize = 20_000;

pub async fn list_faults(app: &App, request: ListFaultsRequest) -> Result<ListFaultsResponse, Status> {
    let page = read_page(app, request).await?;
    Ok(ListFaultsResponse { faults: with_convictions(app, page.faults).await, ..page })
}

async fn read_page(app: &App, request: ListFaultsRequest) -> Result<ListFaultsResponse, Status> {
    let page_size = size("page_size", request.page_size, DEFAULT_PAGE, LARGEST_PAGE)?;
    let mut after = (!request.page_token.is_empty()).then(|| read_token(&request.page_token)).transpose()?;
    let (filter, mut faults, mut bytes) = (resolved(app, request.filter).await?, Vec::<Fault>::new(), 0usize);
    loop {
        // The first few show how many more will fit, so that a page of huge faults is never read whole.
        let fitting = bytes.checked_div(faults.len()).map_or(DEFAULT_PAGE, |each| PAGE_BYTES / each);
        let wanted = (page_size - faults.len()).min(fitting) + 1;
        let read = app.store.faults(&filter, after.as_ref(), wanted).await?;
        let is_last = read.len() < wanted;
        for fault in read {
            bytes += fault.encoded_len();
            if faults.len() == page_size || bytes > PAGE_BYTES {
                let next_page_token = faults.last().map(write_token).unwrap_or_default();
                return Ok(ListFaultsResponse { faults, next_page_token });
            }
            faults.push(fault);
        }
        if is_last {
            return Ok(ListFaultsResponse { faults, next_page_token: String::new() });
        }
        after = faults.last().map(|last| PagePosition { time: last.at(), id: last.id.clone() });
    }
}

pub async fn get_fault(app: &App, request: GetFaultRequest) -> Result<GetFaultResponse, Status> {
    match app.store.fault(&request.id).await? {
        Some(fault) => Ok(GetFaultResponse { fault: with_convictions(app, vec![fault]).await.pop() }),
        None => Err(Status::not_found(format!("there is no fault {:?}", clip(&request.id, 80)))),
    }
}

pub async fn group_faults(app: &App, request: GroupFaultsRequest) -> Result<GroupFaultsResponse, Status> {
    let limit = size("limit", request.limit, DEFAULT_PAGE, LARGEST_PAGE)?;
    Ok(GroupFaultsResponse { groups: app.store.fault_groups(&resolved(app, request.filter).await?, limit).await? })
}

pub async fn count_faults(app: &App, request: CountFaultsRequest) -> Result<CountFaultsResponse, Status> {
    let step_seconds = if request.step_seconds == 0 { 86_400 } else { request.step_seconds };
    let counts = app.store.fault_counts(&resolved(app, request.filter).await?, step_seconds, MOST_COUNTS + 1).await?;
    if counts.len() > MOST_COUNTS {
        return Err(Status::invalid_argument(format!("that is over {MOST_COUNTS} counts; widen step_seconds")));
    }
    Ok(CountFaultsResponse { counts })
}

pub async fn follow_faults(
    app: &App,
    request: FollowFaultsRequest,
) -> Result<BoxStream<'static, Result<FollowFaultsResponse, Status>>, Status> {
    let (filter, mut seen) = (resolved(app, request.filter).await?, Seen::default());
    let faults = BroadcastStream::new(app.fanout.follow()).flat_map(move |commit| {
        let answers = match commit {
            Ok(faults) => {
                let news = faults.iter().filter(|fault| seen.is_news(fault) && filter.matches(fault));
                news.map(|fault| Ok(FollowFaultsResponse { fault: Some(fault.clone()) })).collect()
            }
            Err(_) => {
                vec![Err(Status::resource_exhausted("this reader fell behind; list what it missed, and follow again"))]
            }
        };
        stream::iter(answers)
    });
    Ok(faults.boxed())
}

/// The precedence of recent faults, in two generations so that the older can be forgotten whole.
#[derive(Default)]
struct Seen {
    newer: HashMap<String, u128>,
    older: HashMap<String, u128>,
}

impl Seen {
    fn is_news(&mut self, fault: &Fault) -> bool {
        let known = self.newer.get(&fault.id).or_else(|| self.older.get(&fault.id));
        if known.is_some_and(|known| *known >= revision::precedence(fault)) {
            return false;
        }
        if self.newer.len() >= FOLLOW_MEMORY {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(fault.id.clone(), revision::precedence(fault));
        true
    }
}

/// Adds the job's other ids, and where the board has been.
async fn resolved(app: &App, filter: Option<FaultFilter>) -> Result<FaultFilter, Status> {
    let mut filter = checked(filter)?;
    (filter.job_aliases, filter.gpu_placements) = Default::default();
    if !filter.job_id.is_empty() {
        filter.job_aliases = super::job::all_ids(app, &filter.job_id).await?;
    }
    if !filter.gpu_uuid.is_empty()
        && let Some((gpu, placements)) = app.store.board(&filter.gpu_uuid).await?
    {
        (filter.gpu_uuid, filter.gpu_placements) = (gpu.uuid, placements);
    }
    Ok(filter)
}

/// Refuses what would otherwise be taken for no condition at all.
fn checked(filter: Option<FaultFilter>) -> Result<FaultFilter, Status> {
    let mut filter = filter.unwrap_or_default();
    parse::spell_pci(&mut filter.pci);
    let known_values = [filter.least_severity() as i32, filter.blame() as i32, filter.source() as i32];
    if filter.kinds().count() < filter.kinds.len()
        || known_values != [filter.least_severity, filter.blame, filter.source]
    {
        return Err(Status::invalid_argument(
            "the filter has a kind, severity, blame or source that this aggregator does not know",
        ));
    }
    if filter.text.len() > LONGEST_TEXT_BYTES {
        return Err(Status::invalid_argument(format!("the text to find is over {LONGEST_TEXT_BYTES} bytes")));
    }
    Ok(filter)
}

fn write_token(last: &Fault) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(format!("1 {} {}", last.at().micros(), last.id))
}

fn read_token(token: &str) -> Result<PagePosition, Status> {
    let read = || {
        let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
        let (micros, id) = text.strip_prefix("1 ")?.split_once(' ')?;
        Some(PagePosition { time: Time::from_micros(micros.parse().ok()?), id: id.to_owned() })
    };
    read().ok_or_else(|| Status::invalid_argument("page_token is not one that ListFaults gave"))
}
