//! Takes a live job's events to the board and the recording, and writes the reports at its end.

use std::time::{Duration, Instant};

use flume::Sender;
use leaktop_protocol::codec::Header;
use leaktop_protocol::command::Command;
use leaktop_protocol::event::Event;
use leaktop_protocol::lane::LanePlan;
use leaktop_view::board::Board;
use leaktop_view::recording::Recorder;
use leaktop_view::router::Router;

use super::report_files::ReportFiles;
use super::showing::Viewer;
use crate::attach::{Folder, Visitors};
use crate::error::Error;
use crate::options::Options;
use crate::threads::Never;

/// How often the recording is flushed and a comparison is judged.
const REFRESH: Duration = Duration::from_millis(250);

/// Fills a live board.
pub struct Intake {
    pub viewer: Viewer,
    router: Router,
    recorder: Option<Recorder>,
    reports: ReportFiles,
    /// Those who have joined by `leaktop attach`, if anybody may.
    pub visitors: Option<Visitors>,
    refreshed: Instant,
    _filling: Sender<Never>,
}

impl Intake {
    /// Checks the files that the options name. It makes the recording, so call it once all else has been checked.
    pub fn open(title: String, lanes: Vec<LanePlan>, options: &Options) -> Result<Self, Error> {
        let reports = ReportFiles::check(&options.showing.report, options.record.as_deref())?;
        let mut board = Board::live(title.clone());
        let router = Router::new(&mut board, &lanes);
        let create = |path| Recorder::create(path, Header::new(title, lanes), options.overwrite);
        let recorder = options.record.as_deref().map(create).transpose();
        let recorder = recorder.map_err(|error| Error::Setting(error.to_string()))?;
        let (viewer, _filling) = Viewer::new(board);
        Ok(Self { viewer, router, recorder, reports, visitors: None, refreshed: Instant::now(), _filling })
    }

    /// Lets `leaktop attach` find the job. If it cannot, that command says why.
    pub fn open_to_visitors(mut self) -> Self {
        self.visitors = Folder::of_user().ok().and_then(|folder| Visitors::open(&folder).ok());
        self
    }

    /// Call it often. Gives the visitors' commands, each with the index of its run.
    pub fn serve_visitors(&mut self) -> Vec<(usize, Command)> {
        self.visitors.as_mut().map(|visitors| visitors.serve(&self.viewer.board)).unwrap_or_default()
    }

    /// Adds a run for the process whose first event this is, and gives its index.
    pub fn admit(&mut self, first: &Event) -> usize {
        Router::admit(&mut self.viewer.board.lock(), first)
    }

    pub fn take(&mut self, run: usize, event: Event) {
        if let Some(recorder) = &mut self.recorder {
            recorder.write(run, &event);
        }
        self.visitors.iter_mut().for_each(|visitors| visitors.tell(run, &event));
        self.router.apply(&mut self.viewer.board.lock(), run, event);
    }

    pub fn warn(&self, text: String) {
        self.viewer.board.lock().warnings.push(text);
    }

    /// Call it often, with or without events. Gives whether the time for its work had come.
    pub fn tick(&mut self) -> bool {
        let is_due = self.refreshed.elapsed() >= REFRESH;
        if is_due {
            self.refresh(Recorder::flush);
        }
        is_due
    }

    fn refresh(&mut self, save: fn(&mut Recorder)) {
        self.refreshed = Instant::now();
        let warning = self.recorder.as_mut().and_then(|recorder| {
            save(recorder);
            recorder.take_warning()
        });
        let mut board = self.viewer.board.lock();
        board.warnings.extend(warning);
        self.router.refresh(&mut board);
    }

    /// Completes the files at once, though the screen may stay up for long.
    pub fn close(mut self) -> Result<(), Error> {
        self.refresh(Recorder::close);
        self.visitors.take().into_iter().for_each(|mut visitors| visitors.close(&self.viewer.board));
        let mut board = self.viewer.board.lock();
        board.done = true;
        self.reports.write(&board)
    }
}
