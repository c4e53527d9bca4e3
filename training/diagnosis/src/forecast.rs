//! Says when a memory will be full, from the same rates that the findings show.

use leaktop_protocol::event::{DeviceSample, Sample};
use leaktop_protocol::finding::Forecast;

use crate::cases::Case;
use crate::policy::pace::REVIEW_EVERY;
use crate::series::{Measurements, RapidGrowth};

/// A new estimate moves the forecast by this share of the difference.
const WEIGHT: f64 = 1.0 / 16.0;
/// One that differs by this factor replaces it at once, and so does any that has this few steps left.
const JUMP_FACTOR: f64 = 1.5;
const FEW_STEPS: f64 = 64.0;

/// When `room` is used up at `rate` a step.
pub fn forecast(memory: &str, room: Option<u64>, rate: f64, seconds_per_step: f64) -> Option<Forecast> {
    let steps = room.filter(|_| rate > 0.0)? as f64 / rate;
    Some(Forecast { memory: memory.to_owned(), steps: steps.floor(), seconds: steps * seconds_per_step })
}

pub fn of_rapid(growth: &RapidGrowth) -> Option<Forecast> {
    forecast(growth.memory_name(), growth.room, growth.rate / growth.period, growth.seconds)
}

/// Which memory these cases fill first.
pub fn of_cases(cases: &[&Case], sample: &Sample, measured: &Measurements) -> Option<Forecast> {
    let (step, span, seconds) = (measured.step, measured.span(), measured.memory.seconds_per_step());
    let rate_of = |is_it: &dyn Fn(&Case) -> bool| -> f64 {
        cases.iter().filter(|case| is_it(case)).map(|case| case.rate.bytes).sum()
    };
    // The counts do not say which device a line's tensors are on, so each takes the part that it is seen to gain.
    let mut unplaced = rate_of(&|case| case.memory.is_none());
    let on_device = |device: &DeviceSample| {
        let tensors = measured.memory.tensor_rate(&device.name, step, span).min(unplaced);
        unplaced -= tensors;
        // A step also needs room for what it frees again.
        let passing = device.peak.unwrap_or(0).saturating_sub(device.requested.unwrap_or(device.tensor_bytes));
        let rate = tensors + rate_of(&|case| case.memory.as_ref() == Some(&device.name));
        forecast(&device.name, device.room.map(|room| room.saturating_sub(passing)), rate, seconds)
    };
    let mut all: Vec<_> = sample.devices.iter().filter(|device| device.name != "cpu").filter_map(on_device).collect();
    let on_host = unplaced + rate_of(&|case| case.memory.as_deref() == Some("host"));
    let on_host = measured.memory.fragmenting_rate(step, span).filter(|_| on_host > 0.0).unwrap_or(0.0).max(on_host);
    all.extend(forecast("host", sample.host_free, on_host, seconds));
    all.into_iter().min_by(|a, b| a.steps.total_cmp(&b.steps))
}

/// The forecast one review after `last`. It is smoothed, since free memory and the time of a step both wander.
pub fn smoothed(last: Option<Forecast>, estimate: Forecast) -> Forecast {
    let is_alike = |last: &Forecast| {
        let ratio = estimate.steps / last.steps;
        last.memory == estimate.memory
            && estimate.steps > FEW_STEPS
            && (1.0 / JUMP_FACTOR..JUMP_FACTOR).contains(&ratio)
    };
    let Some(last) = last.filter(is_alike) else { return estimate };
    let left = 1.0 - REVIEW_EVERY as f64 / last.steps;
    let blend = |last: f64, new: f64| last * left + (new - last * left) * WEIGHT;
    Forecast {
        steps: blend(last.steps, estimate.steps).round(),
        seconds: blend(last.seconds, estimate.seconds),
        ..estimate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn forecast(steps: f64) -> Forecast {
        Forecast { memory: "host".to_owned(), steps, seconds: steps / 10.0 }
    }

    #[test]
    fn noise_is_smoothed_and_a_jump_is_not() {
        let mut last = forecast(100_000.0);
        for estimate in [125_000.0, 75_000.0].repeat(50) {
            last = smoothed(Some(last), forecast(estimate));
            assert!((96_000.0..104_000.0).contains(&last.steps), "{last:?}");
        }
        assert_eq!(smoothed(Some(last), forecast(9000.0)), forecast(9000.0));
        assert_eq!(smoothed(Some(forecast(70.0)), forecast(50.0)), forecast(50.0));
    }
}
