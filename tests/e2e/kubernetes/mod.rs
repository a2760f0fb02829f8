//! The chart and the controller on a real API server, and the image in podman. No kubelet runs, so the tests write
//! what one would.

mod chart;
mod cluster;
mod controller;
mod image;

use std::process::Command;

use serde_json::Value;

use crate::{packaging::in_repository, support::stdout};

const CHART: &str = "deploy/helm/faultline";

/// The chart's objects under these values, each as `--set` takes it.
fn rendered(values: &[&str]) -> Vec<Value> {
    let mut helm = Command::new("helm");
    helm.args(["template", "faultline", "--namespace=faultline", "--kube-version=1.33.0"]).arg(in_repository(CHART));
    let yaml = stdout(helm.args(values.iter().map(|value| format!("--set={value}"))));
    serde_saphyr::from_multiple(&yaml).unwrap()
}

#[track_caller]
fn object<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).expect(name)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}
