//! Which alerts a receiver wants, and which a mute holds back.

use std::collections::BTreeMap;

use faultline_correlate::alert_types::{ALERT_TYPES, AlertType, Course};
use faultline_proto::{Alert, Mute, Severity, Time};

use super::{labels::Labels, matcher::Matcher};

/// The values that one label may have.
#[derive(Debug, Clone, serde::Deserialize)]
#[serde(untagged, expecting = "expected a label's value, or a list of them")]
pub(super) enum Patterns {
    One(String),
    Any(Vec<String>),
}

impl Patterns {
    fn all(&self) -> &[String] {
        match self {
            Self::One(pattern) => std::slice::from_ref(pattern),
            Self::Any(patterns) => patterns,
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Filter {
    least_severity: Severity,
    /// An alert must match all of these.
    only: Vec<Matcher>,
    /// It must match none of these.
    except: Vec<Matcher>,
    /// The names under `only`, less a bare `*`, which asks for nothing in particular.
    asked_for: Option<Matcher>,
}

impl Filter {
    pub fn new(
        least_severity: Severity,
        only: &BTreeMap<String, Patterns>,
        except: &BTreeMap<String, Patterns>,
    ) -> Result<Self, String> {
        let matchers = |setting: &str, labels: &BTreeMap<String, Patterns>| -> Result<Vec<_>, String> {
            let matchers = labels.iter().map(|(key, patterns)| Matcher::new(key, patterns.all()));
            matchers.collect::<Result<_, _>>().map_err(|error| format!("{setting}: {error}"))
        };
        let names = only.get("alertname").into_iter().flat_map(Patterns::all);
        let names: Vec<String> = names.filter(|name| !name.trim_matches(['*', ' ']).is_empty()).cloned().collect();
        let filter = Self {
            least_severity,
            only: matchers("only", only)?,
            except: matchers("except", except)?,
            asked_for: Matcher::new("alertname", &names).ok(),
        };
        if ALERT_TYPES.iter().any(|of| filter.can_admit(of)) {
            return Ok(filter);
        }
        Err(match ALERT_TYPES.iter().find(|of| can_all_match(&filter.only, of, Severity::Info)) {
            None => format!("only: {}", no_alert_has(only.keys())),
            Some(of) if !filter.asks_for(of) => format!(r#"only: these labels need alertname = "{}""#, of.name),
            Some(_) => format!("only: none of these alerts reaches the least_severity, which is {least_severity}"),
        })
    }

    pub fn admits(&self, alert: &Alert) -> bool {
        alert.severity() >= self.least_severity
            && self.only.iter().all(|matcher| matcher.matches(alert))
            && !self.except.iter().any(|matcher| matcher.matches(alert))
            && AlertType::named(&alert.name).is_none_or(|of| self.asks_for(of))
    }

    /// Whether some alert of this type could pass.
    pub fn can_admit(&self, of: &AlertType) -> bool {
        of.gravest >= self.least_severity && self.asks_for(of) && can_all_match(&self.only, of, self.least_severity)
    }

    fn asks_for(&self, of: &AlertType) -> bool {
        of.course == Course::Lasting || self.asked_for.as_ref().is_some_and(|it| it.can_match(of, Severity::Info))
    }
}

fn can_all_match(matchers: &[Matcher], of: &AlertType, least: Severity) -> bool {
    matchers.iter().all(|matcher| matcher.can_match(of, least))
}

fn no_alert_has<'a>(keys: impl Iterator<Item = &'a String>) -> String {
    format!("no alert can match {} together", keys.map(String::as_str).collect::<Vec<_>>().join(" and "))
}

/// Refuses, by name, the labels of a mute that could never hold anything back.
pub(crate) fn check_mute(labels: &Labels) -> Result<(), String> {
    mute_matchers(labels).map(drop)
}

fn mute_matchers(labels: &Labels) -> Result<Vec<Matcher>, String> {
    let matchers = labels.iter().map(|(key, pattern)| Matcher::new(key, std::slice::from_ref(pattern)));
    let matchers: Vec<Matcher> = matchers.collect::<Result<_, _>>()?;
    if !ALERT_TYPES.iter().any(|of| can_all_match(&matchers, of, Severity::Info)) {
        return Err(no_alert_has(labels.keys()));
    }
    Ok(matchers)
}

/// The mutes, ready to match. A stored one that could never match has no matchers.
#[derive(Debug, Default)]
pub(super) struct Mutes(BTreeMap<String, (Mute, Option<Vec<Matcher>>)>);

impl Mutes {
    pub fn put(&mut self, mute: Mute) {
        if self.0.get(&mute.id).is_none_or(|(known, _)| *known != mute) {
            let matchers = mute_matchers(&mute.labels).ok();
            self.0.insert(mute.id.clone(), (mute, matchers));
        }
    }

    pub fn replace(&mut self, mutes: Vec<Mute>) {
        self.0.retain(|id, _| mutes.iter().any(|mute| mute.id == *id));
        mutes.into_iter().for_each(|mute| self.put(mute));
    }

    /// Those in force that hold this alert back.
    pub fn of<'a>(&'a self, alert: &'a Alert, now: Time) -> impl Iterator<Item = &'a Mute> {
        let holds = move |(mute, matchers): &&(Mute, Option<Vec<Matcher>>)| {
            mute.ends_at > Some(now) && matchers.as_ref().is_some_and(|all| all.iter().all(|it| it.matches(alert)))
        };
        self.0.values().filter(holds).map(|(mute, _)| mute)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::notify::fixtures::{gpu_alert, job_failed};

    fn filter(only: Value, except: Value) -> Result<Filter, String> {
        Filter::new(Severity::Warning, &serde_json::from_value(only).unwrap(), &serde_json::from_value(except).unwrap())
    }

    #[test]
    fn a_filter_needs_the_severity_every_wanted_label_and_no_unwanted_one() {
        let filter = filter(json!({"node": ["a*", "b1"]}), json!({"node": "a9"})).unwrap();
        let admitted = ["a1", "a9", "b1", "b2"].map(|node| filter.admits(&gpu_alert(node, 0)));
        assert_eq!(admitted, [true, false, true, false]);
        assert!(!filter.admits(&Alert { severity: Severity::Info.into(), ..gpu_alert("a1", 0) }));
        assert!(!filter.admits(&Alert { labels: Labels::new(), ..gpu_alert("a1", 0) }));
    }

    #[test]
    fn a_failed_job_goes_only_to_those_who_name_it() {
        for (only, is_admitted) in [
            (json!({}), false),
            (json!({"alertname": "*"}), false),
            (json!({"alertname": ["*", "JobFailed"]}), true),
            (json!({"alertname": "JobFailed", "blame": "hardware", "user": "a*"}), true),
            (json!({"alertname": "JobFailed", "blame": "application"}), false),
        ] {
            assert_eq!(filter(only.clone(), json!({})).unwrap().admits(&job_failed("7")), is_admitted, "{only}");
        }
    }

    #[test]
    fn a_filter_that_would_pass_nothing_is_refused_with_the_reason() {
        for (only, complaint) in [
            (json!({"alertname": "FaultBurst", "node": "n1"}), "no alert can match alertname and node together"),
            (json!({"alertname": "DriverInconclusive"}), "least_severity"),
            (json!({"severity": "info"}), "least_severity"),
            (json!({"blame": "hardware"}), r#"need alertname = "JobFailed""#),
            (json!({"node": []}), "has no value"),
        ] {
            let error = filter(only, json!({})).unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
        assert!(filter(json!({}), json!({"nod": "n1"})).unwrap_err().starts_with("except: unknown label"));
    }
}
