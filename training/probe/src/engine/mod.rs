//! The work of a step boundary: count, diagnose, report, and obey the viewer.

mod digests;
mod ending;
mod enforcer;
mod gauges;
mod inbox;
mod outbox;
mod process;
mod subject;
mod suspects;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use flume::{Receiver, Sender};
use leaktop_diagnosis::{Change, Diagnoser, StepExtras};
use leaktop_protocol::command::Command;
use leaktop_protocol::event::{Counts, End, Event, Language, Sample, Start};
use leaktop_protocol::finding::Diagnosis;

use self::digests::Digests;
use self::gauges::Gauges;
use self::inbox::{Inbox, Task};
use self::outbox::Outbox;
pub use self::outbox::QUEUE_LENGTH;
use self::process::Process;
use self::suspects::Suspects;
use crate::config::{Config, Summary};
use crate::devices::Devices;
use crate::job::JobWatch;
use crate::observer::Observer;
use crate::shim;
use crate::system::{heap, python};

/// Tensors that predate the monitor are adopted if an operator uses them within this many steps.
const ADOPTING_STEPS: u64 = 3;

/// What the program has told the monitor about a step.
#[derive(Default)]
pub struct Annotations {
    pub scalars: BTreeMap<String, Option<f64>>,
    pub passes: Option<u64>,
    pub warnings: Vec<String>,
}

pub struct Engine {
    pub process: Process,
    pub inbox: Inbox,
    outbox: Outbox,
    diagnoser: Diagnoser,
    devices: Devices,
    job: JobWatch,
    gauges: Gauges,
    suspects: Suspects,
    digests: Option<Digests>,
    last: Option<Sample>,
}

impl Engine {
    pub fn new(observer: Arc<Observer>, config: Config, events: Sender<Event>, commands: Receiver<Command>) -> Self {
        let Config { program, rank, fixes, insist, ignore, nvml, digest } = config;
        let language = observer.runtime.language();
        let mut outbox = Outbox::new(events.clone());
        outbox.send(Event::Start(Start {
            program,
            language,
            pid: std::process::id(),
            rank,
            torch: shim::torch_version(),
        }));
        Self {
            job: JobWatch::start(&observer, events),
            process: Process::new(observer),
            inbox: Inbox::new(commands),
            outbox,
            diagnoser: Diagnoser::new(language, fixes, insist).ignoring(ignore),
            devices: Devices::new(nvml),
            gauges: Gauges::new(),
            suspects: Suspects::default(),
            digests: digest.then(Digests::default),
            last: None,
        }
    }

    /// Ends a step. While the viewer holds training it does not return, unless `is_wanted` says that somebody waits.
    pub fn step(&mut self, annotations: Annotations, is_wanted: &dyn Fn() -> bool) {
        let ended = Instant::now();
        self.process.absorb_step();
        let digest = self.take_digest();
        let harm = self.withdraw_harmful_fixes();
        self.apply_fixes();
        self.process.sweep();
        let (sample, extras) = self.measure(ended, annotations, digest);
        self.send_sample(&sample);
        let change = self.diagnoser.observe(&sample, extras, &mut self.process);
        self.last = Some(sample);
        self.send_news(change.max(harm));
        self.obey(is_wanted);
        self.begin_next_step();
    }

    fn take_digest(&mut self) -> Option<String> {
        let Process { ledger, batch, observer, .. } = &self.process;
        self.digests.as_mut()?.take(ledger, &batch.reached, &observer.gate)
    }

    fn withdraw_harmful_fixes(&mut self) -> Change {
        let taint = &self.process.observer.taint;
        let harmful = if taint.is_on() { taint.take_harmful() } else { Vec::new() };
        harmful.iter().for_each(|&fix| self.diagnoser.fix_harmed(fix, &mut self.process));
        if self.diagnoser.has_warnings() { Change::Switched } else { Change::None }
    }

    fn apply_fixes(&mut self) {
        let Process { enforcer, observer, ledger, .. } = &mut self.process;
        enforcer.act(observer, ledger).into_iter().for_each(|fix| self.diagnoser.fix_acted(fix));
    }

