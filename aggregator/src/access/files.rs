//! Reads and writes files of credentials, and never repeats their contents in an error.

use std::{
    fs::DirBuilder,
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use anyhow::{Context, anyhow, ensure};
use rustls::pki_types::pem::PemObject;
use serde::de::DeserializeOwned;

pub fn read(path: &Path) -> anyhow::Result<String> {
    faultline_proto::files::read_text_up_to(path, 64).with_context(|| format!("cannot read {}", path.display()))
}

/// Every section of one kind, of which there may be none.
pub fn read_pem<T: PemObject>(path: &Path) -> anyhow::Result<Vec<T>> {
    let sections: Result<_, _> = T::pem_slice_iter(read(path)?.as_bytes()).collect();
    sections.map_err(|_| anyhow!("{} is not valid PEM", path.display()))
}

/// Reads a TOML file whose `version` key must be `version`.
pub fn read_toml<T: DeserializeOwned>(path: &Path, version: u32) -> anyhow::Result<T> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }

    let text = read(path)?;
    let placed = |error: toml::de::Error| {
        let start = error.span().map_or(0, |span| span.start);
        let line = 1 + text.bytes().take(start).filter(|byte| *byte == b'\n').count();
        anyhow!("{}:{line}: {}", path.display(), error.message())
    };
    let found = toml::from_str::<Versioned>(&text).map_err(placed)?.version;
    ensure!(found == version, "{} has version {found}, and this program reads version {version}", path.display());
    toml::from_str(&text).map_err(placed)
}

/// Replaces a file in one step. It, and any folder made for it, is for its owner alone.
pub fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    let replace = || -> io::Result<()> {
        let folder = path.parent().unwrap_or(Path::new("."));
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.persist(path)?;
        Ok(())
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}
