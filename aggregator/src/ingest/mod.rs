//! From an agent's stream to the store.
//!
//! A batch is acknowledged only once all of it is durable. Any failure ends the stream, and the agent sends
//! again what was not acknowledged, which the store's keys make harmless.

mod batch;
mod clock;
mod fanout;
pub(crate) mod metrics;
mod ranks;
mod silence;
mod stream;
mod writer;

pub(crate) use batch::Batch;
pub(crate) use fanout::Fanout;
pub(crate) use silence::watch_for_silence;
pub(crate) use stream::Ingest;
pub(crate) use writer::Writer;
