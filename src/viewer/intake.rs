//! Takes a live job's events to the board, and to the files and the command that the options name.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flume::Sender;
use leaktop_protocol::codec::Header;
use leaktop_protocol::command::Command;
use leaktop_protocol::event::Event;
use leaktop_protocol::lane::LanePlan;
use leaktop_view::board::Board;
use leaktop_view::recording::Recorder;
use leaktop_view::router::Router;

use super::alerts::Alerts;
use super::claim::Claim;
use super::metrics_files::MetricsFiles;
use super::report_files::ReportFiles;
use super::showing::Viewer;
use crate::error::Error;
use crate::options::Options;
use crate::threads::Never;
use crate::transport::attach::{Folder, Visitors};

/// How often the recording is flushed and a comparison is judged.
const REFRESH: Duration = Duration::from_millis(250);

/// Is shown each event, with the index of its run.
type Tap = Box<dyn FnMut(usize, &Event) + Send>;

/// Fills a live board.
pub struct Intake {
    pub viewer: Viewer,
    router: Router,
    recorder: Option<Recorder>,
    recording_claim: Option<Claim>,
    reports: ReportFiles,
    metrics: MetricsFiles,
    alerts: Option<Alerts>,
    /// For each lane that works in a copy of the user's folder, what its paths have in front of the real ones.
    pub path_prefixes: Vec<PathBuf>,
    pub tap: Option<Tap>,
    /// Those who have joined by `leaktop attach`, if anybody may.
    pub visitors: Option<Visitors>,
    refreshed: Instant,
    _filling: Sender<Never>,
}

impl Intake {
    /// Finds out whether the files that the options name can be written, before anything costly is done.
    pub fn check(options: &Options) -> Result<(), Error> {
        files(options).map(drop)
    }

    /// Checks the files that the options name. It writes them, so call it once all else has been checked.
    pub fn open(title: String, lanes: Vec<LanePlan>, options: &Options) -> Result<Self, Error> {
        let (mut reports, metrics) = files(options)?;
        let mut board = Board::live(title.clone());
        let router = Router::new(&mut board, &lanes);
        let start = |path| record(path, Header::new(title, lanes), options.showing.overwrite, &mut board);
        let (recorder, claim) = options.record.as_deref().map(start).transpose()?.unzip();
        let (viewer, _filling) = Viewer::new(board);
        // From now on, an earlier run's report cannot pass for this one's.
        reports.keep_current(&viewer.board);
        Ok(Self {
            viewer,
            router,
            recorder,
            recording_claim: claim.flatten(),
            reports,
            metrics,
            alerts: options.on_leak.clone().map(|command| Alerts::new(command, options.showing.has_terminal())),
            path_prefixes: Vec::new(),
            tap: None,
            visitors: None,
            refreshed: Instant::now(),
            _filling,
        })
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
        // The ranks of one program share its view.
        let prefix = self.path_prefixes.get(run).or(self.path_prefixes.last());
        let event = prefix.and_then(|prefix| without_prefix(&event, prefix)).unwrap_or(event);
        self.tap.iter_mut().for_each(|tap| tap(run, &event));
        if let Some(recorder) = &mut self.recorder {
            recorder.write(run, &event);
        }
        self.visitors.iter_mut().for_each(|visitors| visitors.tell(run, &event));
        let (is_step, is_diagnosis) = (matches!(event, Event::Sample(_)), matches!(event, Event::Diagnosis(_)));
        self.router.apply(&mut self.viewer.board.lock(), run, event);
        if is_step {
            self.metrics.take_step(&self.viewer.board, run);
        } else if let Some(alerts) = self.alerts.as_mut().filter(|_| is_diagnosis) {
            alerts.take_diagnosis(&self.viewer.board, run);
        }
    }

    pub fn warn(&self, text: String) {
        self.viewer.board.lock().warnings.push(text);
    }

    /// Call it often, with or without events. Gives whether the time for its work had come.
    pub fn tick(&mut self) -> bool {
        let is_due = self.refreshed.elapsed() >= REFRESH;
        if is_due {
            self.refresh(Recorder::flush);
            self.reports.keep_current(&self.viewer.board);
            self.metrics.keep_current(&self.viewer.board);
            self.alerts.iter_mut().for_each(|alerts| alerts.reap(&self.viewer.board));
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
        drop(self.recording_claim);
        self.viewer.board.lock().done = true;
        self.metrics.finish(&self.viewer.board);
        let written = self.reports.finish(&self.viewer.board);
        self.alerts.into_iter().for_each(|alerts| alerts.finish(&self.viewer.board));
        written
    }
}

fn files(Options { showing, record, metrics, .. }: &Options) -> Result<(ReportFiles, MetricsFiles), Error> {
    Ok((ReportFiles::check(showing, record.as_deref())?, MetricsFiles::check(metrics, showing.overwrite)?))
}

/// Starts the recording, under another name if another run is recording to the `wanted` one.
fn record(
    wanted: &Path,
    header: Header,
    overwrite: bool,
    board: &mut Board,
) -> Result<(Recorder, Option<Claim>), Error> {
    let create =
        |path: &Path| Recorder::create(path, header, overwrite).map_err(|error| Error::Setting(error.to_string()));
    let is_empty = |path: &Path| path.metadata().map_or(true, |found| found.is_file() && found.len() == 0);
    let is_folder = wanted.as_os_str().as_encoded_bytes().ends_with(b"/");
    let is_plain = !is_folder && wanted.extension().is_none_or(|extension| extension != "gz");
    let may_replace = |path: &Path| is_empty(path) || (overwrite && path == wanted && path.is_file());
    // If this fails, the recorder says why.
    let _ = wanted.parent().filter(|_| is_plain).map(fs::create_dir_all);
    // Otherwise the recorder either refuses the name, or shares a folder or a stream.
    let is_claimable = is_plain && (may_replace(wanted) || (wanted.is_file() && Claim::is_taken(wanted)));
    let Some(Ok((path, claim))) = is_claimable.then(|| Claim::first_free(wanted, may_replace)) else {
        return Ok((create(wanted)?, None));
    };
    if path != wanted {
        board.warnings.push(format!(
            "another run writes {}, so this one records to {}",
            wanted.display(),
            path.display()
        ));
    }
    Ok((create(&path)?, Some(claim)))
}

/// The event with the user's real paths in it. `None` if it needs no change.
fn without_prefix(event: &Event, prefix: &Path) -> Option<Event> {
    let (text, prefix) = (serde_json::to_string(event).ok()?, serde_json::to_string(prefix).ok()?);
    let prefix = prefix.trim_matches('"');
    text.contains(prefix).then(|| serde_json::from_str(&text.replace(prefix, "")).ok())?
}
