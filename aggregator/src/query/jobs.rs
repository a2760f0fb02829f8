//! Lists stored verdicts.

use faultline_correlate::verdict;
use faultline_proto::{Blame, ListJobsRequest, ListJobsResponse, Outcome, limits};
use tonic::Status;

use super::size;
use crate::{App, store::AttemptPosition};

const MOST_NAMES: usize = 10_000;
/// A verdict names all its nodes, and a page must fit one message.
const PAGE_BYTES: usize = 3 << 20;

pub async fn list_jobs(app: &App, mut request: ListJobsRequest) -> Result<ListJobsResponse, Status> {
    // A step's id stands for its job's.
    request.text = verdict::spellings(&request.text).pop().unwrap_or_default();
    let page_size = size("page_size", request.page_size, 100, 1000)?;
    check(&request).map_err(Status::invalid_argument)?;
    let after = (!request.page_token.is_empty()).then(|| read_token(&request.page_token)).transpose()?;
    let mut rows = app.store.attempts(&request, after, page_size + 1).await?;
    let (found, mut bytes) = (rows.len(), 0);
    let fitting = rows.iter().take(page_size).take_while(|(_, verdict)| {
        bytes += prost::Message::encoded_len(verdict);
        bytes <= PAGE_BYTES
    });
    let fitting = fitting.count().max(1);
    rows.truncate(fitting);
    let next = rows.last().filter(|_| rows.len() < found).map(|((time, id), _)| format!("{time}.{id}"));
    Ok(ListJobsResponse {
        verdicts: rows.into_iter().map(|(_, verdict)| verdict).collect(),
        next_page_token: next.unwrap_or_default(),
        catching_up: app.judge.is_behind(),
    })
}

fn check(request: &ListJobsRequest) -> Result<(), String> {
    let mut names = request.users.iter().chain(&request.nodes).chain([&request.cluster, &request.text]);
    if request.users.len().max(request.nodes.len()) > MOST_NAMES
        || names.any(|name| name.len() > 4 * limits::NAME_BYTES)
    {
        return Err(format!("a filter takes up to {MOST_NAMES} names, of up to {} bytes", 4 * limits::NAME_BYTES));
    }
    let outcomes = request.outcomes().filter(|outcome| *outcome != Outcome::Unspecified).count();
    let blames = request.blames().filter(|blame| *blame != Blame::Unspecified).count();
    if (outcomes, blames) != (request.outcomes.len(), request.blames.len()) {
        return Err("the filter has an outcome or a blame that this aggregator does not know".into());
    }
    Ok(())
}

fn read_token(token: &str) -> Result<AttemptPosition, Status> {
    let position = token.split_once('.').and_then(|(time, id)| time.parse().ok().zip(id.parse().ok()));
    position.ok_or_else(|| Status::invalid_argument("the page token is not one that this call gave"))
}
