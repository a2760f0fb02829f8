//! What the terminal shows once the demo is ready.

use faultline_proto::{AlertStatus, ListAlertsRequest, client::DEFAULT_SERVER, text::counted};

use super::{
    Demo,
    fleet::{BAD_NVIDIA_DRIVER, OLD_NVIDIA_DRIVER},
    story::DAYS,
};
use crate::output;

impl Demo {
    /// Shows the driver alerts that the aggregator has raised, whatever they are, and what to try next.
    pub async fn print_tour(&self, server: &str, dashboard: &str) -> anyhow::Result<()> {
        let request = ListAlertsRequest { status: AlertStatus::Firing.into(), ..Default::default() };
        let alerts = self.connection.query().list_alerts(request).await?.into_inner().alerts;
        let (about_drivers, others): (Vec<_>, Vec<_>) =
            alerts.iter().partition(|alert| alert.name == "DriverRegression");
        let faults: usize = self.story.nodes.iter().map(|node| node.faults.len()).sum();
        output::blank()?;
        output::paragraph(format!(
            "A simulated fleet of {} NVIDIA and AMD nodes has sent {DAYS} days of logs, with {faults} faults in them.",
            self.story.nodes.len()
        ))?;
        for alert in about_drivers {
            output::blank()?;
            output::alert_details(alert)?;
        }
        output::blank()?;
        output::heading("In another terminal, try")?;
        let (program, others) = (crate::program_name(), counted(others.len(), "more alert"));
        let flag = if server == DEFAULT_SERVER { String::new() } else { format!(" --server {server}") };
        let commands = [
            (format!("job {}", self.story.hardware_job), "code, driver or hardware?"),
            (format!("job {}", self.story.buggy_job), "and this one?"),
            (format!("job {}", self.story.fabric_job), "no GPU failed here"),
            ("jobs".to_owned(), "the last day's, with each outcome"),
            ("drivers --by kernel".to_owned(), "kernels are tested too"),
            (format!("drivers --compare {OLD_NVIDIA_DRIVER} {BAD_NVIDIA_DRIVER}"), "may the rollout go on?"),
            ("alerts".to_owned(), others.as_str()),
            ("faults --follow".to_owned(), "as they happen"),
        ];
        let width = commands.iter().map(|(command, _)| command.len()).max().unwrap_or_default() + flag.len();
        for (command, purpose) in commands {
            output::line(format!("  {program} {:width$}  # {purpose}", command + &flag))?;
        }
        output::blank()?;
        Ok(output::line(format!("The dashboard is at {dashboard}/. Ctrl-C stops the demo."))?)
    }
}
