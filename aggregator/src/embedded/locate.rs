//! Finds an engine that is already installed.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, bail};

use super::{EngineConfig, LIBRARY, fetch};

const PACKAGED_FOLDER: &str = "/usr/lib/faultline";
const LIBRARY_FOLDERS: [&str; 5] =
    ["/usr/local/lib", "/usr/lib", "/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu"];
/// The oldest `clickhouse local` that is known to serve HTTP.
const OLDEST_BINARY: (u32, u32) = (26, 7);

/// What can be run as `clickhouse local`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Program(PathBuf);

impl Program {
    /// The engine that the configuration names, or an installed one, or else the pinned one.
    pub async fn obtain(config: &EngineConfig) -> anyhow::Result<Self> {
        match Self::find(config)? {
            Some(program) => Ok(program),
            None => Ok(Self(fetch().await?)),
        }
    }

    /// None if it has yet to be fetched, and may be.
    pub fn find(config: &EngineConfig) -> anyhow::Result<Option<Self>> {
        if let Some(path) = &config.path {
            let path = path.canonicalize().with_context(|| format!("cannot use {} as the engine", path.display()))?;
            return Ok(Some(Self(path)));
        }
        match installed() {
            None if !config.download => {
                bail!("no ClickHouse engine is installed, and downloading is off. {}", fetch::REMEDY)
            }
            found => Ok(found.map(Self)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

pub(super) fn is_library(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"))
}

/// The pinned library comes first, so that installing another ClickHouse does not change the engine under the data.
fn installed() -> Option<PathBuf> {
    let folders_of = |variable| {
        env::split_paths(&env::var_os(variable).unwrap_or_default())
            .filter(|folder| folder.is_absolute())
            .collect::<Vec<_>>()
    };
    let unpacked = env::current_exe().ok().and_then(|binary| Some(binary.parent()?.parent()?.join("lib/faultline")));
    let pinned = unpacked.into_iter().chain([PathBuf::from(PACKAGED_FOLDER)]).chain(fetch::cache_folder());
    let folders = pinned.chain(folders_of("LD_LIBRARY_PATH")).chain(LIBRARY_FOLDERS.map(PathBuf::from));
    folders.map(|folder| folder.join(LIBRARY)).find(|library| library.is_file()).or_else(|| {
        folders_of("PATH").into_iter().map(|folder| folder.join("clickhouse")).find(|binary| is_recent(binary))
    })
}

fn is_recent(binary: &Path) -> bool {
    let output = Command::new(binary).args(["local", "--version"]).stdin(Stdio::null()).output();
    output.is_ok_and(|output| version_in(&String::from_utf8_lossy(&output.stdout)) >= Some(OLDEST_BINARY))
}

fn version_in(banner: &str) -> Option<(u32, u32)> {
    let mut numbers = banner.split_once("version ")?.1.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        assert!(version_in("ClickHouse local version 26.10.1.5 (official build).") >= Some(OLDEST_BINARY));
        assert!(version_in("ClickHouse client version 18.16.1.") < Some(OLDEST_BINARY));
        assert_eq!(version_in("usage: clickhouse"), None);
    }
}
