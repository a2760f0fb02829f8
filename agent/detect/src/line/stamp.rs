//! Times as logs print them.

use std::time::Duration;

use faultline_proto::Time;
use jiff::{civil, tz::TimeZone};
use serde::{Deserialize, Serialize};

use super::cursor::Cursor;

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;
/// The most that two loggers' zones are taken to differ by.
const ZONES: u64 = 14 * 3600 * SECOND as u64;
/// Stands in for a missing year. It has a 29 February.
const ANY_YEAR: u32 = 2000;
const EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// How months begin in the locales that syslog and dmesg print. The longest match wins.
const MONTHS: [&str; 12] = [
    "jan ene gen sty led oca tammi янв січ",
    "feb fév fev lut úno şub helmi фев лют",
    "mar mär mrz mrt maa bře már мар бер",
    "apr avr abr kwi dub nis ápr huhti апр кві",
    "may mai mag mei maj kvě máj touko мая май тра",
    "jun juin giu cze čen haz jún kesä iun июн чер",
    "jul juil lug lip čec tem júl heinä iul июл лип",
    "aug aoû aou ago sie srp ağu elo авг сер",
    "sep set wrz zář eyl sze syys сен вер",
    "oct okt out ott paź říj eki loka окт жов",
    "nov lis kas marras noi ноя лис",
    "dec déc dez dic des gru pro ara joulu дек гру",
];

/// Two loggers in a job may use different zones, so only stamps of one style compare exactly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Style {
    Utc,
    Local,
    /// Syslog's, with no year.
    Syslog,
    /// A logger's month and day.
    Logger,
    /// In a month whose name is not known.
    DayOnly,
    Uptime,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub style: Style,
    pub micros: i64,
}

/// What a saved log's times leave out.
#[derive(Debug, Clone)]
pub struct Calendar {
    /// The zone of times that name none.
    pub zone: TimeZone,
    /// A date with no year is the latest such date up to this time, which is usually when the file last changed.
    pub latest: Time,
}

impl Calendar {
    pub(crate) fn time(&self, stamp: Stamp) -> Option<Time> {
        let local = EPOCH.checked_add(jiff::SignedDuration::from_micros(stamp.micros)).ok()?;
        let place = |local: civil::DateTime| self.zone.to_timestamp(local).ok().map(Time::from);
        match stamp.style {
            Style::Utc => Some(Time::from_micros(stamp.micros)),
            Style::Local => place(local),
            Style::Syslog | Style::Logger => {
                // The log's zone may be ahead of the one assumed.
                let latest = self.latest + Duration::from_secs(86_400);
                let year = self.zone.to_datetime(latest.timestamp()).year();
                (0..8).find_map(|back| place(local.with().year(year - back).build().ok()?).filter(|at| *at <= latest))
            }
            Style::DayOnly | Style::Uptime => None,
        }
    }
}

impl Stamp {
    /// The least time that can lie between two stamps. `None` if they cannot be compared.
    pub fn gap(self, other: Self) -> Option<Duration> {
        let has_year = |stamp: Self| matches!(stamp.style, Style::Utc | Style::Local);
        let is_dated = |stamp: Self| !matches!(stamp.style, Style::DayOnly | Style::Uptime);
        let gap = if self.style == other.style && !is_dated(self) || has_year(self) && has_year(other) {
            self.micros.abs_diff(other.micros)
        } else {
            let gap = self.in_any_year()?.abs_diff(other.in_any_year()?);
            gap.min((366 * DAY).unsigned_abs().abs_diff(gap))
        };
        Some(Duration::from_micros(gap.saturating_sub(if self.style == other.style { 0 } else { ZONES })))
    }

    fn in_any_year(self) -> Option<i64> {
        match self.style {
            Style::Syslog | Style::Logger => Some(self.micros),
            Style::Utc | Style::Local => {
                let date = EPOCH.checked_add(jiff::SignedDuration::from_micros(self.micros)).ok()?;
                let (month, day) = (date.month().try_into().ok()?, date.day().try_into().ok()?);
                Some(dated(Style::Syslog, ANY_YEAR, month, day, self.micros.rem_euclid(DAY))?.micros)
            }
            Style::DayOnly | Style::Uptime => None,
        }
    }

    /// The end of the day that `date` printed, in whichever order its locale puts the words.
    pub fn day_in(text: &str) -> Option<Time> {
        let words = || text.split([' ', ',']).filter(|word| !word.is_empty() && !word.contains(':'));
        let number = |word: &str| Cursor(word).number();
        let year = words().filter_map(number).find(|year| (1990..2200).contains(year))?;
        let mut small = words().filter_map(number).filter(|number| *number < 32);
        // A weekday can begin as a month does, and comes first.
        let mut named = words().filter(|word| number(word).is_none() && word.to_uppercase() != *word).filter_map(month);
        let month = named.next_back().or_else(|| small.next())?;
        Some(Time::from_micros(dated(Style::Utc, year, month, small.next()?, DAY)?.micros))
    }

