use std::time::Duration;

use faultline_proto::{
    Frame, GetJobRequest, Gpu, Job, JobPresence, JobProcess, Kind, Occurrence, Severity, Silence, Source, SourceStatus,
};

use super::*;
use crate::conviction::Conviction;

const RANKS_A_NODE: u32 = 8;

/// Seconds from the moment of interest.
fn at(seconds: i64) -> Option<Time> {
    Some(Time::from_seconds(1_800_000_000 + seconds))
}

fn pci(slot: u32) -> String {
    format!("0000:{slot:02x}:00.0")
}

fn node_of(rank: u32) -> String {
    format!("node-{}", rank / RANKS_A_NODE)
}

fn job() -> Option<Job> {
    Some(Job { id: "81234".into(), ..Job::default() })
}

fn state(node: &str, time: i64) -> NodeState {
    let gpus = (0..RANKS_A_NODE).map(|slot| Gpu { index: Some(slot), pci: pci(slot), ..Gpu::default() }).collect();
    let sources = vec![SourceStatus::active("journal", "")];
    NodeState { time: at(time), node: node.into(), boot_id: "first".into(), gpus, sources, ..NodeState::default() }
}

fn fault(kind: Kind, blame: Blame, time: i64) -> Fault {
    Fault {
        id: format!("{kind}-{time}-{}", fastrand::u64(..)),
        time: at(time),
        kind: kind.into(),
        blame: blame.into(),
        severity: Severity::Warning.into(),
        action: Action::RestartJob.into(),
        ..Fault::default()
    }
}

/// What one rank prints.
fn printed(kind: Kind, blame: Blame, rank: u32, time: i64) -> Fault {
    Fault { source: Source::Job.into(), job: job(), rank: Some(rank), node: node_of(rank), ..fault(kind, blame, time) }
}

fn crash(rank: u32, time: i64) -> Fault {
    printed(Kind::IllegalAddress, Blame::Application, rank, time)
}

/// One fault of a shared log, which names ranks and no nodes.
fn timeouts(ranks: impl IntoIterator<Item = u32>, time: i64) -> Fault {
    let occurrences: Vec<_> =
        ranks.into_iter().map(|rank| Occurrence { rank: Some(rank), ..Occurrence::default() }).collect();
    let first = printed(Kind::CollectiveTimeout, Blame::Unknown, occurrences[0].rank.unwrap(), time);
    Fault { occurrences, node: String::new(), reporter: node_of(0), ..first }
}

/// What the kernel logs about one rank's GPU.
fn logged(kind: Kind, blame: Blame, xid: u32, rank: u32, time: i64) -> Fault {
    let (node, pci) = (node_of(rank), pci(rank % RANKS_A_NODE));
    Fault { source: Source::Kernel.into(), xid: Some(xid), node, pci, ..fault(kind, blame, time) }
}

fn xid_79(rank: u32, time: i64) -> Fault {
    let fault = logged(Kind::GpuLost, Blame::Hardware, 79, rank, time);
    Fault { severity: Severity::Critical.into(), action: Action::RebootNode.into(), ..fault }
}

#[derive(Clone)]
struct Scene {
    request: GetJobRequest,
    stays: Vec<JobPresence>,
    events: Vec<Event>,
    convictions: Convictions,
}

impl Scene {
    /// A job of this many ranks that ran for an hour until ten minutes after the moment of interest, on healthy nodes.
    fn new(ranks: u32, faults: impl IntoIterator<Item = Fault>) -> Self {
        let stay = |first: u32| {
            let process = |rank| JobProcess { rank: Some(rank), pcis: vec![pci(rank % RANKS_A_NODE)], pid: None };
            let processes = (first..ranks.min(first + RANKS_A_NODE)).map(process).collect();
            JobPresence { job: job(), node: node_of(first), first_seen: at(-3000), last_seen: at(600), processes }
        };
        let stays = (0..ranks).step_by(RANKS_A_NODE as usize).map(stay).collect();
        let states = (0..64).map(|number| Event::Node(state(&format!("node-{number}"), -90_000)));
        let events = states.chain(faults.into_iter().map(Event::Fault)).collect();
        Self { request: GetJobRequest::default(), stays, events, convictions: Convictions::default() }
    }

