//! `leaktop diff`: what has changed between two stored runs.

use std::io;
use std::path::{Path, PathBuf};

use leaktop_view::diff::{self, Diff, Outcome, StoredRun};

use super::args::DiffArgs;
use crate::error::Error;
use crate::gate::Judgement;
use crate::settings::Settings;
use crate::size::parse_increase;
use crate::stderr::{say, write_to};
use crate::viewer::{Contents, KeptFile, resolve};

const DIFF: Contents = Contents { noun: "diff", is_ours: diff::is_rendered };

type Render = fn(&Diff) -> String;

fn check_report(path: &Path, args: &DiffArgs, overwrite: bool) -> Result<(KeptFile, Render), Error> {
    let render: Render = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("md") => Diff::markdown,
        Some("json") => Diff::json,
        Some("html" | "htm") => Diff::html,
        _ => return Err(DIFF.refusal(path, "its name must end in .md, .json or .html")),
    };
    if [&args.before, &args.after].iter().any(|input| resolve(input) == resolve(path)) {
        return Err(DIFF.refusal(path, "that is one of the two runs; choose another name"));
    }
    Ok((KeptFile::check(path, DIFF, overwrite)?, render))
}

pub fn diff(args: DiffArgs) -> Result<i32, Error> {
    let settings = Settings::find()?;
    let overwrite = settings.flag("overwrite")? || args.overwrite;
    let limit = args.max_increase.map_or_else(|| settings.value("max-increase", parse_increase), |it| Ok(Some(it)))?;
    let open = |path: &PathBuf| StoredRun::open(path).map_err(|error| Error::Setting(error.to_string()));
    let diff = Diff::between(&open(&args.before)?, &open(&args.after)?, limit);
    let reports = args.report.iter().map(|path| check_report(path, &args, overwrite)).collect::<Result<Vec<_>, _>>()?;

    write_to(io::stdout(), diff.text().as_bytes());
    for (mut file, render) in reports {
        let written = file.write(|_, warning| {
            warning.into_iter().for_each(say);
            render(&diff)
        });
        written.map_err(Error::cannot(&format!("write the diff {}", file.path.display())))?;
    }
    let judgement = match diff.gate.map(|gate| gate.outcome) {
        None | Some(Outcome::Passed) => Judgement::Passed,
        Some(Outcome::Unproven) => Judgement::Unproven,
        Some(Outcome::Failed) => Judgement::Failed,
    };
    Ok(judgement.code(0))
}
