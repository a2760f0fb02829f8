use std::time::Duration;

use faultline_proto::{Action, Blame, Gpu, Job, Kind, Maintenance, Need, NeedList, Retirement, Severity, Source};

use super::*;

const PCI: &str = "0000:3b:00.0";
const MINUTE: u64 = 60;
const DAY: u64 = 24 * 3600;
const NONE: [&str; 0] = [];

#[derive(Default)]
struct Rig {
    health: Health,
    incidents: crate::incidents::Grouping,
    fleet: Fleet,
    alerts: Alerts,
}

impl Rig {
    /// Nodes n0 to n9, each with one GPU.
    fn new() -> Self {
        let mut rig = Self::default();
        rig.wait(DAY);
        (0..10).for_each(|number| rig.report(state(&format!("n{number}"))));
        rig
    }

    fn wait(&mut self, seconds: u64) {
        let end = self.alerts.now() + Duration::from_secs(seconds);
        while let Some(due) = self.health.deadline().filter(|due| *due <= end) {
            self.alerts.advance(due);
            self.health.wake(&self.fleet, &mut self.alerts);
        }
        self.alerts.advance(end);
    }

    fn observe(&mut self, event: impl FnOnce(Option<Time>) -> Event) {
        self.wait(1);
        let event = event(Some(self.alerts.now()));
        self.fleet.observe(&event);
        let incident =
            if let Event::Fault(fault) = &event { Some(self.incidents.observe(fault).incident) } else { None };
        self.health.observe(&event, incident, &self.fleet, &mut self.alerts);
    }

    fn report(&mut self, state: NodeState) {
        self.observe(|time| Event::Node(NodeState { time, ..state }));
    }

    fn fault(&mut self, fault: Fault) {
        self.observe(|time| Event::Fault(Fault { time, ..fault }));
    }

    fn reboot(&mut self, node: &str) {
        self.wait(MINUTE);
        self.report(NodeState { boot_id: self.alerts.now().to_string(), ..state(node) });
    }

    fn clear(&mut self, node: &str, pci: &str) {
        self.observe(|time| {
            Event::Clear(Clearance { time, node: node.into(), pci: pci.into(), ..Clearance::default() })
        });
    }

    /// A kernel fault that a job can cause, ten minutes after the last event.
    fn crash(&mut self, node: &str, workload: &str) {
        let user = workload.split('/').next().unwrap_or_default().into();
        let job = Some(Job { user, workload: workload.into(), ..Job::default() });
        let fault = kernel(Kind::IllegalAddress, 31, Action::FixJob, Severity::Warning);
        self.wait(10 * MINUTE);
        self.fault(Fault { node: node.into(), job, blame: Blame::Application.into(), ..fault });
    }

    fn firing(&self, name: &str) -> Vec<&str> {
        let open = self.alerts.all().filter(|alert| alert.name == name && alert.ends_at.is_none());
        open.map(|alert| alert.summary.as_str()).collect()
    }

    fn needs(&self) -> Vec<Action> {
        let needs: Vec<Action> = self.health.gpus().iter().map(GpuHealth::action).collect();
        assert_eq!(needs.is_empty(), self.firing("GpuNeedsAction").is_empty());
        needs
    }

    fn offenders(&self) -> Vec<&str> {
        self.firing("RepeatOffender")
    }
}

fn state(node: &str) -> NodeState {
    holding(node, &format!("GPU-{node}"), Action::None)
}

fn holding(node: &str, uuid: &str, asks: Action) -> NodeState {
    let gpu =
        Gpu { index: Some(3), pci: PCI.into(), uuid: uuid.into(), recovery_action: asks.into(), ..Gpu::default() };
    NodeState { node: node.into(), boot_id: "first".into(), gpus: vec![gpu], ..NodeState::default() }
}

fn kernel(kind: Kind, xid: u32, action: Action, severity: Severity) -> Fault {
    Fault {
        node: "n1".into(),
        pci: PCI.into(),
        source: Source::Kernel.into(),
        kind: kind.into(),
        xid: Some(xid),
        action: action.into(),
        severity: severity.into(),
        blame: Blame::Hardware.into(),
        ..Fault::default()
    }
}

