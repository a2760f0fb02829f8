//! Times and durations.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp, ZonedDateTime, civil};

use crate::Time;

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

/// `90s`, `4h`, `1.5h`, `1d12h`, `2 weeks` or `0`, up to 100 years.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let length = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    match length.ok().and_then(|length| Duration::try_from(length).ok()) {
        Some(length) if length <= LONGEST => Ok(length),
        Some(_) => Err("that is over 100 years".to_owned()),
        None => Err("expected a duration with its unit, such as 90s, 30m, 4h, 7d or 2w".to_owned()),
    }
}

/// `2h` (ago), `now`, `yesterday`, `monday 09:00`, `14:30`, `2026-01-03`, `2026-01-03 10:15`, RFC 3339 or
/// `@SECONDS`. A time with no offset is in the zone of `now`, and a weekday or a time of day is the latest such.
pub fn time_at(text: &str, now: &ZonedDateTime) -> Result<Time, String> {
    read_time(text, now).ok_or_else(|| {
        "expected a time such as 2h, 7d, yesterday, 14:30, 2026-01-31 or 2026-01-31T09:00:00Z".to_owned()
    })
}

fn read_time(text: &str, now: &ZonedDateTime) -> Option<Time> {
    let text = text.trim().to_lowercase();
    if text == "now" {
        return Some(now.timestamp().into());
    }
    if let Some(seconds) = text.strip_prefix('@') {
        return Timestamp::from_second(seconds.parse().ok()?).ok().map(Time::from);
    }
    if let Ok(instant) = text.replace(" utc", "z").parse::<Timestamp>() {
        return Some(instant.into());
    }
    if let Some(local) = local_time(&text, now.datetime()) {
        return local.to_zoned_datetime(now.time_zone().clone()).ok().map(|zoned| zoned.timestamp().into());
    }
    let span: Span = text.trim_start_matches("now-").trim_start_matches("last ").parse().ok()?;
    // A day is 24 hours, as in a duration, unless months bring in the calendar.
    match span.abs().to_duration(SpanRelativeTo::days_are_24_hours()) {
        Ok(length) => now.timestamp().checked_sub(length).ok().map(Time::from),
        Err(_) => now.checked_sub(span.abs()).ok().map(|zoned| zoned.timestamp().into()),
    }
}

fn local_time(text: &str, now: civil::DateTime) -> Option<civil::DateTime> {
    if let Ok(local) = text.replace('/', "-").parse() {
        return Some(local);
    }
    if let Some(clock) = time_of_day(text) {
        let day = if clock <= now.time() { now.date() } else { now.date().yesterday().ok()? };
        return Some(day.to_datetime(clock));
    }
    let (day, clock) = match text.split_once(' ') {
        Some((day, clock)) => (day, time_of_day(clock.trim())?),
        None => (text, civil::Time::midnight()),
    };
    Some(named_day(day, now.date())?.to_datetime(clock))
}

fn time_of_day(text: &str) -> Option<civil::Time> {
    ["%H:%M", "%H:%M:%S"].iter().find_map(|format| civil::Time::strptime(format, text).ok())
}

fn named_day(name: &str, today: civil::Date) -> Option<civil::Date> {
    match name {
        "today" => Some(today),
        "yesterday" => today.yesterday().ok(),
        _ => {
            let Some(index) = WEEKDAYS.iter().position(|day| name.len() >= 3 && day.starts_with(name)) else {
                return civil::Date::strptime("%Y-%m-%d", name).ok().filter(|date| date.year() > 1000);
            };
            let weekday = civil::Weekday::from_monday_zero_offset(index as i8).ok()?;
            today.tomorrow().ok()?.nth_weekday(-1, weekday).ok()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<String> {
        // A Wednesday, at noon two hours east of Greenwich.
        let now = "2026-03-04T12:00:00+02:00[+02:00]".parse().unwrap();
        time_at(text, &now).ok().map(|time| time.to_string())
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        for (typed, meant) in [
            ("now", "2026-03-04T10:00:00Z"),
            ("2h", "2026-03-04T08:00:00Z"),
            (" 2 Hours ago", "2026-03-04T08:00:00Z"),
            ("-90m", "2026-03-04T08:30:00Z"),
            ("now-1d12h", "2026-03-02T22:00:00Z"),
            ("1 month", "2026-02-04T10:00:00Z"),
            ("today", "2026-03-03T22:00:00Z"),
            ("yesterday", "2026-03-02T22:00:00Z"),
            ("yesterday 9:30", "2026-03-03T07:30:00Z"),
            ("Monday", "2026-03-01T22:00:00Z"),
            ("wed", "2026-03-03T22:00:00Z"),
            ("11:00", "2026-03-04T09:00:00Z"),
            ("23:00", "2026-03-03T21:00:00Z"),
            ("2026-01-03", "2026-01-02T22:00:00Z"),
            ("2026-1-3 9:00", "2026-01-03T07:00:00Z"),
            ("2026/01/03 10:15", "2026-01-03T08:15:00Z"),
            ("2026-01-03 10:15:00 UTC", "2026-01-03T10:15:00Z"),
            ("2026-01-03T10:15:00-05:00", "2026-01-03T15:15:00Z"),
            ("@86400", "1970-01-02T00:00:00Z"),
        ] {
            assert_eq!(read(typed).as_deref(), Some(meant), "{typed}");
        }
    }

    #[test]
    fn what_is_not_a_time_is_refused() {
        for typed in ["", "24", "soon", "2026-02-30", "25:00", "01/03/26", "99999999999d", "@9e9"] {
            assert_eq!(read(typed), None, "{typed}");
        }
    }

    #[test]
    fn a_duration_has_a_unit_and_a_bound() {
        let seconds = ["0", "90s", "1.5h", "1d12h", "2 weeks"].map(|text| duration(text).unwrap().as_secs());
        assert_eq!(seconds, [0, 90, 5400, 129_600, 1_209_600]);
        for typed in ["4", "-1h", "1 month", "999999d", ""] {
            assert!(duration(typed).is_err(), "{typed}");
        }
    }
}