    fn with(mut self, event: Event) -> Self {
        self.events.push(event);
        self
    }

    fn answer(&self) -> Option<JobVerdict> {
        let mut records = Records::from_iter(self.events.clone());
        records.jobs.stays.clone_from(&self.stays);
        let verdicts = records.verdicts(&self.convictions, at(90_000).unwrap()).into_iter().map(|it| it.verdict);
        lead(verdicts.filter(|verdict| verdict.job.as_ref().unwrap().id == "81234").collect(), &self.request)
    }

    fn verdict(&self) -> JobVerdict {
        self.answer().unwrap()
    }

    fn outcome(&self) -> (Blame, Confidence) {
        let verdict = self.verdict();
        (verdict.blame(), verdict.confidence())
    }
}

fn all_but(rank: u32, ranks: u32) -> impl Iterator<Item = u32> {
    (0..ranks).filter(move |other| *other != rank)
}

fn silence(node: &str, last_seen: i64) -> Event {
    Event::Silence(Silence { time: at(last_seen + 180), node: node.into(), last_seen: at(last_seen) })
}

#[test]
fn one_lost_gpu_is_found_under_five_hundred_timeouts() {
    let verdict = Scene::new(512, [xid_79(139, -2), crash(139, 0), timeouts(all_but(139, 512), 598)]).verdict();
    assert_eq!(
        verdict.summary,
        "Hardware. GPU 3 on node-17 fell off the bus (Xid 79) 2 s before rank 139 failed; the other 511 ranks timed \
        out waiting for it. Reboot node-17 and resubmit."
    );
    assert_eq!(
        (verdict.action(), verdict.confidence(), verdict.provisional),
        (Action::RebootNode, Confidence::High, false)
    );
    assert_eq!((verdict.victim_count, verdict.victims[510].node.as_str()), (511, "node-63"));
    assert_eq!((verdict.first_cause.unwrap().xid, verdict.suspect_nodes), (Some(79), vec!["node-17".into()]));
}

#[test]
fn the_cause_is_sought_over_the_whole_timeout_that_the_job_printed() {
    let mut waited = timeouts(all_but(9, 16), 0);
    let hang = |time| logged(Kind::GpuHang, Blame::Unknown, 109, 9, time);
    let verdict = Scene::new(16, [xid_79(9, -600), waited.clone()]).verdict();
    assert_eq!(
        verdict.summary,
        "Hardware. GPU 1 on node-1 fell off the bus (Xid 79) 10 min before 15 ranks timed out. Reboot node-1 and resubmit."
    );
    assert_eq!(verdict.confidence(), Confidence::High);
    waited.details.insert("timeout_ms".into(), "600000".into());
    assert_eq!(Scene::new(16, [hang(-1800), waited.clone()]).verdict().first_cause.unwrap().xid, None);
    waited.details.insert("timeout_ms".into(), "1800000".into());
    assert_eq!(Scene::new(16, [hang(-1800), waited]).verdict().first_cause.unwrap().xid, Some(109));
}

#[test]
fn a_crash_with_nothing_under_it_is_the_applications() {
    let frames = vec![Frame { file: "train.py".into(), line: Some(88), user: true, ..Frame::default() }];
    let own = Fault { frames, summary: "An illegal memory access.".into(), ..crash(3, 0) };
    let verdict = Scene::new(16, [own, timeouts(all_but(3, 16), 600)]).verdict();
    assert_eq!(
        verdict.summary,
        "Application. Rank 3 on node-0 hit an illegal memory address; the other 15 ranks timed out waiting for it. Fix \
        the job's code."
    );
    assert_eq!(verdict.evidence[0], "Rank 3 on node-0 logged, at train.py:88: An illegal memory access.");
    assert_eq!((verdict.action(), verdict.confidence()), (Action::FixJob, Confidence::High));
}

