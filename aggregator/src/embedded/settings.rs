//! The embedded engine's folder: its configuration, its users and their passwords.

use std::{
    fs::{self, DirBuilder, File},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};

use crate::{
    crypto::{hex, random, sha256},
    store::Login,
};

const DATABASE: &str = "faultline";
const OWNER: &str = "faultline";
const READER: &str = "reader";

/// The start-up query can run only as `default`, with no password. It never ends, and holds the one session that
/// this user is allowed from before the port opens, so nobody else can log in as it.
const USERS: &str = "<clickhouse>
  <profiles>
    <default/>
    <startup><max_sessions_for_user>1</max_sessions_for_user></startup>
    <reader><readonly>2</readonly></reader>
  </profiles>
  <users>
    <default>
      <password/>
      <networks><ip>127.0.0.1</ip></networks>
      <profile>startup</profile>
      <grants><query>GRANT SYSTEM LISTEN ON *.*</query><query>GRANT SELECT ON system.numbers</query></grants>
    </default>
    <faultline>
      <password_sha256_hex>OWNER_HASH</password_sha256_hex>
      <networks><ip>127.0.0.1</ip></networks>
    </faultline>
    <reader>
      <password_sha256_hex>READER_HASH</password_sha256_hex>
      <networks><ip>127.0.0.1</ip></networks>
      <profile>reader</profile>
      <grants><query>GRANT SELECT ON faultline.*</query></grants>
    </reader>
  </users>
</clickhouse>
";

const CONFIG: &str = "<clickhouse>
  <users_config>users.xml</users_config>
  <max_server_memory_usage>MEMORY_BYTES</max_server_memory_usage>
  <mark_cache_size>134217728</mark_cache_size>
  <uncompressed_cache_size>0</uncompressed_cache_size>
  <merge_tree>
    <old_parts_lifetime>30</old_parts_lifetime>
    <!-- The aggregator reports broken parts, which it could not if they kept the engine from starting. -->
    <max_suspicious_broken_parts>1000000</max_suspicious_broken_parts>
    <max_suspicious_broken_parts_bytes>1000000000000000</max_suspicious_broken_parts_bytes>
  </merge_tree>
</clickhouse>
";

/// A folder that this process alone may use, for as long as it holds this.
pub(super) struct Folder {
    path: PathBuf,
    password: String,
    _lock: File,
}

impl Folder {
    pub fn prepare(path: &Path, memory_mib: u32) -> anyhow::Result<Self> {
        let cannot_use = || format!("cannot use the data folder {}", path.display());
        DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(cannot_use)?;
        let path = path.canonicalize()?;
        let lock = File::create(path.join("lock")).with_context(cannot_use)?;
        if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            bail!("another aggregator is using {}; stop it, or choose another --data-dir", path.display());
        }
        let password = stored_password(&path.join("password"))?;
        let reader_password = stored_password(&path.join("reader-password"))?;
        let users = USERS.replace("OWNER_HASH", &sha256(&password)).replace("READER_HASH", &sha256(&reader_password));
        write_private(&path.join("users.xml"), &users)?;
        write_private(
            &path.join("config.xml"),
            &CONFIG.replace("MEMORY_BYTES", &(u64::from(memory_mib) << 20).to_string()),
        )?;
        Ok(Self { path, password, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn login(&self, port: u16) -> Login {
        let url = format!("http://127.0.0.1:{port}");
        Login { url, database: DATABASE.to_owned(), user: OWNER.to_owned(), password: self.password.clone() }
    }

    /// Leaves the address for those who query the engine directly, as the user `reader`.
    pub fn publish_address(&self, login: &Login) {
        if let Err(error) = write_private(&self.path.join("url"), &login.url) {
            tracing::warn!("{READER} will not find the engine: {error:#}");
        }
    }
}

fn stored_password(path: &Path) -> anyhow::Result<String> {
    if let Some(password) = fs::read_to_string(path).ok().filter(|password| !password.trim().is_empty()) {
        return Ok(password.trim().to_owned());
    }
    let password = hex(&random::<24>()?);
    write_private(path, &password)?;
    Ok(password)
}

/// Writes nothing when the file is already right, so that a restart works on a full disk.
fn write_private(path: &Path, text: &str) -> anyhow::Result<()> {
    if fs::read(path).is_ok_and(|present| present == text.as_bytes()) {
        return Ok(());
    }
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(text.as_bytes())?;
        anyhow::Ok(file.persist(path)?.sync_all()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