fn needing(action: Action) -> Fault {
    match action {
        Action::ResetGpu => kernel(Kind::EccUncorrectable, 48, action, Severity::Critical),
        Action::RebootNode => kernel(Kind::GpuLost, 79, action, Severity::Critical),
        _ => kernel(Kind::RowRemap, 64, action, Severity::Critical),
    }
}

#[test]
fn a_lost_gpu_raises_one_alert_that_says_what_to_do() {
    let mut rig = Rig::new();
    rig.fault(needing(Action::RebootNode));
    rig.fault(needing(Action::RebootNode));
    rig.fault(needing(Action::ResetGpu));
    assert_eq!(rig.firing("GpuNeedsAction"), ["GPU 3 on n1 fell off the bus (Xid 79) and needs a reboot of its node."]);
    let alert = rig.alerts.all().next().unwrap();
    assert_eq!(alert.advice, "Drain n1 and reboot it. This alert then resolves by itself.");
    assert_eq!(Vec::from_iter(alert.labels.values()), ["reboot_node", "n1", PCI]);
}

#[test]
fn a_node_with_no_inventory_raises_it_too() {
    let mut rig = Rig::default();
    rig.fault(needing(Action::ResetGpu));
    assert!(rig.firing("GpuNeedsAction")[0].starts_with("GPU 0000:3b:00.0 on n1 had an uncorrectable"));
}

#[test]
fn only_the_kernel_and_the_device_can_condemn_a_gpu() {
    for source in [Source::Job, Source::Journal, Source::Unspecified, Source::Device] {
        let mut rig = Rig::new();
        rig.fault(Fault { source: source.into(), ..needing(Action::RebootNode) });
        assert_eq!(rig.needs().len(), usize::from(source == Source::Device), "{source}");
    }
}

#[test]
fn each_remedy_ends_the_needs_that_it_meets_and_no_others() {
    let recovered = || kernel(Kind::GpuReset, 154, Action::None, Severity::Info);
    let details = || [("outcome".into(), "succeeded".into())].into();
    type Remedy<'a> = &'a dyn Fn(&mut Rig);
    let remedies: [(&str, usize, Remedy); 13] = [
        ("a month", 0, &|rig| rig.wait(30 * DAY)),
        ("an old clean bill", 0, &|rig| rig.report(state("n1"))),
        ("an unloaded driver", 0, &|rig| rig.report(NodeState { gpus: Vec::new(), ..state("n1") })),
        ("a job's word", 0, &|rig| rig.fault(Fault { source: Source::Job.into(), ..recovered() })),
        ("another GPU's recovery", 0, &|rig| rig.fault(Fault { pci: "0000:5e:00.0".into(), ..recovered() })),
        ("clearing another GPU", 0, &|rig| rig.clear("n1", "0000:5e:00.0")),
        ("a reset", 1, &|rig| rig.fault(Fault { xid: None, details: details(), ..recovered() })),
        ("Xid 154", 2, &|rig| rig.fault(recovered())),
        ("a withdrawn request", 2, &|rig| {
            rig.report(holding("n1", "GPU-n1", Action::ResetGpu));
            rig.report(state("n1"));
        }),
        ("a reboot", 2, &|rig| rig.reboot("n1")),
        ("a replacement", 3, &|rig| rig.report(holding("n1", "GPU-spare", Action::None))),
        ("an operator", 3, &|rig| rig.clear("n1", PCI)),
        ("retirement", 3, &|rig| {
            rig.observe(|time| Event::Retire(Retirement { time, node: "n1".into(), ..Retirement::default() }));
        }),
    ];
    for (remedy, reach, apply) in remedies {
        for (level, action) in [Action::ResetGpu, Action::RebootNode, Action::InspectHardware].into_iter().enumerate() {
            let mut rig = Rig::new();
            rig.fault(needing(action));
            apply(&mut rig);
            assert_eq!(rig.needs().is_empty(), level < reach, "{action} after {remedy}");
        }
    }
}

