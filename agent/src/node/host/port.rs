//! One InfiniBand, RoCE or EFA port from poll to poll.

use std::{collections::BTreeMap, time::Duration};

use faultline_proto::{Kind, Time};
use serde::{Deserialize, Serialize};

use crate::node::device_faults::{DeviceFault, INSPECT, WATCH};

const HOUR: Duration = Duration::from_secs(3600);
/// How long flaps are counted, and how long a link must then stay clean.
const WINDOW: Duration = Duration::from_secs(12 * 3600);
const FLAPS_TO_DRAIN: usize = 3;
/// InfiniBand's bit error rate of 1e-12 allows this many in an hour.
const SYMBOL_ERRORS_ALLOWED: u64 = 120;
/// `link_downed` has 8 bits, and stops there.
const MOST_LINK_DOWNS: u64 = 255;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortCounter {
    LinkDowned,
    SymbolErrors,
    IntegrityErrors,
    UnansweredCommands,
    LinkRecoveries,
    ReceiveErrors,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PortReading {
    /// As in `mlx5_3/1`.
    pub name: String,
    pub number: u32,
    pub guid: String,
    pub pci: String,
    pub board: String,
    pub firmware: String,
    pub link_layer: String,
    pub is_active: bool,
    pub megabits: Option<u64>,
    pub counters: BTreeMap<PortCounter, u64>,
}

impl PortReading {
    /// What stays the same when an adapter is renamed or moved.
    pub fn key(&self) -> String {
        let adapter = [&self.guid, &self.pci].into_iter().find(|id| !id.is_empty()).unwrap_or(&self.name);
        format!("{adapter}/{}", self.number)
    }

    pub fn name_by_address(&self) -> String {
        format!("{}/{}", self.pci, self.number)
    }

    pub fn is_peer_of(&self, other: &Self) -> bool {
        self.is_active && !self.board.is_empty() && (&self.board, &self.link_layer) == (&other.board, &other.link_layer)
    }

    /// Whether this is a new card in the other's slot, or a bond of the card's functions.
    pub fn takes_the_place_of(&self, other: &Self) -> bool {
        let card = |reading: &Self| reading.pci.rsplit_once('.').map(|(card, _)| card.to_owned());
        let is_bond = self.name.contains("bond") && card(self) == card(other);
        !self.pci.is_empty() && ((self.pci == other.pci && self.guid != other.guid) || is_bond)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trouble {
    Down,
    Slow,
    Flapping,
    LinkErrors,
}

impl Trouble {
    pub const ALL: [Self; 4] = [Self::Down, Self::Slow, Self::Flapping, Self::LinkErrors];

    pub fn may_be_a_start(self) -> bool {
        matches!(self, Self::Down | Self::Slow)
    }

    pub fn fault(self) -> DeviceFault {
        let (code, summary) = match self {
            Self::Down => ("port_down", "A fabric port that has been active is down."),
            Self::Slow => ("port_slow", "A fabric port runs slower than the node's others of its sort."),
            Self::Flapping => ("port_flapping", "A fabric port has lost its link three times in 12 hours."),
            Self::LinkErrors => ("port_link_errors", "A fabric port has more link errors than a sound link does."),
        };
        let advice =
            "Check the cable, its transceivers and the switch's port. If the port is meant to be so, clear it.";
        DeviceFault { advice: Some(advice), ..DeviceFault::new(code, Kind::Network, INSPECT, summary) }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Port {
    /// The last reading. Its counters are those of the last one that had any.
    pub last: PortReading,
    /// It has been active, so that someone misses it when it is down.
    pub is_in_use: bool,
    counted_at: Option<Time>,
    down_since: Option<Time>,
    slow_since: Option<Time>,
    accepted_megabits: Option<u64>,
    /// The latest few.
    flaps: Vec<Time>,
    is_flapping: bool,
    /// The rises of the last hour.
    symbol_errors: Vec<(Time, u64)>,
    bad_link_at: Option<Time>,
}

impl Port {
    pub fn has(&self, trouble: Trouble) -> bool {
        match trouble {
            Trouble::Down => self.down_since.is_some(),
            Trouble::Slow => self.slow_since.is_some(),
            Trouble::Flapping => self.is_flapping,
            Trouble::LinkErrors => self.bad_link_at.is_some(),
        }
    }

    /// Makes the next reading a baseline.
    pub fn forget_counters(&mut self) {
        self.counted_at = None;
    }

    /// Takes a poll, which has no reading if the port has vanished. Gives the warnings, each with its count.
    pub fn read(
        &mut self,
        reading: Option<&PortReading>,
        best_megabits: Option<u64>,
        is_booting: bool,
        now: Time,
    ) -> Vec<(DeviceFault, u64)> {
        self.forget_before(now - WINDOW);
        self.symbol_errors.retain(|(time, _)| now.since(*time) < HOUR);
        let Some(reading) = reading.filter(|reading| reading.is_active) else {
            if let Some(reading) = reading {
                self.last = PortReading { counters: std::mem::take(&mut self.last.counters), ..reading.clone() };
            }
            self.down_since = self.down_since.or(self.is_in_use.then_some(now));
            self.slow_since = None;
            return Vec::new();
        };
        // A link may train several times at boot. After a long gap, nobody knows when a count rose.
        let is_comparable = !is_booting && self.counted_at.is_some_and(|time| now.since(time) <= HOUR);
        let warnings = if is_comparable { self.count(reading, now) } else { Vec::new() };
        let is_slow = reading.megabits.is_some_and(|rate| {
            Some(rate) < best_megabits && self.accepted_megabits.is_none_or(|accepted| rate < accepted)
        });
        self.slow_since = self.slow_since.or(Some(now)).filter(|_| is_slow);
        (self.last, self.is_in_use, self.down_since, self.counted_at) = (reading.clone(), true, None, Some(now));
        warnings
    }

    fn count(&mut self, reading: &PortReading, now: Time) -> Vec<(DeviceFault, u64)> {
        use PortCounter::*;
        let rise = |counter| Some(reading.counters.get(&counter)?.saturating_sub(*self.last.counters.get(&counter)?));
        let [symbols, integrity, unanswered, recoveries, received] =
            [SymbolErrors, IntegrityErrors, UnansweredCommands, LinkRecoveries, ReceiveErrors]
                .map(|counter| rise(counter).unwrap_or(0));
        let can_count = self.last.counters.get(&LinkDowned).is_some_and(|total| *total < MOST_LINK_DOWNS);
        let flaps = rise(LinkDowned).filter(|_| can_count).unwrap_or(self.down_since.is_some().into());

        self.flaps.extend(std::iter::repeat_n(now, FLAPS_TO_DRAIN.min(flaps as usize)));
        self.flaps.drain(..self.flaps.len().saturating_sub(FLAPS_TO_DRAIN));
        self.is_flapping |= self.flaps.len() == FLAPS_TO_DRAIN;
        // A link that goes down and trains again has symbol errors for that alone.
        if symbols > 0 && flaps == 0 {
            self.symbol_errors.push((now, symbols));
            if self.symbol_errors.iter().map(|(_, count)| count).sum::<u64>() > SYMBOL_ERRORS_ALLOWED {
                (self.bad_link_at, self.symbol_errors) = (Some(now), Vec::new());
            }
        }
        if integrity > 0 || unanswered > 0 {
            self.bad_link_at = Some(now);
        }
        let errors = if flaps == 0 { symbols.saturating_add(recoveries).saturating_add(received) } else { 0 };
        let warning = |code, summary| DeviceFault::new(code, Kind::Network, WATCH, summary);
        [
            (warning("port_flapped", "A fabric port lost its link, and has it back."), flaps),
            (warning("port_errors", "A fabric port's counts of errors rose."), errors),
        ]
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .collect()
    }

    /// Takes an operator's word that the port was as it should be at that time.
    pub fn accept(&mut self, time: Time) {
        if self.down_since.take_if(|since| *since <= time).is_some() {
            self.is_in_use = false;
            self.forget_counters();
        }
        if self.slow_since.take_if(|since| *since <= time).is_some() {
            self.accepted_megabits = self.last.megabits;
        }
        self.symbol_errors.retain(|(seen, _)| *seen > time);
        self.forget_before(time);
    }

    fn forget_before(&mut self, time: Time) {
        self.flaps.retain(|flap| *flap > time);
        self.is_flapping &= !self.flaps.is_empty();
        self.bad_link_at.take_if(|seen| *seen <= time);
    }
}
