//! What the rules say without a line to read: of an Xid, of a kind, and of themselves.

use faultline_proto::{Action, Blame, Fault, Kind, Severity, Vendor};
use serde::Serialize;

use crate::{
    fold,
    matching::Match,
    rules::{Classification, Role, Rule, Rules, Scope, TABLES, Table},
};

/// One rule, as `faultline rules` lists it.
#[derive(Debug, Serialize)]
pub struct RuleInfo {
    pub id: String,
    /// `job` or `kernel`.
    pub scope: String,
    pub role: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vendor: Option<Vendor>,
    /// The table whose codes decide the kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blame: Option<Blame>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<Action>,
    pub example: String,
}

fn name(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

fn cells(class: Classification) -> String {
    let Classification { kind, severity, blame, action } = class;
    let kind = kind.map_or("not a fault", Kind::name);
    format!(
        "{kind} | {} | {} | {}",
        severity.unwrap_or_default(),
        blame.unwrap_or_default(),
        action.unwrap_or_default()
    )
}

fn escaped(text: &str) -> String {
    text.replace('|', "\\|").replace('<', "&lt;").replace("__", "\\_\\_")
}

impl Rules {
    /// What an Xid means: kind, vendor, code, xid, severity, blame, action, summary, advice, rule and fingerprint.
    /// An Xid that the site ignores has the severity `info` and the action `none`.
    pub fn xid(&self, xid: u32) -> Fault {
        let mut fault = self.kind(Kind::Other, Vendor::Nvidia);
        if let Some(rule) = self.named("xid") {
            Match::of_number(self, rule, xid).describe(self, &mut fault);
        }
        fault.fingerprint = fold::fingerprint(&fault, &[]);
        fault
    }

    /// What a kind means when a device reports it. The same fields as [`Self::xid`], without a code.
    pub fn kind(&self, kind: Kind, vendor: Vendor) -> Fault {
        let entry = self.entry(kind);
        let mut fault = Fault {
            kind: kind.into(),
            vendor: vendor.into(),
            count: 1,
            severity: entry.severity.unwrap_or_default().into(),
            blame: entry.blame.unwrap_or_default().into(),
            action: entry.action.unwrap_or_default().into(),
            summary: entry.summary.clone().unwrap_or_default(),
            advice: entry.advice.clone().unwrap_or_default(),
            ..Fault::default()
        };
        fault.fingerprint = fold::fingerprint(&fault, &[]);
        fault
    }

    /// Every rule, with the site's overrides applied.
    pub fn list(&self) -> Vec<RuleInfo> {
        let describe = |rule: &Rule| {
            let Classification { kind, severity, blame, action } = self.own_class(rule).unwrap_or_default();
            RuleInfo {
                id: rule.id.clone(),
                scope: name(rule.scope()),
                role: name(rule.role),
                vendor: rule.vendor,
                table: rule.table.clone(),
                kind,
                severity,
                blame,
                action,
                example: rule.matches.first().cloned().unwrap_or_default(),
            }
        };
        self.all().iter().map(describe).collect()
    }

    fn own_class(&self, rule: &Rule) -> Option<Classification> {
        Some(Match::of_rule(self, rule.kind.map(|_| rule)?, Vendor::Unspecified)?.class)
    }

    /// The kinds, the rules that report faults, and the vendors' codes, as Markdown.
    pub fn catalogue(&self) -> String {
        let mut page = String::from(
            "# Catalogue\n\n`faultline rules --catalogue` generates this page from the rules in `agent/detect/rules/`.\n\
             [Detection](../detection.md) explains roles, and how a site overrides an entry.\n\n## Kinds\n\n\
             | Kind | Severity | Blame | Action | Meaning | Advice |\n|---|---|---|---|---|---|\n",
        );
        for entry in self.kinds() {
            let [summary, advice] = [&entry.summary, &entry.advice].map(|text| text.as_deref().unwrap_or_default());
            page += &format!("| {} | {summary} | {advice} |\n", cells(entry.class()));
        }
        for (scope, title) in [(Scope::Kernel, "Kernel lines"), (Scope::Job, "Job output")] {
            page += &format!(
                "\n## {title}\n\n| Rule | Role | Kind | Severity | Blame | Action | Example |\n|---|---|---|---|---|---|---|\n"
            );
            for rule in self.all().iter().filter(|rule| rule.scope() == scope && rule.role >= Role::Wrapper) {
                let by_table = || format!("by {} code | | |", rule.table.as_deref().unwrap_or("no"));
                let class = self.own_class(rule).map_or_else(by_table, cells);
                let example = rule.matches.first().and_then(|example| example.lines().last()).unwrap_or_default();
                let example = example.trim().replace('|', "\\|");
                page += &format!("| {} | {} | {class} | `` {example} `` |\n", rule.id, name(rule.role));
            }
        }
        TABLES.iter().fold(page, |page, table| page + &self.table_section(table))
    }

    fn table_section(&self, table: &'static Table) -> String {
        let mut section = format!(
            "\n## {}\n\nThe table `{}`.\n\n| Number | Meaning | Kind | Severity | Blame | Action |\n|---|---|---|---|---|---|\n",
            table.title, table.name
        );
        let mut rule = Rule::default();
        rule.codes = Some(table);
        for code in &table.codes {
            let numbers: Vec<String> = code.numbers.iter().map(u32::to_string).collect();
            let words: Vec<String> =
                code.names().map(|name| format!("`{name}`")).chain([escaped(code.message)]).collect();
            let judged = code.numbers.first().map(|number| Match::of_number(self, &rule, *number).class);
            let by_kind = || code.class.or(self.entry(code.class.kind.unwrap_or_default()).class());
            let class = code.class.kind.map(|_| judged.unwrap_or_else(by_kind)).unwrap_or_default();
            section += &format!("| {} | {} | {} |\n", numbers.join(", "), words.join(" ").trim(), cells(class));
        }
        section
    }
}
