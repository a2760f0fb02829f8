//! Fetches the pinned chDB library into the user's cache.

use std::{
    env,
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ring::digest;

use super::LIBRARY;

const VERSION: &str = "26.7.3";
const PINS: [Pin; 2] = [
    Pin {
        arch: "x86_64",
        folder_suffix: "",
        archive_sha256: "bc33260c32acf78eade2ac41a9115f38e00404651fa42e3bb4c419e4f011c031",
        npm: Some((
            "@chdb/lib-linux-x64-gnu@26.7.3-stable.1",
            "36ad4e999882821ef13cf2d0f52c93f48e6ee1b4498b35a201c23ce4b8d15bf5",
        )),
    },
    Pin {
        arch: "aarch64",
        folder_suffix: "-aarch64",
        archive_sha256: "d153adad1ff39b2e3caf0417f09d8bd9edd41939c7c67a3c4978a61e73fb9227",
        npm: None,
    },
];
const ARCHIVE_BYTES: u64 = 178_000_000;
/// No more than this is written, whatever a server sends.
const MOST_BYTES: u64 = 1 << 30;
const DOWNLOAD_TIME: Duration = Duration::from_secs(3600);

pub(super) const REMEDY: &str = "Install the faultline-engine package, or chDB's libchdb.so in /usr/local/lib, \
    or ClickHouse 26.7 or later; or name a ClickHouse server with --clickhouse URL";

/// Where one processor's library comes from.
struct Pin {
    arch: &'static str,
    /// Machines of both sorts can share a home folder.
    folder_suffix: &'static str,
    /// Of the archive on chDB's release page.
    archive_sha256: &'static str,
    /// A package that holds the same library, and that library's SHA-256.
    npm: Option<(&'static str, &'static str)>,
}

impl Pin {
    fn of_this_machine() -> Option<&'static Self> {
        PINS.iter().find(|pin| pin.arch == env::consts::ARCH)
    }

    fn release_url(&self) -> String {
        format!("https://github.com/chdb-io/chdb-core/releases/download/v{VERSION}/linux-{}-libchdb.tar.gz", self.arch)
    }
}

pub(super) fn cache_folder() -> Option<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|base| base.is_absolute());
    let suffix = Pin::of_this_machine()?.folder_suffix;
    Some(base.or_else(|| Some(env::home_dir()?.join(".cache")))?.join(format!("faultline/chdb-{VERSION}{suffix}")))
}

/// The path of the pinned library. It enters the cache only whole and with the right checksum.
pub async fn fetch() -> anyhow::Result<PathBuf> {
    fill_cache().await.map_err(|error| anyhow!("cannot fetch the ClickHouse engine: {error:#}. {REMEDY}"))
}

async fn fill_cache() -> anyhow::Result<PathBuf> {
    let pin = Pin::of_this_machine().context("chDB is made only for x86_64 and aarch64")?;
    let folder = cache_folder().context("there is no home folder to keep it in")?;
    let library = folder.join(LIBRARY);
    if library.is_file() {
        return Ok(library);
    }
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let lock = File::create(folder.join("lock"))?;
    while let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    if library.is_file() {
        return Ok(library);
    }
    // One fixed name, so that an interrupted download is cleared by the next.
    let scratch = folder.join("partial");
    fs::remove_dir_all(&scratch).ok();
    fs::create_dir(&scratch)?;
    tracing::info!("fetching the ClickHouse engine (chDB {VERSION}, up to 178 MB) once, into {}", folder.display());
    let outcome = async {
        let (archive, sha256) = tokio::time::timeout(DOWNLOAD_TIME, download(pin, &scratch)).await??;
        let unpacked = scratch.join(LIBRARY);
        let destination = unpacked.clone();
        tokio::task::spawn_blocking(move || unpack(File::open(archive)?, &destination, sha256)).await??;
        anyhow::Ok(fs::rename(unpacked, &library)?)
    };
    let outcome = outcome.await;
    fs::remove_dir_all(&scratch).ok();
    outcome.map(|()| library)
}

/// An archive, and its library's SHA-256 if the archive itself is unchecked.
async fn download(pin: &Pin, scratch: &Path) -> anyhow::Result<(PathBuf, Option<&'static str>)> {
    let bar = progress_bar("Downloading", ARCHIVE_BYTES).with_finish(ProgressFinish::AndClear);
    let mut tried = String::new();
    if let Some((package, library_sha256)) = pin.npm {
        match with_npm(package, scratch, &bar).await {
            Ok(archive) => return Ok((archive, Some(library_sha256))),
            Err(error) => tried = format!("{error:#}; and "),
        }
    }
    let url = pin.release_url();
    Ok((from_release(&url, pin.archive_sha256, scratch, &bar).await.context(tried + &url)?, None))
}

