//! Receivers as they are configured.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use faultline_proto::Severity;
use reqwest::{
    Certificate, Client,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
    redirect,
};
use url::{Host, Url};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    filter::{Filter, Patterns},
    payload::Format,
    receiver::Receiver,
    setting::Setting,
    signing::Signer,
};

const MOST_RECEIVERS: usize = 64;
const MOST_NAME_BYTES: usize = 64;
const DEFAULT_TIMEOUT_SECONDS: u64 = 15;
const MOST_TIMEOUT_SECONDS: u64 = 300;
const ALERTMANAGER_PATH: &str = "/api/v2/alerts";
const PAGERDUTY_URL: &str = "https://events.pagerduty.com/v2/enqueue";

/// One `[[receiver]]` of the configuration.
#[derive(Debug, Clone, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReceiverConfig {
    /// How logs, metrics and `deliveries` know it. A new name hears again of whatever is firing.
    name: Option<String>,
    /// Where alerts are posted. Redirects are not followed, and the proxy variables apply except to loopback. For
    /// PagerDuty it is by default the US address.
    url: Option<Setting>,
    /// `webhook`, `slack`, `pagerduty` or `alertmanager`. A `routing_key`, a URL on `hooks.slack.com`, or one that
    /// ends in `/api/v2/alerts`, implies its format, and the default is otherwise `webhook`.
    format: Option<Format>,
    /// The integration key of a PagerDuty service.
    routing_key: Option<Setting>,
    /// `info`, `warning` (the default) or `critical`.
    least_severity: Option<Severity>,
    /// Labels that an alert must all have, each with a pattern or a list of them.
    only: BTreeMap<String, Patterns>,
    /// Labels of which it must have none.
    except: BTreeMap<String, Patterns>,
    /// Further request headers.
    headers: BTreeMap<String, Setting>,
    /// Signs each request, as Standard Webhooks does. A file may hold several, one a line.
    signing_secret: Option<Setting>,
    /// The authorities that may vouch for the receiver, in place of the system's.
    ca_file: Option<PathBuf>,
    /// For one request: 15 by default, and up to 300.
    timeout_seconds: Option<u64>,
}

impl ReceiverConfig {
    /// The receiver that `--webhook URL` makes.
    pub fn webhook(url: &str) -> Self {
        Self { url: Some(Setting::Text(url.to_owned())), ..Self::default() }
    }

    fn load(&self) -> anyhow::Result<Receiver> {
        let mut url = self.url()?;
        let format = self.given_format().unwrap_or_else(|| format_of(&url));
        let routing_key = match (&self.routing_key, format) {
            (Some(key), Format::PagerDuty) => key.read().context("routing_key")?,
            (None, Format::PagerDuty) => bail!("it has no routing_key, which PagerDuty calls the integration key"),
            (Some(_), _) => bail!("a routing_key is only for the format pagerduty"),
            (None, _) => String::new(),
        };
        let least_severity = self.least_severity.unwrap_or(Severity::Warning);
        if format == Format::Alertmanager {
            let base = url.path().trim_end_matches('/').trim_end_matches(ALERTMANAGER_PATH);
            url.set_path(&format!("{base}{ALERTMANAGER_PATH}"));
        }
        let signer = self.signing_secret.as_ref().map(|secret| Signer::new(&secret.read()?));
        Ok(Receiver {
            name: self.name(format, &format!("{url}{routing_key}"))?,
            format,
            filter: Filter::new(least_severity, &self.only, &self.except).map_err(anyhow::Error::msg)?,
            routing_key,
            signer: signer.transpose().context("signing_secret")?,
            client: self.client(&url)?,
            url,
        })
    }

    fn given_format(&self) -> Option<Format> {
        self.format.or(self.routing_key.as_ref().map(|_| Format::PagerDuty))
    }

    fn url(&self) -> anyhow::Result<Url> {
        let text = match &self.url {
            None if self.given_format() == Some(Format::PagerDuty) => PAGERDUTY_URL.to_owned(),
            url => url.as_ref().context("it has no url")?.read().context("url")?,
        };
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.context("its URL is not an address such as https://alerts.example.org/hook")
    }

