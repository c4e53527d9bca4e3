//! Finds the tensors that a leak kept before the session began. The probe's `engine/backlog.rs` says what for.

use leaktop_cpython::{Heap, Object, Shape};

use super::holders::{Leak, Search};
use super::path::{Step, attribute};
use super::program::Program;

pub fn find<'h>(program: &Program<'h>, leaks: &[Leak]) -> Vec<Object<'h>> {
    let search = Search::run(program, leaks);
    let routes = (0..leaks.len()).filter_map(|leak| search.route(leak));
    routes.flat_map(|route| alike(program.heap, route.holder().object, &route.beyond)).collect()
}

fn entries<'h>(heap: &Heap<'h>, container: Object<'h>) -> Vec<Object<'h>> {
    let mut entries = Vec::new();
    heap.each_entry(container, |_, entry| entries.push(entry));
    entries
}

/// Takes the way to one of the leak's tensors from every entry of the holder.
fn alike<'h>(heap: &Heap<'h>, holder: Object<'h>, way: &[Step<'h>]) -> Vec<Object<'h>> {
    let mut values = entries(heap, holder);
    for (above, step) in way.iter().zip(way.iter().skip(1)) {
        let key = above.object.items().find(|&(_, value)| value == step.object).map(|(key, _)| key);
        let text = step.text.as_deref().unwrap_or_default();
        let below = |value: Object<'h>| match heap.shape(above.object) {
            _ if step.is_attribute() => Vec::from_iter(attribute(heap, value, &text[1..])),
            // A list within an entry, as one for each epoch, may be of any length.
            Shape::List => entries(heap, value),
            Shape::Dict => {
                let is_it =
                    |own: Object| key.is_some_and(|key| own == key || key.text().is_some_and(|key| own.is_text(&key)));
                value.items().filter(|&(own, _)| is_it(own)).map(|(_, value)| value).collect()
            }
            _ => Vec::from_iter(text.trim_matches(['[', ']']).parse().ok().and_then(|index| value.element(index))),
        };
        values = values.into_iter().flat_map(below).collect();
    }
    let operator = |tensor| heap.tensor_contents(tensor, true).filter(|it| it.has_history).map(|it| it.operator_hash);
    let wanted = way.last().and_then(|step| operator(step.object));
    values.retain(|&tensor| wanted.is_some() && operator(tensor) == wanted);
    values
}
