//! One line of history, checked as the aggregator will check it.

use std::borrow::Cow;

use faultline_proto::{Event, text::clip};
use serde::Deserialize;
use serde_json::Value;

use super::{check, complete::identify};

const TYPES: &str =
    "node, fault, silence, maintenance, retire, clear, stay, ending, mute, reading, hourly_reading or import";

pub fn parse(line: &[u8]) -> Result<Event, String> {
    let text = str::from_utf8(line).map_err(|_| "it is not UTF-8 text".to_owned())?;
    if !text.starts_with('{') {
        return Err(format!("{:?} is not a JSON object; history has one on each line", clip(text, 40)));
    }
    let mut event = typed(text).or_else(|problem| match tidied(text) {
        Some(tidy) => typed(&tidy),
        None => Err(problem),
    })?;
    // The id is of what the line says, so it comes before the check, which tidies.
    if let Event::Fault(fault) = &mut event {
        identify(fault);
    }
    check::event(&mut event).map(|()| event)
}

/// Reads the type first, since serde's own tagging copies every value and loses the position of a mistake.
fn typed(text: &str) -> Result<Event, String> {
    #[derive(Deserialize)]
    struct Tag<'a> {
        #[serde(borrow, rename = "type", default)]
        name: Cow<'a, str>,
    }
    let explain = |error: serde_json::Error| {
        let message = error.to_string();
        let message = clip(message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message), 400);
        let preface = if error.is_data() { "" } else { "it is not valid JSON: " };
        format!(
            "{preface}{message}{}",
            key_before(text, &error).map(|key| format!(" (at {key:?})")).unwrap_or_default()
        )
    };
    let event = match &*serde_json::from_str::<Tag>(text).map_err(explain)?.name {
        "node" => serde_json::from_str(text).map(Event::Node),
        "fault" => serde_json::from_str(text).map(Event::Fault),
        "silence" => serde_json::from_str(text).map(Event::Silence),
        "maintenance" => serde_json::from_str(text).map(Event::Maintenance),
        "retire" => serde_json::from_str(text).map(Event::Retire),
        "clear" => serde_json::from_str(text).map(Event::Clear),
        "stay" => serde_json::from_str(text).map(Event::Stay),
        "ending" => serde_json::from_str(text).map(Event::Ending),
        "mute" => serde_json::from_str(text).map(Event::Mute),
        "reading" => serde_json::from_str(text).map(Event::Reading),
        "hourly_reading" => serde_json::from_str(text).map(Event::HourlyReading),
        "import" => serde_json::from_str(text).map(Event::Import),
        "acknowledgement" => serde_json::from_str(text).map(Event::Acknowledgement),
        "" => return Err(format!("it has no \"type\"; expected {TYPES}")),
        other => return Err(format!("unknown type {:?}; expected {TYPES}", clip(other, 40))),
    };
    event.map_err(explain)
}

/// The key whose value a mistake is in or follows.
fn key_before<'a>(text: &'a str, error: &serde_json::Error) -> Option<&'a str> {
    let (before, _) = clip(text, error.column()).rsplit_once("\":")?;
    before.rsplit('"').next().map(|key| clip(key, 40))
}

/// The line without the liberties that scripts take, if it took any: null for an unknown value,
/// and a number for a job's id or a label.
fn tidied(text: &str) -> Option<String> {
    fn drop_nulls(value: &mut Value) {
        if let Value::Object(object) = value {
            object.retain(|_, value| !value.is_null());
            object.values_mut().for_each(drop_nulls);
        }
    }
    let quote = |value: &mut Value| {
        if value.is_number() || value.is_boolean() {
            *value = value.to_string().into();
        }
    };
    let given: Value = serde_json::from_str(text).ok()?;
    let mut tidy = given.clone();
    drop_nulls(&mut tidy);
    for path in ["/job/id", "/job/user", "/id"] {
        tidy.pointer_mut(path).into_iter().for_each(quote);
    }
    for path in ["/labels", "/details"] {
        tidy.pointer_mut(path)
            .and_then(Value::as_object_mut)
            .into_iter()
            .flat_map(|map| map.values_mut())
            .for_each(quote);
    }
    (tidy != given).then(|| tidy.to_string())
}
