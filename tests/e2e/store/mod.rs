//! Where the store comes from: an external server, a `clickhouse` binary, or nowhere.

mod checkpoints;
mod cluster;
mod history;
mod revisions;
mod rollups;
mod transfer;
mod troubles;

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, sync::Arc};

use faultline_proto::{Event, GpuSample, Kind, ReportRequest, Time};
use rustls::pki_types::PrivateKeyDer;
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};

use crate::support::{
    Agent, Process, Server, append, block_on, error_line, eventually, fault, faultline, http_client, node_state,
};

const PASSWORD: &str = "correct-horse";

/// A ClickHouse that no aggregator owns, with a user that has just the grants in the manual.
struct ClickHouse {
    _process: Process,
    folder: TempDir,
}

impl ClickHouse {
    fn start() -> Self {
        Self::with("", &[])
    }

    /// Both the settings and the grants are additions. This engine takes users only from files.
    fn with(settings: &str, grants: &[&str]) -> Self {
        let documented = include_str!("../../../docs/operating.md").lines().filter(|line| line.starts_with("GRANT "));
        let grants = documented.map(|grant| grant.trim_end_matches(" TO aggregator;")).chain(grants.iter().copied());
        let grants: String = grants.map(|grant| format!("<query>{grant}</query>")).collect();
        let user =
            format!("<users><aggregator><password>{PASSWORD}</password><grants>{grants}</grants></aggregator></users>");
        let folder = TempDir::new().unwrap();
        for (name, xml) in [("config.d", settings), ("users.d", &user)] {
            let additions = folder.path().join("clickhouse").join(name);
            fs::create_dir_all(&additions).unwrap();
            fs::write(additions.join("test.xml"), format!("<clickhouse>{xml}</clickhouse>")).unwrap();
        }
        let mut command = faultline();
        command.args(["engine", "run", "--engine", Server::engine(), "--data-dir"]).arg(folder.path());
        let mut process = Process::spawn(&mut command);
        process.wait_for_line("ClickHouse is up");
        let clickhouse = Self { _process: process, folder };
        clickhouse.sql("CREATE DATABASE gpus");
        fs::write(clickhouse.path("gpu-password"), format!("{PASSWORD}\n")).unwrap();
        clickhouse
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("clickhouse").join(name)
    }

    fn url(&self) -> String {
        fs::read_to_string(self.path("url")).unwrap()
    }

    #[track_caller]
    fn sql(&self, statement: &str) -> String {
        let password = fs::read_to_string(self.path("password")).unwrap();
        let (status, text) = block_on(async {
            let request = http_client().post(self.url());
            let response =
                request.basic_auth("faultline", Some(password)).body(statement.to_owned()).send().await.unwrap();
            (response.status(), response.text().await.unwrap())
        });
        assert!(status.is_success(), "{statement}: {text}");
        text
    }

    fn settings(&self, url: &str) -> String {
        format!(
            "[clickhouse]\nurl = {url:?}\ndatabase = 'gpus'\nuser = 'aggregator'\npassword_file = {:?}\n",
            self.path("gpu-password")
        )
    }

    /// Puts TLS in front of it. Gives the URL, and the file of the certificate to trust.
    fn behind_tls(&self) -> (String, PathBuf) {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(self.path("ca.pem"), identity.cert.pem()).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let tls = rustls::ServerConfig::builder_with_provider(faultline_aggregator::crypto::provider());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let acceptor =
            tokio_rustls::TlsAcceptor::from(Arc::new(tls.with_single_cert(vec![identity.cert.into()], key).unwrap()));
        let backend = self.url().replace("http://", "");
        block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("https://{}", listener.local_addr().unwrap());
            tokio::spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    let (client, backend) = (acceptor.accept(client), TcpStream::connect(backend.clone()));
                    tokio::spawn(async {
                        tokio::io::copy_bidirectional(&mut client.await?, &mut backend.await?).await
                    });
                }
            });
            (url, self.path("ca.pem"))
        })
    }

    fn refusal_of(&self, settings: &str) -> String {
        fs::write(self.path("aggregator.toml"), settings).unwrap();
        let mut serve = faultline();
        error_line(
            serve
                .args(["serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--config"])
                .arg(self.path("aggregator.toml")),
        )
    }
}

#[test]
fn an_external_server_works_over_tls_with_the_documented_grants() {
    let clickhouse = ClickHouse::start();
    let (url, ca_file) = clickhouse.behind_tls();
    let settings = format!("{}ca_file = {ca_file:?}\n", clickhouse.settings(&url));
    let mut server = Server::with_config(&settings, &[]);
    let samples = vec![GpuSample { time: Some(Time::now()), ..Default::default() }];
    let (faults, states) = (vec![fault("f", "n1", Kind::Thermal)], vec![node_state("n1", "570")]);
    server.report(ReportRequest { node: "n1".into(), faults, states, samples, ..Default::default() }).unwrap();

    fs::write(server.config_file(), settings.clone() + "[retention]\nfault_days = 30\n").unwrap();
    server.restart();
    assert_eq!(server.json(&["faults"])[0]["id"], "f");
    assert_eq!(server.json(&["nodes"])[0]["node"], "n1");
    assert!(clickhouse.sql("SHOW CREATE TABLE gpus.faults").contains("TTL stored_at + toIntervalDay(30)"));
    assert!(!server.data_dir().exists());

    fs::write(&ca_file, rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap().cert.pem()).unwrap();
    assert!(clickhouse.refusal_of(&settings).contains("certificate"));
}

