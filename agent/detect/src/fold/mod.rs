//! One root cause with its repeats and echoes.

mod copies;
mod doubts;
mod kinds;
mod observation;
mod relation;

use faultline_model::{Facts, revision};
use faultline_proto::{Action, Fault, Kind, Occurrence, Time};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use self::{
    doubts::Doubts,
    kinds::{is_collective, is_victims},
    observation::agree,
};
pub use self::{
    kinds::is_the_hosts,
    observation::{Mark, Moment, Observation, Place, Written},
    relation::Relation,
};
use crate::{
    line::{Calendar, Header, hex_digits, pci_name},
    mask::mask,
    matching::{DETAIL_BYTES, Evidence, around, detail},
    ranks::Ranks,
    rules::{Role, Rule, Rules, Scope},
    stack::{self, Call},
};

const MOST_OCCURRENCES: usize = 32;
/// The occurrences that the excerpt shows, room allowing.
const QUOTED_COUNT: u64 = 8;
const MOST_DETAILS: usize = 24;
const EXCERPT_BYTES: usize = 2048;
const EXCERPT_LINE_BYTES: usize = 480;
const CUT: &str = "…";
/// The details that tell one bug from another.
const IDENTIFYING: [&str; 3] = ["kernel", "assertion", "library"];

/// What is known of a saved log's second copy of a fold's lines.
#[derive(Debug, Clone, Default)]
struct Copies {
    /// The first line's text, and the latest line's section. A live stream has none.
    mark: Option<Mark>,
    /// How many occurrences the copy that is being read has shown.
    count: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fold {
    /// Numbers the stream's folds in the order that they began.
    pub serial: u64,
    /// All but what [`Self::snapshot`] works out.
    pub fault: Fault,
    #[serde(rename = "claim")]
    pub evidence: Evidence,
    pub place: Place,
    pub calls: Vec<Call>,
    /// The vendor comes from wording that AMD's stack shares, so a later sign may change it.
    pub vendor_is_assumed: bool,
    alone: bool,
    #[serde(default)]
    explains: Vec<Kind>,
    #[serde(default)]
    pub doubts: Doubts,
    #[serde(skip)]
    copies: Copies,
    /// A boot, a driver's loading or a reset came after it, so nothing more joins it.
    #[serde(default)]
    pub has_ended: bool,
    /// Every rank that saw it, once there are more than `occurrences` holds.
    ranks: Ranks,
    /// The ranks whose collectives failed.
    waiting: Ranks,
    first: Moment,
    pub last: Moment,
    pub changed: bool,
    /// A hash of the line that was quoted last.
    #[serde(default)]
    quoted: u64,
    /// When its latest snapshot was taken.
    pub reported: Option<Time>,
}

impl Fold {
    pub fn new(serial: u64, fault: Fault, seen: &Observation<'_>) -> Self {
        let Observation { matched, place, moment, .. } = seen;
        Self {
            serial,
            fault,
            evidence: matched.evidence,
            place: *place,
            calls: Vec::new(),
            vendor_is_assumed: false,
            alone: matched.rule.stands_alone(),
            explains: Vec::new(),
            doubts: Doubts::new(),
            copies: Copies { mark: seen.mark, count: None },
            has_ended: false,
            ranks: Ranks::default(),
            waiting: Ranks::default(),
            first: *moment,
            last: *moment,
            changed: false,
            quoted: 0,
            reported: None,
        }
    }

