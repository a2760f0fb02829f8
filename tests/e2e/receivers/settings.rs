//! Filters, mutes and reloads that would otherwise do nothing in silence.

use std::fs;

use nix::sys::signal::Signal;
use tempfile::NamedTempFile;

use super::{lose_gpus, receiver, wait_for_log};
use crate::support::{Server, Webhook, error_line, faultline};

#[test]
fn a_misspelt_filter_is_refused_by_name() {
    for (only, complaint) in [
        ("alertnmae = 'x'", r#"receiver pager: only: unknown label "alertnmae"; did you mean alertname?"#),
        ("alertname = 'GpuNeedAction'", "did you mean GpuNeedsAction?"),
        ("severity = 'critcal'", "did you mean critical?"),
    ] {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, format!("[[receiver]]\nname = 'pager'\nurl = 'http://127.0.0.1:1'\nonly = {{ {only} }}"))
            .unwrap();
        let error = error_line(faultline().args(["serve", "--check-config", "--config"]).arg(file.path()));
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn a_mute_works_as_typed_or_is_refused_and_a_reload_names_what_it_leaves() {
    let sink = Webhook::start();
    let config = receiver("pager", &sink, "");
    let mut server = Server::with_config(&config, &[]);
    for (label, complaint) in [("alertnam=x", "did you mean alertname?"), ("pci=3C", "not a PCI address")] {
        let error = error_line(&mut server.command(&["mute", label, "--for", "1h"]));
        assert!(error.contains(complaint), "{error}");
    }
    server.json(&["mute", "pci=00000000:00:00.0", "node=n[1-3]", "--for", "1h"]);
    lose_gpus(&server, "n2", 1);
    wait_for_log(&server, "pager", &["muted"]);

    fs::write(server.config_file(), format!("retention.fault_days = 30\n{config}")).unwrap();
    server.process.signal(Signal::SIGHUP);
    server.process.wait_for_line("only a restart applies the change of retention.fault_days");
}
