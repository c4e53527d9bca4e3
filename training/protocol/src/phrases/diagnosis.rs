//! Growth, findings, fixes and the verdict in words.

use std::fmt;

use crate::event::Ending;
use crate::finding::{Diagnosis, Finding, Forecast, Growth, NoteKind, Outcome, Status, Trial, Verdict};
use crate::job::Role;
use crate::site::list_places;
use crate::text::{UNKNOWN, count, counted, rough_duration, short_bytes, signed_bytes, signed_count};

/// A forecast beyond this many seconds says more about the noise in the rate than about the job.
const FARTHEST_FORECAST: f64 = 2.0 * 86_400.0;
/// Growth that comes at least this many steps apart is given for each rise, and not per step.
const SHORTEST_PERIOD: u64 = 5;

impl Growth {
    /// The one figure that says most: `+2.1 MiB/step`, or `+5 nodes/step` when the bytes are few.
    pub fn brief(&self) -> String {
        self.brief_per("step")
    }

    fn brief_per(&self, round: &str) -> String {
        format!("{}/{round}", self.main_figure())
    }

    fn main_figure(&self) -> String {
        if self.bytes < 1024.0 && self.nodes > 0.0 {
            format!("{} nodes", signed_count(self.nodes))
        } else {
            signed_bytes(self.bytes)
        }
    }

    /// Every figure that is not zero, per `step` or per `pass`.
    pub fn in_full_per(&self, round: &str) -> String {
        self.all_figures().map_or("no growth".to_owned(), |figures| format!("{figures} per {round}"))
    }

    fn all_figures(&self) -> Option<String> {
        let counted = |rate: f64, noun| {
            let digits = signed_count(rate);
            (digits != "+0").then(|| format!("{digits} {noun}{}", if digits == "+1" { "" } else { "s" }))
        };
        let bytes = (self.bytes.abs() >= 0.5).then(|| signed_bytes(self.bytes));
        let parts: Vec<_> =
            [bytes, counted(self.tensors, "tensor"), counted(self.nodes, "node")].into_iter().flatten().collect();
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}

impl fmt::Display for Growth {
    /// `+2.1 MiB, +3 tensors, +5 nodes per step`, without the figures that are zero.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.in_full_per("step"))
    }
}

impl fmt::Display for Forecast {
    /// `cuda:0 full in ~10 min`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} full in ~{}", self.memory, rough_duration(self.seconds))
    }
}

impl Diagnosis {
    /// The verdict in a few words: `LEAK +2.1 MiB/step, cuda:0 full in ~10 min`.
    pub fn headline(&self) -> String {
        let forecast = self.full_in.as_ref().filter(|forecast| forecast.seconds < FARTHEST_FORECAST);
        match forecast.filter(|_| self.is_leaking() || self.verdict == Verdict::Growing) {
            Some(forecast) => format!("{}, {forecast}", self.headline_without_forecast()),
            None => self.headline_without_forecast(),
        }
    }

    /// `LEAK +2.1 MiB/step`. That a fix has changed training comes before all else.
    pub fn headline_without_forecast(&self) -> String {
        match self.harmful_fixes().next() {
            Some(trial) => format!("TRAINING CHANGED by {}; {}", trial.fix, self.verdict_in_words()),
            None => self.verdict_in_words(),
        }
    }

    /// The fixes that have changed training.
    pub fn harmful_fixes(&self) -> impl Iterator<Item = &Trial> {
        self.fixes.iter().filter(|trial| trial.outcome == Outcome::ChangedTraining)
    }

    /// Whether a fix has changed training.
    pub fn has_changed_training(&self) -> bool {
        self.harmful_fixes().next().is_some()
    }

