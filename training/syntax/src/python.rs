//! What Python's syntax makes of a node.

use crate::tree::Node;

/// The methods that add their last argument to a container, and all those that add something.
pub const ADDS_ONE: [&str; 7] = ["append", "appendleft", "add", "insert", "put", "put_nowait", "setdefault"];
pub const ADDS: [&str; 10] =
    ["append", "appendleft", "add", "insert", "put", "put_nowait", "setdefault", "extend", "extendleft", "update"];
const COMPREHENSIONS: [&str; 4] =
    ["list_comprehension", "dictionary_comprehension", "set_comprehension", "generator_expression"];
/// These group the targets of an assignment or of a `del`.
const TARGET_GROUPS: [&str; 7] =
    ["pattern_list", "tuple_pattern", "list_pattern", "list_splat_pattern", "expression_list", "tuple", "list"];

impl<'f> Node<'f> {
    pub fn is_any(self, kinds: &[&str]) -> bool {
        kinds.contains(&self.kind())
    }

    pub fn is_assignment(self) -> bool {
        self.is_any(&["assignment", "augmented_assignment"])
    }

    pub fn is_statement(self) -> bool {
        let is_outermost = || !self.parent().is_some_and(Self::is_assignment);
        self.kind().ends_with("_statement")
            || self.is_any(&["elif_clause", "function_definition", "class_definition"])
            || (self.is_assignment() && is_outermost())
    }

    pub fn is_function(self) -> bool {
        self.is_any(&["function_definition", "lambda"])
    }

    pub fn is_loop(self) -> bool {
        self.is_any(&["for_statement", "while_statement"]) || self.is_any(&COMPREHENSIONS)
    }

    pub fn is_tuple(self) -> bool {
        self.is_any(&["tuple", "expression_list"])
    }

    pub fn is_constant(self) -> bool {
        self.is_any(&["integer", "float", "true", "false", "none", "ellipsis"]) || self.string().is_some()
    }

    /// The text within the quotes of a string that is no f-string.
    pub fn string(self) -> Option<&'f str> {
        let is_plain = self.is("string") && !self.children().any(|part| part.is("interpolation"));
        is_plain.then(|| self.children().find(|part| part.is("string_content")).map_or("", Self::text))
    }

    pub fn integer(self) -> Option<i64> {
        self.is("integer").then(|| self.text().replace('_', "").parse().ok())?
    }

    /// The `n` of `-n`.
    pub fn negated(self) -> Option<Self> {
        (self.is("unary_operator") && self.label() == "-").then(|| self.field("argument"))?
    }

    /// The operands, if it is this binary operator.
    pub fn operands(self, operator: &str) -> Option<(Self, Self)> {
        (self.is("binary_operator") && self.label() == operator).then(|| self.field("left").zip(self.field("right")))?
    }

    /// The name of a plain variable.
    pub fn variable(self) -> Option<&'f str> {
        self.is("identifier").then(|| self.text())
    }

    /// `c` for `c`, `a.b.c` and `a.c()`.
    pub fn last_name(self) -> Option<&'f str> {
        let node = if self.is("call") { self.field("function")? } else { self };
        if node.is("attribute") { Some(node.label()) } else { node.variable() }
    }

    pub fn is_named(self, names: &[&str]) -> bool {
        self.last_name().is_some_and(|name| names.contains(&name))
    }

    pub fn mentions(self, name: &str) -> bool {
        self.walk().any(|node| node.last_name() == Some(name))
    }

    /// Of a call, its positional arguments.
    pub fn arguments(self) -> impl Iterator<Item = Self> {
        self.fields("arguments").filter(|argument| !argument.is_any(&["keyword_argument", "dictionary_splat"]))
    }

    /// Of a function, the names of its parameters.
    pub fn parameters(self) -> impl Iterator<Item = &'f str> {
        let parameters = self.field("parameters").into_iter().flat_map(Self::children);
        parameters.map(|it| it.walk().find(|node| node.is("declared")).map_or(it.label(), Self::text))
    }

    /// Of a method's call, the last name of the object that it is called on.
    pub fn receiver(self) -> Option<&'f str> {
        let object = self.field("function").filter(|function| function.is("attribute"))?.field("object")?;
        Some(object.last_name().unwrap_or_default())
    }

    /// Of a subscript, its key, unless it has several.
    pub fn key(self) -> Option<Self> {
        self.field("subscript").filter(|_| self.fields("subscript").count() == 1)
    }

    /// The outermost group of targets that it is in, or itself.
    fn as_target(self) -> Self {
        self.ancestors().take_while(|group| group.is_any(&TARGET_GROUPS)).last().unwrap_or(self)
    }

    /// Whether it is assigned to.
    pub fn is_stored(self) -> bool {
        let target = self.as_target();
        self.is_any(&["identifier", "attribute", "subscript"])
            && target.parent().is_some_and(|parent| match parent.kind() {
                "assignment" | "augmented_assignment" | "for_statement" | "for_in_clause" => target.role() == "left",
                "named_expression" => target.role() == "name",
                kind => kind == "as_pattern_target",
            })
    }

    pub fn is_deleted(self) -> bool {
        self.as_target().parent().is_some_and(|parent| parent.is("delete_statement"))
    }

    /// What its statement assigns, if it is among the targets.
    pub fn assigned(self) -> Option<Self> {
        let statement = Some(self.statement()).filter(|statement| statement.is_assignment() && self.is_stored())?;
        let values = std::iter::successors(statement.field("right"), |value| {
            value.is_assignment().then(|| value.field("right"))?
        });
        values.last()
    }

    /// The call of one of its methods.
    pub fn method_call(self) -> Option<Self> {
        self.parent().filter(|method| method.is("attribute") && method.role() == "function")?.parent()
    }

    pub fn statement(self) -> Self {
        std::iter::once(self).chain(self.ancestors()).find(|node| node.is_statement()).unwrap_or(self)
    }

    /// The function that it is in.
    pub fn function(self) -> Option<Self> {
        self.ancestors().find(|node| node.is_function())
    }

    /// Its ancestors below that function.
    pub fn within_function(self) -> impl Iterator<Item = Self> {
        self.ancestors().take_while(|node| !node.is_function())
    }

    pub fn is_in_loop(self) -> bool {
        self.within_function().any(Self::is_loop)
    }

    /// Whether its statement has the comment that marks growth as intended.
    pub fn is_marked(self) -> bool {
        let comments = self.statement().whole_lines().lines().filter_map(|line| line.split_once('#'));
        comments
            .flat_map(|(_, comment)| comment.split("leaktop:").skip(1))
            .any(|rest| rest.trim_start().starts_with("ignore"))
    }

    /// Whether it surely makes a new object, and is no other name for an old one.
    pub fn is_fresh(self) -> bool {
        const MAKERS: [&str; 8] = ["list", "dict", "set", "deque", "defaultdict", "zeros", "tensor", "empty"];
        match self.kind() {
            _ if self.is_tuple() => self.children().all(Self::is_fresh),
            "call" => {
                self.is_named(&MAKERS) || self.last_name().is_some_and(|name| name.starts_with(char::is_uppercase))
            }
            "list" | "dictionary" | "set" | "list_comprehension" | "dictionary_comprehension" => true,
            _ => self.is_constant(),
        }
    }
}