#[test]
fn a_fault_belongs_to_the_boot_that_it_names() {
    let in_boot = |id: &str| Fault { details: [("boot_id".into(), id.into())].into(), ..needing(Action::RebootNode) };
    let second = || NodeState { boot_id: "second".into(), ..state("n1") };
    let mut rig = Rig::new();
    rig.fault(in_boot("first"));
    rig.fault(in_boot("second"));
    rig.report(second());
    assert_eq!(rig.needs(), [Action::RebootNode], "it failed again before the agent started");

    let mut rig = Rig::default();
    rig.fault(in_boot("first"));
    rig.report(second());
    assert_eq!(rig.needs(), [], "a new agent read an earlier boot's log");
}

#[test]
fn a_pending_remap_is_a_warning_until_something_worse_happens() {
    let mut rig = Rig::new();
    rig.fault(kernel(Kind::RowRemap, 63, Action::ResetGpu, Severity::Warning));
    assert!(rig.alerts.all().all(|alert| alert.severity() == Severity::Warning && alert.advice.starts_with("When")));
    rig.fault(needing(Action::ResetGpu));
    assert_eq!(Vec::from_iter(rig.alerts.all().map(|alert| alert.severity())), [Severity::Critical]);
}

#[test]
fn a_fault_that_goes_on_overrules_the_operator() {
    let mut rig = Rig::new();
    rig.fault(Fault { last_time: Some(rig.alerts.now() + Duration::from_secs(MINUTE)), ..needing(Action::ResetGpu) });
    rig.clear("n1", "");
    assert_eq!(rig.needs(), [Action::ResetGpu]);
    rig.wait(MINUTE);
    rig.clear("n1", "");
    assert_eq!(rig.needs(), []);
}

#[test]
fn a_devices_standing_request_is_raised_once() {
    let mut rig = Rig::new();
    rig.report(holding("n1", "GPU-n1", Action::ResetGpu));
    assert_eq!(rig.needs(), [Action::ResetGpu]);
    rig.clear("n1", "");
    rig.report(holding("n1", "GPU-n1", Action::ResetGpu));
    assert_eq!(rig.needs(), []);
}

#[test]
fn a_condemned_gpu_is_recognised_in_another_host_until_it_is_cleared() {
    let mut rig = Rig::new();
    rig.fault(needing(Action::InspectHardware));
    rig.report(holding("n1", "GPU-spare", Action::None));
    rig.report(holding("n2", "GPU-n1", Action::None));
    let summary =
        "GPU 3 on n2, while it was in n1, could not take bad memory out of use (Xid 64) and needs inspection.";
    assert_eq!(rig.firing("GpuNeedsAction"), [summary]);
    rig.clear("n2", PCI);
    rig.report(holding("n2", "GPU-n1", Action::None));
    assert_eq!(rig.needs(), []);
}

fn listing(state: NodeState, needs: &faultline_model::Needs) -> NodeState {
    NodeState { needs: Some(needs.list()), ..state }
}

#[test]
fn a_need_that_only_the_node_remembers_is_believed_and_a_list_without_it_ends_nothing() {
    let mut rig = Rig::new();
    let (mut own, time) = (faultline_model::Needs::default(), Some(rig.alerts.now()));
    own.apply(faultline_model::needs::Input::Fault(&Fault { time, ..needing(Action::RebootNode) }));
    rig.report(listing(state("n1"), &own));
    assert_eq!(rig.firing("GpuNeedsAction"), ["GPU 3 on n1 fell off the bus (Xid 79) and needs a reboot of its node."]);
    rig.report(NodeState { needs: Some(NeedList::default()), ..state("n1") });
    assert_eq!(rig.needs(), [Action::RebootNode]);
    rig.clear("n1", PCI);
    rig.report(listing(state("n1"), &own));
    assert_eq!(rig.needs(), [], "the clearance has not reached the node yet");
}

