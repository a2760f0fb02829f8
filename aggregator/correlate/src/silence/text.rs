//! What a `NodeSilent` says.

use faultline_proto::{
    Alert, Severity,
    text::{counted, shortened},
};

use super::{Trouble, Wave};
use crate::{
    alerts::{name_nodes, new_alert},
    fleet::{Fleet, Node},
    words::{listed, listed_with_counts, ranked, short},
};

const REASON_BYTES: usize = 300;
/// Starts each sentence that gives a source's reason.
const ON: &str = "On ";

pub fn labelled(trouble: &Trouble, wave: &Wave) -> Alert {
    let (reason, source) = match trouble {
        Trouble::NoHeartbeat => ("no_heartbeat", ""),
        Trouble::SourceFailed(source) => ("source_failed", &**source),
    };
    let since = faultline_proto::Time::from_seconds(wave.started.seconds()).to_string();
    new_alert("NodeSilent", Severity::Warning, &[("reason", reason), ("source", source), ("since", &since)])
}

pub fn alert(trouble: &Trouble, wave: &Wave, fleet: &Fleet) -> Alert {
    let mut nodes: Vec<&Node> = wave.troubled.iter().map(|&id| &fleet.nodes()[id]).collect();
    nodes.sort_by_key(|node| &node.name);
    let mut alert = about(&nodes, trouble, wave, fleet);
    if let back @ 1.. = wave.members.len().saturating_sub(nodes.len()) {
        alert.evidence.insert(0, format!("It is over for {} that it also hit.", counted(back, "node")));
    }
    alert
}

/// The whole outage, once it is over. The nodes no longer say why a source failed, so that comes from `open`.
pub fn in_hindsight(trouble: &Trouble, wave: &Wave, fleet: &Fleet, open: &Alert) -> Alert {
    let nodes: Vec<&Node> = wave.members.iter().filter_map(|name| fleet.node(name)).collect();
    let mut alert = about(&nodes, trouble, wave, fleet);
    if let Trouble::SourceFailed(_) = trouble {
        alert.evidence.retain(|sentence| !sentence.starts_with(ON));
        alert.evidence.extend(open.evidence.iter().filter(|sentence| sentence.starts_with(ON)).cloned());
        (alert.job_evidence, alert.advice) = (open.job_evidence.clone(), open.advice.clone());
    }
    alert
}

fn about(nodes: &[&Node], trouble: &Trouble, wave: &Wave, fleet: &Fleet) -> Alert {
    let fleet_size =
        fleet.nodes().iter().filter(|node| !node.gone).count() + nodes.iter().filter(|node| node.gone).count();
    let who = match nodes {
        [only] => only.name.to_string(),
        _ => format!("{} of {}", nodes.len(), counted(fleet_size, "node")),
    };
    let states = || nodes.iter().filter_map(|node| node.state.as_deref());

    let mut alert = labelled(trouble, wave);
    name_nodes(&mut alert, nodes.iter().map(|node| &*node.name));
    if nodes.len() > 1 {
        alert.evidence.push(format!("Nodes: {}.", listed(nodes.iter().map(|node| &node.name), 10)));
    }
    let versions = states().map(|state| state.driver_version.as_str()).filter(|version| !version.is_empty());
    for (title, names) in [("Racks", ranked(states().filter_map(|state| state.rack()))), ("Drivers", ranked(versions))]
    {
        if !names.is_empty() {
            alert.evidence.push(format!("{title}: {}.", listed_with_counts(&names, 5)));
        }
    }
    match trouble {
        Trouble::NoHeartbeat => {
            alert.summary = format!("{who} stopped reporting.");
            alert.advice = if nodes.len() > 2 && 2 * nodes.len() > fleet_size {
                "Most of the fleet went quiet at once, so check the network to the aggregator, and its certificates. \
                 Agents that are running keep their faults until they can send them."
            } else {
                "Check that the node is up, and `systemctl status faultline-agent` on it. \
                 Use `faultline maintenance` for planned work, and `faultline retire` for a node that is gone."
            }
            .to_owned();
        }
        Trouble::SourceFailed(name) => {
            let failed = || states().flat_map(|state| state.failed_sources()).filter(|source| source.name == *name);
            let sentence = |text: &str| shortened(text, REASON_BYTES).trim_end_matches('.').to_owned();
            alert.summary = format!("The {} source stopped working on {who}, so faults can go unseen.", short(name));
            let reasons = ranked(failed().map(|source| source.reason.as_str()).filter(|reason| !reason.is_empty()));
            let reasons = reasons.into_iter().take(3);
            let is_private = faultline_model::source::has_private_reasons(name);
            let evidence = if is_private { &mut alert.job_evidence } else { &mut alert.evidence };
            evidence.extend(
                reasons.map(|(reason, count)| format!("{ON}{}: {}.", counted(count, "node"), sentence(reason))),
            );
            alert.advice = "Run `faultline doctor` on the node.".to_owned();
            if let Some((remedy, _)) = ranked(failed().map(|it| &it.remedy).filter(|remedy| !remedy.is_empty())).first()
            {
                alert.advice += &format!(" The agent suggests: {}.", sentence(remedy));
            }
        }
    }
    alert.evidence.push("This says nothing about the GPUs' health.".to_owned());
    alert
}
