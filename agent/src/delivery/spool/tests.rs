//! The spool against a simple model, on a disk that fills up, rots and loses power.

use std::{
    io,
    sync::{Arc, Mutex},
};

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

/// Small enough that the log is often rewritten, and large enough that the model's records are never shed.
const CAP: u64 = 64 << 10;

#[derive(Default)]
struct Blocks {
    cached: Vec<u8>,
    durable: Vec<u8>,
}

type File = Arc<Mutex<Blocks>>;

#[derive(Default)]
struct State {
    log: File,
    /// What the name leads to after a power loss.
    durable_log: File,
    draft: File,
    /// How many more writes and syncs succeed, if not all.
    fuse: Option<u32>,
}

#[derive(Clone, Default)]
struct FakeDisk(Arc<Mutex<State>>);

struct FakeFile(FakeDisk, File);

impl FakeDisk {
    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn spend(&self) -> io::Result<()> {
        match &mut self.state().fuse {
            Some(0) => return Err(io::ErrorKind::StorageFull.into()),
            Some(left) => *left -= 1,
            None => {}
        }
        Ok(())
    }

    /// Of what was not synced, any length may have landed, with any of its blocks unwritten.
    fn lose_power(&self, seed: u64) {
        let (mut random, mut state) = (fastrand::Rng::with_seed(seed), self.state());
        state.log = state.durable_log.clone();
        let Blocks { cached, durable } = &mut *state.log.lock().unwrap();
        let synced = durable.iter().zip(&*cached).take_while(|(old, new)| old == new).count();
        cached.truncate(random.usize(synced..=cached.len()));
        cached[synced..].chunks_mut(64).filter(|_| random.u8(..4) == 0).for_each(|block| block.fill(0));
        durable.clone_from(cached);
    }

    fn rot(&self, seed: u64) {
        let state = self.state();
        let Blocks { cached, durable } = &mut *state.log.lock().unwrap();
        if !cached.is_empty() {
            let at = fastrand::Rng::with_seed(seed).usize(..cached.len());
            cached[at] ^= 0x55;
            durable.clone_from(cached);
        }
    }

    fn size(&self) -> u64 {
        self.state().log.lock().unwrap().cached.len() as u64
    }
}

impl Disk for FakeDisk {
    fn open_log(&self) -> io::Result<Box<dyn Medium>> {
        let mut state = self.state();
        // Whatever is there has survived so far.
        state.durable_log = state.log.clone();
        Ok(Box::new(FakeFile(self.clone(), state.log.clone())))
    }

    fn create_draft(&self) -> io::Result<Box<dyn Medium>> {
        self.state().draft = File::default();
        Ok(Box::new(FakeFile(self.clone(), self.state().draft.clone())))
    }

    fn promote_draft(&self) -> io::Result<()> {
        self.spend()?;
        let mut state = self.state();
        state.log = state.draft.clone();
        Ok(())
    }

    fn discard_draft(&self) {}

    fn sync(&self) -> io::Result<()> {
        self.spend()?;
        let mut state = self.state();
        state.durable_log = state.log.clone();
        Ok(())
    }
}

impl Medium for FakeFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.1.lock().unwrap().cached.len() as u64)
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        io::Read::read_exact(&mut &self.1.lock().unwrap().cached[offset as usize..], bytes)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let outcome = self.0.spend();
        let bytes = if outcome.is_ok() { bytes } else { &bytes[..bytes.len() / 2] };
        let (cached, range) = (&mut self.1.lock().unwrap().cached, offset as usize..offset as usize + bytes.len());
        cached.resize(cached.len().max(range.end), 0);
        cached[range].copy_from_slice(bytes);
        outcome
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.1.lock().unwrap().cached.truncate(size as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.0.spend()?;
        let Blocks { cached, durable } = &mut *self.1.lock().unwrap();
        durable.clone_from(cached);
        Ok(())
    }
}

#[derive(Debug, Clone)]
enum Step {
    /// The source reads this many faults.
    Read(u64),
    Sample,
    Deliver {
        records: usize,
        acknowledged: bool,
    },
    FillDisk {
        after: u32,
    },
    FreeDisk,
    Kill,
    LosePower(u64),
    Rot(u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (0..4u64).prop_map(Step::Read),
        2 => Just(Step::Sample),
        4 => (1..12usize, prop::bool::weighted(0.8)).prop_map(|(records, acknowledged)| Step::Deliver { records, acknowledged }),
        1 => (0..4u32).prop_map(|after| Step::FillDisk { after }),
        2 => Just(Step::FreeDisk),
        1 => Just(Step::Kill),
        2 => any::<u64>().prop_map(Step::LosePower),
        1 => any::<u64>().prop_map(Step::Rot),
    ]
}

fn record(class: Class, number: u64) -> Record {
    Record { class: class.into(), body: number.to_le_bytes().repeat(8), ..Record::default() }
}

fn number(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(bytes[..8].try_into().unwrap())
}

/// A source of the numbers from zero up, whose checkpoint is the next one, and a receiver.
struct Model {
    disk: FakeDisk,
    spool: Spool,
    next: u64,
    /// No crash may take the source back before this.
    durable: u64,
    /// The first number that the receiver lacks.
    received: u64,
}

