//! The installed services, through all that happens to a machine.

use std::process::Command;

use faultline_proto::Time;
use serde_json::json;

use super::{in_repository, machine::Machine};
use crate::support::{eventually, stdout};

const UNITS: [&str; 3] = ["faultline-aggregator", "faultline-helper", "faultline-agent"];
const ILLEGAL_ADDRESS: &str = "RuntimeError: CUDA error: an illegal memory access was encountered";
const NO_KERNEL_IMAGE: &str = "RuntimeError: CUDA error: no kernel image is available for execution on the device";

/// Has services crash, and knows what the history must then hold.
struct Ledger<'a> {
    machine: &'a mut Machine,
    crashes: usize,
}

impl Ledger<'_> {
    fn crash(&mut self) {
        self.crashes += 1;
        let unit = format!("train-{}", self.crashes);
        self.machine.run(&format!(
            "systemd-run --description=Training --wait --unit={unit} sh -c 'echo {ILLEGAL_ADDRESS} >&2; sleep 0.2'"
        ));
    }

    #[track_caller]
    fn check(&self) {
        let query = "faultline faults --node gpu001 --kind illegal_address --json || true";
        let faults =
            eventually("every crash", || Some(self.machine.json(query)).filter(|all| all.len() >= self.crashes));
        assert!(faults.len() == self.crashes && faults.iter().all(|fault| fault["count"] == 1), "{faults:#?}");
    }
}

fn property(machine: &Machine, unit: &str, name: &str) -> String {
    machine.run(&format!("systemctl show --value --property={name} {unit}"))
}

fn main_pids(machine: &Machine) -> [String; 3] {
    UNITS.map(|unit| property(machine, unit, "MainPID"))
}

fn wait_for_restart(machine: &Machine, unit: &str, old_pid: &str) {
    let is_new = format!("[[ $(systemctl show --value --property=MainPID {unit}) != {old_pid} ]]");
    machine.wait_until(&format!("{is_new} && systemctl is-active {unit}"));
}

/// Leaves two kinds of fault one node short of a burst, so that a real crash is what sends the webhook.
fn import_neighbours(machine: &Machine) {
    let mut lines = String::new();
    for node in ["gpu002", "gpu003"] {
        let time = Time::now();
        lines += &format!("{}\n", json!({"type": "node", "time": time, "node": node}));
        for kind in ["illegal_address", "no_binary_for_gpu"] {
            let job = json!({"id": format!("{node}-{kind}"), "user": node, "workload": node});
            lines += &format!("{}\n", json!({"type": "fault", "time": time, "node": node, "kind": kind, "job": job}));
        }
    }
    machine.run(&format!("cat >history.jsonl <<END\n{lines}END\nfaultline import history.jsonl"));
}

fn install_and_start(machine: &Machine) {
    machine.start_webhook();
    machine.run("dpkg -i /mnt/1/*.deb");
    for unit in UNITS {
        let state = ["ActiveState", "UnitFileState"].map(|name| property(machine, unit, name));
        assert_eq!(state, ["inactive", "disabled"]);
    }
    assert_eq!(
        machine.run("systemd-analyze verify --man=no --recursive-errors=no /usr/lib/systemd/system/faultline-* 2>&1"),
        ""
    );
    machine.run(
        r#"printf '[[receiver]]\nurl = "http://127.0.0.1:9000/"\n' >>/etc/faultline/aggregator.toml
        mkdir /etc/systemd/system/faultline-.service.d
        printf '[Service]\nRestartSec=100ms\n' >/etc/systemd/system/faultline-.service.d/quick.conf
        systemctl enable --now faultline-aggregator faultline-helper faultline-agent"#,
    );
    for (unit, pid) in UNITS.into_iter().zip(main_pids(machine)) {
        assert_eq!(machine.run(&format!("ps -o user:32= -p {pid}")), unit);
        let has_none = machine.run(&format!("grep CapBnd /proc/{pid}/status")).ends_with("0000000000000000");
        assert_eq!(has_none, unit != "faultline-helper");
    }
    let as_alice = "runuser -u alice -- faultline nodes";
    let refusal = machine.run(&format!("useradd alice; ! {as_alice} 2>&1"));
    machine.run(&format!("{} && {as_alice}", refusal.split('`').nth(1).expect(&refusal)));
}

