//! The API's vocabulary in plain words.

use faultline_correlate::alert_types::AlertType;
use faultline_proto::{Action, Kind, Time, parse};

use super::units;

pub fn kind(kind: Kind) -> String {
    let kind = if kind == Kind::Unspecified { Kind::Other } else { kind };
    parse::special_title(kind).map_or_else(|| label(kind.name()), str::to_owned)
}

pub fn action(action: Action) -> &'static str {
    match action {
        Action::Unspecified => "",
        Action::None => "Nothing to do",
        Action::RestartJob => "Restart the job",
        Action::FixJob => "Fix the job",
        Action::FixEnvironment => "Fix the environment",
        Action::ResetGpu => "Reset the GPU",
        Action::RebootNode => "Reboot the node",
        Action::InspectHardware => "Inspect the hardware",
    }
}

pub fn alert(name: &str) -> &str {
    AlertType::named(name).map_or(name, |it| it.title)
}

/// `needs_action` as "Needs action".
pub fn label(name: &str) -> String {
    capitalised(&name.replace('_', " "))
}

/// An error's message, with a capital and a full stop.
pub fn sentence(message: &str) -> String {
    capitalised(message) + if message.ends_with(['.', '?']) { "" } else { "." }
}

fn capitalised(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

pub fn full_time(time: Time) -> String {
    time.timestamp().strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn count(count: impl TryInto<u64>) -> String {
    units::number(count.try_into().unwrap_or_default() as f64)
}

/// As in "1 node" and "10,000 nodes".
pub fn counted(number: impl TryInto<u64>, noun: &str) -> String {
    let number = count(number);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

pub fn by(name: &str) -> String {
    if name.is_empty() { String::new() } else { format!("by {name}") }
}

/// The parts that are known, with a dot between them.
pub fn dotted(parts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let parts: Vec<_> = parts.into_iter().collect();
    parts.iter().map(AsRef::as_ref).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" · ")
}
