//! The folder in which `faultline credentials` keeps a fleet's credentials.
//!
//! ```text
//! authority/    key.pem, cert.pem, and issued.toml, which lists the certificates signed. It goes nowhere.
//! aggregator/   cert.pem, key.pem, client-ca.pem and tokens.toml
//! nodes/NODE/   cert.pem, key.pem and ca.pem
//! tokens/NAME   a token
//! ca.pem        for whoever checks the aggregator
//! ```
//!
//! A certificate is listed before it is written, so one that a crash leaves behind can still be revoked.

mod authority;

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use faultline_proto::{Time, limits};
use rustls::pki_types::ServerName;
use serde::{Deserialize, Serialize};

use self::authority::{Authority, Pair};
use super::{
    Right, files,
    tokens::{self, TokenEntry, TokenHash},
};

const VERSION: u32 = 1;
const ISSUED: &str = "authority/issued.toml";
const TOKENS: &str = "aggregator/tokens.toml";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    Authority,
    Aggregator,
    Node,
    Token,
}

/// One credential, without its secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Credential {
    pub kind: Holder,
    pub name: String,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub rights: BTreeSet<Right>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revoked: Option<Time>,
}

/// What the authority has signed.
#[derive(Serialize, Deserialize)]
struct Issued {
    version: u32,
    /// The names and addresses in the aggregator's latest certificate.
    hosts: Vec<String>,
    #[serde(default, rename = "certificate")]
    certificates: Vec<Certificate>,
}

#[derive(Serialize, Deserialize)]
struct Certificate {
    serial: i64,
    #[serde(flatten)]
    credential: Credential,
}

/// An open folder. Other processes wait until it is dropped.
pub struct Folder {
    root: PathBuf,
    lock: File,
    authority: Authority,
    issued: Issued,
    tokens: Vec<TokenEntry>,
}

impl Folder {
    /// Makes an authority, and the aggregator's certificate, in a folder that is new or empty.
    pub fn create(root: &Path, hosts: &[String], life: Duration) -> anyhow::Result<Self> {
        hosts.iter().try_for_each(|host| check_host(host))?;
        let made = DirBuilder::new().recursive(true).mode(0o700).create(root);
        let mut entries =
            made.and_then(|()| fs::read_dir(root)).with_context(|| format!("cannot make {}", root.display()))?;
        let lock = lock(root)?;
        ensure!(
            entries.next().is_none(),
            "{} is not empty; add to it with `node` or `token`, or choose another --dir",
            root.display()
        );
        let pair = Authority::generate(Time::now())?;
        write_pair(&root.join("authority"), &pair)?;
        files::write(&root.join("ca.pem"), &pair.certificate)?;
        let issued = Issued { version: VERSION, hosts: Vec::new(), certificates: Vec::new() };
        let mut folder =
            Self { root: root.into(), lock, authority: Authority::open(pair)?, issued, tokens: Vec::new() };
        folder.issue_aggregator(hosts, life)?;
        Ok(folder)
    }

    pub fn open(root: &Path) -> anyhow::Result<Self> {
        let missing = matches!(root.join(ISSUED).try_exists(), Ok(false));
        ensure!(!missing, "{} holds no credentials; run `faultline credentials init`, or give --dir", root.display());
        let lock = lock(root)?;
        let read = |name| files::read(&root.join("authority").join(name));
        let authority = Authority::open(Pair { certificate: read("cert.pem")?, key: read("key.pem")? })
            .with_context(|| format!("cannot use the authority in {}", root.display()))?;
        let (issued, tokens) = (files::read_toml(&root.join(ISSUED), VERSION)?, tokens::read(&root.join(TOKENS))?);
        Ok(Self { root: root.into(), lock, authority, issued, tokens })
    }

