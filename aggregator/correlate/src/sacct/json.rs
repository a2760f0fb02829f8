//! `sacct --json`, whose shape has changed with most releases. It is read a job at a time, as a month of it is huge.

use std::{fmt, io::BufRead};

use faultline_proto::{Ending, Time};
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::{
    Context,
    row::{self, Row},
};

/// What Slurm has for a number that is not set.
const NO_VALUE: u64 = 0xffff_fffe;

pub fn is_start(text: &str) -> bool {
    let first_key =
        text.trim_start().strip_prefix('{').and_then(|rest| rest.trim_start().strip_prefix('"')?.split('"').next());
    first_key.is_some_and(|key| ["jobs", "meta", "errors", "warnings"].contains(&key))
}

pub fn read(
    input: impl BufRead,
    context: &Context,
    mut take: impl FnMut(Ending) -> Result<(), String>,
) -> Result<(), String> {
    let mut each = |job: Value| row(&job)?.ending(context)?.map_or(Ok(()), &mut take);
    let mut json = serde_json::Deserializer::from_reader(input);
    // Several days' answers are often joined.
    loop {
        json.deserialize_map(Jobs(&mut each)).map_err(|error| error.to_string())?;
        if json.end().is_ok() {
            return Ok(());
        }
    }
}

/// Visits the whole answer, and then its list of jobs.
struct Jobs<'a>(&'a mut dyn FnMut(Value) -> Result<(), String>);

impl<'de> Visitor<'de> for Jobs<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the output of sacct --json")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == "jobs" { map.next_value_seed(Jobs(self.0))? } else { map.next_value().map(|IgnoredAny| ())? }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut jobs: A) -> Result<(), A::Error> {
        while let Some(job) = jobs.next_element()? {
            (self.0)(job).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Jobs<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

/// A plain number, or since 23.02 one with flags.
fn number(value: &Value) -> Option<u32> {
    let number = value.as_u64().or_else(|| value["number"].as_u64().filter(|_| value["set"] != false))?;
    number.try_into().ok().filter(|_| number < NO_VALUE)
}

/// A string, or since 23.11 the first of a list.
fn text(value: &Value) -> &str {
    value.as_str().or(value[0].as_str()).unwrap_or_default()
}

fn row(job: &Value) -> Result<Row, String> {
    let raw_id = number(&job["job_id"]).ok_or("a job has no job_id")?.to_string();
    let part = |whole: &Value, sign: char, index: &Value| {
        Some(format!("{}{sign}{}", number(whole).filter(|id| *id > 0)?, number(index)?))
    };
    let shown = part(&job["array"]["job_id"], '_', &job["array"]["task_id"]);
    let shown = shown.or_else(|| part(&job["het"]["job_id"], '+', &job["het"]["job_offset"]));
    let resources = job["tres"]["allocated"].as_array().into_iter().flatten().filter(|it| it["type"] == "gres");
    let count = |is_it: fn(&str) -> bool| {
        resources
            .clone()
            .filter(|it| is_it(text(&it["name"])))
            .filter_map(|it| number(&it["count"]))
            .reduce(u32::saturating_add)
    };
    let mut row = Row {
        id: shown.unwrap_or_else(|| raw_id.clone()),
        raw_id,
        cluster: text(&job["cluster"]).into(),
        user: text(&job["user"]).into(),
        name: text(&job["name"]).into(),
        nodes: text(&job["nodes"]).into(),
        failed_node: text(&job["failed_node"]).into(),
        gpus: count(|name| name == "gpu").or_else(|| count(|name| name.starts_with("gpu:"))),
        restarts: number(&job["restart_cnt"]),
        ..status(job, &job["state"]["current"])?
    };
    for step in job["steps"].as_array().into_iter().flatten() {
        row.add_step(Row { nodes: text(&step["nodes"]["range"]).into(), ..status(step, &step["state"])? });
    }
    Ok(row)
}

/// What a job and a step have alike.
fn status(record: &Value, state: &Value) -> Result<Row, String> {
    let time = |key| {
        number(&record["time"][key]).filter(|seconds| *seconds > 0).map(|seconds| Time::from_seconds(seconds.into()))
    };
    let (exit, state) = (&record["exit_code"], row::state(text(state))?);
    let signal = number(&exit["signal"]["id"]).or(number(&exit["signal"]["signal_id"]));
    // Some exit codes are lost, and then show as a success beside the state FAILED.
    let exit_code = number(&exit["return_code"]).filter(|code| *code > 0 || state != "FAILED");
    Ok(Row {
        state,
        exit_code: exit_code.and_then(|code| code.try_into().ok()),
        signal: signal.and_then(|signal| signal.try_into().ok()),
        submitted: time("submission"),
        start: time("start"),
        end: time("end"),
        ..Row::default()
    })
}