    fn verdict_in_words(&self) -> String {
        let (word, listed) = match self.verdict {
            Verdict::Leak => ("LEAK", &self.findings),
            Verdict::Growing => ("GROWING", &self.suspects),
            _ if !self.suspects.is_empty() => ("SUSPECTED", &self.suspects),
            Verdict::Healthy => return format!("HEALTHY{}", self.reservations()),
            Verdict::TooEarly => return "TOO EARLY to say".to_owned(),
        };
        let unfixed = || listed.iter().filter(|finding| finding.status != Status::Stopped);
        let rising = || unfixed().filter(|finding| finding.until_step.is_none());
        // Format 1 has no total for suspects.
        let is_alone = |worst: &Finding| {
            (rising().count() == 1 && worst.is_periodic()) || self.growth_per_step == Growth::default()
        };
        // What piles up within a step is the most urgent, and adds nothing to the growth per step.
        match (rising().find(|finding| finding.per_pass).or(rising().next()), unfixed().next()) {
            (Some(worst), _) if worst.per_pass || worst.process != Role::Main || is_alone(worst) => {
                format!("{word} {}{}", worst.rate(), worst.whose())
            }
            (Some(_), _) => format!("{word} {}", self.growth_per_step.brief()),
            (None, Some(ended)) => {
                format!("{word} {}{} until step {}", ended.rate(), ended.whose(), count(ended.until_step.unwrap_or(0)))
            }
            (None, None) if listed.is_empty() && self.verdict == Verdict::Growing => {
                "GROWING, not yet explained".to_owned()
            }
            (None, None) => "LEAK, stopped by a fix".to_owned(),
        }
    }

    /// What a healthy verdict does not cover.
    fn reservations(&self) -> &'static str {
        match (self.notes.iter().any(|note| note.kind == NoteKind::NotSeen), self.ignored.is_empty()) {
            (false, true) => "",
            (false, false) => ", with intended growth",
            (true, true) => ", but not all is seen",
            (true, false) => ", with intended growth, but not all is seen",
        }
    }

    fn growing(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.status == Status::Growing)
    }

    /// Whether there is a leak that no fix has stopped.
    pub fn is_leaking(&self) -> bool {
        self.verdict == Verdict::Leak && self.growing().next().is_some()
    }

    /// What one of its fixes did, once there is growth to compare: `+2.1 MiB/step → +10 KiB/step`.
    pub fn growth_change(&self, trial: &Trial) -> Option<String> {
        let after = trial.growth_after.filter(|_| trial.outcome != Outcome::Refused)?;
        let withdrawn = self.withdrawn.iter().map(|withdrawal| &withdrawal.finding);
        let mut all = self.findings.iter().chain(&self.suspects).chain(&self.ignored).chain(withdrawn);
        let round = all.find(|finding| trial.finding == Some(finding.id)).map_or("step", Finding::round);
        let words =
            |growth: Growth| if growth == Growth::default() { growth.to_string() } else { growth.brief_per(round) };
        Some(format!("{} → {}", trial.growth_before.map_or(UNKNOWN.to_owned(), words), words(after)))
    }
}

impl Ending {
    /// `OUT OF MEMORY`.
    pub fn title(self) -> String {
        self.to_string().replace('-', " ").to_uppercase()
    }
}

