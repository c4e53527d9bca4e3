//! Asks a data loader's worker about itself. `leaktop/_agent/_workers.py` is the other end.
//!
//! The request is a private folder named after the worker and the question, and the answer is a file in it. That needs
//! nothing of the worker's start method, no signal and no descriptor.

use std::env;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use leaktop_diagnosis::job::{Container, Inspection};
use leaktop_protocol::site::Line;
use serde_json::Value;

/// With a worker's pid and a question's name added, the folder whose existence asks it.
pub fn inspection_prefix() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| env::temp_dir().join("leaktop-look-"));
    &PREFIX
}

/// It is called off when it is dropped.
struct Request {
    pid: u32,
    /// `None` if it could not be made.
    folder: Option<PathBuf>,
}

impl Drop for Request {
    fn drop(&mut self) {
        _ = self.folder.as_ref().map(fs::remove_dir_all);
    }
}

/// A question that is put to one worker at a time.
pub struct Question<Answer> {
    name: &'static str,
    parse: fn(&Value) -> Answer,
    request: Option<Request>,
}

impl Question<Inspection> {
    /// What it keeps, and on which line.
    pub fn inspection() -> Self {
        Self { name: "line", parse: parse_look, request: None }
    }
}

impl Question<Option<u64>> {
    /// The free bytes within its heap.
    pub fn holes() -> Self {
        Self { name: "holes", parse: Value::as_u64, request: None }
    }
}

impl<Answer> Question<Answer> {
    /// Puts it to `pid`, unless that is already so, or else to nobody.
    pub fn put_to(&mut self, pid: Option<u32>) {
        if pid != self.request.as_ref().map(|request| request.pid) {
            self.request = pid.map(|pid| {
                let mut folder = inspection_prefix().to_owned();
                folder.as_mut_os_string().push(format!("{pid}-{}", self.name));
                Request { pid, folder: DirBuilder::new().mode(0o700).create(&folder).is_ok().then_some(folder) }
            });
        }
    }

    /// Ends the request if it has been answered. One that could not be made gets the answer "not known".
    pub fn take_answer(&mut self) -> Option<Answer> {
        let text = match &self.request.as_ref()?.folder {
            Some(folder) => fs::read(folder.join("answer")).ok()?,
            None => Vec::new(),
        };
        self.request = None;
        Some((self.parse)(&serde_json::from_slice(&text).unwrap_or_default()))
    }
}

fn parse_look(answer: &Value) -> Inspection {
    let line = |line: &Value| Some(Line { file: line[0].as_str()?.to_owned(), line: line[1].as_u64()? as u32 });
    let container = |container: &Value| {
        Some(Container {
            name: container["name"].as_str()?.to_owned(),
            length: container["length"].as_u64()?,
            limit: container["limit"].as_u64(),
            line: line(&container["line"]),
        })
    };
    let (growing, largest) = (container(&answer["growing"]), container(&answer["largest"]));
    Inspection { line: line(&answer["line"]), growing, largest }
}
