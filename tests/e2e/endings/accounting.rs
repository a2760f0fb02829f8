//! `import` of sacct's output, and `job-ended`.

use std::fs;

use faultline_proto::Time;

use super::await_verdict;
use crate::support::{Server, error_line, stdout};

#[test]
fn accounting_is_imported_in_its_own_zone_and_an_epilog_reports_without_making_a_node() {
    let (server, file) = (Server::start(&[]), tempfile::NamedTempFile::new().unwrap());
    let day =
        Time::now().timestamp().checked_sub(jiff::SignedDuration::from_hours(48)).unwrap().strftime("%F").to_string();
    let row = format!("8_1|9|ada|OUT_OF_MEMORY|0:125|{day}T10:00:00|{day}T12:00:00|n[1-2]|gres/gpu=4");
    fs::write(&file, format!("JobID|JobIDRaw|User|State|ExitCode|Start|End|NodeList|AllocTRES\n{row}\n")).unwrap();
    for _ in 0..2 {
        stdout(server.command(&["import", "--timezone=Asia/Tokyo"]).arg(file.path()));
    }
    let verdict = await_verdict(&server, "8_1", "failed application host_out_of_memory");
    assert_eq!((&verdict["gpu_hours_lost"], &verdict["ended"]), (&8.0.into(), &format!("{day}T03:00:00Z").into()));
    assert!(verdict["attempts"].is_null(), "{verdict}");

    fs::write(&file, format!("JobIDRaw|State|ExitCode|End\n10|TIMEOUT|0:0|{}\n", Time::now().seconds())).unwrap();
    stdout(server.command(&["job-ended", "--epilog"]).stdin(file.reopen().unwrap()));
    await_verdict(&server, "10", "time_limit none -");
    assert_eq!(server.json(&["nodes"]).len(), 0);

    fs::write(&file, "11|FAILED|1:0\n").unwrap();
    assert!(error_line(server.command(&["import"]).arg(file.path())).contains("leave out --noheader"));
}
