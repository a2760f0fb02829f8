//! One value, as a person reads it and as a spreadsheet takes it.

use std::fmt::Display;

use faultline_proto::{Alert, Severity, Time, text::printable};

use super::units;

/// What a colour means. The words must say it too.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Strong,
    Faint,
    Good,
    Warning,
    Bad,
}

impl From<Severity> for Tone {
    fn from(severity: Severity) -> Self {
        match severity {
            Severity::Critical => Self::Bad,
            Severity::Warning => Self::Warning,
            Severity::Info | Severity::Unspecified => Self::Plain,
        }
    }
}

/// Anything that displays converts into a cell. The default is an unknown value.
#[derive(Debug, Clone, Default)]
pub struct Cell {
    pub(super) text: String,
    /// What CSV holds, where that differs from the text.
    exact: Option<String>,
    pub(super) tone: Tone,
}

impl<T: Display> From<T> for Cell {
    fn from(value: T) -> Self {
        Self { text: printable(&value.to_string()).into_owned(), ..Self::default() }
    }
}

impl Cell {
    pub fn maybe(value: Option<impl Display>) -> Self {
        value.map(Self::from).unwrap_or_default()
    }

    /// Local time for people, and RFC 3339 in CSV.
    pub fn time(time: impl Into<Option<Time>>) -> Self {
        time.into().map(|time| Self::from(units::local_time(time)).exactly(time)).unwrap_or_default()
    }

    /// As in "3m ago" for people, and RFC 3339 in CSV.
    pub fn ago(time: impl Into<Option<Time>>) -> Self {
        time.into().map(|time| Self::from(units::ago(time)).exactly(time)).unwrap_or_default()
    }

    /// Rounded for people, and exact in CSV.
    pub fn number(value: f64) -> Self {
        Self::from(units::number(value)).exactly(value)
    }

    pub fn severity(severity: Severity) -> Self {
        Self::from(severity).tone(severity)
    }

    /// In its severity's tone while it fires.
    pub fn alert_status(alert: &Alert) -> Self {
        let tone = if alert.is_firing() { Tone::from(alert.severity()) } else { Tone::Faint };
        Self::from(alert.status()).tone(tone)
    }

    pub fn tone(self, tone: impl Into<Tone>) -> Self {
        Self { tone: tone.into(), ..self }
    }

    /// Gives CSV another value than people see.
    pub fn exactly(self, value: impl Display) -> Self {
        Self { exact: Some(printable(&value.to_string()).into_owned()), ..self }
    }

    pub(super) fn exact(&self) -> &str {
        self.exact.as_ref().unwrap_or(&self.text)
    }

    pub(super) fn styled(&self) -> String {
        let style = match self.tone {
            Tone::Plain => anstyle::Style::new(),
            Tone::Strong => anstyle::Style::new().bold(),
            Tone::Faint => anstyle::Style::new().dimmed(),
            Tone::Good => anstyle::AnsiColor::Green.on_default(),
            Tone::Warning => anstyle::AnsiColor::Yellow.on_default(),
            Tone::Bad => anstyle::AnsiColor::Red.on_default().bold(),
        };
        format!("{style}{}{style:#}", self.text)
    }
}
