//! `leaktop replay`: a recording on the screen, or turned into a report.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use leaktop_tui::Mode;
use leaktop_view::board::Board;
use leaktop_view::recording::{Replay, ReplayError};

use super::args::ReplayArgs;
use super::codes::exit_code;
use crate::error::Error;
use crate::settings::Settings;
use crate::supervise::child::closing_signals;
use crate::threads::{join, spawn};
use crate::viewer::{ReportFiles, Viewer};

/// How often a followed recording is looked at. It may be on a network's disk.
const FOLLOW_TICK: Duration = Duration::from_millis(200);

fn unreadable(error: ReplayError) -> Error {
    Error::System(error.to_string())
}

pub fn replay(ReplayArgs { path, follow, showing }: ReplayArgs) -> Result<i32, Error> {
    let showing = showing.or(&Settings::find()?.without_outputs())?;
    let mut reports = ReportFiles::check(&showing, Some(&path))?;
    let mut replay = Replay::open(&path).map_err(|error| Error::Setting(error.to_string()))?;
    let mut board = Board::recorded(path.display().to_string());
    // A wrong file is told of before the screen opens.
    let followed = match follow {
        true => replay.follow(&mut board).map(|_| Some(replay)),
        false => replay.finish(&mut board).map(|()| None),
    };
    let followed = followed.map_err(unreadable)?;

    let (viewer, filling) = Viewer::new(board);
    closing_signals(&viewer.interrupt)?;
    let filled = viewer.clone();
    let reading = spawn("replay", move || {
        let _filling = filling;
        let read = followed.map_or(Ok(()), |replay| tail(replay, &filled, &mut reports));
        read.inspect_err(|_| filled.interrupt.store(true, Relaxed)).map_err(unreadable)?;
        Ok(reports.finish(&filled.board))
    })?;
    if let Some(screen) = viewer.open_screen(&showing) {
        viewer.show(screen, Mode::Replay { follow }, None, |_, _| ());
        viewer.interrupt.store(true, Relaxed);
    }
    viewer.log(Mode::Replay { follow }, || ());
    let written = join(reading)?;
    Ok(exit_code(&viewer.board.lock(), &showing, 0, written))
}

/// Reads until the job has ended or the user has had enough.
fn tail(mut replay: Replay, viewer: &Viewer, reports: &mut ReportFiles) -> Result<(), ReplayError> {
    while !viewer.interrupt.load(Relaxed) {
        let mut board = viewer.board.lock();
        let has_news = replay.follow(&mut board)?;
        if !has_news && replay.is_complete() {
            return replay.finish(&mut board);
        }
        parking_lot::MutexGuard::unlock_fair(board);
        reports.keep_current(&viewer.board);
        if !has_news {
            thread::sleep(FOLLOW_TICK);
        }
    }
    Ok(())
}