#[test]
fn a_dimm_is_named_and_cleared_as_a_component() {
    let mut rig = Rig::new();
    let (action, severity) = (Action::InspectHardware.into(), Severity::Critical.into());
    let (component, kind, since) = ("DIMM_A1".into(), Kind::HostHardware.into(), Some(rig.alerts.now()));
    let open = vec![Need { component, kind, action, severity, since, ..Need::default() }];
    rig.report(NodeState { needs: Some(NeedList { open, ..NeedList::default() }), ..state("n1") });
    assert_eq!(rig.firing("GpuNeedsAction"), ["Device DIMM_A1 on n1 had an uncorrected error and needs inspection."]);
    rig.clear("n1", PCI);
    assert_eq!(rig.needs().len(), 1);
    rig.observe(|time| {
        Event::Clear(Clearance { time, node: "n1".into(), component: "DIMM_A1".into(), ..Clearance::default() })
    });
    assert_eq!(rig.needs(), []);
}

#[test]
fn a_twin_ends_none_of_the_others_needs_and_raises_a_clash() {
    let beside = |state: NodeState, other: &str| NodeState { other_boot_ids: vec![other.into()], ..state };
    let twin = || NodeState { boot_id: "twin".into(), ..holding("n1", "GPU-twin", Action::None) };
    let mut rig = Rig::new();
    rig.fault(needing(Action::RebootNode));
    rig.report(beside(twin(), "first"));
    assert_eq!((rig.needs(), rig.firing("NodeNameClash").len()), (vec![Action::RebootNode], 0));
    rig.report(beside(state("n1"), "twin"));
    assert_eq!(rig.firing("NodeNameClash"), ["2 machines report as n1, so what is shown of it mixes them."]);
    rig.fault(Fault {
        details: [("boot_id".into(), "twin".into())].into(),
        ..kernel(Kind::GpuReset, 154, Action::None, Severity::Info)
    });
    assert_eq!(rig.needs(), [Action::RebootNode], "the twin's GPU has the same address");
    rig.report(twin());
    assert_eq!((rig.needs(), rig.firing("NodeNameClash")), (vec![], vec![]));
}

#[test]
fn a_file_servers_outage_is_one_alert_and_drains_nobody() {
    let hung = |node: usize| Fault {
        node: format!("n{node}"),
        pci: String::new(),
        component: "filer".into(),
        blame: Blame::Environment.into(),
        ..kernel(Kind::Storage, 0, Action::FixEnvironment, Severity::Warning)
    };
    let mut rig = Rig::new();
    (0..10).for_each(|node| rig.fault(hung(node)));
    rig.wait(MINUTE);
    assert_eq!(rig.firing("SharedStorageFailing"), ["The shared storage filer is failing 10 nodes."]);
    assert_eq!((rig.alerts.all().count(), rig.needs()), (1, vec![]));
    (1..10)
        .for_each(|node| rig.fault(Fault { details: [("outcome".into(), "succeeded".into())].into(), ..hung(node) }));
    rig.wait(10 * MINUTE);
    assert_eq!(rig.firing("SharedStorageFailing"), ["The shared storage filer is failing 1 node."]);
    rig.reboot("n0");
    rig.wait(10 * MINUTE);
    assert_eq!(rig.firing("SharedStorageFailing"), NONE);
}

fn with_offender() -> Rig {
    let mut rig = Rig::new();
    rig.crash("n1", "a/train");
    rig.crash("n1", "b/tune");
    assert_eq!(rig.offenders(), NONE);
    rig.crash("n1", "c/eval");
    assert_eq!(rig.offenders(), ["GPU 3 on n1 has failed 3 times in 14 days, under 3 different workloads."]);
    rig
}

#[test]
fn an_offender_is_resolved_by_quiet_by_an_operator_or_by_replacement() {
    let remedies: [fn(&mut Rig); 3] = [
        |rig| rig.wait(14 * DAY),
        |rig| rig.clear("n1", PCI),
        |rig| rig.report(holding("n1", "GPU-spare", Action::None)),
    ];
    for apply in remedies {
        let mut rig = with_offender();
        rig.reboot("n1");
        assert_eq!(rig.offenders().len(), 1);
        apply(&mut rig);
        assert_eq!(rig.offenders(), NONE);
    }
}

