//! The dashboard, in a real browser and as plain pages, and what Prometheus and Grafana see.

mod acting;
mod boards;
mod browser;
mod finding;
mod monitoring;
pub mod story;
mod trust;

use std::{collections::BTreeSet, time::Duration};

use faultline_proto::Time;

use self::{
    browser::Browser,
    story::{BAD_DRIVER, JOB, MARKUP},
};
use crate::support::{Server, block_on, http_client};

fn ago(minutes: u64) -> Time {
    Time::from_seconds(Time::now().seconds()) - Duration::from_secs(60 * minutes)
}

/// A page that must hold each of these, and none of those that begin with `!`.
#[track_caller]
fn page(server: &Server, path: &str, parts: &[&str]) -> String {
    let (status, page) = server.get(path);
    let body = page.split_once("<main").map_or(&*page, |(_, main)| main);
    assert_eq!(status, 200, "{path}: {body}");
    for part in parts {
        let holds = part.strip_prefix('!').map_or(body.contains(part), |part| !body.contains(part));
        assert!(holds, "{path} fails {part:?}: {body}");
    }
    page
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn an_alert_leads_to_its_evidence_a_fault_and_its_job_with_markup_shown_as_text() {
    let server = story::told();
    let browser = Browser::start();
    browser.open(&server.dashboard_url);
    browser.click("//a[text()='Driver regression']");
    assert!(browser.text("//p[@class='lead']").contains(BAD_DRIVER));
    assert!(browser.text("//section[header/h2='Evidence']").contains("Alerts at"));

    browser.click("//section[header/h2='Some faults behind it']//tbody//a");
    assert!(browser.text("//h1").contains("GPU lost"));
    assert!(browser.text("//pre").contains(MARKUP));

    browser.click("//a[contains(., 'verdict')]");
    assert!(browser.text("//h1[contains(., 'Job')]").contains("Driver fault"));
    assert!(browser.text("//section[header/h2='Job']").contains(MARKUP));
    assert!(browser.text("//section[header/h2='Timeline across nodes']").contains("First cause"));
    assert_eq!(browser.evaluate("document.querySelectorAll('script, main img').length"), 0);

    // By keyboard alone: past the link that skips the header and the logo, to the second section.
    browser.press(&[Browser::TAB, Browser::TAB, Browser::TAB, Browser::TAB, Browser::ENTER]);
    browser.text("//h1[text()='Alerts']");

    browser.emulate_width(360);
    for path in [
        "/",
        "/alerts",
        "/drivers",
        "/faults",
        "/jobs",
        "/nodes",
        "/report",
        "/nodes/n000",
        "/gpus/GPU-n000",
        "/faults/lost-0",
        JOB,
    ] {
        browser.open(&format!("{}{path}", server.dashboard_url));
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 360, "{path} is wider than a phone");
    }
    assert_eq!(browser.complaints(), Vec::<String>::new());
}

fn links(page: &str) -> impl Iterator<Item = String> {
    page.split(" href=\"").skip(1).map(|rest| rest.split('"').next().unwrap().replace("&amp;", "&"))
}

/// What sort of address this is: its section and the names of its parameters.
fn shape(link: &str) -> Vec<String> {
    let (path, query) = link.split_once('?').unwrap_or((link, ""));
    let segments = path.split('/').enumerate().map(|(index, segment)| if index == 2 { "*" } else { segment });
    let names = query.split('&').map(|pair| pair.split('=').next().unwrap());
    segments
        .chain(names.filter(|name| !["", "since", "until", "view", "started"].contains(name)))
        .map(str::to_owned)
        .collect()
}

#[test]
fn every_sort_of_link_leads_to_a_page_that_keeps_logs_as_text() {
    let server = story::told();
    let (mut queue, mut shapes) = (vec!["/".to_owned()], BTreeSet::new());
    while let Some(link) = queue.pop() {
        let (status, page) = server.get(&link);
        assert_eq!(status, 200, "{link}: {page}");
        if page.starts_with("<!DOCTYPE") {
            assert!(!page.contains("<script") && !page.contains(" style=") && !page.contains('\x1b'), "{link}");
            let onward: Vec<String> = links(&page).filter(|link| link != "#main").collect();
            assert!(onward.iter().all(|link| link.starts_with('/') && !link.starts_with("//")), "{onward:?}");
            queue.extend(onward.into_iter().filter(|link| shapes.insert(shape(link))));
        }
    }
    for view in ["/alerts/x", "/faults/x", "/jobs/x", "/nodes/x", "/gpus/x", "/gpus/x/report", "/drivers", "/report"] {
        assert!(shapes.contains(&shape(view)), "no link leads to {view}");
    }

    let report = server.get("/gpus/GPU-n000/report").1;
    assert!(
        report.contains("SERIAL-n000") && report.contains("Xid 79") && report.contains("ecc_uncorrectable"),
        "{report}"
    );
    assert!(!report.contains("private"), "a job's output reached the vendor: {report}");

    let fleet = server.get("/").1;
    assert!(
        ["Simulated fleet", "journal: permission denied", "Reboot the node"].iter().all(|text| fleet.contains(text))
    );
    assert!(server.get("/faults/lost-0").1.contains("peak 88 °C"));
    assert!(server.get("/nodes/n000").1.contains(&format!("→ {BAD_DRIVER}")));
    assert!(server.get("/faults?q=PRIVATE").1.contains("1 fault since"));
    for (sought, title) in
        [("n007", "n007"), ("81234", "Job 81234"), ("GPU-n001", "n001 · "), ("no such thing", "Faults")]
    {
        assert!(server.get(&format!("/search?q={sought}")).1.contains(&format!("<title>{title}")), "{sought}");
    }
}

#[test]
fn an_empty_install_says_what_to_do_and_a_bad_address_what_is_wrong() {
    let server = Server::start(&[]);
    for (path, status, text) in [
        ("/", 200, "faultline agent --server"),
        ("/alerts", 200, "faultline test-alert"),
        ("/drivers", 200, "faultline doctor"),
        ("/faults", 200, "--watch"),
        ("/faults?since=teatime", 400, "expected a time such as"),
        ("/faults?since=0001-01-01&until=9999-01-01", 200, "No faults match"),
        ("/faults?kind=gpu_lots", 400, "did you mean gpu_lost?"),
        ("/faults?since=2026-02-01&until=2026-01-01", 400, "ends before it starts"),
        ("/nodes?page=99", 200, "faultline agent"),
        ("/report", 200, "Start agents"),
        ("/nodes/%3Cb%3E", 404, "&lt;b&gt;"),
        ("/faults/x", 404, "Not found"),
        ("/jobs/team%2Fpod", 404, "Not found"),
        ("/alerts/x", 404, "Not found"),
        ("/gpus/x", 404, "Not found"),
        ("/elsewhere", 404, "no page at this address"),
    ] {
        let (found, page) = server.get(path);
        assert!(found == status && page.contains(text), "{path} gave {found}: {page}");
    }
    let page =
        block_on(async { http_client().get(format!("{}/?refresh=1", server.dashboard_url)).send().await.unwrap() });
    assert!(page.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none';"));
    assert_eq!(page.headers()["refresh"], "10");
}
