//! A node's past, as what changed and when.

use faultline_model::attributes;
use faultline_proto::{Event, HistoryEvent, NodeState, SourceState, Time};
use maud::{Markup, html};

use crate::web::{
    parts,
    words::{self, by},
};

const MOST_OPEN: usize = 8;

pub fn changes(history: &[HistoryEvent]) -> Markup {
    let mut changes = describe(history.iter().filter_map(|line| line.event.as_ref()));
    changes.reverse();
    let (recent, earlier) = changes.split_at(changes.len().min(MOST_OPEN));
    let rows = |changes: &[(Time, String)]| {
        html! { ul.rows { @for (time, change) in changes { li { (change) p { (parts::when(Some(*time))) } } } } }
    };
    html! {
        @if changes.is_empty() { p.muted { "No change has been recorded." } } @else { (rows(recent)) }
        @if !earlier.is_empty() { details { summary { (words::counted(earlier.len(), "earlier change")) } (rows(earlier)) } }
    }
}

fn describe<'a>(events: impl Iterator<Item = &'a Event>) -> Vec<(Time, String)> {
    let (mut changes, mut previous, mut was_away) = (Vec::new(), None::<&NodeState>, false);
    for event in events {
        let sentences = match event {
            Event::Node(state) => {
                let back = std::mem::take(&mut was_away).then(|| "Reported again".to_owned());
                back.into_iter().chain(differences(previous.replace(state), state)).collect()
            }
            Event::Silence(_) => vec!["Fell silent".to_owned()],
            Event::Maintenance(window) => {
                let what = match window.until.filter(|&until| until > event.at()) {
                    Some(until) => format!("Maintenance until {}", words::full_time(until)),
                    None => "Maintenance ended".to_owned(),
                };
                vec![words::dotted([&what, &window.reason, &by(&window.by)])]
            }
            Event::Retire(word) => vec![words::dotted(["Retired", &word.reason, &by(&word.by)])],
            Event::Clear(word) => {
                vec![words::dotted(["Declared healthy", &word.pci, &word.component, &word.reason, &by(&word.by)])]
            }
            _ => Vec::new(),
        };
        was_away |= matches!(event, Event::Silence(_) | Event::Retire(_));
        changes.extend(sentences.into_iter().map(|sentence| (event.at(), sentence)));
    }
    changes
}

fn differences(before: Option<&NodeState>, after: &NodeState) -> Vec<String> {
    let Some(before) = before else {
        let driver = Some(&after.driver_version).filter(|version| !version.is_empty());
        return vec![driver.map_or("First record".to_owned(), |version| format!("First record, on driver {version}"))];
    };
    let count = |state: &NodeState| state.gpu_count.map(|count| count.to_string()).unwrap_or_default();
    let values = [
        ("Driver", &before.driver_version, &after.driver_version),
        ("Kernel", &before.kernel_release, &after.kernel_release),
        ("Agent", &before.agent_version, &after.agent_version),
        ("GPU model", &before.gpu_model, &after.gpu_model),
        ("GPU count", &count(before), &count(after)),
    ];
    let known = |value: &str| if value.is_empty() { "unknown".to_owned() } else { value.to_owned() };
    let changed = values.into_iter().filter(|(_, from, to)| from != to);
    let mut changes: Vec<String> =
        changed.map(|(what, from, to)| format!("{what} {} → {}", known(from), known(to))).collect();
    for (name, to) in after.attributes.iter().filter(|(name, _)| *name != attributes::KERNEL) {
        let from = before.attributes.get(name).filter(|from| *from != to);
        changes.extend(from.map(|from| format!("{name} {from} → {to}")));
    }
    let happenings = [
        ("Rebooted", before.boot_id != after.boot_id && !before.boot_id.is_empty() && !after.boot_id.is_empty()),
        ("Labels changed", before.labels != after.labels),
        ("Left the fleet", after.offline && !before.offline),
        ("Rejoined the fleet", before.offline && !after.offline),
    ];
    changes.extend(happenings.into_iter().filter(|&(_, happened)| happened).map(|(what, _)| what.to_owned()));
    let replaced = after.gpus.iter().filter(|new| {
        before
            .gpus
            .iter()
            .any(|old| old.pci == new.pci && old.uuid != new.uuid && !old.uuid.is_empty() && !new.uuid.is_empty())
    });
    changes.extend(replaced.map(|gpu| format!("GPU at {} replaced", gpu.pci)));
    for source in &after.sources {
        match (before.failed_sources().any(|failed| failed.name == source.name), source.state()) {
            (false, SourceState::Failed) => changes.push(format!("Source {} failed: {}", source.name, source.reason)),
            (true, SourceState::Active) => changes.push(format!("Source {} works again", source.name)),
            _ => {}
        }
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn states_become_what_changed_between_them() {
        let lines = [
            r#"{"type":"node","driver_version":"570","boot_id":"a","gpus":[{"pci":"p","uuid":"1"}]}"#,
            r#"{"type":"node","driver_version":"570","boot_id":"a","gpus":[{"pci":"p","uuid":"1"}]}"#,
            r#"{"type":"silence"}"#,
            r#"{"type":"node","driver_version":"580","boot_id":"b","gpus":[{"pci":"p","uuid":"2"}]}"#,
        ];
        let events: Vec<Event> = lines.map(|line| serde_json::from_str(line).unwrap()).into();
        let changes: Vec<String> = describe(events.iter()).into_iter().map(|(_, change)| change).collect();
        let expected = [
            "First record, on driver 570",
            "Fell silent",
            "Reported again",
            "Driver 570 → 580",
            "Rebooted",
            "GPU at p replaced",
        ];
        assert_eq!(changes, expected);
    }
}
