//! docs/slurm.md, followed to the letter on four machines.

use std::process::Command;

use super::{code_blocks, machine::Machine};
use crate::support::{eventually, stdout};

const NODES: [&str; 3] = ["gpu001", "gpu002", "gpu003"];

/// Gives the machines what the guide takes for granted: a network, names, and ssh from the first to the others.
fn connect(head: &Machine, nodes: &[Machine]) {
    let hosts = "192.0.2.1 head.example\n192.0.2.11 gpu001\n192.0.2.12 gpu002\n192.0.2.13 gpu003";
    let key = head.run(&format!(
        "ip link add switch up type bridge && ip address add 192.0.2.1/24 dev switch
        echo '{hosts}' >>/etc/hosts
        ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519 && cat .ssh/id_ed25519.pub"
    ));
    for (index, (node, name)) in nodes.iter().zip(NODES).enumerate() {
        let ends = ["name", name, "netns", &head.pid, "type", "veth", "peer", "name", "eth0", "netns", &node.pid];
        stdout(Command::new("ip").args(["link", "add"]).args(ends));
        head.run(&format!("ip link set {name} master switch up"));
        let host_key = node.run(&format!(
            "ip address add 192.0.2.1{}/24 dev eth0 && ip link set eth0 up
            echo '{hosts}' >>/etc/hosts
            mkdir -p .ssh && echo '{key}' >.ssh/authorized_keys && cat /etc/ssh/ssh_host_ed25519_key.pub",
            index + 1
        ));
        head.run(&format!("echo '{name} {host_key}' >>.ssh/known_hosts"));
        head.wait_until(&format!("ssh {name} true"));
    }
}

#[test]
#[ignore = "needs root, debootstrap and systemd-nspawn"]
fn the_guide_takes_three_agents_to_mutual_tls_and_a_first_alert() {
    let (head, nodes) = (Machine::boot("head"), NODES.map(Machine::boot));
    head.run("mkdir -p .ssh; ln -s /mnt/1/*.deb .");
    connect(&head, &nodes);
    head.start_webhook();

    let steps = code_blocks("docs/slurm.md", "sh");
    println!("{}", head.run(&format!("{}\nexport -p | grep FAULTLINE_ >settings", steps.concat())));

    head.wait_for_burst("driver_mismatch");
    let listed = eventually("three nodes", || {
        Some(head.json(". settings; faultline nodes --json")).filter(|all| all.len() == 3)
    });
    assert!(listed.iter().map(|node| &node["node"]).eq(NODES.iter()), "{listed:?}");

    // What a node holds lets it report, and nothing more.
    let as_node = "cd /etc/faultline/agent; faultline nodes --server https://head.example:7440 --ca-file ca.pem";
    assert!(nodes[0].run(&format!("{as_node} 2>&1 || true")).contains("needs a credential"));
    let with_certificate = format!("{as_node} --cert-file cert.pem --key-file key.pem 2>&1 || true");
    assert!(nodes[0].run(&with_certificate).contains("lacks the right to read"));
    nodes[0].run("sed -i '1i node = \"gpu002\"' /etc/faultline/agent.toml; systemctl restart faultline-agent");
    nodes[0].wait_until("journalctl -u faultline-agent | grep 'does not allow reporting as the node \"gpu002\"'");
}