    /// Replaces the aggregator's certificate. With no hosts, it keeps those of the last one.
    pub fn issue_aggregator(&mut self, hosts: &[String], life: Duration) -> anyhow::Result<()> {
        hosts.iter().try_for_each(|host| check_host(host))?;
        if !hosts.is_empty() {
            self.issued.hosts = hosts.to_vec();
        }
        // Commands on the aggregator's own machine can then use loopback.
        let mut names = self.issued.hosts.clone();
        let loopback = ["localhost", "127.0.0.1", "::1"].map(String::from);
        names.extend(loopback.into_iter().filter(|name| !self.issued.hosts.contains(name)));
        let (serial, expires) = self.list(Holder::Aggregator, self.issued.hosts.join(","), life)?;
        let pair = self.authority.sign_server(&names, serial, Time::now(), expires)?;
        self.save()?;
        write_pair(&self.root.join("aggregator"), &pair)?;
        self.sync()
    }

    /// Gives each node a new certificate. Its earlier ones hold until they expire or are revoked.
    pub fn issue_nodes(&mut self, nodes: &[String], life: Duration) -> anyhow::Result<()> {
        nodes.iter().try_for_each(|node| check_name(node))?;
        let listed: Result<Vec<_>, _> = nodes.iter().map(|node| self.list(Holder::Node, node.clone(), life)).collect();
        let listed = listed?;
        self.save()?;
        for (node, (serial, expires)) in nodes.iter().zip(listed) {
            let folder = self.root.join("nodes").join(node);
            write_pair(&folder, &self.authority.sign_node(node, serial, Time::now(), expires)?)?;
            files::write(&folder.join("ca.pem"), &self.authority.certificate)?;
        }
        self.sync()
    }

    /// Makes a token, and returns its file. Earlier ones of that name hold until they expire or are revoked.
    pub fn issue_token(
        &mut self,
        name: &str,
        rights: &[Right],
        node: Option<&str>,
        life: Duration,
    ) -> anyhow::Result<PathBuf> {
        check_name(name)?;
        ensure!(node.is_none() || rights.contains(&Right::Ingest), "only the right to ingest can be tied to a node");
        let token = tokens::generate()?;
        self.tokens.push(TokenEntry {
            name: name.into(),
            sha256: TokenHash::of(token.as_bytes()),
            rights: rights.iter().copied().collect(),
            node: node.map(str::to_owned),
            expires: Some(Time::from_seconds((Time::now() + life).seconds())),
        });
        self.save()?;
        let path = self.root.join("tokens").join(name);
        files::write(&path, &format!("{token}\n"))?;
        self.sync().map(|()| path)
    }

    /// Revokes these nodes' certificates and these tokens, or all but the newest of each. Returns how many.
    pub fn revoke(&mut self, nodes: &[String], tokens: &[String], keep_newest: bool) -> anyhow::Result<usize> {
        let certificates = self.issued.certificates.iter().map(|certificate| &certificate.credential);
        let names = certificates.map(|it| (it.kind == Holder::Node).then_some(it.name.as_str()));
        let certificates = choose("certificate of the node", names.collect(), nodes, keep_newest)?;
        let chosen =
            choose("token", self.tokens.iter().map(|token| Some(&*token.name)).collect(), tokens, keep_newest)?;

        let (now, mut count) = (Time::from_seconds(Time::now().seconds()), chosen.len());
        for index in certificates {
            let revoked = &mut self.issued.certificates[index].credential.revoked;
            count += usize::from(revoked.is_none());
            revoked.get_or_insert(now);
        }
        for index in chosen.into_iter().rev() {
            self.tokens.remove(index);
        }
        self.save()?;
        self.sync().map(|()| count)
    }

