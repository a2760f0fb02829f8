//! Six weeks in the simulated fleet: the usual failures, a few set pieces, a bad driver and a bad kernel.

use std::{ops::Range, time::Duration};

use faultline_detect::Rules;
use faultline_proto::{
    Ending, Event, Job, JobPresence, JobProcess, Maintenance, Outcome, Silence, Time, Vendor, Witness,
};

use super::{
    fleet::{self, BAD_KERNEL, BAD_NVIDIA_DRIVER, Change, GPUS_PER_NODE, NEW_AMD_DRIVER, NODES_PER_RACK, Node},
    logs::{self, Bug, Trouble},
};

pub const DAYS: u32 = 42;
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);

/// Per node and day.
const TROUBLE_RATE: f64 = 0.0006;
const BAD_DRIVER_TROUBLE_RATE: f64 = 0.035;
const BUG_RATE: f64 = 0.012;

const TROUBLES: [Trouble; 5] =
    [Trouble::FirmwareTimeout, Trouble::OffTheBus, Trouble::DoubleBitError, Trouble::LinkError, Trouble::Hang];
const BUGS: [Bug; 4] = [Bug::OutOfMemory, Bug::MissingKey, Bug::BadIndex, Bug::BadPointer];
const PROJECTS: [&str; 8] = ["pretrain", "finetune", "distill", "evaluate", "diffusion", "folding", "speech", "ranker"];

pub struct Story {
    pub nodes: Vec<Node>,
    /// History that no agent sends.
    pub operator_events: Vec<Event>,
    /// Jobs that a GPU ended, that ended itself, and that a network adapter ended.
    pub hardware_job: String,
    pub buggy_job: String,
    pub fabric_job: String,
    now: Time,
    rules: Rules,
    random: fastrand::Rng,
    next_job_id: u32,
}

impl Story {
    /// The same story at every run, ending at `now`.
    pub fn ending_at(now: Time) -> Self {
        let mut story = Self {
            nodes: fleet::nodes(now - DAYS * DAY),
            operator_events: Vec::new(),
            hardware_job: String::new(),
            buggy_job: String::new(),
            fabric_job: String::new(),
            now,
            rules: Rules::builtin(),
            random: fastrand::Rng::with_seed(7440),
            next_job_id: 81_000,
        };
        story.roll_out_drivers();
        story.live_ordinary_days();
        story.stage_set_pieces();
        story.roll_out_kernel();
        story.end_jobs_every_way();
        story
    }

    fn roll_out_drivers(&mut self) {
        for (index, node) in self.nodes.iter_mut().enumerate() {
            let (rack, place) = ((index / NODES_PER_RACK) as u32, index % NODES_PER_RACK);
            let upgrade = match (node.model(), place) {
                ("H100", 0..3) => Some((14 * DAY, BAD_NVIDIA_DRIVER)),
                ("H100", 3..5) => Some((7 * DAY, BAD_NVIDIA_DRIVER)),
                ("MI300X", 0..8) => Some((30 * DAY, NEW_AMD_DRIVER)),
                _ => None,
            };
            if let Some((ago, version)) = upgrade {
                node.change(self.now - ago + rack * HOUR, Change::Upgrade(version));
            }
        }
    }

    /// It goes to a quarter of the A100s, which then lose GPUs.
    fn roll_out_kernel(&mut self) {
        let mut canary =
            Vec::from_iter((0..self.nodes.len()).filter(|&it| self.nodes[it].model() == "A100" && it % 4 == 1));
        self.random.shuffle(&mut canary);
        for (place, index) in (0..).zip(canary) {
            self.nodes[index].change(self.now - 11 * DAY + place * MINUTE, Change::Kernel(BAD_KERNEL));
            if place < 11 {
                let (time, slot) = (self.now - 10 * DAY + place * 19 * HOUR, self.random.usize(..GPUS_PER_NODE));
                self.fail_under_job(index..index + 1, (index, slot), time, Trouble::OffTheBus);
                self.repair(index, slot, time + HOUR, Trouble::OffTheBus);
            }
        }
    }

