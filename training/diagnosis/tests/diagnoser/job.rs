//! The job's other processes, from their readings to the verdict.

use leaktop_diagnosis::job::{Container, Inspection, JobDiagnoser, Limits, Pages, ProcessReading, Reading};
use leaktop_protocol::event::Language;
use leaktop_protocol::finding::{Diagnosis, Finding, NoteKind, Status, Verdict};
use leaktop_protocol::job::Role;
use leaktop_protocol::site::Line;

use crate::fake::{Training, verdicts};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const INHERITED: u64 = 400 * MIB;

struct Roomy;

impl Limits for Roomy {
    fn host_free(&self) -> Option<u64> {
        Some(10_000 * MIB)
    }
    fn most_descriptors(&self, _: u32) -> Option<u64> {
        Some(1024)
    }
    fn threads_left(&self, _: u32, _: u64) -> Option<u64> {
        None
    }
    fn shared_memory_size(&self) -> Option<u64> {
        Some(64 * MIB)
    }
}

/// A fork that has taken `new` bytes, copied `copied`, and been left with `left` by its parent's writes.
fn fork(pid: u32, role: Role, [new, copied, left]: [u64; 3]) -> ProcessReading {
    let (anonymous, private) = (INHERITED + new, 5 * MIB + new + copied + left);
    let share = private + (anonymous - private) / 2;
    let pages = Pages {
        proportional: share,
        proportional_anonymous: Some(share),
        anonymous,
        private,
        touched: (new + copied) as i64,
        faulted: new + copied,
    };
    ProcessReading { pid, role, is_waiting: true, anonymous, pages: Some(pages), ..ProcessReading::default() }
}

fn main_process() -> ProcessReading {
    fork(1, Role::Main, [0; 3])
}

fn worker(pid: u32, new: u64) -> ProcessReading {
    fork(pid, Role::Worker, [new, 0, 0])
}

/// The diagnosis after each reading of a job of 10 ms steps. Readings come at uneven steps, and an inspection gives `found`.
fn follow(steps: u64, found: Inspection, job: impl Fn(u64) -> Vec<ProcessReading>) -> Vec<Diagnosis> {
    follow_with_holes(steps, found, |_| 0, job)
}

/// `holes` gives the free bytes in a worker's heap at a step.
fn follow_with_holes(
    steps: u64,
    found: Inspection,
    holes: impl Fn(u64) -> u64,
    job: impl Fn(u64) -> Vec<ProcessReading>,
) -> Vec<Diagnosis> {
    let (mut diagnoser, mut training) = (JobDiagnoser::new(Language::Python), Training::new(&[]));
    training.host_free = Roomy.host_free();
    let readings = std::iter::successors(Some(1), |step| Some(step + 2 + step * 7 % 5 + step / 32));
    let read = |step| {
        let mut processes = job(step);
        if processes.first().is_none_or(|first| first.role != Role::Main) {
            processes.insert(0, main_process());
        }
        diagnoser.observe(&Reading { step, seconds: step as f64 / 100.0, processes, shared_memory: None }, &Roomy);
        if diagnoser.wanted_inspection().is_some() {
            diagnoser.take_inspection(found.clone(), step);
        }
        if diagnoser.wanted_holes().is_some() {
            diagnoser.take_holes(holes(step));
        }
        let diagnosis = training.until(step, |_, _| Vec::new());
        training.diagnoser.observe_job(diagnoser.report());
        diagnosis
    };
    readings.take_while(|&step| step <= steps).map(read).collect()
}

fn last(steps: u64, job: impl Fn(u64) -> Vec<ProcessReading>) -> Diagnosis {
    follow(steps, Inspection::default(), job).pop().expect("a reading")
}

#[track_caller]
fn only(diagnosis: &Diagnosis) -> &Finding {
    assert_eq!(diagnosis.findings.iter().map(|finding| finding.status).collect::<Vec<_>>(), [Status::Growing]);
    &diagnosis.findings[0]
}

#[track_caller]
fn assert_quiet(job: impl Fn(u64) -> Vec<ProcessReading>) {
    let said: Vec<_> = follow(2000, Inspection::default(), job)
        .into_iter()
        .flat_map(|all| [all.findings, all.suspects].concat())
        .collect();
    assert_eq!(said, []);
}

