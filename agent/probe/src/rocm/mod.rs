//! AMD's GPUs through ROCm SMI, with amdgpu's files for whatever it lacks.

mod library;

use std::path::Path;

use faultline_host::pci;
use library::Library;

use crate::{
    amdgpu,
    protocol::{Message, Outcome, Request, Trouble, send},
};

/// Where ROCm's packages and the distributions put the library.
const USUAL_PATHS: &[&str] =
    &["/opt/rocm/lib/librocm_smi64.so", "librocm_smi64.so.1", "librocm_smi64.so.7", "librocm_smi64.so"];

pub fn poll(request: &Request) -> Outcome {
    let devices = amdgpu::devices(&request.sys_root);
    let is_unready = devices.values().any(|folder| pci::is_asleep(folder) || amdgpu::is_resetting(folder));
    let (mut library, outcome) = match open(request, is_unready) {
        Ok(Some(library)) => (Some(library), Outcome::Library),
        Ok(None) => (None, Outcome::KernelFiles),
        Err(trouble) => (None, Outcome::Failed(trouble)),
    };
    let mut processes = amdgpu::processes(&request.sys_root);
    for (index, (pci, folder)) in (0..).zip(devices) {
        send(&Message::Asking(index));
        let mut reading = library.as_mut().and_then(|library| library.read(&pci)).unwrap_or_default();
        reading.pids = processes.remove(&pci).unwrap_or_default();
        (reading.gpu.index, reading.gpu.pci) = (Some(index), pci);
        amdgpu::complete(&mut reading, &folder);
        send(&Message::Gpu(reading.into()));
    }
    outcome
}

fn open(request: &Request, is_unready: bool) -> Result<Option<Library>, Trouble> {
    if request.without_library || is_unready {
        return Ok(None);
    }
    if let Some(path) = &request.library {
        let missing = || Trouble::new(format!("cannot load {}", path.display()), "Correct host.rocm_library.");
        return Library::open(path.to_string_lossy().into_owned().leak())?.ok_or_else(missing).map(Some);
    }
    // The library reads /sys, whatever the agent was told to read.
    if request.sys_root != Path::new("/sys") {
        return Ok(None);
    }
    USUAL_PATHS.iter().find_map(|path| Library::open(path).transpose()).transpose()
}
