//! Ingest's metrics.

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use super::batch::Batch;

pub(crate) type Labelled<M, const N: usize> = Family<[(&'static str, &'static str); N], M>;

pub(crate) fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

#[derive(Clone)]
pub(crate) struct Metrics {
    pub agents_connected: Gauge,
    pub batches_deferred: Counter,
    pub records_refused: Counter,
    pub write_errors: Counter,
    pub commit_seconds: Histogram,
    records_stored: Labelled<Counter, 1>,
    fault_reports: Labelled<Counter, 2>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let commit_seconds = Histogram::new(exponential_buckets(0.005, 2.0, 13));
        registry.register("ingest_commit_seconds", "Time to make a group of batches durable", commit_seconds.clone());
        Self {
            agents_connected: add(registry, "agents_connected", "Open streams from agents"),
            batches_deferred: add(
                registry,
                "ingest_batches_deferred",
                "Batches sent back because the store was behind",
            ),
            records_refused: add(registry, "ingest_records_refused", "Records refused for good"),
            write_errors: add(registry, "ingest_write_errors", "Failed attempts to write to ClickHouse"),
            commit_seconds,
            records_stored: add(registry, "ingest_records", "Records made durable, repeats included"),
            fault_reports: add(
                registry,
                "fault_reports",
                "Fault snapshots made durable, revisions and repeats included",
            ),
        }
    }

    pub fn count_stored(&self, batch: &Batch) {
        for (sort, count) in batch.counts() {
            self.records_stored.get_or_create(&[("type", sort)]).inc_by(count as u64);
        }
        for fault in &batch.faults {
            self.fault_reports
                .get_or_create(&[("kind", fault.kind().name()), ("severity", fault.severity().name())])
                .inc();
        }
    }
}
