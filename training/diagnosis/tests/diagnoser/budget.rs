//! Diagnosis takes bounded time, by the fake's clock.

use std::time::Duration;

use leaktop_protocol::finding::Verdict;

use crate::fake::{Training, Work, tensors};

#[test]
fn hundreds_of_leaks_share_one_search() {
    let mut training = Training::new(&[]);
    let diagnosis = training.until(60, |step, _| (1..=300).map(|site| tensors(site, step)).collect());
    assert_eq!(diagnosis.findings.len(), 300);
    let work = training.fake.work.take();
    let long: Vec<_> = work.iter().filter(|work| work.1 != Work::Snapshot).copied().collect();
    assert_eq!(long, [(48, Work::Search(300))]);
}

#[test]
fn after_a_long_search_further_work_waits_until_training_has_earned_it() {
    let mut training = Training::new(&[]);
    training.fake.search = Duration::from_secs(2);
    let counts = |step: u64, _: &mut _| vec![tensors(1, step.min(60)), tensors(2, step.saturating_sub(100))];
    assert_eq!(training.until(60, counts).verdict, Verdict::Leak, "the first finding does not wait");
    // It is a second in debt, which takes 20 s of training to pay.
    assert_eq!(training.until(2000, counts).verdict, Verdict::TooEarly, "it must not pass for healthy meanwhile");
    assert!(training.fake.work.borrow().iter().all(|work| work.0 <= 48));
    assert_eq!(training.until(2100, counts).verdict, Verdict::Leak);
}
