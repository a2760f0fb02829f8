//! `/gpus/UUID/report` and `/nodes/NAME/report`: plain text to attach to a return.
//!
//! It leaves the site, so it cites only the kernel and the device, and no job's output, name or user.

use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
    time::Duration,
};

use axum::{extract::Path, response::IntoResponse};
use faultline_model::{Subject, xid};
use faultline_proto::{
    Blame, Event, Fault, FaultFilter, GetGpuRequest, GetNodeRequest, Gpu, GpuPlacement, Kind, ListFaultsRequest,
    ListGpuMetricsRequest, Severity, Source, Time, text::printable,
};
use futures_util::future::try_join_all;
use regex_lite::Regex;
use tonic::Status;

use super::{gpu, last_readings};
use crate::{
    service::Queries,
    web::{layout::Answer, words},
};

/// Of each source and severity, so that no flood of corrected errors can hide a grave one.
const MOST_FAULTS: u32 = 1000;
const QUOTED_OF_A_CODE: usize = 3;
const MOST_BOARDS: usize = 64;
const COUNTERS_WITHIN: Duration = Duration::from_secs(1000 * 86_400);

struct Board {
    gpu: Gpu,
    stays: Vec<GpuPlacement>,
    /// By name: the highest, and the latest. The driver counts from zero at each boot.
    counters: BTreeMap<String, (u64, Option<u64>)>,
}

pub async fn of_gpu(queries: Queries, Path(name): Path<String>) -> Answer {
    let board = Board::named(&queries, &name).await?;
    let filter = FaultFilter { gpu_uuid: board.gpu.uuid.clone(), ..Default::default() };
    let (faults, is_whole) = faults(&queries, filter).await?;
    let node = board.stays.last().map(|stay| stay.node.clone()).unwrap_or_default();
    let state = queries.get_node(GetNodeRequest { node }).await?.node.and_then(|node| node.state);
    let mut report = Report::new(state.is_some_and(|state| state.simulated));
    report.board(&board, faults.iter().collect());
    report.finish(is_whole)
}

pub async fn of_node(queries: Queries, Path(name): Path<String>) -> Answer {
    let answer = queries.get_node(GetNodeRequest { node: name.clone() }).await?;
    let state = answer.node.and_then(|node| node.state).unwrap_or_default();
    let past = answer.history.iter().rev().filter_map(|line| match &line.event {
        Some(Event::Node(state)) => Some(state),
        _ => None,
    });
    let mut seen = BTreeSet::new();
    let listed = [&state].into_iter().chain(past).flat_map(|state| &state.gpus).map(|gpu| gpu.uuid.as_str());
    let uuids = Vec::from_iter(listed.filter(|uuid| !uuid.is_empty() && seen.insert(*uuid)).take(MOST_BOARDS));
    let boards = try_join_all(uuids.into_iter().map(|uuid| Board::named(&queries, uuid))).await?;
    let (faults, is_whole) = faults(&queries, FaultFilter { nodes: vec![name], ..Default::default() }).await?;

    let mut report = Report::new(state.simulated);
    report.fact("Host", &state.node);
    report.fact("Driver now", &state.driver_version);
    report.fact("Kernel now", &state.kernel_release);
    let mut parts = Vec::from_iter(boards.iter().map(|board| (Some(board), Vec::new())).chain([(None, Vec::new())]));
    for fault in &faults {
        let owner = boards.iter().position(|board| board.had(fault)).unwrap_or(boards.len());
        parts[owner].1.push(fault);
    }
    parts.sort_by_key(|(_, faults)| Reverse(faults.iter().map(|fault| gravity(fault)).max()));
    for (board, faults) in parts {
        match board {
            Some(board) => report.board(board, faults),
            None if faults.is_empty() && !boards.is_empty() => {}
            None => {
                report.section("The host, and faults that name no known board");
                report.evidence(faults);
            }
        }
    }
    report.finish(is_whole)
}