    fn end_jobs_every_way(&mut self) {
        use Outcome::{Cancelled, NodeFailure, Preempted, Running, Succeeded, TimeLimit};
        let outcomes = [Running, Running, Succeeded, Succeeded, Cancelled, Succeeded, TimeLimit, Preempted, Succeeded];
        for (place, outcome) in outcomes.into_iter().enumerate() {
            let end = if outcome == Running { self.now } else { self.now - place as u32 * 70 * MINUTE };
            self.run_any_job(40 + 4 * place..44 + 4 * place, end, outcome);
        }
        self.run_any_job(90..91, self.now - 6 * HOUR, Outcome::Unknown);
        self.run_any_job(300..304, self.now - 3 * HOUR + 5 * MINUTE, NodeFailure);
        self.crash_job(92..93, self.now - 4 * HOUR, Bug::MissingKey);

        let time = self.now - 150 * MINUTE;
        let job = self.run_any_job(96..100, time + 10 * MINUTE, Outcome::Failed);
        self.nodes[97].log_kernel(&self.rules, time, logs::ADAPTER_FAILURE, None);
        self.nodes[97].log_job(
            &self.rules,
            time + Duration::from_secs(4),
            &logs::failed_send(&job.name, rank(1, 0)),
            &job,
        );
        for (place, index) in [(0, 96), (2, 98), (3, 99)] {
            self.time_out(index, place, time + 10 * MINUTE, &job);
        }
        self.fabric_job = job.id;
    }

    fn live_ordinary_days(&mut self) {
        for days_ago in (1..=DAYS).rev() {
            for index in 0..self.nodes.len() {
                let time = self.now - days_ago * DAY + self.random.u32(0..20 * 60) * MINUTE;
                let trouble = TROUBLES.into_iter().find(|_| self.random.f64() < TROUBLE_RATE);
                let is_struck = self.random.f64() < BAD_DRIVER_TROUBLE_RATE
                    && self.nodes[index].state_at(time).driver_version == BAD_NVIDIA_DRIVER;
                if let Some(trouble) = is_struck.then_some(Trouble::FirmwareTimeout).or(trouble) {
                    let (pair, slot) = (index & !1, self.random.usize(..GPUS_PER_NODE));
                    self.fail_under_job(pair..pair + 2, (index, slot), time, trouble);
                    let repaired_at = time + self.random.u32(40..180) * MINUTE;
                    self.repair(index, slot, repaired_at, trouble);
                } else if self.random.f64() < BUG_RATE {
                    let bug = BUGS[self.random.usize(..BUGS.len())];
                    self.crash_job(index..index + 1, time, bug);
                }
            }
        }
    }

    fn stage_set_pieces(&mut self) {
        let now = self.now;
        self.hardware_job = self.fail_under_job(22..30, (24, 3), now - 47 * MINUTE, Trouble::OffTheBus);
        self.buggy_job = self.crash_job(168..172, now - 95 * MINUTE, Bug::BadPointer);

        // One weak GPU, which follows its board to another node.
        let (first_host, second_host) = (200, 215);
        let [weak, sound] =
            [first_host, second_host].map(|host| Box::new(self.nodes[host].state_at(now).gpus.remove(5)));
        self.nodes[first_host].change(now - 8 * DAY, Change::Fit(5, sound));
        self.nodes[second_host].change(now - 8 * DAY, Change::Fit(5, weak));
        for days_ago in [13, 10, 7, 4, 1] {
            let (time, host) = (now - days_ago * DAY, if days_ago > 8 { first_host } else { second_host });
            self.fail_under_job(host..host + 1, (host, 5), time, Trouble::Hang);
            self.nodes[host].change(time + HOUR, Change::Reboot);
        }

        self.nodes[139].change(now - 5 * HOUR, Change::LoseJournal);
        self.nodes[250].change(now - 2 * DAY, Change::DropSamples);
        let (last_seen, node) = (now - 3 * HOUR, self.nodes[301].name().to_owned());
        self.nodes[301].quiet_since = Some(last_seen);
        self.operator_events.push(Event::Silence(Silence {
            time: Some(last_seen + 3 * MINUTE),
            node,
            last_seen: Some(last_seen),
        }));
        self.operator_events.push(Event::Maintenance(Maintenance {
            by: "demo".into(),
            time: Some(now - HOUR),
            node: self.nodes[110].name().to_owned(),
            until: Some(now + 7 * HOUR),
            reason: "fan tray replacement".to_owned(),
        }));
    }

    /// A job that keeps running out of memory, so that there is something to follow live. Gives its node.
    pub fn crash_again(&mut self, now: Time) -> usize {
        let index = 190;
        let job = self.run_job(index..index + 1, now, 0, Outcome::Failed);
        let node = &mut self.nodes[index];
        node.log_job(&self.rules, now, &Bug::OutOfMemory.job_log(node.vendor(), &job.name, 0), &job);
        index
    }

