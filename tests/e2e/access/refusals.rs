//! Each RPC and route, with each sort of credential.

use std::{collections::BTreeSet, future::poll_fn};

use axum::http::Request;
use faultline_proto::{
    DESCRIPTORS, Kind,
    client::{Connection, Credentials},
};
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::{Code, Status, client::GrpcService};

use super::{Keys, browser, connect, heartbeat, report_as};
use crate::support::{Server, block_on, error_line, fault, json_lines, stdout};

/// Every RPC's path, and the right that it needs.
fn rpcs() -> Vec<(String, &'static str)> {
    let files = FileDescriptorSet::decode(DESCRIPTORS).unwrap().file;
    let mut rpcs = Vec::new();
    for (file, service) in files.iter().flat_map(|file| file.service.iter().map(move |service| (file, service))) {
        let right = match service.name() {
            "IngestService" => "ingest",
            "QueryService" => "read",
            "AdminService" => "administer",
            other => panic!("which right does {other} need?"),
        };
        let path = |method: &str| format!("/{}.{}/{method}", file.package(), service.name());
        rpcs.extend(service.method.iter().map(|method| (path(method.name()), right)));
    }
    assert!(rpcs.len() > 20);
    rpcs
}

/// Calls an RPC with an empty message, and gives the code with which it is refused, if it is.
fn refusal(connection: &Connection, path: &str) -> Option<Code> {
    const EMPTY_MESSAGE: &[u8] = &[0; 5];
    let request = Request::post(path).header("content-type", "application/grpc").header("te", "trailers");
    let request = request.body(tonic::body::Body::new(axum::body::Body::from(EMPTY_MESSAGE))).unwrap();
    let response = block_on(async {
        let mut transport = connection.transport();
        poll_fn(|context| transport.poll_ready(context)).await.unwrap();
        transport.call(request).await.unwrap()
    });
    let code = Status::from_header_map(response.headers()).map(|status| status.code());
    code.filter(|code| matches!(code, Code::Unauthenticated | Code::PermissionDenied))
}

/// Keys with a token for each right and an expired one, a node whose certificate has expired, and a revoked node.
fn assorted_keys() -> Keys {
    let keys = Keys::new();
    for right in ["ingest", "read", "administer"] {
        keys.run(&format!("token {right} --rights {right}"));
    }
    keys.run("token expired --rights ingest,read,administer --valid-for 0");
    keys.run("node expired --valid-for 0");
    keys.run("revoke --node n2");
    keys
}

#[test]
fn each_rpc_refuses_a_missing_wrong_expired_or_under_privileged_credential() {
    let (keys, strangers) = (assorted_keys(), Keys::new());
    let server = keys.serve();
    let foreign_certificate = keys.certificate(&strangers.path("nodes/n1"));
    let invalid = [
        ("none", keys.anonymous()),
        ("an unknown token", Credentials { ca_file: keys.anonymous().ca_file, ..strangers.token("admin") }),
        ("an expired token", keys.token("expired")),
        ("another authority's certificate", foreign_certificate.clone()),
        ("an expired certificate", keys.node("expired")),
        ("a revoked certificate", keys.node("n2")),
        ("the aggregator's own certificate", keys.certificate(&keys.path("aggregator"))),
        (
            "a good token with a bad certificate",
            Credentials { token_file: keys.token("admin").token_file, ..foreign_certificate },
        ),
    ];
    let valid = ["ingest", "read", "administer"].map(|right| (right, keys.token(right)));
    let needs_any = [
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
        "/grpc.health.v1.Health/Watch",
    ];

    for (what, credentials) in invalid {
        let connection = connect(&server, &credentials);
        for path in rpcs().iter().map(|(path, _)| path.as_str()).chain(needs_any) {
            assert_eq!(refusal(&connection, path), Some(Code::Unauthenticated), "{path} with {what}");
        }
        assert_eq!(refusal(&connection, "/grpc.health.v1.Health/Check"), None);
    }
    for (held, credentials) in valid.into_iter().chain([("ingest", keys.node("n1"))]) {
        let connection = connect(&server, &credentials);
        for (path, needed) in rpcs() {
            assert_eq!(
                refusal(&connection, &path),
                (held != needed).then_some(Code::PermissionDenied),
                "{path} with {held}"
            );
        }
        assert!(needs_any.iter().all(|path| refusal(&connection, path).is_none()));
    }
    assert!(!server.process.output().contains("flt_"), "a token is in the log");
}

