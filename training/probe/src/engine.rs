//! The work of a step boundary: count, diagnose, report, and obey the viewer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use flume::{Receiver, RecvTimeoutError};
use leaktop_diagnosis::post_mortem::{self, Exhaustion};
use leaktop_diagnosis::{Diagnoser, StepExtras};
use leaktop_protocol::command::Command;
use leaktop_protocol::event::{Counts, End, Ending, Event, Sample};
use leaktop_protocol::finding::Diagnosis;
use leaktop_protocol::site::SiteId;
use rustc_hash::FxHashMap;

use crate::devices::Devices;
use crate::fixes::Fixes;
use crate::gauges::Gauges;
use crate::inspection::Inspection;
use crate::ledger::{Ledger, Sweep};
use crate::observer::Observer;
use crate::observer::nursery::Batch;
use crate::outbox::Outbox;
use crate::shim::{self, Id};
use crate::system::heap;
use crate::watch::{Config, Summary};

/// Tensors that predate the monitor are adopted if an operator uses them within this many steps.
const ADOPTING_STEPS: u64 = 3;
/// A site whose counts set a record keeps being traced for this many steps.
const SUSPECT_STEPS: u64 = 2000;
/// A digest reads every parameter, so beyond this many bytes it is taken on every so many steps only.
const DIGEST_BYTES_PER_STEP: u64 = 16 << 20;
const LONGEST_DIGEST_INTERVAL: u64 = 32;
/// How often a paused step looks whether it should end.
const PAUSE_TICK: Duration = Duration::from_millis(50);

/// What the program has said since the last step.
#[derive(Default)]
pub struct Said {
    pub scalars: BTreeMap<String, Option<f64>>,
    pub passes: Option<u64>,
}

pub struct Engine {
    observer: Arc<Observer>,
    commands: Receiver<Command>,
    outbox: Outbox,
    ledger: Ledger,
    batch: Batch,
    diagnoser: Diagnoser,
    fixes: Fixes,
    devices: Devices,
    gauges: Gauges,
    /// The steps between two digests, if they are wanted. It is settled at the first one.
    digest_every: Option<Option<u64>>,
    last: Option<Sample>,
    sites_sent: usize,
    /// Each site's highest counts, and the step at which it last set a record.
    records: FxHashMap<SiteId, (Counts, u64)>,
    answered: Option<u64>,
    is_paused: bool,
    pub stop_requested: bool,
}

impl Engine {
    pub fn new(observer: Arc<Observer>, config: Config, outbox: Outbox, commands: Receiver<Command>) -> Self {
        let language = observer.runtime.language();
        let mut ledger = Ledger::default();
        ledger.begin_step(1);
        Self {
            observer,
            commands,
            outbox,
            ledger,
            batch: Batch::default(),
            diagnoser: Diagnoser::new(language),
            fixes: Fixes::new(config.fixes, config.insist),
            devices: Devices::new(config.nvml),
            gauges: Gauges::new(language),
            digest_every: config.digest.then_some(None),
            last: None,
            sites_sent: 0,
            records: FxHashMap::default(),
            answered: None,
            is_paused: false,
            stop_requested: false,
        }
    }

    fn absorb(&mut self) {
        self.observer.nursery.collect(&mut self.batch);
        self.ledger.absorb(&self.batch);
        self.fixes.consider(&self.batch);
    }

    fn retire_batch(&mut self) {
        let Batch { tensors, inner_tensors, storages, .. } = &mut self.batch;
        self.observer.free_shells();
        self.observer.tensor_shells.keep(tensors.drain(..).chain(inner_tensors.drain(..)).map(|seen| seen.0));
        self.observer.storage_shells.keep(storages.drain(..).map(|seen| seen.0));
        self.batch.clear();
    }

    /// Takes in the nursery in the middle of a step. Gives what is to be dropped outside the engine's lock.
    pub fn relieve(&mut self) -> impl Sized + use<> {
        self.absorb();
        (std::mem::take(&mut self.batch), self.ledger.sweep_if_doubled())
    }

    pub fn forget_tensors(&mut self, ids: &[Id]) {
        self.absorb();
        self.batch.clear();
        self.ledger.forget_tensors(ids);
        self.fixes.forget_tensors(ids);
        self.observer.taint.forget(|object, _| ids.contains(&object.id()));
    }

