//! The inventory that NVIDIA's kernel module gives where NVML is not installed.

use faultline_host::files;
use faultline_proto::{Gpu, Vendor};

use crate::protocol::{Reading, Request};

pub fn read(request: &Request) -> Vec<Reading> {
    let folder = request.proc_root.join("driver/nvidia/gpus");
    let describe = |pci: String| {
        let text = files::text(folder.join(&pci).join("information"))?;
        // The module prints question marks for what it has not yet asked the GPU.
        let field = |key| files::field(&text, key).filter(|value| !value.contains('?')).unwrap_or_default().to_owned();
        let (model, uuid, vbios) = (field("Model:"), field("GPU UUID:"), field("Video BIOS:"));
        let gpu = Gpu { pci, model, uuid, vbios, vendor: Vendor::Nvidia.into(), ..Gpu::default() };
        Some(Reading { gpu, ..Reading::default() })
    };
    files::names(&folder).filter_map(describe).collect()
}
