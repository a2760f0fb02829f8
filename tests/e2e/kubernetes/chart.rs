//! What the chart installs.

use std::fs;

use super::{cluster::Cluster, items, object, rendered, text};
use crate::{
    packaging::code_blocks,
    support::{Server, faultline, stdout},
};

const ACCOUNT: &str = "--as=system:serviceaccount:faultline:faultline-kube";

#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl and helm"]
fn the_chart_installs_keeps_its_secrets_and_grants_only_what_its_values_ask() {
    let cluster = Cluster::start();
    let may = |what: &str| {
        let arguments = Vec::from_iter(["auth", "can-i", ACCOUNT].into_iter().chain(what.split(' ')));
        cluster.try_kubectl(&arguments).status.success()
    };
    let secrets = || {
        ["agent/token", "agent/ca.pem", "aggregator/key.pem", "aggregator/tokens.toml"].map(|name| {
            let (secret, key) = name.split_once('/').unwrap();
            fs::read_to_string(cluster.mount_secret(secret).join(key)).unwrap()
        })
    };

    let [install, upgrade] = code_blocks("docs/kubernetes.md", "sh").try_into().unwrap();
    cluster.run(&install);
    let first = secrets();
    let workloads = cluster.kubectl(&["get", "daemonsets,statefulsets,deployments", "-oname"]);
    let expected =
        "daemonset.apps/faultline-agent statefulset.apps/faultline-aggregator deployment.apps/faultline-kube";
    assert!(workloads.split_whitespace().eq(expected.split(' ')), "{workloads}");
    assert!(may("patch nodes --subresource=status") && may("watch pods -A"));
    for what in ["patch nodes", "delete pods", "get secrets", "create pods --subresource=eviction"] {
        assert!(!may(what), "{what}");
    }

    cluster.run(&upgrade);
    assert!(may("patch nodes"));

    let outside = "aggregator.clickhouse.url=https://db.example:8443";
    cluster.install(&["kube.action=cordon", outside, "aggregator.replicas=2", "agent.nvidia.enabled=false"]);
    assert!(may("patch nodes") && !may("delete nodes"));
    assert_eq!(cluster.kubectl(&["get", "statefulsets", "-oname"]), "");
    assert_eq!(secrets(), first);

    cluster.install(&["kube.action=cordon", "kube.dryRun=true"]);
    assert!(!may("patch nodes") && !may("create events"));
}

#[test]
#[ignore = "needs helm"]
fn the_daemons_take_the_charts_settings_and_only_the_probe_is_privileged() {
    let objects =
        rendered(&["agent.slurmInPods=true", "agent.hostConfig=expected_gpus = 8", "serviceMonitor.enabled=true"]);
    let file = tempfile::NamedTempFile::new().unwrap();
    for (daemon, command) in [("agent", &["agent"][..]), ("aggregator", &["serve", "--engine", Server::engine()])] {
        let data = &object(&objects, "ConfigMap", &format!("faultline-{daemon}"))["data"];
        fs::write(&file, text(&data[format!("{daemon}.toml")])).unwrap();
        stdout(faultline().args(command).args(["--check-config", "--config"]).arg(file.path()));
    }
    let containers = objects.iter().flat_map(|it| items(&it["spec"]["template"]["spec"]["containers"]));
    let privileged = containers.filter(|it| it["securityContext"]["capabilities"]["drop"][0] != "ALL");
    assert_eq!(Vec::from_iter(privileged.map(|it| text(&it["name"]))), ["nvml"]);
    assert!(objects.iter().any(|it| it["kind"] == "ServiceMonitor"));
}
