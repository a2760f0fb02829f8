//! GPU readings as charts.

use std::{collections::BTreeMap, time::Duration};

use faultline_proto::{GpuSample, ListGpuMetricsResponse, Time};
use maud::{Markup, html};

use super::{
    axis::Scale,
    lines::{LineChart, Series},
};
use crate::web::{parts::empty, period::Period, units};

const GIB: f64 = (1u64 << 30) as f64;

type Reading = fn(&GpuSample) -> Option<f64>;

const GAUGES: [(&str, &str, Reading); 4] = [
    ("Temperature", " °C", |sample| sample.temperature_celsius.map(f64::from)),
    ("Power", " W", |sample| sample.power_watts.map(f64::from)),
    ("Utilisation", "%", |sample| sample.utilization_percent.map(f64::from)),
    ("Memory used", " GiB", |sample| sample.memory_used_bytes.map(|bytes| bytes as f64 / GIB)),
];
const COUNTERS: [(&str, &str, Reading); 2] = [
    ("Correctable ECC", " errors", |sample| sample.ecc_correctable.map(|count| count as f64)),
    ("Uncorrectable ECC", " errors", |sample| sample.ecc_uncorrectable.map(|count| count as f64)),
];

/// A chart for each reading, with a line for each GPU. Counters are drawn only once they have counted.
pub fn reading_charts(readings: &ListGpuMetricsResponse, period: Period, moment: Option<(Time, &str)>) -> Markup {
    let has_counted = |read: Reading| readings.samples.iter().filter_map(read).any(|count| count > 0.0);
    let counters = COUNTERS.into_iter().filter(|&(.., read)| has_counted(read));
    let charts = GAUGES.into_iter().chain(counters).filter_map(|(name, unit, read)| {
        let series = by_gpu(readings, read, period.until);
        let peak = series.iter().flat_map(|series| &series.points).map(|&(_, value)| value).reduce(f64::max)?;
        let peak_in_words = format!("peak {}{unit}", units::number(if peak < 10.0 { peak } else { peak.round() }));
        let label = format!("{name}, {peak_in_words}");
        let chart =
            LineChart { label, period, scale: Scale::linear(peak), series, moment, threshold: None, height: 96 };
        Some(html! { figure { figcaption { strong { (name) } span { (peak_in_words) } } (chart) } })
    });
    let charts: Vec<Markup> = charts.collect();
    if charts.is_empty() {
        let advice = html! { "Readings come from NVML or ROCm SMI. " code { "faultline doctor" } " on the node says whether they work." };
        return empty("No readings in this period", advice);
    }
    html! { div.figures { @for chart in charts { (chart) } } }
}

/// A step's peak is drawn at the step's end, so that it never comes before what caused it.
fn by_gpu(readings: &ListGpuMetricsResponse, read: Reading, until: Time) -> Vec<Series> {
    let (mut points, step) = (BTreeMap::<&str, Vec<_>>::new(), Duration::from_secs(readings.step_seconds.into()));
    for sample in &readings.samples {
        let time = sample.time.map(|start| (start + step).min(until));
        points.entry(&sample.pci).or_default().extend(time.zip(read(sample).filter(|value| value.is_finite())));
    }
    points.into_iter().map(|(pci, points)| Series::sampled(pci, points)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hours_peak_is_drawn_at_its_end_and_never_past_the_periods() {
        let at = |hours: i64| Time::from_seconds(hours * 3600);
        let sample = |hour| GpuSample { time: Some(at(hour)), power_watts: Some(700.0), ..GpuSample::default() };
        let readings = ListGpuMetricsResponse { samples: vec![sample(1), sample(5)], step_seconds: 3600 };
        let until = at(5) + Duration::from_secs(60);
        assert_eq!(by_gpu(&readings, GAUGES[1].2, until)[0].points, [(at(2), 700.0), (until, 700.0)]);
    }
}
