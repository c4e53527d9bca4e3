//! Finds in the source the signs that a holder will not grow for ever: code that trims, empties or tests it.
//!
//! None of this is proof. It only decides whether growth is called `leak` or `growing`.

use leaktop_diagnosis::{LimitBasis, Upkeep};

use super::files::Source;
use super::scopes::{Reachability, Variable};
use super::uses::{depth, length_call};
use leaktop_syntax::{ADDS, Node};

const REMOVES: [&str; 6] = ["pop", "popleft", "popitem", "remove", "discard", "get_nowait"];
const HEAP_REMOVES: [&str; 3] = ["heappop", "heappushpop", "heapreplace"];

/// One mention of a holder.
#[derive(Clone, Copy)]
pub struct Use<'f> {
    pub node: Node<'f>,
    /// How many of its subscripts lead to the holder. Any further one picks an entry.
    keys: usize,
    name: &'f str,
}

impl<'f> Use<'f> {
    pub fn new(node: Node<'f>, keys: usize) -> Self {
        let root = node.walk().find(|part| part.is_any(&["identifier", "attribute"]));
        Self { node, keys, name: root.and_then(Node::last_name).unwrap_or_default() }
    }

    /// Whether it is the holder itself, or something that has the holder in it.
    fn is_whole(self) -> bool {
        depth(self.node) <= self.keys
    }

    fn is_holder(self) -> bool {
        depth(self.node) == self.keys
    }

    fn is_entry(self) -> bool {
        depth(self.node) == self.keys + 1
    }

    fn calls(self, methods: &[&str]) -> bool {
        self.node.method_call().is_some_and(|call| call.is_named(methods))
    }

