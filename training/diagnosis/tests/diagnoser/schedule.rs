//! The diagnosis does a bounded amount of work, counted in steps.

use leaktop_protocol::finding::Verdict;

use crate::fake::{Training, Work, tensors};

fn searches(training: &Training) -> Vec<(u64, Work)> {
    training.fake.work.borrow().iter().filter(|work| work.1 != Work::Snapshot).copied().collect()
}

#[test]
fn hundreds_of_leaks_share_one_search() {
    let mut training = Training::new(&[]);
    let diagnosis = training.until(60, |step, _| (1..=300).map(|site| tensors(site, step)).collect());
    assert_eq!(diagnosis.findings.len(), 300);
    assert_eq!(searches(&training), [(44, Work::Search(300))]);
}

#[test]
fn a_run_in_which_nothing_grows_pays_for_no_search() {
    let mut training = Training::new(&[]);
    assert_eq!(training.until(2000, |step, _| vec![tensors(1, 5 + step % 3)]).verdict, Verdict::Healthy);
    assert_eq!(searches(&training), []);
}

#[test]
fn ever_new_growth_gets_ever_fewer_searches_and_is_never_healthy_meanwhile() {
    let mut training = Training::new(&[]);
    // Every 20 steps another line begins to keep tensors, for 80 steps.
    let counts = |step: u64, _: &mut _| {
        let lines = (step / 20).saturating_sub(4)..=step / 20;
        lines.map(|line| tensors(1 + line as u32, (step - 20 * line).min(80))).collect()
    };
    let diagnoses = training.each(3000, counts);
    assert!(diagnoses[48..].iter().all(|diagnosis| matches!(diagnosis.verdict, Verdict::Leak | Verdict::Growing)));
    assert!(searches(&training).len() <= 40, "{}", searches(&training).len());
}
