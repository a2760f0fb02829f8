//! A stand-in for NVML, which the tests compile as a shared library. Its numbers and layouts are nvml.h's.
//!
//! Every answer is a file in the folder `$STAND_IN_NVML`, read at each call: `count`, `driver`, `0.uuid`, `0.field.144`.
//! A missing file is "not supported". A file can also say `error N`, `hang` or `crash`.
//! With a file `polls`, the poll after that many waits until the number is raised.

#![allow(non_snake_case, improper_ctypes_definitions)]

use std::{env, fs, io::Write, path::PathBuf, thread, time::Duration};

type Status = u32;
/// One more than a GPU's index. Its MIG instances add 100 each.
type Device = usize;

const NOT_SUPPORTED: Status = 3;
const VERSION_MISMATCH: Status = 25;
const NOT_FOUND: Status = 6;
const INSUFFICIENT_SIZE: Status = 7;
const TIMEOUT: Status = 10;

fn path(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("STAND_IN_NVML").unwrap()).join(name)
}

fn answer(name: &str) -> Result<String, Status> {
    let text = fs::read_to_string(path(name)).map_err(|_| NOT_SUPPORTED)?;
    match text.as_str() {
        "hang" => loop {
            thread::park();
        },
        "crash" => std::process::abort(),
        _ => text.strip_prefix("error ").map_or(Ok(text.clone()), |code| Err(code.parse().unwrap())),
    }
}

fn of(device: Device, name: &str) -> Result<String, Status> {
    answer(&format!("{}.{name}", device - 1))
}

fn numbers(text: Result<String, Status>) -> Result<Vec<u64>, Status> {
    Ok(text?.split_whitespace().map(|number| number.parse().unwrap()).collect())
}

fn give<T>(out: *mut T, value: Result<T, Status>) -> Status {
    value.map(|value| unsafe { out.write_unaligned(value) }).err().unwrap_or(0)
}

fn give_u32(out: *mut u32, text: Result<String, Status>) -> Status {
    give(out, numbers(text).map(|numbers| numbers[0] as u32))
}

fn give_text(out: *mut u8, room: u32, text: Result<String, Status>) -> Status {
    text.map(|text| {
        assert!(text.len() < room as usize);
        text.bytes().chain([0]).enumerate().for_each(|(at, byte)| unsafe { out.add(at).write(byte) });
    })
    .err()
    .unwrap_or(0)
}

fn log(call: &str) {
    let mut calls = fs::OpenOptions::new().create(true).append(true).open(path("calls")).unwrap();
    calls.write_all(format!("{call}\n").as_bytes()).unwrap();
}

