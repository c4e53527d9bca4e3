//! The work of a step boundary: count, diagnose, report, and obey the viewer.

mod backlog;
mod counts;
mod digests;
mod ending;
mod enforcer;
mod gauges;
mod inbox;
mod outbox;
mod passes;
mod peaks;
mod process;
mod repeats;
mod shared;
mod spare;
mod sparing;
mod subject;
mod suspects;
mod tracing;
mod within_step;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use flume::{Receiver, Sender};
use leaktop_diagnosis::post_mortem::Exhaustion;
use leaktop_diagnosis::{Change, Diagnoser, StepExtras};
use leaktop_protocol::command::Command;
use leaktop_protocol::event::{DeviceSample, End, Event, Language, Sample, Start, Tracing};
use leaktop_protocol::finding::Diagnosis;
use leaktop_protocol::timeline::StepTimeline;

use self::counts::StepCounts;
use self::digests::Digests;
use self::gauges::Gauges;
use self::inbox::{Inbox, Task};
use self::outbox::Outbox;
pub use self::outbox::QUEUE_LENGTH;
use self::passes::PassGrowth;
use self::peaks::Peaks;
use self::process::Process;
use self::repeats::Repeats;
pub use self::shared::SharedEngine;
use self::spare::Spare;
use self::suspects::Suspects;
use self::tracing::Plan;
use crate::config::{Config, Latest, Summary};
use crate::counters;
use crate::devices::Devices;
use crate::job::JobWatch;
use crate::observer::Observer;
use crate::observer::meter::Moment;
use crate::shim::{self, Device};
use crate::system::{allocator, heap, python};

/// Tensors that predate the monitor are adopted if an operator uses them within this many steps.
const ADOPTING_STEPS: u64 = 3;

/// What the program has told the monitor about a step.
#[derive(Default)]
pub struct Annotations {
    pub scalars: BTreeMap<String, Option<f64>>,
    pub passes: Option<u64>,
    pub has_replayed_training: bool,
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
    peaks: Peaks,
    passes: PassGrowth,
    /// The evidence on the latest request in this step that was refused.
    refusal: Option<(Device, Exhaustion)>,
    spare: Spare,
    suspects: Suspects,
    digests: Option<Digests>,
    hold_at: Option<u64>,
    plan: Plan,
    counts: StepCounts,
    repeats: Repeats,
    last: Option<Sample>,
}

impl Engine {
    pub fn new(observer: Arc<Observer>, config: Config, events: Sender<Event>, commands: Receiver<Command>) -> Self {
        let Config { program, rank, fixes, insist, ignore, trace, light, nvml, digest, is_proof, hold_at } = config;
        let language = observer.runtime.language();
        let mut outbox = Outbox::new(events.clone());
        outbox.send(Event::Start(Start {
            program,
            language,
            pid: std::process::id(),
            rank,
            torch: shim::torch_version(),
        }));
        let counting = counters::start();
        if let Err(why) = counting {
            outbox.send(Event::Warning { text: format!("{why}.") });
        }
        let mut spare = Spare::default();
        spare.keep_up(0);
        Self {
            devices: Devices::new(observer.runtime.clone(), nvml),
            job: JobWatch::start(&observer, events),
            process: Process::new(observer),
            inbox: Inbox::new(commands),
            outbox,
            diagnoser: Diagnoser::new(language, fixes, insist)
                .ignoring(ignore)
                .tracing_as(trace, light && counting.is_ok()),
            peaks: Peaks::default(),
            passes: PassGrowth::default(),
            refusal: None,
            spare,
            gauges: Gauges::new(),
            suspects: Suspects::default(),
            digests: digest.then(|| Digests::new(is_proof)),
            hold_at,
            plan: Plan::new(trace, counting.is_ok()),
            counts: StepCounts::default(),
            repeats: Repeats::default(),
            last: None,
        }
    }

    /// Ends a step. While the viewer holds training it does not return, unless `is_wanted` says that somebody waits.
    pub fn step(&mut self, annotations: Annotations, is_wanted: &dyn Fn() -> bool) {
        let ended = Instant::now();
        match self.tracing() {
            Tracing::Off => self.pass_over_step(ended, annotations),
            tracing => self.count_step(ended, annotations, tracing),
        }
        if self.hold_at == Some(self.process.ledger.step()) {
            self.diagnose_repeats();
            self.send_diagnosis(true);
            self.inbox.pause(&mut self.outbox);
        }
        self.obey(is_wanted);
        self.begin_next_step();
        self.plan_tracing();
        self.gauges.begin_step();
    }

