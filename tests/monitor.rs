//! `Monitor` inside a test. It sees every thread and child process, so the test has this program to itself.

use leaktop::{Monitor, Verdict};
use tch::{Device, Kind, Tensor};

#[test]
fn a_test_can_assert_that_a_loop_does_not_leak() {
    let watch = |keeps: bool| {
        let monitor = Monitor::start_headless().unwrap();
        assert_eq!(Monitor::start_headless().unwrap_err(), leaktop::Error::AlreadyWatching);
        let mut kept = Vec::new();
        for _ in 0..100 {
            let _scope = monitor.scope("collect");
            kept.extend(Some(Tensor::ones([256], (Kind::Float, Device::Cpu))).filter(|_| keeps));
            monitor.step();
        }
        monitor.finish().unwrap()
    };
    let (leaking, healthy) = (watch(true), watch(false));
    assert_eq!((healthy.verdict, healthy.steps, healthy.findings.len()), (Verdict::Healthy, 100, 0), "{healthy}");
    assert!(leaking.leaks() && leaking.to_string().contains("tensor-retained"));
    let finding = &leaking.findings[0];
    assert_eq!(finding.sites[0].scope.as_deref(), Some("collect"));
    assert!((1024.0..4096.0).contains(&finding.bytes_per_step), "its data, and some heap: {finding:?}");
    let peak = leaking.peak.as_ref().unwrap();
    assert!(peak.device == "cpu" && peak.bytes.abs_diff(100 * 1024) <= 2 * 1024, "{peak:?}");
    assert!(leaking.to_json().contains("\"verdict\": \"leak\""));
}
