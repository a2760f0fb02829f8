//! Whether the journal can be read. The library cannot say: it shows an unprivileged reader no entries and no error.

use std::{
    fs::File,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use faultline_model::source::JOURNAL;
use faultline_proto::SourceStatus;

use super::binding;

const PERSISTENT_FOLDER: &str = "/var/log/journal";
const SYSTEM_FOLDERS: [&str; 2] = ["/run/log/journal", PERSISTENT_FOLDER];

/// The status of a folder of journal files, or of the system's journal, as this process's user finds it.
pub fn status(folder: Option<&Path>) -> SourceStatus {
    let folders = folder.map_or(SYSTEM_FOLDERS.map(Path::new).to_vec(), |folder| vec![folder]);
    let mut found = false;
    for root in folders {
        match holds_journal(root, folder.is_some(), 1) {
            Ok(holds) => found |= holds,
            Err((_, error)) if error.kind() == ErrorKind::NotFound && folder.is_none() => {}
            Err((path, error)) => {
                let denied = error.kind() == ErrorKind::PermissionDenied;
                let remedy = if denied { "add the agent's user to the group systemd-journal" } else { "" };
                return SourceStatus::failed(JOURNAL, format!("cannot read {}: {error}", path.display()), remedy);
            }
        }
    }
    match folder {
        None if !found => SourceStatus::absent(
            JOURNAL,
            "there is no system journal, so kernel faults are not seen",
            "run systemd-journald, or give --journal-dir",
        ),
        Some(folder) if !found => {
            let reason = format!("{} holds no journal file, so kernel faults are not seen", folder.display());
            SourceStatus::absent(JOURNAL, reason, "give the folder that journald writes to")
        }
        _ if binding::api().is_none() => {
            SourceStatus::failed(JOURNAL, "cannot load libsystemd.so.0", "install libsystemd0 or systemd-libs")
        }
        Some(folder) => SourceStatus::active(JOURNAL, format!("following {}", folder.display())),
        None if !Path::new(PERSISTENT_FOLDER).is_dir() => SourceStatus {
            remedy: "set Storage=persistent in journald.conf".into(),
            ..SourceStatus::active(
                JOURNAL,
                "following the system journal, which loses a crash's last lines at the reboot",
            )
        },
        None => SourceStatus::active(JOURNAL, "following the system journal"),
    }
}

/// Whether the folder holds a live journal file: the system's, or with `any_name` any but a user's.
fn holds_journal(folder: &Path, any_name: bool, depth: u8) -> Result<bool, (PathBuf, io::Error)> {
    let mut found = false;
    for entry in folder.read_dir().map_err(|error| (folder.to_owned(), error))?.flatten() {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        let is_machines = name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_other = name.ends_with(".journal") && !name.contains('@') && !name.starts_with("user-");
        let result = if is_machines && depth > 0 {
            holds_journal(&path, any_name, depth - 1)
        } else if name == "system.journal" || (any_name && is_other) {
            File::open(&path).map(|_| true).map_err(|error| (path, error))
        } else {
            continue;
        };
        match result {
            // It is being rotated.
            Err((_, error)) if error.kind() == ErrorKind::NotFound => found = true,
            result => found |= result?,
        }
    }
    Ok(found)
}
