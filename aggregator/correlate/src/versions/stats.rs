//! How each value of an attribute has done on each GPU model.

use std::collections::{BTreeMap, BTreeSet};

use faultline_proto::{
    DriverStats, DriverVerdict, Estimate, KindEvidence, ListDriversRequest, ListDriversResponse, RolloutPoint, Time,
};
use statrs::distribution::{ContinuousCDF, Gamma};

use super::{
    episodes::RECENT,
    evidence::threshold,
    standing::{CompareError, DEFAULT_RATIO, Findings, Outcome, Standing},
    tally::Record,
};
use crate::census::{AttributeId, DRIVERS, Group, ModelId, Topic, Usage, ValueId};

/// The variance that a model's own comparison needs for silence to mean something. With it, 5 times the rate is
/// three standard errors away.
const LEAST_INFORMATION: f64 = 3.0;
/// Evidence below this is noise.
const SHOWN_EVIDENCE: f64 = 10.0;
const ROLLOUT_POINTS: u32 = 120;

/// By model and value, the counts of a row. No value stands for an unknown one.
type Rows = BTreeMap<(ModelId, Option<ValueId>), DriverStats>;

impl Findings<'_> {
    /// One entry for each value and model that has nodes, or had some in the period. With no `since` the counts are
    /// of 30 days, and the ratios of all the time that counts for each.
    pub fn list(
        &self,
        ListDriversRequest { by, since }: &ListDriversRequest,
    ) -> Result<ListDriversResponse, CompareError> {
        let Record { census, now, .. } = self.record;
        let (attribute, start) = (self.attribute(by)?, since.unwrap_or(now - RECENT).min(now));
        let (mut counts, mut rows) = (self.count(attribute, start), Vec::new());
        for &value in &census.attributes[attribute].values {
            let groups = census.values[value].groups.iter().map(|&group| &census.groups[group]);
            let mut groups = groups.filter(|it| it.installed > 0 || it.usage.node_days(start, now) > 0.0).peekable();
            let standing = groups.peek().map(|_| self.standing(value, None, DEFAULT_RATIO, since.unwrap_or_default()));
            for (group, standing) in groups.zip(standing.iter().cycle()) {
                let counts = counts.remove(&(group.model, Some(value))).unwrap_or_default();
                let row = self.row(attribute, group.model, &group.usage, start, counts);
                rows.push(self.judged(row, group, standing, (start, since.unwrap_or_default())));
            }
        }
        for (id, model) in census.models.iter().enumerate() {
            if attribute == DRIVERS && model.without_driver.gpu_hours(start, now) > 0.0 {
                let counts = counts.remove(&(id, None)).unwrap_or_default();
                rows.push(DriverStats {
                    nodes: model.without_driver.nodes().into(),
                    verdict: DriverVerdict::TooLittleData.into(),
                    summary: "These nodes reported no driver version.".to_owned(),
                    ..self.row(attribute, id, &model.without_driver, start, counts)
                });
            }
        }
        rows.sort_by(|a, b| (a.vendor, &a.gpu_model).cmp(&(b.vendor, &b.gpu_model)));
        let charged = self.cases.0.iter().filter(|(_, case)| case.alert_id.is_some());
        let charged = charged.flat_map(|(value, case)| case.also.iter().chain([value]));
        let charged = BTreeSet::from_iter(charged.map(|&value| census.attribute_of(value).name.to_string()));
        Ok(ListDriversResponse {
            drivers: rows,
            attributes: self.attributes(),
            alerting_attributes: Vec::from_iter(charged),
            workloads: Vec::new(),
        })
    }

    fn count(&self, attribute: AttributeId, start: Time) -> Rows {
        let Record { episodes, census, .. } = self.record;
        let (mut rows, is_its) = (Rows::new(), |value: &ValueId| census.values[*value].attribute == attribute);
        for (model, values) in episodes.unattributed_since(start) {
            rows.entry((model, values.iter().copied().find(is_its))).or_default().unattributed_episodes += 1;
        }
        for (kind, episode) in episodes.of_every_kind(start) {
            let row = rows.entry((episode.model, episode.values().find(is_its))).or_default();
            row.episodes += 1;
            *row.episodes_by_kind.entry(kind.to_string()).or_default() += 1;
        }
        rows
    }

    fn row(
        &self,
        attribute: AttributeId,
        model: ModelId,
        usage: &Usage,
        start: Time,
        counts: DriverStats,
    ) -> DriverStats {
        let Record { census, now, .. } = self.record;
        let first = census.values.first().map_or(start, |oldest| oldest.first_seen.max(start));
        let rollout = (0..=ROLLOUT_POINTS).map(|step| first + now.since(first) * step / ROLLOUT_POINTS);
        let gpu_hours = usage.gpu_hours(start, now);
        DriverStats {
            attribute: census.attributes[attribute].name.to_string(),
            vendor: census.models[model].vendor.into(),
            gpu_model: census.models[model].name.to_string(),
            node_days: usage.node_days(start, now),
            gpu_hours,
            rate: rate_per_thousand(counts.episodes, gpu_hours),
            rollout: rollout
                .map(|time| RolloutPoint { time: Some(time), nodes: usage.at(time).nodes.into() })
                .collect(),
            ..counts
        }
    }

    fn judged(
        &self,
        row: DriverStats,
        group: &Group,
        standing: &Standing,
        (start, since): (Time, Time),
    ) -> DriverStats {
        let Record { episodes, census, now, .. } = self.record;
        let (value, about) = (group.value, &census.values[group.value]);
        let rivals = census.groups_by(group.model, about.attribute).map(|it| &census.groups[it]);
        let is_alone =
            rivals.filter(|it| it.value != value).all(|it| it.installed == 0 && it.usage.node_days(start, now) == 0.0);
        let on_model = episodes.since(Topic::All, since).filter(|(_, episode)| episode.model == group.model);
        let chances = on_model.filter_map(|(_, episode)| episode.evidence(value)).map(|share| share.chance());
        let summary = standing.summary.clone();
        let (verdict, summary) = match standing.outcome {
            Outcome::Charged => (DriverVerdict::Worse, summary),
            Outcome::StandsOut => (DriverVerdict::TooLittleData, summary),
            _ if is_alone => (
                DriverVerdict::TooLittleData,
                "There is no other version on this GPU model to compare with.".to_owned(),
            ),
            Outcome::TooFewFaults => (DriverVerdict::TooLittleData, summary),
            Outcome::RuledOut if chances.map(|chance| chance * (1.0 - chance)).sum::<f64>() < LEAST_INFORMATION => (
                DriverVerdict::TooLittleData,
                format!("{summary} But on this GPU model even 5 times the rate could hide."),
            ),
            Outcome::RuledOut => (DriverVerdict::NoEvidence, summary),
        };
        let mut cells = Vec::from_iter(self.cells.of(value).filter(|(_, it)| it.evidence.value() >= SHOWN_EVIDENCE));
        cells.sort_by(|(_, a), (_, b)| b.evidence.value().total_cmp(&a.evidence.value()));
        let mut shown = BTreeSet::new();
        cells.retain(|(topic, _)| shown.insert(topic.kind()));
        let evidence = cells.into_iter().map(|(topic, cell)| KindEvidence {
            kind: topic.kind().unwrap_or_default().into(),
            trail: Some(cell.trail(start, threshold(value, census))),
        });
        DriverStats {
            value: about.text.to_string(),
            driver_version: if about.attribute == DRIVERS { about.text.to_string() } else { String::new() },
            nodes: group.installed.into(),
            verdict: verdict.into(),
            summary,
            ratio: standing.ratio.clone(),
            evidence: evidence.collect(),
            ..row
        }
    }
}

/// A count per 1,000 GPU-hours, with its exact (Garwood) 95% interval.
pub fn rate_per_thousand(count: u64, gpu_hours: f64) -> Option<Estimate> {
    let exposure = Some(gpu_hours / 1000.0).filter(|&exposure| exposure > 0.0)?;
    let quantile = |shape: u64, chance| Gamma::new(shape as f64, 1.0).map_or(0.0, |gamma| gamma.inverse_cdf(chance));
    Some(Estimate {
        value: count as f64 / exposure,
        low: quantile(count, 0.025) / exposure,
        high: quantile(count + 1, 0.975) / exposure,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_match_the_tables_of_poisson_limits() {
        for (count, low, high) in [(0, 0.0, 3.689), (1, 0.0253, 5.572), (10, 4.795, 18.39), (1000, 938.97, 1063.95)] {
            let rate = rate_per_thousand(count, 1000.0).unwrap();
            assert!((rate.low - low).abs() < 0.01 && (rate.high - high).abs() < 0.01, "{count}: {rate:?}");
        }
    }
}
