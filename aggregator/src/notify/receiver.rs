//! One attempt to hand a message to a receiver.

use std::{error::Error, iter, time::Duration};

use faultline_proto::{
    Time,
    text::{clip, printable},
};
use reqwest::{Client, Response, StatusCode, header::RETRY_AFTER};
use url::Url;

use super::{
    filter::Filter,
    payload::{Envelope, Format, Message},
    signing::Signer,
};

const MOST_RETRY_AFTER: Duration = Duration::from_secs(3600);
const MOST_ERROR_BYTES: usize = 300;

/// Where messages go. Its URL can hold a secret, so it is known by its name.
pub(super) struct Receiver {
    pub name: String,
    pub format: Format,
    pub filter: Filter,
    pub url: Url,
    /// Empty unless it is PagerDuty.
    pub routing_key: String,
    pub signer: Option<Signer>,
    pub client: Client,
}

/// Why an attempt failed, in words that hold no secret.
#[derive(Debug, Clone, Default)]
pub(super) struct Failure {
    pub reason: String,
    /// The same message would be refused again.
    pub is_final: bool,
    /// How long the receiver asked to be left alone.
    pub retry_after: Option<Duration>,
}

impl Receiver {
    pub async fn send(&self, message: &Message, dashboard_url: &str) -> Result<(), Failure> {
        let now = Time::now();
        let envelope = Envelope { receiver: &self.name, routing_key: &self.routing_key, dashboard_url, now };
        let body = self.format.body(message, &envelope).to_string();
        let mut request = self.client.post(self.url.clone());
        request = request.header("webhook-id", &message.id).header("webhook-timestamp", now.seconds());
        if let Some(signer) = &self.signer {
            request = request.header("webhook-signature", signer.sign(&message.id, now.seconds(), &body));
        }
        match request.body(body).send().await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(self.refusal(response).await),
            Err(error) => Err(Failure { reason: describe(&error.without_url()), ..Failure::default() }),
        }
    }

    async fn refusal(&self, mut response: Response) -> Failure {
        let status = response.status();
        let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        let retry_after = header.and_then(|value| retry_after(value, Time::now()));
        let mut reason = format!("HTTP {status}");
        // Other servers' error pages often repeat the path, and its secret. Slack answers with one word.
        if self.format == Format::Slack
            && let Ok(Some(word)) = response.chunk().await
            && (1..=40).contains(&word.len())
            && word.iter().all(|byte| byte.is_ascii_lowercase() || *byte == b'_')
        {
            reason = format!("{reason}: {}", String::from_utf8_lossy(&word));
        } else if status.is_redirection() {
            reason += "; redirects are not followed, so configure the final URL";
        }
        // A wrong path or credential can be mended while the message waits.
        let is_final = matches!(
            status,
            StatusCode::BAD_REQUEST
                | StatusCode::GONE
                | StatusCode::PAYLOAD_TOO_LARGE
                | StatusCode::UNPROCESSABLE_ENTITY
        );
        Failure { reason, is_final, retry_after }
    }
}

fn describe(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        return "no answer in time".into();
    }
    let causes = iter::successors(Some(error as &dyn Error), |&error| error.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    let stage = if error.is_connect() { "cannot connect" } else { "the request broke off" };
    format!("{stage}: {}", clip(&printable(&cause), MOST_ERROR_BYTES))
}

/// Reads seconds or an HTTP date.
fn retry_after(value: &str, now: Time) -> Option<Duration> {
    let wait = match value.trim().parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => Time::from(jiff::fmt::rfc2822::parse(value.trim()).ok()?.timestamp()).since(now),
    };
    Some(wait.min(MOST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::notify::fixtures::START;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_an_hour_at_most() {
        let seconds = |value| retry_after(value, START).map(|wait| wait.as_secs());
        assert_eq!(seconds("30"), Some(30));
        assert_eq!(seconds("Thu, 01 Jan 2026 00:02:00 GMT"), Some(120));
        assert_eq!(seconds("Wed, 31 Dec 2025 00:00:00 GMT"), Some(0));
        assert_eq!(seconds("99999999999"), Some(3600));
        assert_eq!(seconds("-1"), None);
    }
}
