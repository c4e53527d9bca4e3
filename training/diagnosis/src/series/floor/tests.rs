//! The detector on generated series.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Floor, Trend};

const SPAN: u64 = 40;

/// The trend at every fourth step, as the diagnosis looks at it.
fn trends(steps: u64, series: impl Fn(u64) -> u64) -> Vec<(u64, Option<Trend>)> {
    let mut floor = Floor::default();
    let looks = (1..=steps).filter_map(|step| {
        floor.observe(step, series(step) as i64);
        step.is_multiple_of(4).then(|| (step, floor.trend(step, SPAN)))
    });
    looks.collect()
}

fn first_called(steps: u64, series: impl Fn(u64) -> u64) -> Option<(u64, Trend)> {
    trends(steps, series).into_iter().find_map(|(step, trend)| Some((step, trend.filter(|trend| trend.lasting)?)))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_steady_leak_is_called_within_60_steps_at_its_rate(base in 0..1_u64 << 40, rate in 1..1_u64 << 24, jump in 0..1_u64 << 30) {
        let (step, trend) = first_called(60, |step| base + rate * step + if step > 2 { jump } else { 0 }).unwrap();
        prop_assert!(step <= 52);
        prop_assert_eq!(trend.rate, rate as f64);
    }

    #[test]
    fn a_periodic_leak_is_called_within_five_periods(period in 12..400_u64, phase in 0..400_u64, size in 1..1_u64 << 30) {
        let (_, trend) = first_called(5 * period, |step| (step + phase % period) / period * size).unwrap();
        prop_assert!((trend.rate * period as f64 / size as f64 - 1.0).abs() < 0.5);
    }

    #[test]
    fn a_leak_under_a_large_sawtooth_is_found(period in 2..60_u64, slope in 100..100_000_u64, rate in 1..100_u64) {
        let looks = trends(600, |step| step % period * slope + step * rate);
        let trend = looks.last().unwrap().1.unwrap();
        prop_assert!(trend.lasting && trend.rate > 0.0);
    }

    #[test]
    fn a_sawtooth_is_not_suspected_once_it_has_fallen(period in 2..300_u64, slope in 1..1_u64 << 20) {
        let looks = trends(2000, |step| step % period * slope);
        prop_assert!(looks.iter().all(|(step, trend)| *step < period || trend.is_none()));
    }

    #[test]
    fn varying_shapes_are_never_called(sizes in prop::collection::vec(0..1_u64 << 24, 1001), levels in 2..1000_u64) {
        prop_assert_eq!(first_called(1000, |step| sizes[step as usize] % levels), None);
    }

    #[test]
    fn a_few_jumps_are_never_called(jumps in prop::collection::vec((2..500_u64, 1..1_u64 << 30), 0..3)) {
        let level = |step| jumps.iter().filter(|jump| jump.0 <= step).map(|jump| jump.1).sum();
        prop_assert_eq!(first_called(600, level), None);
    }

    #[test]
    fn growth_that_stops_is_withdrawn(full_at in 1..1000_u64, rate in 1..1_u64 << 20) {
        prop_assert_eq!(trends(full_at + 24, |step| step.min(full_at) * rate).last().unwrap().1, None);
    }
}

#[test]
fn a_leak_that_starts_after_100_000_healthy_steps_is_called_within_60() {
    let series = |step: u64| step % 10 * 50 + step.saturating_sub(100_000) * 1000;
    let (step, trend) = first_called(100_060, series).unwrap();
    assert!(step > 100_000 && (trend.rate / 1000.0 - 1.0).abs() < 0.1, "{step} {trend:?}");
}

#[test]
fn a_floor_that_rises_a_million_times_stays_small() {
    let mut floor = Floor::default();
    (0..1_000_000).for_each(|step| floor.observe(step, step as i64));
    assert!(floor.heap_bytes() <= 16 << 10, "{}", floor.heap_bytes());
}
