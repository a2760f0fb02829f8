//! Stacks: their frames, whose code each frame is, and what makes two stacks the same bug.

mod parse;

use std::sync::LazyLock;

use faultline_proto::{Frame, Vendor, text::clip};
pub use parse::{Printed, StackLine, parse};
use serde::{Deserialize, Serialize};

use crate::{line::cursor::contains, literals::Literals};

/// Frames kept of one stack. The innermost frame of the user's own code is kept besides.
pub const MOST_FRAMES: usize = 24;
const NAME_BYTES: usize = 200;

/// Whose code a frame is, least particular first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    Unknown,
    User,
    Library,
    /// The C library, signal handlers and the like, where a crash lands but does not come from.
    System,
    Runtime(Vendor),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Marks {
    owner: Owner,
    /// Found anywhere in the path of a frame's file or module.
    places: Vec<String>,
    /// Found at the start of its function.
    functions: Vec<String>,
    /// Functions by their whole names, which a user's may begin with.
    #[serde(default)]
    names: Vec<String>,
    /// Kernel modules, by their whole names.
    #[serde(default)]
    modules: Vec<String>,
}

struct Owners {
    places: Literals<Owner>,
    functions: Literals<Owner>,
    names: Vec<(String, Owner)>,
    modules: Vec<(String, Owner)>,
}

static OWNERS: LazyLock<Owners> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        code: Vec<Marks>,
    }
    let File { code } = toml::from_str(include_str!("../../rules/stacks.toml")).expect("the file is fixed and tested");
    let search = |list: fn(&Marks) -> &[String]| {
        Literals::new(code.iter().flat_map(|marks| list(marks).iter().map(|text| (text.as_str(), marks.owner))))
    };
    let whole = |list: fn(&Marks) -> &[String]| {
        code.iter().flat_map(|marks| list(marks).iter().map(|name| (name.clone(), marks.owner))).collect()
    };
    Owners {
        places: search(|marks| &marks.places),
        functions: search(|marks| &marks.functions),
        names: whole(|marks| &marks.names),
        modules: whole(|marks| &marks.modules),
    }
});

/// A frame and whose it is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Call {
    pub frame: Frame,
    pub owner: Owner,
}

impl Call {
    pub fn new(printed: Printed<'_>) -> Self {
        let mut function = parse::plain_function(printed.function);
        function.truncate(clip(&function, NAME_BYTES).len());
        let is_python = printed.file.ends_with(".py");
        let named = OWNERS.names.iter().find(|(name, _)| *name == function && !is_python);
        let mut owner = match function.as_bytes() {
            [] => Owner::Unknown,
            // Mangled names and Fortran's module procedures can be the user's.
            _ if is_python || function.starts_with("_Z") || contains(&function, "_MOD_") => Owner::User,
            // C and C++ reserve these for the implementation, and other unexported symbols have no line.
            [b'_', b'_' | b'A'..=b'Z', ..] => Owner::Library,
            [b'_', ..] if printed.line.is_none() => Owner::Library,
            _ => named.map_or(Owner::User, |(_, owner)| *owner),
        };
        OWNERS.functions.each(function.trim_start_matches('<').as_bytes(), |start, found| {
            // Python's bindings keep a runtime's names, and its other functions only resemble C's.
            if start == 0 && (!is_python || matches!(found, Owner::Runtime(_)) && !function.contains('_')) {
                owner = owner.max(found);
            }
        });
        let mut call = Self { frame: Frame { function, ..Frame::default() }, owner };
        call.place(printed);
        call
    }

    pub fn place(&mut self, printed: Printed<'_>) {
        for place in [printed.file, printed.module].into_iter().filter(|place| !place.is_empty()) {
            self.owner = self.owner.max(Owner::User);
            OWNERS.places.each(place.as_bytes(), |_, found| self.owner = self.owner.max(found));
        }
        if !printed.file.is_empty() {
            let start = printed.file.ceil_char_boundary(printed.file.len().saturating_sub(NAME_BYTES));
            (self.frame.file, self.frame.line) = (printed.file[start..].to_owned(), printed.line);
        }
        if !printed.module.is_empty() {
            let kernel_module = OWNERS.modules.iter().find(|(name, _)| name == printed.module);
            self.owner = kernel_module.map_or(self.owner, |(_, owner)| *owner);
            self.frame.module = clip(file_name(printed.module), NAME_BYTES).to_owned();
        }
    }

    pub fn is_users(&self) -> bool {
        self.owner == Owner::User
    }
}

/// Adds a caller to a stack that is innermost first, if there is room. Says whether it did.
pub fn push(calls: &mut Vec<Call>, printed: Printed<'_>) -> bool {
    if calls.len() > MOST_FRAMES {
        // The one frame past the bound is a candidate for the user's, whose place may be on a later line.
        if calls.iter().any(Call::is_users) {
            return false;
        }
        calls.pop();
    }
    calls.push(Call::new(printed));
    true
}

/// Adds a callee to a stack that is outermost first, dropping an outer frame to make room.
pub fn push_inner(calls: &mut Vec<Call>, printed: Printed<'_>) {
    if calls.len() > MOST_FRAMES {
        calls.remove(usize::from(calls.iter().rposition(Call::is_users) == Some(0)));
    }
    calls.push(Call::new(printed));
}

fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// A file's name if it is the same on every node, which a temporary file's is not.
fn stable_name(path: &str) -> &str {
    let name = file_name(path);
    let is_generated = name.len() > 40 || name.starts_with('<') || name.bytes().filter(u8::is_ascii_digit).count() > 3;
    if is_generated || name.starts_with("tmp") || contains(path, "ipykernel") { "" } else { name }
}

/// As [`stable_name`], for `file:line`.
pub fn stable_location(location: &str) -> &str {
    let file = location.rsplit_once(':').map_or(location, |(file, _)| file);
    if stable_name(file).is_empty() { "" } else { file_name(location) }
}

/// The parts of a stack that tell one bug from another: where it failed, and the user's line that led there.
pub fn identity(calls: &[Call]) -> String {
    let named = calls.iter().filter(|call| !matches!(call.owner, Owner::System | Owner::Unknown));
    let mut identity = String::new();
    for Call { frame, .. } in named.take(3) {
        // A library's version is part of its name, and the same crash on two drivers must compare equal.
        let module = stable_name(frame.module.split('.').next().unwrap_or_default());
        identity.extend([if frame.function.is_empty() { module } else { &frame.function }, ";"]);
    }
    if let Some(Call { frame, .. }) = calls.iter().find(|call| call.is_users()) {
        identity += &format!("{}@{}:{}", frame.function, stable_name(&frame.file), frame.line.unwrap_or(0));
    }
    identity
}
