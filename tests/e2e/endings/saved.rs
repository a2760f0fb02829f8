//! `scan --verdict`.

use std::fs;

use serde_json::Value;

use crate::support::{error_line, faultline, json_lines, stdout};

#[test]
fn each_made_up_ending_gets_its_outcome_blame_and_first_cause() {
    let folder = tempfile::tempdir().unwrap();
    let (job_log, kernel_log) = (folder.path().join("job.out"), folder.path().join("kernel.log"));
    let cases = include_str!("cases.txt").replace("\n## kernel\n", "\n\0");
    let mut mistakes = Vec::new();
    for case in cases.split("\n## ").skip(1) {
        let (heading, text) = case.split_once('\n').unwrap();
        let [name, wanted, words] = heading.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
            panic!("{heading}")
        };
        let (output, kernel) = text.split_once('\0').unwrap_or((text, ""));
        fs::write(&job_log, output).and(fs::write(&kernel_log, kernel)).unwrap();
        let options = ["scan", "--verdict", "--json", "--timezone=UTC", "--written=2026-03-02"];
        let verdict = json_lines(&stdout(faultline().args(options).args([&job_log, &kernel_log]))).remove(0);
        let cause = &verdict["first_cause"];
        let word = |value: &Value| if value.is_null() { "-".into() } else { value.to_string().replace('"', "") };
        let got = [&verdict["outcome"], &verdict["blame"], &cause["kind"], &cause["rank"], &cause["node"]]
            .map(word)
            .join(" ");
        if got != wanted || !words.split(", ").all(|word| cause.to_string().contains(word)) {
            mistakes.push(format!("{name}: {got}, not {wanted}, in {verdict}"));
        }
    }
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
}

#[test]
fn an_errors_text_is_masked_and_cannot_drive_the_terminal() {
    let log = tempfile::NamedTempFile::new().unwrap();
    fs::write(&log, "[rank2]: ValueError: no s3://ada:hunter2@store \x1b]0;x\x07\n").unwrap();
    let text = stdout(faultline().args(["scan", "--verdict"]).arg(log.path()));
    assert!(text.starts_with("Application. Rank 2 raised ValueError."), "{text}");
    assert!(text.contains("s3://ada:***@store") && !text.contains(['\x1b', '\x07']), "{text}");
}

#[test]
fn no_verdict_is_given_on_a_part_of_the_logs() {
    let error = error_line(faultline().args(["scan", "--verdict", "/dev/null", "/no/such.log"]));
    assert!(error.contains("cannot read /no/such.log"), "{error}");
}
