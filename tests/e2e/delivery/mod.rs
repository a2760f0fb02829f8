//! The agent as a process: what it delivers, and what it does when its surroundings fail.

mod chaos;
mod daemon;
mod journal;
mod system;

use serde_json::Value;

use crate::support::{Server, eventually};

/// Numbers have one length, so that a line cut short never holds another's.
const FIRST: u64 = 1_000_000;

/// A line that is a fault of its own for each number, which becomes its pid.
fn line(number: u64) -> String {
    format!("NVRM: Xid (PCI:0000:3b:00): 31, pid={number}, name=python, Ch 00000008, intr 00000000. MMU Fault")
}

/// A node's faults in the order of their numbers, once the one with this number is among them.
#[track_caller]
fn faults_up_to(server: &Server, reporter: &str, number: u64) -> Vec<Value> {
    eventually(&format!("fault {number} from {reporter}"), || {
        let mut faults = server.json(&["faults", "--since", "30d", "--limit", "1000"]);
        faults.retain(|fault| fault["reporter"] == reporter);
        faults.sort_by_key(|fault| fault["pid"].as_u64());
        faults.iter().any(|fault| fault["pid"] == number).then_some(faults)
    })
}

fn numbers(faults: &[Value]) -> Vec<u64> {
    faults.iter().map(|fault| fault["pid"].as_u64().unwrap()).collect()
}

/// A node's line in `nodes`, once it meets a condition.
#[track_caller]
fn node_when(server: &Server, name: &str, condition: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("a state of {name}"), || {
        server.json(&["nodes"]).into_iter().find(|node| node["node"] == name && condition(node))
    })
}

fn has_failed(node: &Value, source: &str) -> bool {
    node["sources"]
        .as_array()
        .is_some_and(|all| all.iter().any(|one| one["name"] == source && one["state"] == "failed"))
}