impl Finding {
    /// What its growth is counted by: `step` or `pass`.
    pub fn round(&self) -> &'static str {
        if self.per_pass { "pass" } else { "step" }
    }

    /// Whether it rises so seldom, as once an epoch, that its growth is given for each rise.
    fn is_periodic(&self) -> bool {
        self.period >= SHORTEST_PERIOD && !self.per_pass
    }

    fn growth_per_rise(&self) -> Growth {
        let (Growth { bytes, tensors, nodes }, steps) = (self.growth_per_step, self.period as f64);
        Growth { bytes: bytes * steps, tensors: tensors * steps, nodes: nodes * steps }
    }

    /// `+2.1 MiB/step`, `+300 MiB/pass` or `+0.95 MiB every 25 steps`.
    pub fn rate(&self) -> String {
        match self.is_periodic() {
            true => format!("{} every {}", self.growth_per_rise().main_figure(), counted(self.period, "step")),
            false => self.growth_per_step.brief_per(self.round()),
        }
    }

    /// `+2.1 MiB, +5 nodes per step`.
    pub fn growth(&self) -> String {
        match self.growth_per_rise().all_figures().filter(|_| self.is_periodic()) {
            Some(figures) => format!("{figures} every {}", counted(self.period, "step")),
            None => self.growth_per_step.in_full_per(self.round()),
        }
    }

    /// `since step 3`, `from step 3 to 200`, or `within step 21` for what piles up in one.
    pub fn since(&self) -> String {
        match (self.per_pass, self.until_step) {
            (true, _) => format!("within step {}", count(self.since_step)),
            (false, None) => format!("since step {}", count(self.since_step)),
            (false, Some(until)) => format!("from step {} to {}", count(self.since_step), count(until)),
        }
    }

    fn whose(&self) -> &'static str {
        match self.process {
            Role::Main => "",
            Role::Worker => " in workers",
            Role::Child => " in child processes",
        }
    }

    /// Its kind, and its process unless that is the one that trains: `host-growth in workers`.
    pub fn title(&self) -> String {
        format!("{}{}", self.kind, self.whose())
    }

    /// Its sites, or that it has none.
    pub fn places(&self) -> String {
        if self.sites.is_empty() { "an unknown line".to_owned() } else { list_places(&self.sites) }
    }

    /// What happens, and then the change to make.
    pub fn advice(&self) -> String {
        format!("{} {}", self.explanation, self.change).trim().to_owned()
    }
}

impl Trial {
    /// `from step 181`, `steps 181-300`, or `at step 181` for a refusal.
    pub fn steps(&self) -> String {
        let from = count(self.step);
        match self.until_step {
            None => format!("from step {from}"),
            Some(until) if until == self.step => format!("at step {from}"),
            Some(until) => format!("steps {from}-{}", count(until)),
        }
    }

    /// `reclaimed 378 MiB`, or the nodes when the bytes are few. `None` when it freed nothing.
    pub fn reclaimed(&self) -> Option<String> {
        match (self.reclaimed_bytes, self.reclaimed_nodes) {
            (0, 0) => None,
            (..1024, nodes @ 1..) => Some(format!("reclaimed {}", counted(nodes, "node"))),
            (bytes, _) => Some(format!("reclaimed {}", short_bytes(bytes))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::Note;

    fn leaking(finding: Finding, seconds: f64) -> Diagnosis {
        let growth_per_step = Growth { bytes: 2048.0, ..Growth::default() };
        Diagnosis {
            verdict: Verdict::Leak,
            growth_per_step,
            full_in: Some(Forecast { memory: "host".into(), steps: 1.0, seconds }),
            findings: vec![Finding { status: Status::Growing, growth_per_step, ..finding }],
            ..Diagnosis::default()
        }
    }

    #[test]
    fn the_headline_has_the_right_round_and_process_and_no_distant_forecast() {
        let (within, worker) = (Finding { per_pass: true, ..Finding::default() }, Role::Worker);
        assert_eq!(leaking(within, 4.0).headline(), "LEAK +2 KiB/pass, host full in ~5 s");
        let in_worker = Finding { process: worker, ..Finding::default() };
        assert_eq!(leaking(in_worker, 3.0 * 86_400.0).headline(), "LEAK +2 KiB/step in workers");
    }

    #[test]
    fn healthy_says_what_it_does_not_cover() {
        let notes = vec![Note { kind: NoteKind::NotSeen, ..Note::default() }];
        let diagnosis = Diagnosis { verdict: Verdict::Healthy, notes, ..Diagnosis::default() };
        assert_eq!(diagnosis.headline(), "HEALTHY, but not all is seen");
    }

    #[test]
    fn growth_leaves_out_the_figures_that_are_zero() {
        let growth = Growth { bytes: 2.1 * 1_048_576.0, tensors: 1.0, nodes: 0.0 };
        assert_eq!(growth.to_string(), "+2.1 MiB, +1 tensor per step");
        assert_eq!(Growth::default().to_string(), "no growth");
    }
}