    /// Ends a step. While the viewer holds training it does not return, unless `is_wanted` says that somebody waits.
    pub fn step(&mut self, said: Said, is_wanted: &dyn Fn() -> bool) {
        let ended = Instant::now();
        let step = self.observer.step.load(Relaxed) + 1;
        self.ledger.begin_step(step);
        self.observer.out_of_memory.take();

        self.absorb();
        if let Some(_held) = self.observer.hold(Duration::ZERO) {
            self.ledger.find_nodes_of_tensors(&self.batch);
        }
        self.ledger.find_nodes_behind();
        let digest = self.digest(step);
        self.retire_batch();
        let mut process = Inspection { observer: &self.observer, ledger: &mut self.ledger };
        let mut has_switched = self.fixes.apply(&mut self.diagnoser, &mut process);
        self.ledger.sweep(Sweep::Routine);
        let (tensors, storages) = self.ledger.dead_tensors_and_storages();
        self.observer.tensor_shells.keep(tensors);
        self.observer.storage_shells.keep(storages);
        self.ledger.bury();

        let (sample, heap) = self.gauges.read(step, ended, self.ledger.len() as u64);
        let program_heap = heap.map(|heap| heap.saturating_sub(self.own_heap_bytes() as u64));
        let Counts { tensors, bytes, nodes } = self.ledger.tally.total;
        let sample = Sample {
            tensors,
            bytes,
            nodes,
            backward_nodes: self.observer.backward_nodes.swap(0, Relaxed),
            scalars: said.scalars,
            devices: self.devices.sample(&self.ledger.tally.device_bytes),
            sites: self.ledger.tally.take_changes(),
            digest,
            ..sample
        };
        self.send_sites();
        self.outbox.offer(&sample, &self.ledger.tally);
        self.mark_suspects(&sample);

        let mut process = Inspection { observer: &self.observer, ledger: &mut self.ledger };
        let extras = StepExtras { program_heap, passes: said.passes };
        let is_reviewed = self.diagnoser.observe(&sample, extras, &mut process);
        has_switched |= self.fixes.follow_plans(step, &mut self.diagnoser, &mut process);
        self.last = Some(sample);
        if is_reviewed || has_switched || !self.fixes.warnings.is_empty() {
            self.send_diagnosis(has_switched);
        }
        self.obey(is_wanted);

        self.observer.step.store(step, Relaxed);
        self.ledger.begin_step(step + 1);
        if step == ADOPTING_STEPS {
            self.observer.adopts_inputs.store(false, Relaxed);
            self.observer.watch_inputs_if_needed();
        }
        self.gauges.begin_step();
    }

    fn digest(&mut self, step: u64) -> Option<String> {
        let bytes = self.ledger.tally.total.bytes;
        let every = self.digest_every.as_mut().filter(|_| step > 1)?;
        let every =
            *every.get_or_insert((bytes / DIGEST_BYTES_PER_STEP).next_power_of_two().min(LONGEST_DIGEST_INTERVAL));
        let digest = step.is_multiple_of(every).then(|| self.ledger.digest(&self.batch.trained)).flatten()?;
        Some(format!("{digest:016x}"))
    }

    fn own_heap_bytes(&self) -> usize {
        let Observer { sites, taint, .. } = &*self.observer;
        let probe = self.ledger.heap_bytes() + sites.heap_bytes() + taint.heap_bytes() + self.outbox.heap_bytes();
        probe + self.diagnoser.heap_bytes() + heap::viewer_bytes()
    }

    /// A site that grows may be getting another line's objects by a wrong guess, so its operators are traced.
    fn mark_suspects(&mut self, sample: &Sample) {
        let flag = |site, is_suspect| self.observer.sites.flags(site).suspect.store(is_suspect, Relaxed);
        for row in &sample.sites {
            let (highest, at) = self.records.entry(row.site).or_insert((row.counts(), 0));
            if row.tensors > highest.tensors || row.nodes > highest.nodes || row.bytes > highest.bytes {
                highest.tensors = highest.tensors.max(row.tensors);
                highest.nodes = highest.nodes.max(row.nodes);
                highest.bytes = highest.bytes.max(row.bytes);
                *at = sample.step;
                flag(row.site, sample.step > ADOPTING_STEPS);
            }
        }
        if sample.step.is_multiple_of(SUSPECT_STEPS) {
            let calm = self.records.iter().filter(|(_, (_, at))| at + SUSPECT_STEPS < sample.step);
            calm.for_each(|(&site, _)| flag(site, false));
        }
    }

