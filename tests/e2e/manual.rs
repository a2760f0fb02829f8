//! The manual's commands, run as they are printed. Those of the two guides to installing are run by their own tests.

use std::{env, fs, path::Path, process::Command};

use tempfile::TempDir;

use crate::{
    packaging::{code_blocks, in_repository},
    support::{Process, Server, faultline, stdout},
};

const PAGES: [&str; 8] = ["try", "jobs", "rollouts", "querying", "alerts", "security", "nodes", "operating"];

#[test]
fn every_command_works_on_the_demo() {
    let folder = TempDir::new().unwrap();
    let mut up = faultline();
    up.args(["up", "--demo", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--engine", Server::engine()]);
    let mut up = Process::spawn(up.arg("--data-dir").arg(folder.path()));
    let serving = up.wait_for_line("serving gRPC");
    let server = serving.split_whitespace().find(|word| word.starts_with("http")).unwrap();
    up.wait_for_line("Ctrl-C stops the demo");
    fs::write(folder.path().join("slurm-81234.out"), "RuntimeError: CUDA error: out of memory\n").unwrap();
    let programs = Path::new(env!("CARGO_BIN_EXE_faultline")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), env::var("PATH").unwrap());

    for page in PAGES {
        let script = code_blocks(&format!("docs/{page}.md"), "sh").concat();
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", &script]).current_dir(&folder).env_clear().env("PATH", &path);
        let printed = stdout(bash.env("FAULTLINE_SERVER", server).env("HOME", folder.path()));
        assert!(!printed.is_empty(), "{page} has no commands");
        if page == "jobs" {
            let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
            assert!(words(&printed).contains(&words(&code_blocks("docs/jobs.md", "text")[0])), "{printed}");
        }
    }
    assert!(up.terminate().success());
}

#[test]
fn the_example_of_site_rules_is_valid() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, code_blocks("docs/detection.md", "toml").concat()).unwrap();
    assert!(stdout(faultline().args(["rules", "--check", "--rules"]).arg(file.path())).contains("valid"));
}

/// As GitHub makes it of a heading.
fn anchor(heading: &str) -> String {
    let kept =
        heading.trim_start_matches('#').trim_start().chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let docs = walkdir::WalkDir::new(in_repository("docs")).into_iter().map(|entry| entry.unwrap().into_path());
    let pages = docs.chain(["README.md", "CHANGELOG.md"].map(in_repository));
    for page in pages.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        for link in
            text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).filter(|it| !it.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{}: {link}", page.display());
        }
    }
}
