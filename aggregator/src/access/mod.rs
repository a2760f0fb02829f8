//! Who may connect, and what they may do.
//!
//! A connection's handshake settles only who the peer is. What that is worth is decided for each request, and
//! for each message of a stream, against the credentials then in force. So expiry, revocation and a reload
//! reach connections that are already open, and a refusal can say why.

mod caller;
mod certificate;
mod files;
mod guard;
pub mod issue;
mod listen;
mod local_user;
mod policy;
mod quiet_log;
mod redact;
mod rights;
mod socket_owner;
mod tls;
mod tokens;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
};

use parking_lot::RwLock;

use self::policy::Policy;
pub use self::rights::Right;
pub(crate) use self::{caller::Caller, listen::Listeners};

/// The `[access]` table of the configuration.
#[derive(Debug, Clone, Default, serde::Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct AccessConfig {
    /// The certificate chain that turns on TLS on both ports.
    pub tls_cert_file: Option<PathBuf>,
    /// That certificate's private key.
    pub tls_key_file: Option<PathBuf>,
    /// The authorities that vouch for clients, and their revocation lists.
    pub client_ca_file: Option<PathBuf>,
    /// The hashes and rights of bearer tokens.
    pub tokens_file: Option<PathBuf>,
    /// The rights of the certificates with these names. Any other may only report as its node.
    pub certificate_rights: BTreeMap<String, BTreeSet<Right>>,
    /// Further names by which a loopback dashboard with no authentication may be reached, as through a proxy.
    pub allowed_hosts: Vec<String>,
    /// Allows listening beyond loopback without TLS and authentication.
    pub insecure: bool,
}

/// The credentials in force.
#[derive(Clone)]
pub(crate) struct Access(Arc<RwLock<Arc<Policy>>>);

impl Access {
    /// Reads the credentials, and checks that they are enough for these addresses.
    pub fn load(config: &AccessConfig, grpc: SocketAddr, http: SocketAddr) -> anyhow::Result<Self> {
        let policy = Policy::load(config)?;
        policy.check_enough_for(grpc)?;
        policy.check_enough_for(http)?;
        Ok(Self(Arc::new(RwLock::new(Arc::new(policy)))))
    }

    /// Takes on the credentials of `fresh`. Connections stay open.
    pub fn replace(&self, fresh: Self) {
        let policy = fresh.policy();
        policy.log_warnings();
        *self.0.write() = policy;
    }

    /// `http` or `https`.
    pub fn scheme(&self) -> &'static str {
        if self.policy().tls.is_some() { "https" } else { "http" }
    }

    fn policy(&self) -> Arc<Policy> {
        self.0.read().clone()
    }
}
