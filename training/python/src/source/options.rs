//! Tells the code that an option has switched off, as `if not args.keep_outputs:` may.

use leaktop_syntax::Node;

/// The value of a literal or of an option.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    None,
    /// A `bool` too.
    Number(i64),
    Text(String),
    /// The words of a command line.
    Words(Vec<String>),
}

/// Gives the value of a variable or an attribute, if it cannot change while training runs.
pub type Lookup<'a> = &'a dyn Fn(Node) -> Option<Value>;

/// Whether a node is in a branch that its condition rules out.
pub fn is_switched_off(node: Node, lookup: Lookup) -> bool {
    std::iter::once(node).chain(node.ancestors()).any(|part| {
        let condition = || truth(part.parent()?.field("condition")?, lookup);
        match part.role() {
            "consequence" | "body" => condition() == Some(false),
            "alternative" => part.parent().is_some_and(|it| it.is("if_statement")) && condition() == Some(true),
            _ => false,
        }
    })
}

fn truth(test: Node, lookup: Lookup) -> Option<bool> {
    let operands = || test.children().next().zip(test.children().last());
    match (test.kind(), test.label()) {
        ("not_operator", _) => truth(test.field("argument")?, lookup).map(|is_true| !is_true),
        ("boolean_operator", operator) => {
            // One operand decides an `or` by being true, and an `and` by being false.
            let (decisive, both) = (operator == "or", <[Node; 2]>::from(operands()?).map(|it| truth(it, lookup)));
            if both.contains(&Some(decisive)) { Some(decisive) } else { both[0].and(both[1]) }
        }
        ("comparison_operator", operator) if test.children().count() == 2 => {
            let (left, right) = operands()?;
            match (operator, value(left, lookup)?, value(right, lookup)?) {
                ("==" | "is", left, right) => Some(left == right),
                ("!=" | "is not", left, right) => Some(left != right),
                ("in" | "not in", Value::Text(word), Value::Words(words)) => {
                    Some(words.contains(&word) == (operator == "in"))
                }
                _ => None,
            }
        }
        _ => Some(match value(test, lookup)? {
            Value::None => false,
            Value::Number(number) => number != 0,
            Value::Text(text) => !text.is_empty(),
            Value::Words(words) => !words.is_empty(),
        }),
    }
}

fn value(node: Node, lookup: Lookup) -> Option<Value> {
    match node.kind() {
        "none" => Some(Value::None),
        "true" | "false" => Some(Value::Number(node.is("true").into())),
        "integer" => node.integer().map(Value::Number),
        "string" => node.string().map(|text| Value::Text(text.to_owned())),
        "identifier" | "attribute" => lookup(node),
        "subscript" => {
            let (Value::Words(words), key) = (value(node.field("value")?, lookup)?, node.key()?) else { return None };
            let from = key.field("lower").filter(|_| key.is("slice") && key.children().count() == 1);
            match from {
                Some(from) => Some(Value::Words(words.into_iter().skip(from.integer()? as usize).collect())),
                None => words.get(key.integer()? as usize).cloned().map(Value::Text),
            }
        }
        _ => None,
    }
}
