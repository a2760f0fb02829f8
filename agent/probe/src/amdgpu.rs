//! AMD's GPUs through amdgpu's files in sysfs.
//!
//! `xgmi_error` is never read, because reading it clears it. XGMI's errors are in the RAS block `xgmi_wafl`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use faultline_host::{files, pci};
use faultline_proto::Vendor;

use crate::protocol::{Condition, Reading};

/// What a file of error counts holds during a reset.
const WITHHELD: &str = "Query currently inaccessible";

/// Each GPU's folder by its address. Partitions of a GPU are not on the bus, and have no vendor.
pub fn devices(sys_root: &Path) -> BTreeMap<String, PathBuf> {
    let drm = sys_root.join("class/drm");
    let device = |card: String| {
        card.strip_prefix("card")?.parse::<u32>().ok()?;
        let folder = fs::canonicalize(drm.join(card).join("device")).ok()?;
        let pci = folder.file_name()?.to_str()?.to_owned();
        (files::text(folder.join("vendor"))? == "0x1002").then_some((pci, folder))
    };
    files::names(&drm).filter_map(device).collect()
}

/// Fills in whatever the library has left unknown.
pub fn complete(reading: &mut Reading, folder: &Path) {
    let gpu = &mut reading.gpu;
    gpu.set_vendor(Vendor::Amd);
    if pci::is_asleep(folder) {
        return;
    }
    let text = |name: &str| files::text(folder.join(name));
    let number = |name: &str| files::number(folder.join(name));
    // The kernel's name comes first, so that a model is spelt alike with and without the library.
    let by_id = || Some(format!("AMD GPU {}", text("device")?));
    let from_library = Some(std::mem::take(&mut gpu.model)).filter(|name| !name.is_empty() && !name.starts_with("0x"));
    gpu.model = text("product_name").or(from_library).or_else(by_id).unwrap_or_default();
    gpu.board_part = text("product_number").unwrap_or_default();
    for (field, name) in [(&mut gpu.serial, "serial_number"), (&mut gpu.vbios, "vbios_version")] {
        if field.is_empty() {
            *field = text(name).unwrap_or_default();
        }
    }
    if gpu.uuid.is_empty() {
        gpu.uuid = text("unique_id").and_then(|id| uuid(u64::from_str_radix(&id, 16).ok()?)).unwrap_or_default();
    }
    gpu.memory_total_bytes = gpu.memory_total_bytes.or_else(|| number("mem_info_vram_total"));
    let sample = &mut reading.sample;
    sample.memory_used_bytes = sample.memory_used_bytes.or_else(|| number("mem_info_vram_used"));
    sample.utilization_percent = sample.utilization_percent.or_else(|| Some(number("gpu_busy_percent")? as f32));
    reading.is_resetting = !read_ras(&mut sample.counters, &folder.join("ras"));
    read_pcie(&mut sample.counters, folder);
    let total = |suffix: &str| {
        let blocks = sample.counters.iter().filter(|(name, _)| name.starts_with("ras_") && name.ends_with(suffix));
        blocks.filter(|(name, _)| holds_memory(name)).map(|(_, count)| *count).reduce(u64::saturating_add)
    };
    (sample.ecc_correctable, sample.ecc_uncorrectable) = (total("_correctable"), total("_uncorrectable"));
    if let Some(monitor) = files::names(folder.join("hwmon")).next() {
        read_sensors(reading, &folder.join("hwmon").join(monitor));
    }
}

/// As ROCm's own tools spell it.
pub fn uuid(unique_id: u64) -> Option<String> {
    (unique_id != 0).then(|| format!("GPU-{unique_id:016x}"))
}

fn holds_memory(counter: &str) -> bool {
    !counter.starts_with("ras_xgmi") && !counter.starts_with("ras_pcie")
}

/// Whether the driver withholds its error counts. ROCm SMI can abort on what it says in their place.
pub fn is_resetting(folder: &Path) -> bool {
    ["ras/umc_err_count", "ras/aca_umc"].iter().any(|file| files::text(folder.join(file)).as_deref() == Some(WITHHELD))
}

