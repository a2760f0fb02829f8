//! Digests the rules' source, so that a checkpoint is only ever resumed by the code that made it.

use std::{
    fs,
    hash::{DefaultHasher, Hasher},
    io,
    path::Path,
};

fn main() -> io::Result<()> {
    let mut sum = 0u64;
    for folder in ["src", "../../model/src"] {
        println!("cargo:rerun-if-changed={folder}");
        sum = sum.wrapping_add(digest(Path::new(folder))?);
    }
    println!("cargo:rustc-env=SOURCE_DIGEST={sum:016x}");
    Ok(())
}

fn digest(path: &Path) -> io::Result<u64> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_fold(0, |sum, entry| Ok(digest(&entry?.path())?.wrapping_add(sum)));
    }
    let mut hasher = DefaultHasher::new();
    hasher.write(&fs::read(path)?);
    Ok(hasher.finish())
}
