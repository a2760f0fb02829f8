//! Configuration files.

mod access;
mod reload;

use std::path::Path;

use anyhow::{Context, anyhow};
use faultline_proto::files;
use serde::de::DeserializeOwned;

pub use self::{access::AccessArgs, reload::AtStart};

/// Reads a TOML file, or gives the defaults when there is none.
pub fn load<T: DeserializeOwned + Default>(path: Option<&Path>) -> anyhow::Result<T> {
    let Some(path) = path else { return Ok(T::default()) };
    let bytes = files::read_up_to(path, 1).with_context(|| format!("cannot read {}", path.display()))?;
    let at = |offset: usize| {
        let line = 1 + bytes.iter().take(offset).filter(|byte| **byte == b'\n').count();
        format!("{}:{line}", path.display())
    };
    let text = str::from_utf8(&bytes).map_err(|error| anyhow!("{}: the text is not UTF-8", at(error.valid_up_to())))?;
    // The parser's own rendering quotes the whole line, which may hold a secret.
    toml::from_str(text).map_err(|error| {
        let message = error.message().replace("unknown field", "unknown setting").replace('\n', "; ");
        anyhow!("{}: {message}", at(error.span().map_or(0, |span| span.start)))
    })
}

#[cfg(test)]
mod tests {
    use faultline_proto::client::Credentials;

    use super::*;

    fn load_text(text: &[u8]) -> Result<Credentials, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        load(Some(file.path())).map_err(|error| error.to_string().replace(file.path().to_str().unwrap(), "FILE"))
    }

    #[test]
    fn a_mistake_is_placed_and_its_value_is_not_repeated() {
        let error = load_text(b"# first\npasword = \"hunter2\"\n").unwrap_err();
        assert!(error.starts_with("FILE:2: unknown setting `pasword`") && !error.contains("hunter2"), "{error}");
        assert_eq!(load_text(b"\n\n# caf\xe9\n").unwrap_err(), "FILE:3: the text is not UTF-8");
    }

    #[test]
    fn a_file_saved_on_windows_loads() {
        assert_eq!(load_text(b"\xef\xbb\xbfca_file = \"a\"\r\n").unwrap().ca_file, Some("a".into()));
    }
}
