//! The query and admin services, which hand each RPC to its function in [`crate::query`].

use std::{convert::Infallible, sync::Arc};

use axum::{extract::FromRequestParts, http::request::Parts};
use faultline_proto::{self as api, admin_service_server::AdminService, query_service_server::QueryService};
use futures_util::{StreamExt, stream::BoxStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tonic::{Extensions, Request, Response, Status};

use crate::{App, access::Caller, query, store::QUERY_TIME, troubles::Trouble};

/// Calls and dashboard pages in progress. A further one is refused at once.
const MOST_CALLS: usize = 64;
const MOST_FOLLOWERS: usize = 64;
/// Each export holds a few pages of history in memory.
const MOST_EXPORTS: usize = 8;

type Answers<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
pub(crate) struct Api {
    app: App,
    calls: Arc<Semaphore>,
    followers: Arc<Semaphore>,
    exports: Arc<Semaphore>,
    stopping: CancellationToken,
}

impl Api {
    pub fn new(app: App, stopping: CancellationToken) -> Self {
        let [calls, followers, exports] =
            [MOST_CALLS, MOST_FOLLOWERS, MOST_EXPORTS].map(|most| Arc::new(Semaphore::new(most)));
        Self { app, calls, followers, exports, stopping }
    }

    pub async fn answer<T>(&self, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        let _turn = take_turn(&self.calls, MOST_CALLS, "calls")?;
        let too_long =
            |_| Status::deadline_exceeded(format!("no answer in {} seconds; ask for less", QUERY_TIME.as_secs()));
        tokio::time::timeout(QUERY_TIME, call).await.map_err(too_long)?
    }

    /// Shutdown ends a stream with an error, lest part of an export pass for the whole.
    fn stream<T: Send + 'static>(
        &self,
        answers: Answers<T>,
        turn: Option<OwnedSemaphorePermit>,
    ) -> Response<Answers<T>> {
        let state = (answers, self.stopping.clone(), turn);
        let answers = futures_util::stream::unfold(state, |(mut answers, stopping, turn)| async move {
            let stopped = || Some(Err(Status::unavailable("the aggregator is stopping")));
            let next = stopping.run_until_cancelled(answers.next()).await.unwrap_or_else(stopped)?;
            Some((next, (answers, stopping, turn)))
        });
        Response::new(answers.boxed())
    }
}

fn take_turn(turns: &Arc<Semaphore>, most: usize, what: &str) -> Result<OwnedSemaphorePermit, Status> {
    let busy = |_| Status::resource_exhausted(format!("{most} {what} are already in progress; try again shortly"));
    turns.clone().try_acquire_owned().map_err(busy)
}

/// The API as one caller may use it. gRPC and the dashboard both ask through this, so neither can show more.
#[derive(Clone)]
pub(crate) struct Queries {
    app: App,
    pub caller: Caller,
}

impl Queries {
    fn new(api: &Api, extensions: &Extensions) -> Self {
        Self { app: api.app.clone(), caller: Caller::of(extensions) }
    }

    pub fn has_simulated_nodes(&self) -> bool {
        query::fleet::has_simulated_nodes(&self.app)
    }

    /// It takes the same right as the job's verdict.
    pub async fn has_job(&self, id: &str) -> bool {
        let request = api::GetJobRequest { id: id.to_owned(), ..Default::default() };
        let find = |request| query::job::find_job(&self.app, request);
        self.caller.call(("QueryService", "GetJob"), request, find).await.is_ok()
    }

    /// What is wrong with the aggregator itself.
    pub fn troubles(&self) -> Vec<&'static str> {
        self.app.troubles.all().into_iter().map(Trouble::reason).collect()
    }
}

impl FromRequestParts<Api> for Queries {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, api: &Api) -> Result<Self, Infallible> {
        Ok(Self::new(api, &request.extensions))
    }
}

