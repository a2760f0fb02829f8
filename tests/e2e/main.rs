//! The real binary against real neighbours. Tests that need root or system packages are ignored; `.ci/run` runs them.

mod access;
mod aggregator;
mod command_line;
mod dashboard;
mod delivery;
mod devices;
mod endings;
mod history;
mod jobs;
mod kubernetes;
mod main_path;
mod manual;
mod packaging;
mod receivers;
mod scan;
mod store;
mod stored_verdicts;
mod support;
mod upgrade;
mod verdicts;
mod versions;
