//! TLS, certificates and tokens, against a real aggregator.

mod connections;
mod health_right;
mod issuing;
mod local_users;
mod refusals;
mod replacement;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use faultline_proto::{
    ReportRequest, Time,
    client::{Connection, Credentials},
};
use nix::sys::signal::Signal;
use tempfile::TempDir;
use tonic::Status;

use crate::support::{Server, block_on, eventually, faultline, node_state, stdout};

/// A folder that `faultline credentials init` has made, for the nodes n1 and n2.
struct Keys(TempDir);

impl Keys {
    fn new() -> Self {
        let keys = Self(TempDir::new().unwrap());
        keys.run("init --host head.example --node n[1-2]");
        keys
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = faultline();
        command.arg("credentials").args(arguments.split(' ')).arg("--dir").arg(self.0.path());
        command
    }

    #[track_caller]
    fn run(&self, arguments: &str) -> String {
        stdout(&mut self.command(arguments))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn table(&self) -> String {
        let settings = [
            ("tls_cert_file", "cert.pem"),
            ("tls_key_file", "key.pem"),
            ("client_ca_file", "client-ca.pem"),
            ("tokens_file", "tokens.toml"),
        ];
        let lines = settings.map(|(key, file)| format!("{key} = {:?}\n", self.path("aggregator").join(file)));
        format!("[access]\n{}", lines.concat())
    }

    fn serve(&self) -> Server {
        Server::with_config(&self.table(), &[])
    }

    fn anonymous(&self) -> Credentials {
        Credentials { ca_file: Some(self.path("ca.pem")), ..Credentials::default() }
    }

    fn token(&self, name: &str) -> Credentials {
        Credentials { token_file: Some(self.path("tokens").join(name)), ..self.anonymous() }
    }

    fn certificate(&self, folder: &Path) -> Credentials {
        Credentials {
            cert_file: Some(folder.join("cert.pem")),
            key_file: Some(folder.join("key.pem")),
            ..self.anonymous()
        }
    }

    fn node(&self, name: &str) -> Credentials {
        self.certificate(&self.path("nodes").join(name))
    }

    /// A client command with the administrator's token.
    fn query(&self, server: &Server, arguments: &[&str]) -> Command {
        let mut command = server.command(arguments);
        command.env("FAULTLINE_CA_FILE", self.path("ca.pem")).env("FAULTLINE_TOKEN_FILE", self.path("tokens/admin"));
        command
    }
}

fn connect(server: &Server, credentials: &Credentials) -> Connection {
    block_on(async { Connection::new(&server.url, credentials).unwrap() })
}

fn heartbeat(node: &str) -> ReportRequest {
    let states = vec![node_state(node, "570.86.15")];
    ReportRequest { node: node.into(), sent_at: Some(Time::now()), states, ..Default::default() }
}

fn report_as(server: &Server, credentials: &Credentials, node: &str) -> Result<(), Status> {
    let connection = connect(server, credentials);
    block_on(async {
        let mut answers = connection.ingest().report(tokio_stream::once(heartbeat(node))).await?.into_inner();
        assert_eq!(answers.message().await?.unwrap().refusals, [""; 0]);
        Ok(())
    })
}

/// Sends SIGHUP, and gives the line that says how it went.
fn reload(server: &Server) -> String {
    let outcomes = || -> Vec<_> {
        server.process.output().lines().filter(|line| line.contains(" reload")).map(str::to_owned).collect()
    };
    let before = outcomes().len();
    server.process.signal(Signal::SIGHUP);
    eventually("the reload", || outcomes().get(before).cloned())
}

/// An HTTP client that trusts this authority alone.
fn browser(keys: &Keys) -> reqwest::ClientBuilder {
    let authority = reqwest::Certificate::from_pem(keys.read("ca.pem").as_bytes()).unwrap();
    reqwest::Client::builder().no_proxy().tls_certs_only([authority])
}