    /// The delivery log goes by name, so a made-up one must not depend on the order of the receivers.
    fn name(&self, format: Format, destination: &str) -> anyhow::Result<String> {
        let Some(name) = &self.name else {
            return Ok(format!("{}-{:06x}", format.name(), xxh3_64(destination.as_bytes()) >> 40));
        };
        ensure!(is_name(name), "a name is 1 to {MOST_NAME_BYTES} letters, digits, dots, hyphens and underscores");
        Ok(name.clone())
    }

    fn headers(&self) -> anyhow::Result<HeaderMap> {
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, setting) in &self.headers {
            let key = HeaderName::try_from(name)
                .map_err(|_| anyhow!(r#"a header's name is not valid; write headers = {{ NAME = "VALUE" }}"#))?;
            if key.as_str().starts_with("webhook-") || matches!(key.as_str(), "content-length" | "transfer-encoding") {
                bail!("the header {name} is set by Faultline");
            }
            let text = setting.read().with_context(|| format!("header {name}"))?;
            let mut value = HeaderValue::try_from(text)
                .map_err(|_| anyhow!("the header {name} holds a line break or another control character"))?;
            value.set_sensitive(true);
            headers.insert(key, value);
        }
        Ok(headers)
    }

    fn client(&self, url: &Url) -> anyhow::Result<Client> {
        let seconds = self.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        ensure!((1..=MOST_TIMEOUT_SECONDS).contains(&seconds), "timeout_seconds is from 1 to {MOST_TIMEOUT_SECONDS}");
        crate::crypto::provider();
        let mut builder = Client::builder()
            .user_agent(concat!("Faultline/", env!("CARGO_PKG_VERSION")))
            .default_headers(self.headers()?)
            // A redirect would take the headers' secrets elsewhere, or turn the POST into a GET.
            .redirect(redirect::Policy::none())
            .timeout(Duration::from_secs(seconds));
        if let Some(path) = &self.ca_file {
            let pem = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
            builder =
                builder.tls_certs_only(roots.with_context(|| format!("{} holds no certificate", path.display()))?);
        } else if url.scheme() == "http" {
            // A machine with no root certificates can still send plain HTTP.
            builder = builder.tls_certs_only([]);
        }
        if is_loopback(url) {
            builder = builder.no_proxy();
        }
        builder.build().context("cannot set up its HTTP client")
    }
}

fn is_name(name: &str) -> bool {
    (1..=MOST_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn format_of(url: &Url) -> Format {
    if url.host_str() == Some("hooks.slack.com") {
        Format::Slack
    } else if matches!(url.host_str(), Some("events.pagerduty.com" | "events.eu.pagerduty.com"))
        && url.path() == "/v2/enqueue"
    {
        Format::PagerDuty
    } else if url.path().trim_end_matches('/').ends_with(ALERTMANAGER_PATH) {
        Format::Alertmanager
    } else {
        Format::Webhook
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// Receivers whose settings and secrets have been read and checked.
pub struct Receivers(pub(super) Vec<Arc<Receiver>>);

impl Receivers {
    pub fn load(configs: &[ReceiverConfig]) -> anyhow::Result<Self> {
        ensure!(configs.len() <= MOST_RECEIVERS, "there are more than {MOST_RECEIVERS} receivers");
        let mut receivers = Vec::<Arc<Receiver>>::new();
        for (index, config) in configs.iter().enumerate() {
            let receiver =
                config.load().with_context(|| match config.name.as_deref().filter(|name| is_name(name)) {
                    Some(name) => format!("receiver {name}"),
                    None => format!("webhook receiver {}", index + 1),
                })?;
            if receivers.iter().any(|other| other.name == receiver.name) {
                match &config.name {
                    Some(name) => bail!("two receivers are named {name}"),
                    None => bail!("webhook receiver {} repeats a URL; remove it, or give it a name", index + 1),
                }
            }
            receivers.push(Arc::new(receiver));
        }
        Ok(Self(receivers))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn load(configs: Value) -> anyhow::Result<Vec<Arc<Receiver>>> {
        let configs: Vec<ReceiverConfig> = serde_json::from_value(configs)?;
        assert!(!format!("{configs:?}").contains("hunter2"));
        Ok(Receivers::load(&configs)?.0)
    }

    #[test]
    fn a_mistake_is_named_and_its_secret_is_not() {
        let url = "http://127.0.0.1:1/hunter2";
        for (configs, complaint) in [
            (json!([{"url": "alerts/hunter2"}]), "webhook receiver 1: its URL is not an address"),
            (json!([{"url": "ftp://127.0.0.1/hunter2"}]), "its URL is not an address"),
            (json!([{"name": "pager"}]), "receiver pager: it has no url"),
            (json!([{"url": {"path": "hunter2"}}]), r#"expected a string, { file = "PATH" }"#),
            (json!([{"url": {"file": "/no/such/file"}}]), "url: cannot read /no/such/file"),
            (json!([{"url": {"env": "FAULTLINE_NEVER_SET"}}]), "the variable FAULTLINE_NEVER_SET is not set"),
            (json!([{"url": url, "signing_secret": "hunter2!"}]), "signing_secret: it is not whsec_"),
            (json!([{"url": url, "signing_secret": "whsec_hunter22"}]), "shorter than 24 bytes"),
            (json!([{"url": url, "headers": {"X-Key": "hunter2\nHost: x"}}]), "X-Key holds a line break"),
            (json!([{"url": url, "headers": {"Webhook-Id": "1"}}]), "is set by Faultline"),
            (json!([{"url": url, "least_severity": "warn"}]), "did you mean warning?"),
            (json!([{"url": url, "only": {"alertnmae": "x"}}]), "only: unknown label"),
            (json!([{"url": url, "format": "pagerduty"}]), "it has no routing_key"),
            (json!([{"url": url, "format": "slack", "routing_key": "hunter2"}]), "only for the format pagerduty"),
            (json!([{"url": url, "timeout_seconds": 0}]), "from 1 to 300"),
            (json!([{"url": url, "name": "a b"}]), "a name is 1 to 64"),
            (json!([{"url": url}, {"url": url}]), "receiver 2 repeats a URL"),
            (json!([{"url": url, "name": "a"}, {"url": url, "name": "a"}]), "two receivers are named a"),
        ] {
            let error = format!("{:#}", load(configs).err().expect(complaint));
            assert!(error.contains(complaint) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_url_is_read_from_a_file_and_names_its_receiver_wherever_it_is_listed() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "http://127.0.0.1:1/hunter2\n").unwrap();
        let alone = load(json!([{"url": {"file": file.path()}}])).unwrap();
        let second = load(json!([{"url": "http://127.0.0.1:2"}, {"url": "http://127.0.0.1:1/hunter2"}])).unwrap();
        assert_eq!(alone[0].url.path(), "/hunter2");
        assert_eq!(alone[0].name, second[1].name);
        assert_ne!(alone[0].name, second[0].name);
    }

    #[test]
    fn the_format_follows_from_a_well_known_url() {
        let format = |url: &str| format_of(&url.parse().unwrap());
        assert_eq!(format("https://hooks.slack.com/services/T/B/x"), Format::Slack);
        assert_eq!(format("http://127.0.0.1:9093/api/v2/alerts"), Format::Alertmanager);
        assert_eq!(format("http://127.0.0.1/hooks.slack.com"), Format::Webhook);
    }

    #[test]
    fn alertmanagers_path_is_added_once() {
        for url in ["http://127.0.0.1:1/am", "http://127.0.0.1:1/am/", "http://127.0.0.1:1/am/api/v2/alerts/"] {
            let receivers = load(json!([{"url": url, "format": "alertmanager"}])).unwrap();
            assert_eq!(receivers[0].url.path(), "/am/api/v2/alerts");
        }
    }
}
