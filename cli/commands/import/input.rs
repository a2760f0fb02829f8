//! Reads files of history, and checks all of them before any is used.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use faultline_correlate::{
    history::{History, check, read_events},
    sacct,
};
use faultline_proto::{Event, Time};
use jiff::tz::TimeZone;

const MOST_READINGS: usize = 500_000_000;

/// What the alert rules and the verdicts follow from.
pub fn read_history(files: &[PathBuf]) -> anyhow::Result<History> {
    let mut history = History::default();
    each_event(files, &TimeZone::system(), |event| if event.is_reading() { Ok(()) } else { history.add(event) })?;
    Ok(history)
}

type Taken = Result<(), String>;

fn each_event(files: &[PathBuf], zone: &TimeZone, mut take: impl FnMut(Event) -> Taken) -> anyhow::Result<()> {
    for path in files {
        let context = |saved: Time| sacct::Context { zone: zone.clone(), saved: saved.min(Time::now()) };
        if path == Path::new("-") {
            read(io::stdin().lock(), &context(Time::now()), &mut take).context("standard input")?;
        } else {
            let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
            let saved = file.metadata()?.modified()?.into();
            read(file, &context(saved), &mut take).with_context(|| path.display().to_string())?;
        }
    }
    Ok(())
}

fn read(input: impl Read, context: &sacct::Context, mut take: impl FnMut(Event) -> Taken) -> anyhow::Result<()> {
    let (mut input, mut start) =
        (faultline_correlate::history::unpacked(BufReader::with_capacity(1 << 16, input))?, Vec::new());
    input.by_ref().take(sacct::SNIFFED_BYTES as u64).read_to_end(&mut start)?;
    let whole = start.as_slice().chain(input);
    if sacct::is_sacct(&start) {
        return sacct::read(whole, context, |ending| take(Event::Ending(ending))).map_err(anyhow::Error::msg);
    }
    Ok(read_events(whole, take)?)
}

/// Events that an aggregator will take.
#[derive(Default)]
pub struct Input {
    history: History,
    /// They far outnumber the rest and need no sorting, so they wait on disk.
    readings: Option<BufWriter<File>>,
    reading_count: usize,
    pub span: Option<(Time, Time)>,
}

impl Input {
    /// `zone` is that of sacct's times.
    pub fn read(files: &[PathBuf], zone: &TimeZone) -> anyhow::Result<Self> {
        let mut input = Self::default();
        each_event(files, zone, |event| input.add(event))?;
        // What a fault takes from its node's line could carry it over a limit.
        for mut event in input.history.events() {
            check::event(&mut event).map_err(|problem| {
                anyhow::anyhow!("the {} of {} at {}: {problem}", event.type_name(), event.node(), event.at())
            })?;
        }
        Ok(input)
    }

    fn add(&mut self, event: Event) -> Result<(), String> {
        check::is_past(&event, Time::now())?;
        let (first, last) = self.span.unwrap_or((event.at(), event.at()));
        self.span = Some((first.min(event.at()), last.max(event.at())));
        if !event.is_reading() {
            return self.history.add(event);
        }
        self.reading_count += 1;
        if self.reading_count > MOST_READINGS {
            return Err("it is past the limit of 500 million readings; export a shorter period at a time".to_owned());
        }
        self.set_aside(&event)
            .map_err(|error| format!("cannot keep readings in {}: {error}", std::env::temp_dir().display()))
    }

    fn set_aside(&mut self, reading: &Event) -> io::Result<()> {
        let file = match &mut self.readings {
            Some(file) => file,
            none => none.insert(BufWriter::new(tempfile::tempfile()?)),
        };
        serde_json::to_writer(&mut *file, reading)?;
        file.write_all(b"\n")
    }

    pub fn len(&self) -> usize {
        self.history.len() + self.reading_count
    }

    pub fn mutes(&self) -> impl Iterator<Item = Event> {
        self.history.events().filter(|event| matches!(event, Event::Mute(_)))
    }

    /// All but the mutes: history oldest first, and then the readings.
    pub fn others(&mut self) -> io::Result<impl Iterator<Item = anyhow::Result<Event>>> {
        let mut file = self.readings.take().map(BufWriter::into_inner).transpose()?;
        file.iter_mut().try_for_each(Seek::rewind)?;
        let readings = file.map(|file| serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter());
        let history = self.history.events().filter(|event| !matches!(event, Event::Mute(_)));
        Ok(history.map(Ok).chain(readings.into_iter().flatten().map(|reading| Ok(reading?))))
    }
}