impl Model {
    fn take(&mut self, step: &Step) {
        match *step {
            Step::Read(count) => {
                let records = (self.next..self.next + count).map(|number| record(Class::Fault, number)).collect();
                self.next += count;
                let position = Checkpoint { key: "source".into(), value: Some(self.next.to_le_bytes().into()) };
                self.spool.commit(records, vec![position]);
                if count > 0 && self.spool.failure().is_none() && !self.spool.damaged {
                    self.durable = self.next;
                }
            }
            Step::Sample => self.spool.commit(vec![record(Class::Sample, 0)], Vec::new()),
            Step::Deliver { records, acknowledged } => {
                let batch = self.spool.peek(u64::MAX, records);
                for number in
                    batch.iter().filter(|record| record.class() == Class::Fault).map(|record| number(&record.body))
                {
                    self.received += u64::from(number == self.received);
                }
                if let Some(last) = batch.last().filter(|_| acknowledged) {
                    self.spool.acknowledge(last.sequence);
                }
            }
            Step::FillDisk { after } => self.disk.state().fuse = Some(after),
            Step::FreeDisk => self.disk.state().fuse = None,
            Step::Kill => self.restart(),
            Step::LosePower(seed) => {
                self.disk.lose_power(seed);
                self.restart();
            }
            Step::Rot(seed) => {
                self.disk.rot(seed);
                self.durable = 0;
                self.restart();
            }
        }
    }

    fn restart(&mut self) {
        self.spool = Spool::open(self.disk.clone(), CAP).unwrap();
        self.next = self.spool.checkpoints("source").next().map_or(0, |(_, value)| number(value));
        assert!(self.next >= self.durable, "a synced position went back from {} to {}", self.durable, self.next);
        let queued = self.spool.peek(u64::MAX, usize::MAX);
        let queued: Vec<_> =
            queued.iter().filter(|record| record.class() == Class::Fault).map(|record| number(&record.body)).collect();
        let lost = (self.received..self.next).find(|number| !queued.contains(number));
        assert_eq!(lost, None, "the position {} is past a fault that is neither delivered nor queued", self.next);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_position_is_ever_past_a_lost_fault(steps in prop::collection::vec(step(), 0..80)) {
        let disk = FakeDisk::default();
        let spool = Spool::open(disk.clone(), CAP).unwrap();
        let mut model = Model { disk, spool, next: 0, durable: 0, received: 0 };
        steps.iter().for_each(|step| model.take(step));
        model.take(&Step::Deliver { records: usize::MAX, acknowledged: true });
        prop_assert!(model.received >= model.next);
        prop_assert_eq!(model.spool.backlog_bytes(), 0);
    }
}

#[test]
fn a_full_spool_sheds_samples_then_repeats_and_critical_faults_last() {
    let disk = FakeDisk::default();
    let mut spool = Spool::open(disk.clone(), CAP).unwrap();
    let classes =
        [Class::Sample, Class::Repeat, Class::Heartbeat, Class::Inventory, Class::Fault, Class::CriticalFault];
    let mut offered = 0;
    for _ in 0..400 {
        let before = spool.losses().clone();
        let records = classes.map(|class| match class {
            Class::Repeat => Record { likeness: Some(1), ..record(Class::CriticalFault, class as u64) },
            _ => record(class, class as u64),
        });
        spool.commit(records.into(), Vec::new());
        offered += 6;
        assert!(disk.size() <= CAP / 2);
        if let Some(highest) =
            classes.iter().rfind(|class| spool.losses().get(class.loss()) != before.get(class.loss()))
        {
            let lower =
                spool.peek(u64::MAX, usize::MAX).into_iter().filter(|record| number(&record.body) < *highest as u64);
            // The first of the repeats is no repeat.
            assert!(lower.count() <= usize::from(*highest > Class::Repeat), "{highest:?} went too early");
        }
    }
    assert_eq!(spool.losses().len(), classes.len());

    let mut spool = Spool::open(disk, CAP).unwrap();
    assert_eq!(spool.peek(u64::MAX, usize::MAX).len() as u64 + spool.losses().values().sum::<u64>(), offered);
}

#[test]
fn a_storm_of_updates_to_one_fault_loses_nothing() {
    let mut spool = Spool::open(FakeDisk::default(), CAP).unwrap();
    for revision in 0..2000 {
        spool.commit(vec![Record { subject: Some(7), ..record(Class::Fault, revision) }], Vec::new());
    }
    assert_eq!(number(&spool.peek(u64::MAX, usize::MAX).pop().unwrap().body), 1999);
    assert!(spool.losses().is_empty());
}

#[test]
fn with_a_full_disk_memory_is_bounded_and_delivery_goes_on() {
    let disk = FakeDisk::default();
    let mut spool = Spool::open(disk.clone(), CAP).unwrap();
    disk.state().fuse = Some(0);
    let large = |class| Record { body: vec![0; 1 << 20], ..record(class, 0) };
    for class in [Class::Fault, Class::Fault, Class::Sample, Class::Fault] {
        spool.commit(vec![large(class)], Vec::new());
    }
    assert!(spool.is_blocked());
    assert_eq!(spool.losses()["shed_samples"], 1);
    let batch = spool.peek(u64::MAX, usize::MAX);
    spool.acknowledge(batch[2].sequence);
    assert!(!spool.is_blocked());
}
