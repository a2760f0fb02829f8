//! A webhook receiver that keeps what it is sent, and whose answers a test chooses.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
    response::IntoResponse,
};
use serde_json::Value;
use tokio::{net::TcpListener, task::AbortHandle};

use super::{block_on, eventually, http_client};

/// Every receiver's URL holds this, as a Slack URL holds its token.
pub const SECRET: &str = "T0ps3cret";
pub const RETRY_AFTER_SECONDS: u64 = 2;

#[derive(Clone, Copy)]
pub enum Answer {
    Status(u16),
    Never,
    /// 429 to a request that follows the last accepted one any sooner, as Slack does.
    OneEvery(Duration),
    /// Fetches each alert's link first, and refuses the request unless all of them work.
    AfterOpeningLinks,
}

#[derive(Clone)]
pub struct Request {
    pub at: Instant,
    pub headers: HeaderMap,
    pub body: String,
    pub accepted: bool,
}

impl Request {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    fn alerts(&self) -> Vec<Value> {
        self.json()["alerts"].as_array().unwrap().clone()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

pub struct Webhook {
    pub url: String,
    state: Arc<Mutex<(Answer, Vec<Request>)>>,
    server: AbortHandle,
}

impl Webhook {
    pub fn start() -> Self {
        Self::answering(Answer::Status(200))
    }

    pub fn answering(answer: Answer) -> Self {
        let state = Arc::new(Mutex::new((answer, Vec::<Request>::new())));
        let shared = state.clone();
        let router = Router::new().fallback(async move |uri: Uri, headers: HeaderMap, body: String| {
            let mut request = Request { at: Instant::now(), headers, body, accepted: false };
            let (answer, last_accepted) = {
                let (answer, requests) = &*shared.lock().unwrap();
                (*answer, requests.iter().rfind(|it: &&Request| it.accepted).map(|it| it.at))
            };
            let status = match answer {
                Answer::Status(status) => Some(status),
                Answer::Never => None,
                Answer::OneEvery(spacing) if last_accepted.is_some_and(|at| request.at < at + spacing) => Some(429),
                Answer::OneEvery(_) => Some(200),
                Answer::AfterOpeningLinks => Some(open_links(&request).await),
            };
            request.accepted = status == Some(200);
            shared.lock().unwrap().1.push(request);
            let Some(status) = status else { return std::future::pending().await };
            let wait = (status == 429).then(|| [("retry-after", RETRY_AFTER_SECONDS.to_string())]);
            (StatusCode::from_u16(status).unwrap(), wait, format!("About {uri}")).into_response()
        });
        block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}/{SECRET}", listener.local_addr().unwrap());
            Self { url, state, server: tokio::spawn(axum::serve(listener, router).into_future()).abort_handle() }
        })
    }

    pub fn answer(&self, answer: Answer) {
        self.state.lock().unwrap().0 = answer;
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().1.clone()
    }

    #[track_caller]
    pub fn wait_for_request(&self, index: usize) -> Request {
        eventually("a request", || self.requests().get(index).cloned())
    }

    /// Every alert of every request so far.
    pub fn alerts(&self) -> Vec<Value> {
        self.requests().iter().flat_map(Request::alerts).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str, status: &str) -> Value {
        let is_it = |alert: &Value| alert["labels"]["alertname"] == name && alert["status"] == status;
        eventually(&format!("a webhook for {name} {status}"), || self.alerts().into_iter().find(is_it))
    }

    /// Each accepted message as its alerts' nodes and states, as in "n1 firing, n1 firing".
    pub fn heard(&self) -> Vec<String> {
        let word = |alert: &Value| format!("{} {}", alert["labels"]["node"], alert["status"]).replace('"', "");
        let words = |request: &Request| request.alerts().iter().map(word).collect::<Vec<_>>();
        self.requests().iter().filter(|request| request.accepted).map(|request| words(request).join(", ")).collect()
    }

    #[track_caller]
    pub fn wait_to_hear(&self, message: &str) {
        eventually(message, || self.heard().iter().any(|heard| heard == message).then_some(()));
    }
}

/// The worst status that any gives.
async fn open_links(request: &Request) -> u16 {
    let mut worst = 200;
    for alert in request.alerts() {
        let page = http_client().get(alert["generatorURL"].as_str().unwrap()).send().await.unwrap();
        worst = worst.max(page.status().as_u16());
    }
    worst
}

impl Drop for Webhook {
    fn drop(&mut self) {
        self.server.abort();
    }
}
