//! A verdict, for people.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use faultline_proto::{Action, Blame, Confidence, Fault, JobGpus, JobVerdict, Outcome, text::counted};

use crate::{
    output::{self, Cell, Column, Table, Tone, units},
    parse::fold_hosts,
};

const EXCERPT_LINES_SHOWN: usize = 4;
const TIMELINE_SHOWN: usize = 20;
const GPU_LINES_SHOWN: usize = 4;

/// As in "hardware (high confidence), reboot_node n4: GPU 3 on n4 fell off the bus...".
pub fn brief(verdict: &JobVerdict) -> String {
    let account = verdict.summary.split_once(". ").map_or(verdict.summary.as_str(), |(_, account)| account);
    let action = match verdict.action() {
        Action::None => String::new(),
        action if action.is_for_the_node() => format!(", {action} {}", fold_hosts(&verdict.suspect_nodes)),
        action => format!(", {action}"),
    };
    let sureness = sureness(verdict).map(|sureness| format!(" ({sureness})")).unwrap_or_default();
    format!("{}{sureness}{action}: {account}", verdict.blame())
}

fn sureness(verdict: &JobVerdict) -> Option<String> {
    let confidence =
        (verdict.confidence() != Confidence::Unspecified).then(|| format!("{} confidence", verdict.confidence()));
    let parts: Vec<String> = confidence.into_iter().chain(verdict.provisional.then(|| "provisional".into())).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

pub fn blame_tone(blame: Blame) -> Tone {
    if matches!(blame, Blame::Hardware | Blame::Driver) { Tone::Bad } else { Tone::Plain }
}

pub fn print(verdict: &JobVerdict) -> io::Result<()> {
    output::paragraph(Cell::from(&verdict.summary).tone(Tone::Strong))?;
    output::blank()?;
    let nodes: BTreeSet<&str> = verdict.nodes.iter().map(|stay| stay.node.as_str()).collect();
    let blame = match sureness(verdict).filter(|_| verdict.blame() != Blame::None || verdict.provisional) {
        Some(sureness) => format!("{} ({sureness})", verdict.blame()),
        None => verdict.blame().to_string(),
    };
    let lost = verdict.gpu_hours_lost.map(|hours| format!("up to {} GPU-hours", units::number(hours)));
    let libraries = Vec::from_iter(verdict.libraries.iter().map(|(name, version)| format!("{name} {version}")));
    let facts = [
        ("Job", Cell::from(identity(verdict))),
        ("Outcome", Cell::from(outcome(verdict))),
        ("Started", Cell::time(verdict.started)),
        ("Failed", Cell::time(verdict.time)),
        (
            "Ended",
            Cell::time(
                verdict.ended.filter(|ended| verdict.time.is_none_or(|failed| ended.since(failed).as_secs() > 0)),
            ),
        ),
        ("Blame", Cell::from(blame).tone(blame_tone(verdict.blame()))),
        ("Cause", Cell::maybe(verdict.first_cause.as_ref().map(cause))),
        ("Action", Cell::maybe(Some(verdict.action()).filter(|action| *action != Action::None))),
        ("Look at", Cell::from(fold_hosts(&verdict.suspect_nodes))),
        ("Victims", Cell::maybe(Some(verdict.victim_count).filter(|count| *count > 0))),
        ("Lost", Cell::maybe(lost)),
        ("Ran on", Cell::from(fold_hosts(nodes))),
        ("With", Cell::from(libraries.join(", "))),
    ];
    let labels = ["GPUs"].into_iter().chain(std::iter::repeat(""));
    output::facts(facts.into_iter().chain(labels.zip(gpus(&verdict.gpus).into_iter().map(Cell::from))))?;
    print_attempts(verdict)?;
    if !verdict.evidence.is_empty() {
        output::heading("Evidence")?;
        output::bullets(&verdict.evidence)?;
    }
    if let Some(cause) = verdict.first_cause.as_ref().filter(|cause| !cause.excerpt.is_empty()) {
        output::heading("First cause")?;
        output::quote(&cause.excerpt.lines().take(EXCERPT_LINES_SHOWN).collect::<Vec<_>>().join("\n"))?;
    }
    print_timeline(verdict)?;
    if !verdict.other_clusters.is_empty() {
        output::blank()?;
        output::paragraph(format!("The id is also used in {}; see --cluster.", verdict.other_clusters.join(", ")))?;
    }
    Ok(())
}

/// As in "81241 (81234_7), user user1".
fn identity(verdict: &JobVerdict) -> String {
    let job = verdict.job.clone().unwrap_or_default();
    let aliases = if verdict.aliases.is_empty() { String::new() } else { format!(" ({})", verdict.aliases.join(", ")) };
    let attempt = job.attempt.filter(|attempt| *attempt > 0 || !verdict.attempts.is_empty());
    let traits = [("name", job.name), ("user", job.user), ("cluster", job.cluster)].into_iter();
    let traits = traits.chain(attempt.map(|it| ("attempt", it.to_string()))).filter(|(_, value)| !value.is_empty());
    job.id + &aliases + &traits.map(|(key, value)| format!(", {key} {value}")).collect::<String>()
}

/// As in "failed, exit code 1".
fn outcome(verdict: &JobVerdict) -> String {
    let code =
        verdict.exit_code.filter(|_| verdict.outcome() != Outcome::Succeeded).map(|code| format!("exit code {code}"));
    let parts = [verdict.outcome().name().to_owned(), code.unwrap_or_default(), verdict.signal.clone()];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(", ")
}

/// As in "gpu_lost, rank 139, on node-17, 0000:3b:00.0".
fn cause(cause: &Fault) -> String {
    let rank = cause.rank.map(|rank| format!("rank {rank}")).unwrap_or_default();
    let node = if cause.node.is_empty() { String::new() } else { format!("on {}", cause.node) };
    let parts = [cause.kind().name(), &rank, &node, &cause.pci, &cause.component];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(", ")
}

/// A line for each set of nodes that are alike, as in "gpu[01-04]: GPUs 0, 1; H100; driver 570.86.15".
fn gpus(nodes: &[JobGpus]) -> Vec<String> {
    let mut alike = BTreeMap::<String, (usize, Vec<&str>)>::new();
    for (place, it) in nodes.iter().enumerate() {
        let name =
            |gpu: &faultline_proto::Gpu| gpu.index.map_or(gpu.pci.clone(), |index| format!("{index} ({})", gpu.pci));
        let held = Vec::from_iter(it.gpus.iter().map(name)).join(", ");
        let driver = if it.driver_version.is_empty() { String::new() } else { format!("driver {}", it.driver_version) };
        let parts = [&it.gpu_model, &driver, &held].into_iter().filter(|part| !part.is_empty());
        alike.entry(Vec::from_iter(parts.cloned()).join("; ")).or_insert((place, Vec::new())).1.push(&it.node);
    }
    let mut alike = Vec::from_iter(alike);
    alike.sort_by_key(|(_, (place, _))| *place);
    let more = alike.iter().skip(GPU_LINES_SHOWN).map(|(_, (_, nodes))| nodes.len()).sum::<usize>();
    let lines =
        alike.into_iter().take(GPU_LINES_SHOWN).map(|(what, (_, nodes))| format!("{}: {what}", fold_hosts(nodes)));
    lines.chain((more > 0).then(|| format!("and others on {}; see --json", counted(more, "node")))).collect()
}

fn print_attempts(verdict: &JobVerdict) -> io::Result<()> {
    if verdict.attempts.is_empty() {
        return Ok(());
    }
    output::heading("Attempts (see --attempt)")?;
    let [attempt, started, ended, outcome, blame, cause, nodes] =
        ["attempt", "started", "ended", "outcome", "blame", "cause", "nodes"].map(Column::new);
    let mut table = Table::new([
        attempt.right(),
        started.optional(),
        ended.optional(),
        outcome,
        blame,
        cause.optional(),
        nodes.clip(),
    ]);
    for it in &verdict.attempts {
        let number = it.job.as_ref().and_then(|job| job.attempt);
        table.push([
            Cell::maybe(number).tone(if it.job == verdict.job { Tone::Strong } else { Tone::Plain }),
            Cell::time(it.started),
            Cell::time(it.ended),
            Cell::from(it.outcome()),
            Cell::from(it.blame()).tone(blame_tone(it.blame())),
            Cell::maybe(it.first_cause.as_ref().map(Fault::kind)),
            Cell::from(fold_hosts(it.nodes.iter().map(|stay| &stay.node))),
        ]);
    }
    table.print()
}

fn print_timeline(verdict: &JobVerdict) -> io::Result<()> {
    if verdict.timeline.is_empty() {
        return Ok(());
    }
    output::heading("Timeline")?;
    let mut table = Table::new([
        Column::new("time"),
        Column::new("node"),
        Column::new("rank").right().optional(),
        Column::new("source").optional(),
        Column::new("kind"),
        Column::new("count").right().optional(),
        Column::new("summary").clip(),
    ]);
    let is_cause = |id: &str| verdict.first_cause.as_ref().is_some_and(|cause| cause.id == id);
    let shown =
        verdict.timeline.iter().enumerate().filter(|(index, fault)| *index < TIMELINE_SHOWN || is_cause(&fault.id));
    let mut left = verdict.timeline.len().max(verdict.timeline_count as usize);
    for (_, fault) in shown {
        left -= 1;
        table.push([
            Cell::time(fault.time),
            Cell::from(&fault.node),
            Cell::maybe(fault.rank),
            Cell::from(fault.source()),
            Cell::from(fault.kind()).tone(if is_cause(&fault.id) { Tone::Bad } else { Tone::Plain }),
            Cell::from(fault.count),
            Cell::from(&fault.summary),
        ]);
    }
    table.print()?;
    if left > 0 {
        output::line(Cell::from(format!("and {}; see --json", counted(left, "more fault"))).tone(Tone::Faint))?;
    }
    Ok(())
}
