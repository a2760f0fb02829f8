//! Prints the tables of simulated fleets, or one simulated history.
//!
//!     cargo bench -p faultline-correlate --bench simulation -- [RUNS [FIRST_SEED [SCENARIO...]]]
//!     cargo bench -p faultline-correlate --bench simulation -- history SCENARIO [NODES [SEED]]

use std::{
    error::Error,
    io::{self, Write},
    ops::Range,
    time::Duration,
};

use faultline_correlate::simulate::{DRIVERS_ALONE, Scenario, Score, Truth, WITH_ATTRIBUTES};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The rules were tuned on seeds below this.
const FIRST_SEED: u64 = 10_000;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let number = |index: usize, default: u64| arguments.get(index).map_or(Ok(default), |text| text.parse());
    let named = |name: &String| Scenario::named(name).ok_or_else(|| format!("there is no scenario {name:?}"));
    if arguments.first().is_some_and(|first| first == "history") {
        let scenario = named(arguments.get(1).ok_or("name a scenario")?)?;
        let mut output = io::BufWriter::new(io::stdout().lock());
        for event in scenario.events(number(2, 1000)? as usize, number(3, 0)?) {
            writeln!(output, "{}", serde_json::to_string(&event)?)?;
        }
        return Ok(output.flush()?);
    }
    let chosen = arguments.iter().skip(2).map(|name| Ok(named(name)?.name)).collect::<Result<Vec<_>>>()?;
    let first = number(1, FIRST_SEED)?;
    let seeds = first..first + number(0, 200)?;
    for scenarios in [WITH_ATTRIBUTES, DRIVERS_ALONE] {
        let scenarios = scenarios.iter().filter(|it| chosen.is_empty() || chosen.contains(&it.name));
        let (guilty, innocent): (Vec<_>, Vec<_>) = scenarios.partition(|it| matches!(it.truth, Truth::Guilty(..)));
        print_innocent(&innocent, &seeds);
        print_guilty(&guilty, &seeds);
    }
    Ok(())
}

fn scores(scenario: &Scenario, seeds: &Range<u64>) -> Vec<Score> {
    seeds.clone().map(|seed| scenario.score(seed)).collect()
}

fn monthly(scores: &[Score], count: impl Fn(&Score) -> usize) -> f64 {
    scores.iter().map(count).sum::<usize>() as f64 / scores.iter().map(|score| score.months).sum::<f64>()
}

fn percent(scores: &[Score], holds: impl Fn(&Score) -> bool) -> String {
    format!("{:.0}%", scores.iter().filter(|score| holds(score)).count() as f64 / scores.len() as f64 * 100.0)
}

/// Over all runs, with a miss counting as never.
fn median_delay(scores: &[Score]) -> String {
    let mut delays: Vec<Duration> = scores.iter().filter_map(|score| score.found).collect();
    delays.sort_unstable();
    match delays.get(scores.len() / 2).map(Duration::as_secs_f64) {
        None => "over 30 days".to_owned(),
        Some(seconds @ ..600.0) => format!("{seconds:.0} seconds"),
        Some(seconds @ ..86_400.0) => format!("{:.1} hours", seconds / 3600.0),
        Some(seconds) => format!("{:.1} days", seconds / 86_400.0),
    }
}

fn print_innocent(scenarios: &[&Scenario], seeds: &Range<u64>) {
    if scenarios.is_empty() {
        return;
    }
    println!(
        "| All are innocent | False pages a month | False suspects | Three nodes in an hour | Runs with a notice |"
    );
    println!("|---|--:|--:|--:|--:|");
    let mut rates = Vec::new();
    for scenario in scenarios {
        let scores = scores(scenario, seeds);
        let pages = monthly(&scores, |score| score.false_pages);
        println!(
            "| {} | {pages:.3} | {:.3} | {:.0} | {} |",
            scenario.description,
            monthly(&scores, |score| score.false_suspects),
            monthly(&scores, |score| score.naive_pages),
            percent(&scores, |score| score.is_inconclusive),
        );
        rates.extend((scenario.truth == Truth::Innocent).then_some(pages));
    }
    println!(
        "| Mean, but for racks that were always worse | {:.3} | | | |\n",
        rates.iter().sum::<f64>() / rates.len() as f64
    );
}

fn print_guilty(scenarios: &[&Scenario], seeds: &Range<u64>) {
    if scenarios.is_empty() {
        return;
    }
    println!(
        "| Guilty | Found | Median delay | Named alone at once | By day 30 | Only the innocent named | Pages | Corrections |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    for scenario in scenarios {
        let scores = scores(scenario, seeds);
        println!(
            "| {} | {} | {} | {} | {} | {} | {:.2} | {:.2} |",
            scenario.description,
            percent(&scores, |score| score.found.is_some()),
            median_delay(&scores),
            percent(&scores, |score| score.is_alone_at_once),
            percent(&scores, |score| score.is_alone_in_the_end),
            percent(&scores, |score| score.false_pages > 0),
            monthly(&scores, |score| score.pages),
            monthly(&scores, |score| score.corrections),
        );
    }
    println!();
}
