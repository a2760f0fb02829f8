//! A real etcd and API server, with RBAC.

use std::{
    fs,
    net::TcpListener,
    path::PathBuf,
    process::{Command, Output},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use super::{CHART, items, text};
use crate::{
    packaging::in_repository,
    support::{Process, block_on, eventually, http_client, stdout},
};

const ADMIN_TOKEN: &str = "the-admins-token";

pub struct Cluster {
    /// The API server's host and port.
    pub address: String,
    etcd_url: String,
    api_server: Process,
    _etcd: Process,
    folder: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [address, client, peer] = listeners.map(|listener| listener.local_addr().unwrap().to_string());
        let [etcd_url, peer] = [client, peer].map(|address| format!("http://{address}"));
        let mut etcd = Command::new("etcd");
        etcd.args([
            "--listen-client-urls",
            &etcd_url,
            "--advertise-client-urls",
            &etcd_url,
            "--listen-peer-urls",
            &peer,
        ]);
        let etcd = Process::spawn(etcd.arg("--unsafe-no-fsync").current_dir(&folder));
        fs::write(folder.path().join("tokens.csv"), format!("{ADMIN_TOKEN},admin,admin,system:masters\n")).unwrap();
        let key = ["ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", "accounts.key"];
        stdout(Command::new("openssl").args(key).current_dir(&folder));
        let api_server = serve(&folder, &address, &etcd_url);
        let cluster = Self { address, etcd_url, api_server, _etcd: etcd, folder };
        cluster.write_kubeconfig("admin", &cluster.address, ADMIN_TOKEN);
        cluster.await_ready();
        cluster
    }

    pub fn restart(&mut self) {
        self.api_server.kill();
        self.api_server = serve(&self.folder, &self.address, &self.etcd_url);
        self.await_ready();
    }

    fn await_ready(&self) {
        let answers = |path| self.try_kubectl(&["get", "--raw", path]).status.success();
        eventually("the API server", || (answers("/readyz") && answers("/api/v1/namespaces/default")).then_some(()));
    }

    /// Has etcd forget its past, so that no watch can go on from where it was.
    pub fn expire_watches(&self) {
        let revision = self.get("/api/v1/namespaces");
        let body = json!({"revision": revision["metadata"]["resourceVersion"]}).to_string();
        let request = http_client().post(format!("{}/v3/kv/compaction", self.etcd_url)).body(body);
        assert!(block_on(async { request.send().await }).unwrap().status().is_success());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write_kubeconfig(&self, name: &str, address: &str, token: &str) -> PathBuf {
        let server =
            json!({"server": format!("https://{address}"), "certificate-authority": self.path("certs/apiserver.crt")});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "faultline"}}],
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
        });
        fs::write(self.path(name), config.to_string()).unwrap();
        self.path(name)
    }

    fn client(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", self.path("admin")).env("HOME", self.folder.path()).env("NO_PROXY", "127.0.0.1");
        command
    }

    /// Runs a script as the cluster's admin, in the repository.
    pub fn run(&self, script: &str) {
        stdout(self.client("bash").args(["-ec", script]).current_dir(in_repository("")));
    }

    /// Installs the chart, or upgrades it.
    pub fn install(&self, values: &[&str]) {
        let mut helm = self.client("helm");
        helm.args(["upgrade", "--install", "--create-namespace", "faultline"]).arg(in_repository(CHART));
        stdout(helm.args(values.iter().map(|value| format!("--set={value}"))));
    }

    pub fn try_kubectl(&self, arguments: &[&str]) -> Output {
        self.client("kubectl").args(arguments).output().expect("kubectl is needed")
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        stdout(self.client("kubectl").args(arguments))
    }

    /// What the API has at a path.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.kubectl(&["get", "--raw", path])).unwrap()
    }

    /// Gives the object as it was stored.
    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, object.to_string()).unwrap();
        let made = stdout(self.client("kubectl").args(["create", "--validate=false", "-ojson", "-f"]).arg(file.path()));
        serde_json::from_str(&made).unwrap()
    }

    #[track_caller]
    pub fn set_status(&self, object: &Value, status: Value) {
        let (kind, metadata) = (text(&object["kind"]), &object["metadata"]);
        let (name, namespace) = (text(&metadata["name"]), text(&metadata["namespace"]));
        let patch = json!({"status": status}).to_string();
        self.kubectl(&["patch", kind, name, "-n", namespace, "--subresource=status", "--type=merge", "-p", &patch]);
    }

    /// Writes one of the chart's Secrets into a folder, as a kubelet would mount it.
    pub fn mount_secret(&self, name: &str) -> PathBuf {
        let secret = self.get(&format!("/api/v1/namespaces/faultline/secrets/faultline-{name}"));
        let folder = self.path(&format!("secret-{name}"));
        fs::create_dir_all(&folder).unwrap();
        for (key, value) in secret["data"].as_object().unwrap() {
            fs::write(folder.join(key), STANDARD.decode(text(value)).unwrap()).unwrap();
        }
        folder
    }

    /// Each Event about an object, as `REASON: MESSAGE`.
    pub fn events(&self, name: &str) -> Vec<String> {
        let list = self.get(&format!("/api/v1/events?fieldSelector=involvedObject.name%3D{name}"));
        items(&list["items"]).map(|it| format!("{}: {}", text(&it["reason"]), text(&it["message"]))).collect()
    }
}

fn serve(folder: &TempDir, address: &str, etcd_url: &str) -> Process {
    let mut command = Command::new("kube-apiserver");
    command.args(["--etcd-servers", etcd_url, "--secure-port", address.split_once(':').unwrap().1]).args([
        "--cert-dir=certs",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        // A loopback address may not be a Service's endpoint.
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--authorization-mode=RBAC",
        "--token-auth-file=tokens.csv",
        "--allow-privileged",
        "--service-account-issuer=test",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        // No controller makes namespaces' accounts.
        "--disable-admission-plugins=ServiceAccount",
        // Its own cache would let a watch outlive etcd's history.
        "--watch-cache=false",
    ]);
    Process::spawn(command.current_dir(folder))
}
