//! The rest of the node: its network, storage and memory.

use faultline_model::{Facts, Subject};
use faultline_proto::{Action, Blame, Kind, Severity, Vendor};

use crate::{only, scan};

const SICK: &str = "mlx5_core 0000:9e:00.0: poll_health:803:(pid 0): Fatal error 3 detected\n";
const RECOVERED: &str = "mlx5_core 0000:9e:00.0: mlx5_health_try_recover:343:(pid 9): health recovery succeeded\n";

#[test]
fn everyday_kernel_noise_raises_nothing() {
    assert_eq!(scan(include_str!("logs/healthy-kernel.log")), []);
}

#[test]
fn a_broken_part_is_named_and_takes_the_node_out() {
    for (line, kind, component, action) in [
        (SICK, Kind::Network, "0000:9e:00.0", Action::RebootNode),
        ("efa 0000:4f:00.0 rdmap79s0: Admin queue is closed", Kind::Network, "0000:4f:00.0", Action::RebootNode),
        (
            "EDAC MC1: 1 UE memory read error on DIMM A1 (page:0x2)",
            Kind::HostHardware,
            "DIMM A1",
            Action::InspectHardware,
        ),
        (
            "mce: Uncorrected hardware memory error in user-access at 2000",
            Kind::HostHardware,
            "",
            Action::InspectHardware,
        ),
        ("timeout error, dev nvme2n1, sector 0 op 0x0:(READ)", Kind::Storage, "nvme2n1", Action::InspectHardware),
        ("nvme nvme2: Disabling device after reset failure: -19", Kind::Storage, "nvme2", Action::InspectHardware),
    ] {
        let fault = only(line);
        assert_eq!((fault.kind(), fault.component.as_str(), fault.action()), (kind, component, action), "{line}");
        assert_eq!((fault.severity(), fault.blame()), (Severity::Critical, Blame::Hardware), "{line}");
        assert_eq!((fault.pci.as_str(), fault.vendor()), ("", Vendor::Unspecified), "{line}");
    }
}

#[test]
fn one_parts_lines_fold_and_two_parts_do_not() {
    let poisoned = only(
        "mce: Uncorrected hardware memory error in user-access at 2000\n\
         EDAC MC1: 1 UE memory read error on DIMM_A1 (page:0x2)\n\
         Memory failure: 0x2: Sending SIGBUS to python3:812 due to hardware memory corruption\n",
    );
    assert_eq!((poisoned.component.as_str(), poisoned.pid), ("DIMM_A1", Some(812)));
    let drive = |name: &str| format!("I/O error, dev {name}, sector 8 op 0x1:(WRITE)\n");
    assert_eq!(scan(drive("nvme0n1") + "nvme nvme0: Disabling device after reset failure: -19\n").len(), 1);
    assert_eq!(scan(drive("nvme0n1") + &drive("nvme1n1") + SICK + "NVRM: Xid (PCI:0000:3b:00): 45, x\n").len(), 4);
}

#[test]
fn a_recovery_ends_its_own_components_fault_until_that_comes_again() {
    let quiet = "ok\n".repeat(500);
    let state = |lines: &[&str]| {
        let fault = only(lines.join(&quiet));
        (fault.has_recovered(), fault.action())
    };
    assert_eq!(state(&[&SICK.repeat(100), RECOVERED]), (true, Action::RestartJob));
    assert_eq!(state(&[SICK, &RECOVERED.replace("9e:00.0", "9e:00.1")]), (false, Action::RebootNode));
    assert_eq!(state(&[SICK, RECOVERED, SICK]), (false, Action::RebootNode));
    let users = format!("Mar  1 10:00:00 n1 kernel: {SICK}Mar  1 10:00:01 n1 alice: {RECOVERED}");
    assert_eq!(state(&[&users]), (false, Action::RebootNode));
    assert_eq!(scan(RECOVERED), []);
}

