//! Notices the ordinary mistakes in a command line, and says what was meant.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;

use clap::CommandFactory;

use super::args::{Cli, ProgramArgs};
use crate::error::Error;

fn has_extension(word: &OsStr, extensions: &[&str]) -> bool {
    extensions.iter().any(|extension| word.as_encoded_bytes().ends_with(extension.as_bytes()))
}

fn is_script(word: &OsStr) -> bool {
    has_extension(word, &[".py"])
}

/// Whether the word names a recording, a report, or a folder of recordings.
fn is_stored_run(word: &OsStr) -> bool {
    let is_recording = |name: &OsStr| has_extension(name, &[".jsonl", ".jsonl.gz"]);
    let names = Vec::from_iter(fs::read_dir(word).into_iter().flatten().flatten().map(|entry| entry.file_name()));
    let is_folder_of_them = names.iter().any(|name| is_recording(name)) && !names.iter().any(|name| is_script(name));
    is_recording(word) || has_extension(word, &[".json"]) || is_folder_of_them
}

/// For a command line that names a file and no command, such as `leaktop train.py`, the one that was meant.
pub fn missing_command(args: &[OsString]) -> Option<String> {
    let words =
        args.get(1..).filter(|words| words.iter().all(|word| Cli::command().find_subcommand(word).is_none()))?;
    let command = match words.iter().filter(|word| is_stored_run(word)).count() {
        _ if words.iter().any(|word| is_script(word) || word == "-m") => "run",
        1 => "replay",
        2 => "diff",
        _ => return None,
    };
    // The other words are not repeated, since they may hold a token.
    let file = words.iter().find(|word| is_script(word) || (command == "replay" && is_stored_run(word)));
    let rest = file.map_or("...".into(), |file| file.to_string_lossy());
    Some(format!("the command is missing; did you mean `leaktop {command} {rest}`?"))
}

impl ProgramArgs {
    /// A recording would otherwise be run as Python.
    pub fn refuse_stored_run(&self) -> Result<(), Error> {
        let Some(first) = self.words.first().filter(|first| !self.is_module && is_stored_run(first)) else {
            return Ok(());
        };
        Err(Error::Setting(format!(
            "{} is a stored run, and not a program; compare two with `leaktop diff BEFORE AFTER`, or open a recording \
             with `leaktop replay`",
            Path::new(first).display()
        )))
    }

    /// A warning if options of this `command` of ours stand after the program, which then gets them.
    pub fn misplaced_options(&self, command: &str) -> Option<String> {
        let (cli, arguments) = (Cli::command(), self.words.get(1..)?);
        let script = self.words.iter().find(|word| is_script(word)).and_then(|script| fs::read(script).ok());
        let source = String::from_utf8_lossy(script.as_deref().unwrap_or_default());
        let is_given =
            |option: &String| arguments.iter().any(|word| word.to_string_lossy().split('=').next() == Some(option));
        let is_the_scripts =
            |option: &String| ['"', '\''].iter().any(|quote| source.contains(&format!("{quote}{option}{quote}")));
        let ours = cli.find_subcommand(command)?.get_arguments().filter_map(|option| option.get_long());
        // Most training programs have these options too.
        let ours = ours.filter(|name| !["steps", "seed", "device"].contains(name)).map(|name| format!("--{name}"));
        let misplaced: Vec<_> = ours.filter(|option| is_given(option) && !is_the_scripts(option)).collect();
        let first = misplaced.first()?;
        Some(format!(
            "your program gets {}, and leaktop does not. leaktop's options go before the program: leaktop {command} {first} ...",
            misplaced.join(" and ")
        ))
    }
}
