//! The calls that nvml-wrapper leaves out: fields by link, fabric state, SRAM status, and events with their MIG instance.
#![allow(unsafe_code)]

use std::{mem, ptr, time::Duration};

use nvml_wrapper::{Device, EventSet, Nvml};
use nvml_wrapper_sys::bindings::*;

const SUCCESS: nvmlReturn_t = nvmlReturn_enum_NVML_SUCCESS;

pub fn field(device: &Device<'_>, id: u32) -> Option<u64> {
    fields(device, [(id, 0)]).pop().flatten()
}

/// The value of each field, given as its id and scope.
pub fn fields(device: &Device<'_>, wanted: impl IntoIterator<Item = (u32, u32)>) -> Vec<Option<u64>> {
    let question = |(id, scope)| nvmlFieldValue_t {
        fieldId: id,
        scopeId: scope,
        timestamp: 0,
        latencyUsec: 0,
        valueType: 0,
        nvmlReturn: nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED,
        value: nvmlValue_t { ullVal: 0 },
    };
    let mut values: Vec<_> = wanted.into_iter().map(question).collect();
    let answered = device.nvml().lib().nvmlDeviceGetFieldValues.as_ref().is_ok_and(|get| {
        // SAFETY: the handle is live, and the count is the buffer's length.
        unsafe { get(device.handle(), values.len() as i32, values.as_mut_ptr()) == SUCCESS }
    });
    values.iter().map(|value| (answered && value.nvmlReturn == SUCCESS).then(|| number(value)).flatten()).collect()
}

fn number(field: &nvmlFieldValue_t) -> Option<u64> {
    // SAFETY: all eight bytes of the union were initialised, and any bits are a valid integer.
    let (narrow, wide) = unsafe { (field.value.uiVal, field.value.ullVal) };
    let narrow_types = [nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT, nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT];
    let wide_types = [
        nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG,
        nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG,
        nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_LONG_LONG,
    ];
    // All ones is NVML's "not available".
    let narrow = (narrow_types.contains(&field.valueType) && narrow != u32::MAX).then_some(narrow.into());
    narrow.or((wide_types.contains(&field.valueType) && wide != u64::MAX).then_some(wide))
}

/// The driver checks this first field of a versioned struct.
fn struct_version<T>(number: u32) -> u32 {
    size_of::<T>() as u32 | number << 24
}

/// Nothing if the driver will not say, which it may refuse to all but root.
pub fn sram_threshold_exceeded(device: &Device<'_>) -> Option<bool> {
    let get = device.nvml().lib().nvmlDeviceGetSramEccErrorStatus.as_ref().ok()?;
    // SAFETY: the struct is plain integers, and the handle is live.
    unsafe {
        let mut status: nvmlEccSramErrorStatus_v1_t = mem::zeroed();
        status.version = struct_version::<nvmlEccSramErrorStatus_v1_t>(1);
        (get(device.handle(), &mut status) == SUCCESS).then_some(status.bThresholdExceeded != 0)
    }
}

/// The GPU's registration with its NVLink fabric. What an older driver does not tell is zero, for "not supported".
pub struct Fabric {
    pub state: nvmlGpuFabricState_t,
    pub status: nvmlReturn_t,
    pub health_mask: u32,
    pub health_summary: u8,
}

pub fn fabric(device: &Device<'_>) -> Option<Fabric> {
    let versions = [struct_version::<nvmlGpuFabricInfo_v3_t>(3), struct_version::<nvmlGpuFabricInfo_v2_t>(2)];
    versions.into_iter().find_map(|version| versioned_fabric(device, version)).or_else(|| {
        let get = device.nvml().lib().nvmlDeviceGetGpuFabricInfo.as_ref().ok()?;
        // SAFETY: the struct is plain integers, and the handle is live.
        let (outcome, info) = unsafe {
            let mut info: nvmlGpuFabricInfo_t = mem::zeroed();
            (get(device.handle(), &mut info), info)
        };
        (outcome == SUCCESS).then_some(Fabric {
            state: info.state,
            status: info.status,
            health_mask: 0,
            health_summary: 0,
        })
    })
}

fn versioned_fabric(device: &Device<'_>, version: u32) -> Option<Fabric> {
    let get = device.nvml().lib().nvmlDeviceGetGpuFabricInfoV.as_ref().ok()?;
    // SAFETY: the struct is plain integers, and the handle is live. Version 2 is the start of the larger version 3.
    let (outcome, info) = unsafe {
        let mut info = nvmlGpuFabricInfo_v3_t { version, ..mem::zeroed() };
        (get(device.handle(), &mut info), info)
    };
    let nvmlGpuFabricInfo_v3_t { state, status, healthMask: health_mask, healthSummary: health_summary, .. } = info;
    (outcome == SUCCESS).then_some(Fabric { state, status, health_mask, health_summary })
}

/// The events of the GPUs watched so far. A library that has no events gives none.
pub struct Events<'nvml> {
    nvml: &'nvml Nvml,
    set: Option<EventSet<'nvml>>,
    watched: Vec<(nvmlDevice_t, String)>,
}

impl<'nvml> Events<'nvml> {
    /// Corrected errors are left to the counters, since they can come in storms.
    const WANTED: u32 = nvmlEventTypeXidCriticalError
        | nvmlEventTypeDoubleBitEccError
        | nvmlEventTypeSingleBitEccErrorStorm
        | nvmlEventTypeDramRetirementEvent
        | nvmlEventTypeDramRetirementFailure
        | nvmlEventTypeGpuUnavailableError
        | nvmlEventTypeGpuRecoveryAction;

    pub fn new(nvml: &'nvml Nvml) -> Self {
        // Dropping a set calls this function without checking that it exists.
        let set = nvml.lib().nvmlEventSetFree.is_ok().then(|| nvml.create_event_set().ok()).flatten();
        Self { nvml, set, watched: Vec::new() }
    }

    pub fn watch(&mut self, device: &Device<'nvml>, pci: &str) {
        let library = self.nvml.lib();
        let (Some(set), Ok(register)) = (&self.set, &library.nvmlDeviceRegisterEvents) else { return };
        // SAFETY: both handles are live for as long as `nvml` is, and the output is one integer.
        unsafe {
            let handle = device.handle();
            if self.watched.iter().any(|(watched, _)| *watched == handle) {
                return;
            }
            let mut supported = nvmlEventTypeXidCriticalError.into();
            if let Ok(ask) = &library.nvmlDeviceGetSupportedEventTypes {
                ask(handle, &mut supported);
            }
            if register(handle, supported & u64::from(Self::WANTED), set.handle()) == SUCCESS {
                self.watched.push((handle, pci.to_owned()));
            }
        }
    }

    /// The next event, with its GPU's address.
    pub fn next(&self, wait: Duration) -> Option<(&str, nvmlEventData_t)> {
        let (set, next) = (self.set.as_ref()?, self.nvml.lib().nvmlEventSetWait_v2.as_ref().ok()?);
        let mut event = nvmlEventData_t {
            device: ptr::null_mut(),
            eventType: 0,
            eventData: 0,
            gpuInstanceId: u32::MAX,
            computeInstanceId: u32::MAX,
        };
        // SAFETY: the set is live, and the output is one struct of the declared type.
        if unsafe { next(set.handle(), &mut event, wait.as_millis() as u32) } != SUCCESS {
            return None;
        }
        self.watched.iter().find(|(handle, _)| *handle == event.device).map(|(_, pci)| (pci.as_str(), event))
    }
}
