//! What the user's source does with a holder: which line stores into it, and whether any reads or empties it.

use leaktop_diagnosis::Store;
use leaktop_protocol::site::Line as SiteLine;

use super::files::{Line, Source};
use leaktop_syntax::{ADDS, ADDS_ONE, Need, Node};

/// A holder as the user would write it.
#[derive(Clone, Debug, Default)]
pub struct Spelling {
    /// `trainer.history["loss"]`, and what a finding shows after it: `(Trainer)` or `in main()`.
    pub path: String,
    pub place: String,
    /// `history`, and the subscripts after it.
    pub name: String,
    pub keys: Vec<String>,
    /// The classes of the object whose attribute it is. Empty for a variable.
    pub owners: Vec<String>,
    pub is_users: bool,
}

/// The names in a path such as `trainer.history["loss"]`.
pub fn words(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// A line that stores, for which no edit is known.
pub fn store_at(node: Node, line: u32) -> Store {
    Store { line: SiteLine { file: node.file.name.clone(), line }, ..Store::default() }
}

/// The line of one of some calls: if possible, of one in a loop, or else in a function.
pub fn likeliest<'f>(calls: impl IntoIterator<Item = Node<'f>>) -> Option<Store> {
    let best = calls.into_iter().min_by_key(|call| (!call.is_in_loop(), call.function().is_none()))?;
    Some(store_at(best, best.line()))
}

/// The user's calls of these methods on the object that has the holder.
pub fn calls_on_owner<'s>(spelling: &Spelling, methods: &[&str], source: &'s Source) -> Vec<Node<'s>> {
    let owner = spelling.path.split(&format!(".{}", spelling.name)).next().and_then(|path| words(path).next_back());
    source.calls(methods).into_iter().filter(|call| owner.is_some() && call.receiver() == owner).collect()
}

/// Each mention of the holder, with its subscripts. `aliases` are the variables that have the same value.
pub fn find<'s>(source: &'s Source, spelling: &Spelling, aliases: &[String]) -> Vec<Node<'s>> {
    let names: Vec<_> = aliases.iter().chain([&spelling.name]).map(String::as_str).collect();
    let is_holder = |node: &Node| match node.variable() {
        Some(name) => {
            aliases.iter().any(|alias| alias == name) || (spelling.owners.is_empty() && name == spelling.name)
        }
        None => node.is("attribute") && node.label() == spelling.name && may_be_owner(*node, spelling),
    };
    source
        .nodes(&names)
        .into_iter()
        .filter(is_holder)
        .filter_map(|node| with_subscripts(node, &spelling.keys))
        .collect()
}

fn may_be_owner(attribute: Node, spelling: &Spelling) -> bool {
    if !attribute.field("object").is_some_and(|object| object.is_named(&["self", "cls"])) {
        return !spelling.owners.is_empty() || spelling.place.contains("in module");
    }
    attribute.ancestors().any(|it| it.is("class_definition") && spelling.owners.iter().any(|name| name == it.label()))
}

/// The `.loc` of `table.loc[row]`, which is part of the subscript.
fn is_indexer(node: Node) -> bool {
    node.is("attribute") && node.is_named(&["at", "iat", "loc", "iloc"])
}

/// `None` if the subscripts lead to some other entry.
fn with_subscripts<'f>(mut node: Node<'f>, keys: &[String]) -> Option<Node<'f>> {
    let mut wanted = keys.iter();
    loop {
        let indexed = node.parent().filter(|parent| is_indexer(*parent)).unwrap_or(node);
        let subscript = indexed.parent().filter(|parent| parent.is("subscript") && indexed.role() == "value");
        let getter = node.method_call().filter(|call| wanted.len() > 0 && call.is_named(&["setdefault", "get"]));
        let key = match (subscript, getter) {
            (Some(subscript), _) => subscript.key(),
            (_, Some(getter)) => getter.arguments().next(),
            _ => return Some(node),
        };
        node = subscript.or(getter)?;
        let is_other = |(wanted, key): (&String, &str)| *wanted != format!("[\"{key}\"]");
        if wanted.next().zip(key.and_then(Node::string)).is_some_and(is_other) {
            return None;
        }
    }
}