#[test]
fn timeouts_that_were_folded_into_the_crash_are_its_victims() {
    let summary = |details: &[(&str, &str)]| {
        let details = details.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let verdict = Scene::new(16, [Fault { details, ..crash(3, 0) }]).verdict();
        (verdict.victim_count, verdict.summary.split(['.', ';']).nth(2).unwrap().to_owned())
    };
    let exact = [("peer_errors", "45"), ("waiting_ranks", "0-15"), ("timeout_ms", "600000")];
    assert_eq!(summary(&exact), (15, " the other 15 ranks timed out waiting for it".into()));
    assert_eq!(summary(&exact[..1]), (0, " other ranks failed waiting for it".into()));
}

#[test]
fn a_log_alone_ties_a_crash_to_its_node_or_less_surely_to_its_reader() {
    assert_eq!(Scene::new(0, [xid_79(0, -2), crash(0, 0)]).outcome(), (Blame::Hardware, Confidence::High));
    assert_eq!(Scene::new(0, [xid_79(0, 3), crash(0, 0)]).outcome(), (Blame::Hardware, Confidence::High));
    let shared = Fault { node: String::new(), reporter: node_of(0), ..crash(0, 0) };
    assert_eq!(Scene::new(0, [xid_79(0, -2), shared.clone()]).outcome(), (Blame::Hardware, Confidence::Medium));
    assert_eq!(Scene::new(0, [shared]).outcome(), (Blame::Application, Confidence::Medium));
    assert_eq!(Scene::new(0, [crash(0, 0), timeouts(1..8, 600)]).outcome(), (Blame::Application, Confidence::High));
    assert_eq!(Scene::new(0, [crash(0, 0), timeouts(1..99, 600)]).outcome(), (Blame::Application, Confidence::Medium));
}

#[test]
fn a_fault_that_could_not_have_ended_the_job_is_not_blamed() {
    let mild = |kind, xid| logged(kind, Blame::Hardware, xid, 0, -2);
    let anothers = Some(Job { id: "7".into(), ..Job::default() });
    for (why, other) in [
        ("another node", xid_79(8, -2)),
        ("a GPU that it did not use", xid_79(5, -2)),
        ("long after", xid_79(0, 90)),
        ("corrected", mild(Kind::EccCorrectable, 92)),
        ("a pending remap", Fault { action: Action::ResetGpu.into(), ..mild(Kind::RowRemap, 63) }),
        ("another job's bug", Fault { job: anothers, ..logged(Kind::IllegalAddress, Blame::Application, 31, 0, -2) }),
        ("a service's word", Fault { source: Source::Journal.into(), ..xid_79(0, -2) }),
    ] {
        let verdict = Scene::new(4, [other, crash(0, 0)]).verdict();
        assert_eq!(
            (verdict.blame(), verdict.first_cause.unwrap().source),
            (Blame::Application, Source::Job.into()),
            "{why}"
        );
    }
    let out_of_memory = printed(Kind::OutOfMemory, Blame::Application, 0, 0);
    let scene = Scene::new(4, [out_of_memory, xid_79(0, 10)]);
    assert_eq!(scene.outcome(), (Blame::Application, Confidence::High));
    assert!(scene.verdict().summary.contains("Separately, GPU 0 on node-0 needed a reboot of its node"));
}

#[test]
fn a_job_that_prints_an_xid_condemns_nothing() {
    let claim = Fault { source: Source::Job.into(), job: job(), ..xid_79(0, 0) };
    let verdict = Scene::new(4, [claim]).verdict();
    assert_eq!(
        (verdict.blame(), verdict.action(), verdict.suspect_nodes.len()),
        (Blame::Unknown, Action::RestartJob, 0)
    );
    assert!(verdict.summary.contains("printed that a GPU fell off the bus (Xid 79), which no kernel log confirms"));
}

#[test]
fn a_hang_that_the_jobs_page_fault_provoked_is_the_jobs() {
    let hang = logged(Kind::GpuHang, Blame::Unknown, 109, 0, -1);
    let page_fault = logged(Kind::IllegalAddress, Blame::Application, 31, 0, -3);
    assert_eq!(Scene::new(4, [hang.clone(), crash(0, 0)]).outcome().0, Blame::Unknown);
    assert_eq!(Scene::new(4, [page_fault, hang, crash(0, 0)]).outcome().0, Blame::Application);
}