    /// The mentions of other names that this one gives the holder: by assignment, in a loop, or as an argument.
    pub fn aliases(self, source: &'f Source) -> Vec<Self> {
        let (node, statement) = (self.node, self.node.statement());
        let within = |scope: Option<Node<'f>>, names: Vec<&'f str>| {
            let nodes = scope.map_or_else(|| Vec::from_iter(node.file.nodes()), |function| function.walk().collect());
            let named = nodes.into_iter().filter(move |it| it.variable().is_some_and(|name| names.contains(&name)));
            let with_key =
                |it: Node<'f>| it.parent().filter(|up| up.is("subscript") && it.role() == "value").unwrap_or(it);
            named.filter(|it| !it.is_stored()).map(move |it| Self::new(with_key(it), 0))
        };
        let targets = || statement.field("left").into_iter().flat_map(Node::walk).filter_map(Node::variable).collect();
        let is_copied = self.is_holder() && statement.is("assignment") && statement.field("right") == Some(node);
        let is_iterated = statement.is("for_statement")
            && statement.field("right").is_some_and(|it| it.walk().any(|part| part == node));
        if is_copied || (is_iterated && depth(node) < self.keys) {
            return within(node.function(), targets()).collect();
        }
        let Some(call) = node.parent().filter(|it| it.is("call") && node.role() == "arguments" && self.is_holder())
        else {
            return Vec::new();
        };
        let (name, position) = (call.last_name().unwrap_or_default(), call.arguments().position(|it| it == node));
        let functions =
            source.nodes(&[name]).into_iter().filter(|it| it.is("function_definition") && it.label() == name);
        let in_function = |function: Node<'f>| {
            let parameter = function.parameters().filter(|&it| it != "self").nth(position.unwrap_or(usize::MAX));
            within(Some(function), Vec::from_iter(parameter))
        };
        functions.flat_map(in_function).collect()
    }

    pub fn adds(self) -> bool {
        let is_pushed = self.node.parent().is_some_and(|call| call.is("call") && call.is_named(&["heappush"]));
        (self.is_holder() && (self.calls(&ADDS) || is_pushed)) || (self.is_entry() && self.node.is_stored())
    }

    /// The slices of itself that it is set to: `kept = kept[-80:]`, `kept = [*sorted(kept)[:5], new]`.
    fn own_slices(self) -> impl Iterator<Item = Node<'f>> {
        let is_target = self.is_holder() || (self.is_entry() && self.node.key().is_some_and(|key| key.is("slice")));
        let parts = self.node.assigned().filter(|_| is_target).into_iter().flat_map(Node::walk);
        let is_own =
            move |part: &Node| part.is("subscript") && part.field("value").is_some_and(|it| it.mentions(self.name));
        parts.filter(is_own).filter_map(Node::key).filter(|key| key.is("slice"))
    }

    /// The 80 of `kept[step % 80] = new`.
    fn modulus(self) -> Option<Node<'f>> {
        Some(self.node.key().filter(|_| self.is_entry() && self.node.is_stored())?.operands("%")?.1)
    }

    fn removes(self) -> bool {
        let is_popped = self.node.parent().is_some_and(|call| call.is("call") && call.is_named(&HEAP_REMOVES));
        let is_filtered = |value: Node| value.mentions(self.name) && value.children().any(|it| it.is("if_clause"));
        (self.is_whole() && (self.calls(&REMOVES) || is_popped || self.node.assigned().is_some_and(is_filtered)))
            || (self.is_entry() && self.node.is_deleted())
            || self.own_slices().next().is_some()
            || self.modulus().is_some()
    }

    /// Whether it writes over an entry at a position that varies.
    fn overwrites(self) -> bool {
        let varies = |key: Node| !key.negated().unwrap_or(key).is_constant();
        self.is_entry() && self.node.is_stored() && self.node.key().is_some_and(varies)
    }

    /// Whether it adds an entry under a test such as `step < 100`, whose smaller side counts up.
    fn adds_while_counting(self) -> bool {
        let counts_up = |name: &str| {
            let is_counter = |it: Node| it.statement().is_any(&["for_statement", "augmented_assignment"]);
            self.node.file.nodes().any(|it| it.last_name() == Some(name) && it.is_stored() && is_counter(it))
        };
        let is_below_limit = |test: Node| {
            let smaller = match test.label() {
                "<" | "<=" => test.children().next(),
                ">" | ">=" => test.children().last(),
                _ => None,
            };
            smaller.filter(|it| !it.is("call")).and_then(Node::last_name).is_some_and(counts_up)
        };
        let branches =
            std::iter::once(self.node).chain(self.node.within_function()).filter(|it| it.role() == "consequence");
        self.adds() && branches.filter_map(|branch| branch.parent()?.field("condition")).any(is_below_limit)
    }

    /// Whether it is given a new, empty value.
    pub fn is_made_anew(self) -> bool {
        let is_all =
            self.is_entry() && self.node.key().is_some_and(|key| key.is("slice") && key.children().next().is_none());
        let is_new = |value: Node| value.is_fresh() && !value.mentions(self.name);
        (self.is_whole() || is_all)
            && self.node.statement().is("assignment")
            && self.node.assigned().is_some_and(is_new)
    }

    fn empties(self) -> bool {
        // A plain variable that is set up anew is another matter, since that depends on the loop that is running.
        let is_set_up =
            self.node.variable().is_some() && self.node.function().is_none_or(|it| !declares(it, self.name));
        (self.is_whole() && (self.calls(&["clear"]) || self.node.is_deleted())) || (self.is_made_anew() && !is_set_up)
    }

    fn is_looked_up(self) -> bool {
        let is_tested = |test: Node| test.label().ends_with("in") && test.children().last() == Some(self.node);
        let is_tried =
            self.is_entry() && !self.node.is_stored() && self.node.within_function().any(|it| it.is("try_statement"));
        let is_compared = self.node.parent().is_some_and(|test| test.is("comparison_operator") && is_tested(test));
        is_tried || (self.is_holder() && (self.calls(&["get", "setdefault"]) || is_compared))
    }

    /// What its length is compared with, where that decides whether one of `uses` adds or removes an entry.
    fn tested_limit(self, uses: &[Self]) -> Option<Node<'f>> {
        let length = length_call(self.node).filter(|_| self.is_holder())?;
        let test = length.parent().filter(|test| test.is("comparison_operator"))?;
        let statement = test.statement();
        statement.field("condition").filter(|condition| condition.walk().any(|part| part == test))?;
        let returns = statement.fields("consequence").any(|it| it.is("return_statement"));
        let is_guarded = |other: &Self| {
            let follows =
                returns && other.node.function() == statement.function() && other.node.line() > statement.line();
            let is_within = other.node.ancestors().any(|it| it == statement);
            (is_within && (other.removes() || other.empties() || other.is_made_anew()))
                || ((is_within || follows) && other.adds())
        };
        test.children().find(|&operand| operand != length).filter(|_| uses.iter().any(is_guarded))
    }

    /// How many entries it cuts the holder down to.
    fn trimmed_limits(self) -> impl Iterator<Item = Node<'f>> {
        let kept_by = |lower: Option<Node<'f>>, upper: Option<Node<'f>>| match (lower, upper) {
            (Some(lower), None) => lower.negated(),
            (None, upper) => upper,
            _ => None,
        };
        let deleted = self.node.key().filter(|key| key.is("slice") && self.is_entry() && self.node.is_deleted());
        let deleted = deleted.and_then(|slice| kept_by(slice.field("upper"), slice.field("lower")));
        let kept = self.own_slices().filter_map(move |slice| kept_by(slice.field("lower"), slice.field("upper")));
        kept.chain(deleted).chain(self.modulus())
    }
}

