//! When a changed ending is worth sending. A job that prints tracebacks all day sends ever fewer.

use std::time::Duration;

use faultline_proto::Time;
use serde::{Deserialize, Serialize};

/// Lets the lines of one crash arrive together.
const SOON: Duration = Duration::from_millis(300);
/// A log that has been quiet for this long may have ended, or hung.
const QUIET: Duration = Duration::from_secs(300);
const LONGEST: Duration = Duration::from_secs(600);

/// What has changed, least urgent first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum News {
    #[default]
    Nothing,
    /// Only the last line.
    Lines,
    /// An error that may have been caught has come, or has been survived.
    Errors,
    End,
}

impl News {
    pub fn raise(&mut self, news: Self) {
        *self = news.max(*self);
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Pace {
    news: News,
    /// Since when the news has waited.
    since: Option<Time>,
    /// How many were sent in all, and how many of those told of an end.
    sent: u32,
    ends_sent: u32,
}

impl Pace {
    pub fn add(&mut self, news: News) {
        if news > self.news || news == News::Lines && self.news == News::Lines {
            (self.news, self.since) = (news, None);
        }
    }

    pub fn has_news(&self) -> bool {
        self.news > News::Nothing
    }

    /// Whether it is due within seconds.
    pub fn is_pressing(&self) -> bool {
        self.news == News::End
    }

    pub fn is_due(&mut self, now: Time) -> bool {
        let growing = |sent: u32| SOON * (1 << (sent / 2).min(16));
        let wait = match self.news {
            News::Nothing => return false,
            News::Lines => QUIET,
            News::Errors => (growing(self.sent) * 4).min(LONGEST),
            News::End => growing(self.ends_sent.saturating_sub(4)).min(LONGEST / 10),
        };
        now.since(*self.since.get_or_insert(now)) >= wait
    }

    pub fn was_sent(&mut self) {
        let ends_sent = self.ends_sent.saturating_add(self.is_pressing().into());
        *self = Self { sent: self.sent.saturating_add(1), ends_sent, ..Self::default() };
    }
}