    fn count_step(&mut self, ended: Instant, annotations: Annotations, tracing: Tracing) {
        self.diagnose_repeats();
        self.process.absorb_step();
        self.peaks.note_gradients(&self.process.batch);
        let held_over = self.follow_finished_graph();
        let digest = self.take_digest();
        let harm = self.withdraw_harmful_fixes();
        self.apply_fixes();
        self.process.sweep();
        let (sample, extras) = self.measure(ended, annotations, tracing);
        self.report_step(Sample { digest, ..sample }, StepExtras { held_over, ..extras }, harm);
        counters::book().journal.begin_step();
    }

    /// Sends the sample, and has the diagnosis take it in. `change` is what the step has already done to the diagnosis.
    fn report_step(&mut self, sample: Sample, extras: StepExtras, change: Change) {
        self.send_sample(&sample);
        self.send_peak(false);
        self.take_job_report();
        let change = change.max(self.diagnoser.observe(&sample, extras, &mut self.process));
        (self.last, self.repeats.extras) = (Some(sample), extras);
        self.send_news(change);
    }

    /// Gives whether the last step's graph has lived into this step's forward pass.
    fn follow_finished_graph(&mut self) -> bool {
        self.process.observer.held_over.follow(self.process.finished_node.take())
    }

    /// Takes the last reading of a step, and labels its census if it has set a record.
    fn settle_peak(&mut self) {
        let Process { observer, ledger, .. } = &self.process;
        let moment =
            Moment { step: ledger.step(), site: Some(observer.last_forward_site.load(Relaxed)), in_optimizer: false };
        if observer.meter.settle(&ledger.tally.totals, moment, observer.runtime.starts_late) {
            self.peaks.count(&self.process);
        }
        self.peaks.end_step(&self.process);
    }

    fn sample_devices(&mut self, peaks: &[(Device, u64)], host_free: Option<u64>) -> Vec<DeviceSample> {
        let meter = &self.process.observer.meter;
        let samples = self.devices.sample(&self.counts.totals, peaks);
        for (device, sample) in &samples {
            meter.set_room(*device, if *device == Device::HOST { host_free } else { sample.room });
        }
        samples.into_iter().map(|(_, sample)| sample).collect()
    }

    fn send_peak(&mut self, is_last: bool) {
        if let Some(census) = self.peaks.take_news(&self.process, is_last) {
            let peak = self.diagnoser.peak(&census, &mut self.process);
            self.outbox.send(Event::Peak(Box::new(peak)));
        }
        if let Some(census) = self.peaks.take_timeline_news(&self.process, is_last) {
            let usage = self.process.observer.meter.busiest();
            let limit = usage.and_then(|usage| Some(usage.now + self.devices.room(usage.device)?));
            let timeline = self.diagnoser.timeline(census, &mut self.process);
            self.send_timeline(StepTimeline { limit, ..timeline });
        }
    }

    fn send_timeline(&mut self, timeline: StepTimeline) {
        self.outbox.send_sites(&self.process.observer.sites);
        self.outbox.send(Event::Timeline(Box::new(timeline)));
    }

    fn take_job_report(&mut self) {
        if let Some(report) = self.job.take_report() {
            self.diagnoser.observe_job(report);
        }
    }

