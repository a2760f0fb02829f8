//! Where the aggregator will listen, and what becomes of connections that misbehave.

use std::{
    io::{ErrorKind, Read, Write},
    net::{TcpListener, TcpStream},
};

use faultline_proto::client::{Connection, Credentials};
use futures_util::{StreamExt, stream};
use nix::sys::{
    resource::{Resource, getrlimit, setrlimit},
    signal::Signal,
};

use super::{Keys, connect, heartbeat};
use crate::support::{Agent, PATIENCE, Server, block_on, error_line, eventually, faultline, http_client, stdout};

#[test]
fn listening_beyond_loopback_needs_tls_and_authentication_or_the_flag() {
    let keys = Keys::new();
    let file = |name: &str| keys.path("aggregator").join(name).display().to_string();
    let tls = ["--tls-cert-file".into(), file("cert.pem"), "--tls-key-file".into(), file("key.pem")];
    let tokens = ["--tokens-file".into(), file("tokens.toml")];
    for port in ["--listen", "--http"] {
        let check = |flags: &[String]| {
            let mut command = faultline();
            command.args(["serve", "--check-config", "--engine", Server::engine(), port, "0.0.0.0:0"]).args(flags);
            command
        };
        assert!(error_line(&mut check(&[])).contains("without TLS and authentication;"));
        assert!(error_line(&mut check(&tls)).contains("without authentication;"));
        assert!(error_line(&mut check(&tokens)).contains("without TLS;"));
        stdout(check(&tls).args(&tokens));
        stdout(&mut check(&["--insecure".into()]));
    }
}

#[test]
fn an_open_dashboard_answers_only_to_names_of_this_machine() {
    let server = Server::with_config("access.allowed_hosts = ['gpus.example']", &[]);
    for (host, status) in [("localhost:7441", 200), ("gpus.example", 200), ("rebound.example:7441", 403)] {
        let response = block_on(async {
            http_client().get(format!("{}/metrics", server.dashboard_url)).header("host", host).send().await.unwrap()
        });
        assert_eq!(response.status(), status, "{host}");
    }
}

#[test]
fn a_wrong_address_is_explained_in_a_line() {
    let server = Server::start(&[]);
    let says = |url: &str, words: &str| {
        let line = error_line(faultline().args(["nodes", "--server", url]));
        assert!(line.contains(words), "{line}");
    };
    says("head:7440", "must start with http://");
    says(&server.dashboard_url, "gRPC port");
    let keys = Keys::new();
    let line = error_line(keys.query(&server, &["nodes"]).args(["--server", &server.url.replace("http:", "https:")]));
    assert!(line.contains("did not answer in TLS"), "{line}");
    // A connected socket's own port is taken, and has no listener.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    says(&format!("http://{}", taken.local_addr().unwrap()), "nothing is listening");
}

#[test]
fn a_connection_that_never_earns_its_place_is_closed() {
    let server = Keys::new().serve();
    let openings: [&[u8]; 4] = [b"", b"\x16\x03\x01", b"PRI * HTTP/2.0\r\n", b"GET / HTTP/1.1\r\n"];
    let mut streams = Vec::new();
    for (url, opening) in
        [&server.url, &server.dashboard_url].into_iter().flat_map(|url| openings.map(|text| (url, text)))
    {
        let mut stream = TcpStream::connect(url.trim_start_matches("https://")).unwrap();
        stream.set_read_timeout(Some(*PATIENCE)).unwrap();
        stream.write_all(opening).unwrap();
        streams.push(stream);
    }
    for mut stream in streams {
        let end = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{end:?}");
    }
}

/// A stopped process keeps its sockets open and answers nothing, as a machine that has lost power seems to.
#[test]
#[ignore = "waits most of a minute for keepalives"]
fn each_end_drops_a_half_open_connection() {
    let (frozen, awake) = (Server::start(&[]), Server::start(&[]));
    let agent = Agent::start(&awake.url, "n1", &[]);
    let connected =
        |count| awake.get("/metrics").1.contains(&format!("faultline_agents_connected {count}\n")).then_some(());
    eventually("the agent to connect", || connected(1));
    let connection = connect(&frozen, &Credentials::default());
    let batches = stream::iter([heartbeat("n1")]).chain(stream::pending());
    let mut answers = block_on(async { connection.ingest().report(batches).await }).unwrap().into_inner();
    block_on(answers.message()).unwrap();

    agent.process.signal(Signal::SIGSTOP);
    frozen.process.signal(Signal::SIGSTOP);
    let status = block_on(async { tokio::time::timeout(*PATIENCE, answers.message()).await }).unwrap().unwrap_err();
    assert!(connection.explain(&status).contains(&frozen.url), "{status}");
    eventually("the aggregator to drop the agent", || connected(0));
}

/// CONNECTIONS=10000 makes it a whole fleet.
#[test]
#[ignore = "needs a high hard limit on open files"]
fn a_fleet_can_hold_its_connections_open_together() {
    let count: usize = std::env::var("CONNECTIONS").map_or(200, |count| count.parse().unwrap());
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let keys = Keys::new();
    keys.run(&format!("node n[1-{count}]"));
    let server = keys.serve();
    let memory = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.pid())).unwrap();
        status.lines().find(|line| line.starts_with("RssAnon")).unwrap().to_owned()
    };
    let before = memory();
    let open = async |index| {
        let node = format!("n{index}");
        let connection = Connection::new(&server.url, &keys.node(&node)).unwrap();
        // On a loaded machine a handshake can miss its deadline, and an agent then tries again.
        for _ in 0..5 {
            let batches = stream::iter([heartbeat(&node)]).chain(stream::pending());
            let Ok(response) = connection.ingest().report(batches).await else { continue };
            let mut answers = response.into_inner();
            answers.message().await.unwrap().unwrap();
            return answers;
        }
        panic!("{node} cannot connect");
    };
    let _streams: Vec<_> = block_on(stream::iter(1..=count).map(open).buffer_unordered(50).collect());
    let metrics = block_on(async {
        let request = super::browser(&keys).build().unwrap().get(format!("{}/metrics", server.dashboard_url));
        request.bearer_auth(keys.read("tokens/viewer").trim()).send().await.unwrap().text().await.unwrap()
    });
    assert!(metrics.contains(&format!("faultline_agents_connected {count}\n")), "{metrics}");
    println!("{before} before, and {} with {count} agents", memory());
}
