//! Ties a fault to its job, its GPU and its driver.

use faultline_host::owner::Owner;
use faultline_model::{Facts, KindExt, Trusted, kinds::Area};
use faultline_proto::{Fault, Job, Source, Time, Vendor};

use super::{Node, jobs};

/// Which service wrote a journal entry, by the journal's trusted fields.
#[derive(Debug, Clone, Copy, Default)]
pub struct Origin<'a> {
    pub boot_id: Option<&'a str>,
    pub cgroup: Option<&'a str>,
    pub uid: Option<u32>,
}

impl Node {
    /// Either sign will do, since a clock can be set back and a journal can come from elsewhere.
    pub fn is_this_boot(&self, time: Time, origin: Origin<'_>) -> bool {
        time >= self.identity.booted_at || origin.boot_id.is_none_or(|id| id == self.identity.boot_id)
    }

    /// Fills in the job and rank from the table. Says whether that settles it, or the process's owner should.
    pub fn find_job(&self, fault: &mut Fault, origin: Origin<'_>) -> bool {
        if fault.source() == Source::Job {
            self.jobs.complete_job(fault);
            self.jobs.complete_by_rank(fault);
            return true;
        }
        // The pid in a hardware fault is whoever touched the GPU next, which is often a monitoring tool.
        let goes_by_gpu = fault.trust().may_condemn()
            && fault.cgroup().is_none()
            && (fault.pid.is_none() || !fault.kind().info().is_usually_the_jobs());
        let is_known = self.is_this_boot(fault.at(), origin)
            && ((goes_by_gpu && self.jobs.complete_by_gpu(fault)) || self.jobs.complete_by_pid(fault));
        is_known || goes_by_gpu || fault.job.is_some()
    }

    /// The job of a process that the table has never seen. `user` is for a job that it has not seen either.
    pub fn job_of(&self, owner: &Owner, user: String) -> Option<Job> {
        let owner = &self.jobs.ids.resolve(owner.clone());
        self.jobs.job_of(owner).or_else(|| Some(Job { user, ..jobs::bare_job(owner, &self.identity.name)? }))
    }

    /// Fills in the GPU and the driver. Gives the vendor whose driver at that time is not known.
    pub fn find_device(&self, fault: &mut Fault, origin: Origin<'_>, now: Time) -> Option<Vendor> {
        let (time, is_current) = (fault.at(), self.is_this_boot(fault.at(), origin));
        let boot_id = origin.boot_id.filter(|_| !is_current).unwrap_or(&self.identity.boot_id);
        if fault.trust().may_condemn() && !boot_id.is_empty() {
            fault.set_boot_id(boot_id);
        }
        let is_the_hosts = fault.kind().info().area == Area::Host;
        let inventory = &self.memory.inventory;
        let by_uuid = || inventory.all().find(|known| !fault.gpu_uuid.is_empty() && known.gpu.uuid == fault.gpu_uuid);
        let mut vendor = Some(fault.vendor()).filter(|vendor| *vendor != Vendor::Unspecified).or(self.vendor());
        // Another GPU may have been in the slot in an earlier boot.
        if let Some(known) =
            inventory.get(&fault.pci).filter(|known| is_current || known.first_seen <= time).or_else(by_uuid)
        {
            let gpu = &known.gpu;
            for (field, value) in
                [(&mut fault.pci, &gpu.pci), (&mut fault.gpu_uuid, &gpu.uuid), (&mut fault.gpu_model, &gpu.model)]
            {
                if field.is_empty() {
                    field.clone_from(value);
                }
            }
            vendor = Some(gpu.vendor());
        } else if let Some(vendor) = vendor.filter(|_| fault.gpu_model.is_empty() && !is_the_hosts) {
            let mut models = inventory.of(vendor).map(|known| &known.gpu.model).filter(|model| !model.is_empty());
            fault.gpu_model =
                models.next().filter(|first| models.all(|model| model == *first)).cloned().unwrap_or_default();
        }
        let vendor = vendor?;
        if fault.vendor() == Vendor::Unspecified && self.vendor() == Some(vendor) && !is_the_hosts {
            fault.set_vendor(vendor);
        }
        if fault.driver_version.is_empty() {
            // An estimated time is only the latest that it can have been, and the job's start is the earliest.
            let earliest = if fault.time_estimated { self.jobs.start_of(fault.job_id()) } else { Some(time) };
            let version_at = |time: Time| self.driver_at(vendor, time.min(now), origin);
            let version = version_at(time).filter(|version| earliest.and_then(version_at) == Some(version));
            fault.driver_version = version.unwrap_or_default().into();
        }
        fault.driver_version.is_empty().then_some(vendor)
    }

    fn driver_at(&self, vendor: Vendor, time: Time, origin: Origin<'_>) -> Option<&str> {
        let boot_id = origin.boot_id.filter(|_| !self.is_this_boot(time, origin));
        self.memory.timeline.version_at(vendor, time, boot_id, &self.identity.boot_id)
    }
}
