//! Reads the live values of a program's options: the variables and attributes that are set once, before training.

use leaktop_cpython::Object;

use super::path::attribute;
use super::program::Program;
use super::route::Route;
use crate::source::Node;
use crate::source::options::Value;
use crate::source::scopes::Reachability;

/// The value of a name in the user's source, unless the program could change it while it trains.
pub fn value_of<'h>(program: &Program<'h>, route: &Route<'h>, plain: &Reachability, node: Node) -> Option<Value> {
    if node.text() == "sys.argv" {
        let words = program.heap.namespace("sys")?.item("argv")?.elements().map(Object::text);
        return words.collect::<Option<_>>().map(Value::Words);
    }
    let name = node.last_name()?;
    let stores = program.source.nodes(&[name]).into_iter().filter(|it| it.is_stored() && it.last_name() == Some(name));
    let stores: Vec<_> = stores.collect();
    // What the user's source never sets is a parameter or a library's state, unless an argument parser has set it.
    let is_set = match node.field("object") {
        Some(owner) => !stores.is_empty() || object_of(program, route, owner)?.class().name().ends_with("Namespace"),
        None => !stores.is_empty() && node.function().is_none_or(|function| function.parameters().all(|it| it != name)),
    };
    let object =
        object_of(program, route, node).filter(|_| is_set && !stores.iter().any(|&it| plain.may_repeat(it)))?;
    let number = || object.integer().map(Value::Number);
    object.is_none().then_some(Value::None).or_else(number).or_else(|| object.text().map(Value::Text))
}

/// The object that a variable or a chain of attributes stands for, if there is no doubt about it.
fn object_of<'h>(program: &Program<'h>, route: &Route<'h>, node: Node) -> Option<Object<'h>> {
    match node.kind() {
        "attribute" => attribute(program.heap, object_of(program, route, node.field("object")?)?, node.label()),
        "identifier" if node.text() == "self" => {
            let class = node.ancestors().find(|it| it.is("class_definition"))?.label();
            route
                .to_holder
                .iter()
                .map(|step| step.object)
                .find(|it| it.class().bases().any(|base| base.name() == class))
        }
        "identifier" => {
            let mut values = program.users_variables().filter(|(name, _)| name.is_text(node.text())).map(|it| it.1);
            values.next().filter(|&first| values.all(|other| other == first))
        }
        _ => None,
    }
}
