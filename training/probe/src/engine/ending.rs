//! Tells a death by memory from other endings.

use leaktop_diagnosis::post_mortem::{self, Exhaustion};
use leaktop_protocol::event::{End, Ending, Sample};
use leaktop_protocol::finding::Diagnosis;

use crate::observer::Observer;
use crate::shim;

/// libtorch's errors have no type that crosses into Rust, so they are known by their messages.
const DEVICE_IS_FULL: &str = "out of memory";
const HOST_IS_FULL: &str = "can't allocate memory";
const ROOT_HAS_NO_GRAPH: &str = "does not have a grad_fn";

fn failed_with(end: &End, message: &str) -> bool {
    end.ended == Ending::Failed && end.reason.as_ref().is_some_and(|reason| reason.contains(message))
}

/// Whether the program died because it called backward on a tensor with no history.
pub fn is_refused_backward(end: &End) -> bool {
    failed_with(end, ROOT_HAS_NO_GRAPH)
}

/// Only the error that ended the program counts. One that it caught and survived is no ending.
pub fn explain(end: End, observer: &Observer, last: Option<&Sample>, diagnosis: &Diagnosis) -> End {
    if failed_with(&end, HOST_IS_FULL) {
        return End { ended: Ending::OutOfMemory, ..end };
    }
    if end.ended != Ending::OutOfMemory && !failed_with(&end, DEVICE_IS_FULL) {
        return end;
    }
    observer.out_of_memory.check(None);
    let Some(failure) = observer.out_of_memory.take() else { return End { ended: Ending::OutOfMemory, ..end } };
    let site = failure.site.and_then(|site| observer.sites.described_from(site as usize).into_iter().next());
    let exhaustion = Exhaustion {
        device: shim::device_name(failure.device),
        allocated: failure.facts.allocated,
        reserved: failure.facts.reserved,
        at: site.map(|site| site.place().to_string()),
        message: end.reason,
    };
    let reason = post_mortem::explain(&exhaustion, last, diagnosis);
    End::new(Ending::OutOfMemory, Some(reason))
}