    pub fn parse(cursor: &mut Cursor<'_>) -> Option<Self> {
        match cursor.peek()? {
            b'0'..=b'9' => cursor
                .attempt(numeric_date)
                .or_else(|| cursor.attempt(logger_date))
                .or_else(|| cursor.attempt(unix_time))
                .or_else(|| cursor.attempt(named_date)),
            _ => cursor.attempt(glog_date).or_else(|| cursor.attempt(named_date)),
        }
    }

    /// Seconds with a fraction, as dmesg counts from boot.
    pub fn uptime(cursor: &mut Cursor<'_>) -> Option<Self> {
        let seconds = i64::from(cursor.number()?);
        (cursor.peek()? == b'.').then(|| Self { style: Style::Uptime, micros: seconds * SECOND + fraction(cursor) })
    }
}

fn dated(style: Style, year: u32, month: u32, day: u32, clock: i64) -> Option<Stamp> {
    let date = civil::Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    Some(Stamp { style, micros: date.duration_since(EPOCH.date()).as_secs() * SECOND + clock })
}

fn fraction(cursor: &mut Cursor<'_>) -> i64 {
    let digits = cursor.attempt(|cursor| {
        (cursor.skip(".") || cursor.skip(",")).then(|| cursor.digits()).filter(|digits| !digits.is_empty())
    });
    let padded = digits.unwrap_or_default().bytes().chain([b'0'; 6]).take(6);
    padded.fold(0, |micros, digit| micros * 10 + i64::from(digit - b'0'))
}

fn clock(cursor: &mut Cursor<'_>) -> Option<i64> {
    let hours = cursor.fixed(2).filter(|hours| *hours < 24)?;
    cursor.expect(":")?;
    let minutes = cursor.fixed(2).filter(|minutes| *minutes < 60)?;
    cursor.expect(":")?;
    let seconds = cursor.fixed(2).filter(|seconds| *seconds <= 60)?;
    Some(i64::from(hours * 3600 + minutes * 60 + seconds) * SECOND + fraction(cursor))
}

fn offset(cursor: &mut Cursor<'_>) -> Option<i64> {
    if cursor.skip("Z") || cursor.skip(" UTC") || cursor.skip(" GMT") {
        return Some(0);
    }
    let sign = if cursor.skip("+") { 1 } else { cursor.expect("-").map(|()| -1)? };
    let hours = cursor.fixed(2)?;
    cursor.skip(":");
    Some(sign * i64::from(hours * 3600 + cursor.fixed(2)? * 60) * SECOND)
}

/// `2026-03-01T10:00:00Z`, `2026/03/01 10:00:00`.
fn numeric_date(cursor: &mut Cursor<'_>) -> Option<Stamp> {
    let year = cursor.fixed(4)?;
    let mut part = || (cursor.skip("-") || cursor.skip("/")).then(|| cursor.fixed(2))?;
    let (month, day) = (part()?, part()?);
    (cursor.skip("T") || cursor.skip(" ")).then_some(())?;
    let clock = clock(cursor)?;
    match cursor.attempt(offset) {
        Some(offset) => dated(Style::Utc, year, month, day, clock - offset),
        None => dated(Style::Local, year, month, day, clock),
    }
}

/// `03-01 10:00:00`.
fn logger_date(cursor: &mut Cursor<'_>) -> Option<Stamp> {
    let month = cursor.fixed(2)?;
    cursor.expect("-")?;
    let day = cursor.fixed(2)?;
    cursor.expect(" ")?;
    dated(Style::Logger, ANY_YEAR, month, day, clock(cursor)?)
}

/// `E0301 10:00:00.5`. PyTorch drops the month's leading zero.
fn glog_date(cursor: &mut Cursor<'_>) -> Option<Stamp> {
    matches!(cursor.peek()?, b'I' | b'W' | b'E' | b'F').then(|| cursor.0 = &cursor.0[1..])?;
    let date = cursor.number()? % 10_000;
    cursor.expect(" ")?;
    dated(Style::Logger, ANY_YEAR, date / 100, date % 100, clock(cursor)?)
}

/// `1772359200.000000`.
fn unix_time(cursor: &mut Cursor<'_>) -> Option<Stamp> {
    let stamp = Stamp::uptime(cursor).filter(|stamp| stamp.micros > 1_000_000_000 * SECOND)?;
    Some(Stamp { style: Style::Utc, ..stamp })
}

