//! Reads the small files that people name: settings, rules and credentials.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

/// The limit keeps a wrong path, such as a device's, from filling memory.
pub fn read_up_to(path: &Path, mib: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take((mib << 20) + 1).read_to_end(&mut bytes)? as u64 > mib << 20 {
        return Err(io::Error::other(format!("it is over the limit of {mib} MiB")));
    }
    Ok(bytes)
}

/// For PEM and tokens, whose comments may be in any encoding.
pub fn read_text_up_to(path: &Path, mib: u64) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&read_up_to(path, mib)?).trim_start_matches('\u{feff}').to_owned())
}