    /// Slurm's accounting tells of the outcome, unless that is unknown.
    fn run_job(&mut self, nodes: Range<usize>, end: Time, workload: usize, outcome: Outcome) -> Job {
        self.next_job_id += self.random.u32(1..9);
        let (user, name) = (format!("user{:02}", workload / PROJECTS.len() + 1), PROJECTS[workload % PROJECTS.len()]);
        let job = Job {
            id: self.next_job_id.to_string(),
            workload: format!("{user}/{name}"),
            user,
            name: name.to_owned(),
            ..Default::default()
        };
        let start = end - self.random.u32(20..200) * MINUTE;
        let ending = Ending {
            id: format!("sacct-{}", job.id),
            job: Some(job.clone()),
            witness: Witness::Sacct.into(),
            outcome: outcome.into(),
            exit_code: (outcome == Outcome::Failed).then_some(1),
            started: Some(start),
            time: Some(end),
            nodes: self.nodes[nodes.clone()].iter().map(|node| node.name().to_owned()).collect(),
            gpu_count: Some((nodes.len() * GPUS_PER_NODE) as u32),
            ..Default::default()
        };
        self.operator_events.extend((outcome != Outcome::Unknown).then_some(Event::Ending(ending)));
        for (place, node) in self.nodes[nodes].iter_mut().enumerate() {
            let processes = (0..GPUS_PER_NODE).map(|slot| JobProcess {
                pid: Some(pid(slot)),
                rank: Some(rank(place, slot)),
                pcis: vec![node.pci(slot).to_owned()],
            });
            let (first_seen, last_seen, processes) = (Some(start), Some(end), processes.collect());
            node.jobs.push(JobPresence {
                job: Some(job.clone()),
                node: node.name().to_owned(),
                first_seen,
                last_seen,
                processes,
            });
        }
        job
    }

    fn run_any_job(&mut self, nodes: Range<usize>, end: Time, outcome: Outcome) -> Job {
        let workload = self.random.usize(..24 * PROJECTS.len());
        self.run_job(nodes, end, workload, outcome)
    }

    fn time_out(&mut self, index: usize, place: usize, time: Time, job: &Job) {
        let text: String = (0..GPUS_PER_NODE).map(|slot| logs::collective_timeout(rank(place, slot))).collect();
        self.nodes[index].log_job(&self.rules, time, &(logs::progress(60) + &text), job);
    }

    /// One GPU fails. Its rank crashes, and the other nodes time out waiting for it.
    fn fail_under_job(
        &mut self,
        nodes: Range<usize>,
        (culprit, slot): (usize, usize),
        time: Time,
        trouble: Trouble,
    ) -> String {
        let timed_out_at = time + 10 * MINUTE;
        let job = self.run_any_job(nodes.clone(), timed_out_at, Outcome::Failed);
        for (place, index) in nodes.enumerate() {
            let node = &mut self.nodes[index];
            if index == culprit {
                node.log_kernel(
                    &self.rules,
                    time,
                    &trouble.kernel_log(node.vendor(), node.pci(slot), pid(slot)),
                    Some(&job),
                );
                let text = logs::progress(60) + &logs::launch_failure(node.vendor(), &job.name, rank(place, slot));
                node.log_job(&self.rules, time + Duration::from_secs(2), &text, &job);
            } else {
                self.time_out(index, place, timed_out_at, &job);
            }
        }
        job.id
    }

    fn repair(&mut self, index: usize, slot: usize, time: Time, trouble: Trouble) {
        let node = &mut self.nodes[index];
        if matches!(trouble, Trouble::FirmwareTimeout | Trouble::Hang)
            || (node.vendor(), trouble) == (Vendor::Nvidia, Trouble::OffTheBus)
        {
            return node.change(time, Change::Reboot);
        }
        let mut spare = node.state_at(time).gpus.remove(slot);
        spare.uuid = format!("GPU-51300001-0000-4000-8000-{:012}", self.next_job_id);
        spare.serial = format!("SPARE{}", self.next_job_id);
        node.change(time, Change::Fit(slot, Box::new(spare)));
    }

    fn crash_job(&mut self, nodes: Range<usize>, time: Time, bug: Bug) -> String {
        let (job, slot) = (self.run_any_job(nodes.clone(), time, Outcome::Failed), self.random.usize(..GPUS_PER_NODE));
        for (place, node) in self.nodes[nodes].iter_mut().enumerate() {
            if let Some(text) = bug.kernel_log(node.vendor(), node.pci(slot), pid(slot)) {
                node.log_kernel(&self.rules, time - Duration::from_secs(1), &text, Some(&job));
            }
            node.log_job(
                &self.rules,
                time,
                &(logs::progress(40) + &bug.job_log(node.vendor(), &job.name, rank(place, slot))),
                &job,
            );
        }
        job.id
    }
}

fn rank(place: usize, slot: usize) -> u32 {
    (place * GPUS_PER_NODE + slot) as u32
}

fn pid(slot: usize) -> u32 {
    40_210 + slot as u32
}