    /// Makes the observation the fold's account of the cause.
    pub fn adopt(&mut self, seen: &Observation<'_>, rules: &Rules) {
        let Observation { matched, header, text, .. } = seen;
        let before = (self.fault.severity(), self.fault.action());
        if matched.xid() != self.fault.xid {
            self.also(self.fault.xid);
        }
        matched.describe(rules, &mut self.fault);
        if self.place.scope == Scope::Kernel {
            self.escalate(before, || None);
        }
        if is_victims(self.evidence.kind, matched.evidence.kind) && self.fault.count > 0 {
            // Those were the victims.
            self.fault.set_peer_errors(self.fault.count);
            (self.fault.occurrences, self.ranks) = Default::default();
        }
        self.evidence = matched.evidence;
        self.explains.clone_from(&matched.rule.explains);
        if !is_the_hosts(self.evidence.kind) {
            self.fault.component.clear();
        }
        (self.fault.pid, self.fault.rank) = (header.pid.or(self.fault.pid), header.rank.or(self.fault.rank));
        if !header.host.is_empty() {
            self.fault.node = header.host.to_owned();
        }
        for (key, value) in matched.captures(text).iter() {
            self.add_detail(key, value);
        }
        if self.fault.excerpt.len() + EXCERPT_LINE_BYTES >= EXCERPT_BYTES {
            self.fault.excerpt.truncate(self.fault.excerpt.floor_char_boundary(EXCERPT_BYTES / 2));
            self.fault.excerpt.push_str(CUT);
        }
        if self.fault.count >= QUOTED_COUNT {
            self.quote(text, matched.start);
        }
    }

    /// Counts the observation.
    pub fn absorb(&mut self, seen: &Observation<'_>, rules: &Rules, calendar: Option<&Calendar>) {
        let Observation { matched, header, text, place, moment, .. } = seen;
        let repeats = header.repeats.unwrap_or(matched.rule.counts.unwrap_or(true).into()).into();
        if !self.doubts.is_sure(0) {
            self.doubts.weigh(matched.rule, matched.has_code() && matched.code() == self.fault.code);
        }
        if self.count_copied(seen, repeats) {
            return;
        }
        self.fault.count = self.fault.count.saturating_add(repeats).max(1);
        self.extend_to(*moment);
        if is_the_hosts(self.evidence.kind) && matched.evidence.kind == self.evidence.kind {
            self.absorb_component(seen, rules);
        }
        self.place.pci = self.place.pci.or(place.pci);
        if matched.evidence.role != Role::Echo
            && (matched.evidence.kind == self.evidence.kind || place.scope == Scope::Kernel)
        {
            self.fault.pid = self.fault.pid.or(header.pid);
            self.fault.rank = self.fault.rank.or(header.rank);
        }
        if place.scope == Scope::Kernel {
            let graver = (matched.class.severity.unwrap_or_default(), matched.class.action.unwrap_or_default());
            self.escalate(graver, || Some(matched.advice(rules)));
            self.also(matched.xid().filter(|xid| Some(*xid) != self.fault.xid));
        }
        if let Some(rank) = header.rank.filter(|_| is_collective(matched.evidence.kind)) {
            self.waiting.insert(rank);
        }
        if is_victims(matched.evidence.kind, self.evidence.kind) {
            self.fault.set_peer_errors(self.fault.peer_errors().unwrap_or(0).saturating_add(1));
        } else if matched.evidence.role != Role::Echo {
            self.add_occurrence(seen, calendar);
        }
        if self.fault.count <= QUOTED_COUNT {
            self.quote(text, matched.start);
        }
        self.touch();
    }

    fn extend_to(&mut self, moment: Moment) {
        let Moment { nearby, stamp, uptime, .. } = self.last;
        self.last = Moment {
            nearby: moment.nearby.or(nearby),
            stamp: moment.stamp.or(stamp),
            uptime: moment.uptime.or(uptime),
            ..moment
        };
    }

    fn absorb_component(&mut self, seen: &Observation<'_>, rules: &Rules) {
        self.place.part = self.place.part.or(seen.place.part);
        if self.fault.component.is_empty() {
            self.fault.component = seen.matched.component();
        }
        if self.fault.has_recovered() {
            self.fault.set_recovered(false);
            self.fault.set_action(seen.matched.class.action.unwrap_or_default());
            seen.matched.advice(rules).clone_into(&mut self.fault.advice);
        }
    }