#[test]
#[ignore = "needs root, debootstrap and systemd-nspawn"]
fn the_services_lose_nothing_to_a_kill_a_hang_an_upgrade_or_a_reboot() {
    let mut machine = Machine::boot("gpu001");
    install_and_start(&machine);
    import_neighbours(&machine);
    let mut ledger = Ledger { machine: &mut machine, crashes: 0 };

    // A service's standard error.
    ledger.crash();
    ledger.check();
    ledger.machine.wait_for_burst("illegal_address");

    // A user's private log, which only the helper can find and open, of a job in the cgroup that Slurm would give it.
    ledger.machine.run(&format!(
        r#"useradd --create-home user1 && chmod 700 /home/user1
        step=/sys/fs/cgroup/system.slice/slurmstepd.scope/job_81234/step_batch
        job='umask 077; exec >/home/user1/job.log 2>&1; until [ -e /go ]; do sleep 0.1; done
          echo {NO_KERNEL_IMAGE}; exec sleep 600'
        SLURM_JOB_NUM_NODES=1 systemd-run --scope --unit=slurmstepd --description=Steps --property=Delegate=yes \
          sh -c "mkdir -p $step; echo 0 >$step/cgroup.procs; exec setsid -f runuser -u user1 -- sh -c '$job'" &>/dev/null"#
    ));
    // What a log held before it was found has no exact time, and starts no burst.
    ledger.machine.wait_until("ls -l /proc/$(systemctl show -P MainPID faultline-agent)/fd | grep job.log; touch /go");
    let query = "faultline faults --node gpu001 --kind no_binary_for_gpu --json";
    let fault = eventually("the private log's crash", || ledger.machine.json(query).pop());
    assert_eq!((&fault["job"]["id"], &fault["path"]), (&json!("81234"), &json!("/home/user1/job.log")));
    ledger.machine.wait_for_burst("no_binary_for_gpu");
    assert!(!ledger.machine.try_run("runuser -u faultline-agent cat /home/user1/job.log").status.success());
    let readable =
        ledger.machine.run("runuser -u user1 -- find /var/lib/faultline-* -type f -readable -size +0 || true");
    assert_eq!(readable, "/var/lib/faultline-agent/status.json");

    for (unit, pid) in UNITS.into_iter().zip(main_pids(ledger.machine)) {
        ledger.crash();
        ledger.machine.run(&format!("kill -KILL {pid}"));
        ledger.crash();
        wait_for_restart(ledger.machine, unit, &pid);
    }
    ledger.check();

    survive_hangs(&mut ledger);
    keep_the_old_configuration_on_a_bad_reload(&mut ledger);

    // An upgrade restarts what was running, and only that.
    let (configuration, before) = (ledger.machine.run("cat /etc/faultline/*.toml"), main_pids(ledger.machine));
    ledger.crash();
    ledger.machine.run("systemctl stop faultline-helper; dpkg -i /mnt/2/*.deb");
    ledger.crash();
    assert_eq!(UNITS.map(|unit| property(ledger.machine, unit, "ActiveState")), ["active", "inactive", "active"]);
    assert!(main_pids(ledger.machine).iter().zip(&before).all(|(new, old)| new != old));
    assert_eq!(ledger.machine.run("cat /etc/faultline/*.toml"), configuration);
    ledger.check();

    // One crash is in the spool at the reboot, and one only in the journal.
    ledger.machine.run("systemctl stop faultline-aggregator");
    ledger.crash();
    ledger.machine.run("systemctl stop faultline-agent");
    ledger.crash();
    ledger.machine.reboot();
    ledger.crash();
    ledger.check();
    let all = ledger.machine.json("faultline faults --node gpu001 --json");
    assert_eq!(all.len(), ledger.crashes + 1, "the services' own logs are no faults: {all:#?}");

    machine.run("dpkg --purge faultline faultline-engine; ! pgrep -x faultline; test -d /var/lib/faultline-aggregator/clickhouse");
}

/// Shortens the watchdogs, and has each daemon outlast one while idle before it is stopped in its tracks.
fn survive_hangs(ledger: &mut Ledger<'_>) {
    let daemons = ["faultline-aggregator", "faultline-agent"];
    for unit in daemons {
        let folder = format!("/run/systemd/system/{unit}.service.d");
        ledger.machine.run(&format!("mkdir {folder}; printf '[Service]\\nWatchdogSec=8\\n' >{folder}/short.conf"));
    }
    ledger.machine.run("systemctl daemon-reload; systemctl restart faultline-aggregator faultline-agent");
    let pids = daemons.map(|unit| property(ledger.machine, unit, "MainPID"));
    for (unit, pid) in daemons.into_iter().zip(&pids) {
        let micros = |name| property(ledger.machine, unit, name).parse::<u64>().unwrap();
        let fed_for = || micros("WatchdogTimestampMonotonic").saturating_sub(micros("ActiveEnterTimestampMonotonic"));
        eventually("the watchdog to be fed for longer than its timeout", || (fed_for() > 8_000_000).then_some(()));
        assert_eq!(&property(ledger.machine, unit, "MainPID"), pid);
    }
    ledger.machine.run(&format!("kill -STOP {}", pids.join(" ")));
    ledger.crash();
    for (unit, pid) in daemons.into_iter().zip(&pids) {
        wait_for_restart(ledger.machine, unit, pid);
        assert!(ledger.machine.run(&format!("journalctl --unit={unit}")).contains("Watchdog timeout"));
    }
    ledger.check();
    ledger.machine.run("rm -r /run/systemd/system/faultline-*; systemctl daemon-reload");
}

fn keep_the_old_configuration_on_a_bad_reload(ledger: &mut Ledger<'_>) {
    let pids = main_pids(ledger.machine);
    for daemon in ["aggregator", "agent"] {
        let (unit, file) = (format!("faultline-{daemon}"), format!("/etc/faultline/{daemon}.toml"));
        ledger.machine.run(&format!("sed -i '1i misspelt = true' {file}"));
        assert!(!ledger.machine.try_run(&format!("systemctl reload {unit}")).status.success());
        // A bare signal is refused by the daemon itself, as an error that the journal knows for one.
        ledger.machine.run(&format!("systemctl kill --kill-whom=main --signal=HUP {unit}"));
        ledger
            .machine
            .wait_until(&format!("journalctl -p err -o cat -u {unit} | grep '^cannot reload.*toml:1:.*misspelt'"));
        ledger.machine.run(&format!("sed -i 1d {file}; systemctl reload {unit}"));
        ledger.machine.wait_until(&format!("journalctl -o cat -u {unit} | grep '^reloaded'"));
    }
    assert_eq!(main_pids(ledger.machine), pids);
    ledger.crash();
    ledger.check();
}

#[test]
#[ignore = "needs systemd-analyze"]
fn no_unit_is_more_exposed_than_3() {
    for unit in UNITS {
        let file = in_repository(&format!("deploy/{unit}.service"));
        stdout(Command::new("systemd-analyze").args(["security", "--offline=true", "--threshold=30"]).arg(file));
    }
}