#[test]
fn an_offenders_record_follows_it_to_another_host() {
    let mut rig = with_offender();
    rig.report(holding("n1", "GPU-spare", Action::None));
    rig.report(holding("n2", "GPU-n1", Action::None));
    assert_eq!(rig.offenders(), ["GPU 3 on n2 has failed 3 times in 14 days, under 3 different workloads."]);
}

#[test]
fn buggy_jobs_make_no_offender() {
    for workloads in [["a/loop"; 4], ["a/sweep1", "a/sweep2", "a/sweep3", "a/sweep4"], [""; 4]] {
        let mut rig = Rig::new();
        for workload in workloads {
            rig.wait(DAY);
            rig.crash("n1", workload);
        }
        assert_eq!(rig.offenders(), NONE, "{workloads:?}");
    }
    let mut rig = Rig::new();
    for workload in ["a/wide", "b/wide", "c/wide"] {
        rig.crash("n1", workload);
        rig.crash("n2", workload);
    }
    assert_eq!(rig.offenders(), NONE);
}

#[test]
fn a_node_that_fails_as_often_as_the_others_is_no_offender() {
    let mut rig = Rig::new();
    for round in 0..6 {
        (0..10).for_each(|node| rig.crash(&format!("n{node}"), &format!("u{round}{node}/test")));
    }
    assert_eq!(rig.offenders(), NONE);
}

#[test]
fn hardware_counts_once_for_each_time_that_it_was_mended() {
    let mut rig = Rig::new();
    for _ in 0..5 {
        rig.fault(needing(Action::RebootNode));
        rig.wait(DAY);
    }
    assert_eq!(rig.offenders(), NONE);
    for _ in 0..2 {
        rig.reboot("n1");
        rig.wait(DAY);
        rig.fault(needing(Action::RebootNode));
    }
    assert_eq!(rig.offenders(), ["GPU 3 on n1 has failed 3 times in 14 days."]);
}

#[test]
fn one_incident_is_one_strike_however_long_it_goes_on() {
    let mut rig = Rig::new();
    for slot in 0..6 {
        rig.wait(20 * MINUTE);
        rig.fault(kernel(Kind::GpuHang, 109, Action::RestartJob, Severity::Warning));
        let hot = kernel(Kind::Thermal, 0, Action::None, Severity::Warning);
        rig.fault(Fault { node: "n2".into(), pci: format!("0000:0{slot}:00.0"), ..hot });
    }
    assert_eq!(rig.offenders(), NONE);
}

#[test]
fn faults_that_are_put_down_to_a_version_do_not_count_even_if_they_came_first() {
    let mut rig = with_offender();
    rig.report(NodeState { kernel_release: "6.8".into(), ..state("n1") });
    let (attribute, value, kinds) = ("kernel".into(), "6.8".into(), [Kind::IllegalAddress].into());
    let conviction = crate::conviction::Conviction {
        attribute,
        value,
        vendor: None,
        also: Vec::new(),
        kinds,
        is_proven: true,
        is_firing: true,
    };
    rig.health.observe_convictions(&crate::conviction::Convictions(vec![conviction]), &rig.fleet, &mut rig.alerts);
    assert_eq!(rig.offenders(), NONE);
    ["a/x", "b/x", "c/x"].into_iter().for_each(|workload| rig.crash("n1", workload));
    assert_eq!(rig.offenders(), NONE);
}

#[test]
fn faults_during_maintenance_do_not_count() {
    let mut rig = Rig::new();
    let until = Some(rig.alerts.now() + Duration::from_secs(DAY));
    rig.observe(|time| Event::Maintenance(Maintenance { time, node: "n1".into(), until, ..Maintenance::default() }));
    ["a/x", "b/x", "c/x"].into_iter().for_each(|workload| rig.crash("n1", workload));
    assert_eq!(rig.offenders(), NONE);
}
