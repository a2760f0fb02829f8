//! Short histories, written in hours from their start.

use std::{ops::Range, time::Duration};

use faultline_correlate::history::{Backtest, History};
use faultline_proto::{
    Alert, AlertStatus, CompareDriversRequest, CompareDriversResponse, DriverStats, ListDriversRequest, Time,
};
use serde_json::{Value, json};

pub const OLD: &str = "570.86.15";
pub const NEW: &str = "580.65.06";
pub const DAY: f64 = 24.0;
pub const MINUTE: f64 = 1.0 / 60.0;
pub const SECOND: f64 = 1.0 / 3600.0;

pub fn at(hour: f64) -> Time {
    Time::from_seconds(1_767_225_600) + Duration::from_millis((hour * 3_600_000.0).round() as u64)
}

#[derive(Clone, Default)]
pub struct Story {
    lines: Vec<Value>,
    pub tested_labels: Vec<String>,
}

impl Story {
    /// H100 nodes from hour 0, of which the first `new` run the new driver.
    pub fn fleet(nodes: usize, new: usize) -> Self {
        let mut story = Self::default();
        story.install(0.0, 0..new, NEW).install(0.0, new..nodes, OLD);
        story
    }

    /// A line of any type. `keys` add to it, or replace.
    pub fn line(&mut self, sort: &str, hour: f64, node: usize, keys: Value) -> &mut Self {
        let mut line = json!({"type": sort, "time": at(hour), "node": format!("n{node}")});
        if sort == "node" {
            // Neighbouring numbers are in different racks.
            let rack = format!("r{}", node % 10);
            let usual = json!({"vendor": "nvidia", "gpu_model": "H100", "gpu_count": 8, "driver_version": OLD, "labels": {"rack": rack}});
            line.as_object_mut().unwrap().extend(usual.as_object().unwrap().clone());
        }
        line.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        self.lines.push(line);
        self
    }

    pub fn lines(&mut self, sort: &str, hour: f64, nodes: Range<usize>, keys: Value) -> &mut Self {
        nodes.fold(self, |story, node| story.line(sort, hour, node, keys.clone()))
    }

    pub fn install(&mut self, hour: f64, nodes: Range<usize>, driver: &str) -> &mut Self {
        self.lines("node", hour, nodes, json!({"driver_version": driver}))
    }

    /// One fault on each node in turn, `apart` hours apart.
    pub fn faults(&mut self, first: f64, apart: f64, nodes: impl IntoIterator<Item = usize>, kind: &str) -> &mut Self {
        self.faults_with(first, apart, nodes, |_| json!({"kind": kind}))
    }

    pub fn faults_with(
        &mut self,
        first: f64,
        apart: f64,
        nodes: impl IntoIterator<Item = usize>,
        keys: impl Fn(usize) -> Value,
    ) -> &mut Self {
        for (index, node) in nodes.into_iter().enumerate() {
            self.line("fault", first + apart * index as f64, node, keys(index));
        }
        self
    }

    pub fn run(&self, until: f64) -> Backtest {
        let text: String = self.lines.iter().map(|line| format!("{line}\n")).collect();
        let mut history = History::default();
        history.read(text.as_bytes()).unwrap();
        history.tested_labels = self.tested_labels.clone();
        history.backtest(Some(at(until)))
    }

    /// The rows of `drivers --by`.
    pub fn list(&self, by: &str, until: f64) -> Vec<DriverStats> {
        let request = ListDriversRequest { since: Some(at(0.0)), by: by.to_owned() };
        self.run(until).engine.versions(at(until)).list(&request).unwrap().drivers
    }

    pub fn compare(&self, by: &str, versions: [&str; 2], ratio: f64, until: f64) -> CompareDriversResponse {
        self.run(until).engine.versions(at(until)).compare(&gate(by, versions, ratio)).unwrap()
    }

    /// The changes of the alerts whose names start so.
    pub fn changes(&self, until: f64, name: &str) -> Vec<Alert> {
        let changes = self.run(until).changes;
        changes.iter().filter(|alert| alert.name.starts_with(name)).map(|alert| Alert::clone(alert)).collect()
    }

    pub fn fired(&self, until: f64, name: &str) -> Vec<Alert> {
        self.changes(until, name).into_iter().filter(|alert| alert.status() == AlertStatus::Firing).collect()
    }
}

pub fn gate(by: &str, versions: [&str; 2], ratio: f64) -> CompareDriversRequest {
    let [baseline, candidate] = versions.map(str::to_owned);
    CompareDriversRequest { by: by.to_owned(), baseline, candidate, ratio: Some(ratio), ..Default::default() }
}

pub fn job_fault(user: &str, name: &str) -> Value {
    json!({"kind": "illegal_address", "job": {"id": "1", "user": user, "workload": format!("{user}/{name}")}})
}

#[track_caller]
pub fn only(mut alerts: Vec<Alert>) -> Alert {
    assert_eq!(alerts.len(), 1, "{alerts:#?}");
    alerts.remove(0)
}
