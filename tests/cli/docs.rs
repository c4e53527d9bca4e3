//! The manual's `leaktop` commands work, its links lead somewhere, and it leaves out no option.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use crate::support::{ROOT, Sandbox};

#[derive(Default)]
struct Page {
    path: PathBuf,
    /// The lines of its shell blocks.
    commands: Vec<String>,
    /// Its code within sentences and tables.
    spans: Vec<String>,
    links: Vec<String>,
    anchors: Vec<String>,
}

impl Page {
    fn read(path: impl AsRef<Path>) -> Self {
        let mut page = Self { path: Path::new(ROOT).join(path), ..Self::default() };
        let (markdown, mut text, mut is_shell) = (fs::read_to_string(&page.path).unwrap(), String::new(), false);
        for event in Parser::new(&markdown) {
            match event {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                    is_shell = ["sh", "bash", "shell"].contains(&&*language);
                    text.clear();
                }
                Event::End(TagEnd::CodeBlock) if std::mem::take(&mut is_shell) => {
                    page.commands.extend(text.replace("\\\n", "").lines().map(str::to_owned));
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into())
                }
                Event::Text(part) => text += &part,
                Event::Code(code) => {
                    text += &code;
                    page.spans.push(code.into());
                }
                _ => {}
            }
        }
        page
    }

    fn all() -> Vec<Self> {
        let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
        let docs = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
        docs.chain(["README.md".into()]).map(Self::read).collect()
    }

    fn names(&self, word: &str) -> bool {
        self.spans.iter().any(|span| span.split([' ', '=']).next() == Some(word))
    }
}

/// A heading as GitHub spells it in a link.
fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
}

/// What follows `leaktop` in a line that calls it, up to a comment, a pipe or a redirection.
fn arguments(line: &str) -> Option<Vec<&str>> {
    let mut words = line.split_whitespace().skip_while(|word| word.contains('=') || ["$", "srun"].contains(word));
    words.next().filter(|program| program.rsplit('/').next() == Some("leaktop"))?;
    let mut is_quoted = false;
    let is_argument = |word: &&str| {
        let goes_on = is_quoted || !word.starts_with(['#', '|', '>', '&', ';']);
        is_quoted ^= word.matches('\'').count() % 2 == 1;
        goes_on
    };
    Some(words.take_while(is_argument).collect())
}

#[test]
fn every_command_is_understood_and_every_demo_runs() {
    let (sandbox, pages) = (Sandbox::new(), Page::all());
    let lines = pages.iter().flat_map(|page| page.commands.iter().chain(&page.spans));
    let mut calls: Vec<_> = lines.filter_map(|line| arguments(line)).collect();
    calls.sort();
    calls.dedup();
    assert!(calls.len() > 10, "{calls:?}");
    for words in calls {
        let line = format!("leaktop {}", words.join(" "));
        match words[..] {
            [] | [_] => sandbox.run(&format!("{line} --help")).has_code(0),
            ["completions", ..] | [.., "--help"] => sandbox.run(&line).has_code(0),
            // Capitals stand for what the reader fills in.
            ["demo", ..] if !line.contains("--steps") && !line.contains("cuda") && line == line.to_lowercase() => {
                Sandbox::new().run(&format!("{line} --steps 1")).has_code(0)
            }
            ["diff", ..] => {
                sandbox.run(&format!("LEAKTOP_OVERWRITE=stop {line}")).has_code(2).logs("LEAKTOP_OVERWRITE is")
            }
            // The variables are read as soon as the command line has been, so a bad one stops it there.
            _ => sandbox.run(&format!("LEAKTOP_HEADLESS=stop {line}")).has_code(2).logs("LEAKTOP_HEADLESS is"),
        };
    }
}

/// Runs a page's shell blocks whole and in order, with `subject` standing in for the user's training.
fn run_examples(page: &str) {
    let (page, sandbox) = (Page::read(page), Sandbox::new());
    sandbox.script("python", r#"[ "$1" = -c ] || exec subject leak=no steps=100"#);
    sandbox.script("torchrun", "for rank in 0 1; do RANK=$rank subject steps=100 & done; wait");
    sandbox.script("srun", r#"for task in 0 1; do SLURM_PROCID=$task "$@" || exit; done"#);
    sandbox.touch("train.py");
    assert!(!page.commands.is_empty());
    for line in &page.commands {
        let run = sandbox.run(&format!("PATH=$PWD:$PATH; {line}")).has_code(0);
        let printed = String::from_utf8_lossy(&run.stdout);
        assert!(!line.starts_with("jq") || !(printed.is_empty() || printed.contains("null")), "{line}\n{printed}");
    }
}

#[test]
fn the_examples_of_unattended_runs_run() {
    run_examples("docs/unattended.md");
    run_examples("docs/metrics.md");
}

#[test]
#[cfg_attr(not(has_jq), ignore = "jq is not installed")]
fn the_examples_of_the_formats_run() {
    run_examples("docs/formats.md");
}

#[test]
fn every_relative_link_resolves() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            if !target.exists() || !(heading.is_empty() || Page::read(target).anchors.iter().any(|own| own == heading))
            {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_option_and_variable_of_the_help_is_in_the_manual() {
    let help = Sandbox::new().run("leaktop run --help").has_code(0).prints("LEAKTOP_FIX").stdout;
    let help = String::from_utf8(help).unwrap();
    let words = help.split("Examples:").next().unwrap().split([' ', '\n', '=', ']', ',']);
    let page = Page::read("docs/settings.md");
    for word in words.filter(|word| (word.starts_with("--") && word.len() > 2) || word.starts_with("LEAKTOP_")) {
        assert!(word == "--help" || page.names(word), "{word} is not in the manual");
    }
}
