//! GPU readings over time.

use clickhouse::Row;
use faultline_proto::{Event, GpuSample, ListGpuMetricsRequest, Time};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use serde::{Deserialize, Serialize};

use super::{
    Result, Store,
    conditions::Conditions,
    pages::{Paged, PagedRow, time_text},
};

const HOUR_SECONDS: u32 = 3600;
/// A thousand readings for each of a hundred GPUs.
const MOST_SAMPLES: usize = 100_000;
const HIGHEST: &str = "max(temperature_celsius) AS temperature_celsius, max(power_watts) AS power_watts,
    max(utilization_percent) AS utilization_percent, max(memory_used_bytes) AS memory_used_bytes,
    max(ecc_correctable) AS ecc_correctable, max(ecc_uncorrectable) AS ecc_uncorrectable,
    CAST(maxMap(counters), 'Map(String, UInt64)') AS counters";

/// A row that is to be written borrows its text.
#[derive(Row, Serialize, Deserialize)]
struct SampleRow<Text = String> {
    node: Text,
    pci: Text,
    gpu_uuid: Text,
    time: u32,
    temperature_celsius: Option<f32>,
    power_watts: Option<f32>,
    utilization_percent: Option<f32>,
    memory_used_bytes: Option<u64>,
    ecc_correctable: Option<u64>,
    ecc_uncorrectable: Option<u64>,
    counters: Vec<(Text, u64)>,
}

impl PagedRow for SampleRow {
    fn place(&self) -> Vec<String> {
        vec![
            self.node.clone(),
            self.pci.clone(),
            self.gpu_uuid.clone(),
            time_text(Time::from_seconds(self.time.into())),
        ]
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Resolution {
    Each,
    /// An hour's highest values. Storing a reading also raises its hour's.
    Hourly,
}

impl Resolution {
    fn table(self) -> &'static str {
        match self {
            Self::Each => "gpu_samples",
            Self::Hourly => "gpu_samples_hourly",
        }
    }
}

impl Store {
    pub async fn insert_samples(&self, resolution: Resolution, samples: &[GpuSample]) -> Result<()> {
        let rows = samples.iter().map(|sample| SampleRow {
            node: sample.node.as_str(),
            pci: &sample.pci,
            gpu_uuid: &sample.gpu_uuid,
            time: sample.time.unwrap_or_default().seconds().try_into().unwrap_or_default(),
            temperature_celsius: sample.temperature_celsius,
            power_watts: sample.power_watts,
            utilization_percent: sample.utilization_percent,
            memory_used_bytes: sample.memory_used_bytes,
            ecc_correctable: sample.ecc_correctable,
            ecc_uncorrectable: sample.ecc_uncorrectable,
            counters: sample.counters.iter().map(|(name, count)| (name.as_str(), *count)).collect(),
        });
        self.insert(resolution.table(), rows).await
    }

    /// A period's readings, one GPU after another.
    pub(super) fn readings(
        &self,
        resolution: Resolution,
        since: Option<Time>,
        until: Option<Time>,
    ) -> BoxStream<'static, Result<Event>> {
        let query = Paged {
            columns: "?fields".into(),
            source: format!("SELECT * FROM {} FINAL", resolution.table()),
            conditions: Conditions::default().during("time", since, until),
            key: &["node", "pci", "gpu_uuid", "time"],
        };
        let event = match resolution {
            Resolution::Each => Event::Reading,
            Resolution::Hourly => Event::HourlyReading,
        };
        self.paged(query).map_ok(move |row: SampleRow| event(row.into())).boxed()
    }

    /// The highest of each reading in each step. Steps of whole hours come from the hourly table.
    pub async fn samples(&self, request: &ListGpuMetricsRequest) -> Result<Vec<GpuSample>> {
        let step = request.step_seconds.max(1);
        let table = if step.is_multiple_of(HOUR_SECONDS) { Resolution::Hourly } else { Resolution::Each }.table();
        let since = request
            .since
            .map(|since| Time::from_seconds(since.seconds().saturating_sub(since.seconds().rem_euclid(step.into()))));
        let conditions = self.of_gpus(request).await?.during("time", since, request.until);
        let sql = format!(
            "SELECT node, pci, gpu_uuid, time, {HIGHEST}
            FROM (
                SELECT * REPLACE (toDateTime(intDiv(toUInt32(time), {step}) * {step}, 'UTC') AS time)
                FROM (SELECT * FROM {table} WHERE {conditions})
            )
            GROUP BY node, pci, gpu_uuid, time ORDER BY time, node, pci LIMIT {MOST_SAMPLES}"
        );
        let rows: Vec<SampleRow> = conditions.bind(self.client().query(&sql)).fetch_all().await?;
        Ok(rows.into_iter().map(GpuSample::from).collect())
    }

    /// The last reading of each board in each slot, oldest first. Past retention, that is its last hour's highest.
    pub async fn latest_samples(&self, request: &ListGpuMetricsRequest) -> Result<Vec<GpuSample>> {
        let (conditions, mut samples) = (self.of_gpus(request).await?, Vec::<GpuSample>::new());
        for table in [Resolution::Each, Resolution::Hourly].map(Resolution::table) {
            let sql = format!(
                "SELECT node, pci, gpu_uuid, time, {HIGHEST} FROM {table} WHERE {conditions} AND (node, pci, gpu_uuid, time)
                GLOBAL IN (SELECT node, pci, gpu_uuid, max(time) FROM {table} WHERE {conditions} GROUP BY node, pci, gpu_uuid)
                GROUP BY node, pci, gpu_uuid, time"
            );
            let query = conditions.bind(conditions.bind(self.client().query(&sql)));
            for row in query.fetch_all::<SampleRow>().await? {
                if !samples.iter().any(|it| (&it.node, &it.pci, &it.gpu_uuid) == (&row.node, &row.pci, &row.gpu_uuid)) {
                    samples.push(row.into());
                }
            }
        }
        samples.sort_by_key(|sample| sample.time);
        Ok(samples)
    }

    /// The table is in order of node, so a board is sought only in the nodes that have held it.
    async fn of_gpus(&self, request: &ListGpuMetricsRequest) -> Result<Conditions> {
        let nodes = match request.node.as_str() {
            "" => self.hosts_of(&request.gpu_uuid).await?,
            node => vec![node.to_owned()],
        };
        let conditions = Conditions::default().and("node IN ?", [nodes.into()]);
        Ok(conditions.equal("pci", &request.pci).equal("gpu_uuid", &request.gpu_uuid))
    }
}

impl From<SampleRow> for GpuSample {
    fn from(row: SampleRow) -> Self {
        Self {
            time: Some(Time::from_seconds(row.time.into())),
            node: row.node,
            pci: row.pci,
            gpu_uuid: row.gpu_uuid,
            temperature_celsius: row.temperature_celsius,
            power_watts: row.power_watts,
            utilization_percent: row.utilization_percent,
            memory_used_bytes: row.memory_used_bytes,
            ecc_correctable: row.ecc_correctable,
            ecc_uncorrectable: row.ecc_uncorrectable,
            counters: row.counters.into_iter().collect(),
        }
    }
}
