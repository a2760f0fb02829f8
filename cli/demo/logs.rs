//! What simulated kernels and jobs print.

use faultline_proto::Vendor;

/// Something that goes wrong under a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    FirmwareTimeout,
    OffTheBus,
    DoubleBitError,
    LinkError,
    Hang,
}

/// A mistake in a job's own code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    OutOfMemory,
    BadIndex,
    BadPointer,
    MissingKey,
}

impl Trouble {
    pub fn kernel_log(self, vendor: Vendor, pci: &str, pid: u32) -> String {
        let xid = |number, text: &str| xid_line(pci, number, &format!("pid={pid}, name=python3, {text}"));
        let amdgpu = |text: &str| format!("amdgpu {pci}: amdgpu: {text}\n");
        match (vendor, self) {
            (Vendor::Amd, Self::FirmwareTimeout) => amdgpu(
                "SMU: I'm not done with your previous command: SMN_C2PMSG_66:0x00000009 SMN_C2PMSG_82:0x00000000",
            ),
            (Vendor::Amd, Self::OffTheBus) => amdgpu("device lost from bus!"),
            (Vendor::Amd, Self::DoubleBitError) => amdgpu("1 uncorrectable hardware errors detected in umc block"),
            (Vendor::Amd, Self::LinkError) => amdgpu("2 uncorrectable hardware errors detected in xgmi_wafl block"),
            (Vendor::Amd, Self::Hang) => amdgpu("ring comp_1.0.1 timeout, signaled seq=7310, emitted seq=7312"),
            (_, Self::FirmwareTimeout) => xid(
                119,
                "Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20801702 0x4).",
            ),
            (_, Self::OffTheBus) => {
                xid(79, "GPU has fallen off the bus.") + &format!("NVRM: GPU {pci}: GPU has fallen off the bus.\n")
            }
            (_, Self::DoubleBitError) => xid(
                48,
                "An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer at partition 2, subpartition 1.",
            ),
            (_, Self::LinkError) => {
                xid(74, "NVLink: fatal error detected on link 7(0x0, 0x0, 0x10000, 0x0, 0x0, 0x0, 0x0)")
            }
            (_, Self::Hang) => xid(109, "Ch 0000000a, errorString CTX SWITCH TIMEOUT, Info 0x1c00e"),
        }
    }
}

impl Bug {
    pub fn job_log(self, vendor: Vendor, name: &str, rank: u32) -> String {
        let api = api(vendor);
        match self {
            Self::OutOfMemory => traceback(
                name,
                rank,
                ("attention", "scores = query @ key.transpose(-2, -1)"),
                &format!(
                    "torch.OutOfMemoryError: {api} out of memory. Tried to allocate 12.50 GiB. \
                     GPU {} has a total capacity of 79.10 GiB of which 3.21 GiB is free.",
                    rank % 8
                ),
            ),
            Self::BadIndex => traceback(
                name,
                rank,
                ("embed", "hidden = self.tokens(ids)"),
                &format!("RuntimeError: {api} error: device-side assert triggered"),
            ),
            Self::MissingKey => traceback(name, rank, ("collate", "labels = batch['labels']"), "KeyError: 'labels'"),
            Self::BadPointer => traceback(
                name,
                rank,
                ("fused_norm", "return kernels.rms_norm(hidden, self.scale)"),
                &format!("RuntimeError: {api} error: an illegal memory access was encountered"),
            ),
        }
    }

    /// What the driver says of it, if anything.
    pub fn kernel_log(self, vendor: Vendor, pci: &str, pid: u32) -> Option<String> {
        let fault = "MMU Fault: ENGINE GRAPHICS GPC2 GPCCLIENT_T1_4 faulted @ 0x7e21_54000000. \
                     Fault is of type FAULT_PDE ACCESS_TYPE_VIRT_READ";
        let text = format!("pid={pid}, name=python3, Ch 00000008, intr 00000000. {fault}");
        (self == Self::BadPointer && vendor == Vendor::Nvidia).then(|| xid_line(pci, 31, &text))
    }
}

/// What the rank on a failing GPU sees.
pub fn launch_failure(vendor: Vendor, name: &str, rank: u32) -> String {
    let error = format!("RuntimeError: {} error: unspecified launch failure", api(vendor));
    traceback(name, rank, ("step", "loss.backward()"), &error)
}

/// What the kernel says when an InfiniBand adapter's firmware stops.
pub const ADAPTER_FAILURE: &str = "mlx5_core 0000:9e:00.0: poll_health:803:(pid 0): device's health compromised - reached miss count\n\
    mlx5_core 0000:9e:00.0: print_health_info:431:(pid 0): synd 0x8: unrecoverable hardware error\n";

/// What the rank behind that adapter sees.
pub fn failed_send(name: &str, rank: u32) -> String {
    let error = "torch.distributed.DistBackendError: NCCL error: remote process exited or there was a network error";
    format!(
        "[rank{rank}]: NCCL WARN NET/IB: Got completion from peer 192.0.2.8<40000> with status=IBV_WC_RETRY_EXC_ERR(12) \
         opcode=IBV_WC_SEND(0) vendor_err=129 hca mlx5_3\n{}",
        traceback(name, rank, ("step", "loss.backward()"), error)
    )
}

/// What every other rank sees, ten minutes later.
pub fn collective_timeout(rank: u32) -> String {
    format!(
        "[rank{rank}]:[E ProcessGroupNCCL.cpp:616] [Rank {rank}] Watchdog caught collective operation timeout: \
         WorkNCCL(SeqNum=48211, OpType=ALLREDUCE, NumelIn=16777216, NumelOut=16777216, Timeout(ms)=600000) \
         ran for 600012 milliseconds before timing out.\n"
    )
}

/// The healthy output before a crash.
pub fn progress(steps: u32) -> String {
    (1..=steps)
        .map(|step| format!("step {}: loss {:.4}, 0 errors\n", step * 100, 2.0 + 8.0 / f64::from(step)))
        .collect()
}

fn api(vendor: Vendor) -> &'static str {
    if vendor == Vendor::Amd { "HIP" } else { "CUDA" }
}

fn xid_line(pci: &str, xid: u32, text: &str) -> String {
    format!("NVRM: Xid (PCI:{}): {xid}, {text}\n", pci.trim_end_matches(".0"))
}

fn traceback(name: &str, rank: u32, (function, code): (&str, &str), error: &str) -> String {
    let text = format!(
        r#"Traceback (most recent call last):
  File "/project/{name}/train.py", line 212, in main
    loss = model(batch)
  File "/opt/venv/lib/python3.12/site-packages/torch/nn/modules/module.py", line 1747, in _call_impl
    return forward_call(*args, **kwargs)
  File "/project/{name}/model.py", line 88, in {function}
    {code}
{error}"#
    );
    text.lines().map(|line| format!("[rank{rank}]: {line}\n")).collect()
}
