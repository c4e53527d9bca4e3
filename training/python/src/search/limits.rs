//! Finds what may keep a holder from growing for ever: a limit of the live object, or a sign in the source.

use std::collections::BTreeSet;

use leaktop_cpython::{Object, Shape};
use leaktop_diagnosis::{Limit, LimitBasis, Upkeep};

use super::options;
use super::path::attribute;
use super::program::{Program, derives_from};
use super::route::Route;
use super::spelling::variable_of;
use crate::source::scopes::Reachability;
use crate::source::upkeep::{self, Use};
use crate::source::uses::{self, Spelling};
use crate::source::{Node, Source};

/// What is known of how far a holder can grow, and of what the program does with its contents.
pub struct Bounds {
    pub limit: Option<Limit>,
    pub upkeep: Option<Upkeep>,
    pub is_read: bool,
    pub is_read_again: bool,
}

/// `mentions` are those of the holder's names in the user's source, whatever variable they mean there.
pub fn of<'h>(
    program: &Program<'h>,
    route: &Route<'h>,
    spelling: &Spelling,
    mentions: &[Node],
    is_container: bool,
) -> Bounds {
    let (source, root, holder) = (&program.source, variable_of(&route.to_holder), route.holder().object);
    let is_callback = |class: &str, method: &str| inherits(program, class, method);
    let plain = Reachability { source, is_callback: &is_callback, options: &|_| None };
    let reachability = Reachability { options: &|node| options::value_of(program, route, &plain, node), ..plain };
    let variables: Vec<_> = program.names_of(holder).chain([root.clone()]).collect();
    let is_meant = |mention: &Node| {
        let name =
            mention.walk().find(|part| part.is_any(&["identifier", "attribute"])).filter(|it| it.is("identifier"));
        // The variable of a closure belongs to no call, so its scope is not known.
        let is_known = |name: &Node| variables.iter().any(|it| it.name == name.text());
        name.filter(is_known).is_none_or(|name| variables.iter().any(|it| it.is_meant_by(name)))
    };
    let mentions: Vec<_> = mentions.iter().copied().filter(|it| is_meant(it) && reachability.may_run(*it)).collect();
    let mut found = with_aliases(&mentions, spelling, source);
    found.retain(|it| reachability.may_repeat(it.node));

    let library = library_source(program, route, spelling);
    let in_library = with_aliases(&uses::find(&library, spelling, &[]), spelling, &library);
    let is_live = |it: &&Use| {
        let Some(function) = it.node.function().filter(|function| function.label() != "__init__") else { return false };
        let calls =
            |source: &Source, test: &dyn Fn(Node) -> bool| source.calls(&[function.label()]).into_iter().any(test);
        in_library.iter().any(|other| other.adds() && other.node.function() == Some(function))
            || calls(source, &|call| reachability.may_repeat(call))
            || calls(&library, &|call| {
                call.receiver() == Some("self") && call.function().is_some_and(|it| it.label() != "__init__")
            })
    };
    found.extend(in_library.iter().filter(is_live));

    // A library may empty its object's lists by their names, as strings, which no reading of its source can follow.
    let resets =
        if spelling.is_users { Vec::new() } else { uses::calls_on_owner(spelling, &["reset", "clear"], source) };
    let is_renewed = || {
        resets.iter().any(|&call| reachability.may_repeat(call))
            || (root.is_users && upkeep::is_renewed(&root, &reachability))
    };
    let is_in_call = root.call.is_some() && !root.is_users && !spelling.is_users;
    let upkeep = upkeep::sign(&found, is_container)
        .or_else(|| is_renewed().then_some(Upkeep::Emptied))
        .or(is_in_call.then_some(Upkeep::LibraryCall));
    let limit = is_container.then(|| of_object(program, route).or_else(|| in_source(program, route, &found))).flatten();
    let is_read = !spelling.is_users || uses::is_needed_whole(&mentions, spelling);
    let is_read_again = mentions.iter().any(|&it| uses::is_read(it) && reachability.may_repeat(it.statement()));
    Bounds { limit, upkeep, is_read, is_read_again }
}

fn with_aliases<'s>(mentions: &[Node<'s>], spelling: &Spelling, source: &'s Source) -> Vec<Use<'s>> {
    let direct = mentions
        .iter()
        .map(|&node| Use::new(node, if node.mentions(&spelling.name) { spelling.keys.len() } else { 0 }));
    direct.flat_map(|it| it.aliases(source).into_iter().chain([it])).collect()
}

