//! A watch whose events and commands the test handles itself.

use std::sync::{Mutex, MutexGuard};

use leaktop_probe::{Config, Link, Runtime, Summary, Watch};
use leaktop_protocol::command::{Command, FixKind};
use leaktop_protocol::event::{End, Sample};
use leaktop_protocol::finding::{Diagnosis, Finding};
use leaktop_protocol::site::Place;
use leaktop_view::board::Board;
use leaktop_view::run::Run;
use tch::{Device, Kind, Tensor};

pub const FLOATS: (Kind, Device) = (Kind::Float, Device::Cpu);

/// A watch sees every thread and child process, so one test at a time may touch libtorch or start a process.
pub fn alone() -> MutexGuard<'static, ()> {
    static LIBTORCH: Mutex<()> = Mutex::new(());
    let guard = LIBTORCH.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    tch::set_num_threads(1);
    tch::manual_seed(0);
    guard
}

pub fn parameter(size: i64) -> Tensor {
    Tensor::randn([size], FLOATS).set_requires_grad(true)
}

/// The text of the line that a finding blames first.
pub fn blamed(finding: &Finding) -> &str {
    &finding.source[0].text
}

pub struct Rig {
    pub watch: Watch,
    board: Board,
    link: Link,
}

impl Rig {
    pub fn start() -> Self {
        Self::with_fixes(&[])
    }

    pub fn with_fixes(plans: &[&str]) -> Self {
        let fixes = plans.iter().map(|plan| plan.parse().expect("a valid plan")).collect();
        let config = Config { fixes, nvml: true, ..Config::default() };
        let (watch, link) = Watch::start(Runtime::linked(), config).expect("no other watch");
        let mut board = Board::default();
        board.add_run(String::new());
        Self { watch, board, link }
    }

    pub fn run(&self) -> &Run {
        &self.board.runs[0]
    }

    fn drain(&mut self) {
        self.link.events.drain().for_each(|event| self.board.runs[0].apply(event));
        leaktop_probe::report_viewer_heap(self.board.heap_bytes());
    }

    pub fn step(&mut self) -> Sample {
        self.watch.step();
        self.drain();
        self.run().last.clone().expect("a sample")
    }

    /// Ends a step, and gives its tensors, bytes and nodes.
    pub fn counts(&mut self) -> (u64, u64, u64) {
        let sample = self.step();
        (sample.tensors, sample.bytes, sample.nodes)
    }

    /// Runs `steps` steps of `body`, which gets the steps complete so far.
    pub fn train(&mut self, steps: u64, mut body: impl FnMut(&Watch, u64)) -> Diagnosis {
        for _ in 0..steps {
            body(&self.watch, self.run().steps());
            self.step();
        }
        self.run().diagnosis.clone()
    }

    pub fn switch(&self, fix: FixKind, site: &str, on: bool, insist: bool) {
        let command = Command::Fix { id: 0, fix, sites: vec![Place::parse(site)], on, insist };
        self.link.commands.send(command).expect("the watch listens");
    }

    pub fn finish(&mut self) -> Summary {
        let summary = self.watch.finish(End::default());
        self.drain();
        summary
    }
}
