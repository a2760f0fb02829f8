//! The Slurm scripts, as a real Slurm calls them.

use std::fs;

use super::{code_blocks, in_repository, machine::Machine};
use crate::support::Journal;

/// As slurmd runs it.
const HEALTH_CHECK: &str = "env -i SLURMD_NODENAME=gpu001 /usr/share/faultline/slurm/health-check";

#[test]
#[ignore = "needs root, debootstrap, systemd-nspawn and systemd-journal-remote"]
fn slurm_gets_verdicts_and_drains_only_an_unfit_node() {
    let machine = Machine::boot("gpu001");
    let hooks = code_blocks("docs/slurm.md", "ini").remove(0).replace("Interval=60", "Interval=1");
    machine.run(&format!(
        r#"dpkg -i /mnt/1/*.deb
        useradd --create-home user1 && chmod 700 /home/user1
        usermod -aG faultline slurm
        mkdir /var/lib/test-journal
        sed -i '1i journal_dir = "/var/lib/test-journal"' /etc/faultline/agent.toml
        echo '{hooks}' >/etc/slurm/slurm.conf
        systemctl start faultline-aggregator faultline-helper faultline-agent"#
    ));
    let mut journal = Journal::create(&machine.path("/var/lib/test-journal"));
    journal.boot_id = machine.run("tr -d - </proc/sys/kernel/random/boot_id");
    journal.kernel("Linux version 6.8.0");
    machine.wait_until("chmod -R a+rX /var/lib/test-journal; faultline doctor | grep 'journal.*active'");
    machine.run(&fs::read_to_string(in_repository("tests/e2e/packaging/start-slurm")).unwrap());
    // A star marks a node that has not answered since it was resumed.
    let node = || machine.run("sinfo --noheader --format='%t %E' | tr -d '*'");
    machine.wait_until("sinfo --noheader --format=%t | grep -x idle");

    let crash = "echo RuntimeError: CUDA error: device-side assert triggered >&2; sleep 6; exit 1";
    let job = machine.run(&format!("cd /home/user1; runuser -u user1 -- sbatch --parsable --wrap='{crash}'"));
    machine.wait_until(&format!("sacct -nXP -j {job} -o admincomment | grep '^faultline: application'"));
    machine.wait_until(&format!("tail -n 1 /home/user1/slurm-{job}.out | grep '^faultline: job {job}: application'"));
    // The epilog succeeds even with nobody to ask.
    machine.run(&format!(
        "systemctl stop faultline-aggregator
        env -i FAULTLINE_EPILOG_WAIT=0 SLURM_JOB_ID={job} /usr/share/faultline/slurm/epilog"
    ));

    let mut lose_gpu = |bus: &str| {
        journal.kernel(&format!("NVRM: Xid (PCI:0000:{bus}:00): 79, pid=0, name=none, GPU has fallen off the bus."));
        machine.run("chmod -R a+rX /var/lib/test-journal");
        machine.wait_until("[[ $(faultline check) == unfit* ]]");
    };
    let mend = || machine.wait_until("faultline check --clear; faultline check");
    machine.wait_until("sinfo --noheader --format=%t | grep -x idle");
    lose_gpu("3b");
    machine.wait_until("sinfo --noheader --format='%t %E' | grep '^drain faultline: .*Xid 79'");

    // With no agent the answer is unknown, which changes nothing.
    machine.run(&format!("systemctl stop faultline-agent; {HEALTH_CHECK}"));
    assert!(node().starts_with("drain"));
    machine.run("systemctl start faultline-agent");
    mend();
    machine.wait_until("sinfo --noheader --format=%t | grep ^idle");

    // Somebody else's drain is neither renamed nor ended.
    machine.run("scontrol update NodeName=gpu001 State=DRAIN Reason='new cable'");
    lose_gpu("5e");
    machine.run(HEALTH_CHECK);
    mend();
    machine.run(HEALTH_CHECK);
    assert_eq!(node(), "drain new cable");
}
