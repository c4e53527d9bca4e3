//! Finds the tensors that a leak's lines keep: where they are stored, or where a caller passes them.

use leaktop_syntax::{ADDS, Node};

use super::called_name;
use super::methods::Method;
use crate::edit::{Candidate, Edit};
use crate::leak::Leak;
use crate::sources::{Trees, without_repeats};
use crate::values::{Form, Values};

pub const SIMPLE_STATEMENTS: [&str; 4] =
    ["assignment", "augmented_assignment", "expression_statement", "return_statement"];
const LITERALS: [&str; 4] = ["tuple", "expression_list", "list", "set"];
/// How many functions up a tensor is followed.
const MOST_CALLERS: usize = 3;

/// Whether an expression may have a tensor for its value, and can be made the argument of a call.
pub fn is_reportable(node: Node) -> bool {
    node.is_any(&["identifier", "attribute", "call", "subscript", "binary_operator", "unary_operator", "await"])
        || node.is_any(&["list_comprehension", "dictionary_comprehension"])
}

/// The expressions whose values end up in this one's, as far as that shows.
fn parts(node: Node<'_>) -> Vec<Node<'_>> {
    match node.kind() {
        "call" => node.fields("arguments").collect(),
        "keyword_argument" | "pair" => node.fields("value").collect(),
        "conditional_expression" => node.children().step_by(2).collect(),
        "binary_operator" | "dictionary" | "await" => node.children().collect(),
        _ if node.is_any(&LITERALS) => node.children().collect(),
        _ => Vec::new(),
    }
}

/// What a statement assigns to, or the container to which it adds.
fn target(statement: Node<'_>) -> Option<Node<'_>> {
    let adding = statement.children().next().filter(|call| call.is("call") && call.is_named(&ADDS));
    statement.field("left").or_else(|| adding?.field("function")?.field("object"))
}

fn value(statement: Node<'_>) -> Option<Node<'_>> {
    match statement.is_assignment() {
        true => {
            std::iter::successors(statement.field("right"), |it| it.is_assignment().then(|| it.field("right"))?).last()
        }
        false => statement.children().next(),
    }
}

/// The statements that have to do with one leak.
pub struct Keeps<'f> {
    trees: &'f Trees,
    holder: Option<String>,
    /// Those of its lines that store, other statements that store into its holder, and the rest of its lines.
    storing: Vec<Node<'f>>,
    feeding: Vec<Node<'f>>,
    making: Vec<Node<'f>>,
}

impl<'f> Keeps<'f> {
    pub fn of(trees: &'f Trees, leak: &Leak) -> Self {
        let holder = leak.holder_name();
        let sets_variable = |statement: &Node| {
            let is_variable = |target: Node| target.walk().all(|part| !part.is_any(&["attribute", "subscript"]));
            statement.is("assignment") && target(*statement).is_some_and(is_variable)
        };
        let feeds = |statement: &Node| {
            let is_namesake = leak.is_held_by_attribute() && sets_variable(statement);
            !is_namesake && holder.as_ref().zip(target(*statement)).is_some_and(|(name, it)| it.mentions(name))
        };
        let stores =
            |statement: &Node| feeds(statement) || !(sets_variable(statement) || statement.is("return_statement"));
        let own = without_repeats(trees.at(&leak.lines, &SIMPLE_STATEMENTS).into_iter().map(Node::statement));
        let (storing, mut making): (Vec<_>, Vec<_>) = own.into_iter().partition(stores);
        let statements = trees.nodes().filter(|node| node.is_any(&SIMPLE_STATEMENTS) && node.is_statement());
        let mut feeding: Vec<_> = statements.filter(|it| feeds(it) && !storing.contains(it)).collect();
        // A line that calls the one which stores may be the one to hand the tensor over, to a library for instance.
        let callers = trees.at(&leak.callers, &SIMPLE_STATEMENTS).into_iter().map(Node::statement);
        making.extend(callers.filter(|it| !storing.contains(it) && !feeding.contains(it)));
        feeding.sort_by_key(|statement| !leak.callers.iter().any(|line| statement.lines().contains(&line.line)));
        Self { trees, holder, storing, feeding, making }
    }

    /// Whether a statement stores what other lines have computed.
    pub fn only_stores(&self, statement: Node) -> bool {
        let computes = |call: Node| call.is("call") && !call.is_named(&ADDS);
        self.storing.contains(&statement) && !statement.walk().any(computes)
    }

    /// All the expressions whose values matter.
    pub fn expressions(&self) -> Vec<Node<'f>> {
        let statements = || self.storing.iter().chain(&self.feeding).chain(&self.making);
        let mut found: Vec<_> = statements().filter_map(|&statement| value(statement)).map(|it| (it, 0)).collect();
        let mut next = 0;
        while let Some(&(node, depth)) = found.get(next) {
            found.extend(parts(node).into_iter().map(|part| (part, depth)));
            found.extend(self.passed_as(node, depth).into_iter().map(|argument| (argument, depth + 1)));
            next += 1;
        }
        let unpacked = statements().flat_map(|&statement| self.unpacked(statement));
        found.into_iter().map(|(node, _)| node).filter(|&node| is_reportable(node)).chain(unpacked).collect()
    }

    /// The holder among the targets of an assignment such as `out, self.hidden = self.lstm(x, self.hidden)`.
    fn unpacked(&self, statement: Node<'f>) -> Vec<Node<'f>> {
        let group = statement.field("left").filter(|left| left.is_any(&["pattern_list", "tuple_pattern"]));
        let is_holder = |it: &Node| it.is_stored() && self.holder.is_some() && it.last_name() == self.holder.as_deref();
        group.into_iter().flat_map(Node::walk).filter(is_holder).collect()
    }

    /// If an expression is a parameter, the arguments that the calls of its function give for it.
    fn passed_as(&self, node: Node<'f>, depth: usize) -> Vec<Node<'f>> {
        let arguments = || {
            let (name, function) = (node.variable().filter(|_| depth < MOST_CALLERS)?, node.function()?);
            let position =
                function.parameters().filter(|it| !["self", "cls"].contains(it)).position(|it| it == name)?;
            let called = called_name(function);
            let argument = |call: Node<'f>| {
                let by_name = call.fields("arguments").find(|it| it.is("keyword_argument") && it.label() == name);
                by_name.map_or_else(|| call.arguments().nth(position), |keyword| keyword.field("value"))
            };
            Some(self.trees.nodes().filter(|it| it.is("call") && it.is_named(&[called])).filter_map(argument).collect())
        };
        arguments().unwrap_or_default()
    }

    /// Applies a method to the tensors that are kept of an expression, each as far in as it can be found.
    fn within(&self, node: Node<'f>, how: &Application<'_, 'f>, depth: usize) -> Vec<Edit> {
        let Application { method, values, target } = *how;
        let seen = values.of(node);
        let is_helped = seen.iter().any(|value| method.helps(value, target));
        let inner = || -> Vec<_> { parts(node).into_iter().flat_map(|part| self.within(part, how, depth)).collect() };
        let whole = method.applied(node, seen).filter(|_| is_helped).map(|text| Edit::replace(node, text));
        let is_target = |part: Node| target.is_some_and(|target| target.text() == part.text());
        match whole {
            // What is carried over has no history once all that is added to it has none.
            _ if is_target(node) => Vec::new(),
            Some(whole) if node.is("binary_operator") && method.cuts_history() => {
                let inner = inner();
                if inner.len() == 1 || node.walk().any(is_target) { inner } else { vec![whole] }
            }
            // The arguments of a named tuple are its entries.
            Some(whole)
                if node.is("call") && node.is_fresh() && seen.iter().all(|value| value.form == Form::Nested) =>
            {
                Some(inner()).filter(|inner| !inner.is_empty()).unwrap_or(vec![whole])
            }
            Some(whole) => vec![whole],
            None if is_helped && node.is("identifier") => {
                let arguments = self.passed_as(node, depth).into_iter();
                let at_callers: Vec<_> = arguments.flat_map(|it| self.within(it, how, depth + 1)).collect();
                let tested = || vec![Edit::replace(node, format!("({})", method.if_tensor(node.text())))];
                if at_callers.is_empty() { tested() } else { at_callers }
            }
            // What went into a tensor that needs no change is not kept.
            None if !seen.is_empty() && seen.iter().all(|value| value.form != Form::Other) && !is_helped => Vec::new(),
            None => inner(),
        }
    }

    /// The edits for all that one statement keeps.
    fn edits(&self, statement: Node<'f>, method: Method, values: &Values) -> Vec<Edit> {
        let again = |target: Node| {
            let seen = Some(values.of(target)).filter(|seen| seen.iter().any(|value| method.helps(value, None)))?;
            Edit::line_after(statement, &format!("{} = {}", target.text(), method.applied(target, seen)?))
        };
        let unpacked = self.unpacked(statement);
        if !unpacked.is_empty() {
            return unpacked.into_iter().filter_map(again).collect();
        }
        let how = Application { method, values, target: target(statement) };
        // The result of a call that stands alone is thrown away, so only its arguments can be kept.
        let kept = value(statement).map(|it| if statement.is("expression_statement") { parts(it) } else { vec![it] });
        kept.into_iter().flatten().flat_map(|node| self.within(node, &how, 0)).collect()
    }

    fn candidate(&self, statements: &[Node<'f>], method: Method, values: &Values) -> Candidate {
        let edits = statements.iter().flat_map(|&statement| self.edits(statement, method, values));
        Candidate {
            is_like_a_toggle: method == Method::Detach,
            must_cure: method == Method::NewLeaf,
            ..Candidate::new(method.call(), edits)
        }
    }

    /// A method on what is stored: by all the leak's lines at once, then by each line, then by every line.
    pub fn stores(&self, method: Method, values: &Values) -> Vec<Candidate> {
        let all = [&self.storing[..], &self.feeding].concat();
        let groups = [&self.storing[..]].into_iter().chain(all.chunks(1)).chain([&all[..]]);
        groups.map(|statements| self.candidate(statements, method, values)).collect()
    }

    /// A method on the results of the leak's other lines, and on the arguments of their calls.
    pub fn others(&self, method: Method, values: &Values) -> Vec<Candidate> {
        let on_arguments = |&statement: &Node<'f>| {
            let how = Application { method, values, target: None };
            let arguments = value(statement).filter(|it| it.is("call")).map(parts).unwrap_or_default();
            Candidate::new(method.call(), arguments.into_iter().flat_map(|it| self.within(it, &how, 0)))
        };
        let results = self.making.chunks(1).map(|statement| self.candidate(statement, method, values));
        results.chain(self.storing.iter().chain(&self.making).map(on_arguments)).collect()
    }
}

/// A method that is being applied within one statement.
#[derive(Clone, Copy)]
struct Application<'a, 'f> {
    method: Method,
    values: &'a Values,
    target: Option<Node<'f>>,
}
