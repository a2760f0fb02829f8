//! The node's two files in the state folder: what it must remember, and its answer for `check` and `doctor`.

use std::{
    fs::Permissions,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use faultline_host::files;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

pub const MEMORY: &str = "host.json";
pub const STATUS: &str = "status.json";
const DRAFT: &str = "draft.";
const MOST_BYTES: u64 = 16 << 20;
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    content: T,
}

pub fn encode(content: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Versioned { version: VERSION, content })?)
}

pub fn load<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    let bytes = files::bytes(path, MOST_BYTES)?;
    let Versioned { version, .. } = serde_json::from_slice::<Versioned<IgnoredAny>>(&bytes)?;
    if version != VERSION {
        return Err(io::Error::other(format!("it has format {version}, and this release reads {VERSION}")));
    }
    Ok(serde_json::from_slice::<Versioned<T>>(&bytes)?.content)
}

/// Replaces a file in one step. Unless `durable`, a power cut can leave it empty.
pub fn replace(folder: &Path, name: &str, bytes: &[u8], mode: u32, durable: bool) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::with_prefix_in(DRAFT, folder)?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.write_all(bytes)?;
    if durable {
        draft.as_file().sync_data()?;
    }
    Ok(draft.persist(folder.join(name)).map(drop)?)
}

/// Removes what an earlier run left that must not be believed: its answer, and the drafts of a crash.
pub fn remove_stale(folder: &Path) {
    for name in files::names(folder).filter(|name| name == STATUS || name.starts_with(DRAFT)) {
        let _ = std::fs::remove_file(folder.join(name));
    }
}
