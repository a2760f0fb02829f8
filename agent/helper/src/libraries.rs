//! The versions of the GPU libraries that a process has loaded, as far as their files' names tell.

use std::{collections::BTreeMap, path::Path};

use faultline_host::files;

const MAPS_BYTES: u64 = 4 << 20;
/// Each with its name in a verdict, and how many numbers its version has there. RCCL's own name has ROCm's version.
const FILES: [(&str, &str, usize); 3] =
    [("/libcudart.so.", "cuda", 2), ("/libamdhip64.so.", "rocm", 2), ("/libnccl.so.", "nccl", 3)];

pub fn of_process(folder: &Path) -> BTreeMap<String, String> {
    in_maps(&String::from_utf8_lossy(&files::bytes(folder.join("maps"), MAPS_BYTES).unwrap_or_default()))
}

/// A name with only a major version, as in Python's wheels, says too little to compare by.
fn in_maps(maps: &str) -> BTreeMap<String, String> {
    let version = |(file, name, length): (&str, &str, usize)| {
        let rest = maps.split_once(file)?.1.split_whitespace().next()?;
        let numbers = rest.split('.').map(str::parse).take(length).collect::<Result<Vec<u32>, _>>().ok()?;
        (numbers.len() == length)
            .then(|| (name.to_owned(), Vec::from_iter(numbers.iter().map(u32::to_string)).join(".")))
    };
    FILES.into_iter().filter_map(version).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_with_the_whole_version_counts() {
        let maps = "7f00-7f10 r-xp 0 08:01 7 /usr/local/cuda/lib64/libcudart.so.12.4.127\n\
            7f20-7f30 r-xp 0 08:01 8 /venv/site-packages/nvidia/nccl/lib/libnccl.so.2\n\
            7f40-7f50 r-xp 0 08:01 9 /opt/rocm/lib/libamdhip64.so.6.2.60204 (deleted)\n";
        assert_eq!(in_maps(maps), [("cuda".into(), "12.4".into()), ("rocm".into(), "6.2".into())].into());
    }
}
