//! `faultline alerts`.

use std::{io, process::ExitCode};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use faultline_correlate::alert_types::{ALERT_TYPES, Course};
use faultline_proto::{Alert, AlertStatus, GetAlertRequest, ListAlertsRequest, Severity, Time, client::Connection};

use crate::{
    client::ServerArgs,
    output::{self, Cell, Column, Format, FormatArgs, Listing, Tone},
    parse::{self, one_of},
};

/// The most that the API gives.
const MOST_ALERTS: usize = 10_000;
const MOST_IN_FULL: usize = 10;
const MOST_RESOLVED: usize = 20;

const EXAMPLES: &str = "\
Examples:
  faultline alerts
  faultline alerts --status firing --severity critical --json
  faultline alerts --name DriverRegression --since 30d --full";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Show this one alert
    #[arg(conflicts_with_all = ["status", "severity", "name", "since", "episodes"])]
    id: Option<String>,
    /// Only alerts in this state
    #[arg(long, ignore_case = true, value_parser = one_of(AlertStatus::ALL, AlertStatus::name))]
    status: Option<AlertStatus>,
    /// Only alerts of this severity or worse
    #[arg(long, ignore_case = true, value_parser = one_of(Severity::ALL, Severity::name))]
    severity: Option<Severity>,
    /// Only alerts with these names
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = names())]
    name: Vec<String>,
    /// Leave out alerts that were resolved before this time: 2h, yesterday, 2026-01-31
    #[arg(long, value_name = "TIME", value_parser = parse::time, allow_hyphen_values = true)]
    since: Option<Time>,
    /// List each time that an alert fired, and not only the latest
    #[arg(long)]
    episodes: bool,
    /// Show every alert's evidence and advice, not only those of the first ten that fire
    #[arg(long, conflicts_with = "csv")]
    full: bool,
    /// Give each alert one line
    #[arg(long, conflicts_with = "full")]
    brief: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    server: ServerArgs,
}

fn names() -> impl TypedValueParser<Value = String> {
    let names = || ALERT_TYPES.iter().filter(|it| it.course == Course::Lasting).map(|it| it.name);
    PossibleValuesParser::new(names())
        .map(move |given| names().find(|name| name.eq_ignore_ascii_case(&given)).map_or(given, str::to_owned))
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let alerts = args.server.call(async |connection| args.fetch(&connection).await)?;
    match args.format.format() {
        Format::Text if !args.brief && !alerts.is_empty() => args.explain(&alerts)?,
        format => list(&alerts, format)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    async fn fetch(&self, connection: &Connection) -> anyhow::Result<Vec<Alert>> {
        if let Some(id) = self.id.clone() {
            let request = GetAlertRequest { id, started: None };
            return Ok(Vec::from_iter(connection.query().get_alert(request).await?.into_inner().alert));
        }
        let request = ListAlertsRequest {
            status: self.status.unwrap_or_default().into(),
            since: self.since,
            until: None,
            limit: MOST_ALERTS as u32,
            names: self.name.clone(),
            earlier_episodes: self.episodes,
        };
        let mut alerts = connection.query().list_alerts(request).await?.into_inner().alerts;
        if alerts.len() == MOST_ALERTS {
            output::note(format!("Only the first {MOST_ALERTS} alerts were read. Narrow them by --status or --since."));
        }
        alerts.retain(|alert| alert.severity() >= self.severity.unwrap_or_default());
        Ok(alerts)
    }

    /// The alerts that matter most in full, and the rest in a table.
    fn explain(&self, alerts: &[Alert]) -> io::Result<()> {
        let firing = alerts.iter().take_while(|alert| alert.is_firing()).count();
        let in_full = if self.full || self.id.is_some() { alerts.len() } else { firing.min(MOST_IN_FULL) };
        let asked_for_the_past = self.status.is_some() || self.since.is_some() || self.episodes;
        let shown =
            if asked_for_the_past { alerts.len() } else { alerts.len().min(in_full.max(firing + MOST_RESOLVED)) };
        if in_full == 0 && self.status.is_none() {
            output::line(Cell::from("Nothing is firing.").tone(Tone::Good))?;
        }
        for (index, alert) in alerts[..in_full].iter().enumerate() {
            if index > 0 {
                output::blank()?;
            }
            output::alert_details(alert)?;
        }
        if in_full < shown {
            if in_full > 0 {
                output::heading("Other alerts")?;
            }
            list(&alerts[in_full..shown], Format::Text)?;
        }
        if shown < alerts.len() {
            output::note(format!("{} more are resolved. Add --status resolved to list them.", alerts.len() - shown));
        }
        Ok(())
    }
}

fn list(alerts: &[Alert], format: Format) -> io::Result<()> {
    let columns = [
        Column::new("status"),
        Column::new("name"),
        Column::new("severity").optional(),
        Column::new("starts_at"),
        Column::new("id").optional(),
        Column::new("summary").clip(),
        Column::new("ends_at").csv_only(),
        Column::new("labels").csv_only(),
        Column::new("evidence").csv_only(),
        Column::new("advice").csv_only(),
        Column::new("acknowledged_by").optional(),
    ];
    let mut listing = Listing::new(format, columns)?;
    for alert in alerts {
        let cells = [
            Cell::alert_status(alert),
            Cell::from(&alert.name),
            alert.severity().into(),
            Cell::ago(alert.starts_at),
            Cell::from(&alert.id).tone(Tone::Faint),
            Cell::from(&alert.summary),
            Cell::time(alert.ends_at),
            output::pairs(&alert.labels).into(),
            alert.evidence.join(" ").into(),
            Cell::from(&alert.advice),
            Cell::maybe(alert.acknowledgement.as_ref().map(|word| &word.by)),
        ];
        listing.push(alert, cells)?;
    }
    listing.finish("No alerts.")
}
