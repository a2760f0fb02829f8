//! A function per RPC. The gRPC services and the dashboard both call these.

pub mod alerts;
pub mod cluster;
pub mod drivers;
pub mod faults;
pub mod fleet;
pub mod history;
pub mod job;
pub mod jobs;
pub mod notifications;
pub mod operator;
pub mod report;

use tonic::Status;

/// A requested size, where zero means `default`.
fn size(field: &str, requested: u32, default: usize, most: usize) -> Result<usize, Status> {
    match requested as usize {
        0 => Ok(default),
        size if size <= most => Ok(size),
        size => Err(Status::invalid_argument(format!("a {field} of {size} is over the limit of {most}"))),
    }
}
