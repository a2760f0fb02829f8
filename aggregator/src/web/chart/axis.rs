//! Time across, and values up.

use faultline_proto::Time;
use maud::{Markup, html};

use super::percent;
use crate::web::{period::Period, units};

pub const MINUTE: i64 = 60;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

const ROUND_STEPS: [i64; 20] = [
    1,
    2,
    5,
    15,
    30,
    MINUTE,
    2 * MINUTE,
    5 * MINUTE,
    10 * MINUTE,
    15 * MINUTE,
    30 * MINUTE,
    HOUR,
    2 * HOUR,
    3 * HOUR,
    6 * HOUR,
    12 * HOUR,
    DAY,
    2 * DAY,
    5 * DAY,
    7 * DAY,
];

impl Period {
    /// From 0 to 100.
    pub(super) fn x(self, time: Time) -> f64 {
        let length = self.until.since(self.since).as_secs_f64().max(1e-6);
        (time.since(self.since).as_secs_f64() / length * 100.0).min(100.0)
    }

    /// The shortest round number of seconds that cuts the period into `most` pieces or fewer.
    pub fn step(self, most: i64) -> i64 {
        let least = self.until.since(self.since).as_secs() as i64 / most;
        ROUND_STEPS.into_iter().find(|&step| step >= least).unwrap_or((least / (7 * DAY) + 1) * 7 * DAY)
    }

    /// Labelled times, for under a chart.
    pub(super) fn axis(self) -> Markup {
        let step = self.step(7);
        let ticks =
            (self.since.seconds().div_euclid(step) + 1..=self.until.seconds().div_euclid(step)).map(|at| at * step);
        let ticks = ticks.map(|seconds| (self.x(Time::from_seconds(seconds)), tick_label(seconds, step)));
        html! {
            svg.axis height="20" aria-hidden="true" {
                @for (x, label) in ticks.filter(|(x, _)| (3.0..=97.0).contains(x)) {
                    g { line x1=(percent(x)) x2=(percent(x)) y1="0" y2="4" {} text x=(percent(x)) y="17" { (label) } }
                }
            }
        }
    }
}

fn tick_label(seconds: i64, step: i64) -> String {
    let format = match step {
        _ if step > 50 * DAY => "%b %Y",
        _ if step >= HOUR && seconds % DAY == 0 => "%b %-d",
        MINUTE.. => "%H:%M",
        _ => "%H:%M:%S",
    };
    Time::from_seconds(seconds).timestamp().strftime(format).to_string()
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scale {
    /// From zero.
    Linear { top: f64 },
    /// From one, in powers of ten.
    Log { decades: u32 },
}

impl Scale {
    pub fn linear(peak: f64) -> Self {
        let power = 10f64.powf(peak.max(2.0).log10().floor());
        let top =
            [1.0, 2.0, 3.0, 4.0, 6.0, 8.0].into_iter().map(|digit| digit * power).find(|&top| top >= peak.max(2.0));
        Self::Linear { top: top.unwrap_or(10.0 * power) }
    }

    pub fn log(peak: f64) -> Self {
        Self::Log { decades: (peak * 1.5).log10().ceil().clamp(1.0, 12.0) as u32 }
    }

    /// From 100 at the bottom to 0 at the top.
    pub(super) fn y(self, value: f64) -> f64 {
        let share = match self {
            Self::Linear { top } => value / top,
            Self::Log { decades } => value.max(1.0).log10() / f64::from(decades),
        };
        100.0 - 100.0 * share.clamp(0.0, 1.0)
    }

    /// Labelled lines, for behind a chart.
    pub(super) fn grid(self) -> Markup {
        let values: Vec<f64> = match self {
            Self::Linear { top } => vec![0.0, top / 2.0, top],
            Self::Log { decades } => {
                (0..=decades as i32).step_by(1 + decades as usize / 5).map(|it| 10f64.powi(it)).collect()
            }
        };
        html! {
            @for value in values {
                @let y = percent(self.y(value));
                line.grid x1="0" x2="100%" y1=(y) y2=(y) {}
                text.value x="-8" y=(y) dy="4" { (short(value)) }
            }
        }
    }
}

fn short(value: f64) -> String {
    let suffixes = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (unit, suffix) = suffixes.into_iter().find(|&(unit, _)| value >= unit).unwrap_or((1.0, ""));
    let digits = units::number(value / unit);
    format!("{}{suffix}", if digits.contains('.') { digits.trim_end_matches('0') } else { &digits })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_period_is_cut_into_a_bounded_number_of_steps() {
        for seconds in [1, 59, HOUR, 7 * DAY, 400 * DAY, 9000 * 365 * DAY] {
            let period = Period { since: Time::default(), until: Time::from_seconds(seconds) };
            assert!(seconds / period.step(7) <= 8, "{seconds}");
        }
    }

    #[test]
    fn a_scale_ends_on_a_round_number_above_its_peak() {
        assert_eq!(
            [0.0, 83.0, 100.0, 655.0].map(Scale::linear),
            [2.0, 100.0, 100.0, 800.0].map(|top| Scale::Linear { top })
        );
        assert_eq!([1500.0, 1.5, 200.0].map(short), ["1.5k", "1.5", "200"]);
    }
}