    fn send_sites(&mut self) {
        for site in self.observer.sites.described_from(self.sites_sent) {
            self.sites_sent += 1;
            self.outbox.send(Event::Site(site));
        }
    }

    fn send_diagnosis(&mut self, is_urgent: bool) -> Diagnosis {
        let process = Inspection { observer: &self.observer, ledger: &mut self.ledger };
        let diagnosis = self.last.as_ref().map(|last| self.diagnoser.diagnosis(last, &process)).unwrap_or_default();
        let diagnosis = Diagnosis { answers: self.answered, ..diagnosis };
        self.send_sites();
        self.fixes.warnings.drain(..).for_each(|text| self.outbox.send(Event::Warning { text }));
        self.outbox.update(diagnosis.clone(), is_urgent);
        diagnosis
    }

    /// Carries out the viewer's commands, and waits for more while paused.
    fn obey(&mut self, is_wanted: &dyn Fn() -> bool) {
        loop {
            let commands = &self.commands;
            let command = match self.is_paused {
                false => commands.try_recv().ok(),
                true => match self.observer.runtime.waiting(|| commands.recv_timeout(PAUSE_TICK)) {
                    Some(Ok(command)) => Some(command),
                    Some(Err(RecvTimeoutError::Timeout)) if !is_wanted() => {
                        self.send_sites();
                        self.outbox.flush();
                        continue;
                    }
                    Some(Err(RecvTimeoutError::Timeout)) => None,
                    _ => Some(Command::Resume),
                },
            };
            let mut process = Inspection { observer: &self.observer, ledger: &mut self.ledger };
            match command {
                None => return,
                Some(Command::Fix { id, fix, sites, on, insist }) => {
                    self.answered = Some(id);
                    match on {
                        true => self.fixes.switch_on(fix, sites, insist, &mut self.diagnoser, &mut process),
                        false => self.fixes.switch_off(fix, &sites, None, &mut self.diagnoser, &process),
                    }
                    self.send_diagnosis(true);
                }
                Some(Command::StepOnce) if self.is_paused => return,
                Some(Command::Pause | Command::StepOnce) => self.set_paused(true),
                Some(Command::Resume) => self.set_paused(false),
                Some(Command::Stop | Command::Interrupt) => {
                    self.stop_requested = true;
                    self.set_paused(false);
                }
            }
        }
    }

    fn set_paused(&mut self, paused: bool) {
        if std::mem::replace(&mut self.is_paused, paused) != paused {
            self.outbox.send(Event::Paused { paused });
        }
    }

    pub fn warn(&mut self, text: String) {
        self.outbox.send(Event::Warning { text });
    }

    /// Stops watching, and sends the last events.
    pub fn finish(mut self, end: End) -> Summary {
        let mut process = Inspection { observer: &self.observer, ledger: &mut self.ledger };
        self.fixes.close(self.diagnoser.sites(&mut process));
        let diagnosis = self.send_diagnosis(true);
        let end = self.explain(end, &diagnosis);
        self.outbox.send(Event::End(end.clone()));
        self.observer.nursery.collect(&mut self.batch);
        self.observer.taint.forget(|_, _| true);
        self.observer.free_shells();
        let outbox = self.outbox;
        self.observer.runtime.waiting(|| outbox.close());
        Summary { diagnosis, last: self.last, end }
    }

    /// Turns the ending into out-of-memory if that is what happened in the unfinished step.
    fn explain(&mut self, end: End, diagnosis: &Diagnosis) -> End {
        let says_so =
            |reason: &String| ["out of memory", "can't allocate memory"].iter().any(|sign| reason.contains(sign));
        let is_said = end.ended == Ending::Failed && end.reason.as_ref().is_some_and(says_so);
        if is_said {
            self.observer.out_of_memory.check(None);
        }
        let Some(failure) = self.observer.out_of_memory.take() else {
            return if is_said { End { ended: Ending::OutOfMemory, ..end } } else { end };
        };
        let site = failure.site.and_then(|site| self.observer.sites.described_from(site as usize).into_iter().next());
        let exhaustion = Exhaustion {
            device: shim::device_name(failure.device),
            allocated: failure.facts.allocated,
            reserved: failure.facts.reserved,
            at: site.map(|site| site.place().to_string()),
            message: end.reason,
        };
        let reason = post_mortem::explain(&exhaustion, self.last.as_ref(), diagnosis);
        End { ended: Ending::OutOfMemory, reason: Some(reason) }
    }
}
