//! A page's query string, which holds all of its state so that its address can be shared.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fmt::Display,
    str::FromStr,
    sync::atomic::{AtomicBool, Ordering},
};

use axum::{extract::FromRequestParts, http::request::Parts};
use faultline_proto::{Time, parse};
use jiff::tz::TimeZone;
use tonic::Status;

use super::{links, period::Period};

/// They say which page of a list is shown, and select nothing.
const PLACES: [&str; 3] = ["page", "resolved_page", "after"];
/// The command line's names and the form's labels, for those who edit an address.
const OTHER_NAMES: [(&str, &str); 2] = [("search", "q"), ("from", "since")];

pub struct Params {
    path: String,
    /// Each with whether the page has asked for it.
    values: BTreeMap<String, (String, AtomicBool)>,
}

impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let query = Self::posted(parts.uri.query().unwrap_or_default().as_bytes());
        Ok(Self { path: parts.uri.path().to_owned(), ..query })
    }
}

impl Params {
    pub fn new<'a>(path: &str, values: impl IntoIterator<Item = (&'a str, String)>) -> Self {
        let values = values.into_iter().map(|(name, value)| (name.to_owned(), (value, AtomicBool::default())));
        Self { path: path.to_owned(), values: values.collect() }
    }

    /// A name that is given twice has a list of values.
    pub fn posted(form: &[u8]) -> Self {
        let mut values = BTreeMap::<String, Vec<String>>::new();
        for (name, value) in url::form_urlencoded::parse(form).filter(|(_, value)| !value.trim().is_empty()) {
            let name = OTHER_NAMES.iter().find(|(other, _)| *other == name).map_or(&*name, |(_, own)| own);
            values.entry(name.to_owned()).or_default().push(value.trim().to_owned());
        }
        Self::new("", values.iter().map(|(name, list)| (name.as_str(), list.join(","))))
    }

    /// Empty when it is not given.
    pub fn get(&self, name: &str) -> &str {
        self.or(name, "")
    }

    pub fn or<'a>(&'a self, name: &str, default: &'a str) -> &'a str {
        let Some((value, was_asked)) = self.values.get(name) else { return default };
        was_asked.store(true, Ordering::Relaxed);
        if value.is_empty() { default } else { value }
    }

    /// The names that the page has had no use for.
    pub fn unused(&self) -> Vec<&str> {
        let unasked = self.values.iter().filter(|(_, (_, was_asked))| !was_asked.load(Ordering::Relaxed));
        unasked.map(|(name, _)| name.as_str()).filter(|name| !PLACES.contains(name) && *name != "refresh").collect()
    }

    /// Values that commas or spaces separate.
    pub fn list(&self, name: &str) -> Vec<String> {
        self.get(name).split([',', ' ']).filter(|value| !value.is_empty()).map(str::to_owned).collect()
    }

    pub fn read<T, E: Display>(&self, name: &str, read: impl Fn(&str) -> Result<T, E>) -> Result<Option<T>, Status> {
        let given = Some(self.get(name)).filter(|value| !value.is_empty());
        given.map(read).transpose().map_err(|error| Status::invalid_argument(format!("{name}: {error}")))
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Status> {
        self.read(name, str::parse)
    }

    /// Kinds, outcomes and the like, whose names can hold spaces as a page shows them.
    pub fn names<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Vec<T>, Status> {
        let read = |item: &str| match parse::name(item) {
            Ok(value) => Ok(vec![value]),
            Err(error) => item.split_whitespace().map(parse::name).collect::<Result<_, _>>().map_err(|_| error),
        };
        let lists = self.read(name, |text| text.split(',').map(read).collect::<Result<Vec<Vec<T>>, T::Err>>())?;
        Ok(lists.into_iter().flatten().flatten().collect())
    }

    /// Names and ranges.
    pub fn hosts(&self, name: &str) -> Result<Vec<String>, Status> {
        Ok(self.read(name, parse::hosts)?.map(parse::Hosts::names).unwrap_or_default())
    }

    /// `since` and `until`, as the command line takes them but in UTC. `since` counts back from `until`.
    pub fn period(&self, default_span: &str) -> Result<Period, Status> {
        let now = Time::now();
        let until = self.read("until", |text| time(text, now))?.unwrap_or(now);
        let since = self.or("since", default_span);
        let since = time(since, if parse::duration(since).is_ok() { until } else { now })
            .map_err(|error| Status::invalid_argument(format!("since: {error}")))?;
        if since >= until {
            return Err(Status::invalid_argument("the period ends before it starts"));
        }
        Ok(Period { since, until })
    }

    /// The same values on another page.
    pub fn at(&self, path: &str) -> Self {
        Self::new(path, self.values.iter().map(|(name, (value, _))| (name.as_str(), value.clone())))
    }

    /// This address with some values changed, back on its first page. An empty value removes one.
    pub fn changed(&self, changes: &[(&str, &str)]) -> String {
        let mut values = BTreeMap::from_iter(self.values.iter().map(|(name, (value, _))| (&**name, &**value)));
        values.retain(|name, _| !PLACES.contains(name));
        values.extend(changes.iter().copied());
        links::with(&self.path, values)
    }
}

pub fn time(text: &str, now: Time) -> Result<Time, String> {
    parse::time_at(text, &now.timestamp().to_zoned_datetime(TimeZone::UTC)).map(|time| time.max(Time::default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_goes_back_to_the_first_page_of_every_list() {
        let values = [("since", "7d"), ("page", "2"), ("resolved_page", "3"), ("after", "x")];
        let params = Params::new("/alerts", values.map(|(name, value)| (name, value.to_owned())));
        assert_eq!(params.changed(&[("name", "FaultBurst")]), "/alerts?name=FaultBurst&since=7d");
    }
}
