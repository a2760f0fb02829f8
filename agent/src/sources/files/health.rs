//! Whether a follower moves, and how much it has read.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use faultline_host::lock;

const STUCK_AFTER: Duration = Duration::from_secs(30);

/// How a follower is doing, for other threads to see.
pub struct Health {
    moved: Mutex<Instant>,
    trouble: Mutex<Option<String>>,
    pub followed: AtomicU64,
    pub read_bytes: AtomicU64,
}

impl Default for Health {
    fn default() -> Self {
        Self { moved: Instant::now().into(), trouble: None.into(), followed: 0.into(), read_bytes: 0.into() }
    }
}

impl Health {
    pub fn note_read(&self, bytes: u64) {
        *lock(&self.moved) = Instant::now();
        self.read_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn note_round(&self, followed: usize) {
        *lock(&self.moved) = Instant::now();
        self.followed.store(followed as u64, Ordering::Relaxed);
    }

    pub fn set_trouble(&self, trouble: Option<String>) {
        *lock(&self.trouble) = trouble;
    }

    pub fn trouble(&self) -> Option<String> {
        lock(&self.trouble).clone()
    }

    pub fn is_stuck(&self) -> bool {
        lock(&self.moved).elapsed() > STUCK_AFTER
    }
}