/// How many subscripts a use has.
pub fn depth(node: Node) -> usize {
    let inner = match node.kind() {
        "call" => node.field("function").and_then(|method| method.field("object")),
        "subscript" => node.field("value"),
        _ => None,
    };
    inner.map_or(0, |inner| 1 + depth(inner))
}

fn has_parent(node: Node, kind: &str) -> bool {
    node.parent().is_some_and(|parent| parent.is(kind))
}

/// The call of `len` on a use.
pub fn length_call(node: Node) -> Option<Node> {
    node.parent().filter(|call| call.is("call") && call.is_named(&["len"]))
}

/// A use that stores something.
#[derive(Clone, Copy)]
pub struct Feed<'f> {
    mention: Node<'f>,
    /// The holder as it is spelled there, and the one thing that it is given.
    pub holder: Node<'f>,
    value: Option<Node<'f>>,
}

impl<'f> Feed<'f> {
    fn at(mention: Node<'f>, spelling: &Spelling, is_container: bool) -> Option<Self> {
        let feed = |holder, value| Some(Self { mention, holder, value });
        if let Some(call) = mention.method_call().filter(|call| call.is_named(&ADDS)) {
            return feed(mention, call.arguments().last().filter(|_| call.is_named(&ADDS_ONE)));
        }
        let value = mention.assigned()?;
        if mention.is("subscript") && depth(mention) > spelling.keys.len() {
            feed(mention.field("value")?, Some(value))
        } else if has_parent(mention, "augmented_assignment") || value.mentions(&spelling.name) {
            feed(mention, Some(value).filter(|_| !is_container))
        } else {
            feed(mention, Some(value)).filter(|_| !is_container && !value.is_constant())
        }
    }

    /// Of the uses that store, the one that is nearest to where the memory was `made`.
    pub fn best(
        uses: &[Node<'f>],
        spelling: &Spelling,
        is_container: bool,
        made: &[Line],
        source: &Source,
    ) -> Option<Self> {
        let distance = |feed: &Self| {
            let (own, scope) = (feed.mention.statement().lines(), feed.mention.function().map(Node::lines));
            let is_in_scope = |(file, line): &&Line| {
                *file == feed.mention.file.name && scope.as_ref().is_none_or(|scope| scope.contains(line))
            };
            let above = made.iter().filter(is_in_scope).filter(|(_, line)| line <= own.end());
            let gap = above.map(|(_, line)| own.start().saturating_sub(*line)).min();
            let is_near = made.iter().chain(&source.running).any(|line| is_in_scope(&line));
            (feed.value.is_some_and(Node::is_constant), gap.is_none(), !is_near, gap)
        };
        // A plain assignment far from the leak only sets the variable up.
        let is_plausible = |feed: &Self| {
            let is_plain = feed.holder == feed.mention && has_parent(feed.mention, "assignment");
            !is_plain || feed.mention.assigned().is_none_or(|value| value.mentions(&spelling.name)) || !distance(feed).1
        };
        let feeds = uses.iter().filter_map(|&mention| Self::at(mention, spelling, is_container));
        feeds.filter(is_plausible).min_by_key(distance)
    }

    /// `below` is the way from what is stored down to the tensor, if that is known.
    pub fn store(self, uses: &[Node], below: Option<&[Option<&str>]>, is_scalar: bool, made: &[Line]) -> Store {
        let stored = below.zip(self.value).and_then(|(below, value)| tensor_in(value, below));
        let addend = |value: Node<'f>| value.operands("+").filter(|(left, _)| left.text() == self.holder.text());
        let stored = stored.map(|value| addend(value).map_or(value, |(_, right)| right));
        let Some((value, text)) = stored.and_then(|value| Some((value, value.one_line()?))) else {
            let own = self.mention.statement().lines();
            let line = made.iter().find(|(file, line)| *file == self.mention.file.name && own.contains(line));
            return store_at(self.mention, line.map_or(self.mention.line(), |line| line.1));
        };
        let is_atom = value.is_any(&["identifier", "attribute", "call", "subscript"]);
        let slot = Store::SLOT;
        let template = value.line_with(&if is_atom { format!("{text}{slot}") } else { format!("({text}){slot}") });
        let takes_number = is_scalar && uses.iter().all(|mention| mention.need() == Need::Number);
        Store { template: Some(template), takes_number, ..store_at(value, value.line()) }
    }
}

fn tensor_in<'f>(value: Node<'f>, below: &[Option<&str>]) -> Option<Node<'f>> {
    let descend = |value: Node<'f>, text: &Option<&str>| {
        let key = text.as_ref()?.strip_prefix('[')?.strip_suffix(']')?;
        if value.is("dictionary") {
            let has_key = |pair: &Node| pair.field("key").and_then(Node::string) == Some(key.trim_matches('"'));
            value.children().find(has_key)?.field("value")
        } else {
            (value.is_tuple() || value.is("list")).then(|| value.children().nth(key.parse().ok()?))?
        }
    };
    below.iter().try_fold(value, descend).filter(|value| !value.is_starred())
}

