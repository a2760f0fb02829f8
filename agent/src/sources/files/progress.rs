//! What is stored of a log: which file it is, how far it is read, and its detector.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use faultline_detect::Detector;
use faultline_host::rotation::unrotated;
use faultline_proto::Time;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{position::ReadPosition, stat::Stat};
use crate::{node::Writer, sources::stream::detector_if_readable};

pub const KEY_PREFIX: &str = "file/v1/";
const REMEMBERED_FIRST_LINES: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub struct Progress {
    #[serde(skip)]
    pub key: String,
    #[serde(serialize_with = "write_path", deserialize_with = "read_path")]
    pub path: PathBuf,
    pub inode: u64,
    pub born: Option<Time>,
    pub shared: bool,
    /// The node that read it. A machine cloned with its state folder is another.
    #[serde(default)]
    pub read_by: String,
    pub writer: Option<Box<Writer>>,
    #[serde(rename = "place")]
    pub position: ReadPosition,
    /// The file's modification time when it was last read.
    pub last_written: Option<Time>,
    /// Known once the stream has its identity.
    pub first_line: Option<u64>,
    /// Rises at each truncation.
    pub generation: u64,
    /// Those of earlier generations.
    pub earlier_first_lines: Vec<u64>,
    #[serde(deserialize_with = "detector_if_readable")]
    pub detector: Option<Box<Detector>>,
}

impl Progress {
    pub fn new(path: &Path, stat: &Stat, shared: bool, node: &str) -> Self {
        Self {
            key: new_key(),
            path: path.to_owned(),
            inode: stat.id.inode,
            born: stat.born,
            shared,
            read_by: node.to_owned(),
            writer: None,
            position: ReadPosition::default(),
            last_written: None,
            first_line: None,
            generation: 0,
            earlier_first_lines: Vec::new(),
            detector: None,
        }
    }

    /// Keeps the position. The faults of a private log that were open under another name stay that node's.
    pub fn take_over(&mut self, node: &str) {
        if !self.shared && !self.read_by.is_empty() && self.read_by != node {
            self.detector = None;
        }
        node.clone_into(&mut self.read_by);
    }

    /// Whether this is of the file, under whichever name. Without a birth time, only its folder tells filesystems apart.
    pub fn is_of(&self, path: &Path, stat: &Stat) -> bool {
        self.inode == stat.id.inode
            && match (self.born, stat.born) {
                (Some(own), Some(other)) => own == other,
                _ => self.path.parent() == path.parent(),
            }
    }

    /// The path that the log had before any rotation.
    pub fn stem(&self) -> PathBuf {
        unrotated(&self.path).unwrap_or_else(|| self.path.clone())
    }

    /// What the ids of its faults come from. It must be the same for every reader and every reading, so the
    /// generation, which only a witness knows, counts only where the first line fails to tell generations apart.
    pub fn identity(&self, first_line: u64) -> String {
        let earlier = &self.earlier_first_lines;
        let ambiguous = earlier.contains(&first_line) || earlier.len() == REMEMBERED_FIRST_LINES;
        let generation = if ambiguous { self.generation } else { 0 };
        let (stem, host) = (self.stem(), faultline_host::name());
        let reader = if self.read_by == host { host } else { format!("{host}/{}", self.read_by) };
        let file = match (self.shared, self.born) {
            // Clients differ in where they mount it, and in whether they are told its birth time.
            (true, _) => stem.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            // Nodes made from one image have the same files.
            (false, Some(born)) => format!("{reader}/{}", born.micros()),
            (false, None) => format!("{reader}/{}", stem.display()),
        };
        format!("file/{file}/{}/{first_line:x}/{generation}", self.inode)
    }

    /// Makes the generation count whatever the first line is.
    pub fn forget_first_lines(&mut self) {
        self.earlier_first_lines = vec![0; REMEMBERED_FIRST_LINES];
    }

    /// Starts the next generation, and gives the one that was cut off.
    pub fn restart(&mut self) -> Self {
        let detector = self.detector.take();
        let cut_off = Self { key: new_key(), detector, ..self.clone() };
        let earlier = &mut self.earlier_first_lines;
        if earlier.len() < REMEMBERED_FIRST_LINES {
            earlier.extend(self.first_line.filter(|line| !earlier.contains(line)));
        }
        (self.position, self.first_line, self.generation) = (ReadPosition::default(), None, self.generation + 1);
        cut_off
    }
}

fn new_key() -> String {
    format!("{KEY_PREFIX}{:016x}", fastrand::u64(..))
}

fn write_path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    match path.to_str() {
        Some(text) => serializer.serialize_str(text),
        None => serializer.collect_seq(path.as_os_str().as_bytes()),
    }
}

fn read_path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Text(String),
        Bytes(Vec<u8>),
    }
    Ok(match Stored::deserialize(deserializer)? {
        Stored::Text(text) => text.into(),
        Stored::Bytes(bytes) => OsString::from_vec(bytes).into(),
    })
}
