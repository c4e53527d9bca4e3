//! One file as a syntax tree, without the brackets and blocks that mean nothing.

use std::ops::{Range, RangeInclusive};

use tree_sitter::{Language, Parser, TreeCursor};

/// The children of these take their place in the tree.
const TRANSPARENT: [&str; 5] = ["parenthesized_expression", "block", "argument_list", "list_splat", "with_clause"];
/// A name directly within one of these declares a variable, and does not use it.
const DECLARING: [&str; 6] =
    ["parameters", "lambda_parameters", "typed_parameter", "dotted_name", "global_statement", "nonlocal_statement"];

struct Entry {
    kind: &'static str,
    /// What it is to its parent, such as `left` or `function`.
    field: &'static str,
    parent: Option<usize>,
    /// Its descendants follow it, up to this index.
    end: usize,
    bytes: Range<usize>,
    lines: RangeInclusive<u32>,
    /// The name of an attribute, a keyword or a definition, or an operator.
    label: Range<usize>,
}

pub struct File {
    pub name: String,
    text: String,
    entries: Vec<Entry>,
}

/// What the children of a node need to know of it while the tree is built.
#[derive(Clone, Copy)]
struct Level {
    /// The entry that they belong to, and whether this node has made it.
    parent: Option<usize>,
    is_own: bool,
    /// The field that they inherit.
    field: &'static str,
}

impl File {
    /// Parses Python.
    pub fn parse(name: String, text: String) -> Option<Self> {
        Self::parse_as(&tree_sitter_python::LANGUAGE.into(), name, text)
    }

    pub fn parse_as(language: &Language, name: String, text: String) -> Option<Self> {
        let mut parser = Parser::new();
        parser.set_language(language).ok()?;
        let tree = parser.parse(&text, None)?;
        let mut file = Self { name, text, entries: Vec::new() };
        let (mut cursor, mut levels) = (tree.walk(), vec![Level { parent: None, is_own: false, field: "" }]);
        loop {
            let level = file.add(&cursor, levels.last_mut()?);
            levels.push(level);
            if cursor.goto_first_child() {
                continue;
            }
            loop {
                let Level { parent, is_own, .. } = levels.pop()?;
                if let Some(index) = parent.filter(|_| is_own) {
                    file.entries[index].end = file.entries.len();
                }
                if cursor.goto_next_sibling() {
                    break;
                }
                if !cursor.goto_parent() {
                    return Some(file);
                }
            }
        }
    }

    fn add(&mut self, cursor: &TreeCursor, above: &mut Level) -> Level {
        let (node, field) = (cursor.node(), cursor.field_name().unwrap_or(above.field));
        let (kind, parent_kind) = (node.kind(), above.parent.map_or("", |parent| self.entries[parent].kind));
        let is_label = match field {
            "attribute" | "operator" | "operators" => true,
            "name" => parent_kind != "named_expression",
            _ => false,
        };
        if let Some(parent) = above.parent.filter(|&parent| is_label && self.entries[parent].label.is_empty()) {
            self.entries[parent].label = node.byte_range();
        }
        if parent_kind == "slice" && kind == ":" {
            above.field = if above.field == "lower" { "upper" } else { "step" };
        }
        let is_assignment = |child: tree_sitter::Node| child.kind().ends_with("assignment");
        let is_wrapper = kind == "expression_statement" && node.named_child(0).is_some_and(is_assignment);
        if is_label || !node.is_named() || node.is_extra() || is_wrapper || TRANSPARENT.contains(&kind) {
            return Level { field, is_own: false, ..*above };
        }
        let kind = if kind == "identifier" && DECLARING.contains(&parent_kind) { "declared" } else { kind };
        let lines = node.start_position().row as u32 + 1..=node.end_position().row as u32 + 1;
        let (parent, bytes) = (above.parent, node.byte_range());
        self.entries.push(Entry { kind, field, parent, end: 0, bytes, lines, label: 0..0 });
        Level { parent: Some(self.entries.len() - 1), is_own: true, field: if kind == "slice" { "lower" } else { "" } }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// All its nodes, in the order of the text.
    pub fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        (0..self.entries.len()).map(|index| Node { file: self, index })
    }

    /// The innermost call, or else statement, that has this line.
    pub fn at(&self, line: u32) -> Option<Node<'_>> {
        let on_line =
            self.nodes().filter(|node| node.lines().contains(&line) && (node.is_statement() || node.is("call")));
        on_line.max_by_key(|node| node.ancestors().count())
    }

    /// The whole lines around some bytes.
    fn lines_around(&self, bytes: Range<usize>) -> Range<usize> {
        let start = self.text[..bytes.start].rfind('\n').map_or(0, |newline| newline + 1);
        start..self.text[bytes.end..].find('\n').map_or(self.text.len(), |newline| bytes.end + newline)
    }
}

/// A node, by the names of tree-sitter's grammar.
#[derive(Clone, Copy)]
pub struct Node<'f> {
    pub file: &'f File,
    index: usize,
}

impl PartialEq for Node<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.file, other.file) && self.index == other.index
    }
}

impl<'f> Node<'f> {
    fn entry(self) -> &'f Entry {
        &self.file.entries[self.index]
    }

    pub fn kind(self) -> &'static str {
        self.entry().kind
    }

    pub fn is(self, kind: &str) -> bool {
        self.kind() == kind
    }

    /// What it is to its parent.
    pub fn role(self) -> &'static str {
        self.entry().field
    }

    pub fn label(self) -> &'f str {
        &self.file.text[self.entry().label.clone()]
    }

    pub fn text(self) -> &'f str {
        &self.file.text[self.entry().bytes.clone()]
    }

    /// Where its text is in the file's.
    pub fn bytes(self) -> Range<usize> {
        self.entry().bytes.clone()
    }

    pub fn lines(self) -> RangeInclusive<u32> {
        self.entry().lines.clone()
    }

    pub fn line(self) -> u32 {
        *self.lines().start()
    }

    pub fn parent(self) -> Option<Self> {
        self.entry().parent.map(|index| Self { index, ..self })
    }

    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(self.parent(), |node| node.parent())
    }

    /// Itself and all within it.
    pub fn walk(self) -> impl Iterator<Item = Self> {
        (self.index..self.entry().end).map(move |index| Self { index, ..self })
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        let within = move |index| (index < self.entry().end).then_some(Self { index, ..self });
        std::iter::successors(within(self.index + 1), move |child| within(child.entry().end))
    }

    pub fn fields(self, field: &'static str) -> impl Iterator<Item = Self> {
        self.children().filter(move |child| child.role() == field)
    }

    pub fn field(self, field: &'static str) -> Option<Self> {
        self.fields(field).next()
    }

    /// Whether a `*` unpacks it.
    pub fn is_starred(self) -> bool {
        self.text().starts_with('*') || self.file.text[..self.entry().bytes.start].trim_end().ends_with('*')
    }

    /// Its text, if that is on one line.
    pub fn one_line(self) -> Option<&'f str> {
        Some(self.text()).filter(|text| !text.contains('\n'))
    }

    /// The whole lines that it is on, comments included.
    pub fn whole_lines(self) -> &'f str {
        &self.file.text[self.file.lines_around(self.entry().bytes.clone())]
    }

    /// Its line without the indentation, and with `text` in its place.
    pub fn line_with(self, text: &str) -> String {
        let (bytes, all) = (self.entry().bytes.clone(), &self.file.text);
        let line = self.file.lines_around(bytes.clone());
        format!("{}{text}{}", &all[line.start..bytes.start], &all[bytes.end..line.end]).trim().to_owned()
    }
}
