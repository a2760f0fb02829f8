//! Finding jobs, nodes, GPUs and faults by whatever people type and paste.

use serde_json::{Value, json};

use super::{ago, browser::Browser, links, page};
use crate::support::{Server, block_on, http_client};

const LONG_PATH: &str = "/lustre/projects/foundation_models/`whoami`/experiments_2026_12_28_sweep/slurm_6007.out";

fn fleet() -> Server {
    let node = |name: &str, minutes, serial: &str| {
        let gpus = json!([{"pci": "0000:3c:00.0", "uuid": format!("GPU-{serial}"), "serial": serial}]);
        json!({"type": "node", "time": ago(minutes), "node": name, "gpu_count": 1, "gpus": gpus})
    };
    let ending = |id: &str, user: &str, attempt: u32, outcome: &str, (start, end): (u64, u64)| {
        let job =
            json!({"id": id, "user": user, "name": format!("{user}-sweep"), "attempt": attempt, "cluster": "east"});
        json!({"type": "ending", "id": format!("{id}-{attempt}"), "job": job, "witness": "sacct", "outcome": outcome,
            "started": ago(start), "time": ago(end), "nodes": ["n001"], "gpu_count": 8})
    };
    let with = |mut line: Value, key: &str, value: Value| {
        line[key] = value;
        line
    };
    let server = Server::start(&[]);
    let nodes = ["n001", "n002", "n003", "n004"].map(|name| node(name, 3000, &format!("1650{}", &name[1..])));
    let others = [
        node("n002", 600, "1659999"),
        ending("5001", "ada", 0, "node_failure", (900, 840)),
        ending("5001", "ada", 1, "succeeded", (800, 700)),
        with(ending("5001", "eve", 0, "succeeded", (2900, 2800)), "job", json!({"id": "5001", "cluster": "west"})),
        with(ending("6007", "bob", 0, "failed", (300, 240)), "aliases", json!(["6000_7"])),
        ending("research/train-0", "cy", 0, "cancelled", (100, 90)),
        json!({"type": "fault", "time": ago(241), "node": "n001", "kind": "device_assert", "source": "job", "path": LONG_PATH,
            "fingerprint": "00c0ffee00c0ffee", "job": {"id": "6007", "user": "bob", "cluster": "east"}, "excerpt": LONG_PATH}),
        json!({"type": "fault", "time": ago(700), "node": "n002", "kind": "gpu_lost", "source": "kernel", "pci": "0000:3c:00.0"}),
    ];
    let lines = nodes.into_iter().chain(others).enumerate();
    server.import_lines(lines.map(|(index, line)| with(line, "id", json!(format!("line-{index}")))));
    server
}

#[test]
fn the_jobs_page_filters_as_the_command_does_and_a_requeued_job_opens_on_its_failure() {
    let server = fleet();
    page(&server, "/jobs", &["5001", "6007", "bob", "Node failure", "Application"]);
    page(&server, "/jobs?user=ada", &["5001", "!6007"]);
    page(&server, "/jobs?q=bob-sweep", &["!5001", "6007"]);
    page(&server, "/jobs?outcome=node+failure,cancelled", &["5001", "train-0", "!6007"]);
    page(&server, "/jobs?blame=application&node=n[001-003]", &["!5001", "6007"]);
    page(&server, &format!("/jobs?since=2d&until={}", ago(500)), &["5001", "!6007"]);
    page(&server, "/faults?user=ada", &["No faults match"]);
    page(&server, "/faults?user=bob", &["1 fault since"]);
    assert!(server.get("/nodes?user=ada").1.contains("user"), "a filter that does nothing must say so");

    let requeued = page(&server, "/jobs/5001", &["The scheduler lost", "This id in west", "!--cluster"]);
    let others = Vec::from_iter(links(&requeued).filter(|link| link.starts_with("/jobs/5001?")));
    assert!(others.len() >= 3, "{others:?}");
    others.iter().for_each(|link| drop(page(&server, link, &[])));
}

#[test]
fn search_takes_what_people_paste() {
    let server = fleet();
    let date = ago(24 * 60).to_string()[..16].replace('T', " ");
    for (text, address, parts) in [
        ("n[001-003]", "/nodes?", &["3 of 4 nodes"][..]),
        ("6000_7", "/jobs/", &["bob-sweep"]),
        ("5001.batch", "/jobs/", &["ada-sweep"]),
        ("train-0", "/jobs/", &["research/train-0"]),
        ("ada", "/jobs?", &["5001", "!6007"]),
        ("bob-sweep", "/jobs?", &["6007"]),
        ("3C:00.0", "/faults?", &["1 fault since"]),
        ("1650003", "/gpus/GPU-1650003", &["n003"]),
        ("1650002", "/gpus/GPU-1650002", &["Last seen in"]),
        ("00c0ffee00c0ffee", "/faults?", &["1 fault since"]),
        ("GPU lost", "/faults?", &["1 fault since"]),
        ("yesterday", "/faults?", &["2 faults since"]),
        (&date, "/faults?", &["2 faults since"]),
    ] {
        let mut url = reqwest::Url::parse(&format!("{}/search", server.dashboard_url)).unwrap();
        url.query_pairs_mut().append_pair("q", text);
        let reached = block_on(async { http_client().get(url).send().await.unwrap().url().to_string() });
        let path = reached.strip_prefix(&server.dashboard_url).unwrap();
        assert!(path.starts_with(address), "{text} led to {path}");
        page(&server, path, parts);
    }
    page(&server, "/faults?gpu=1650002&node=n[001-003]&kind=GPU+lost&pci=3C:00.0&from=yesterday", &["1 fault since"]);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn on_a_phone_a_person_finds_a_job_pins_a_period_and_goes_back_a_page() {
    let (server, browser) = (fleet(), Browser::start());
    let crash = |number: u64| json!({"type": "fault", "time": ago(10 + number), "node": "n004", "kind": "thermal"});
    server.import_lines((0..120).map(crash));
    browser.emulate_width(390);
    browser.open(&format!("{}/jobs", server.dashboard_url));
    browser.fill("//main//input[@name='user']", "bob");
    browser.fill("//main//input[@name='since']", "yesterday");
    browser.click("//button[.='Filter']");
    browser.click("//main//input[@value='bob']/following::tbody//a[.='6000_7']");
    browser.text("//h1[contains(., 'Job 6007')]");
    assert!(browser.text("//main").contains(LONG_PATH));
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 390);

    browser.open(&format!("{}/faults?view=list&kind=thermal", server.dashboard_url));
    browser.click("//a[.='Pin']");
    browser.text("//a[.='Pinned']");
    let rows = || browser.evaluate("[...document.querySelectorAll('tbody a.title')].map(it => it.href)");
    let first = rows();
    browser.click("//a[.='Older']");
    browser.text("//a[.='Newer']");
    let second = rows();
    browser.click("//a[.='Older']");
    browser.click("//a[.='Newest']/following-sibling::a[.='Newer']");
    browser.text("//div[@class='pager'][not(a[.='Newest'])]");
    assert!(first != second && rows() == second && first.as_array().unwrap().len() == 50);
    assert_eq!(browser.complaints(), Vec::<String>::new());
}
