//! `faultline nodes`.

mod details;
mod list;

use std::process::ExitCode;

use faultline_proto::{GpuHealth, GpuSample, ListNodesRequest, Node, NodeState, NodeStatus, Time, client::Connection};

use crate::{
    client::ServerArgs,
    output::{self, Cell, Format, FormatArgs, Tone},
    parse::{self, Hosts, one_of},
};

const EXAMPLES: &str = "\
Examples:
  faultline nodes
  faultline nodes gpu07
  faultline nodes 'gpu[01-16]' --json
  faultline nodes --status needs_action,silent --label rack=r12 --names";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Names, or ranges such as node[01-16]. One name shows that node in full
    #[arg(value_parser = parse::hosts)]
    nodes: Vec<Hosts>,
    /// The same as NODES, as `faults` spells it
    #[arg(long, value_parser = parse::hosts, hide = true)]
    node: Vec<Hosts>,
    /// Only nodes with these statuses. Retired nodes are listed only when asked for
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = one_of(NodeStatus::ALL, NodeStatus::name))]
    status: Vec<NodeStatus>,
    /// Only nodes that run these driver versions
    #[arg(long, value_name = "VERSION", value_delimiter = ',')]
    driver: Vec<String>,
    /// Only nodes with all of these labels
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse::label)]
    label: Vec<(String, String)>,
    /// Print only the names, as one Slurm host range
    #[arg(long, conflicts_with_all = ["json", "csv"])]
    names: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    server: ServerArgs,
}

/// A node as one flat record.
#[derive(serde::Serialize)]
struct Record {
    status: NodeStatus,
    #[serde(skip_serializing_if = "String::is_empty")]
    reason: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    silent: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    storage_outages: Vec<String>,
    #[serde(flatten)]
    state: NodeState,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    needs: Vec<GpuHealth>,
    #[serde(skip_serializing_if = "Option::is_none")]
    maintenance_until: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    recent_faults: Option<u64>,
    /// Each GPU's latest reading, when one node is asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    readings: Vec<GpuSample>,
}

impl From<Node> for Record {
    fn from(node: Node) -> Self {
        let (status, Node { state, needs, maintenance_until, recent_faults, reason, silent, storage_outages, .. }) =
            (node.status(), node);
        Self {
            status,
            reason,
            silent,
            storage_outages,
            state: state.unwrap_or_default(),
            needs,
            maintenance_until,
            recent_faults,
            readings: Vec::new(),
        }
    }
}

impl Record {
    fn status_cell(&self) -> Cell {
        Cell::from(self.status).tone(match self.status {
            NodeStatus::Healthy => Tone::Good,
            NodeStatus::NeedsAction => Tone::Bad,
            NodeStatus::Blind | NodeStatus::Silent | NodeStatus::Unknown => Tone::Warning,
            NodeStatus::Maintenance | NodeStatus::Retired | NodeStatus::Imported | NodeStatus::Unspecified => {
                Tone::Faint
            }
        })
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let format = args.format.format();
    let names = Hosts::merge(&[&args.nodes[..], &args.node].concat());
    args.server.call(async |connection| {
        let mut records = args.fetch(&connection, &names).await?;
        match (&mut records[..], &names[..]) {
            (records, _) if args.names => output::line(parse::fold_hosts(records.iter().map(|it| &it.state.node)))?,
            ([record], [_]) if format != Format::Csv => details::show(&connection, record, format).await?,
            (records, _) => list::print(records, format, args.when_empty(&names))?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

impl Args {
    async fn fetch(&self, connection: &Connection, names: &[String]) -> anyhow::Result<Vec<Record>> {
        let omit_gpus = names.len() != 1 && self.format.format() != Format::Json;
        let mut request = ListNodesRequest {
            nodes: names.to_vec(),
            include_retired: !names.is_empty() || self.status.contains(&NodeStatus::Retired),
            omit_gpus,
            page_size: 10_000,
            page_token: String::new(),
        };
        let mut records = Vec::new();
        loop {
            let page = connection.query().list_nodes(request.clone()).await?.into_inner();
            records.extend(page.nodes.into_iter().filter(|node| self.selects(node)).map(Record::from));
            if page.next_page_token.is_empty() {
                return Ok(records);
            }
            request.page_token = page.next_page_token;
        }
    }

    fn selects(&self, node: &Node) -> bool {
        let Some(state) = &node.state else { return false };
        (self.status.is_empty() || self.status.iter().any(|&status| node.has_status(status)))
            && (self.driver.is_empty() || self.driver.contains(&state.driver_version))
            && self.label.iter().all(|(key, value)| state.labels.get(key) == Some(value))
    }

    fn when_empty(&self, names: &[String]) -> &'static str {
        if names.is_empty() && self.status.is_empty() && self.driver.is_empty() && self.label.is_empty() {
            "No node has reported yet. Start `faultline agent --server URL` on each one."
        } else {
            "No nodes match."
        }
    }
}
