//! The GPUs that a process was given, for where no vendor's library says which it uses.

use std::{collections::BTreeMap, path::Path};

use faultline_helper::Inspection;
use faultline_host::{files, owner::Owner};
use faultline_proto::Gpu;

/// Slurm's are the node's own numbers. LSF keeps those aside where it numbers a job's GPUs anew.
const OF_SLURM: [&str; 2] = ["SLURM_STEP_GPUS", "SLURM_JOB_GPUS"];
const VISIBLE: [&str; 4] =
    ["CUDA_VISIBLE_DEVICES_ORIG", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"];

/// Each NVIDIA GPU's address by the N of its /dev/nvidiaN.
pub type Minors = BTreeMap<u8, String>;

pub fn read_minors(proc_root: &Path) -> Minors {
    let folder = proc_root.join("driver/nvidia/gpus");
    let minor =
        |pci: &str| files::field(&files::text(folder.join(pci).join("information"))?, "Device Minor:")?.parse().ok();
    files::names(&folder).filter_map(|pci| Some((minor(&pci)?, pci))).collect()
}

/// `gpus` are in order of address, which is how the vendors' tools number them.
pub fn gpus(owner: &Owner, inspection: &Inspection, gpus: &[Gpu], minors: &Minors) -> Vec<String> {
    let first =
        |names: &[&str]| names.iter().find_map(|name| inspection.variables.get(*name)).map_or("", String::as_str);
    let by_uuid = |name: &str| {
        let is_it = |gpu: &&Gpu| gpu.uuid.starts_with(name) || gpu.mig_uuids.iter().any(|uuid| uuid == name);
        gpus.iter().filter(|_| name.len() > "GPU-".len()).find(is_it)
    };
    let numbered = |list: &str| list.split(',').map(|number| gpus.get(number.parse::<usize>().ok()?)).collect();
    // Under a device cgroup the visible numbers begin at 0, whichever GPUs they are.
    let is_confined = matches!(owner, Owner::Slurm { .. } | Owner::Pod { .. } | Owner::Container { .. });
    // Slurm may number by device file, which is the same order only on most machines.
    let is_in_order = minors.iter().all(|(minor, pci)| gpus.get(usize::from(*minor)).is_none_or(|gpu| gpu.pci == *pci));
    let named: Option<Vec<&Gpu>> = first(&VISIBLE).split(',').map(by_uuid).collect();
    let named = named.or_else(|| if is_confined { None } else { numbered(first(&VISIBLE)) });
    let allocated = || numbered(first(&OF_SLURM)).filter(|_| matches!(owner, Owner::Slurm { .. }) && is_in_order);
    // CUDA opens every GPU that it may, the hidden ones too, so the environment knows better.
    match named.or_else(allocated) {
        Some(gpus) => gpus.into_iter().map(|gpu| gpu.pci.clone()).collect(),
        None => inspection.gpu_minors.iter().filter_map(|minor| minors.get(minor).cloned()).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_believed_only_where_they_are_the_nodes_own() {
        let all = ["a", "b", "c"].map(|pci| Gpu { pci: pci.into(), uuid: format!("GPU-{pci}1"), ..Gpu::default() });
        let (slurm, unit) = (Owner::Slurm { job: "7".into(), step: "0".into() }, Owner::Unit { name: "u".into() });
        for (owner, variables, minors, open, granted) in [
            (&unit, "CUDA_VISIBLE_DEVICES=2,0", "abc", &[0, 1, 2][..], "ca"),
            (&unit, "CUDA_VISIBLE_DEVICES=7", "abc", &[], ""),
            (&slurm, "CUDA_VISIBLE_DEVICES=0", "abc", &[], ""),
            (&slurm, "CUDA_VISIBLE_DEVICES=0 SLURM_JOB_GPUS=1,2", "abc", &[], "bc"),
            (&slurm, "CUDA_VISIBLE_DEVICES=GPU-c1", "abc", &[], "c"),
            (&slurm, "SLURM_JOB_GPUS=0", "cba", &[0], "c"),
        ] {
            let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            let variables = pairs.map(|(name, value)| (name.into(), value.into())).collect();
            let inspection = Inspection { variables, gpu_minors: open.iter().copied().collect(), ..Default::default() };
            let minors = (0..).zip(minors.chars().map(String::from)).collect();
            assert_eq!(gpus(owner, &inspection, &all, &minors).concat(), granted, "{inspection:?}");
        }
    }
}
