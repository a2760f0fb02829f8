//! What is in deploy/: the examples as they stand, and the packages on machines that boot real systemd.

mod examples;
mod guide;
mod installing;
mod machine;
mod services;
mod slurm;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use crate::support::{Server, stdout};

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The folder that machines see as /mnt. `1/` has both .deb packages, and `2/` a later `faultline` in each format.
static PACKAGES: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("packages");
    // Held until this process ends, for runners that give each test a process.
    let lock = fs::File::create(folder.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    std::mem::forget(lock);
    fs::remove_dir_all(&folder).ok();
    Server::engine();
    for (release, option) in [("1", "--formats=deb"), ("2", "--no-engine")] {
        let mut build = Command::new(in_repository("deploy/package/build"));
        build.args(["--binary", env!("CARGO_BIN_EXE_faultline"), "--no-compression", "--release", release]);
        stdout(build.args(option.split('=')).arg("--out").arg(folder.join(release)));
    }
    folder
});

/// The contents of a page's fenced blocks in one language.
pub fn code_blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(in_repository(page)).unwrap();
    let opening = format!("```{language}\n");
    text.split(&opening).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}