/// An operator's word is marked `by name`, and its function is also given the name of whoever said it.
macro_rules! service {
    (
        $service:ident { $($module:ident::$rpc:ident($request:ident $(, by $name:ident)?) -> $response:ident;)+ }
        $($streams:tt)*
    ) => {
        impl Queries {
            $(pub async fn $rpc(&self, request: api::$request) -> Result<api::$response, Status> {
                let method = (stringify!($service), stringify!($request).trim_end_matches("Request"));
                let handler = |request| query::$module::$rpc(&self.app, request $(, self.caller.$name())?);
                self.caller.call(method, request, handler).await
            })+
        }

        #[tonic::async_trait]
        impl $service for Api {
            $(async fn $rpc(&self, request: Request<api::$request>) -> Result<Response<api::$response>, Status> {
                let queries = Queries::new(self, request.extensions());
                self.answer(queries.$rpc(request.into_inner())).await.map(Response::new)
            })+
            $($streams)*
        }
    };
}

service! {
    QueryService {
        faults::list_faults(ListFaultsRequest) -> ListFaultsResponse;
        faults::get_fault(GetFaultRequest) -> GetFaultResponse;
        faults::group_faults(GroupFaultsRequest) -> GroupFaultsResponse;
        faults::count_faults(CountFaultsRequest) -> CountFaultsResponse;
        fleet::list_nodes(ListNodesRequest) -> ListNodesResponse;
        fleet::get_node(GetNodeRequest) -> GetNodeResponse;
        cluster::list_fitness(ListFitnessRequest) -> ListFitnessResponse;
        cluster::list_endings(ListEndingsRequest) -> ListEndingsResponse;
        fleet::get_gpu(GetGpuRequest) -> GetGpuResponse;
        fleet::list_gpu_metrics(ListGpuMetricsRequest) -> ListGpuMetricsResponse;
        drivers::list_drivers(ListDriversRequest) -> ListDriversResponse;
        drivers::compare_drivers(CompareDriversRequest) -> CompareDriversResponse;
        alerts::list_alerts(ListAlertsRequest) -> ListAlertsResponse;
        alerts::get_alert(GetAlertRequest) -> GetAlertResponse;
        notifications::list_deliveries(ListDeliveriesRequest) -> ListDeliveriesResponse;
        notifications::list_mutes(ListMutesRequest) -> ListMutesResponse;
        job::get_job(GetJobRequest) -> GetJobResponse;
        jobs::list_jobs(ListJobsRequest) -> ListJobsResponse;
        report::get_report(GetReportRequest) -> GetReportResponse;
    }

    type FollowFaultsStream = Answers<api::FollowFaultsResponse>;
    type ExportHistoryStream = Answers<api::ExportHistoryResponse>;

    async fn follow_faults(
        &self,
        request: Request<api::FollowFaultsRequest>,
    ) -> Result<Response<Self::FollowFaultsStream>, Status> {
        let turn = take_turn(&self.followers, MOST_FOLLOWERS, "followers")?;
        Ok(self.stream(query::faults::follow_faults(&self.app, request.into_inner()).await?, Some(turn)))
    }

    async fn export_history(
        &self,
        request: Request<api::ExportHistoryRequest>,
    ) -> Result<Response<Self::ExportHistoryStream>, Status> {
        let turn = take_turn(&self.exports, MOST_EXPORTS, "exports")?;
        Ok(self.stream(query::history::export_history(&self.app, request.into_inner(), turn), None))
    }
}

service! {
    AdminService {
        history::import_history(ImportHistoryRequest, by name) -> ImportHistoryResponse;
        cluster::label_nodes(LabelNodesRequest, by name) -> LabelNodesResponse;
        cluster::record_endings(RecordEndingsRequest, by name) -> RecordEndingsResponse;
        operator::set_maintenance(SetMaintenanceRequest, by name) -> SetMaintenanceResponse;
        operator::retire_nodes(RetireNodesRequest, by name) -> RetireNodesResponse;
        operator::clear_gpu(ClearGpuRequest, by name) -> ClearGpuResponse;
        operator::acknowledge_alert(AcknowledgeAlertRequest, by name) -> AcknowledgeAlertResponse;
        notifications::create_mute(CreateMuteRequest, by name) -> CreateMuteResponse;
        notifications::delete_mute(DeleteMuteRequest, by name) -> DeleteMuteResponse;
        notifications::send_test_alert(SendTestAlertRequest) -> SendTestAlertResponse;
    }
}
