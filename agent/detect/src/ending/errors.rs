//! What an error means for the job's end, by `rules/endings/errors.toml`.

use std::sync::LazyLock;

use faultline_proto::{Blame, Kind};
use serde::{Deserialize, Serialize};

use crate::stack::Call;

/// The rule file says what each means.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Own,
    Echo,
    Carrier,
    Wrapper,
    Launcher,
    Interrupt,
    Harmless,
}

/// How sure it is that an error ended its process, least first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Certainty {
    /// It has the look of one that was caught and printed.
    Caught,
    /// Nothing tells.
    #[default]
    Unknown,
    /// Its traceback reaches the top of the program, as an uncaught one does.
    Likely,
    /// The process said that it was dying.
    Dead,
    /// Its launcher said so.
    Reported,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Meaning {
    pub role: Role,
    pub kind: Kind,
    /// `None` leaves it to the kind or the signal.
    pub blame: Option<Blame>,
    pub signal: Option<String>,
    /// The program that raises it always stops.
    pub ends_job: bool,
}

impl Default for Meaning {
    fn default() -> Self {
        Self { role: Role::Own, kind: Kind::Exception, blame: None, signal: None, ends_job: false }
    }
}

impl Meaning {
    /// Whether it is the process's own trouble, and more is known of it than that it is an exception.
    pub fn is_specific(&self) -> bool {
        self.role == Role::Own && self.kind != Kind::Exception
    }
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    names: Vec<String>,
    says: Vec<String>,
    frames: Vec<String>,
    role: Role,
    kind: Option<Kind>,
    blame: Option<Blame>,
    signal: Option<String>,
    ends_job: bool,
}

static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        error: Vec<Entry>,
    }
    toml::from_str::<File>(include_str!("../../rules/endings/errors.toml")).expect("the file is fixed and tested").error
});

pub fn meaning(name: &str, message: &str, calls: &[Call]) -> Meaning {
    // Ray puts the task's own error in brackets.
    let name = format!(" {}", name.split('(').next().unwrap_or_default());
    let holds = |list: &[String], test: &dyn Fn(&str) -> bool| list.is_empty() || list.iter().any(|text| test(text));
    let is_in_frames =
        |part: &str| calls.iter().any(|Call { frame, .. }| frame.file.contains(part) || frame.function == part);
    let fits = |entry: &&Entry| {
        holds(&entry.names, &|end| name.ends_with(end))
            && holds(&entry.says, &|part| message.contains(part))
            && holds(&entry.frames, &is_in_frames)
    };
    ENTRIES.iter().find(fits).map_or_else(Meaning::default, |entry| Meaning {
        role: entry.role,
        kind: entry.kind.unwrap_or(Kind::Exception),
        blame: entry.blame,
        signal: entry.signal.clone(),
        ends_job: entry.ends_job,
    })
}