    fn take_digest(&mut self) -> Option<String> {
        let Process { ledger, observer, .. } = &self.process;
        self.digests.as_mut()?.take(ledger, &observer.gate)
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

    fn measure(&mut self, ended: Instant, annotations: Annotations, tracing: Tracing) -> (Sample, StepExtras) {
        self.counts.end_step(&self.process, tracing.is_whole());
        let (sample, extras) = self.read_gauges(ended, annotations, tracing);
        self.settle_peak();
        let peaks = self.process.observer.meter.end_step();
        self.counts.take_peaks(&peaks);
        let devices = self.sample_devices(&peaks, sample.host_free);
        let sample = Sample { devices, sites: self.process.ledger.tally.take_changes(), ..sample };
        self.suspects.mark(&sample, &self.process.observer.sites);
        (sample, StepExtras { new_shapes: self.process.observer.shapes.take_new(), ..extras })
    }

    fn own_heap_bytes(&self) -> usize {
        self.process.heap_bytes()
            + self.peaks.heap_bytes()
            + self.spare.heap_bytes()
            + self.job.heap_bytes()
            + self.outbox.heap_bytes()
            + self.diagnoser.heap_bytes()
            + heap::viewer_bytes()
            + allocator::padding_bytes()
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
        let diagnosis = self.diagnoser.diagnosis(&self.process);
        let diagnosis = Diagnosis { answers: self.inbox.answered, ..diagnosis };
        self.outbox.send_sites(&self.process.observer.sites);
        self.diagnoser.take_warnings().into_iter().for_each(|text| self.warn(text));
        self.outbox.update(diagnosis.clone(), is_urgent);
        diagnosis
    }

    /// Carries out the viewer's commands, and waits for more while paused.
    fn obey(&mut self, is_wanted: &dyn Fn() -> bool) {
        loop {
            let is_traced = self.process.observer.switch.is_tracing();
            let is_timely =
                |places: &[_]| is_traced && (!self.process.is_between_passes || self.diagnoser.grows_per_pass(places));
            let Some(task) = self.inbox.next(&mut self.outbox, is_wanted, &is_timely) else { return };
            self.diagnose_repeats();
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
                Task::Trace { on } => self.diagnoser.hold_tracing(on),
                Task::Plan { fixes, insist, ignore } => self.diagnoser.plan(fixes, insist, ignore),
                Task::Unfix => {
                    self.diagnoser.unfix(&mut self.process);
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
        observer.sites.step.store(step, Relaxed);
        observer.out_of_memory.end_step();
        observer.calls.put_off_pulse();
        (self.refusal, self.passes.growth) = (None, None);
        ledger.begin_step(step + 1);
        self.spare.keep_up(step);
        if step == ADOPTING_STEPS {
            observer.adopts_inputs.store(false, Relaxed);
            observer.watch_inputs_if_needed();
        }
    }

    pub fn latest(&mut self) -> Option<Latest> {
        self.diagnose_repeats();
        let peak = self.process.observer.meter.busiest().map(|usage| usage.record.0);
        Some(Latest { sample: self.last.clone()?, diagnosis: self.diagnoser.diagnosis(&self.process), peak })
    }

    /// The time since the last step was no part of training.
    pub fn restart_clock(&mut self) {
        self.gauges.begin_step();
    }

    /// Says that a failure of ours has ended the watching. The run is then not shown to be healthy.
    pub fn give_up(&mut self) {
        self.warn("leaktop has failed and stopped watching, and its fixes are off. Training goes on.".into());
        self.diagnoser.give_up();
    }

    pub fn warn(&mut self, text: String) {
        self.outbox.send(Event::Warning { text });
    }

    /// Stops watching, and sends the last events.
    pub fn finish(mut self, end: End) -> Summary {
        self.diagnose_repeats();
        self.withdraw_harmful_fixes();
        // Python's agent sees which tensor backward was refused on. For tch there is only the error to go by.
        if self.process.observer.runtime.language() == Language::Rust && ending::is_refused_backward(&end) {
            self.process
                .enforcer
                .active()
                .into_iter()
                .for_each(|fix| self.diagnoser.fix_harmed(fix, &mut self.process));
        }
        self.process.observer.switch.set_tracing(true);
        self.resume_after_gap();
        self.job.stop();
        self.take_job_report();
        self.catch_up();
        self.peaks.forgive_debt();
        self.settle_peak();
        self.send_peak(true);
        let end = self.explain(end);
        if end.oom.is_none() {
            self.diagnoser.count_passes(&self.process.live_sites(), &mut self.process);
        }
        self.diagnoser.close(&mut self.process);
        let diagnosis = self.send_diagnosis(true);
        self.outbox.send(Event::End(end.clone()));
        self.process.release();
        let outbox = self.outbox;
        python::unlocked(|| outbox.close());
        Summary { diagnosis, last: self.last, end }
    }
}