    /// Takes a recovery's word that the fault is over.
    pub fn recover(&mut self, rule: &Rule, text: &str, moment: Moment) {
        if !self.fault.has_recovered() {
            self.fault.set_recovered(true);
            self.fault.set_action(rule.action.unwrap_or(Action::None));
            self.fault.advice = rule.advice.clone().unwrap_or_default();
            self.extend_to(moment);
            self.quote_once(text);
            self.touch();
        }
    }

    /// Whether a line may yet come, however late, to say that it is over.
    pub fn awaits_recovery(&self) -> bool {
        let may_recover =
            matches!(self.evidence.kind, Kind::Network | Kind::Storage) && self.place.scope == Scope::Kernel;
        may_recover && !self.fault.has_recovered() && self.fault.action() < Action::InspectHardware
    }

    pub fn is_fault(&self) -> bool {
        self.doubts.is_fault(self.fault.count)
    }

    fn add_occurrence(&mut self, seen: &Observation<'_>, calendar: Option<&Calendar>) {
        let Observation { header: Header { rank, gpu, pid, host, .. }, place, moment, .. } = *seen;
        let occurrences = &mut self.fault.occurrences;
        if occurrences.len() >= MOST_OCCURRENCES {
            if self.ranks.is_empty() {
                occurrences.iter().filter_map(|seen| seen.rank).for_each(|rank| self.ranks.insert(rank));
            }
            if let Some(rank) = rank {
                self.ranks.insert(rank);
            }
            return;
        }
        if place.scope == Scope::Kernel && !occurrences.is_empty() && self.evidence.kind != Kind::GpuReset {
            return;
        }
        let pci = place.pci.map(pci_name).unwrap_or_default();
        let is_same = |known: &Occurrence| {
            agree(known.rank, rank)
                && agree(known.gpu, gpu)
                && (known.rank.and(rank).is_some() || agree(known.pid, pid))
                && (host.is_empty() || known.node.is_empty() || known.node == host)
                && (pci.is_empty() || known.pci == pci)
        };
        let is_someone = rank.or(pid).is_some() || !pci.is_empty() || !host.is_empty();
        if is_someone && !occurrences.iter().any(is_same) {
            occurrences.push(Occurrence { time: moment.time(calendar), rank, node: host.to_owned(), gpu, pci, pid });
        }
    }

    /// A consequence can call for more than its cause did, as when the reset after a hang fails.
    fn escalate<'a>(
        &mut self,
        (severity, action): (faultline_proto::Severity, Action),
        advice: impl FnOnce() -> Option<&'a str>,
    ) {
        if action.is_for_the_node() && action > self.fault.action() {
            self.fault.set_recovered(false);
            self.fault.set_action(action);
            self.fault.set_severity(severity.max(self.fault.severity()));
            if let Some(advice) = advice() {
                advice.clone_into(&mut self.fault.advice);
            }
        }
    }

    fn also(&mut self, xid: Option<u32>) {
        if let Some(xid) = xid {
            self.collect("other_xids", &xid.to_string());
        }
    }

    /// Keeps the first value of a fact. Says whether this was it.
    pub fn add_detail(&mut self, key: &str, value: &str) -> bool {
        let details = &mut self.fault.details;
        let is_new = details.len() < MOST_DETAILS && !details.contains_key(key);
        is_new.then(|| detail(key, value)).flatten().map(|(key, value)| details.insert(key, value)).is_some()
    }

    /// Keeps the first few different values of a fact. Says whether this was one.
    pub fn collect(&mut self, key: &str, value: &str) -> bool {
        match self.fault.details.get_mut(key) {
            None => self.add_detail(key, value),
            Some(known) if known.len() > 200 || known.split(", ").any(|known| known == value) => false,
            Some(known) => detail(key, value).map(|(_, value)| known.extend([", ", &value])).is_some(),
        }
    }

    pub fn quote(&mut self, text: &str, focus: usize) {
        self.quoted = xxh3_64(text.as_bytes());
        quote(&mut self.fault.excerpt, text, focus);
    }

