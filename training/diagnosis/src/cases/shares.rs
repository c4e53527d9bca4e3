//! Shares the heap's growth out among the cases, so that each one's rate is what it really costs.

use leaktop_protocol::finding::{Growth, Kind};
use leaktop_protocol::text::signed_bytes;

use super::case::{Case, Series};
use crate::policy::heap::{LEAST_SHARE, MODULE_BYTES_PER_PARAMETER, OBJECT_BYTES};
use crate::series::{Measurements, Pace};

/// A container grows until an inventory finds that it has stopped. The heap is too noisy to say so.
pub fn pace_of_container(case: &Case, measured: &Measurements) -> Option<Pace> {
    let own = case.own_heap.filter(|&own| own > 0.0)?;
    let trend = measured.heap.unexplained.map(|growth| growth.trend);
    // Its size is only estimated, and cannot be more than all that the heap gains.
    let bytes = trend.map_or(case.pace.per_step.bytes, |_| own.min(measured.heap.rate));
    let period = trend.map_or(case.pace.period, |trend| trend.period);
    Some(Pace { per_step: Growth { bytes, ..Growth::default() }, period, ..case.pace })
}

/// The most heap per step that a case's tensors and nodes can take.
fn allowance(case: &Case) -> f64 {
    let each = if case.finding.kind == Kind::ParametersGrow { MODULE_BYTES_PER_PARAMETER } else { OBJECT_BYTES as f64 };
    case.pace.per_step.tensors * each + case.pace.per_step.nodes * OBJECT_BYTES as f64
}

/// The heap goes first to the containers that are known to take it, and then to tensors and nodes by their number.
pub fn share_out(cases: &mut [Case], measured: &Measurements) {
    let is_growing =
        |case: &Case| case.has_trend && case.rapid.is_none() && !matches!(case.series, Series::Described(_));
    let own = |case: &Case| if case.series == Series::Sites { case.own_heap.unwrap_or(0.0) } else { case.rate.bytes };
    let growing = || cases.iter().filter(|case| is_growing(case));
    let rest = (measured.heap.rate - growing().map(own).sum::<f64>()).max(0.0);
    let allowed: f64 = growing().map(allowance).sum();
    let hiding = growing().filter(|case| case.hides_heap()).count();
    for case in cases.iter_mut().filter(|case| is_growing(case) && case.series == Series::Sites) {
        let by_objects = if allowed > 0.0 { allowance(case) * (rest / allowed).min(1.0) } else { 0.0 };
        let hidden = if case.hides_heap() { (rest - allowed).max(0.0) / hiding as f64 } else { 0.0 };
        let (storages, heap) = (case.pace.per_step.bytes, (own(case) + by_objects + hidden).min(measured.heap.rate));
        let matters = heap >= 1.0 && heap >= storages * LEAST_SHARE;
        case.rate.bytes = storages + if matters { heap } else { 0.0 };
        if case.switched_at.is_none() {
            let (storages, heap) = (signed_bytes(storages), signed_bytes(heap));
            let split = matters.then(|| format!("per step, {storages} of tensor data and {heap} of heap"));
            case.finding.evidence = case.leak.evidence.iter().cloned().chain(split).collect();
        }
    }
}