    /// The authority, the certificates and the tokens, each oldest first.
    pub fn issued(&self) -> Vec<Credential> {
        let issued =
            |kind, name: &str, rights, expires| Credential { kind, name: name.into(), rights, expires, revoked: None };
        let authority = issued(Holder::Authority, "ca.pem", BTreeSet::new(), Some(self.authority.expires));
        let certificates = self.issued.certificates.iter().map(|certificate| certificate.credential.clone());
        let tokens =
            self.tokens.iter().map(|token| issued(Holder::Token, &token.name, token.rights.clone(), token.expires));
        [authority].into_iter().chain(certificates).chain(tokens).collect()
    }

    /// Lists a certificate that is about to be signed, and gives its serial number and expiry.
    fn list(&mut self, kind: Holder, name: String, life: Duration) -> anyhow::Result<(i64, Time)> {
        ensure!(Time::now() < self.authority.expires, "the authority has expired; make a new folder with `init`");
        let expires = Time::from_seconds((Time::now() + life).seconds()).min(self.authority.expires);
        let rights = (kind == Holder::Node).then_some(Right::Ingest).into_iter().collect();
        let serial = authority::new_serial()?;
        let credential = Credential { kind, name, rights, expires: Some(expires), revoked: None };
        self.issued.certificates.push(Certificate { serial, credential });
        Ok((serial, expires))
    }

    fn save(&self) -> anyhow::Result<()> {
        files::write(&self.root.join(ISSUED), &toml::to_string(&self.issued)?)?;
        tokens::write(&self.root.join(TOKENS), &self.tokens)?;
        let certificates = self.issued.certificates.iter();
        let revoked: Vec<_> =
            certificates.filter_map(|entry| Some((entry.serial, entry.credential.revoked?))).collect();
        let mut bundle = self.authority.certificate.clone();
        if !revoked.is_empty() {
            bundle += &self.authority.revocation_list(&revoked, Time::now())?;
        }
        files::write(&self.root.join("aggregator/client-ca.pem"), &bundle)
    }

    /// One flush for all that was written, since a large fleet has tens of thousands of files.
    fn sync(&self) -> anyhow::Result<()> {
        nix::unistd::syncfs(&self.lock).with_context(|| format!("cannot flush {}", self.root.display()))
    }
}

/// The positions, in rising order, of the entries with the `wanted` names.
fn choose(
    noun: &str,
    names: Vec<Option<&str>>,
    wanted: &[String],
    keep_newest: bool,
) -> anyhow::Result<BTreeSet<usize>> {
    let mut positions = HashMap::<_, Vec<_>>::new();
    for (position, name) in names.into_iter().enumerate() {
        positions.entry(name).or_default().push(position);
    }
    let mut chosen = BTreeSet::new();
    for name in wanted {
        let positions = positions.get(&Some(name)).with_context(|| format!("there is no {noun} {name:?}"))?;
        chosen.extend(positions.iter().rev().skip(keep_newest.into()));
    }
    Ok(chosen)
}

fn lock(root: &Path) -> anyhow::Result<File> {
    let folder = File::open(root).with_context(|| format!("cannot open {}", root.display()))?;
    // Some network file systems cannot lock a folder, which is no reason to refuse the one person who uses it.
    let _: io::Result<()> = folder.lock();
    Ok(folder)
}

fn write_pair(folder: &Path, pair: &Pair) -> anyhow::Result<()> {
    files::write(&folder.join("key.pem"), &pair.key)?;
    files::write(&folder.join("cert.pem"), &pair.certificate)
}

/// A node's or a token's name is also a file's.
pub fn check_name(name: &str) -> anyhow::Result<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    ensure!(
        is_plain && name.len() <= limits::NAME_BYTES && name.starts_with(|first: char| first.is_ascii_alphanumeric()),
        "{name:?} cannot be a name here: use letters, digits, '.', '_' and '-', and start with a letter or digit"
    );
    Ok(())
}

fn check_host(host: &str) -> anyhow::Result<()> {
    let name = ServerName::try_from(host.strip_prefix("*.").unwrap_or(host));
    ensure!(name.is_ok(), "{host:?} is not a host name or an IP address; give it with no scheme or port");
    Ok(())
}