/// Whether the user's class with this name has that method from a library's class too.
fn inherits(program: &Program, class: &str, method: &str) -> bool {
    let classes = program.users_variables().map(|(_, value)| if value.is_class() { value } else { value.class() });
    let mut bases = classes.filter(|it| it.name() == class).flat_map(Object::bases);
    bases.any(|base| !program.is_users_class(base) && program.heap.attribute(base, method).is_some())
}

/// The object whose attribute the holder is, or is an entry of.
fn owner_of<'h>(route: &Route<'h>) -> Option<Object<'h>> {
    let attribute = route.to_holder.iter().rposition(|step| step.is_attribute())?;
    Some(route.to_holder[attribute.checked_sub(1)?].object)
}

/// The libraries' files that define the holder's owner, or the module that has the holder.
fn library_source<'h>(program: &Program<'h>, route: &Route<'h>, spelling: &Spelling) -> Source {
    let heap = program.heap;
    // A package may rewrite its classes' `__module__`, so the files are those of their methods.
    let classes = owner_of(route).into_iter().flat_map(|owner| owner.class().bases());
    let members = classes.filter_map(|class| heap.attributes(class)).flat_map(Object::items);
    let of_methods = members.filter_map(|(_, member)| Some(heap.function(member)?.code.file()));
    let module = spelling.place.strip_prefix("in module ").and_then(|module| heap.namespace(module));
    let files = of_methods.chain(module.and_then(|globals| globals.item("__file__")?.text()));
    let files: BTreeSet<_> = files.filter(|file| !program.owners.is_users(file)).collect();
    Source::new(files.into_iter().map(|file| (file, None)), Vec::new())
}

/// Whether an entry only keeps a place free, as those of `[None] * n` and `[0] * n` do.
fn is_vacant(entry: Object) -> bool {
    entry.is_none() || entry.integer() == Some(0)
}

/// The limit that the live objects have.
fn of_object<'h>(program: &Program<'h>, route: &Route<'h>) -> Option<Limit> {
    let (heap, holder) = (program.heap, route.holder().object);
    let (length, owner) = (heap.length(holder) as u64, owner_of(route));
    let of_queue = || {
        let queue = owner
            .filter(|&it| ["queue", "asyncio.queues"].iter().any(|&module| derives_from(heap, it, module, "Queue")))?;
        heap.attribute(queue, "maxsize").or(heap.attribute(queue, "_maxsize"))?.integer()
    };
    // L-BFGS keeps so many of its latest steps.
    let of_optimizer = || {
        let optimizer = owner.filter(|&it| derives_from(heap, it, "torch.optim.optimizer", "Optimizer"))?;
        heap.attribute(optimizer, "defaults")?.item("history_size")?.integer()
    };
    let enforced = heap.deque_limit(holder).map(|limit| limit as i64).or_else(of_queue).or_else(of_optimizer);
    if let Some(entries) = enforced.filter(|&limit| limit > 0) {
        return Some(Limit { entries: entries as u64, used: length, basis: LimitBasis::Object });
    }
    let mut vacant = 0;
    if matches!(heap.shape(holder), Shape::List | Shape::Dict) {
        heap.each_entry(holder, |_, entry| vacant += u64::from(is_vacant(entry)));
    }
    (vacant > 0).then_some(Limit { entries: length, used: length - vacant, basis: LimitBasis::Slots })
}

/// The highest limit that the source gives. If the value of any is not known, neither is the highest.
fn in_source<'h>(program: &Program<'h>, route: &Route<'h>, uses: &[Use]) -> Option<Limit> {
    let (heap, (expressions, basis)) = (program.heap, upkeep::limits(uses));
    // A limit is a number, a variable, or an attribute of the holder's owner or of a variable.
    let value_of = |limit: Node| match limit.kind() {
        "identifier" => {
            program.users_variables().find_map(|(known, it)| it.integer().filter(|_| known.is_text(limit.text())))
        }
        "attribute" => {
            let mut owners = owner_of(route).into_iter().chain(program.users_variables().map(|(_, value)| value));
            owners.find_map(|owner| attribute(heap, owner, limit.label())?.integer())
        }
        _ => limit.integer(),
    };
    let values: Vec<_> = expressions.into_iter().map(value_of).collect::<Option<_>>()?;
    let entries = values.into_iter().max().filter(|&limit| limit > 1)? as u64;
    Some(Limit { entries, used: heap.length(route.holder().object) as u64, basis })
}

/// Whether the user's source runs the collector again and again.
pub fn collects_by_hand(source: &Source) -> bool {
    let reachability = Reachability { source, is_callback: &|_, _| true, options: &|_| None };
    source.calls(&["collect"]).into_iter().any(|call| call.receiver() == Some("gc") && reachability.may_repeat(call))
}
