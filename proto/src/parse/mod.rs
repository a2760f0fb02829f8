//! Values as people type and paste them. The command line, the dashboard and the settings all read them here.

mod hosts;
mod names;
mod pci;
mod time;

pub use self::{
    hosts::{Hosts, fold_hosts, hosts, short_host},
    names::{name, special_title, spell_name},
    pci::{GpuName, gpu, pci, spell_pci},
    time::{duration, time_at},
};