impl Board {
    async fn named(queries: &Queries, name: &str) -> Result<Self, Status> {
        let answer = queries.get_gpu(GetGpuRequest { gpu_uuid: name.to_owned() }).await?;
        let (gpu, since) = (answer.gpu.unwrap_or_default(), Some(Time::now() - COUNTERS_WITHIN));
        let request = ListGpuMetricsRequest { gpu_uuid: gpu.uuid.clone(), since, ..Default::default() };
        let (peaks, latest) =
            tokio::try_join!(queries.list_gpu_metrics(request), last_readings(queries, "", &gpu.uuid))?;
        let mut counters = BTreeMap::<String, (u64, Option<u64>)>::new();
        for (name, count) in peaks.samples.iter().chain(&latest).flat_map(gpu::totals) {
            let (highest, _) = counters.entry(name.to_owned()).or_default();
            *highest = count.max(*highest);
        }
        for (name, count) in latest.last().into_iter().flat_map(gpu::totals) {
            counters.entry(name.to_owned()).or_default().1 = Some(count);
        }
        Ok(Self { gpu, stays: answer.placements, counters })
    }

    fn had(&self, fault: &Fault) -> bool {
        fault.gpu_uuid == self.gpu.uuid || self.stays.iter().any(|stay| stay.had(fault))
    }
}

/// What the kernel and the devices reported, oldest first, and whether that is all of it.
async fn faults(queries: &Queries, filter: FaultFilter) -> Result<(Vec<Fault>, bool), Status> {
    let (mut faults, mut is_whole) = (BTreeMap::new(), true);
    for source in [Source::Kernel, Source::Device] {
        for severity in [Severity::Unspecified, Severity::Warning, Severity::Critical] {
            let filter = Some(FaultFilter { source: source.into(), least_severity: severity.into(), ..filter.clone() });
            let page =
                queries.list_faults(ListFaultsRequest { filter, page_size: MOST_FAULTS, ..Default::default() }).await?;
            faults.extend(page.faults.into_iter().map(|fault| ((fault.time, fault.id.clone()), fault)));
            if page.next_page_token.is_empty() {
                break;
            }
            is_whole = false;
        }
    }
    Ok((faults.into_values().filter(is_a_ground).collect(), is_whole))
}

/// The kernel also logs what jobs and file servers do. That is no ground for a return, and its lines name them.
fn is_a_ground(fault: &Fault) -> bool {
    fault.blame() != Blame::Application
        && !matches!(fault.kind(), Kind::HostOutOfMemory | Kind::RuntimeCrash)
        && !matches!(Subject::of(fault), Subject::Shared(_))
}

/// Drivers name the process that held the GPU, and a job chooses that name.
fn without_process_names(line: &str) -> Cow<'_, str> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        let forms = r"(\bname=)[^,]+|\b((?i:process|thread|task|comm):? ).{1,32}?( (?i:pid)\b)|\b(Comm: |process )\S+$|\b(Comm: )\S+";
        Regex::new(forms).expect("the pattern is fixed and tested")
    });
    NAME.replace_all(line, "$1$2$4$5***$3")
}

fn gravity(fault: &Fault) -> impl Ord + use<> {
    (fault.severity, fault.action)
}

struct Report(Vec<String>);

impl Report {
    fn new(is_simulated: bool) -> Self {
        let title = format!("GPU fault report, {} UTC", words::full_time(Time::now()));
        Self(
            [title]
                .into_iter()
                .chain(is_simulated.then(|| "SIMULATED: this hardware does not exist.".into()))
                .collect(),
        )
    }

    fn section(&mut self, title: &str) {
        self.0.extend([String::new(), title.to_owned()]);
    }

    fn fact(&mut self, label: &str, value: &str) {
        self.0.extend((!value.is_empty()).then(|| format!("  {label:<24} {value}")));
    }

