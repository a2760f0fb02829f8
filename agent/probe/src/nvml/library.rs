//! Finds NVML.

use std::{env::consts::ARCH, path::Path};

use nvml_wrapper::{Nvml, error::NvmlError};

/// The root of NVIDIA's driver container, and the host's as a container mounts it. The linker searches neither.
const ROOTS: [&str; 2] = ["/run/nvidia/driver", "/run/host"];

pub fn open(named: Option<&Path>) -> Result<Nvml, NvmlError> {
    let open = |path: &Path| Nvml::builder().lib_path(path.as_os_str()).init();
    if let Some(path) = named {
        return open(path);
    }
    let folders =
        ROOTS.iter().flat_map(|root| [format!("{root}/usr/lib/{ARCH}-linux-gnu"), format!("{root}/usr/lib64")]);
    let mut found = folders.map(|folder| Path::new(&folder).join("libnvidia-ml.so.1")).filter(|path| path.exists());
    found.find_map(|path| open(&path).ok()).map_or_else(Nvml::init, Ok)
}

/// A container keeps the library and the devices that it was started with, whatever has become of the driver since.
pub fn may_be_the_containers(error: &NvmlError) -> bool {
    use NvmlError::{DriverNotLoaded, LibRmVersionMismatch, LibloadingError, NoPermission};
    matches!(error, LibloadingError(_) | LibRmVersionMismatch | DriverNotLoaded | NoPermission)
}
