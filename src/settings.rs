//! What the command line leaves out: a `LEAKTOP_` variable, or else the project's `leaktop.toml` or `pyproject.toml`.

use std::env;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;
use toml::{Table, Value};

use crate::error::Error;
use crate::options::{SOCKET, variable};

/// The keys of a file. Each is also an option, and in capitals a variable.
const KEYS: [&str; 11] = [
    "fail-on-leak",
    "headless",
    "ignore",
    "light",
    "max-increase",
    "max-peak",
    "metrics",
    "no-nvml",
    "record",
    "report",
    "trace",
];
/// A file may come with someone else's checkout, so it cannot run a command, destroy a file or change training.
const KEYS_OF_THE_USER: [&str; 5] = ["fix", "insist", "on-leak", "overwrite", "python"];
/// The keys that name the files of the project's own runs.
const KEYS_OF_OUTPUTS: [&str; 3] = ["metrics", "record", "report"];
/// The mode bits of a folder that all users share, as `/tmp`. Without the sticky bit it is only a careless checkout.
const SHARED_BY_ALL: u32 = 0o1002;

/// `LEAKTOP_MAX_PEAK` for `max-peak`.
pub fn variable_of(key: &str) -> String {
    format!("LEAKTOP_{}", key.to_uppercase().replace('-', "_"))
}

/// The variables, over the file if there is one.
#[derive(Default)]
pub struct Settings {
    file: PathBuf,
    table: Table,
}

impl Settings {
    /// Reads the nearest file from the working folder upwards, within its repository.
    pub fn find() -> Result<Self, Error> {
        env::current_dir().map_or_else(|_| Ok(Self::default()), |start| Self::find_from(&start))
    }

    pub fn find_from(start: &Path) -> Result<Self, Error> {
        // A parent viewer has read the file, and has put what applies to this process into its variables.
        if variable(SOCKET).is_some() {
            return Ok(Self::default());
        }
        for folder in start.ancestors() {
            let is_shared =
                folder.metadata().is_ok_and(|found| found.permissions().mode() & SHARED_BY_ALL == SHARED_BY_ALL);
            if let Some(settings) = if is_shared && folder != start { None } else { Self::read_in(folder)? } {
                return settings.checked();
            }
            if folder.join(".git").exists() {
                break;
            }
        }
        Ok(Self::default())
    }

    /// For a command that shows some other run, and must not replace the files of the project's own.
    pub fn without_outputs(mut self) -> Self {
        self.table.retain(|key, _| !KEYS_OF_OUTPUTS.contains(&key));
        self
    }

    fn read_in(folder: &Path) -> Result<Option<Self>, Error> {
        let file = folder.join("leaktop.toml");
        if let Some(text) = read(&file)? {
            return Ok(Some(Self { table: parse(&file, &text)?, file }));
        }
        let file = folder.join("pyproject.toml");
        // A fault in a file that has nothing to say to us is for other tools to find.
        let Some(text) = read(&file).ok().flatten().filter(|text| text.contains("leaktop")) else { return Ok(None) };
        match parse(&file, &text)?.get("tool").and_then(|tools| tools.get("leaktop")) {
            Some(Value::Table(table)) => Ok(Some(Self { table: table.clone(), file })),
            Some(_) => {
                Err(Error::Setting(format!("{}: tool.leaktop must be a table, as [tool.leaktop]", file.display())))
            }
            None => Ok(None),
        }
    }

    fn checked(self) -> Result<Self, Error> {
        let Some(key) = self.table.keys().find(|key| !KEYS.contains(&key.as_str())) else { return Ok(self) };
        let spelled = key.to_lowercase().replace('_', "-");
        let nearest = KEYS
            .into_iter()
            .map(|known| (strsim::jaro_winkler(&spelled, known), known))
            .max_by(|a, b| a.0.total_cmp(&b.0));
        let why = match nearest {
            _ if KEYS_OF_THE_USER.contains(&spelled.as_str()) => {
                format!("cannot be set in a file, since the file may be someone else's; set {}", variable_of(key))
            }
            _ if self.table[key].is_table() => "is a table; write the keys with no heading above them".to_owned(),
            Some((0.8.., nearest)) => format!("is not a setting; did you mean {nearest}?"),
            _ => format!("is not a setting; the settings are {}", KEYS.join(", ")),
        };
        Err(Error::Setting(format!("{}: {key} {why}", self.file.display())))
    }

