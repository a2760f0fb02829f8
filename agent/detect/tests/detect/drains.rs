//! Which of the GPUs' kernel lines take a node out of service.

use faultline_model::Facts;
use faultline_proto::{Action, Severity};

use crate::{only, prefixed, scan};

#[test]
fn a_line_drains_only_if_the_gpu_needs_something() {
    let recovery = |to| format!("NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to {to}");
    let aer = |port, severity| {
        format!(
            "{port} PCIe Bus Error: severity={severity}, type=Transaction Layer\n\
             nvidia 0000:3b:00.0: AER: can't recover (no error_detected callback)"
        )
    };
    let sxid = |text| format!("nvidia-nvswitch1: SXid (PCI:0000:c4:00.0): {text}");
    let ras = |sort| format!("amdgpu 0000:c1:00.0: 1 new {sort} hardware errors detected in umc block");
    let heartbeat =
        "NVRM: _kgspRpcRecvPoll: GSP RM heartbeat timed out\nNVRM: _kgspRpcRecvPoll: LibOS heartbeat timed out\n";
    let (gpu, port) = ("nvidia 0000:3b:00.0:", "pcieport 0000:3a:00.0:");
    for (log, need) in [
        (heartbeat.to_owned(), None),
        (format!("{heartbeat}NVRM: Xid (PCI:0000:3b:00): 119, Timeout"), Some(Action::ResetGpu)),
        (recovery("0x3 (Drain P2P)"), None),
        (recovery("0x5 (Recover IMEX Domain)"), None),
        (recovery("0x6 (Bus Reset)"), Some(Action::ResetGpu)),
        (recovery("0x7 (System Reboot)"), Some(Action::RebootNode)),
        (aer(gpu, "Uncorrectable (Non-Fatal)"), None),
        (aer(port, "Uncorrected (Non-Fatal)"), None),
        (aer(gpu, "Uncorrectable (Fatal)"), Some(Action::RebootNode)),
        (aer(port, "Uncorrected (Fatal)"), Some(Action::RebootNode)),
        (ras("deferred"), None),
        (ras("uncorrectable"), Some(Action::ResetGpu)),
        (sxid("12028, Non-fatal, Link 7 x") + "\n" + &sxid("12028, Severity 0 Engine instance 07"), None),
        (sxid("24007, Severity 1 Engine instance 07"), Some(Action::ResetGpu)),
        (sxid("10006, TSENSE OVERT Threshold Exceeded"), Some(Action::RebootNode)),
        (sxid("10007, IO failure"), Some(Action::RebootNode)),
        (sxid("26006, SOE HALTED"), Some(Action::RebootNode)),
        (sxid("26008, SOE Watchdog error"), Some(Action::RebootNode)),
    ] {
        let fault = only(&log);
        assert_eq!(Some(fault.action()).filter(|action| action.is_for_the_node()), need, "{log}");
        assert_eq!(fault.severity(), if need.is_some() { Severity::Critical } else { Severity::Warning }, "{log}");
    }
}

#[test]
fn of_two_amd_gpus_that_reset_together_the_one_that_failed_is_named() {
    let gpu = |bus: &str, lines: &str| prefixed(&format!("amdgpu 0000:{bus}:00.0: amdgpu: "), lines);
    let faults = scan(
        gpu("26", "GPU reset begin!\nGPU reset(1) succeeded!") + &gpu("c6", "GPU reset begin!\nGPU reset(1) failed"),
    );
    let needs: Vec<_> = faults.iter().map(|fault| (fault.pci.as_str(), fault.action())).collect();
    assert_eq!(needs, [("0000:26:00.0", Action::None), ("0000:c6:00.0", Action::RebootNode)]);

    let faults = scan(gpu("26", "GPU reset begin!") + &gpu("c6", "SMU: I'm not done with your previous command"));
    assert_eq!((faults[1].pci.as_str(), faults[1].code.as_str()), ("0000:c6:00.0", "SMU"));
}

#[test]
fn a_reset_ends_a_storm_however_long() {
    let lines = "MES failed to respond to msg=ADD_QUEUE\n".repeat(200) + "GPU reset(1) succeeded!";
    let fault = only(prefixed("amdgpu 0000:c1:00.0: amdgpu: ", &lines));
    assert!(fault.has_recovered() && !fault.action().is_for_the_node());
}
