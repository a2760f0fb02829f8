//! What the daemons share: logging, signals and the service manager.

mod logging;

use std::{thread, time::Duration};

use faultline_proto::text::printable;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub use self::logging::init_logging;
use crate::config::AtStart;

/// A token that SIGTERM or SIGINT cancels.
pub fn shutdown_token() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let token = CancellationToken::new();
    let cancel = token.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        notify(&[NotifyState::Stopping]);
        cancel.cancel();
    });
    Ok(token)
}

/// SIGHUP. Call it before anything slow, since until then the signal ends the process.
pub fn reload_requests() -> std::io::Result<Signal> {
    signal(SignalKind::hangup())
}

/// Runs a reload, which must change nothing if it fails, and tells the log and systemd how it went.
pub async fn reload(at_start: &AtStart<'_>, work: impl Future<Output = anyhow::Result<()>>) {
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        notify(&[NotifyState::Reloading, now]);
    }
    let outcome = async {
        let unapplied = at_start.changed()?;
        work.await.map(|()| unapplied)
    };
    match outcome.await {
        Ok(unapplied) if !unapplied.is_empty() => {
            let names = unapplied.join(", ");
            tracing::warn!("reloaded the configuration, but only a restart applies the change of {names}");
            notify(&[
                NotifyState::Ready,
                NotifyState::Status(&format!("Only a restart applies {}", printable(&names))),
            ]);
        }
        Ok(_) => {
            tracing::info!("reloaded the configuration");
            notify(&[NotifyState::Ready, NotifyState::Status("")]);
        }
        Err(error) => {
            tracing::error!("cannot reload, so the old configuration stays: {error:#}");
            notify(&[NotifyState::Ready, NotifyState::Status("The last reload failed; the old configuration stays")]);
        }
    }
}

/// Tells systemd that the daemon is ready, and feeds its watchdog for as long as `progress` keeps rising.
///
/// It must rise every few seconds in a daemon that is idle or waiting for a neighbour, as a restart mends neither.
pub fn announce_ready(progress: impl Fn() -> u64 + Send + 'static) {
    notify(&[NotifyState::Ready]);
    let Some(timeout) = sd_notify::watchdog_enabled() else { return };
    let period = (timeout / 8).min(Duration::from_secs(5));
    thread::spawn(move || {
        let mut seen = progress();
        loop {
            thread::sleep(period);
            if std::mem::replace(&mut seen, progress()) != seen {
                notify(&[NotifyState::Watchdog]);
            }
        }
    });
}

/// Raises the limit on open files to what the system allows: the usual 1,024 is less than a fleet's connections.
pub fn raise_open_file_limit() {
    let raised =
        getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    if let Err(error) = raised {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
