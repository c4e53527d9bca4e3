use super::*;

const SPAN: u64 = 40;

/// How long the first stretch for a growing heap lasts, if that growth seems explained as soon as it is traced.
fn length_of_stretch(tensors_at: impl Fn(u64) -> u64) -> u64 {
    let mut lookout = Lookout::default();
    let mut began = None;
    for step in 1..5000 {
        let tracing = lookout.plan_after(step - 1);
        let sample = Sample { step, tensors: tensors_at(step), tracing: Some(tracing), ..Sample::default() };
        let standing = Standing { span: SPAN, has_explanation: began.is_some(), ..Standing::default() };
        lookout.observe(&sample, Some(step / 25 * 32_000), standing);
        match (began, lookout.traced_since().filter(|&since| since > 0)) {
            (Some(began), None) => return step - began,
            (_, since) => began = since,
        }
    }
    panic!("no stretch has ended");
}

#[test]
fn a_stretch_outlasts_the_few_rises_that_make_a_trend_while_the_counts_rise() {
    let length = length_of_stretch(|step| 15 + step / 25 * 4);
    assert!(length > 25 * crate::policy::trend::CONFIRM_RISES + SPAN, "{length}");
}

#[test]
fn a_stretch_in_which_the_counts_stay_level_is_as_short_as_can_be() {
    assert_eq!(length_of_stretch(|_| 15), SPAN + 2 * REVIEW_EVERY);
}