/// `Mar  1 10:00:00`, `Sun Mar  1 10:00:00 2026`, `Sun 2026-03-01 10:00:00 CET`.
fn named_date(cursor: &mut Cursor<'_>) -> Option<Stamp> {
    let name = |cursor: &mut Cursor<'_>| {
        let word = cursor.take_while(|byte| byte.is_ascii_alphanumeric() || byte == b'.' || !byte.is_ascii());
        ((2..=12).contains(&word.len()) && cursor.spaces() > 0).then_some(word.len())
    };
    memchr::memchr(b' ', &cursor.0.as_bytes()[..cursor.0.len().min(13)])?;
    let start = cursor.0;
    let mut month_name = &start[..name(cursor)?];
    if month_name.len() == 3
        && let Some(stamp) = cursor.attempt(numeric_date)
    {
        cursor.attempt(|cursor| {
            cursor.expect(" ")?;
            cursor.word().bytes().all(|byte| !byte.is_ascii_lowercase()).then_some(())
        });
        return Some(stamp);
    }
    let mut ahead = *cursor;
    let has_weekday = ahead.number().is_none() || ahead.peek() != Some(b' ');
    if has_weekday {
        let start = cursor.0;
        month_name = &start[..name(cursor)?];
    }
    let day = cursor.number().filter(|day| (1..=31).contains(day))?;
    cursor.expect(" ")?;
    // Fabric Manager puts the year before the time.
    let early_year = cursor.attempt(|cursor| cursor.fixed(4).filter(|_| cursor.skip(" ")));
    let clock = clock(cursor)?;
    let late_year = |cursor: &mut Cursor<'_>| cursor.expect(" ").and_then(|()| cursor.fixed(4)).filter(|_| has_weekday);
    let year = early_year.or_else(|| cursor.attempt(late_year));
    match (month(month_name), year) {
        (Some(month), Some(year)) => dated(Style::Local, year, month, day, clock),
        (Some(month), None) => dated(Style::Syslog, ANY_YEAR, month, day, clock),
        (None, _) => Some(Stamp { style: Style::DayOnly, micros: i64::from(day) * DAY + clock }),
    }
}

fn month(name: &str) -> Option<u32> {
    const ENGLISH: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
    // Chinese, Japanese and Korean count their months.
    Cursor(name).number().or_else(|| (1..).zip(ENGLISH).find(|month| month.1 == name).map(|month| month.0)).or_else(
        || {
            let name = name.to_lowercase();
            let starts =
                (1..).zip(MONTHS).flat_map(|(month, starts)| starts.split(' ').map(move |start| (month, start)));
            starts
                .filter(|(_, start)| name.starts_with(start))
                .max_by_key(|(_, start)| start.len())
                .map(|found| found.0)
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<String> {
        let calendar =
            Calendar { zone: TimeZone::fixed(jiff::tz::offset(1)), latest: "2026-02-01T00:00:00Z".parse().ok()? };
        Some(calendar.time(Stamp::parse(&mut Cursor(text))?)?.to_string())
    }

    #[test]
    fn a_missing_year_or_zone_comes_from_the_calendar() {
        for (text, time) in [
            ("2026-01-05T10:00:00,25+02:00", "2026-01-05T08:00:00.25Z"),
            ("2026/01/05 10:00:00", "2026-01-05T09:00:00Z"),
            ("Jan  5 10:00:00 n1", "2026-01-05T09:00:00Z"),
            ("Dec 31 10:00:00", "2025-12-31T09:00:00Z"),
            ("Feb 29 10:00:00", "2024-02-29T09:00:00Z"),
            ("juil. 14 10:00:00", "2025-07-14T09:00:00Z"),
            ("marras 14 10:00:00", "2025-11-14T09:00:00Z"),
            ("10月 14 10:00:00", "2025-10-14T09:00:00Z"),
            ("Di Mär  4 10:00:00 2025", "2025-03-04T09:00:00Z"),
            ("Mon 2026-01-05 10:00:00 UTC", "2026-01-05T10:00:00Z"),
            ("Mar 04 2025 10:00:00", "2025-03-04T09:00:00Z"),
            ("E105 10:00:00.5", "2026-01-05T09:00:00.5Z"),
            ("1767607200.000000", "2026-01-05T10:00:00Z"),
        ] {
            assert_eq!(read(text).as_deref(), Some(time), "{text}");
        }
    }

    #[test]
    fn the_day_is_found_in_any_locales_date() {
        for text in
            ["Tue Mar 14 09:02:44 UTC 2023", "mar. 14 mars 2023 09:02:44 CET", "2023年 03月 14日 星期二 09:02:44 CST"]
        {
            assert_eq!(Stamp::day_in(text), "2023-03-15T00:00:00Z".parse().ok(), "{text}");
        }
    }

    #[test]
    fn a_time_that_cannot_be_read_is_unknown() {
        for text in ["Xyz 14 10:00:00", "2026-13-01 10:00:00", "Jan 5 25:00:00"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
