//! The simulated fleet of `up --demo`. Only the nodes are made up: their log text goes through the real
//! detector, gRPC, ClickHouse and alert rules.

mod fleet;
mod folder;
mod logs;
mod readings;
mod story;
mod tour;

use anyhow::Context;
use faultline_proto::{
    ImportHistoryRequest, ReportRequest, ReportResponse, Time,
    client::{Connection, Credentials},
    limits,
};
use futures_util::future::try_join_all;
use tokio::{net::TcpListener, sync::mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

pub use self::folder::Folder;
use self::story::Story;

const HEARTBEATS_PER_CRASH: u64 = 3;

pub struct Demo {
    story: Story,
    /// One for each node.
    streams: Vec<Stream>,
    connection: Connection,
}

struct Stream {
    batches: mpsc::Sender<ReportRequest>,
    acknowledgements: Streaming<ReportResponse>,
}

impl Demo {
    /// Returns once the fleet's past is stored.
    pub async fn start(server: &str) -> anyhow::Result<Self> {
        let now = Time::now();
        let mut story = Story::ending_at(now);
        let streams = story.nodes.iter_mut().map(async |node| {
            let mut stream = Stream::open(server).await?;
            let samples = readings::past(node, now);
            let (faults, jobs, endings) = (node.faults.clone(), node.jobs.clone(), node.endings.clone());
            let states = node.states_until(now);
            stream
                .send(ReportRequest {
                    node: node.name().to_owned(),
                    faults,
                    states,
                    samples,
                    jobs,
                    endings,
                    ..Default::default()
                })
                .await?;
            anyhow::Ok(stream)
        });
        let streams = try_join_all(streams).await?;
        let connection = Connection::new(server, &Credentials::default())?;
        let events = story.operator_events.drain(..).map(Into::into).collect();
        connection.admin().import_history(ImportHistoryRequest { events }).await?;
        Ok(Self { story, streams, connection })
    }

    /// Keeps the nodes reporting. It returns only on an error.
    pub async fn run(mut self) -> anyhow::Result<()> {
        for beat in 1u64.. {
            tokio::time::sleep(limits::HEARTBEAT).await;
            let now = Time::now();
            let crashed = beat.is_multiple_of(HEARTBEATS_PER_CRASH).then(|| self.story.crash_again(now));
            let nodes = self.story.nodes.iter_mut().zip(&mut self.streams).enumerate();
            let reports = nodes.filter(|(_, (node, _))| node.quiet_since.is_none()).map(|(index, (node, stream))| {
                let mut batch = ReportRequest {
                    node: node.name().to_owned(),
                    states: vec![node.state_at(now)],
                    ..Default::default()
                };
                batch.samples = readings::at(node, now);
                if crashed == Some(index) {
                    (batch.faults, batch.jobs) = (std::mem::take(&mut node.faults), std::mem::take(&mut node.jobs));
                    batch.endings = std::mem::take(&mut node.endings);
                }
                stream.send(batch)
            });
            try_join_all(reports).await?;
        }
        Ok(())
    }
}

impl Stream {
    async fn open(server: &str) -> anyhow::Result<Self> {
        let (batches, outgoing) = mpsc::channel(1);
        let mut ingest = Connection::new(server, &Credentials::default())?.ingest();
        Ok(Self { batches, acknowledgements: ingest.report(ReceiverStream::new(outgoing)).await?.into_inner() })
    }

    async fn send(&mut self, batch: ReportRequest) -> anyhow::Result<()> {
        self.batches.send(ReportRequest { sent_at: Some(Time::now()), ..batch }).await?;
        let answer = self.acknowledgements.message().await?.context("the aggregator closed the stream")?;
        anyhow::ensure!(answer.refusals.is_empty(), "the aggregator refused {}", answer.refusals.join("; "));
        Ok(())
    }
}

/// Starts a webhook receiver that accepts anything, so that the delivery log has something in it. Gives its URL.
pub async fn start_receiver() -> std::io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(async |_body: String| ())).into_future());
    Ok(url)
}
