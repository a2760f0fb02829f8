//! `faultline credentials`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use faultline_aggregator::access::{
    Right,
    issue::{self, Folder, Holder},
};
use faultline_proto::{Time, text::counted};

use crate::{
    output::{self, Cell, Column, FormatArgs, Listing},
    parse::{self, Hosts},
};

const RELOAD: &str = "Copy aggregator/* to /etc/faultline/aggregator/ and reload the aggregator.";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  faultline credentials init --host head.example --node 'gpu[001-064]'")]
pub struct Args {
    /// The folder that holds the authority and all that it has issued
    #[arg(long, global = true, env = "FAULTLINE_CREDENTIALS_DIR", default_value = "faultline-credentials")]
    dir: PathBuf,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Args)]
struct Life {
    /// How long what is issued stays valid
    #[arg(long, value_name = "DURATION", default_value = "730d", value_parser = parse::duration)]
    valid_for: Duration,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make an authority, certificates for the aggregator and the nodes, and the first tokens
    #[command(after_help = "Example:\n  faultline credentials init --host head.example --node 'gpu[001-064]'")]
    Init {
        /// A name or IP address at which clients will reach the aggregator; repeat it for more
        #[arg(long = "host", value_name = "HOST", required = true)]
        hosts: Vec<String>,
        /// Nodes to give certificates, as their agents name them. With none, all agents share one token
        #[arg(long = "node", value_name = "NODES", value_parser = parse::hosts)]
        nodes: Vec<Hosts>,
        #[command(flatten)]
        life: Life,
    },
    /// Make or renew nodes' certificates
    #[command(after_help = "Example:\n  faultline credentials node 'gpu[065-128]'")]
    Node {
        /// Names or ranges
        #[arg(required = true, value_parser = parse::hosts)]
        nodes: Vec<Hosts>,
        #[command(flatten)]
        life: Life,
    },
    /// Renew the aggregator's certificate
    #[command(after_help = "Example:\n  faultline credentials aggregator --host head.example --host 192.0.2.10")]
    Aggregator {
        /// A name or IP address at which clients reach it [default: those of its last certificate]
        #[arg(long = "host", value_name = "HOST")]
        hosts: Vec<String>,
        #[command(flatten)]
        life: Life,
    },
    /// Make or renew a bearer token
    #[command(after_help = "Example:\n  faultline credentials token prometheus --rights health")]
    Token {
        /// Who or what will hold it
        name: String,
        /// Any of ingest, health, read and administer, with commas. Only read implies another, health
        #[arg(long, required = true, value_delimiter = ',')]
        rights: Vec<Right>,
        /// The only node that it may report as
        #[arg(long)]
        node: Option<String>,
        #[command(flatten)]
        life: Life,
    },
    /// Revoke nodes' certificates, or tokens
    #[command(after_help = "Example:\n  faultline credentials revoke --token prometheus --superseded")]
    #[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
    Revoke {
        /// Names or ranges
        #[arg(long = "node", value_name = "NODES", group = "what", value_parser = parse::hosts)]
        nodes: Vec<Hosts>,
        /// A token's name
        #[arg(long = "token", value_name = "NAME", group = "what")]
        tokens: Vec<String>,
        /// Keep the newest of each, and revoke those that it replaced
        #[arg(long)]
        superseded: bool,
    },
    /// List what has been issued, and when it expires
    #[command(after_help = "Example:\n  faultline credentials list --json")]
    List {
        #[command(flatten)]
        format: FormatArgs,
    },
}