    /// For a line that may have been quoted as a fault's own.
    pub fn quote_once(&mut self, text: &str) {
        let start = faultline_proto::text::clip(text, 120).trim_end();
        if self.quoted != xxh3_64(text.as_bytes()) && !self.fault.excerpt.contains(&*mask(start)) {
            self.quote(text, 0);
        }
    }

    /// Marks that one more line changed the fault.
    pub fn touch(&mut self) {
        self.fault.revision = revision::after_line(self.fault.revision);
        self.changed = true;
    }

    /// Ends a fault because its next occurrence was written much later.
    pub fn seal(&mut self) {
        self.fault.revision = revision::sealed(self.fault.revision);
        self.changed = true;
    }

    pub fn snapshot(&self, calendar: Option<&Calendar>) -> Fault {
        self.complete(self.fault.clone(), calendar)
    }

    pub fn last_snapshot(&mut self, calendar: Option<&Calendar>) -> Fault {
        let fault = std::mem::take(&mut self.fault);
        self.complete(fault, calendar)
    }

    fn complete(&self, mut fault: Fault, calendar: Option<&Calendar>) -> Fault {
        let first = self.first.time(calendar);
        let is_one_time = (self.first.written, self.first.stamp) == (self.last.written, self.last.stamp);
        let times = [first, if is_one_time { first } else { self.last.time(calendar) }];
        (fault.time, fault.last_time) = (times.into_iter().flatten().min(), times.into_iter().flatten().max());
        fault.time_estimated = matches!(self.first.written, Some(Written::Before(_)));
        fault.pci = self.place.pci.map(pci_name).unwrap_or_default();
        if !self.ranks.is_empty() {
            fault.set_rank_count(self.ranks.len());
        }
        if let Some(ranges) = self.waiting.ranges(DETAIL_BYTES) {
            fault.set_waiting_ranks(ranges);
        }
        let users = self.calls.iter().position(Call::is_users);
        for (index, call) in
            self.calls.iter().enumerate().filter(|(index, _)| *index < stack::MOST_FRAMES || Some(*index) == users)
        {
            let mut frame = faultline_proto::Frame { user: Some(index) == users, ..call.frame.clone() };
            for text in [&mut frame.function, &mut frame.file, &mut frame.module] {
                if let std::borrow::Cow::Owned(masked) = mask(text) {
                    *text = masked;
                }
            }
            fault.frames.extend((frame != faultline_proto::Frame::default()).then_some(frame));
        }
        fault.fingerprint = fingerprint(&fault, &self.calls);
        fault
    }
}

/// Adds a line to an excerpt, if there is room.
pub fn quote(excerpt: &mut String, text: &str, focus: usize) {
    if excerpt.len() + text.len().min(EXCERPT_LINE_BYTES) + 2 * CUT.len() < EXCERPT_BYTES {
        // Masked first, since a secret that is cut short may no longer look like one.
        let masked = mask(text);
        let focus = (focus + masked.len()).saturating_sub(text.len());
        let kept = around(&masked, focus, EXCERPT_LINE_BYTES);
        let mark = |is_cut| if is_cut { CUT } else { "" };
        let (before, after) = (mark(kept.start > 0), mark(kept.end < masked.len()));
        excerpt.reserve(kept.len() + 1);
        excerpt.extend([if excerpt.is_empty() { "" } else { "\n" }, before, masked[kept].trim_end(), after]);
    }
}

pub fn fingerprint(fault: &Fault, calls: &[Call]) -> String {
    // A kind alone says little, so without a code the rule tells faults apart.
    let mut identity = String::with_capacity(128);
    identity.extend([fault.kind().name(), "|", if fault.code.is_empty() { &fault.rule } else { &fault.code }, "|"]);
    for key in IDENTIFYING {
        let value = fault.details.get(key).map_or("", String::as_str);
        identity.extend([if key == "library" { value.split('.').next().unwrap_or_default() } else { value }, "|"]);
    }
    identity.extend([fault.details.get("location").map_or("", |location| stack::stable_location(location)), "|"]);
    identity += &stack::identity(calls);
    hex_digits(xxh3_64(identity.as_bytes()), 16).collect()
}
