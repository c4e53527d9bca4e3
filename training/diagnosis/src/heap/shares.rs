//! Adds to each leak of tensors or graphs the heap that goes with it, so that its rate is what it really costs.

use leaktop_protocol::finding::Kind;

use crate::cases::{Case, Cases};
use crate::growth::Measurements;
use crate::policy::heap::{MODULE_BYTES_PER_PARAMETER, OBJECT_BYTES};

/// The most heap per step that a case's tensors and nodes can take.
fn allowance(case: &Case) -> f64 {
    let each = if case.finding.kind == Kind::ParametersGrow { MODULE_BYTES_PER_PARAMETER } else { OBJECT_BYTES as f64 };
    case.present_growth.tensors * each + case.present_growth.nodes * OBJECT_BYTES as f64
}

/// Shares the heap's measured growth out: first to the containers that are known to take it, then by objects.
pub fn share_out(cases: &mut Cases, measured: &Measurements) {
    let own = |case: &Case| if case.is_on_heap() { case.present_growth.bytes } else { case.own_heap.unwrap_or(0.0) };
    let rest = (measured.heap.rate - cases.all.iter().map(own).sum::<f64>()).max(0.0);
    let allowed: f64 = cases.all.iter().map(allowance).sum();
    let hiding = cases.all.iter().filter(|case| case.hides_heap()).count();
    for case in cases.all.iter_mut().filter(|case| !case.is_on_heap()) {
        let by_objects = if allowed > 0.0 { allowance(case) * (rest / allowed).min(1.0) } else { 0.0 };
        let hidden = if case.hides_heap() { (rest - allowed).max(0.0) / hiding as f64 } else { 0.0 };
        case.add_heap((own(case) + by_objects + hidden).min(measured.heap.rate));
    }
}
