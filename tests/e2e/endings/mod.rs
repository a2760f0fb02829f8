//! Why jobs ended: from saved logs, and through the agent, `run` and `import`. `tests/slurm` has a real Slurm's.

mod accounting;
mod live;
mod saved;

use serde_json::Value;

use crate::support::{Server, eventually};

/// A job's verdict, once its outcome, blame and first cause's kind read as `wanted`. A dash stands for no cause.
#[track_caller]
fn await_verdict(server: &Server, job: &str, wanted: &str) -> Value {
    eventually(&format!("job {job} to be {wanted}"), || {
        let answer = server.command(&["job", "--json", job]).output().unwrap().stdout;
        let verdict: Value = serde_json::from_slice(&answer).ok()?;
        let words = [&verdict["outcome"], &verdict["blame"], &verdict["first_cause"]["kind"]]
            .map(|it| it.as_str().unwrap_or("-"));
        (words.join(" ") == wanted).then_some(verdict)
    })
}