pub fn run(Args { dir, action }: Args) -> anyhow::Result<ExitCode> {
    match action {
        Action::Init { hosts, nodes, life } => init(&dir, &hosts, &Hosts::merge(&nodes), life.valid_for)?,
        Action::Node { nodes, life } => {
            let nodes = Hosts::merge(&nodes);
            Folder::open(&dir)?.issue_nodes(&nodes, life.valid_for)?;
            output::line(format!("Made {} in {}.", counted(nodes.len(), "certificate"), dir.join("nodes").display()))?;
            output::line("Copy nodes/NODE/* to /etc/faultline/agent/ on each node. The aggregator needs no change.")?;
        }
        Action::Aggregator { hosts, life } => {
            Folder::open(&dir)?.issue_aggregator(&hosts, life.valid_for)?;
            output::line(format!("Made a certificate in {}.", dir.join("aggregator").display()))?;
            output::line(RELOAD)?;
        }
        Action::Token { name, rights, node, life } => {
            let path = Folder::open(&dir)?.issue_token(&name, &rights, node.as_deref(), life.valid_for)?;
            output::line(format!("Made the token {}.", path.display()))?;
            output::line(RELOAD)?;
        }
        Action::Revoke { nodes, tokens, superseded } => {
            let count = Folder::open(&dir)?.revoke(&Hosts::merge(&nodes), &tokens, superseded)?;
            output::line(format!("Revoked {} in {}.", counted(count, "credential"), dir.display()))?;
            output::line(RELOAD)?;
        }
        Action::List { format } => list(&Folder::open(&dir)?, &format)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn init(dir: &Path, hosts: &[String], nodes: &[String], life: Duration) -> anyhow::Result<()> {
    // A half-made folder would be in the way of the corrected command.
    nodes.iter().try_for_each(|node| issue::check_name(node))?;
    let mut folder = Folder::create(dir, hosts, life)?;
    folder.issue_token("admin", &[Right::Read, Right::Administer], None, life)?;
    folder.issue_token("viewer", &[Right::Read], None, life)?;
    let for_agents = if nodes.is_empty() {
        folder.issue_token("agents", &[Right::Ingest], None, life)?;
        ("tokens/agents", "with ca.pem, goes to /etc/faultline/agent/ on every node".to_owned())
    } else {
        folder.issue_nodes(nodes, life)?;
        ("nodes/NODE/*", format!("goes to /etc/faultline/agent/ on that node ({})", counted(nodes.len(), "node")))
    };
    output::line(format!("Made credentials in {}:", dir.display()))?;
    for (path, purpose) in [
        ("aggregator/*", "goes to /etc/faultline/aggregator/ on the aggregator"),
        (for_agents.0, &for_agents.1),
        ("tokens/admin", "reads and administers"),
        ("tokens/viewer", "reads; it is also the dashboard's password"),
        ("ca.pem", "lets commands and browsers check the aggregator"),
        ("authority/", "signs certificates; keep it off the nodes"),
    ] {
        output::line(format!("  {path:<15}{purpose}"))?;
    }
    let host = if hosts[0].contains(':') { format!("[{}]", hosts[0]) } else { hosts[0].clone() };
    let dir = std::path::absolute(dir)?;
    output::blank()?;
    output::line("To query the aggregator once it runs:")?;
    output::line(format!("  export FAULTLINE_SERVER=https://{host}:7440"))?;
    for (variable, file) in [("FAULTLINE_CA_FILE", "ca.pem"), ("FAULTLINE_TOKEN_FILE", "tokens/admin")] {
        let path = dir.join(file).to_string_lossy().replace('\'', r"'\''");
        output::line(format!("  export {variable}='{path}'"))?;
    }
    Ok(())
}

fn list(folder: &Folder, format: &FormatArgs) -> anyhow::Result<()> {
    let mut listing = Listing::new(format.format(), ["kind", "name", "rights", "expires", "state"].map(Column::new))?;
    for issued in folder.issued() {
        let kind = match issued.kind {
            Holder::Authority => "authority",
            Holder::Aggregator => "aggregator",
            Holder::Node => "node",
            Holder::Token => "token",
        };
        let state = match (issued.revoked, issued.expires) {
            (Some(_), _) => "revoked",
            (_, Some(expires)) if expires <= Time::now() => "expired",
            _ => "valid",
        };
        let rights = issued.rights.iter().map(Right::to_string).collect::<Vec<_>>().join(",");
        listing.push(
            &issued,
            [kind.into(), (&issued.name).into(), rights.into(), Cell::time(issued.expires), state.into()],
        )?;
    }
    Ok(listing.finish("Nothing has been issued.")?)
}
