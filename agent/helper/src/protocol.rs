//! What the agent and its helper say to each other.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::inspect::Inspection;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    Hello,
    Inspect {
        pid: u32,
        find_gpu: bool,
    },
    /// The writer lets a restarted helper find out again whose log it is.
    Open {
        path: PathBuf,
        writer: Option<u32>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Hello {
        missing: Vec<String>,
    },
    Inspection(Box<Inspection>),
    Opened,
    /// The path is neither a job's log nor under one of the helper's globs.
    NotALog,
    Failed {
        errno: i32,
        reason: String,
    },
    Refused(String),
}
