//! A match with when and where it was seen.

use std::time::Duration;

use faultline_proto::Time;
use serde::{Deserialize, Serialize};

use crate::{
    line::{Calendar, Header, Stamp, Style},
    matching::Match,
    rules::Scope,
};

/// Which of a saved log's sections a line is in, and a hash of its text.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Mark {
    pub section: u64,
    pub text: u64,
}

/// When bytes were written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Written {
    /// They were seen to arrive at this time.
    At(Time),
    /// They were already there, in a file last changed at this time.
    Before(Time),
}

/// When a line was written, by each clock that may know.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Moment {
    pub written: Option<Written>,
    /// Printed on the line itself.
    pub stamp: Option<Stamp>,
    /// Printed on the line or shortly before it.
    pub nearby: Option<Stamp>,
    /// Microseconds since boot, if the line gives them.
    #[serde(default)]
    pub uptime: Option<i64>,
    pub line: u64,
}

/// How far apart two lines' printed times are. The more that is known, the earlier it sorts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    Of(Duration),
    /// One line has only a date, and the other only an uptime.
    OtherClock,
    Unknown,
}

impl Moment {
    fn written(self) -> Option<Time> {
        self.written.map(|(Written::At(time) | Written::Before(time))| time)
    }

    pub fn time(self, calendar: Option<&Calendar>) -> Option<Time> {
        self.written().or_else(|| calendar?.time(self.stamp?))
    }

    pub fn printed_gap(self, other: Self) -> Gap {
        let by_uptime = || Some(Duration::from_micros(self.uptime?.abs_diff(other.uptime?)));
        let is_uptime = |stamp: Stamp| stamp.style == Style::Uptime;
        match self.nearby.zip(other.nearby).and_then(|(one, other)| one.gap(other)).or_else(by_uptime) {
            Some(gap) => Gap::Of(gap),
            None if !agree(self.stamp.map(is_uptime), other.stamp.map(is_uptime)) => Gap::OtherClock,
            None => Gap::Unknown,
        }
    }

    /// By a clock that both lines have.
    pub fn is_before(self, other: Self) -> bool {
        let stamps = self.nearby.zip(other.nearby).filter(|(one, other)| one.style == other.style);
        let micros = stamps.map(|(one, other)| (one.micros, other.micros)).or(self.uptime.zip(other.uptime));
        micros.is_some_and(|(one, other)| one < other)
    }

    pub fn is_between(self, first: Self, last: Self) -> bool {
        first.is_before(self) && self.is_before(last)
    }

    pub fn written_gap(self, earlier: Self) -> Duration {
        self.written().zip(earlier.written()).map_or(Duration::ZERO, |(now, then)| now.since(then))
    }
}

/// Where a fault was seen. Faults in different places never fold.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub scope: Scope,
    /// A hash of the host for the kernel's lines, and of the host and program for a service's.
    pub channel: Option<u64>,
    pub pci: Option<u64>,
    /// A hash of the component, or of whatever else tells faults of one kind apart.
    #[serde(default)]
    pub part: Option<u64>,
    /// A process printed what reads as the kernel's line.
    #[serde(default)]
    pub is_quoted: bool,
}

impl Place {
    pub fn may_be(self, other: Self) -> bool {
        // A card's other functions, such as its audio, fail with it.
        let card = |place: Self| place.pci.map(|pci| pci >> 8);
        (self.scope, self.is_quoted) == (other.scope, other.is_quoted)
            && agree(self.channel, other.channel)
            && agree(card(self), card(other))
            && agree(self.part, other.part)
    }
}

/// A match with its circumstances.
pub struct Observation<'a> {
    pub matched: Match<'a>,
    pub header: Header<'a>,
    pub text: &'a str,
    pub place: Place,
    pub moment: Moment,
    pub mark: Option<Mark>,
}

pub fn agree<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
    one.is_none() || other.is_none() || one == other
}