    fn wrong(&self, key: &str, why: impl Display) -> Error {
        Error::Setting(match variable(&variable_of(key)) {
            Some(_) => format!("{}: {why}", variable_of(key)),
            None => format!("{}: {key}: {why}", self.file.display()),
        })
    }

    pub fn flag(&self, key: &str) -> Result<bool, Error> {
        let name = variable_of(key);
        match variable(&name).map(|value| value.to_string_lossy().to_lowercase()).as_deref() {
            Some("1" | "true" | "yes" | "on") => Ok(true),
            Some("0" | "false" | "no" | "off") => Ok(false),
            Some(other) => Err(Error::Setting(format!("{name} is {other:?}; set it to 1 or 0"))),
            None => self
                .table
                .get(key)
                .map_or(Some(false), Value::as_bool)
                .ok_or_else(|| self.wrong(key, "write true or false")),
        }
    }

    fn in_file(&self, key: &str, can_be_several: bool) -> Result<Vec<String>, Error> {
        let text = |value: &Value| match value {
            Value::String(text) => Ok(text.clone()),
            Value::Integer(number) => Ok(number.to_string()),
            _ if can_be_several => Err(self.wrong(key, "write a string, or a list of strings")),
            _ => Err(self.wrong(key, "write one string, in quotes")),
        };
        match self.table.get(key) {
            Some(Value::Array(values)) if can_be_several => values.iter().map(text).collect(),
            value => value.into_iter().map(text).collect(),
        }
    }

    pub fn value<T, Why: Display>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, Why>,
    ) -> Result<Option<T>, Error> {
        let text = match variable(&variable_of(key)) {
            Some(text) => Some(text.to_string_lossy().into_owned()),
            None => self.in_file(key, false)?.pop(),
        };
        text.map(|text| parse(&text).map_err(|why| self.wrong(key, why))).transpose()
    }

    /// In a variable, commas separate the values.
    pub fn values<T, Why: Display>(&self, key: &str, parse: impl Fn(&str) -> Result<T, Why>) -> Result<Vec<T>, Error> {
        let texts = match variable(&variable_of(key)) {
            Some(list) => list.to_string_lossy().split(',').map(str::to_owned).collect(),
            None => self.in_file(key, true)?,
        };
        let texts = texts.iter().map(|text| text.trim()).filter(|text| !text.is_empty());
        texts.map(|text| parse(text).map_err(|why| self.wrong(key, why))).collect()
    }

    /// A variable has one path. Those of a file are relative to its folder.
    pub fn paths(&self, key: &str, can_be_several: bool) -> Result<Vec<PathBuf>, Error> {
        match variable(&variable_of(key)) {
            Some(path) => Ok(vec![path.into()]),
            None => Ok(self.in_file(key, can_be_several)?.iter().map(|path| self.file.with_file_name(path)).collect()),
        }
    }
}

fn read(path: &Path) -> Result<Option<String>, Error> {
    let mut text = String::new();
    match File::open(path).and_then(|file| DecodeReaderBytes::new(file).read_to_string(&mut text)) {
        Ok(_) => Ok(Some(text)),
        // A folder above the project may be closed to the user.
        Err(_) if !path.is_file() => Ok(None),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Err(Error::Setting(format!("{} is not UTF-8; save it as UTF-8", path.display())))
        }
        Err(error) => Err(Error::Setting(format!("cannot read {}: {error}", path.display()))),
    }
}

fn parse(path: &Path, text: &str) -> Result<Table, Error> {
    text.parse().map_err(|error: toml::de::Error| {
        let line =
            1 + error.span().map_or(0, |span| text.as_bytes()[..span.start].iter().filter(|&&c| c == b'\n').count());
        Error::Setting(format!("{}:{line} is not valid TOML: {}", path.display(), error.message().trim()))
    })
}