#[test]
fn a_shared_filesystem_drains_nobody_and_recovers() {
    for (lost, back, name) in [
        ("nfs: server files1 not responding, still trying", "nfs: server files1 OK", "files1"),
        (
            "Lustre: work-OST0003-osc-ffff88: Connection to work-OST0003 (at 10.0.0.9@o2ib) was lost; in progress",
            "Lustre: work-OST0003-osc-ffff88: Connection restored to 10.0.0.9@o2ib (at 10.0.0.9@o2ib)",
            "work",
        ),
        (
            "[X] File System work unmounted by the system with return code 218",
            "[I] Command: successful mount work",
            "work",
        ),
    ] {
        let fault = only(lost);
        assert_eq!((Subject::of(&fault), fault.has_recovered()), (Subject::Shared(name), false));
        assert!(!fault.action().is_for_the_node());
        assert!(only(format!("{lost}\n{back}\n")).has_recovered(), "{back}");
    }
}

#[test]
fn an_oom_kill_names_its_cgroup_and_is_the_jobs_only_at_its_own_limit() {
    let kill = |limit: &str, job: u32| {
        format!(
            "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=/,mems_allowed=0,{limit},task_memcg=/slurm/job_{job}/step_0,task=python3,pid={job}1,uid=7\n\
             Memory cgroup out of memory: Killed process {job}1 (python3) total-vm:9kB, anon-rss:8kB, file-rss:0kB\n"
        )
    };
    let fault = only(kill("oom_memcg=/slurm/job_7", 7));
    assert_eq!((fault.kind(), fault.blame(), fault.count), (Kind::HostOutOfMemory, Blame::Application, 1));
    assert_eq!((fault.cgroup(), fault.pid), (Some("/slurm/job_7/step_0"), Some(71)));
    for limit in ["global_oom", "oom_memcg=/slurm", "oom_memcg=/system.slice/slurmstepd.scope"] {
        let fault = only(kill(limit, 7));
        assert_eq!((fault.blame(), fault.cgroup()), (Blame::Environment, Some("/slurm/job_7/step_0")), "{limit}");
    }
    assert_eq!(scan(kill("global_oom", 7) + &kill("global_oom", 8)).len(), 2);
}

#[test]
fn a_failed_transfer_is_decoded_and_explains_the_collectives_errors() {
    let completion = |status| {
        format!(
            "n1:8:9 [0] NCCL WARN NET/IB: Got completion from peer 10.0.0.2<4> with status={status} opcode=0 len=0 vendor err 129 (Recv) hca mlx5_3\n"
        )
    };
    let fault = only(
        [completion(5), completion(12), completion(5), "[rank4]: ncclRemoteError: A call failed\n".into()].concat(),
    );
    assert_eq!((fault.kind(), fault.code.as_str()), (Kind::Network, "IBV_WC_RETRY_EXC_ERR"));
    assert_eq!((fault.component.as_str(), fault.peer(), fault.peer_errors()), ("mlx5_3", Some("10.0.0.2"), Some(1)));
    let crash = "[rank1]: CUDA error: an illegal memory access was encountered\n";
    assert_eq!(only(completion(12) + crash).kind(), Kind::IllegalAddress);
    assert_eq!(only("NCCL WARN NET/IB : mlx5_3:1 Got async error event: port error").component, "mlx5_3/1");
}

#[test]
fn a_full_disk_names_its_mount_and_hides_no_other_fault() {
    let full = "x.cuda()\nOSError: [Errno 28] No space left on device: '/scratch/a/b.pt'\n";
    let faults = scan(format!("{full}CUDA error: unknown error\n"));
    assert_eq!((faults.len(), faults[0].component.as_str(), faults[0].vendor()), (2, "/scratch", Vendor::Unspecified));
    assert_eq!(only("unable to write to file </torch_1_2_0>: No space left on device (28)").component, "/dev/shm");
}