#[test]
fn firmware_is_blamed_unless_the_gpu_then_turns_out_to_be_gone() {
    let firmware = Fault { action: Action::ResetGpu.into(), ..logged(Kind::FirmwareError, Blame::Driver, 119, 0, -9) };
    let verdict = Scene::new(4, [firmware.clone(), crash(0, 0)]).verdict();
    assert!(verdict.summary.starts_with("Driver.") && verdict.summary.ends_with("Reset GPU 0 on node-0 and resubmit."));
    assert_eq!(Scene::new(4, [firmware, xid_79(0, -1), crash(0, 0)]).verdict().first_cause.unwrap().xid, Some(79));
}

#[test]
fn a_gpu_that_was_left_broken_is_blamed_until_its_node_reboots() {
    let scene = Scene::new(4, [xid_79(0, -20_000), printed(Kind::InitFailure, Blame::Unknown, 0, 0)]);
    assert!(scene.verdict().summary.starts_with("Hardware. GPU 0 on node-0 fell off the bus (Xid 79) 6 h before"));
    let rebooted = scene.with(Event::Node(NodeState { boot_id: "second".into(), ..state("node-0", -10_000) }));
    assert_eq!((rebooted.outcome().0, rebooted.verdict().provisional), (Blame::Unknown, false));
}

#[test]
fn an_unexplained_timeout_is_unknown_even_if_ranks_crash_on_their_way_out() {
    let verdict = Scene::new(16, [timeouts(0..16, 0), printed(Kind::RuntimeCrash, Blame::Unknown, 2, 60)]).verdict();
    assert!(verdict.summary.starts_with("Unknown. 16 ranks timed out in a collective operation, and nothing"));
    assert_eq!((verdict.confidence(), verdict.suspect_nodes.len()), (Confidence::Low, 0));
}

#[test]
fn the_rank_or_node_that_did_not_time_out_is_named() {
    let named = |ranks, waited| {
        let verdict = Scene::new(ranks, [waited]).verdict();
        assert_eq!(verdict.blame(), Blame::Unknown);
        verdict.summary.split_once("waiting for ").map(|(_, rest)| rest.split(',').next().unwrap().to_owned())
    };
    assert_eq!(named(32, timeouts(all_but(19, 32), 0)).unwrap(), "rank 19 on node-2");
    assert_eq!(named(0, timeouts(all_but(5, 8), 0)).unwrap(), "rank 5");
    assert_eq!(named(32, timeouts([0, 1, 8, 30], 0)).unwrap(), "node-2");
    assert_eq!(named(32, timeouts([0], 0)), None);
    let with = |key: &str, value: &str, fault| Fault { details: [(key.into(), value.into())].into(), ..fault };
    let long = with("waiting_ranks", "0-8,10,12-511", timeouts([0], 0));
    assert_eq!(named(512, long).unwrap(), "ranks 9 and 11 on node-1");
    assert_eq!(named(32, with("peer", "node-3.example.org", timeouts([0], 0))).unwrap(), "node-3");
    assert_eq!(named(32, with("ranks", "32", timeouts(0..31, 0))), None, "the list was cut");
}

#[test]
fn a_node_that_vanished_is_named_and_its_hardware_is_not_blamed() {
    let verdict = Scene::new(16, [timeouts(0..8, 0)]).with(silence("node-1", -610)).verdict();
    assert_eq!(
        verdict.summary,
        "Unknown (provisional). node-1 went silent 10 min before 8 ranks timed out in a collective operation. Find out \
        what happened to node-1, and resubmit elsewhere."
    );
    assert_eq!(verdict.suspect_nodes, ["node-1"]);
}

