//! Charts as inline SVG. Positions across are percentages, so a chart fits any width and its text keeps its size.

mod axis;
mod counts;
mod lines;
mod readings;
mod timeline;

use faultline_proto::Estimate;
use maud::{Markup, html};

pub use self::{
    axis::Scale,
    counts::{Buckets, fault_counts, strips},
    lines::{Series, evidence, rollout},
    readings::reading_charts,
    timeline::job_timeline,
};
use super::{period::Period, units};

fn percent(value: f64) -> String {
    format!("{value:.2}%")
}

/// A dot and its interval, on a line from zero to `most`.
pub fn interval(estimate: Estimate, most: f64) -> Markup {
    let x = |value: f64| percent((value / most * 100.0).clamp(0.0, 100.0));
    let [value, low, high] = [estimate.value, estimate.low, estimate.high].map(units::number);
    html! {
        svg.interval height="16" role="img" aria-label={ (value) ", probably between " (low) " and " (high) } {
            line.grid x1="0" x2="100%" y1="8" y2="8" {}
            line.range x1=(x(estimate.low)) x2=(x(estimate.high)) y1="8" y2="8" {}
            circle cx=(x(estimate.value)) cy="8" r="4.5" {}
        }
    }
}

/// The end of an axis for these intervals. One that is wide for lack of data must not squeeze the others.
pub fn interval_axis(estimates: impl Iterator<Item = Estimate> + Clone) -> f64 {
    let most = |value: fn(Estimate) -> f64| estimates.clone().map(value).fold(0.0, f64::max);
    let (value, high) = (most(|estimate| estimate.value), most(|estimate| estimate.high));
    (if value > 0.0 { high.min(2.5 * value) } else { high }).max(f64::MIN_POSITIVE)
}