macro_rules! export {
    ($($name:ident($($argument:ident: $type:ty),*) $body:block)*) => {
        $(#[unsafe(no_mangle)] pub extern "C" fn $name($($argument: $type),*) -> Status $body)*
    };
}

#[repr(C)]
pub struct Field {
    id: u32,
    scope: u32,
    times: [i64; 2],
    value_type: u32,
    status: Status,
    value: u64,
}

#[repr(C)]
pub struct Process(u32, u64, u32, u32);

#[repr(C)]
pub struct Event(Device, u64, u64, u32, u32);

#[repr(C)]
pub struct Fabric {
    version: u32,
    cluster: [u8; 16],
    status: Status,
    clique: u32,
    state: u8,
    health: u32,
}

/// `nvmlEccSramErrorStatus_v1_t`, with its eleven counts.
#[repr(C)]
pub struct Sram {
    version: u32,
    counts: [u64; 11],
    threshold_exceeded: u32,
}

export! {
    nvmlInit_v2() {
        log("init");
        answer("driver").err().unwrap_or(0)
    }
    nvmlShutdown() {
        log("shutdown");
        0
    }
    nvmlSystemGetDriverVersion(out: *mut u8, room: u32) { give_text(out, room, answer("driver")) }
    nvmlDeviceGetCount_v2(out: *mut u32) {
        log("poll");
        let polls = || answer("calls").unwrap().lines().filter(|call| *call == "poll").count() as u64;
        while numbers(answer("polls")).is_ok_and(|allowed| polls() > allowed[0]) {
            thread::sleep(Duration::from_millis(5));
        }
        give_u32(out, answer("count"))
    }
    nvmlDeviceGetHandleByIndex_v2(index: u32, out: *mut Device) {
        give(out, of(index as Device + 1, "bus").map(|_| index as Device + 1))
    }
    nvmlDeviceGetPciInfo_v3(device: Device, out: *mut [u32; 17]) {
        let info = |bus: Vec<u64>| std::array::from_fn(|word| if word == 5 { bus[0] as u32 } else { 0 });
        give(out, numbers(of(device, "bus")).map(info))
    }
    nvmlDeviceGetUUID(device: Device, out: *mut u8, room: u32) { give_text(out, room, of(device, "uuid")) }
    nvmlDeviceGetName(device: Device, out: *mut u8, room: u32) { give_text(out, room, of(device, "name")) }
    nvmlDeviceGetSerial(device: Device, out: *mut u8, room: u32) { give_text(out, room, of(device, "serial")) }
    nvmlDeviceGetVbiosVersion(device: Device, out: *mut u8, room: u32) { give_text(out, room, of(device, "vbios")) }
    nvmlDeviceGetBoardPartNumber(device: Device, out: *mut u8, room: u32) { give_text(out, room, of(device, "part")) }
    nvmlDeviceGetGspFirmwareVersion(device: Device, out: *mut u8) { give_text(out, 80, of(device, "gsp")) }
    nvmlDeviceGetTemperature(device: Device, _sensor: u32, out: *mut u32) { give_u32(out, of(device, "temperature")) }
    nvmlDeviceGetPowerUsage(device: Device, out: *mut u32) { give_u32(out, of(device, "milliwatts")) }
    nvmlDeviceGetUtilizationRates(device: Device, out: *mut u32) { give_u32(out, of(device, "utilization")) }
    nvmlDeviceGetPcieReplayCounter(device: Device, out: *mut u32) { give_u32(out, of(device, "pcie_replays")) }
    nvmlDeviceGetMemoryInfo_v2(device: Device, out: *mut [u64; 5]) {
        give(out, numbers(of(device, "memory")).map(|bytes| [0, bytes[0], 0, bytes[0] - bytes[1], bytes[1]]))
    }
    nvmlDeviceGetTotalEccErrors(device: Device, uncorrected: u32, _counter: u32, out: *mut u64) {
        give(out, numbers(of(device, "ecc")).map(|counts| counts[uncorrected as usize]))
    }
    nvmlDeviceGetCurrentClocksThrottleReasons(device: Device, out: *mut u64) {
        give(out, numbers(of(device, "slowdown")).map(|bits| bits[0]))
    }
    nvmlDeviceGetFieldValues(device: Device, count: i32, fields: *mut Field) {
        for field in unsafe { std::slice::from_raw_parts_mut(fields, count as usize) } {
            let by_scope = numbers(of(device, &format!("field.{}", field.id)));
            field.value_type = 3;
            field.status = give(&mut field.value, by_scope.map(|values| values[field.scope as usize]));
        }
        0
    }
    nvmlDeviceGetGpuFabricInfoV(device: Device, out: *mut Fabric) {
        let version = unsafe { (*out).version };
        // Version 3 adds a byte of summary. A driver knows it if the GPU's answer has one.
        let (size, said) = (size_of::<Fabric>() as u32, numbers(of(device, "fabric")));
        match said.as_ref().ok().and_then(|said| said.get(3)) {
            Some(summary) if version == (size + 4) | 3 << 24 => unsafe { out.add(1).cast::<u8>().write(*summary as u8) },
            _ if version == size | 2 << 24 => {}
            _ => return VERSION_MISMATCH,
        }
        let fabric = |said: Vec<u64>| {
            Fabric { version, cluster: [0; 16], clique: 0, state: said[0] as u8, status: said[1] as u32, health: said[2] as u32 }
        };
        give(out, said.map(fabric))
    }
    nvmlDeviceGetSramEccErrorStatus(device: Device, out: *mut Sram) {
        if unsafe { (*out).version } != size_of::<Sram>() as u32 | 1 << 24 {
            return VERSION_MISMATCH;
        }
        give_u32(unsafe { &raw mut (*out).threshold_exceeded }, of(device, "sram_threshold"))
    }
    nvmlDeviceGetComputeRunningProcesses_v3(device: Device, count: *mut u32, out: *mut Process) {
        let pids = numbers(of(device, "pids")).unwrap_or_default();
        if unsafe { count.replace(pids.len() as u32) } < pids.len() as u32 {
            return INSUFFICIENT_SIZE;
        }
        pids.iter().enumerate().for_each(|(at, pid)| unsafe { out.add(at).write(Process(*pid as u32, 0, !0, !0)) });
        0
    }
    nvmlDeviceGetMigMode(device: Device, current: *mut u32, _pending: *mut u32) { give_u32(current, of(device, "mig")) }
    nvmlDeviceGetMaxMigDeviceCount(_device: Device, out: *mut u32) { give(out, Ok(7)) }
    nvmlDeviceGetMigDeviceHandleByIndex(device: Device, index: u32, out: *mut Device) {
        let instance = device + 100 * (index as Device + 1);
        give(out, of(instance, "uuid").map(|_| instance).map_err(|_| NOT_FOUND))
    }
    nvmlEventSetCreate(out: *mut usize) { give(out, Ok(1)) }
    nvmlEventSetFree(_set: usize) { 0 }
    nvmlDeviceGetSupportedEventTypes(_device: Device, out: *mut u64) { give(out, Ok(0xb)) }
    nvmlDeviceRegisterEvents(_device: Device, wanted: u64, _set: usize) { if wanted & !0xb == 0 { 0 } else { NOT_SUPPORTED } }
    nvmlEventSetWait_v2(_set: usize, out: *mut Event, milliseconds: u32) {
        let Ok(said) = numbers(answer("event")) else {
            thread::sleep(Duration::from_millis(milliseconds.min(20).into()));
            return TIMEOUT;
        };
        fs::remove_file(path("event")).unwrap();
        give(out, Ok(Event(said[0] as Device + 1, said[1], said[2], said.get(3).map_or(!0, |id| *id as u32), !0)))
    }
}
