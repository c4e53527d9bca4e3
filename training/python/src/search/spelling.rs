//! Spells the path to a holder as the user would.

use leaktop_cpython::{Object, Shape};

use super::path::Step;
use super::program::Program;
use crate::source::scopes::Variable;
use crate::source::uses::Spelling;

fn class_of(object: Object<'_>) -> Object<'_> {
    if object.is_class() { object } else { object.class() }
}

/// The variable at the start of a path. For an object that native code holds, that is a description.
pub fn variable_of(path: &[Step]) -> Variable {
    path[0].variable.clone().unwrap_or_else(|| Variable {
        name: format!("a {}", path[0].object.class().name()),
        place: "that only native code or a running expression holds".to_owned(),
        ..Variable::default()
    })
}

/// Where a path first enters a private attribute of a library's object.
fn first_private<'h>(program: &Program<'h>, path: &[Step<'h>]) -> Option<usize> {
    (1..path.len()).find(|&at| {
        let is_librarys = || !program.is_users_class(path[at - 1].object.class());
        path[at].text.as_ref().is_some_and(|text| text.starts_with("._")) && is_librarys()
    })
}

/// A DataFrame keeps its cells in arrays deep within its private attributes, so such a path ends at the table.
fn up_to_table<'a, 'h>(program: &Program<'h>, path: &'a [Step<'h>]) -> &'a [Step<'h>] {
    let Some(array) = path.iter().position(|step| program.heap.shape(step.object) == Shape::Array) else { return path };
    &path[..first_private(program, &path[..=array]).unwrap_or(array + 1)]
}

pub fn spell<'h>(program: &Program<'h>, path: &[Step<'h>]) -> Spelling {
    let (root, path) = (variable_of(path), up_to_table(program, path));
    let path = &path[..=path.iter().rposition(|step| step.text.is_some()).unwrap_or(0)];
    let texts = |from: usize| path[from..].iter().map(|step| step.text.clone().unwrap_or_default());
    let Some(last) = path.iter().rposition(Step::is_attribute) else {
        let Variable { name, place, is_users, .. } = root;
        let keys: Vec<_> = texts(1).collect();
        return Spelling { path: format!("{name}{}", keys.concat()), place, name, keys, owners: Vec::new(), is_users };
    };
    let owner = path[last - 1].object;
    let name = texts(last).next().unwrap_or_default().trim_start_matches('.').to_owned();
    let keys: Vec<_> = texts(last + 1).collect();
    if let Some(function) = program.heap.function(owner) {
        let (place, is_users) =
            (format!("in {}()", function.code.name()), program.owners.is_users(&function.code.file()));
        return Spelling { path: format!("{name}{}", keys.concat()), place, name, keys, owners: Vec::new(), is_users };
    }

    // A path starts anew after a reference that has no spelling, and at the user's own object within a library's.
    let start = path[..last].iter().rposition(|step| step.text.is_none()).unwrap_or(0);
    let in_library = if root.is_users { first_private(program, path).unwrap_or(last) } else { 0 };
    let is_own = |&at: &usize| at >= in_library && program.is_users_class(class_of(path[at].object));
    let start = (start..last).find(is_own).unwrap_or(start);
    // A class's attribute is the same by whatever way it was reached.
    let start = if owner.is_class() { last - 1 } else { start };
    let first = path[start].object;
    // What a library's function calls the user's object means nothing to the user.
    let is_lent = !root.is_users && root.call.is_some() && program.is_users_class(first.class());
    let (head, place) = if first.is_class() {
        (first.name(), String::new())
    } else if start > 0 || is_lent || root.name == "self" || path[0].variable.is_none() {
        ("self", format!("({})", first.class().name()))
    } else {
        let place = if root.is_users && root.call.is_some() { "" } else { &root.place };
        (root.name.as_str(), format!("({}) {place}", class_of(owner).name()).trim().to_owned())
    };
    Spelling {
        path: format!("{head}{}", texts(start + 1).collect::<String>()),
        place,
        name,
        keys,
        owners: class_of(owner).bases().map(|base| base.name().to_owned()).collect(),
        is_users: program.is_users_class(class_of(owner))
            || (root.is_users && owner.class().full_name() == "types.SimpleNamespace"),
    }
}
