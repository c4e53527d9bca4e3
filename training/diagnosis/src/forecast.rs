//! Keeps the forecast steady, although free memory, the rate and the time of a step all wander.

use leaktop_protocol::finding::Forecast;

/// A new estimate moves the forecast by this share of the difference.
const WEIGHT: f64 = 1.0 / 16.0;
/// One that differs by this factor is news, and so is any that has this few steps left.
const NEWS_FACTOR: f64 = 3.0;
const FEW_STEPS: f64 = 64.0;

/// The forecast after `steps` more steps, given a new `estimate`.
pub fn steadied(last: Option<Forecast>, estimate: Forecast, steps: u64) -> Forecast {
    let Some(last) = last.filter(|last| last.memory == estimate.memory && last.steps > FEW_STEPS) else {
        return estimate;
    };
    let left = 1.0 - steps as f64 / last.steps;
    let is_alike = (1.0 / NEWS_FACTOR..NEWS_FACTOR).contains(&(estimate.steps / last.steps));
    if !is_alike || estimate.steps <= FEW_STEPS {
        return estimate;
    }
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
    fn noise_is_smoothed_and_news_is_not() {
        let mut last = forecast(100_000.0);
        for estimate in [140_000.0, 60_000.0].repeat(50) {
            last = steadied(Some(last), forecast(estimate), 4);
            assert!((96_000.0..104_000.0).contains(&last.steps), "{last:?}");
        }
        assert_eq!(steadied(Some(last), forecast(9000.0), 4), forecast(9000.0));
        assert_eq!(steadied(Some(forecast(70.0)), forecast(50.0), 4), forecast(50.0));
    }
}