/// Says whether the driver gave the counts.
fn read_ras(counters: &mut BTreeMap<String, u64>, ras: &Path) -> bool {
    let mut were_given = true;
    for file in files::names(ras) {
        // Newer kernels name the MI300 series' files after its error architecture.
        let Some(block) = file.strip_suffix("_err_count").or(file.strip_prefix("aca_")) else { continue };
        let text = files::text(ras.join(&file)).unwrap_or_default();
        were_given &= text != WITHHELD;
        for (key, name) in [("ce:", "correctable"), ("ue:", "uncorrectable"), ("de:", "deferred")] {
            if let Some(count) = files::field(&text, key).and_then(|count| count.parse::<u64>().ok()) {
                // Where a block has both files, they tell of the same errors.
                let known = counters.entry(format!("ras_{block}_{name}")).or_default();
                *known = count.max(*known);
            }
        }
    }
    if let Ok(pages) = files::bytes(ras.join("gpu_vram_bad_pages"), 4 << 20) {
        let pages = String::from_utf8_lossy(&pages);
        let marked = |marks: &[char]| pages.lines().filter(|line| line.trim_end().ends_with(marks)).count() as u64;
        counters.insert("bad_pages".into(), marked(&['R', 'P', 'F']));
        counters.insert("bad_pages_unreservable".into(), marked(&['F']));
    }
    were_given
}

fn read_pcie(counters: &mut BTreeMap<String, u64>, folder: &Path) {
    if !counters.contains_key("pcie_replays") {
        counters.extend(files::number(folder.join("pcie_replay_count")).map(|count| ("pcie_replays".into(), count)));
    }
    for (file, key, name) in [
        ("aer_dev_correctable", "TOTAL_ERR_COR", "pcie_correctable_errors"),
        ("aer_dev_nonfatal", "TOTAL_ERR_NONFATAL", "pcie_nonfatal_errors"),
        ("aer_dev_fatal", "TOTAL_ERR_FATAL", "pcie_fatal_errors"),
    ] {
        let total = files::text(folder.join(file)).and_then(|text| files::field(&text, key)?.parse().ok());
        counters.extend(total.map(|total| (name.into(), total)));
    }
}

fn read_sensors(reading: &mut Reading, monitor: &Path) {
    let number = |name: &str| files::number(monitor.join(name));
    let sample = &mut reading.sample;
    let microwatts = || number("power1_average").or_else(|| number("power1_input"));
    sample.power_watts = sample.power_watts.or_else(|| Some(microwatts()? as f32 / 1e6));
    // The edge, the junction and the memory. The MI300 series has no edge sensor.
    for sensor in 1..=3 {
        let Some(millidegrees) = number(&format!("temp{sensor}_input")) else { continue };
        sample.temperature_celsius.get_or_insert(millidegrees as f32 / 1000.0);
        if let Some(limit) = number(&format!("temp{sensor}_crit")).filter(|limit| *limit > 0) {
            *reading.conditions.entry(Condition::CriticalTemperature).or_default() |= millidegrees >= limit;
        }
    }
}

/// The processes that have memory or queues on each GPU, by its address.
pub fn processes(sys_root: &Path) -> BTreeMap<String, BTreeSet<u32>> {
    let kfd = sys_root.join("class/kfd/kfd");
    let nodes = kfd.join("topology/nodes");
    let address = |node: String| {
        let properties = files::text(nodes.join(&node).join("properties"))?;
        let property = |key| files::field(&properties, key)?.parse::<u64>().ok();
        // The low three bits number a partition, and not a PCI function.
        let location = property("location_id")?;
        let pci = pci::address(property("domain").unwrap_or(0), (location >> 8) & 0xff, (location >> 3) & 0x1f, 0);
        Some((files::number(nodes.join(&node).join("gpu_id")).filter(|id| *id != 0)?, pci))
    };
    let addresses: BTreeMap<u64, String> = files::names(&nodes).filter_map(address).collect();
    let mut users = BTreeMap::<String, BTreeSet<u32>>::new();
    for pid in files::names(kfd.join("proc")).filter_map(|name| name.parse::<u32>().ok()) {
        let process = kfd.join(format!("proc/{pid}"));
        let queues = process.join("queues");
        let queued: BTreeSet<u64> =
            files::names(&queues).filter_map(|queue| files::number(queues.join(queue).join("gpuid"))).collect();
        for (id, pci) in &addresses {
            if queued.contains(id) || files::number(process.join(format!("vram_{id}"))).is_some_and(|bytes| bytes > 0) {
                users.entry(pci.clone()).or_default().insert(pid);
            }
        }
    }
    users
}
