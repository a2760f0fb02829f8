//! What a client proves itself with, and checks the server against.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use tonic::{
    metadata::AsciiMetadataValue,
    transport::{Certificate, ClientTlsConfig, Identity},
};

use super::{SettingsError, address::Address};

const FILE_MIB: u64 = 4;
const TOKEN_BYTES: usize = 1024;

/// The files with which a client proves itself and checks the server.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Credentials {
    /// The authorities that may vouch for the server. Without it, the system's are used.
    pub ca_file: Option<PathBuf>,
    /// This client's certificate.
    pub cert_file: Option<PathBuf>,
    /// That certificate's private key.
    pub key_file: Option<PathBuf>,
    /// A file that holds a bearer token. `FAULTLINE_TOKEN` beats it.
    pub token_file: Option<PathBuf>,
    /// A token that came from the environment. It beats `token_file`.
    #[serde(skip)]
    pub token: Option<Token>,
    /// Lets a token travel unencrypted beyond loopback, as inside a service mesh.
    pub insecure_token: bool,
}

/// A bearer token, which never shows in debugging output.
#[derive(Clone, PartialEq, Eq)]
pub struct Token(AsciiMetadataValue);

impl Token {
    /// Reads a token, without the space around it. `origin` names its source in an error.
    pub fn parse(text: &str, origin: &str) -> Result<Self, SettingsError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let is_token = (1..=TOKEN_BYTES).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
        let header = format!("Bearer {text}").parse().ok().filter(|_| is_token);
        let mut header: AsciiMetadataValue =
            header.ok_or_else(|| SettingsError(format!("{origin} must hold one token and nothing else")))?;
        header.set_sensitive(true);
        Ok(Self(header))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Token(..)")
    }
}

/// The files' contents at one moment.
#[derive(PartialEq)]
pub(super) struct Loaded {
    authorities: Option<String>,
    certificate_and_key: Option<(String, String)>,
    token: Option<Token>,
}

impl Credentials {
    pub(super) fn has_token(&self) -> bool {
        self.token.is_some() || self.token_file.is_some()
    }

    /// Refuses credentials that this address would ignore or expose.
    pub(super) fn check_fit(&self, address: &Address) -> Result<(), SettingsError> {
        if address.is_tls() {
            Ok(())
        } else if self.ca_file.is_some() || self.cert_file.is_some() {
            Err(SettingsError(format!("a certificate is set, but {address} has no TLS; use https://")))
        } else if self.has_token() && !address.is_loopback() && !self.insecure_token {
            Err(SettingsError(format!("{address} would get the token unencrypted; use https://, or --insecure-token")))
        } else {
            Ok(())
        }
    }

    pub(super) fn load(&self) -> Result<Loaded, SettingsError> {
        let authorities = self.ca_file.as_deref().map(|path| read_pem(path, "CERTIFICATE")).transpose()?;
        let certificate_and_key = match (&self.cert_file, &self.key_file) {
            (Some(certificate), Some(key)) => {
                Some((read_pem(certificate, "CERTIFICATE")?, read_pem(key, "PRIVATE KEY")?))
            }
            (None, None) => None,
            _ => return Err(SettingsError("--cert-file and --key-file must be given together".into())),
        };
        let token = match (&self.token, &self.token_file) {
            (None, Some(path)) => Some(Token::parse(&read(path)?, &path.display().to_string())?),
            (token, _) => token.clone(),
        };
        Ok(Loaded { authorities, certificate_and_key, token })
    }
}

impl Loaded {
    pub fn tls(&self) -> ClientTlsConfig {
        let tls = match &self.authorities {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        match &self.certificate_and_key {
            Some((certificate, key)) => tls.identity(Identity::from_pem(certificate, key)),
            None => tls,
        }
    }

    pub fn authorization(&self) -> Option<AsciiMetadataValue> {
        self.token.as_ref().map(|token| token.0.clone())
    }
}

fn read(path: &Path) -> Result<String, SettingsError> {
    crate::files::read_text_up_to(path, FILE_MIB)
        .map_err(|error| SettingsError(format!("cannot read {}: {error}", path.display())))
}

fn read_pem(path: &Path, label: &str) -> Result<String, SettingsError> {
    let text = read(path)?;
    if !text.contains(&format!("{label}-----")) {
        return Err(SettingsError(format!("{} holds no {} in PEM form", path.display(), label.to_lowercase())));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_read_as_editors_save_it_and_never_shown() {
        let token = Token::parse("\u{feff}flt_secret\r\n", "file").unwrap();
        assert_eq!(token.0, "Bearer flt_secret");
        assert!(!format!("{token:?} {:?}", token.0).contains("secret"));
        for text in ["", "two\nsecrets", "sécret"] {
            assert_eq!(Token::parse(text, "f").unwrap_err().to_string(), "f must hold one token and nothing else");
        }
    }

    #[test]
    fn a_token_leaves_the_machine_unencrypted_only_when_allowed() {
        let fits = |credentials: &Credentials, server| credentials.check_fit(&Address::parse(server).unwrap()).is_ok();
        let mut credentials = Credentials { token_file: Some("token".into()), ..Credentials::default() };
        assert!(fits(&credentials, "http://127.0.0.1:7440") && fits(&credentials, "https://head.example:7440"));
        assert!(!fits(&credentials, "http://head.example:7440"));
        credentials.insecure_token = true;
        assert!(fits(&credentials, "http://head.example:7440"));
    }
}
