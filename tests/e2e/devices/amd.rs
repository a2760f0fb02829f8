//! AMD's GPUs over a made-up /sys, with the real ROCm SMI and without it.

use std::{fs, os::unix::fs::symlink, process::Command};

use super::host::{Host, await_fault, slot, stored};
use crate::support::Server;

pub const GPUS: [&str; 2] = ["0000:c0:00.0", "0000:c1:00.0"];

pub fn attribute(gpu: usize, name: &str) -> String {
    slot(GPUS[gpu], &format!("/{name}"))
}

fn compute_node(host: &Host, node: usize, gpu_id: usize, location: usize, minor: usize, unique_id: usize) {
    let folder = format!("sys/class/kfd/kfd/topology/nodes/{node}");
    for part in ["io_links", "mem_banks/0"] {
        fs::create_dir_all(host.path(&format!("{folder}/{part}"))).unwrap();
    }
    host.write(&format!("{folder}/gpu_id"), format!("{gpu_id}\n"));
    host.write(&format!("{folder}/name"), "aldebaran\n");
    let properties = format!(
        "cpu_cores_count 0\nsimd_count 440\nmem_banks_count 1\nio_links_count 0\narray_count 8\n\
         simd_arrays_per_engine 1\ncu_per_simd_array 14\nsimd_per_cu 4\ngfx_target_version 90010\nvendor_id 4098\n\
         device_id 29711\nlocation_id {location}\ndomain 0\ndrm_render_minor {minor}\nhive_id 0\nunique_id {unique_id}\n"
    );
    host.write(&format!("{folder}/properties"), properties);
}

pub fn host_with_amd_gpus() -> Host {
    let host = Host::bare();
    for folder in ["class/drm", "class/hwmon", "class/kfd/kfd/proc"] {
        fs::create_dir_all(host.path(&format!("sys/{folder}"))).unwrap();
    }
    host.write("sys/module/amdgpu/initstate", "live\n");
    compute_node(&host, 0, 0, 0, 0, 0);
    for (gpu, pci) in GPUS.iter().enumerate() {
        host.plug_in(pci, "0x1002", "0x038000", "amdgpu");
        for (name, text) in [
            ("device", "0x740f"),
            ("product_name", "Instinct MI210"),
            ("vbios_version", "113-TEST"),
            ("unique_id", &format!("abc{gpu}")),
            ("ras/features", "feature mask: 0x3fff"),
            ("ras/umc_err_count", "ue: 0\nce: 7"),
            ("ras/xgmi_wafl_err_count", "ue: 0\nce: 1"),
            ("ras/gpu_vram_bad_pages", "0x00000001 : 0x00001000 : R"),
            ("pcie_replay_count", "5"),
            (&format!("hwmon/hwmon{gpu}/name"), "amdgpu"),
            (&format!("hwmon/hwmon{gpu}/in0_label"), "vddgfx"),
            (&format!("hwmon/hwmon{gpu}/temp1_label"), "edge"),
            (&format!("hwmon/hwmon{gpu}/temp1_input"), "45000"),
            (&format!("hwmon/hwmon{gpu}/temp1_crit"), "100000"),
            (&format!("hwmon/hwmon{gpu}/power1_average"), "90500000"),
        ] {
            host.write(&attribute(gpu, name), format!("{text}\n"));
        }
        for name in [format!("card{gpu}"), format!("renderD{}", 128 + gpu)] {
            fs::create_dir_all(host.path(&attribute(gpu, &format!("drm/{name}")))).unwrap();
            symlink(format!("../../../{pci}"), host.path(&attribute(gpu, &format!("drm/{name}/device")))).unwrap();
            symlink(
                format!("../../devices/pci0000:00/0000:00:c{gpu}.0/{pci}/drm/{name}"),
                host.path(&format!("sys/class/drm/{name}")),
            )
            .unwrap();
        }
        compute_node(&host, gpu + 1, 1000 + gpu, (0xc0 + gpu) << 8, 128 + gpu, 0xabc0 + gpu);
    }
    host
}

fn reports_what_rises(host: &Host, server: &Server, through: &str) {
    let state = host.await_source("rocm", "active", through);
    assert_eq!((&*state.gpu_model, state.gpu_count), ("Instinct MI210", Some(2)));
    assert_eq!(state.driver_version, "6.8.0-test", "the kernel's own amdgpu has the kernel's version");
    let gpu = &state.gpus[1];
    assert_eq!([&gpu.pci, &gpu.uuid, &gpu.vbios], [GPUS[1], "GPU-000000000000abc1", "113-TEST"]);

    crate::jobs::process(host, 77, "/system.slice/train.service", &[], None);
    host.write("sys/class/kfd/kfd/proc/77/vram_1001", "4096\n");
    crate::jobs::await_presence(server, GPUS[1]);
    host.write(&attribute(0, "ras/xgmi_wafl_err_count"), "ue: 0\nce: 2\n");
    host.write(&attribute(0, "pcie_replay_count"), "6\n");
    host.write(&attribute(0, "hwmon/hwmon0/temp1_input"), "101000\n");
    host.write(&attribute(0, "ras/gpu_vram_bad_pages"), "0x00000001 : 0x00001000 : R\n0x00000002 : 0x00001000 : P\n");
    host.write(&attribute(1, "ras/umc_err_count"), "ue: 2\nce: 7\n");
    let fault = await_fault(server, "kind", "ecc_uncorrectable");
    assert_eq!([&fault["vendor"], &fault["pci"], &fault["job"]["id"]], ["amd", GPUS[1], "train.service"]);
    assert_eq!(fault["count"], 2);
    let kinds = ["ecc_uncorrectable", "interconnect", "pcie_error", "row_remap", "thermal"];
    kinds.iter().for_each(|kind| drop(await_fault(server, "kind", *kind)));
    assert_eq!(stored(server, "kind"), kinds);
    assert!(host.await_check(1).starts_with("unfit: reset_gpu"));
    assert!(server.sql("SELECT * FROM gpu_samples LIMIT 1").unwrap().contains("90.5"));
}

#[test]
fn sysfs_alone_gives_inventory_counters_and_processes() {
    let server = Server::start(&[]);
    let mut host = host_with_amd_gpus();
    host.start(&server.url);
    reports_what_rises(&host, &server, "sysfs");
}

#[test]
#[ignore = "needs root and librocm-smi64-1"]
fn the_real_rocm_smi_gives_the_same_and_its_crash_loses_nothing() {
    let server = Server::start(&[]);
    let mut host = host_with_amd_gpus();
    host.settings = "sys_root = '/sys'".into();
    let mut command = Command::new("unshare");
    let script = r#"mount --bind "$0" /sys; mount -t tmpfs tmpfs /dev/shm; exec "$@""#;
    command.args(["--mount", "--propagation", "private", "sh", "-ec", script]).arg(host.path("sys"));
    command.arg(env!("CARGO_BIN_EXE_faultline")).args(host.agent_arguments(&server.url));
    host.start_with(&mut command);
    reports_what_rises(&host, &server, "ROCm SMI");

    // Debian's release of the library aborts on this.
    host.write(&attribute(0, "ras/umc_err_count"), "garbled\n");
    host.await_source("rocm", "failed", "ROCm SMI crashed");
    host.write(&attribute(1, "ras/umc_err_count"), "ue: 2\nce: 8\n");
    await_fault(&server, "kind", "ecc_correctable");
}