#[test]
fn a_worker_that_keeps_memory_is_suspected_then_confirmed_with_its_line_and_a_forecast() {
    let found = Inspection { line: Some(Line { file: "data.py".into(), line: 7 }), ..Inspection::default() };
    let all = follow(400, found, |step| vec![worker(2, step * 256 * KIB)]);
    let mut statuses: Vec<_> =
        all.iter().map(|all| all.findings.first().or(all.suspects.first()).map(|finding| finding.status)).collect();
    statuses.dedup();
    assert_eq!(statuses, [None, Some(Status::Suspected), Some(Status::Growing)]);
    let end = &all[all.len() - 1];
    assert_eq!((only(end).process, only(end).places()), (Role::Worker, "data.py:7".to_owned()));
    assert_eq!(only(end).growth_per_step.bytes, 262_144.0);
    assert!(end.full_in.as_ref().is_some_and(|forecast| (395.0..=400.0).contains(&forecast.seconds)));
}

/// The diagnosis after each step, with a worker that keeps 256 KiB a step and answers `delay` steps after it is asked.
fn follow_slow_worker(steps: u64, limit: Option<u64>, delay: u64) -> (Vec<Diagnosis>, Training) {
    let (mut diagnoser, mut training) = (JobDiagnoser::new(Language::Python), Training::new(&[]));
    let mut asked_at = None;
    let read = |step: u64| {
        let processes = vec![main_process(), worker(2, step.min(limit.unwrap_or(step)) * 256 * KIB)];
        diagnoser.observe(&Reading { step, seconds: step as f64 / 100.0, processes, shared_memory: None }, &Roomy);
        if diagnoser.wanted_inspection().is_some() && step == *asked_at.get_or_insert(step) + delay {
            let line = Some(Line { file: "data.py".into(), line: 7 });
            let growing = Some(Container { name: "self.cache".into(), length: step, limit, line });
            diagnoser.take_inspection(Inspection { growing, ..Inspection::default() }, step);
        }
        training.diagnoser.observe_job(diagnoser.report());
        training.until(step, |_, _| Vec::new())
    };
    (Vec::from_iter((1..=steps).map(read)), training)
}

#[test]
fn the_first_verdict_on_a_workers_cache_is_the_same_however_late_the_worker_answers() {
    for delay in 1..60 {
        assert_eq!(verdicts(&follow_slow_worker(200, Some(150), delay).0), [Verdict::TooEarly, Verdict::Healthy]);
        let unbounded = verdicts(&follow_slow_worker(200, None, delay).0);
        assert!(unbounded.ends_with(&[Verdict::Leak]) && !unbounded.contains(&Verdict::Healthy), "{unbounded:?}");
    }
}

#[test]
fn a_worker_that_never_answers_puts_the_verdict_off_only_for_a_while() {
    assert_eq!(verdicts(&follow_slow_worker(100, None, 1000).0), [Verdict::TooEarly, Verdict::Leak]);
    let (_, mut training) = follow_slow_worker(60, None, 1000);
    training.diagnoser.close(&mut training.fake);
    assert_eq!(training.diagnoser.diagnosis(&training.fake).verdict, Verdict::Growing);
}

#[test]
fn copied_pages_have_their_own_cure_and_cannot_fill_a_host_that_has_room_for_the_parent() {
    let end = last(400, |step| vec![fork(2, Role::Worker, [0, step * 256 * KIB, 0])]);
    assert!(only(&end).explanation.contains("copy-on-write") && only(&end).change.contains("numpy"));
    assert_eq!(end.full_in, None);
}

#[test]
fn pages_that_a_parent_rewrites_are_not_its_workers_doing() {
    assert_quiet(|step| vec![fork(2, Role::Worker, [0, 0, step * 128 * KIB])]);
    // Both take faults for their batches, and the worker's collector reads much at a time.
    assert_quiet(|step| {
        let mut job = vec![main_process(), fork(2, Role::Worker, [0, 0, step * 128 * KIB])];
        job.iter_mut().flat_map(|process| &mut process.pages).for_each(|pages| {
            (pages.faulted, pages.touched) = (step * MIB, ((step / 70).min(4) * 25 * MIB) as i64);
        });
        job
    });
}

#[test]
fn jumps_and_warm_ups_are_no_growth() {
    assert_quiet(|step| vec![worker(2, step * KIB + if step > 100 { 200 * MIB } else { 0 })]);
    assert_quiet(|step| vec![worker(2, (1e8 * (1.0 - (-(step as f64) / 8.0).exp())) as u64)]);
    assert_quiet(|step| (2..34).map(|pid| worker(pid, step.min(100) * 10 * KIB)).collect());
    assert_quiet(|step| (0..2).map(|index| worker(2 + index + 2 * (step / 50) as u32, step % 50 * 64 * KIB)).collect());
}