/// Whether a use does more with the contents than to add to them or count them.
pub fn is_read(mention: Node) -> bool {
    let only_writes = mention.method_call().is_some_and(|call| call.is_named(&ADDS) || call.is_named(&["clear"]));
    !(mention.is_stored() || mention.is_deleted() || length_call(mention).is_some() || only_writes)
}

/// Whether a function that adds an entry also returns one, so that the program goes on computing with what is kept.
pub fn hands_entries_back(uses: &[Node], feed: Feed, spelling: &Spelling) -> bool {
    let is_entry = |mention: Node| {
        depth(mention) > spelling.keys.len()
            || mention.method_call().is_some_and(|it| it.is_named(&["get", "setdefault"]))
    };
    let is_returned =
        |mention: Node| mention.statement().is("return_statement") && mention.function() == feed.mention.function();
    uses.iter().any(|&mention| is_entry(mention) && is_returned(mention))
}

/// Whether the program may want all that the holder keeps. `kept[-1]` wants one entry, unless it is in a loop.
pub fn is_needed_whole(uses: &[Node], spelling: &Spelling) -> bool {
    let is_one_entry = |mention: Node| {
        let key = mention.key().filter(|_| depth(mention) > spelling.keys.len() && !mention.is_in_loop());
        key.is_some_and(|key| key.negated().unwrap_or(key).is_constant())
    };
    uses.is_empty() || uses.iter().any(|&mention| is_read(mention) && !is_one_entry(mention))
}

/// The call that gives the memory to a library's object, as `logger.log(loss)` does, unless that call has made it too.
pub fn handed_over(spelling: &Spelling, made: &[Line], source: &Source) -> Option<Store> {
    let module = spelling.place.split_once("in module ").and_then(|(_, module)| words(module).next());
    let names: Vec<_> = words(&spelling.path).chain(module).filter(|&name| name != "self").collect();
    let made = made.first()?;
    let start = source.at(made).filter(|start| !start.statement().walk().any(|node| node.is_named(&names)))?;
    let results: Vec<_> =
        start.statement().walk().filter(|node| node.is_stored()).filter_map(Node::last_name).collect();
    let hands_over = |call: &Node| {
        call.is("call")
            && call.line() >= made.1
            && call.function() == start.function()
            && call.field("function").is_some_and(|function| function.walk().any(|node| node.is_named(&names)))
            && call.walk().any(|node| node.variable().is_some_and(|name| results.contains(&name)))
    };
    start.file.nodes().find(hands_over).map(|call| store_at(call, call.line()))
}
