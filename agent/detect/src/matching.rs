//! What the rules make of one line.

use std::{borrow::Cow, ops::Range, ptr};

use faultline_proto::{Action, Fault, Kind, Severity, Vendor, text::clip};
use serde::{Deserialize, Serialize};

use crate::{
    line::{self, Message, cursor},
    mask::mask,
    pattern::Pattern,
    rules::{Classification, Code, Hit, KEYS, Role, Rule, Rules, Scope, Table, number},
};

pub const DETAIL_BYTES: usize = 240;
const COMPONENT_BYTES: usize = 96;

/// The rules and error messages whose literals a line holds.
pub struct Hits<'r> {
    /// In the order that they are written, each with where its first literal starts.
    pub rules: Vec<(&'r Rule, usize)>,
    messages: Vec<(&'static Table, &'static Code)>,
}

impl<'r> Hits<'r> {
    pub fn new(rules: &'r Rules, text: &str) -> Self {
        let mut hits = Self { rules: Vec::with_capacity(8), messages: Vec::new() };
        rules.hits(text, |start, hit| match hit {
            Hit::Rule(index) => {
                let rule = rules.rule(index);
                match hits.rules.binary_search_by_key(&(rule as *const Rule), |hit| hit.0) {
                    Ok(place) => hits.rules[place].1 = hits.rules[place].1.min(start),
                    Err(place) => hits.rules.insert(place, (rule, start)),
                }
            }
            Hit::Message(table, code) => hits.messages.push((table, code)),
        });
        hits
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &'r Rule> {
        self.rules.iter().map(|hit| hit.0).filter(move |rule| rule.role == role)
    }

    /// A message that names a kind beats one that does not, and then the longest wins.
    fn message(&self, table: &Table) -> Option<&'static Code> {
        let codes = self.messages.iter().filter(|hit| hit.0.name == table.name).map(|hit| hit.1);
        codes.max_by_key(|code| (code.class.kind != Some(Kind::Other), code.message.len()))
    }
}

/// A pattern's named groups, by key.
pub type Captures<'a> = Vec<(&'a str, &'a str)>;

impl Rule {
    /// Whether a line that holds one of its literals matches.
    pub fn accepts(&self, text: &str) -> bool {
        self.accepts_at(text, 0)
    }

    /// As [`Self::accepts`], for a rule that may need to know where its literal starts.
    pub fn accepts_at(&self, text: &str, start: usize) -> bool {
        let pattern = self.pattern.as_ref().and_then(|_| self.compiled().pattern.as_ref());
        pattern.is_none_or(|pattern| pattern.is_match(text, start)) && !self.refuses(text, start)
    }

    fn refuses(&self, text: &str, start: usize) -> bool {
        self.unless.is_some() && self.compiled().unless.as_ref().is_some_and(|unless| unless.is_match(text, start))
    }

    /// Those of the first match. `None` if there is no match.
    pub fn captures<'a>(&'a self, text: &'a str) -> Option<Captures<'a>> {
        self.captures_at(text, 0)
    }

    pub fn captures_at<'a>(&'a self, text: &'a str, start: usize) -> Option<Captures<'a>> {
        let Some(pattern) = self.capturing_pattern() else { return self.accepts_at(text, start).then(Vec::new) };
        let mut slots = vec![None; pattern.regex.group_info().slot_len()];
        pattern.regex.search_slots(&pattern.input(text, start), &mut slots).filter(|_| !self.refuses(text, start))?;
        let value = |group: usize| text.get(slots[2 * group]?.get()..slots[2 * group + 1]?.get());
        Some(self.compiled().groups.iter().filter_map(|(group, key)| Some((key.as_str(), value(*group)?))).collect())
    }

    fn capturing_pattern(&self) -> Option<&Pattern> {
        self.pattern.as_ref()?;
        self.compiled().pattern.as_ref().filter(|_| !self.compiled().groups.is_empty())
    }
}

/// How well a line says what went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub kind: Kind,
    pub role: Role,
}

impl Evidence {
    /// Whether this is the more specific account, if both are of one fault.
    pub fn beats(self, other: Self, rules: &Rules) -> bool {
        let is_vague = |evidence: Self| {
            (evidence.role == Role::Echo, evidence.kind == Kind::Other, evidence.role == Role::Wrapper)
        };
        if is_vague(self) != is_vague(other) {
            return is_vague(self) < is_vague(other);
        }
        match (rules.explains(self.kind, other.kind), rules.explains(other.kind, self.kind)) {
            (true, false) => true,
            (false, true) => false,
            _ => self.role > other.role,
        }
    }
}