#[test]
fn free_space_in_a_workers_heap_is_no_leak_whether_it_is_new_or_inherited() {
    let paths = Container { name: "self.paths".into(), length: 100_000, ..Container::default() };
    let found = Inspection { largest: Some(paths), ..Inspection::default() };
    let settling = |step: u64| step.min(300) * 512 * KIB;
    let new = follow_with_holes(600, found.clone(), settling, |step| vec![worker(2, settling(step))]);
    let copying = |copied| vec![fork(2, Role::Worker, [0, copied, 0])];
    let inherited = follow_with_holes(600, found.clone(), |_| 160 * MIB, |step| copying(settling(step)));
    for all in [new, inherited] {
        assert!(all.iter().all(|each| each.findings.is_empty()));
        assert!(all.iter().flat_map(|each| &each.notes).any(|note| note.text.contains("free space")));
    }
    let beyond = follow_with_holes(600, found, |_| 160 * MIB, |step| copying(step * 512 * KIB));
    assert!(only(&beyond[beyond.len() - 1]).explanation.contains("copy-on-write"));
}

#[test]
fn a_heap_that_never_settles_is_a_finding_before_it_fills_the_host() {
    let size = |step: u64| step * 8 * MIB;
    let all = follow_with_holes(500, Inspection::default(), size, |step| vec![worker(2, size(step))]);
    assert!(only(&all[all.len() - 1]).explanation.contains("fragmentation"));
}

#[test]
fn a_child_is_not_judged_while_it_starts_or_if_it_is_watched_itself() {
    let child = |step: u64| fork(2, Role::Child, [step.min(300) * MIB, 0, 0]);
    assert_quiet(|step| vec![ProcessReading { is_waiting: step > 300, ..child(step) }]);
    assert_quiet(|step| vec![ProcessReading { libraries: step.min(300), ..child(step) }]);
    assert_quiet(|step| vec![ProcessReading { is_watched: true, ..child(step) }]);
    assert_eq!(only(&last(300, |step| vec![child(step)])).process, Role::Child);
}

#[test]
fn growth_that_ends_is_withdrawn_with_its_reason_and_not_called_again_each_epoch() {
    let reasons = |end: &Diagnosis| end.withdrawn.iter().map(|each| each.reason.clone()).collect::<Vec<_>>();
    let levelled = last(600, |step| vec![worker(2, step.min(200) * MIB)]);
    assert!(levelled.findings.is_empty() && reasons(&levelled)[0].contains("stopped growing"));
    let replaced = last(2000, |step| vec![worker(2 + (step / 200) as u32, step % 200 * MIB)]);
    assert_eq!((replaced.findings.len(), reasons(&replaced)), (0, vec!["its memory was given back".to_owned()]));
    assert_eq!(replaced.notes[0].kind, NoteKind::Released);
}

#[test]
fn workers_that_end_after_the_last_step_leave_the_finding_as_it_was() {
    let mut diagnoser = JobDiagnoser::new(Language::Python);
    for step in (1..=200).chain([201; 50]) {
        let processes = [main_process()].into_iter().chain((step <= 200).then(|| worker(2, step * MIB))).collect();
        diagnoser.observe(&Reading { step, processes, ..Reading::default() }, &Roomy);
    }
    let mut training = Training::new(&[]);
    training.until(200, |_, _| Vec::new());
    training.diagnoser.observe_job(diagnoser.report());
    training.diagnoser.close(&mut training.fake);
    assert_eq!(only(&training.diagnoser.diagnosis(&training.fake)).process, Role::Worker);
}

#[test]
fn children_that_pile_up_are_one_finding_and_a_few_late_loaders_are_none() {
    let children = |count: u64| (0..count).map(|index| fork(2 + index as u32, Role::Child, [5 * MIB, 0, 0])).collect();
    let end = last(400, |step| children(1 + step / 25));
    assert_eq!(only(&end).process, Role::Child);
    assert!((only(&end).growth_per_step.bytes / (10 * MIB / 25) as f64 - 1.0).abs() < 0.1);
    let loaders = follow(1000, Inspection::default(), |step| children(8 * (1 + step / 50).min(3)));
    assert!(loaders.iter().all(|all| all.findings.is_empty()) && loaders[loaders.len() - 1].suspects.is_empty());
}

#[test]
fn a_note_gives_the_time_to_its_own_limit_or_says_that_it_is_unknown() {
    let end = last(400, |step| vec![ProcessReading { descriptors: Some(step), threads: Some(step), ..main_process() }]);
    assert_eq!(end.notes.iter().map(|note| note.kind).collect::<Vec<_>>(), [NoteKind::Descriptors, NoteKind::Threads]);
    assert!(
        end.notes[0].text.contains("+1 per step. It reaches its limit of 1,024 (ulimit -n) in ~"),
        "{}",
        end.notes[0].text
    );
    assert!(end.notes[1].text.contains("Its limit is unknown."));
}
