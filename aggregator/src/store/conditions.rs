//! Builds a WHERE clause whose values are always bound, never pasted.

use std::fmt;

use clickhouse::query::Query;
use faultline_proto::{FaultFilter, Kind, Severity, Time, parse};
use serde_json::Value;

use super::{TIME, fault_row::Key, micros};

#[derive(Default, Clone)]
pub(super) struct Conditions {
    clauses: Vec<String>,
    values: Vec<Value>,
}

impl Conditions {
    /// `clause` has a `?` for each value.
    pub fn and(mut self, clause: impl Into<String>, values: impl IntoIterator<Item = Value>) -> Self {
        self.clauses.push(clause.into());
        self.values.extend(values);
        self
    }

    /// An empty value is no condition.
    pub fn equal(self, column: &str, value: &str) -> Self {
        if value.is_empty() { self } else { self.and(format!("{column} = ?"), [value.into()]) }
    }

    /// An empty list is no condition.
    pub fn among<S: AsRef<str>>(self, column: &str, values: impl IntoIterator<Item = S>) -> Self {
        let values: Vec<Value> = values.into_iter().map(|value| value.as_ref().into()).collect();
        if values.is_empty() { self } else { self.and(format!("{column} IN ?"), [values.into()]) }
    }

    /// Rows that meet any of these.
    pub fn any(self, options: impl IntoIterator<Item = Self>) -> Self {
        let (clauses, values): (Vec<_>, Vec<_>) = options.into_iter().map(|it| (format!("({it})"), it.values)).unzip();
        if clauses.is_empty() { self } else { self.and(format!("({})", clauses.join(" OR ")), values.concat()) }
    }

    /// From `since`, and before `until`.
    pub fn during(self, column: &str, since: Option<Time>, until: Option<Time>) -> Self {
        [(">=", since), ("<", until)].into_iter().fold(self, |conditions, (comparison, time)| match time {
            Some(time) => conditions.and(format!("{column} {comparison} {TIME}"), [micros(time).into()]),
            None => conditions,
        })
    }

    /// The rows that sort after the one with these values of a key. ClickHouse uses no index to compare tuples.
    pub fn after(self, key: &[&str], values: &[String]) -> Self {
        let nest = |rest, part| format!("(({part}) > ? OR (({part}) = ? AND {rest}))");
        let clause = key.iter().rev().fold("0".to_owned(), nest);
        let first = values.first().into_iter();
        let values = first.chain(values.iter().flat_map(|value| [value, value]));
        self.and(format!("({}) >= ? AND {clause}", key[0]), values.map(|value| value.as_str().into()))
    }

    /// The faults with these keys, and any that has one's time and another's id.
    pub fn at(self, keys: &[Key]) -> Self {
        let ids = keys.iter().map(|(_, id)| id.as_str());
        self.at_times(keys.iter().map(|(time, _)| *time)).and("id IN ?", [ids.collect()])
    }

    pub fn at_times(self, micros: impl Iterator<Item = i64>) -> Self {
        self.and("time IN (SELECT fromUnixTimestamp64Micro(toInt64(arrayJoin(?)), 'UTC'))", [micros.collect()])
    }

    pub fn bind(&self, query: Query) -> Query {
        self.values.iter().fold(query, Query::bind)
    }
}

impl fmt::Display for Conditions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.clauses.is_empty() {
            formatter.write_str("1")
        } else {
            formatter.write_str(&self.clauses.join(" AND "))
        }
    }
}

/// The SQL twin of [`FaultFilter::matches`].
impl From<&FaultFilter> for Conditions {
    fn from(filter: &FaultFilter) -> Self {
        let least = filter.least_severity();
        let severities = Severity::ALL.iter().filter(|severity| least > Severity::Info && **severity >= least);
        let conditions = Self::default()
            .during("time", filter.since, filter.until)
            .among("node", &filter.nodes)
            .among("kind", filter.kinds().map(|kind| kind.name()))
            .among("driver_version", &filter.driver_versions)
            .among("severity", severities.map(|severity| severity.name()))
            .among(
                "job_id",
                [&filter.job_id].into_iter().chain(&filter.job_aliases).filter(|_| !filter.job_id.is_empty()),
            )
            .among("job_user", &filter.users)
            .equal("pci", &filter.pci)
            .equal("blame", filter.blame().name())
            .equal("source", filter.source().name());
        conditions.any(in_group(filter)).any(on_board(filter)).any(with_text(filter))
    }
}

fn is(column: &str, value: &str) -> Conditions {
    Conditions::default().and(format!("{column} = ?"), [value.into()])
}

fn in_group(filter: &FaultFilter) -> Vec<Conditions> {
    let own = (!filter.fingerprint.is_empty()).then(|| is("fingerprint", &filter.fingerprint));
    let alike = |(kind, severity): (&str, &str)| {
        is("fingerprint", "").and("kind = ? AND severity = ?", [kind.into(), severity.into()])
    };
    own.into_iter().chain(filter.group().map(alike)).collect()
}

fn on_board(filter: &FaultFilter) -> Vec<Conditions> {
    if filter.gpu_uuid.is_empty() {
        return Vec::new();
    }
    let slots = filter.gpu_placements.iter().filter(|slot| !slot.pci.is_empty()).map(|slot| {
        is("node", &slot.node).equal("pci", &slot.pci).and("gpu_uuid = ''", []).during("time", slot.since, slot.until)
    });
    slots.chain([is("gpu_uuid", &filter.gpu_uuid)]).collect()
}

fn with_text(filter: &FaultFilter) -> Vec<Conditions> {
    if filter.text.is_empty() {
        return Vec::new();
    }
    let holds = |column: &str| {
        Conditions::default()
            .and(format!("positionCaseInsensitiveUTF8({column}, ?) > 0"), [filter.text.as_str().into()])
    };
    let named = parse::name::<Kind>(&filter.text).map(|kind| is("kind", kind.name()));
    ["summary", "code", "component", "excerpt"].map(holds).into_iter().chain(named).collect()
}
