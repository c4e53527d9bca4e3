//! `leaktop fix`: the patch on standard output, and all else on standard error.

use std::env;
use std::io::{self, Write};

use leaktop_protocol::finding::Verdict;
use signal_hook::consts::SIGINT;

use super::args::FixArgs;
use super::codes::FAILURE_CODE;
use super::install::Host;
use super::lane_files::find_isolation;
use crate::error::Error;
use crate::fix::{Progress, Runner, Search, summary, write};
use crate::gate::Judgement;
use crate::options::{Options, Showing};
use crate::settings::Settings;
use crate::stderr::{say, write_to};
use crate::supervise::child::{Program, Workspace};

pub fn fix(args: FixArgs, host: &Host) -> Result<i32, Error> {
    let showing = Showing { headless: args.headless, ..Showing::default() };
    let options = Options { showing, ignore: args.ignore, ..Options::default() }.or(&Settings::find()?)?;
    args.program.refuse_stored_run()?;
    args.program.misplaced_options("fix").into_iter().for_each(|warning| say(format!("warning: {warning}")));
    let program = Program::resolve(&args.program.words, args.program.is_module, || host.python())?;
    program.prepare()?;
    let workspace = Workspace::create()?;
    let isolation = find_isolation(&workspace, host)?.map_err(|why| {
        Error::System(format!(
            "edits are tried in a private view of your files, and this system offers none ({why}); allow user \
             namespaces or Landlock, or make the change that `leaktop run` advises"
        ))
    })?;
    if isolation.is_read_only_elsewhere() {
        say("each run works in a copy of this folder, and can write only there and in TMPDIR");
    }
    let progress = Progress::new(options.showing.has_terminal());
    let mut search = Search::start(Runner::new(program, workspace, isolation, options)?, progress, args.steps)?;
    // The edits so far are proven, whatever has gone wrong after them.
    let searched = search.finish();

    let folder = env::current_dir().map_err(Error::cannot("find the working folder"))?;
    let root = search.sources.root(&folder);
    let diff = search.sources.diff(&root);
    let lines: Vec<_> = summary(&search).iter().map(|line| search.progress.wrapped(line)).collect();
    write_to(io::stderr(), format!("\n{}\n\n", lines.join("\n")).as_bytes());
    io::stdout().write_all(&diff).and_then(|()| io::stdout().flush()).map_err(Error::cannot("print the patch"))?;
    searched?;
    if search.runner.is_interrupted() {
        return Ok(128 + search.runner.signal.map_or(SIGINT, |signal| signal.as_raw()));
    }
    if args.write && !diff.is_empty() {
        write(&search.sources)?;
        search
            .sources
            .changed()
            .for_each(|(path, ..)| say(format!("wrote {}", path.strip_prefix(&folder).unwrap_or(path).display())));
    } else if !diff.is_empty() {
        let place = if root == folder { String::new() } else { format!(" in {}", root.display()) };
        say(format!("your files are as they were; give the patch to `git apply`{place}, or run again with --write"));
    }
    let board = &search.current.board;
    let has_died = board.runs.iter().any(|run| run.has_died_of_memory()) && board.verdict() != Verdict::Leak;
    Ok(Judgement::by_verdict(board.verdict()).code(if has_died { FAILURE_CODE } else { 0 }))
}