#[test]
fn no_crash_is_the_applications_while_one_of_its_nodes_could_not_be_seen() {
    let blind = |time| NodeState { sources: vec![SourceStatus::failed("journal", "", "")], ..state("node-1", time) };
    let rebooted = |time| Event::Node(NodeState { boot_id: "second".into(), ..state("node-1", time) });
    let scene = || Scene::new(16, [crash(0, 0)]);
    let mut unwatched = scene();
    unwatched.events.retain(|event| event.node() != "node-1");
    for (scene, reason) in [
        (scene().with(silence("node-1", -20)), "node-1 went silent"),
        (scene().with(rebooted(100)), "node-1 rebooted"),
        (scene().with(Event::Node(NodeState { offline: true, ..state("node-1", -5) })), "node-1 shut down"),
        (scene().with(Event::Node(blind(-5000))), "the kernel log of node-1 could not be read"),
        (unwatched, "no agent has reported from node-1"),
    ] {
        let verdict = scene.verdict();
        assert!(
            verdict.provisional && verdict.blame() == Blame::Unknown && verdict.summary.contains(reason),
            "{verdict:?}"
        );
    }
    for (scene, why) in [
        (scene().with(silence("node-1", 300)), "silent only afterwards"),
        (scene().with(silence("node-1", -9000)).with(Event::Node(state("node-1", -8000))), "back long before"),
        (scene().with(rebooted(-3100)), "rebooted before the job"),
        (scene().with(rebooted(900)), "rebooted afterwards"),
        (scene().with(Event::Node(blind(-5000))).with(Event::Node(state("node-1", 60))), "it caught up"),
    ] {
        assert_eq!((scene.outcome().0, scene.verdict().provisional), (Blame::Application, false), "{why}");
    }
}

#[test]
fn a_crash_is_the_drivers_only_once_the_version_test_has_convicted_it() {
    let verdict = |kind, version: &str, is_proven| {
        let own = Fault { driver_version: version.into(), ..printed(kind, Blame::Application, 0, 0) };
        let kinds = [Kind::IllegalAddress, Kind::OutOfMemory].into();
        let conviction = Conviction {
            attribute: "driver".into(),
            value: "new".into(),
            vendor: None,
            also: Vec::new(),
            kinds,
            is_proven,
            is_firing: true,
        };
        Scene { convictions: Convictions(vec![conviction]), ..Scene::new(4, [own]) }.outcome()
    };
    assert_eq!(verdict(Kind::IllegalAddress, "new", true), (Blame::Driver, Confidence::Medium));
    for (why, (blame, _)) in [
        ("another version", verdict(Kind::IllegalAddress, "old", true)),
        ("another kind", verdict(Kind::LaunchFailure, "new", true)),
        ("a mere suspect", verdict(Kind::IllegalAddress, "new", false)),
        ("it names its own cause", verdict(Kind::OutOfMemory, "new", true)),
    ] {
        assert_eq!(blame, Blame::Application, "{why}");
    }
}

#[test]
fn a_gpu_that_has_reset_itself_is_not_to_be_reset_again() {
    let of_amd = |kind, source: Source, severity: Severity, action: Action, time| Fault {
        xid: None,
        source: source.into(),
        severity: severity.into(),
        action: action.into(),
        ..logged(kind, Blame::Hardware, 0, 0, time)
    };
    let broken = of_amd(Kind::EccUncorrectable, Source::Device, Severity::Critical, Action::ResetGpu, -4);
    assert_eq!(Scene::new(4, [broken.clone(), crash(0, 0)]).verdict().action(), Action::ResetGpu);
    for time in [-2, 20] {
        let reset = of_amd(Kind::GpuReset, Source::Kernel, Severity::Warning, Action::None, time);
        let verdict = Scene::new(4, [broken.clone(), reset, crash(0, 0)]).verdict();
        assert_eq!((verdict.blame(), verdict.action()), (Blame::Hardware, Action::RestartJob));
    }
}

#[test]
fn another_jobs_gpu_is_no_cause_unless_it_takes_the_node_down() {
    let anothers = Fault { job: Some(Job { id: "7".into(), ..Job::default() }), ..xid_79(5, -2) };
    let mut unknown_gpus = Scene::new(4, [anothers.clone(), crash(0, 0)]);
    unknown_gpus.stays[0].processes.clear();
    assert_eq!(unknown_gpus.outcome().0, Blame::Application);
    assert_eq!(Scene::new(0, [anothers.clone(), crash(0, 0)]).outcome().0, Blame::Application);
    let mut dead = Scene::new(16, [anothers, timeouts(8..16, 590)]);
    dead.stays[0].processes.truncate(4);
    assert_eq!(dead.outcome().0, Blame::Unknown);
    assert_eq!(dead.with(silence("node-0", -10)).outcome().0, Blame::Hardware);
}

