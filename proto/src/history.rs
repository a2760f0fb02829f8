//! History as JSON Lines.

use crate::{Event, HistoryEvent, Time};

impl Event {
    pub fn at(&self) -> Time {
        self.time().unwrap_or_default()
    }

    pub fn time(&self) -> Option<Time> {
        match self {
            Self::Node(state) => state.time,
            Self::Fault(fault) => fault.time,
            Self::Silence(silence) => silence.time,
            Self::Maintenance(window) => window.time,
            Self::Retire(retirement) => retirement.time,
            Self::Clear(clearance) => clearance.time,
            Self::Stay(stay) => stay.first_seen,
            Self::Ending(ending) => ending.time,
            Self::Mute(mute) => mute.starts_at,
            Self::Reading(reading) | Self::HourlyReading(reading) => reading.time,
            Self::Import(import) => import.time,
            Self::Acknowledgement(word) => word.time,
        }
    }

    /// The value of the line's key `type`.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Node(_) => "node",
            Self::Fault(_) => "fault",
            Self::Silence(_) => "silence",
            Self::Maintenance(_) => "maintenance",
            Self::Retire(_) => "retire",
            Self::Clear(_) => "clear",
            Self::Stay(_) => "stay",
            Self::Ending(_) => "ending",
            Self::Mute(_) => "mute",
            Self::Reading(_) => "reading",
            Self::HourlyReading(_) => "hourly_reading",
            Self::Import(_) => "import",
            Self::Acknowledgement(_) => "acknowledgement",
        }
    }

    pub fn node(&self) -> &str {
        match self {
            Self::Node(state) => &state.node,
            Self::Fault(fault) => &fault.node,
            Self::Silence(silence) => &silence.node,
            Self::Maintenance(window) => &window.node,
            Self::Retire(retirement) => &retirement.node,
            Self::Clear(clearance) => &clearance.node,
            Self::Stay(stay) => &stay.node,
            Self::Reading(reading) | Self::HourlyReading(reading) => &reading.node,
            Self::Ending(_) | Self::Mute(_) | Self::Import(_) | Self::Acknowledgement(_) => "",
        }
    }

    pub fn is_reading(&self) -> bool {
        matches!(self, Self::Reading(_) | Self::HourlyReading(_))
    }

    /// Whether the alert rules see it. The others do not even move their clock.
    pub fn is_for_the_rules(&self) -> bool {
        !self.is_reading() && !matches!(self, Self::Stay(_) | Self::Ending(_) | Self::Mute(_) | Self::Import(_))
    }
}

impl From<Event> for HistoryEvent {
    fn from(event: Event) -> Self {
        Self { event: Some(event) }
    }
}