/// Whether a function declares a name `global` or `nonlocal`.
fn declares(function: Node, name: &str) -> bool {
    let mut declarations = function.walk().filter(|it| it.is_any(&["global_statement", "nonlocal_statement"]));
    declarations.any(|it| it.children().any(|declared| declared.text() == name))
}

/// The strongest sign among the uses that can run again and again.
pub fn sign(uses: &[Use], is_container: bool) -> Option<Upkeep> {
    let is_ring =
        uses.iter().any(|it| it.is_holder() && it.calls(&["append"])) && uses.iter().any(|it| it.overwrites());
    let is_trimmed = is_ring || uses.iter().any(|it| it.removes() || it.tested_limit(uses).is_some());
    let signs = [
        (Upkeep::Trimmed, is_container && is_trimmed),
        (Upkeep::Counted, is_container && uses.iter().any(|it| it.adds_while_counting())),
        (Upkeep::Emptied, uses.iter().any(|it| it.empties())),
        (Upkeep::LookedUp, is_container && uses.iter().any(|it| it.is_looked_up())),
    ];
    signs.into_iter().find_map(|(sign, is_there)| is_there.then_some(sign))
}

/// The expressions that limit the holder's length, and how they do.
pub fn limits<'f>(uses: &[Use<'f>]) -> (Vec<Node<'f>>, LimitBasis) {
    // In `is_due and len(pending) >= 16`, the number may as well be a minimum.
    let decides_alone = |limit: &Node| limit.parent().is_some_and(|test| test.role() == "condition");
    let tested: Vec<_> = uses.iter().filter_map(|it| it.tested_limit(uses)).filter(decides_alone).collect();
    match tested.is_empty() {
        true => (uses.iter().flat_map(|it| it.trimmed_limits()).collect(), LimitBasis::Trim),
        false => (tested, LimitBasis::Test),
    }
}

/// Whether the variable that leads to a holder is set up anew in each round of a loop that is running.
pub fn is_renewed(variable: &Variable, reachability: &Reachability) -> bool {
    let source = reachability.source;
    let is_running = |node: Node| {
        node.is_loop()
            && source.running.iter().any(|(file, line)| *file == node.file.name && node.lines().contains(line))
    };
    let is_called_in_loop = variable.call.iter().flat_map(|call| &call.callers).any(|line| source.is_in_loop(line));
    source.nodes(&[&variable.name]).into_iter().any(|node| {
        variable.is_meant_by(node)
            && Use::new(node, 0).is_made_anew()
            && !reachability.is_switched_off(node)
            && (is_called_in_loop || node.within_function().any(is_running))
    })
}
