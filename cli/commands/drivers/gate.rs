//! Prints the rollout gate's answer.

use std::{io, process::ExitCode};

use faultline_correlate::{ratio_in_words, rounded_up};
use faultline_proto::{CompareDriversResponse, ComparedDriver, RolloutDecision, text::counted};

use crate::output::{self, Cell, Column, Format, Table, Tone, units::number};

/// Gives the gate's exit status, even to a reader that has stopped reading: a closed pipe must not pass a rollout.
pub fn print_comparison(answer: &CompareDriversResponse, format: Format) -> io::Result<ExitCode> {
    let (status, title, tone) = match answer.decision() {
        RolloutDecision::Pass => (0, "Pass", Tone::Good),
        RolloutDecision::Worse => (1, "Worse", Tone::Bad),
        RolloutDecision::Undecided | RolloutDecision::Unspecified => (3, "Undecided", Tone::Warning),
    };
    let printed = match format {
        Format::Text => output::line(Cell::from(title).tone(tone)).and_then(|()| explain(answer)),
        Format::Json | Format::Csv => output::json(answer),
    };
    output::unless_unread(printed).map(|()| ExitCode::from(status))
}

fn explain(answer: &CompareDriversResponse) -> io::Result<()> {
    output::paragraph(&answer.summary)?;
    output::blank()?;
    let observed = answer.observed_ratio.map(|it| ratio_in_words(it.value, it.low, it.high));
    let observed = observed.map(|ratio| match answer.observed_kind.as_str() {
        "all" => ratio,
        kind => format!("{ratio}, for {kind}"),
    });
    output::facts([
        ("Baseline", Cell::maybe(answer.baseline.as_ref().map(side))),
        ("Candidate", Cell::maybe(answer.candidate.as_ref().map(side))),
        ("Fault rate", Cell::maybe(observed)),
        ("Ruled out", Cell::maybe(answer.ruled_out_ratio.map(|ratio| format!("{} times and more", rounded_up(ratio))))),
    ])?;
    if !answer.plan.is_empty() {
        output::heading(format!("What would rule out {} times", answer.ratio))?;
        let mut table =
            Table::new(["canary_nodes", "share", "more_days", "30_days_rule_out"].map(|it| Column::new(it).right()));
        for plan in &answer.plan {
            let sooner = Cell::maybe(plan.ruled_out_in_30_days.map(|ratio| format!("{} times", rounded_up(ratio))));
            table.push([
                plan.nodes.into(),
                format!("{:.0}%", plan.share * 100.0).into(),
                Cell::number(plan.days),
                sooner,
            ]);
        }
        table.print()?;
    }
    if !answer.kinds.is_empty() {
        output::heading("Separate faults on comparable nodes")?;
        let counts = ["baseline", "candidate", "fair_share"].map(|name| Column::new(name).right());
        let mut table = Table::new([Column::new("kind")].into_iter().chain(counts).collect::<Vec<_>>());
        for kind in &answer.kinds {
            let share = Cell::from(format!("{:.1}", kind.expected_episodes));
            table.push([kind.kind().into(), kind.baseline_episodes.into(), kind.candidate_episodes.into(), share]);
        }
        table.print()?;
    }
    if !answer.new_fingerprints.is_empty() {
        output::heading("Crashes seen only on the candidate")?;
        let mut table = Table::new([
            Column::new("fingerprint"),
            Column::new("kind"),
            Column::new("faults").right(),
            Column::new("nodes").right(),
            Column::new("summary").clip(),
        ]);
        for it in &answer.new_fingerprints {
            let (fingerprint, summary) = (Cell::from(&it.fingerprint), Cell::from(&it.summary));
            table.push([fingerprint, it.kind().into(), it.faults.into(), it.nodes.into(), summary]);
        }
        table.print()?;
    }
    if !answer.warnings.is_empty() {
        output::heading("Warnings")?;
        output::bullets(&answer.warnings)?;
    }
    Ok(())
}

fn side(driver: &ComparedDriver) -> String {
    let racks = if driver.racks > 0 { format!(" in {}", counted(driver.racks, "rack")) } else { String::new() };
    let (nodes, episodes) = (counted(driver.nodes, "node"), counted(driver.episodes, "fault"));
    format!("{}: {nodes}{racks}, {episodes} in {} node-days", driver.value, number(driver.node_days))
}
