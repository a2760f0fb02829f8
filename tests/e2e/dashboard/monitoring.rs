//! The SQL views, the Grafana dashboard that reads them, and the metrics that the Prometheus rules read.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Write,
    process::Command,
};

use faultline_proto::{Fault, Kind, ReportRequest, Time};
use serde_json::Value;

use super::story;
use crate::{
    devices::host::{Host, NO_SERVER},
    packaging::in_repository,
    support::{Agent, Server, Webhook, append, eventually, fault, faultline, get, stdout},
};

const QUERYING: &str = include_str!("../../../docs/querying.md");

/// As Grafana and its ClickHouse plugin expand them.
fn expanded(sql: &str) -> String {
    let now = Time::now().seconds();
    sql.replace(
        "$__timeFilter(time)",
        &format!("time >= toDateTime({}) AND time <= toDateTime({now})", now - 7 * 86_400),
    )
    .replace("$__timeInterval(time)", "toStartOfInterval(toDateTime(time), INTERVAL 600 second)")
    .replace("${node:sqlstring}", "'n000'")
}

#[test]
fn the_views_are_as_documented_and_every_grafana_query_finds_data_in_them() {
    let server = story::told();
    let sql = |query: &str| server.sql(query).unwrap_or_else(|error| panic!("{query}: {error}"));
    eventually("the stored alerts", || {
        let views = ["v1_alerts WHERE severity = 'critical'", "v1_attempts", "v1_incidents"];
        views.iter().all(|view| sql(&format!("SELECT count() FROM {view}")) != "0\n").then_some(())
    });

    let dashboard: Value = serde_json::from_str(include_str!("../../../deploy/grafana/faultline.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().map(|panel| &panel["targets"][0]["rawSql"]);
    let example = QUERYING.split("```sql").nth(1).unwrap().split("```").next().unwrap();
    for query in panels
        .chain([&dashboard["templating"]["list"][1]["query"]])
        .map(|query| query.as_str().unwrap())
        .chain([example])
    {
        let rows = sql(&expanded(query));
        assert!(!["", "0\n", "\\N\n"].contains(&rows.as_str()), "{query} found nothing");
    }

    let mut page = "# SQL views\n\nGenerated from the store. Names and values are those of `--json`.\n".to_owned();
    for view in sql("SHOW TABLES LIKE 'v1_%'").lines() {
        let table = sql(&format!("SELECT * FROM {view} LIMIT 1 FORMAT TSVWithNames"));
        assert_eq!(table.lines().count(), 2, "{view} is empty");
        page += &format!("\n## `{view}`\n\n`{}`\n", table.lines().next().unwrap().replace('\t', "`, `"));
    }
    expect_test::expect_file![in_repository("docs/reference/views.md")].assert_eq(&page);

    // Revisions, out of order and repeated, the latest of which has another kind.
    let first = fault("revised", "n000", Kind::GpuHang);
    let second = Fault { revision: 2, kind: Kind::GpuReset.into(), ..first.clone() };
    for snapshot in [&second, &first, &second] {
        server
            .report(ReportRequest { node: "n000".into(), faults: vec![snapshot.clone()], ..Default::default() })
            .unwrap();
    }
    assert_eq!(sql("SELECT kind FROM v1_faults WHERE kind IN ('gpu_hang', 'gpu_reset')"), "gpu_reset\n");
    assert_eq!(sql("SELECT count() FROM v1_faults WHERE kind = 'gpu_hang'"), "0\n");

    assert_eq!(
        sql("SELECT failed_sources, losses['spool_full'] FROM v1_nodes WHERE node = 'n050'"),
        "['journal']\t3\n"
    );
    stdout(&mut server.command(&["retire", "n050"]));
    assert_eq!(sql("SELECT node FROM v1_nodes"), "n000\n");
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    words.filter(|word| word.starts_with("faultline_")).collect()
}

/// The aggregator's and an agent's, once each metric has a series.
fn metrics() -> [String; 2] {
    let webhook = Webhook::start();
    let server = Server::start(&["--webhook", &webhook.url]);
    let mut agent = Agent::start(&server.url, "n1", &["--metrics-listen", "127.0.0.1:0"]);
    // A loss has no series before it happens, and damaged state is one.
    agent.process.kill();
    fs::create_dir_all(agent.state_dir()).unwrap();
    fs::write(agent.state_dir().join("host.json"), "damaged").unwrap();
    agent.restart();
    let line = agent.process.wait_for_line("/metrics");
    let agent_url = line.split_whitespace().find(|word| word.starts_with("http")).unwrap();
    append(&agent.log("slurm-1.out"), "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n");
    eventually("the agent's fault", || server.json(&["faults"]).pop());
    story::tell(&server);
    // A need has none either.
    let mut host = Host::with_nvidia_gpus();
    host.nvml("0.field.230", "1");
    let arguments = host.agent_arguments(NO_SERVER);
    host.start_with(faultline().args(arguments).args(["--metrics-listen", "127.0.0.1:0"]));
    let line = host.agent.as_mut().unwrap().wait_for_line("/metrics");
    let needy_url = line.split_whitespace().find(|word| word.starts_with("http")).unwrap();
    let needy = eventually("a need", || Some(get(needy_url).1).filter(|it| it.contains("agent_needs{")));
    let needs = needy.split("# HELP ").find(|family| family.starts_with("faultline_agent_needs")).unwrap();

    let of_agent = format!("# HELP {needs}{}", get(agent_url).1);
    let of_server =
        eventually("the alerts' metric", || Some(server.get("/metrics").1).filter(|it| it.contains("alerts_firing{")));
    [of_server, of_agent]
}

fn reference(metrics: &str) -> String {
    let rows = metrics.split("# HELP ").skip(1).map(|family| {
        let mut lines = family.lines();
        let (name, help) = lines.next().unwrap().split_once(' ').unwrap();
        let kind = lines.next().unwrap().rsplit(' ').next().unwrap();
        let pairs = lines.filter_map(|line| line.split_once('{')).flat_map(|(_, labels)| labels.split(','));
        let labels =
            BTreeSet::from_iter(pairs.filter_map(|pair| Some(pair.split_once('=')?.0)).filter(|it| *it != "le"));
        let labels = Vec::from_iter(labels.iter().map(|label| format!("`{label}`"))).join(", ");
        let suffix = if kind == "counter" && !name.ends_with("_total") { "_total" } else { "" };
        format!("| `{name}{suffix}` | {kind} | {labels} | {help} |\n")
    });
    format!("| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n{}", String::from_iter(BTreeSet::from_iter(rows)))
}

#[test]
fn the_reference_of_metrics_is_current_and_the_rules_read_only_those() {
    let both = metrics();
    assert!(both.iter().all(|it| !it.contains("n000") && !it.contains("\"n1\"")), "a node is a label: {both:?}");
    let [of_server, of_agent] = both.each_ref().map(|metrics| reference(metrics));
    let opening = "Generated from both daemons' `/metrics`. No label holds a node, a job or a GPU.";
    let page = format!("# Metrics\n\n{opening}\n\n## The aggregator\n\n{of_server}\n## The agent\n\n{of_agent}");
    expect_test::expect_file![in_repository("docs/reference/metrics.md")].assert_eq(&page);
    for name in metric_names(include_str!("../../../deploy/prometheus/rules.yml")) {
        assert!(both.iter().any(|it| metric_names(it).contains(name)), "a rule reads {name}, which nothing exposes");
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_both_daemons_metrics() {
    for metrics in metrics() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(metrics.as_bytes()).unwrap();
        stdout(Command::new("promtool").args(["check", "metrics"]).stdin(File::open(file.path()).unwrap()));
    }
}
