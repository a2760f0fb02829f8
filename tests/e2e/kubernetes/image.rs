//! The agent's image in podman, with the mounts and capabilities that the chart gives its containers.

use std::{fs, path::PathBuf, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use super::{items, object, rendered, text};
use crate::{
    devices::host::Host,
    packaging::in_repository,
    support::{Process, Server, eventually, stdout},
};

const POD_UID: &str = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0";
/// The tests' Debian without what only a whole machine needs, since each layer is a full copy.
const LEFT_OUT: [&str; 7] =
    ["./var/lib/mysql", "./var/lib/apt", "./var/cache", "./usr/share", "*maria*", "*perl*", "*slurm*"];

/// A store of images and containers that goes with the test.
struct Podman(TempDir);

impl Podman {
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("podman");
        command.args(["--storage-driver=vfs", "--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none"]);
        for folder in ["root", "runroot", "tmpdir"] {
            command.arg(format!("--{folder}")).arg(self.path(folder));
        }
        command.args(arguments);
        command
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name.trim_start_matches('/'))
    }

    fn folder(&self, name: &str) -> PathBuf {
        fs::create_dir_all(self.path(name)).unwrap();
        self.path(name)
    }

    fn build(&self) {
        let debian = stdout(&mut Command::new(in_repository("tests/e2e/packaging/make-root")));
        let (base, binary) = (self.path("base.tar"), self.folder("binary"));
        let mut tar = Command::new("tar");
        stdout(
            tar.args(LEFT_OUT.map(|it| format!("--exclude={it}")))
                .args(["-C", debian.trim(), "-cf"])
                .arg(&base)
                .arg("."),
        );
        stdout(self.command(&["import"]).arg(base).arg("localhost/base"));
        stdout(Command::new("strip").arg(env!("CARGO_BIN_EXE_faultline")).arg("-o").arg(binary.join("faultline")));
        let mut build = self.command(&["build", "--pull-never", "--isolation=chroot", "--layers=false"]);
        build.args(["--target=agent", "--tag=faultline-agent", "--build-arg=BASE=localhost/base"]);
        build.arg(format!("--build-context=binary={}", binary.display()));
        stdout(build.arg("--file").arg(in_repository("deploy/kubernetes/Dockerfile")).arg(binary));
    }

    /// `run` or `create`.
    fn container(&self, verb: &str) -> Command {
        // The machine's own limits can be below podman's defaults, and it may not be able to raise them.
        self.command(&[verb, "--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096", "--pids-limit=-1"])
    }

    /// Runs one of a pod's containers as a kubelet would, but with the host's files under `host/`.
    fn start(&self, pod: &Value, name: &str, server: &Server) -> Process {
        let container = items(&pod["containers"]).find(|it| it["name"] == name).unwrap();
        let security = &container["securityContext"];
        assert!(pod["hostPID"] == true && security["readOnlyRootFilesystem"] == true);
        assert!(security["allowPrivilegeEscalation"] == false && security["capabilities"]["drop"][0] == "ALL");
        let mut command = self.container("run");
        command.args(["--pid=host", "--read-only", "--security-opt=no-new-privileges", "--cap-drop=ALL"]);
        command.args(items(&security["capabilities"]["add"]).map(|it| format!("--cap-add={}", text(it))));
        command.arg(format!("--user={}", pod["securityContext"]["runAsUser"]));
        for mount in items(&container["volumeMounts"]) {
            let volume = items(&pod["volumes"]).find(|it| it["name"] == mount["name"]).unwrap();
            let source = match volume["hostPath"]["path"].as_str() {
                Some(path) if volume["hostPath"]["type"] == "File" => path.into(),
                Some(path) => self.folder(&format!("host{path}")),
                None => self.folder(text(&volume["name"])),
            };
            let mode = if mount["readOnly"] == true { "ro" } else { "rw" };
            command.arg(format!("--volume={}:{}:{mode}", source.display(), text(&mount["mountPath"])));
        }
        command.args(["--network=host", "--env=FAULTLINE_NODE=n1", &format!("--env=FAULTLINE_SERVER={}", server.url)]);
        Process::spawn(command.arg("faultline-agent").args(items(&container["args"]).map(text)))
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        self.command(&["rm", "--all", "--force", "--time=0"]).output().ok();
        for hierarchy in fs::read_dir("/sys/fs/cgroup")
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| it.path())
            .chain(["/sys/fs/cgroup".into()])
        {
            for cgroup in [format!("kubepods/pod{POD_UID}/conmon"), format!("kubepods/pod{POD_UID}"), "kubepods".into()]
            {
                fs::remove_dir(hierarchy.join(cgroup)).ok();
            }
        }
    }
}

#[test]
#[ignore = "needs root, podman, runc, helm and debootstrap"]
fn the_image_reports_a_crash_from_the_log_of_a_pod_with_a_sidecar() {
    let (server, podman) = (Server::start(&[]), Podman(TempDir::new().unwrap()));
    podman.build();
    let objects = rendered(&["agent.hostConfig=sys_root = '/etc/faultline/config/sys'"]);
    let config = &object(&objects, "ConfigMap", "faultline-agent")["data"]["agent.toml"];
    fs::write(podman.folder("config").join("agent.toml"), text(config)).unwrap();
    // Only a node with GPUs has pods that are jobs. No NVML answers for these.
    let made_up = Host::with_nvidia_gpus();
    stdout(Command::new("cp").arg("-a").arg(made_up.path("sys")).arg(podman.path("config")));
    let pod = &object(&objects, "DaemonSet", "faultline-agent")["spec"]["template"]["spec"];
    let _containers = ["helper", "agent"].map(|name| podman.start(pod, name, &server));
    eventually("the node", || server.json(&["nodes"]).pop());

    // Another user's container, in a pod's cgroup, with a file in the place of the driver's device.
    let logs = format!("host/var/log/pods/research_train-0_{POD_UID}");
    fs::write(podman.folder(&format!("{logs}/sidecar")).join("0.log"), "").unwrap();
    let log = podman.folder(&format!("{logs}/main")).join("0.log");
    fs::write(podman.path("device"), "").unwrap();
    let script = "exec 9</dev/nvidia-uvm; echo 'RuntimeError: CUDA error: device-side assert triggered' >&2; sleep 600";
    let mut job = podman.container("create");
    job.args(["--network=none", "--user=1000"]);
    job.args([
        format!("--cgroup-parent=/kubepods/pod{POD_UID}"),
        format!("--volume={}:/dev/nvidia-uvm:ro", podman.path("device").display()),
    ]);
    job.args(["--log-driver=k8s-file", &format!("--log-opt=path={}", log.display())]);
    let id = stdout(job.args(["localhost/base", "sh", "-c", script]));
    let link = podman.path(&format!("host/var/log/containers/train-0_research_main-{}.log", id.trim()));
    std::os::unix::fs::symlink(format!("/var/log/pods/research_train-0_{POD_UID}/main/0.log"), link).unwrap();
    stdout(&mut podman.command(&["start", id.trim()]));

    let fault = eventually("the pod's crash", || server.json(&["faults", "--job", "research/train-0"]).pop());
    assert_eq!([&fault["kind"], &fault["node"], &fault["job"]["container"]], ["device_assert", "n1", "main"]);
}