async fn with_npm(package: &str, scratch: &Path, bar: &ProgressBar) -> anyhow::Result<PathBuf> {
    let mut command = tokio::process::Command::new("npm");
    command.args(["pack", package, "--ignore-scripts", "--loglevel=error", "--cache=npm-cache"]);
    let output = command.current_dir(scratch).stdin(Stdio::null()).kill_on_drop(true).output();
    // npm shows no progress, but its cache grows as it downloads.
    let watch_cache = async {
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let partial_files = fs::read_dir(scratch.join("npm-cache/_cacache/tmp")).into_iter().flatten().flatten();
            let bytes = partial_files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();
            bar.set_position(bar.position().max(bytes));
        }
    };
    let output = tokio::select! {
        output = output => output.context("npm cannot be run")?,
        never = watch_cache => never,
    };
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "npm pack failed ({})", complaint.lines().next().unwrap_or_default());
    Ok(scratch.join(String::from_utf8_lossy(&output.stdout).lines().last().unwrap_or_default()))
}

async fn from_release(url: &str, sha256: &str, scratch: &Path, bar: &ProgressBar) -> anyhow::Result<PathBuf> {
    crate::crypto::provider();
    let patience = Duration::from_secs(30);
    let client = reqwest::Client::builder().connect_timeout(patience).read_timeout(patience).build()?;
    let request = async { client.get(url).send().await?.error_for_status() };
    let mut response = request.await.map_err(reqwest::Error::without_url)?;
    let path = scratch.join("release.tar.gz");
    let mut file = Hashed::create(&path)?;
    bar.set_position(0);
    while let Some(chunk) = response.chunk().await? {
        file.write_all(&chunk)?;
        bar.inc(chunk.len() as u64);
        ensure!(bar.position() < MOST_BYTES, "the download is far too large");
    }
    file.finish(Some(sha256))?;
    Ok(path)
}

fn unpack(archive: impl Read, destination: &Path, sha256: Option<&str>) -> anyhow::Result<()> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(archive));
    for entry in archive.entries()? {
        let entry = entry.context("the archive is damaged")?;
        if entry.path()?.file_name().is_some_and(|name| name == LIBRARY) {
            let bar = progress_bar("Checking", entry.size());
            let mut file = Hashed::create(destination)?;
            let mut library = io::BufReader::with_capacity(1 << 20, bar.wrap_read(entry.take(MOST_BYTES)));
            io::copy(&mut library, &mut file)
                .with_context(|| format!("cannot unpack into {}", destination.display()))?;
            bar.finish_and_clear();
            return file.finish(sha256);
        }
    }
    bail!("the archive holds no {LIBRARY}")
}

struct Hashed {
    file: File,
    hash: digest::Context,
}

impl Hashed {
    fn create(path: &Path) -> io::Result<Self> {
        Ok(Self { file: File::create(path)?, hash: digest::Context::new(&digest::SHA256) })
    }

    fn finish(self, sha256: Option<&str>) -> anyhow::Result<()> {
        let found = crate::crypto::hex(self.hash.finish().as_ref());
        if let Some(sha256) = sha256 {
            ensure!(found == sha256, "its SHA-256 is {found}, not {sha256}");
        }
        Ok(self.file.sync_all()?)
    }
}

impl Write for Hashed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.hash.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn progress_bar(doing: &'static str, bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {decimal_bytes} of {decimal_total_bytes}");
    ProgressBar::new(bytes).with_message(doing).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHA256_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    fn unpack_archive_of(name: &str, content: &[u8]) -> anyhow::Result<Vec<u8>> {
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, content)?;
        let folder = tempfile::tempdir()?;
        let library = folder.path().join(LIBRARY);
        unpack(archive.into_inner()?.finish()?.as_slice(), &library, Some(SHA256_OF_ABC))?;
        Ok(fs::read(library)?)
    }

    #[test]
    fn the_library_is_found_in_either_makers_layout() {
        assert_eq!(unpack_archive_of("package/libchdb.so", b"abc").unwrap(), b"abc");
        assert_eq!(unpack_archive_of("libchdb.so", b"abc").unwrap(), b"abc");
    }

    #[tokio::test]
    async fn a_release_archive_is_taken_only_with_its_checksum() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, folder) = (format!("http://{}", listener.local_addr().unwrap()), tempfile::tempdir().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(async || "abc")).into_future());
        let get = async |sha256| from_release(&url, sha256, folder.path(), &ProgressBar::hidden()).await;
        assert_eq!(fs::read(get(SHA256_OF_ABC).await.unwrap()).unwrap(), b"abc");
        assert!(get(PINS[1].archive_sha256).await.unwrap_err().to_string().starts_with("its SHA-256 is ba78"));
    }

    #[test]
    fn a_library_with_another_checksum_is_refused() {
        assert!(unpack_archive_of("libchdb.so", b"abd").unwrap_err().to_string().starts_with("its SHA-256 is a52d"));
    }
}