    fn measure(&mut self, ended: Instant, annotations: Annotations, digest: Option<String>) -> (Sample, StepExtras) {
        annotations.warnings.into_iter().for_each(|text| self.warn(text));
        let (sample, heap) = self.gauges.read(self.process.ledger.step(), ended, self.process.ledger.len() as u64);
        let program_heap = heap.map(|heap| heap.saturating_sub(self.own_heap_bytes() as u64));
        let tally = &mut self.process.ledger.tally;
        let Counts { tensors, bytes, nodes } = tally.total;
        let sample = Sample {
            tensors,
            bytes,
            nodes,
            backward_nodes: self.process.observer.backward_nodes.swap(0, Relaxed),
            scalars: annotations.scalars,
            devices: self.devices.sample(&tally.device_bytes),
            sites: tally.take_changes(),
            digest,
            ..sample
        };
        self.suspects.mark(&sample, &self.process.observer.sites);
        (sample, StepExtras { program_heap, passes: annotations.passes, held_over: false })
    }

    fn own_heap_bytes(&self) -> usize {
        self.process.heap_bytes()
            + self.job.heap_bytes()
            + self.outbox.heap_bytes()
            + self.diagnoser.heap_bytes()
            + heap::viewer_bytes()
    }

    fn send_sample(&mut self, sample: &Sample) {
        self.outbox.send_sites(&self.process.observer.sites);
        self.outbox.offer(sample, &self.process.ledger.tally);
    }

    fn send_news(&mut self, change: Change) {
        if change != Change::None {
            self.send_diagnosis(change == Change::Switched);
        }
    }

    fn send_diagnosis(&mut self, is_urgent: bool) -> Diagnosis {
        let diagnosis = self.diagnoser.diagnosis_with(self.job.conclusions(), &self.process);
        let diagnosis = Diagnosis { answers: self.inbox.answered, ..diagnosis };
        self.outbox.send_sites(&self.process.observer.sites);
        self.diagnoser.take_warnings().into_iter().for_each(|text| self.warn(text));
        self.outbox.update(diagnosis.clone(), is_urgent);
        diagnosis
    }

    /// Carries out the viewer's commands, and waits for more while paused.
    fn obey(&mut self, is_wanted: &dyn Fn() -> bool) {
        while let Some(task) = self.inbox.next(&mut self.outbox, is_wanted) {
            match task {
                Task::SwitchFix { kind, places, on, insist } => {
                    match on {
                        true => self.diagnoser.switch_on(kind, &places, insist, &mut self.process),
                        false => self.diagnoser.switch_off(kind, &places, &mut self.process),
                    }
                    self.send_diagnosis(true);
                }
                Task::Ignore { finding, on } => {
                    self.diagnoser.ignore(finding, on);
                    self.send_diagnosis(true);
                }
                Task::Idle => {
                    self.outbox.send_sites(&self.process.observer.sites);
                    self.outbox.flush();
                }
            }
        }
    }

    fn begin_next_step(&mut self) {
        let Process { observer, ledger, .. } = &mut self.process;
        let step = ledger.step();
        observer.step.store(step, Relaxed);
        observer.out_of_memory.take();
        ledger.begin_step(step + 1);
        if step == ADOPTING_STEPS {
            observer.adopts_inputs.store(false, Relaxed);
            observer.watch_inputs_if_needed();
        }
        self.gauges.begin_step();
    }

    pub fn warn(&mut self, text: String) {
        self.outbox.send(Event::Warning { text });
    }

    /// Stops watching, and sends the last events.
    pub fn finish(mut self, end: End) -> Summary {
        self.withdraw_harmful_fixes();
        // Python's agent sees which tensor backward was refused on. For tch there is only the error to go by.
        if self.process.observer.runtime.language() == Language::Rust && ending::is_refused_backward(&end) {
            self.process
                .enforcer
                .active()
                .into_iter()
                .for_each(|fix| self.diagnoser.fix_harmed(fix, &mut self.process));
        }
        self.job.stop();
        self.diagnoser.close(&mut self.process);
        let diagnosis = self.send_diagnosis(true);
        let end = ending::explain(end, &self.process.observer, self.last.as_ref(), &diagnosis);
        self.outbox.send(Event::End(end.clone()));
        self.process.release();
        let outbox = self.outbox;
        python::unlocked(|| outbox.close());
        Summary { diagnosis, last: self.last, end }
    }
}
