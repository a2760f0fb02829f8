//! The calls into ROCm SMI. Its structs change size between releases, so only fixed outputs are asked for.
#![allow(unsafe_code)]

use std::ffi::CStr;

use faultline_host::pci;

use rocm_smi_lib_sys::{
    RawRsmi,
    bindings::{RsmiErrorCount, RsmiGpuBlock, RsmiMemoryType, RsmiTemperatureMetric, RsmiTemperatureSensor},
    error::RocmErr,
};

use crate::{
    amdgpu,
    protocol::{Reading, Trouble},
};

const TEXT_BYTES: usize = 256;

/// By the kernel's names for them.
const BLOCKS: &[(RsmiGpuBlock, &str)] = &[
    (RsmiGpuBlock::RsmiGpuBlockUmc, "umc"),
    (RsmiGpuBlock::RsmiGpuBlockSdma, "sdma"),
    (RsmiGpuBlock::RsmiGpuBlockGfx, "gfx"),
    (RsmiGpuBlock::RsmiGpuBlockMmhub, "mmhub"),
    (RsmiGpuBlock::RsmiGpuBlockPcieBif, "pcie_bif"),
    (RsmiGpuBlock::RsmiGpuBlockHdp, "hdp"),
    (RsmiGpuBlock::RsmiGpuBlockXgmiWafl, "xgmi_wafl"),
];

pub struct Library(RawRsmi);

impl Library {
    /// Starts the library at `path`, if there is one.
    pub fn open(path: &'static str) -> Result<Option<Self>, Trouble> {
        // SAFETY: the path is the operator's or the system's, and this process exists to contain the library.
        match unsafe { RawRsmi::with_path(0, path) } {
            Ok(library) => Ok(Some(Self(library))),
            Err(RocmErr::RsmiLibLoadingError) => Ok(None),
            Err(error) => Err(Trouble::new(
                format!("ROCm SMI cannot start ({error:?}), so amdgpu's files are read in its place"),
                "Run rocm-smi as the agent's user, which needs to write to /dev/shm.",
            )),
        }
    }

    pub fn read(&mut self, pci: &str) -> Option<Reading> {
        let index = self.index_of(pci)?;
        let (library, mut reading) = (&mut self.0, Reading::default());
        let (gpu, sample) = (&mut reading.gpu, &mut reading.sample);
        let vram = || RsmiMemoryType::RsmiMemTypeVram;
        // SAFETY: each call writes one integer, one pair of them, or text no longer than it is told.
        unsafe {
            gpu.model = text(|out| library.rsmi_dev_name_get(index, out.cast(), TEXT_BYTES));
            gpu.serial = text(|out| library.rsmi_dev_serial_number_get(index, out.cast(), TEXT_BYTES));
            gpu.vbios = text(|out| library.rsmi_dev_vbios_version_get(index, out.cast(), TEXT_BYTES as u32));
            gpu.uuid =
                value(|out| library.rsmi_dev_unique_id_get(index, out)).and_then(amdgpu::uuid).unwrap_or_default();
            gpu.memory_total_bytes = value(|out| library.rsmi_dev_memory_total_get(index, vram(), out));
            sample.memory_used_bytes = value(|out| library.rsmi_dev_memory_usage_get(index, vram(), out));
            sample.utilization_percent =
                value(|out| library.rsmi_dev_busy_percent_get(index, out)).map(|percent| percent as f32);
            sample.power_watts =
                value(|out| library.rsmi_dev_power_ave_get(index, 0, out)).map(|microwatts| microwatts as f32 / 1e6);
            let (edge, current) = (RsmiTemperatureSensor::RsmiTempTypeEdge, RsmiTemperatureMetric::RsmiTempCurrent);
            sample.temperature_celsius = value(|out| library.rsmi_dev_temp_metric_get(index, edge, current, out))
                .map(|millidegrees| millidegrees as f32 / 1000.0);
            let replays = value(|out| library.rsmi_dev_pci_replay_counter_get(index, out));
            sample.counters.extend(replays.map(|replays| ("pcie_replays".into(), replays)));
            for (block, name) in BLOCKS {
                let mut count = RsmiErrorCount { correctable_err: 0, uncorrectable_err: 0 };
                if library.rsmi_dev_ecc_count_get(index, *block, &mut count) == RocmErr::RsmiStatusSuccess {
                    sample.counters.insert(format!("ras_{name}_correctable"), count.correctable_err);
                    sample.counters.insert(format!("ras_{name}_uncorrectable"), count.uncorrectable_err);
                }
            }
        }
        Some(reading)
    }

    fn index_of(&mut self, pci: &str) -> Option<u32> {
        // SAFETY: the call writes one integer.
        let count = value(|out| unsafe { self.0.rsmi_num_monitor_devices(out) })?;
        (0..count).find(|index| {
            // SAFETY: the call writes one integer.
            let id = value(|out| unsafe { self.0.rsmi_dev_pci_id_get(*index, out) });
            id.is_some_and(|id| pci::address(id >> 32, (id >> 8) & 0xff, (id >> 3) & 0x1f, id & 7) == pci)
        })
    }
}

fn value<T: Default>(call: impl FnOnce(*mut T) -> RocmErr) -> Option<T> {
    let mut value = T::default();
    (call(&mut value) == RocmErr::RsmiStatusSuccess).then_some(value)
}

fn text(call: impl FnOnce(*mut u8) -> RocmErr) -> String {
    let mut buffer = [0; TEXT_BYTES + 1];
    if call(buffer.as_mut_ptr()) != RocmErr::RsmiStatusSuccess {
        return String::new();
    }
    CStr::from_bytes_until_nul(&buffer).map(|text| text.to_string_lossy().trim().to_owned()).unwrap_or_default()
}
