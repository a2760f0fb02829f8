use faultline_proto::{Action, Fault, Kind, Severity, Source, Time, Vendor};

use crate::{
    Detector, Written,
    literals::FAST,
    rules::{BUILT_IN, Role, Rule, Rules, Table},
};

fn faults(rules: &Rules, text: &str) -> Vec<Fault> {
    let mut detector = Detector::new("test", Source::Job);
    detector.feed(rules, 0, text.as_bytes(), Written::At(Time::default()));
    detector.finish(rules)
}

fn refusal(text: &str) -> String {
    Rules::with_site([("site.toml", text)]).err().expect("the file is refused").to_string()
}

#[test]
fn every_built_in_rule_is_valid_and_agrees_with_its_examples() {
    let rules = Rules::builtin();
    let problem =
        |rule: &Rule| Some(format!("{}: {}", rule.id, rule.check().and_then(|()| rules.try_examples(rule)).err()?.1));
    let problems: Vec<String> = rules.all().iter().filter_map(problem).collect();
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

#[test]
fn no_built_in_rule_replaces_another_or_slows_the_search() {
    let rules = Rules::builtin();
    let written: usize = BUILT_IN.iter().map(|(_, text)| text.matches("[[rule]]").count()).sum();
    assert_eq!(rules.all().len(), written);
    let is_searched = |rule: &&Rule| {
        rule.after.is_none() && (rule.role >= Role::Wrapper || matches!(rule.role, Role::Banner | Role::Lead))
    };
    let literals = rules.all().iter().filter(is_searched).flat_map(|rule| &rule.literals);
    assert_eq!(literals.filter(|literal| literal.len() < FAST).collect::<Vec<_>>(), [] as [&String; 0]);
}

#[test]
fn every_kind_has_defaults_and_advice() {
    for kind in Kind::ALL {
        let fault = Rules::builtin().kind(*kind, Vendor::Amd);
        assert_eq!(Rules::builtin().entry(*kind).name, *kind);
        assert!(fault.severity != 0 && fault.blame != 0 && fault.action != 0 && !fault.advice.is_empty(), "{kind}");
    }
}

#[test]
fn every_runtime_code_is_understood_by_number_name_and_message() {
    let rules = Rules::builtin();
    for (table, prefix) in [("cuda", "CUDA error"), ("hip", "HIP error")] {
        for code in &Table::find(table).unwrap().codes {
            let by_number = code.numbers.iter().map(|number| format!("{prefix} {number}"));
            let by_name = code.names().map(|name| format!("call failed with {name}"));
            let by_message = (!code.message.is_empty()).then(|| format!("{prefix}: {}", code.message));
            for line in by_number.chain(by_name).chain(by_message) {
                assert_eq!(faults(&rules, &line).first().map(Fault::kind), code.class.kind, "{line}");
            }
        }
    }
}

#[test]
fn a_device_event_means_what_the_kernel_line_means() {
    let rules = Rules::builtin();
    for xid in 1..200 {
        let (event, line) = (rules.xid(xid), &faults(&rules, &format!("NVRM: Xid (PCI:0000:3b:00): {xid}, x"))[0]);
        assert_eq!(
            (event.kind, event.action, &event.fingerprint),
            (line.kind, line.action, &line.fingerprint),
            "{xid}"
        );
    }
    assert_eq!(rules.xid(175).kind(), rules.xid(119).kind());
    assert_eq!((rules.xid(999).kind(), rules.xid(999).code.as_str()), (Kind::Other, "Xid 999"));
}

#[test]
fn a_site_adds_rules_and_overrides_built_in_ones() {
    let site = r#"
        [[rule]]
        id = "burn-in"
        literals = ["BURN"]
        pattern = 'BURN failed on (?P<slot>\w+)'
        kind = "thermal"
        matches = ["BURN failed on a3"]

        [[override]]
        xid = 94
        action = "reboot_node"

        [[override]]
        code = "CUDA_ERROR_OUT_OF_MEMORY"
        ignore = true

        [[kind]]
        name = "thermal"
        severity = "info"
    "#;
    let rules = Rules::with_site([("site.toml", site)]).unwrap();
    let found = faults(&rules, "BURN failed on b7\nNVRM: Xid (PCI:0000:3b:00): 94, x\nCUDA error: out of memory\n");
    assert_eq!(found.len(), 2);
    assert_eq!((found[0].severity(), found[0].details["slot"].as_str()), (Severity::Info, "b7"));
    assert_eq!((found[1].kind(), found[1].action()), (Kind::EccUncorrectable, Action::RebootNode));
    assert_eq!(rules.xid(94).action(), Action::RebootNode);
}

#[test]
fn a_site_rule_can_ask_for_repeats() {
    let site = "[[rule]]\nid = 'slow'\nliterals = ['link retrained']\nkind = 'pcie_error'\nmin_count = 3\nmatches = ['link retrained']";
    let rules = Rules::with_site([("site.toml", site)]).unwrap();
    let counts = |log: &str| faults(&rules, log).iter().map(|fault| fault.count).collect::<Vec<_>>();
    assert_eq!(counts("link retrained\nlink retrained\nAborted (core dumped)\n"), [0_u64; 0]);
    assert_eq!(counts(&"link retrained\n".repeat(4)), [4]);
    assert_eq!(
        counts(&["10", "12", "14"].map(|hour| format!("2026-03-01 {hour}:00:00 link retrained\n")).concat()),
        [0_u64; 0]
    );
}

#[test]
fn sparing_patterns_changes_no_fault() {
    // With an override of a kind, even one that no line meets, every rule is run.
    let thorough = Rules::with_site([("site.toml", "[[override]]\nxid = 999\nkind = 'other'")]).unwrap();
    let rules = Rules::builtin();
    for example in rules.all().iter().flat_map(|rule| rule.matches.iter().chain(&rule.rejects)) {
        for ending in ["", ": an illegal memory access was encountered", ": CUDA out of memory"] {
            let line = format!("{example}{ending}");
            assert_eq!(faults(&rules, &line), faults(&thorough, &line), "{line}");
        }
    }
}

#[test]
fn a_bad_rule_is_refused_with_its_file_and_line() {
    let rule = |more: &str| format!("\n[[rule]]\nid = 'x'\nliterals = ['boom']\n{more}\n");
    for (text, start) in [
        (rule("kind = 'gpu_lots'"), r#"site.toml:5: unknown kind "gpu_lots"; did you mean gpu_lost?"#),
        (rule("knid = 'other'"), "site.toml:5: unknown field `knid`"),
        (rule("kind = 'other'"), r#"site.toml:2: rule "x": it needs a line that it matches"#),
        (
            rule("kind = 'other'\nmatches = ['boom']\npattern = '('"),
            r#"site.toml:7: rule "x": bad pattern: unclosed group"#,
        ),
        (rule("kind = 'other'\nmatches = ['bang']"), r#"site.toml:6: rule "x": it does not match "bang""#),
        (
            rule("kind = 'other'\nmatches = ['boom']\nrejects = ['boom!']"),
            r#"site.toml:7: rule "x": it matches "boom!""#,
        ),
        ("[[override]]\nrule = 'nope'".to_owned(), r#"site.toml:2: no rule is named "nope""#),
        ("version = 2".to_owned(), "site.toml:1: this release reads only version 1"),
    ] {
        assert!(refusal(&text).starts_with(start), "{}", refusal(&text));
    }
}

#[test]
fn an_endless_rules_file_is_refused_by_name() {
    let error = Rules::load(&["/dev/zero".into()]).err().unwrap().to_string();
    assert!(error.contains("/dev/zero") && error.contains("1 MiB"), "{error}");
}

#[test]
fn the_catalogue_in_the_manual_is_current() {
    let page = expect_test::expect_file![concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/catalogue.md")];
    page.assert_eq(&Rules::builtin().catalogue());
}