#[test]
fn a_verdict_is_provisional_while_any_source_was_blind() {
    let sources = vec![SourceStatus::active("journal", ""), SourceStatus::failed("nvml", "", "")];
    let scene = Scene::new(4, [crash(0, 0)]).with(Event::Node(NodeState { sources, ..state("node-0", -5000) }));
    assert_eq!((scene.outcome(), scene.verdict().provisional), ((Blame::Application, Confidence::Medium), true));
    assert!(!scene.with(Event::Node(state("node-0", 60))).verdict().provisional, "it caught up");
}

#[test]
fn a_job_with_no_fault_gets_no_blame_unless_its_gpu_died_under_it() {
    let verdict = Scene::new(8, []).verdict();
    assert_eq!((verdict.blame(), verdict.action(), verdict.time), (Blame::Unknown, Action::None, None));
    assert_eq!(Scene::new(8, [xid_79(2, 630)]).outcome(), (Blame::Hardware, Confidence::Medium));
}

#[test]
fn a_fault_that_the_job_survived_is_not_its_end() {
    let survived = printed(Kind::OutOfMemory, Blame::Application, 0, -2500);
    let verdict = Scene::new(8, [survived.clone(), xid_79(1, -1), crash(1, 0)]).verdict();
    assert_eq!(verdict.blame(), Blame::Hardware);
    assert!(verdict.evidence.contains(&"The job had 1 fault earlier, and went on.".into()));
    let scene = Scene::new(8, [survived, xid_79(1, 590)]);
    assert_eq!(scene.verdict().blame(), Blame::Hardware);
}

#[test]
fn each_attempt_and_cluster_has_its_own_verdict() {
    let mut scene = Scene::new(8, [xid_79(0, -2), crash(0, 0), crash(9, 5000)]);
    let stay = scene.stays.remove(0);
    let stay = |cluster: &str, attempt, node: &str, start: i64| JobPresence {
        job: Some(Job { cluster: cluster.into(), attempt: Some(attempt), ..job().unwrap() }),
        node: node.into(),
        first_seen: at(start),
        last_seen: at(start + 1000),
        ..stay.clone()
    };
    scene.stays =
        vec![stay("east", 0, "node-0", -1000), stay("east", 1, "node-1", 4000), stay("west", 0, "node-2", -9000)];
    let verdict = scene.verdict();
    assert_eq!((verdict.blame(), verdict.job.unwrap().attempt), (Blame::Application, Some(1)));
    assert!(verdict.other_clusters == ["west"]);
    scene.request.attempt = Some(0);
    assert_eq!(scene.outcome().0, Blame::Hardware);
    scene.request.cluster = "west".into();
    assert_eq!(scene.verdict().action(), Action::None);
    scene.request.attempt = Some(2);
    assert!(scene.answer().is_none());
}

#[test]
fn any_mix_of_faults_gets_a_bounded_verdict_that_never_takes_a_jobs_word_on_hardware() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let faults: Vec<Fault> = (0..random.usize(1..if seed == 0 { 900 } else { 8 }))
            .map(|_| {
                let (kind, blame) = (*random.choice(Kind::ALL).unwrap(), *random.choice(Blame::ALL).unwrap());
                let (rank, time) = (random.u32(..24), random.i64(-900..900));
                let mut fault =
                    if random.bool() { printed(kind, blame, rank, time) } else { logged(kind, blame, 1, rank, time) };
                fault.details.insert(random.choice(["ranks", "timeout_ms"]).unwrap().into(), u64::MAX.to_string());
                Fault { last_time: fault.time.map(|time| time + Duration::from_secs(random.u64(..99))), ..fault }
            })
            .collect();
        let verdict = Scene::new(16, faults).verdict();
        assert!(verdict.timeline.len() <= MOST_TIMELINE && verdict.summary.ends_with('.'), "seed {seed}");
        if verdict.blame() == Blame::Hardware || verdict.action().is_for_the_node() {
            assert_eq!(verdict.first_cause.unwrap().source(), Source::Kernel, "seed {seed}");
        }
    }
}