/// A line that tells of a fault.
#[derive(Clone)]
pub struct Match<'a> {
    pub rule: &'a Rule,
    pub evidence: Evidence,
    pub class: Classification,
    pub vendor: Option<Vendor>,
    pub pid: Option<u32>,
    pub rank: Option<u32>,
    /// The address that the rule picked out, where the line's first is not to be taken.
    pub pci: Option<u64>,
    component: &'a str,
    port: &'a str,
    /// What tells it from others of its kind, if its component does not.
    key: &'a str,
    /// Where in the line the rule's literal starts.
    pub start: usize,
    /// If they were needed to classify it.
    captures: Option<Captures<'a>>,
    code: Option<&'static Code>,
    number: Option<u32>,
    name: &'a str,
    advice: Option<&'a str>,
    is_ignored: bool,
}

impl<'a> Match<'a> {
    /// The most specific fault that a message tells of, among the rules that `applies` allows.
    pub fn best(
        rules: &'a Rules,
        hits: &Hits<'a>,
        message: &Message<'a>,
        applies: impl Fn(&Rule) -> bool,
    ) -> Option<Self> {
        let candidates = || hits.rules.iter().filter(|(rule, _)| rule.role >= Role::Echo && applies(rule));
        // Patterns take most of the time, and a rule that has none can show that others need not be run.
        let mut unpatterned = candidates().filter(|(rule, _)| rule.pattern.is_none() && rule.unless.is_none());
        let judge = |(rule, start): &(&'a Rule, usize)| Self::of_line(rules, rule, hits, message.text, *start);
        let mut ahead = unpatterned.next_back().and_then(judge);
        let mut best: Option<Self> = None;
        for hit @ (rule, _) in candidates() {
            let judged = ahead.take_if(|ahead| ptr::eq(ahead.rule, *rule));
            // A site's rule can win any tie, and its override can give any rule another kind.
            let is_foreseeable = !rule.is_the_sites && !rules.overrides_kinds();
            if is_foreseeable
                && (ahead.as_ref().is_some_and(|ahead| ahead.has_the_code_of(rule, hits))
                    || best.iter().chain(&ahead).any(|known| known.leaves_nothing_for(rule)))
            {
                continue;
            }
            if let Some(next) = judged.or_else(|| judge(hit))
                && best.as_ref().is_none_or(|best| !best.outranks(&next, rules))
            {
                best = Some(next);
            }
        }
        let best = best?;
        let shapes = rules.shapes(best.rule.scope(), message.body);
        let mut ignoring =
            hits.with_role(Role::Ignore).chain(shapes).filter(|rule| rule.after.is_none() || applies(rule));
        let is_ignored = best.is_ignored || ignoring.any(|rule| rule.accepts(message.body));
        (!is_ignored).then_some(best)
    }

    /// Whether a rule could at best repeat this match without its code, or merely wrap it.
    fn leaves_nothing_for(&self, rule: &Rule) -> bool {
        let repeats = self.has_code() && rule.code.is_none() && rule.kind == Some(self.evidence.kind);
        let wraps =
            rule.role == Role::Wrapper && self.evidence.role > Role::Wrapper && self.evidence.kind != Kind::Other;
        rule.codes.is_none() && (repeats && rule.role <= self.evidence.role || wraps)
    }

    /// Whether an earlier rule could only find the code that this took from the line's message, and so lose the tie.
    fn has_the_code_of(&self, earlier: &Rule, hits: &Hits<'_>) -> bool {
        let (Some(code), Some(table)) = (self.code, earlier.codes) else { return false };
        let is_codes_kind = code.class.kind == Some(self.evidence.kind) && self.evidence.kind != Kind::Other;
        let is_same = hits.message(table).is_some_and(|told| ptr::eq(told, code));
        let is_no_surer = earlier.role.max(Role::Cause) <= self.evidence.role;
        !earlier.firm && is_codes_kind && is_same && is_no_surer && !earlier.compiled().names_code
    }

    /// Among equals a site's rule wins, then one with a code, then one with the code as printed, and then the later.
    fn outranks(&self, later: &Self, rules: &Rules) -> bool {
        let standing = |matched: &Self| (matched.rule.is_the_sites, matched.has_code(), !matched.name.is_empty());
        self.evidence.beats(later.evidence, rules)
            || !later.evidence.beats(self.evidence, rules) && standing(self) > standing(later)
    }

    pub fn of_line(rules: &'a Rules, rule: &'a Rule, hits: &Hits<'_>, text: &'a str, start: usize) -> Option<Self> {
        let mut matched = Self { start, ..Self::bare(rule) };
        let mut cause = None;
        if rule.pattern.is_some() && rule.compiled().has_keys {
            for &(key, value) in matched.captures.insert(rule.captures_at(text, start)?).iter() {
                match key {
                    "number" => matched.number = number(value),
                    "name" => matched.name = value,
                    "cause" => cause = number(value),
                    "pid" => matched.pid = number(value),
                    "rank" => matched.rank = number(value),
                    "pci" => matched.pci = line::pci(value),
                    "component" => matched.component = value,
                    "port" => matched.port = value,
                    "key" => matched.key = value,
                    _ => {}
                }
            }
        } else if !rule.accepts_at(text, start) {
            return None;
        }
        if let Some(table) = rule.codes {
            // A message is surer than a number, which CUDA 10.1 and cuDNN 9 changed.
            let named = Some(matched.name).filter(|name| !name.is_empty()).and_then(|name| table.named(name));
            matched.code = named
                .or_else(|| hits.message(table).filter(|_| matched.name.is_empty()))
                .or_else(|| table.numbered(matched.number?));
            let is_status = matched.code.map_or(matched.number == Some(0), |code| code.class.kind.is_none());
            if is_status {
                return None;
            }
        }
        let cause = cause.and_then(|number| rule.codes?.numbered(number)?.class.kind);
        Some(matched.classified(rules, cause))
    }

    pub fn of_number(rules: &'a Rules, rule: &'a Rule, number: u32) -> Self {
        let code = rule.codes.and_then(|table| table.numbered(number));
        Self { number: Some(number), code, ..Self::bare(rule) }.classified(rules, None)
    }

    /// The match of a rule that needs no line. `None` if the site ignores it.
    pub fn of_rule(rules: &'a Rules, rule: &'a Rule, vendor: Vendor) -> Option<Self> {
        Some(Self { vendor: Some(vendor), ..Self::bare(rule) }.classified(rules, None))
            .filter(|matched| !matched.is_ignored)
    }

    fn bare(rule: &'a Rule) -> Self {
        Self {
            rule,
            evidence: Evidence { kind: Kind::Other, role: rule.role },
            class: Classification::default(),
            vendor: rule.vendor.or(rule.codes.map(|table| table.vendor)),
            pid: None,
            rank: None,
            pci: None,
            component: rule.component.as_deref().unwrap_or_default(),
            port: "",
            key: "",
            start: 0,
            captures: None,
            code: None,
            number: None,
            name: "",
            advice: None,
            is_ignored: false,
        }
    }

    fn classified(mut self, rules: &'a Rules, cause: Option<Kind>) -> Self {
        let coded = self.code.map(|code| code.class).unwrap_or_default();
        let kind = cause.or(coded.kind).filter(|kind| *kind != Kind::Other);
        // A rule's classification is for its own kind, and not for a deeper cause that the code names.
        let is_deeper = kind.is_some() && self.rule.kind.is_some() && kind != self.rule.kind;
        let mut class =
            Classification { kind, ..coded }.or(if is_deeper { Classification::default() } else { self.rule.class() });
        if self.rule.firm {
            class = self.rule.class().or(class);
        }
        if kind.is_some() && kind != self.rule.kind && self.rule.scope() == Scope::Job {
            self.evidence.role = Role::Cause;
        }
        self.evidence.role = self.code.and_then(|code| code.role).unwrap_or(self.evidence.role);
        self.advice = self.rule.advice.as_deref().filter(|_| !is_deeper);
        for entry in rules.overrides() {
            let is_code = |name: &String| {
                self.rule.code.as_ref() == Some(name)
                    || self.code.is_some_and(|code| code.names().any(|known| known == name))
            };
            let is_xid = entry.xid.is_some() && entry.xid == self.xid();
            if is_xid || entry.rule.as_ref() == Some(&self.rule.id) || entry.code.as_ref().is_some_and(is_code) {
                let keeps_kind = entry.kind.is_none() || entry.kind == class.kind;
                class = entry.class().or(if keeps_kind { class } else { Classification::default() });
                self.advice = entry.advice.as_deref().or(self.advice.filter(|_| keeps_kind));
                self.is_ignored = entry.ignore;
            }
        }
        if self.is_ignored {
            class = Classification { severity: Some(Severity::Info), action: Some(Action::None), ..class };
        }
        self.evidence.kind = class.kind.unwrap_or(Kind::Other);
        self.class = class.or(rules.entry(self.evidence.kind).class());
        self
    }

    pub fn xid(&self) -> Option<u32> {
        self.rule.xid.or(self.number.filter(|_| self.rule.codes.is_some_and(Table::holds_xids)))
    }

    /// `text` is the line that matched.
    pub fn captures(&self, text: &'a str) -> Cow<'_, [(&'a str, &'a str)]> {
        let find = || self.rule.capturing_pattern().and_then(|_| self.rule.captures_at(text, self.start));
        self.captures.as_deref().map_or_else(|| find().unwrap_or_default().into(), Cow::Borrowed)
    }

    /// As `nvme0n1`, or with its port as `mlx5_3/1`. Empty if the line names none.
    pub fn component(&self) -> String {
        let name = if self.port.is_empty() { self.component } else { &format!("{}/{}", self.component, self.port) };
        clip(&mask(name), COMPONENT_BYTES).to_owned()
    }

    /// A hash of what tells its faults apart. One broken link fails a job's transfers on all its adapters.
    pub fn part(&self) -> Option<u64> {
        let is_jobs_network = self.evidence.kind == Kind::Network && self.rule.scope() == Scope::Job;
        let name = if self.key.is_empty() { self.component } else { self.key };
        (!name.is_empty() && !is_jobs_network).then(|| xxhash_rust::xxh3::xxh3_64(name.as_bytes()))
    }

    /// Whether the line says that a call failed without saying how, as when its message wraps.
    pub fn lacks_code(&self) -> bool {
        self.rule.codes.is_some() && self.code.is_none() && self.rule.scope() == Scope::Job
    }

    pub fn has_code(&self) -> bool {
        self.code.is_some() || self.rule.code.is_some()
    }

    pub fn code(&self) -> String {
        let numbered = |table: &Table| Some(format!("{} {}", table.title, self.number?));
        let named = self.code.and_then(|code| code.name(self.name)).or(Some(self.name).filter(|name| !name.is_empty()));
        (self.rule.xid.map(|xid| format!("Xid {xid}")))
            .or_else(|| named.map(|name| clip(name, DETAIL_BYTES).to_owned()))
            .or_else(|| self.rule.code.clone())
            .or_else(|| numbered(self.rule.codes?))
            .unwrap_or_default()
    }

    /// Writes what the fault is and what to do about it.
    pub fn describe(&self, rules: &Rules, fault: &mut Fault) {
        let entry = rules.entry(self.evidence.kind);
        fault.kind = self.evidence.kind.into();
        fault.code = self.code();
        fault.xid = self.xid();
        fault.rule.clone_from(&self.rule.id);
        fault.blame = self.class.blame.unwrap_or_default().into();
        fault.severity = self.class.severity.unwrap_or_default().into();
        fault.action = self.class.action.unwrap_or_default().into();
        fault.advice = self.advice(rules).to_owned();
        let own = self.rule.summary.as_ref().filter(|_| self.rule.kind.is_none_or(|kind| kind == self.evidence.kind));
        let sentence = own.or(entry.summary.as_ref()).map_or("", |sentence| sentence.trim_end_matches('.'));
        let message = self
            .code
            .map(|code| code.message)
            .filter(|message| !cursor::contains(sentence, message))
            .unwrap_or_default();
        fault.summary = match (fault.xid, fault.code.as_str(), message) {
            (_, "", _) => [sentence, "."].concat(),
            (_, code, "") => [sentence, " (", code, ")."].concat(),
            (Some(_), code, message) => [sentence, " (", code, ": ", message, ")."].concat(),
            (None, _, message) => [sentence, " (", message, ")."].concat(),
        };
    }

    /// The kind's advice is for the kind's action, so another action has its own.
    pub fn advice(&self, rules: &'a Rules) -> &'a str {
        let entry = rules.entry(self.evidence.kind);
        self.advice.or(entry.advice.as_deref().filter(|_| entry.action == self.class.action)).unwrap_or(
            match self.class.action.unwrap_or_default() {
                Action::Unspecified | Action::None => "Nothing needs doing unless it keeps happening on this GPU.",
                Action::RestartJob => "Restart the job. If other jobs meet the same on this GPU, have it inspected.",
                Action::FixJob => "Fix the job's code or settings; it will fail the same way on any node.",
                Action::FixEnvironment => "Fix the node's or the container's set-up, and then run the job again.",
                Action::ResetGpu => "Drain the GPU's jobs and reset it. If it comes back, have the GPU inspected.",
                Action::RebootNode => "Drain the node and reboot it. If it comes back, have the GPU inspected.",
                Action::InspectHardware => "Take the node out of service and run the vendor's diagnostics.",
            },
        )
    }
}

/// A captured fact as it is stored. `None` for the groups that are not details.
pub fn detail(key: &str, value: &str) -> Option<(String, String)> {
    let value = value.trim();
    (!KEYS.contains(&key) && !value.is_empty()).then(|| (key.to_owned(), clip(&mask(value), DETAIL_BYTES).to_owned()))
}

/// Up to `bytes` of `text`, keeping what is at `focus`.
pub fn around(text: &str, focus: usize, bytes: usize) -> Range<usize> {
    let start = text.floor_char_boundary(focus.saturating_sub(bytes / 3).min(text.len().saturating_sub(bytes)));
    start..text.floor_char_boundary(start + bytes)
}
