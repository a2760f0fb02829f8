//! Why the store failed, in one line, and whether waiting can help.

use faultline_proto::text::clip;
use tonic::Status;

pub type Result<T, E = Error> = std::result::Result<T, E>;

const TIMEOUT_EXCEEDED: u32 = 159;
/// ClickHouse's codes for being overloaded, and for a shard, a replica or Keeper that is away.
const PASSING: [u32; 14] = [202, 209, 210, 225, 242, 279, 285, 319, 369, 439, 517, 519, 745, 999];
/// What a proxy says of a request that it will never pass on.
const PROXY_REFUSALS: [&str; 6] =
    ["bad request", "unauthorized", "authorization required", "forbidden", "not found", "not allowed"];
const NO_ROOM: [&str; 3] = ["Code: 243", "No space left on device", "Disk quota exceeded"];

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("ClickHouse cannot be reached: {0}")]
    Unreachable(String),
    #[error("TLS to ClickHouse failed: {0}")]
    Untrusted(String),
    #[error("ClickHouse took too long")]
    TimedOut,
    #[error("ClickHouse's disk is full: {0}")]
    DiskFull(String),
    #[error("ClickHouse refused: {0}")]
    Refused(String),
    #[error("a stored row cannot be read: {0}")]
    Unreadable(String),
    #[error("the database has the migration {0}, so a newer Faultline has used it; upgrade this one")]
    NewerSchema(String),
    #[error("the database was made with another setting of clickhouse.cluster; export it, and import into a new one")]
    OtherLayout,
}

impl Error {
    /// Whether ClickHouse is merely down or slow.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::TimedOut)
    }

    /// The client gives a failed response's body and not its status. A body with no code is a proxy's.
    fn of_response(text: &str) -> Self {
        let code = text.split_once("Code: ").and_then(|(_, rest)| rest.split('.').next()?.trim().parse::<u32>().ok());
        let words = text.split_whitespace().take(400).collect::<Vec<_>>().join(" ");
        let line = clip(if code.is_some() { text.lines().next().unwrap_or_default() } else { &words }, 400).to_owned();
        match code {
            Some(TIMEOUT_EXCEEDED) => Self::TimedOut,
            Some(_) if NO_ROOM.iter().any(|sign| text.contains(sign)) => Self::DiskFull(line),
            Some(code) if PASSING.contains(&code) => Self::Unreachable(line),
            None if !PROXY_REFUSALS.iter().any(|sign| words.to_lowercase().contains(sign)) => Self::Unreachable(line),
            _ => Self::Refused(line),
        }
    }
}

impl From<clickhouse::error::Error> for Error {
    fn from(error: clickhouse::error::Error) -> Self {
        use clickhouse::error::Error as Cause;
        match error {
            Cause::Network(cause) => {
                let causes = std::iter::successors(Some(&*cause as &dyn std::error::Error), |cause| cause.source());
                let cause = causes.last().map(ToString::to_string).unwrap_or_default();
                // rustls's errors come wrapped too deeply to match by type.
                let is_tls = ["certificate", "corrupt message"].iter().any(|sign| cause.contains(sign));
                if is_tls { Self::Untrusted(cause) } else { Self::Unreachable(cause) }
            }
            Cause::TimedOut => Self::TimedOut,
            Cause::BadResponse(text) => Self::of_response(&text),
            other => Self::Unreadable(other.to_string()),
        }
    }
}

impl From<tokio::time::error::Elapsed> for Error {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::TimedOut
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Unreachable(_) => Self::unavailable(error.to_string()),
            Error::TimedOut => Self::deadline_exceeded(error.to_string()),
            _ => Self::internal(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_that_waiting_can_change_is_an_outage() {
        for (text, is_outage) in [
            ("503 Service Unavailable", true),
            ("<html>\r\n<head><title>502 Bad Gateway</title></head>", true),
            ("Code: 202. DB::Exception: Too many simultaneous queries", true),
            ("Code: 279", true),
            ("<html>\r\n<head><title>403 Forbidden</title></head>", false),
            ("Code: 516. DB::Exception: Authentication failed", false),
            ("Code: 243. DB::Exception: Cannot reserve 1.00 MiB, not enough space", false),
        ] {
            assert_eq!(Error::of_response(text).is_outage(), is_outage, "{text}");
        }
    }
}