    fn board(&mut self, Board { gpu, stays, counters }: &Board, faults: Vec<&Fault>) {
        let serial = if gpu.serial.is_empty() { "no serial reported" } else { &gpu.serial };
        self.section(&format!("GPU {}", words::dotted([&gpu.model, serial, &gpu.uuid])));
        self.evidence(faults);
        self.0.push(String::new());
        self.fact("Part number", &gpu.board_part);
        self.fact("VBIOS", &gpu.vbios);
        for stay in stays.iter().rev() {
            let label = if stay.until.is_some() {
                "Removed from"
            } else if stay.missing_since.is_some() {
                "Missing from"
            } else {
                "Installed"
            };
            self.fact(label, &format!("{} at {}. {}", stay.node, stay.pci, gpu::stay(stay)));
            self.fact("  Drivers there", &stay.driver_versions.join(", "));
            self.fact("  Last kernel there", &stay.kernel_release);
        }
        for (name, (highest, latest)) in counters {
            let since = latest
                .filter(|latest| latest < highest)
                .map(|it| format!(" at its highest, and {it} since it was last reset"));
            self.fact(name, &format!("{highest}{}", since.unwrap_or_default()));
        }
    }

    /// Takes faults oldest first. The gravest code comes first, with its first fault and its latest.
    fn evidence(&mut self, faults: Vec<&Fault>) {
        if faults.is_empty() {
            return self.0.push("  The kernel and the device have reported no fault.".to_owned());
        }
        let mut by_code = BTreeMap::<String, Vec<&Fault>>::new();
        faults.into_iter().for_each(|fault| by_code.entry(code(fault)).or_default().push(fault));
        let mut by_code = Vec::from_iter(by_code);
        by_code.sort_by_key(|(_, faults)| Reverse(faults.iter().map(|fault| gravity(fault)).max()));
        for (code, faults) in by_code {
            let [first, last] = [faults[0].at(), faults[faults.len() - 1].last_at()].map(words::full_time);
            self.section(&format!("  {code}: {}, from {first} to {last}", words::counted(faults.len(), "fault")));
            let left_out = faults.len().saturating_sub(QUOTED_OF_A_CODE);
            self.quote(faults[0]);
            self.0.extend((left_out > 0).then(|| format!("    ({} not quoted)", words::count(left_out))));
            faults[1 + left_out..].iter().for_each(|fault| self.quote(fault));
        }
    }

    fn quote(&mut self, fault: &Fault) {
        let driver = Some(&fault.driver_version).filter(|it| !it.is_empty()).map(|it| format!("driver {it}"));
        let place = [&words::full_time(fault.at()), &fault.node, &fault.pci, &driver.unwrap_or_default()];
        self.0.push(format!("    {}", words::dotted(place)));
        let text = if fault.excerpt.is_empty() { &fault.summary } else { &fault.excerpt };
        self.0.extend(text.lines().map(|line| format!("    | {}", without_process_names(line))));
    }

    fn finish(mut self, is_whole: bool) -> Answer {
        if !is_whole {
            self.section("There are more faults than are counted here: these are the latest of each severity.");
        }
        Ok(self.0.iter().map(|line| printable(line) + "\n").collect::<String>().into_response())
    }
}

fn code(fault: &Fault) -> String {
    let is_named = |xid: &u32| fault.code.to_lowercase().contains("xid") && fault.code.contains(&xid.to_string());
    let xid = fault.xid.filter(|xid| !is_named(xid)).map(xid::name);
    words::dotted([&xid.unwrap_or_default(), &fault.code, fault.kind().name(), &fault.component])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_process_is_named() {
        for line in [
            "NVRM: Xid (PCI:0000:3b:00): 48, pid=812, name=#, An uncorrectable error",
            "amdgpu 0000:c1:00.0: amdgpu:  for process # pid 812 thread # pid 813)",
            "amdgpu: Process # pid 812 thread # pid 812",
            "CPU: 3 PID: 812 Comm: # Tainted: P",
            "amdgpu: Failed to evict queues of process #",
        ] {
            assert_eq!(without_process_names(&line.replace('#', "ray::Merger")), line.replace('#', "***"));
        }
    }

    #[test]
    fn what_jobs_and_file_servers_did_is_left_out() {
        let fault = |kind: Kind, blame: Blame| Fault {
            kind: kind.into(),
            blame: blame.into(),
            component: "a".into(),
            ..Fault::default()
        };
        assert!(is_a_ground(&fault(Kind::Storage, Blame::Hardware)));
        for kind in [Kind::Storage, Kind::HostOutOfMemory, Kind::RuntimeCrash] {
            assert!(!is_a_ground(&fault(kind, Blame::Environment)), "{kind}");
        }
    }
}