#[test]
fn a_wrong_password_and_a_newer_schema_are_refused_at_start() {
    let clickhouse = ClickHouse::start();
    let settings = clickhouse.settings(&clickhouse.url());
    drop(Server::with_config(&settings, &[]));
    clickhouse.sql("INSERT INTO gpus.migrations (name) VALUES ('999_from_the_future')");
    assert!(clickhouse.refusal_of(&settings).contains("a newer Faultline has used it"));

    fs::write(clickhouse.path("gpu-password"), "hunter2").unwrap();
    let line = clickhouse.refusal_of(&settings);
    assert!(line.contains("Authentication failed") && !line.contains("hunter2"), "{line}");
}

#[test]
fn a_clickhouse_binary_can_be_the_engine() {
    let folder = TempDir::new().unwrap();
    let binary = folder.path().join("clickhouse");
    // No such binary is packaged, so this one passes `clickhouse local` on to the library.
    let (program, library) = (env!("CARGO_BIN_EXE_faultline"), Server::engine());
    let script = format!(
        "#!/bin/bash\n[ $1 = local ] && shift && exec '{program}' engine host '{library}' -- \"$@\" < <(tail --pid=$$ -f /dev/null)\n"
    );
    fs::write(&binary, script).unwrap();
    fs::set_permissions(&binary, fs::Permissions::from_mode(0o755)).unwrap();
    let mut server = Server::start(&["--engine", binary.to_str().unwrap()]);
    server.import([Event::Fault(fault("f", "n1", Kind::Thermal))]);
    server.restart();
    assert_eq!(server.json(&["faults"])[0]["id"], "f");
}

#[test]
fn a_second_aggregator_cannot_share_a_data_folder() {
    let server = Server::start(&[]);
    let mut second = faultline();
    second.args(["serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--data-dir"]).arg(server.data_dir());
    assert!(error_line(&mut second).contains("another aggregator is using"));
}

/// Those in the manual that this engine has a use for.
fn cluster_grants() -> [&'static str; 5] {
    [
        "GRANT REMOTE ON *.*",
        "GRANT TABLE ENGINE ON Distributed",
        "GRANT SELECT ON system.clusters",
        "GRANT SELECT ON system.databases",
        "GRANT SELECT ON system.tables",
    ]
}

fn two_shards() -> [ClickHouse; 2] {
    let sockets = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let ports = sockets.each_ref().map(|socket| socket.local_addr().unwrap().port());
    let login = format!("<user>aggregator</user><password>{PASSWORD}</password>");
    let shards =
        ports.map(|port| format!("<shard><replica><host>127.0.0.1</host><port>{port}</port>{login}</replica></shard>"));
    let cluster = format!("<remote_servers><pair>{}</pair></remote_servers>", shards.concat());
    sockets.map(|socket| {
        let port = socket.local_addr().unwrap().port();
        let shard = ClickHouse::with(&format!("<tcp_port>{port}</tcp_port>{cluster}"), &cluster_grants());
        drop(socket);
        shard.sql("SYSTEM START LISTEN TCP");
        shard
    })
}

fn an_aggregator_on_each(shards: &[ClickHouse; 2]) -> [Server; 2] {
    let cluster =
        format!("[clickhouse.cluster]\nname = 'pair'\nservers = {:?}\n", shards.each_ref().map(ClickHouse::url));
    shards.each_ref().map(|shard| Server::with_config(&(shard.settings(&shard.url()) + &cluster), &[]))
}

#[test]
fn two_aggregators_over_two_shards_lose_nothing_when_one_is_killed_and_agree_on_alerts() {
    const CRASHES_PER_NODE: usize = 40;
    let shards = two_shards();
    let [mut first, second] = an_aggregator_on_each(&shards);
    let agents = [("n1", &first, &second), ("n2", &first, &second), ("n3", &second, &first)]
        .map(|(node, preferred, other)| Agent::start(&preferred.url, node, &["--server", &other.url]));
    let stored = |server: &Server| server.json(&["faults", "--limit", "1000"]);
    for job in 0..CRASHES_PER_NODE {
        for (node, agent) in agents.iter().enumerate() {
            let crash = "RuntimeError: CUDA error: system has unsupported display driver / cuda driver combination\n";
            append(&agent.log(&format!("slurm-{}.out", 1000 * (node + 1) + job)), crash);
        }
        if job == CRASHES_PER_NODE / 2 {
            eventually("the load to reach the store", || (!stored(&second).is_empty()).then_some(()));
            first.process.kill();
        }
    }

    let faults =
        eventually("every fault", || Some(stored(&second)).filter(|faults| faults.len() >= 3 * CRASHES_PER_NODE));
    let jobs: std::collections::HashSet<_> = faults.iter().map(|fault| fault["job"]["id"].as_str()).collect();
    assert_eq!((faults.len(), jobs.len()), (3 * CRASHES_PER_NODE, 3 * CRASHES_PER_NODE));
    assert!(faults.iter().all(|fault| fault["count"] == 1));
    assert!(shards.iter().all(|shard| shard.sql("SELECT count() > 0 FROM gpus.faults_local") == "1\n"));

    // Each must learn of the other's nodes and faults to raise a burst of three.
    first.restart();
    for (server, node) in [(&first, "n4"), (&second, "n5"), (&first, "n6")] {
        let (faults, states) = (vec![fault(node, node, Kind::Thermal)], vec![node_state(node, "570")]);
        server.report(ReportRequest { node: node.into(), faults, states, ..Default::default() }).unwrap();
    }
    let alerts = [&first, &second].map(|server| {
        eventually("six nodes", || (server.json(&["nodes"]).len() == 6).then_some(()));
        eventually("the burst", || {
            let output = server.process.output();
            let raised = output.lines().find(|line| line.contains("alert FaultBurst") && line.contains("thermal"))?;
            raised.split_once("FaultBurst ")?.1.split(' ').next().map(str::to_owned)
        })
    });
    assert_eq!(alerts[0], alerts[1]);
}