#[test]
fn each_route_refuses_a_missing_wrong_expired_or_under_privileged_token() {
    let keys = assorted_keys();
    let server = keys.serve();
    report_as(&server, &keys.node("n1"), "n1").unwrap();
    let token = |name: &str| keys.read(&format!("tokens/{name}")).trim().to_owned();
    block_on(async {
        let client = browser(&keys).build().unwrap();
        let get = |path: &str| client.get(format!("{}{path}", server.dashboard_url));

        // The routes are whatever the dashboard links to, one page of each sort.
        let (mut waiting, mut sorts) = (vec!["/".to_owned(), "/metrics".to_owned()], BTreeSet::new());
        while let Some(path) = waiting.pop() {
            if !sorts.insert(path.split(['?', '#']).next().unwrap().to_owned()) {
                continue;
            }
            let missing = get(&path).send().await.unwrap();
            assert_eq!(missing.status(), 401, "{path}");
            assert!(missing.headers()["www-authenticate"].to_str().unwrap().starts_with("Basic "));
            for (secret, status) in
                [("flt_wrong".into(), 401), (token("expired"), 401), (token("ingest"), 403), (token("administer"), 403)]
            {
                assert_eq!(get(&path).bearer_auth(&secret).send().await.unwrap().status(), status, "{path}");
                assert_eq!(get(&path).basic_auth("me", Some(&secret)).send().await.unwrap().status(), status, "{path}");
            }
            assert_eq!(get(&path).bearer_auth(token("read")).send().await.unwrap().status(), 200, "{path}");
            let page = get(&path).basic_auth("me", Some(token("read"))).send().await.unwrap();
            assert_eq!(page.status(), 200, "{path}");
            let text = page.text().await.unwrap().replace(" src=", " href=");
            let links = text.split(" href=\"").skip(1).filter_map(|rest| rest.split('"').next());
            let base = reqwest::Url::parse(&format!("{}{path}", server.dashboard_url)).unwrap();
            let links = links.filter_map(|link| base.join(link).ok()).filter(|link| link.origin() == base.origin());
            waiting.extend(links.map(|link| link.path().to_owned()));
        }
        assert!(sorts.len() >= 2, "{sorts:?}");

        assert_eq!(get("/no/such/page").send().await.unwrap().status(), 401);
        assert_eq!(get("/healthz").send().await.unwrap().status(), 200);
        let plain = client.get(server.dashboard_url.replace("https:", "http:")).bearer_auth(token("read"));
        let plain = plain.send().await.unwrap();
        assert_eq!(plain.status(), 400);
        assert!(plain.text().await.unwrap().contains("use https://"));
    });
}

#[test]
fn an_agent_cannot_speak_for_another_node() {
    let keys = Keys::new();
    keys.run("token any --rights ingest");
    keys.run("token n3 --rights ingest --node n3");
    let server = keys.serve();
    let certificate_and_token = Credentials { token_file: keys.token("any").token_file, ..keys.node("n1") };
    for (credentials, own) in [(keys.node("n1"), "n1"), (certificate_and_token, "n1"), (keys.token("n3"), "n3")] {
        report_as(&server, &credentials, own).unwrap();
        let refusal = report_as(&server, &credentials, "n2").unwrap_err();
        assert_eq!(refusal.code(), Code::PermissionDenied);
        assert!(refusal.message().contains(r#"does not allow reporting as the node "n2""#), "{refusal}");
    }
    report_as(&server, &keys.token("any"), "n4").unwrap();

    // Nor can it put another node's records into a batch of its own.
    let mut batch = heartbeat("n2");
    (batch.node, batch.faults) = ("n1".into(), vec![fault("forged", "n2", Kind::GpuLost)]);
    let connection = connect(&server, &keys.node("n1"));
    block_on(async { connection.ingest().report(tokio_stream::once(batch)).await?.into_inner().message().await }).ok();
    let names = |command| -> Vec<_> {
        json_lines(&stdout(&mut keys.query(&server, &[command, "--json"])))
            .iter()
            .map(|line| line["node"].clone())
            .collect()
    };
    assert_eq!(names("nodes"), ["n1", "n3", "n4"]);
    assert!(!names("faults").contains(&"n2".into()));
}

#[test]
fn a_named_certificate_has_the_rights_that_the_configuration_gives_it() {
    let keys = Keys::new();
    let server = Server::with_config(&(keys.table() + "certificate_rights = { n2 = ['read'] }"), &[]);
    let list = "/faultline.v1.QueryService/ListNodes";
    assert_eq!(refusal(&connect(&server, &keys.node("n2")), list), None);
    assert_eq!(report_as(&server, &keys.node("n2"), "n2").unwrap_err().code(), Code::PermissionDenied);
    for (node, status) in [("n1", 403), ("n2", 200)] {
        let pem = keys.read(&format!("nodes/{node}/cert.pem")) + &keys.read(&format!("nodes/{node}/key.pem"));
        let response = block_on(async {
            let client = browser(&keys).identity(reqwest::Identity::from_pem(pem.as_bytes()).unwrap()).build().unwrap();
            client.get(format!("{}/metrics", server.dashboard_url)).send().await.unwrap()
        });
        assert_eq!(response.status(), status);
    }
}

#[test]
fn a_refused_command_says_what_to_change() {
    let (keys, strangers) = (assorted_keys(), Keys::new());
    let server = keys.serve();
    let says = |change: &dyn Fn(&mut std::process::Command) -> &mut std::process::Command, words: &str| {
        let line = error_line(change(&mut keys.query(&server, &["nodes"])));
        assert!(line.contains(words) && !line.contains("flt_"), "{line}");
    };
    says(&|command| command.env_remove("FAULTLINE_TOKEN_FILE"), "needs a credential; give --token-file");
    says(
        &|command| command.env_remove("FAULTLINE_TOKEN_FILE").env("FAULTLINE_TOKEN", "flt_wrong"),
        "unknown or revoked",
    );
    says(&|command| command.arg("--token-file").arg(keys.path("tokens/expired")), "the token expired expired at");
    says(&|command| command.arg("--token-file").arg(keys.path("tokens/ingest")), "lacks the right to read");
    says(&|command| command.arg("--token-file").arg(keys.path("absent")), "cannot read");
    says(&|command| command.arg("--ca-file").arg(strangers.path("ca.pem")), "unknown authority");
    says(&|command| command.arg("--ca-file").arg(keys.path("tokens/read")), "holds no certificate");
    says(&|command| command.args(["--server", &server.dashboard_url]), "not the gRPC port");
    let plain = server.url.replace("https:", "http:");
    says(&|command| command.args(["--server", &plain]), "has no TLS; use https://");
    says(&|command| command.args(["--server", &plain]).env_remove("FAULTLINE_CA_FILE"), "requires TLS; use https://");
}
