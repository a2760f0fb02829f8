//! The rights, and which of them each call and page needs. Whatever is not listed needs the most that it could.

use std::{fmt, str::FromStr};

use axum::http::Method;

/// What a credential allows. `Read` includes `Health`, and no other right implies another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Right {
    Ingest,
    /// Fleet health, alerts and statistics, with nothing of any job or user.
    Health,
    Read,
    Administer,
    /// What `faultline kube` does, and no more.
    Cluster,
}

impl Right {
    pub(super) const ALL: [Self; 5] = [Self::Ingest, Self::Health, Self::Read, Self::Administer, Self::Cluster];

    pub(super) fn includes(self, other: Self) -> bool {
        self == other || (self, other) == (Self::Read, Self::Health)
    }
}

impl fmt::Display for Right {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Ingest => "ingest",
            Self::Health => "health",
            Self::Read => "read",
            Self::Administer => "administer",
            Self::Cluster => "cluster",
        })
    }
}

impl FromStr for Right {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::ALL
            .into_iter()
            .find(|right| right.to_string() == name)
            .ok_or("expected ingest, health, read, administer or cluster")
    }
}

/// The queries that `Health` may make. [`super::redact`] decides what is left of their answers.
const HEALTH_QUERIES: [&str; 11] = [
    "CompareDrivers",
    "CountFaults",
    "GetAlert",
    "GetGpu",
    "GetNode",
    "GetReport",
    "ListAlerts",
    "ListDeliveries",
    "ListDrivers",
    "ListGpuMetrics",
    "ListNodes",
];

/// The calls that `Cluster` may make, each with the other right that allows it.
const CLUSTER_CALLS: [(&str, Right); 6] = [
    ("/faultline.v1.AdminService/LabelNodes", Right::Administer),
    ("/faultline.v1.AdminService/RecordEndings", Right::Administer),
    ("/faultline.v1.AdminService/RetireNodes", Right::Administer),
    ("/faultline.v1.QueryService/GetJob", Right::Read),
    ("/faultline.v1.QueryService/ListEndings", Right::Read),
    ("/faultline.v1.QueryService/ListFitness", Right::Read),
];

/// The parts of the dashboard that `Health` may open. Each query that a page makes is checked again.
const HEALTH_SECTIONS: [&str; 9] =
    ["", "alerts", "drivers", "gpus", "icon.svg", "nodes", "report", "search", "style.css"];

/// What a request needs of its sender.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Requirement {
    Nothing,
    AnyCredential,
    Right(Right),
    RightOrCluster(Right),
    /// A right where credentials are set up, and nothing where they are not.
    RightIfSetUp(Right),
}

impl Requirement {
    pub fn of_call(path: &str) -> Self {
        if let Some(&(_, right)) = CLUSTER_CALLS.iter().find(|(call, _)| *call == path) {
            return Self::RightOrCluster(right);
        }
        match path.strip_prefix('/').and_then(|path| path.split_once('/')).unwrap_or_default() {
            // Load balancers and kubelets hold no credential, and learn only whether the aggregator is up.
            ("grpc.health.v1.Health", "Check") => Self::Nothing,
            (
                "grpc.health.v1.Health"
                | "grpc.reflection.v1.ServerReflection"
                | "grpc.reflection.v1alpha.ServerReflection",
                _,
            ) => Self::AnyCredential,
            ("faultline.v1.IngestService", _) => Self::Right(Right::Ingest),
            ("faultline.v1.QueryService", query) if HEALTH_QUERIES.contains(&query) => Self::Right(Right::Health),
            ("faultline.v1.QueryService", _) => Self::Right(Right::Read),
            _ => Self::Right(Right::Administer),
        }
    }

    pub fn of_page(method: &Method, path: &str) -> Self {
        match path {
            _ if !method.is_safe() => Self::Right(Right::Administer),
            "/healthz" => Self::Nothing,
            "/metrics" => Self::RightIfSetUp(Right::Health),
            _ if path.split('/').nth(1).is_some_and(|section| HEALTH_SECTIONS.contains(&section)) => {
                Self::Right(Right::Health)
            }
            _ => Self::Right(Right::Read),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_listed_is_closed() {
        for path in ["/faultline.v2.New/Call", "//faultline.v1.QueryService/ListFaults", "/healthz", "*", ""] {
            assert_eq!(Requirement::of_call(path), Requirement::Right(Right::Administer), "{path}");
        }
        assert_eq!(Requirement::of_call("/faultline.v1.QueryService/New"), Requirement::Right(Right::Read));
        for path in ["/new", "/healthz/../metrics", "/grpc.health.v1.Health/Check", "*"] {
            assert_eq!(Requirement::of_page(&Method::GET, path), Requirement::Right(Right::Read), "{path}");
        }
        assert_eq!(Requirement::of_page(&Method::POST, "/nodes/n1"), Requirement::Right(Right::Administer));
    }
}
