//! The post-mortem of a process that the kernel killed for memory, which left it no time to make its own.

use leaktop_protocol::event::{End, Ending};
use leaktop_protocol::failure::AFTER_KILLED_CHILD;
use leaktop_protocol::finding::{Finding, Kind, Status};
use leaktop_protocol::peak::{Cause, Oom};
use leaktop_protocol::text::{count, short_bytes};
use leaktop_view::run::Run;

use super::endings::VANISHED;

/// A leak is the cause if it has piled up this share of what the job held.
const LEAKED_SHARE: f64 = 0.1;

/// Whether an ending may be the work of SIGKILL: on the process, on what a shell ran for it, or on a worker of its own.
///
/// The kernel's count is of the whole cgroup, so it is no evidence about any other ending.
pub fn may_be(end: &End) -> bool {
    let reason = end.reason.as_deref().unwrap_or_default();
    end.oom.is_none()
        && match end.ended {
            Ending::Killed => reason.starts_with("by SIGKILL") || reason == VANISHED,
            Ending::Failed => reason == "it exited with code 137" || reason.ends_with(AFTER_KILLED_CHILD),
            _ => false,
        }
}

/// Adds the cause and the advice to such an ending. `kills` is the cgroup's count.
pub fn explain(end: End, run: &Run, kills: u64) -> End {
    let (cause, advice) = cause(run);
    let reason = format!(
        "{}. While the job ran, the kernel killed a process because host memory ran out: its cgroup's count of such \
         kills is {}. {advice}",
        end.reason.as_deref().unwrap_or_default().trim_end_matches(['.', ' ']),
        count(kills),
    );
    let oom = Oom { cause, device: "cpu".to_owned(), requested: None, advice, kills: Some(kills) };
    End { reason: Some(reason), oom: Some(oom), ..end }
}

fn cause(run: &Run) -> (Cause, String) {
    let peak = run.peak.as_ref().filter(|peak| peak.device == "cpu");
    let measures = [
        run.largest_job.as_ref().map(|job| job.bytes),
        run.last.as_ref().and_then(|last| last.rss),
        peak.map(|it| it.bytes),
    ];
    let held = measures.into_iter().flatten().max().unwrap_or(0);
    if let Some(leak) = run.leaks().find(|leak| may_have_filled(run, leak, held)) {
        return (
            Cause::Leak,
            format!("{} at {} was growing by {}. {}", leak.title(), leak.places(), leak.rate(), leak.change),
        );
    }
    let Some(peak) = peak.filter(|peak| peak.bytes >= held / 2) else {
        let job = run.largest_job.as_ref().and_then(|job| job.sum_in_words()).unwrap_or(short_bytes(held));
        let seen = match held {
            0 => "Nothing was measured before the kill.".to_owned(),
            _ => {
                format!(
                    "The job was last seen to hold {job}, and most of that was not in the training process's tensors."
                )
            }
        };
        return (
            Cause::Outside,
            format!("{seen} Load less data at once, use fewer workers, or raise the memory limit."),
        );
    };
    let model =
        [peak.roles.parameters, peak.roles.gradients, peak.roles.optimizer].into_iter().fold(0, u64::saturating_add);
    let (of_model, of_step, all) =
        (short_bytes(model), short_bytes(peak.bytes.saturating_sub(model)), short_bytes(peak.bytes));
    if model > peak.bytes / 4 * 3 {
        let facts = format!("Weights, gradients and optimizer state were {of_model} of the last peak's {all}");
        (
            Cause::ModelTooLarge,
            format!("{facts}, so a smaller batch saves little. Shrink the model, or raise the memory limit."),
        )
    } else {
        let facts = format!("Activations, inputs and temporaries were {of_step} of the last peak's {all}");
        (Cause::StepTooLarge, format!("{facts}. Use a smaller batch, or raise the memory limit."))
    }
}

/// A few bytes a step, or tensors on an accelerator, do not fill a host.
fn may_have_filled(run: &Run, leak: &Finding, held: u64) -> bool {
    let is_on_accelerator = match leak.kind {
        Kind::HostGrowth => false,
        Kind::DeviceGrowth => true,
        _ => run.diagnosis.full_in.as_ref().is_some_and(|forecast| forecast.memory != "host"),
    };
    let leaked = leak.growth_per_step.bytes * run.steps().saturating_sub(leak.since_step).saturating_add(1) as f64;
    // A graph's nodes are on the heap, and not among its bytes.
    let is_large = leak.per_pass || leak.kind.is_graph() || leaked >= LEAKED_SHARE * held as f64;
    leak.status != Status::Stopped && !is_on_accelerator && is_large
}

#[cfg(test)]
mod tests {
    use leaktop_protocol::event::{Event, Sample};
    use leaktop_protocol::finding::Growth;
    use leaktop_protocol::peak::{Peak, Roles};

    use super::*;

    fn cause_of(rss: u64, parameters: u64, leak_per_step: f64) -> Option<Cause> {
        let mut run = Run::default();
        run.apply(Event::Sample(Sample { step: 100, rss: Some(rss), ..Sample::default() }));
        let roles = Roles { parameters, activations: 1_000 - parameters, ..Roles::default() };
        run.apply(Event::Peak(Box::new(Peak { device: "cpu".into(), bytes: 1_000, roles, ..Peak::default() })));
        let growth_per_step = Growth { bytes: leak_per_step, ..Growth::default() };
        run.diagnosis.suspects.push(Finding { growth_per_step, ..Finding::default() });
        let end = explain(End::new(Ending::Killed, Some("by SIGKILL".into())), &run, 2);
        let oom = end.oom?;
        assert!(end.ended == Ending::Killed && end.reason?.ends_with(&oom.advice) && oom.kills == Some(2));
        Some(oom.cause)
    }

    #[test]
    fn the_cause_is_what_held_the_memory() {
        assert_eq!(cause_of(1_200, 100, 5.0), Some(Cause::Leak));
        assert_eq!(cause_of(1_200, 100, 0.1), Some(Cause::StepTooLarge));
        assert_eq!(cause_of(1_200, 900, 0.1), Some(Cause::ModelTooLarge));
        assert_eq!(cause_of(9_000, 900, 0.1), Some(Cause::Outside));
    }

    #[test]
    fn a_crash_or_an_error_is_not_put_down_to_somebody_elses_kill() {
        let may_be = |ended, reason: &str| may_be(&End::new(ended, Some(reason.into())));
        assert!(may_be(Ending::Killed, "by SIGKILL") && may_be(Ending::Failed, "it exited with code 137"));
        assert!(!may_be(Ending::Killed, "by SIGSEGV") && !may_be(Ending::Failed, "it exited with code 1"));
        assert!(may_be(Ending::Killed, VANISHED));
        assert!(may_be(Ending::Failed, &format!("RuntimeError at train.py:9{AFTER_KILLED_CHILD}")));
        assert!(!may_be(Ending::Failed, "KillSwitchError at skills.py:137"));
    }
}
