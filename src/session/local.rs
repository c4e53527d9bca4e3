//! The viewer on threads of the training process.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::JoinHandle;

use flume::Sender;
use leaktop_probe::{is_signal_ignored, report_viewer_heap, with_signals_blocked};
use leaktop_protocol::command::Command;
use leaktop_tui::{Capture, Exit, Mode};
use rustix::process::{Signal, getpid, kill_process};

use super::batches::Events;
use super::config::Origin;
use super::own_prompts::OwnPrompts;
use crate::api::report::Report;
use crate::error::Error;
use crate::options::Options;
use crate::threads::{join, spawn};
use crate::transport::attach::{Folder, Visitors};
use crate::viewer::{Intake, Viewer};

pub struct Local {
    pub viewer: Viewer,
    #[cfg_attr(not(feature = "tch"), allow(dead_code))]
    pub has_screen: bool,
    pub is_deserted: Arc<AtomicBool>,
    intake_thread: JoinHandle<Result<(), Error>>,
    viewer_thread: JoinHandle<()>,
}

impl Local {
    pub fn start(
        title: String,
        options: &Options,
        mode: Mode,
        origin: &Origin,
        events: Events,
        commands: Sender<Command>,
    ) -> Result<Self, Error> {
        let mut intake = Intake::open(title, Vec::new(), options)?;
        if let Origin::Attach { folder, .. } = origin {
            let visitors = Visitors::open(&Folder::at(folder.clone())?);
            intake.visitors = Some(visitors.map_err(Error::cannot("open a socket"))?);
        } else {
            intake = intake.open_to_visitors();
        }
        let is_deserted =
            intake.visitors.as_ref().map(|visitors| Arc::clone(&visitors.is_deserted)).unwrap_or_default();
        let viewer = intake.viewer.clone();
        let capture =
            |screen| with_signals_blocked(|| Capture::start(viewer.output.clone())).map(|capture| (screen, capture));
        let screen = viewer.open_screen(&options.showing).map(capture).transpose();
        let screen = screen.map_err(Error::cannot("capture the program's output (LEAKTOP_HEADLESS=1 needs none)"))?;
        let (has_screen, shown) = (screen.is_some(), viewer.clone());
        let of_visitors = commands.clone();
        let intake_thread = spawn("intake", move || fill(intake, events, &of_visitors))?;
        let logs = matches!(origin, Origin::Program | Origin::Fork);
        let viewer_thread = spawn("viewer", move || {
            if let Some((screen, capture)) = screen {
                let sender = commands.clone();
                let prompts = &mut OwnPrompts::new(&capture, &shown);
                let exit = shown.show(screen, mode, Some(prompts), move |_, command| drop(sender.send(command)));
                drop(capture);
                leave(exit, mode, &commands);
            }
            if logs { shown.log(mode, || ()) } else { shown.await_end() }
        })?;
        Ok(Self { viewer, has_screen, is_deserted, intake_thread, viewer_thread })
    }

    /// Call it once the watch has finished.
    pub fn finish(self) -> Result<Report, Error> {
        let written = join(self.intake_thread);
        let _ = self.viewer_thread.join();
        report_viewer_heap(0);
        written.map(|()| Report::of(&self.viewer.board.lock()))
    }
}

fn fill(mut intake: Intake, events: Events, commands: &Sender<Command>) -> Result<(), Error> {
    let mut run = None;
    events.in_batches(|batch| {
        for event in batch {
            let run = *run.get_or_insert_with(|| intake.admit(&event));
            intake.take(run, event);
        }
        intake.serve_visitors().into_iter().for_each(|(_, command)| drop(commands.send(command)));
        if intake.tick() {
            let unsent = intake.visitors.as_ref().map_or(0, Visitors::heap_bytes);
            report_viewer_heap(intake.viewer.board.lock().heap_bytes() + intake.viewer.output.heap_bytes() + unsent);
        }
    });
    intake.close()
}

fn leave(exit: Exit, mode: Mode, commands: &Sender<Command>) {
    // The user's loop never asks whether to stop, so it gets what Ctrl-C would have given it.
    let (command, signal) = match (exit, mode) {
        (Exit::StopTraining, Mode::Attached) if is_signal_ignored(Signal::INT.as_raw()) => {
            (Command::Stop, Some(Signal::TERM))
        }
        (Exit::StopTraining, Mode::Attached) => (Command::Interrupt, Some(Signal::INT)),
        (Exit::StopTraining, _) => (Command::Stop, None),
        _ => (Command::Resume, None),
    };
    if let (Ok(()), Some(signal)) = (commands.send(command), signal) {
        let _ = kill_process(getpid(), signal);
    }
}
