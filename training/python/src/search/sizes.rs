//! Estimates the heap that a container's newest entries take.

use std::collections::VecDeque;

use leaktop_cpython::{Heap, Object, Shape};
use leaktop_diagnosis::Contents;
use rustc_hash::FxHashSet;

const MOST_ENTRIES: usize = 16;
/// Of the objects behind one entry, and behind all that are looked at.
const MOST_OBJECTS: usize = 1500;
const MOST_IN_ALL: usize = 4000;
/// A longer string or array is more than a logged value.
const SHORT_BYTES: usize = 256;
const FLOAT_BYTES: usize = 24;
const CACHED_INTEGERS: std::ops::RangeInclusive<i64> = -5..=256;
/// Instances of these belong to the whole program.
const SHARED: [&str; 5] = ["code", "builtin_function_or_method", "NoneType", "bool", "torch.dtype"];
/// These hold no memory beyond what they report.
const VALUES: [&str; 12] = [
    "int",
    "float",
    "complex",
    "str",
    "bytes",
    "bytearray",
    "range",
    "datetime.date",
    "datetime.timedelta",
    "torch.device",
    "numpy.ndarray",
    "numpy.generic",
];

/// The native classes of these modules keep all that they have as Python objects.
const PLAIN_MODULES: [&str; 7] = ["_asyncio", "collections", "functools", "itertools", "types", "typing", "weakref"];

fn is_shared<'h>(heap: &Heap<'h>, object: Object<'h>) -> bool {
    matches!(heap.shape(object), Shape::Class | Shape::Module)
        || SHARED.contains(&object.class().full_name())
        || object.integer().is_some_and(|value| CACHED_INTEGERS.contains(&value))
}

fn is_value(object: Object) -> bool {
    object.class().bases().any(|base| VALUES.contains(&base.full_name()))
}

/// Whether an object may have any amount of memory that cannot be measured from outside.
pub fn is_opaque<'h>(heap: &Heap<'h>, object: Object<'h>) -> bool {
    // Only a native class has its module in its name. The collector sees an extension's references, but not its buffers.
    let is_extensions =
        |class: Object| class.full_name().split_once('.').is_some_and(|(module, _)| !PLAIN_MODULES.contains(&module));
    let hides_memory = match heap.shape(object) {
        Shape::Leaf => true,
        Shape::Other => object.class().bases().any(is_extensions),
        _ => false,
    };
    hides_memory && !is_value(object) && !is_shared(heap, object)
}

/// The bytes of the last `added` entries, and what they are. `closed` are the globals of modules.
pub fn of_newest<'h>(
    heap: &'h Heap<'h>,
    container: Object<'h>,
    added: usize,
    closed: &FxHashSet<Object<'h>>,
) -> (u64, Contents) {
    let mut newest = VecDeque::new();
    heap.each_entry(container, |key, value| {
        if key.is_none() && value.is_none() {
            return;
        }
        newest.drain(..newest.len().saturating_sub(added.min(MOST_ENTRIES)));
        newest.push_back((key, value));
    });
    let mut scale = Scale { heap, closed, seen: FxHashSet::default(), contents: Contents::Numbers };
    // What an older entry refers to as well, such as the model, is shared.
    if let Some(older) = (newest.len() > added.min(MOST_ENTRIES)).then(|| newest.pop_front()).flatten() {
        scale.weigh(older);
        scale.contents = Contents::Numbers;
    }
    let mut sizes = Vec::new();
    for entry in newest {
        if sizes.is_empty() || scale.seen.len() < MOST_IN_ALL {
            sizes.push(scale.weigh(entry));
        }
    }
    let each = sizes.iter().sum::<usize>() as f64 / sizes.len().max(1) as f64;
    let slot = heap.own_size(container) as f64 / heap.length(container).max(1) as f64;
    (((each + slot) * added as f64) as u64, scale.contents)
}

struct Scale<'a, 'h> {
    heap: &'h Heap<'h>,
    closed: &'a FxHashSet<Object<'h>>,
    seen: FxHashSet<Object<'h>>,
    contents: Contents,
}

impl<'h> Scale<'_, 'h> {
    /// The bytes of an entry, and of all behind it that has not been weighed before.
    fn weigh(&mut self, (key, value): (Option<Object<'h>>, Object<'h>)) -> usize {
        let heap = self.heap;
        let (mut pending, mut total, mut count) = (VecDeque::from_iter(key.into_iter().chain([value])), 0, 0);
        while let Some(object) = (count < MOST_OBJECTS).then(|| pending.pop_front()).flatten() {
            if self.closed.contains(&object) || is_shared(heap, object) || !self.seen.insert(object) {
                continue;
            }
            let size = heap.own_size(object);
            (total, count) = (total + size, count + 1);
            self.classify(object, size);
            let most = pending.len() + 4 * MOST_OBJECTS;
            heap.each_referent(object, |referent| pending.extend(Some(referent).filter(|_| pending.len() < most)));
        }
        if !pending.is_empty() {
            // The rest is no smaller than its numbers would be.
            self.contents = Contents::Opaque;
        }
        total + pending.len() * FLOAT_BYTES
    }

    fn classify(&mut self, object: Object<'h>, size: usize) {
        let shape = self.heap.shape(object);
        let is_code = matches!(shape, Shape::Function | Shape::Frame | Shape::Generator | Shape::Tensor)
            || object.method().is_some();
        if is_opaque(self.heap, object) {
            self.contents = Contents::Opaque;
        } else if self.contents == Contents::Numbers && (is_code || (size > SHORT_BYTES && is_value(object))) {
            self.contents = Contents::Objects;
        }
    }
}
