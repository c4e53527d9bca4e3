use super::*;

const SPAN: u64 = 40;

/// How long the first window for a growing heap lasts, if that growth seems explained as soon as it is traced.
fn length_of_window(tensors_at: impl Fn(u64) -> u64) -> u64 {
    length_for_heap(|step| step / 25 * 32_000, tensors_at)
}

fn length_for_heap(heap_at: impl Fn(u64) -> u64, tensors_at: impl Fn(u64) -> u64) -> u64 {
    let mut plan = TracingPlan::default();
    let mut began = None;
    for step in 1..5000 {
        let tracing = plan.plan_after(step - 1);
        let sample = Sample { step, tensors: tensors_at(step), tracing: Some(tracing), ..Sample::default() };
        let progress = Progress { span: SPAN, has_explanation: began.is_some(), ..Progress::default() };
        plan.observe(&sample, Some(heap_at(step)), progress);
        match (began, plan.traced_since().filter(|&since| since > 0)) {
            (Some(began), None) => return step - began,
            (_, since) => began = since,
        }
    }
    panic!("no window has ended");
}

#[test]
fn a_window_outlasts_the_few_rises_that_make_a_trend_while_the_counts_rise() {
    let length = length_of_window(|step| 15 + step / 25 * 4);
    assert!(length > 25 * crate::policy::trend::CONFIRM_RISES + SPAN, "{length}");
}

#[test]
fn a_window_in_which_the_counts_stay_level_is_as_short_as_can_be() {
    assert_eq!(length_of_window(|_| 15), SPAN + 2 * REVIEW_EVERY);
}

#[test]
fn a_window_waits_as_long_as_a_leak_pauses_and_not_as_long_as_the_drift_before_it_did() {
    let drift = |step| step / 200 * 4_000;
    let steady = length_for_heap(|step| drift(step) + step.saturating_sub(1000) * 5_000, |_| 15);
    let periodic = length_for_heap(|step| step / 200 * 1_000_000, |_| 15);
    assert_eq!([steady, periodic], [SPAN, 200].map(|steps| steps + 2 * REVIEW_EVERY));
}
