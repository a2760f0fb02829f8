//! `faultline scan`.

mod files;
mod parallel;
mod summary;
mod verdict;

use std::{io, path::PathBuf, process::ExitCode, thread};

use faultline_detect::{Calendar, Found, History, Omissions, Rules, Scan};
use faultline_proto::{Ending, Time, text::counted};
use jiff::tz::TimeZone;

use self::{
    files::{Log, Progress},
    parallel::Give,
    summary::Summary,
    verdict::JobLogs,
};
use crate::{EXIT_ERROR, output, parse};

/// How many faults are passed on, and printed, at once.
const BATCH: usize = 64;

const EXAMPLES: &str = "Examples:
  faultline scan slurm-81234.out
  faultline scan --verdict slurm-81234.out node*.dmesg
  journalctl -k | faultline scan -
  faultline scan --history /var/log/remote > history.jsonl";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Logs, or folders of them; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print one JSON object a fault, or the verdict as one
    #[arg(long)]
    json: bool,
    /// Print faults and driver loads as history, for `backtest` and `import`
    #[arg(long, conflicts_with = "json")]
    history: bool,
    /// Show every fault with its whole stack and excerpt
    #[arg(long, conflicts_with_all = ["json", "history"])]
    full: bool,
    /// Say how and why one job ended, from its output and any kernel logs of its nodes
    #[arg(long, conflicts_with_all = ["history", "full"])]
    verdict: bool,
    /// A site's rule file, or a folder of them
    #[arg(long, value_name = "PATH", env = "FAULTLINE_RULES", value_delimiter = ',')]
    rules: Vec<PathBuf>,
    /// The node that wrote lines which name no host
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The zone of times that name none, such as UTC or Europe/Oslo [default: this machine's]
    #[arg(long, value_name = "ZONE", value_parser = |name: &str| TimeZone::get(name))]
    timezone: Option<TimeZone>,
    /// When the logs end, which gives syslog's dates their year [default: each file's last change]
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    written: Option<Time>,
}

/// What a log gives, a piece at a time.
enum Told {
    Found(Vec<Found>),
    /// Faults as they are to be printed, which is much of the work.
    Json(Vec<u8>),
    Endings(Vec<Ending>),
    /// A log that cannot be read does not stop the others.
    Problem(String),
}

impl Told {
    fn of(batch: Vec<Found>, args: &Args) -> io::Result<Self> {
        if !args.json || args.verdict {
            return Ok(Self::Found(batch));
        }
        let mut lines = Vec::with_capacity(batch.len() << 10);
        for found in batch {
            if let Found::Fault(fault) = found {
                output::json_line(&fault, &mut lines)?;
            }
        }
        Ok(Self::Json(lines))
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let rules = Rules::load(&args.rules)?;
    let (logs, mut problems) = files::find(&args.files);
    let progress = Progress::new(&logs);
    let (mut history, mut summary, mut job) = (History::default(), Summary::default(), JobLogs::default());
    let mut take_found = |found, job: &mut JobLogs| {
        match found {
            _ if args.history => history.add(found, args.node.as_deref()),
            Found::Fault(fault) if args.verdict => job.add_fault(*fault),
            Found::Fault(fault) if args.full => {
                progress.suspend(|| output::fault_details(&fault).and_then(|()| output::blank()))?;
            }
            Found::Fault(fault) => summary.add(*fault),
            Found::Driver(_) => {}
        }
        io::Result::Ok(())
    };
    let take = |told| {
        match told {
            Told::Found(batch) => batch.into_iter().try_for_each(|found| take_found(found, &mut job))?,
            Told::Json(lines) => progress.suspend(|| output::bytes(&lines))?,
            Told::Endings(endings) => job.add_endings(endings),
            Told::Problem(problem) => problems.push(problem),
        }
        Ok(())
    };
    let zone = args.timezone.clone().unwrap_or_else(TimeZone::system);
    let cores = thread::available_parallelism().map_or(1, usize::from);
    parallel::in_order(&logs, cores, |log, give| scan(log, &args, &zone, &rules, &progress, give), take)?;
    drop(progress);
    if args.history {
        let (events, omissions) = history.finish();
        events.iter().try_for_each(output::json)?;
        explain(&omissions);
    } else if args.verdict {
        // A verdict on some of a job's logs could blame a victim.
        if problems.is_empty() {
            job.print(args.json)?;
        }
    } else if !args.json && !args.full && (problems.is_empty() || !summary.is_empty()) {
        summary.print()?;
    }
    for problem in &problems {
        output::note(format!("faultline: {problem}"));
    }
    Ok(if problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::from(EXIT_ERROR) })
}

fn scan(
    log: &Log,
    args: &Args,
    zone: &TimeZone,
    rules: &Rules,
    progress: &Progress,
    give: Give<Told>,
) -> io::Result<()> {
    let calendar = Calendar { zone: zone.clone(), latest: args.written.or(log.changed).unwrap_or_else(Time::now) };
    let problem = |error| Told::Problem(format!("cannot read {}: {error}", log.name()));
    let mut scan = match log.open().and_then(|input| Scan::new(rules, &log.identity(), progress.count(input), calendar))
    {
        Ok(scan) if args.verdict => scan.with_endings(),
        Ok(scan) => scan,
        Err(error) => return give(problem(error)),
    };
    let path = log.path().map(|path| faultline_detect::mask(&path).into_owned()).unwrap_or_default();
    let mut batch = Vec::new();
    for found in &mut scan {
        let mut found = match found {
            Ok(found) => found,
            Err(error) => return give(Told::of(batch, args)?).and_then(|()| give(problem(error))),
        };
        if let Found::Fault(fault) = &mut found {
            fault.path.clone_from(&path);
            if let Some(node) = args.node.as_ref().filter(|_| fault.node.is_empty()) {
                fault.node.clone_from(node);
            }
        }
        batch.push(found);
        if batch.len() == BATCH {
            give(Told::of(std::mem::take(&mut batch), args)?)?;
        }
    }
    give(Told::of(batch, args)?)?;
    let nodes = |named: Vec<String>| if named.is_empty() { Vec::from_iter(args.node.clone()) } else { named };
    let placed = |ending: Ending| Ending { path: path.clone(), nodes: nodes(ending.nodes), ..ending };
    give(Told::Endings(scan.endings().into_iter().map(placed).collect()))
}

fn explain(Omissions { undated, hostless, unversioned }: &Omissions) {
    if *undated > 0 {
        output::note(format!("Left out {} with no date; dmesg needs -T.", counted(*undated, "event")));
    }
    if *hostless > 0 {
        output::note(format!("Left out {} with no host; name it with --node.", counted(*hostless, "event")));
    }
    if !unversioned.is_empty() {
        let nodes = parse::fold_hosts(unversioned);
        output::note(format!(
            "Some faults on {nodes} came before any driver was seen to load, so they have no version."
        ));
    }
}
