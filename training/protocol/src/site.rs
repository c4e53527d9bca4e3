//! Where in the user's program something happened.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Numbers the sites of one process, from 0 and without gaps.
pub type SiteId = u32;

/// The site of whatever existed before the monitor started. It is counted but never blamed.
pub const ADOPTED: SiteId = 0;

/// One process has at most this many sites.
pub const MAX_SITES: usize = 100_000;

/// A line of source code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Line {
    /// The path as the compiler or interpreter gave it.
    pub file: String,
    /// Counted from 1.
    pub line: u32,
}

impl Line {
    /// Whether `self` is the line that these name. `file` may leave out leading folders.
    fn is_named_by(&self, file: &str, line: u32) -> bool {
        self.line == line && Path::new(&self.file).ends_with(file.trim_start_matches("./"))
    }
}

impl fmt::Display for Line {
    /// `train.py:37`, without the folders.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", file_name(&self.file), self.line)
    }
}

/// A source file's path without its folders.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// One operator, reached by one call stack. A line of the program usually has several sites.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Site {
    /// What samples call this site.
    pub id: SiteId,
    /// The operator, such as `aten::linear`.
    pub op: String,
    /// The open scopes, outermost first.
    pub scopes: Vec<String>,
    /// The calls in the user's own code, innermost first. Empty without debug info.
    pub stack: Vec<Line>,
    /// The innermost line of a library other than torch or tch, when one ran the operator.
    pub library: Option<Line>,
    /// Whether an optimizer ran the operator.
    pub in_optimizer: bool,
}

impl Site {
    /// The narrowest place that a user would recognise: the innermost scope and line.
    pub fn place(&self) -> Place {
        self.place_at(self.stack.first())
    }

    /// This site, seen from one line of its stack.
    pub fn place_at(&self, line: Option<&Line>) -> Place {
        let scope = self.scopes.last().cloned();
        Place {
            file: line.map(|line| line.file.clone()),
            line: line.map(|line| line.line),
            op: (line.is_none() && scope.is_none()).then(|| self.op.clone()),
            scope,
            ..Place::default()
        }
    }
}

/// A set of sites as the user names it. Every part that is given must match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    /// The file of a line anywhere in the stack.
    pub file: Option<String>,
    /// That line's number.
    pub line: Option<u32>,
    /// A scope, at any depth.
    pub scope: Option<String>,
    /// The library line that ran the operator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub library: Option<Line>,
    /// The operator, for programs with neither lines nor scopes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub op: Option<String>,
}

impl Place {
    /// Every site that has this line in its stack.
    pub fn at(Line { file, line }: Line) -> Self {
        Self { file: Some(file), line: Some(line), ..Self::default() }
    }

    /// Reads `train.py:37` and a notebook's `In[3]:5` as lines, `aten::add` as an operator and anything else as a scope.
    pub fn parse(text: &str) -> Self {
        match text.rsplit_once(':').map(|(file, line)| (file, line.parse())) {
            Some((cell, Ok(line))) if cell.starts_with("In[") => Self::parse(&format!("Cell {cell}:{line}")),
            Some((file, Ok(line))) if file.contains('.') || file.starts_with("Cell In[") => {
                Self { file: Some(file.to_owned()), line: Some(line), ..Self::default() }
            }
            _ if text.starts_with("aten::") => Self { op: Some(text.to_owned()), ..Self::default() },
            _ => Self { scope: Some(text.to_owned()), ..Self::default() },
        }
    }

    /// The line of the user's code, if this place names one.
    pub fn user_line(&self) -> Option<Line> {
        Some(Line { file: self.file.clone()?, line: self.line? })
    }

    /// Whether `site` belongs to this place.
    pub fn covers(&self, site: &Site) -> bool {
        let passes = |(file, number)| site.stack.iter().chain(&site.library).any(|line| line.is_named_by(file, number));
        site.id != ADOPTED
            && self.scope.as_ref().is_none_or(|scope| site.scopes.contains(scope))
            && self.op.as_ref().is_none_or(|op| *op == site.op)
            && self.library.as_ref().is_none_or(|line| site.library.as_ref() == Some(line))
            && self.file.as_deref().zip(self.line).is_none_or(passes)
    }
}

impl fmt::Display for Place {
    /// `validate train.rs:88`, with whichever parts are known.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.user_line().map(|line| line.to_string());
        let library = self.library.as_ref().map(|line| format!("(in {line})"));
        let parts: Vec<_> = [self.scope.clone(), line, self.op.clone(), library].into_iter().flatten().collect();
        f.write_str(&parts.join(" "))
    }
}

/// A phrase names at most this many places.
const MOST_NAMED: usize = 8;

/// Several places as one phrase.
pub fn list_places(places: &[Place]) -> String {
    let named = places.iter().take(MOST_NAMED).map(Place::to_string).collect::<Vec<_>>().join(", ");
    if places.len() > MOST_NAMED { format!("{named} and {} more", places.len() - MOST_NAMED) } else { named }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site() -> Site {
        let line = |file: &str, line| Line { file: file.into(), line };
        Site {
            id: 1,
            op: "aten::add".into(),
            scopes: vec!["epoch".into(), "validate".into()],
            stack: vec![line("/job/src/model.rs", 12), line("/job/src/train.rs", 88)],
            ..Site::default()
        }
    }

    #[test]
    fn a_place_covers_a_site_by_any_scope_or_any_line_of_its_stack() {
        for text in ["epoch", "validate", "model.rs:12", "src/train.rs:88", "./train.rs:88", "aten::add"] {
            assert!(Place::parse(text).covers(&site()), "{text}");
        }
        for text in ["train", "train.rs:12", "rain.rs:88", "aten::mul", "fold:1"] {
            assert!(!Place::parse(text).covers(&site()), "{text}");
        }
    }

    #[test]
    fn a_site_without_lines_or_scopes_is_named_by_its_operator() {
        assert_eq!(site().place().to_string(), "validate model.rs:12");
        assert_eq!(Site { scopes: vec![], stack: vec![], ..site() }.place().to_string(), "aten::add");
    }
}
