//! The thread that runs one follower. Each remote mount has its own, so that a hung one stalls no other.

use std::{
    io,
    os::fd::AsFd,
    path::PathBuf,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::eventfd::{EfdFlags, EventFd},
};
use tokio_util::sync::CancellationToken;

use super::{follower::Follower, health::Health};
use crate::{sources::stream::ROUND_SPACING, workers::Workers};

/// How long it reads on after it is told to stop.
const LAST_READING: Duration = Duration::from_secs(2);

type Order = Box<dyn FnOnce(&mut Follower) + Send>;

pub struct MountThread {
    /// The remote mount that it serves. One thread serves all local files.
    pub mount: Option<PathBuf>,
    pub health: Arc<Health>,
    orders: Sender<Order>,
    wake: Arc<EventFd>,
}

impl MountThread {
    pub fn spawn(mount: Option<PathBuf>, follower: Follower, workers: &Workers, ephemeral: bool) -> io::Result<Self> {
        let wake = Arc::new(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?);
        let ((orders, inbox), stop) = (mpsc::channel(), workers.stop.clone());
        let thread = Self { mount, health: follower.health.clone(), orders, wake: wake.clone() };
        workers.spawn("files", move || run(follower, &inbox, &wake, &stop).close(ephemeral))?;
        Ok(thread)
    }

    pub fn order(&self, order: impl FnOnce(&mut Follower) + Send + 'static) {
        // Either fails only once the thread has ended.
        let _ = self.orders.send(Box::new(order));
        let _ = self.wake.write(1);
    }
}

fn run(mut follower: Follower, inbox: &Receiver<Order>, wake: &EventFd, stop: &CancellationToken) -> Follower {
    while !stop.is_cancelled() {
        let started = Instant::now();
        inbox.try_iter().for_each(|order| order(&mut follower));
        let next = follower.round(started);
        if next <= started {
            continue;
        }
        thread::sleep((started + ROUND_SPACING).saturating_duration_since(Instant::now()));
        let descriptors = [Some(wake.as_fd()), follower.notifier.descriptor()];
        let mut waits: Vec<_> =
            descriptors.into_iter().flatten().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let longest = next.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
        // A signal only brings the next round forward.
        let _ = poll(&mut waits, PollTimeout::try_from(longest).unwrap_or(PollTimeout::ZERO));
        let _ = wake.read();
    }
    let stopped = Instant::now();
    follower.look_again(stopped);
    loop {
        let now = Instant::now();
        if follower.round(now) > now || stopped.elapsed() > LAST_READING {
            return follower;
        }
    }
}
