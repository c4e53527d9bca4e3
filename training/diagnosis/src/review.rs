//! The periodic look at the floors, which opens, confirms and withdraws cases.

use leaktop_protocol::command::FixKind;
use leaktop_protocol::finding::{Growth, Kind, NoteKind, Outcome, Status};
use leaktop_protocol::site::{Place, SiteId};

use super::advice::Circumstances;
use super::blame::Blame;
use super::cases::Case;
use super::floor::Trend;
use super::growth::{Trends, growth_of};
use super::mechanism::{self, Leak, Mechanism};
use super::snapshot::Snapshot;
use super::trials::Measured;
use super::{Diagnoser, Holder, HostLook, REVIEW_EVERY, Safety, Subject, notes};

/// A snapshot of this many objects delays the next by one step, which bounds the share of time that they take.
const OBJECTS_PER_STEP: usize = 400;
/// A container with a limit is left to fill up if it is already this full.
const SOON_FULL: f64 = 0.02;
/// Modules that pile up take heap as well, which is part of their leak and not a second one.
const MODULE_BYTES_PER_PARAMETER: f64 = 16.0 * 1024.0;

impl Diagnoser {
    pub(super) fn review(&mut self, subject: &mut dyn Subject) {
        let trends = self.floors.trends(self.step, self.span());
        let is_confirmed = self.cases.iter().any(|case| case.mechanism == Mechanism::Host && case.is_confirmed());
        let host = self.memory.host_growth(self.step, self.span(), self.passes_per_step, is_confirmed);
        let modules = self.cases.iter().filter(|case| case.finding.kind == Kind::ParametersGrow);
        let parameters: f64 = modules.map(|case| case.finding.growth_per_step.tensors).sum();
        let host = host.filter(|trend| trend.rate > parameters * MODULE_BYTES_PER_PARAMETER);
        self.trials.iter_mut().for_each(|trial| trial.judge(self.step));
        if host.is_some() && !self.cases.iter().any(|case| case.mechanism == Mechanism::Host) {
            self.open_case().set_mechanism(Mechanism::Host);
            self.advise(subject);
        }
        self.follow_cases(&trends, host);

        self.examined.retain(|series| trends.contains_key(series));
        let is_news = trends.keys().any(|series| !self.examined.contains(series));
        let is_due = self.step >= self.next_snapshot && (is_news || self.step >= self.next_notes);
        let ripe = self.ripe_cases(subject);
        if (is_due || !ripe.is_empty())
            && let Some(snapshot) = subject.snapshot()
        {
            self.examine(&snapshot, &trends, &ripe, subject);
            self.follow_cases(&trends, host);
            self.advise(subject);
        }
        self.look_for_host_line(subject);

        self.notes.retain(|note| note.kind != NoteKind::Fragmentation);
        self.notes.extend(self.memory.fragmentation(self.step, self.span()));
        self.cases.sort_by(|a, b| b.weight().total_cmp(&a.weight()));
    }

    fn open_case(&mut self) -> &mut Case {
        self.next_case += 1;
        self.cases.push(Case::default());
        let last = self.cases.len() - 1;
        self.cases[last].finding.id = self.next_case;
        &mut self.cases[last]
    }

    /// Updates each case's rate and status, and withdraws those that stopped by themselves.
    fn follow_cases(&mut self, trends: &Trends, host: Option<Trend>) {
        let now = self.step;
        self.growth = Growth::default();
        self.cases.retain_mut(|case| {
            let is_host = case.mechanism == Mechanism::Host;
            let own: Vec<_> = if is_host { host.into_iter().collect() } else { case.own_trends(trends).collect() };
            let rate = match host.filter(|_| is_host) {
                Some(trend) => Growth { bytes: trend.rate, ..Growth::default() },
                None => growth_of(trends, &case.series),
            };
            let trials = self.trials.iter().map(|measured| &measured.trial);
            let is_stopped = trials.rev().any(|trial| {
                trial.finding == Some(case.finding.id) && trial.is_on() && trial.outcome == Outcome::Stopped
            });
            let is_settling = case.toggled_at.is_some_and(|at| !Measured::has_had_time(case.period, at, now));
            if case.toggled_at.is_none() && !own.is_empty() {
                case.finding.growth_per_step = rate;
                case.finding.since_step = own.iter().map(|trend| trend.since).min().unwrap_or(now);
                case.period = own.iter().map(|trend| trend.period).min().unwrap_or(1);
            }
            case.lasting = own.iter().any(|trend| trend.lasting);

            // That a fix stopped it is proof enough of a suspect.
            if is_stopped {
                case.finding.status = Status::Stopped;
                case.finding.confirmed_step.get_or_insert(now);
            } else if case.is_confirmed() && (is_settling || !own.is_empty()) {
                case.finding.status = Status::Growing;
                let rate = if own.is_empty() { case.finding.growth_per_step } else { rate };
                self.growth.bytes += rate.bytes;
                self.growth.tensors += rate.tensors;
                self.growth.nodes += rate.nodes;
            } else if own.is_empty() && !is_settling && !(is_host && self.looking_at_host) {
                let was_fixed = case.is_confirmed() && case.toggled_at.is_some() && case.finding.kind.is_graph();
                case.finding.status = Status::Stopped;
                return was_fixed;
            }
            true
        });
    }

    /// The cases to confirm now. Garbage is no leak, so the collector runs first and gets one review to show.
    fn ripe_cases(&mut self, subject: &mut dyn Subject) -> Vec<u32> {
        let now = self.step;
        let mut ripe = Vec::new();
        let mut collect = false;
        for case in self.cases.iter_mut().filter(|case| !case.is_confirmed()) {
            match case.collected_at {
                _ if !case.lasting || now < case.bounded_until => case.collected_at = None,
                None => (case.collected_at, collect) = (Some(now), true),
                Some(_) => ripe.push(case.finding.id),
            }
        }
        if collect {
            let freed = subject.collect_garbage();
            if self.cases.iter().any(|case| case.mechanism == Mechanism::Host && case.collected_at == Some(now)) {
                self.memory.discount_garbage(now, freed);
            }
        }
        ripe
    }

    /// Explains the growing series by a snapshot, and confirms the `ripe` cases.
    fn examine(&mut self, snapshot: &Snapshot, trends: &Trends, ripe: &[u32], subject: &mut dyn Subject) {
        let size = snapshot.nodes.len() + snapshot.tensors.len();
        self.next_snapshot = self.step + REVIEW_EVERY + (size / OBJECTS_PER_STEP) as u64;
        self.examined = trends.keys().copied().collect();
        let sites = self.sites(subject).to_vec();
        let blame = Blame::new(&sites, snapshot);

        let mut leaks: Vec<(Leak, Vec<Place>)> = Vec::new();
        for leak in mechanism::leaks(snapshot, trends, &sites) {
            let places = blame.places(&leak.culprits, &mut self.sources);
            let is_twin = |(other, at): &&mut (Leak, Vec<Place>)| {
                other.mechanism.kind().is_graph() == leak.mechanism.kind().is_graph() && at.first() == places.first()
            };
            match leaks.iter_mut().find(is_twin) {
                Some((twin, at)) => {
                    twin.series.extend(leak.series);
                    at.extend(places.into_iter().filter(|place| !at.contains(place)).collect::<Vec<_>>());
                }
                None => leaks.push((leak, places)),
            }
        }

        let mut seen = Vec::new();
        for (leak, places) in leaks {
            let known = self.cases.iter().position(|case| !seen.contains(&case.finding.id) && case.is(&leak, &places));
            let index = known.unwrap_or_else(|| {
                self.open_case();
                self.cases.len() - 1
            });
            let case = &mut self.cases[index];
            seen.push(case.finding.id);
            case.update(&leak, places, &mut self.sources);
            if ripe.contains(&case.finding.id) {
                match subject.holder(&leak.kept) {
                    Holder::Variable { filled: Some(filled), .. }
                        if (SOON_FULL..1.0).contains(&filled) && leak.mechanism != Mechanism::Chain =>
                    {
                        let filling = (self.step - case.finding.since_step) as f64 / filled;
                        case.bounded_until = case.finding.since_step + (filling * 1.5) as u64 + 8 * REVIEW_EVERY;
                    }
                    holder => case.set_holder(holder, &mut self.sources),
                }
            }
        }
        self.cases.retain(|case| {
            seen.contains(&case.finding.id) || case.toggled_at.is_some() || case.mechanism == Mechanism::Host
        });
        for case in self.cases.iter_mut().filter(|case| ripe.contains(&case.finding.id)) {
            if self.step >= case.bounded_until {
                case.finding.status = Status::Growing;
                case.finding.confirmed_step = Some(self.step);
                self.looking_at_host |= case.mechanism == Mechanism::Host;
            }
        }
        self.take_notes(snapshot, trends, subject);
    }

    fn take_notes(&mut self, snapshot: &Snapshot, trends: &Trends, subject: &dyn Subject) {
        self.next_notes = self.next_notes.max(self.step * 2);
        let is_leaking = |site: SiteId| trends.keys().any(|series| series.1 == site);
        let is_finished = |site| !is_leaking(site) && subject.backward_lag(site).is_none_or(|lag| lag == 0);
        let held_over = notes::held_over(snapshot, &self.sites, is_finished);
        let no_gradient = self.last_backward.and_then(|_| notes::no_gradient(snapshot, &self.sites, is_leaking));
        let pinned = notes::pinned_storage(snapshot, &self.sites, self.language);
        self.notes = [no_gradient, pinned, held_over].into_iter().flatten().collect();
    }

    fn look_for_host_line(&mut self, subject: &mut dyn Subject) {
        if !self.looking_at_host {
            return;
        }
        if let HostLook::Done(line) = subject.host_line() {
            self.looking_at_host = false;
            let places = line.map(|line| Place { file: Some(line.file), line: Some(line.line), ..Place::default() });
            if let Some(case) = self.cases.iter_mut().find(|case| case.mechanism == Mechanism::Host) {
                case.set_places(places.into_iter().collect(), &mut self.sources);
            }
        }
    }

    /// Words each case's advice, and lists its safe fixes.
    fn advise(&mut self, subject: &dyn Subject) {
        let on_accelerator = self.memory.accelerator_grows(self.step, self.span());
        for index in 0..self.cases.len() {
            let finding = &self.cases[index].finding;
            let is_safe = |fix| matches!(self.safety(fix, &finding.sites, subject), Safety::Safe { .. });
            let (detach, no_grad) = (is_safe(FixKind::Detach), is_safe(FixKind::NoGrad));
            let offered = [(FixKind::Detach, detach), (FixKind::NoGrad, no_grad)];
            let case = &mut self.cases[index];
            // Gradients are made inside backward, where grad mode is not ours to switch.
            let can_work = |fix| fix == FixKind::Detach || case.mechanism != Mechanism::GradientCycle;
            let offered = offered.into_iter().filter(|&(fix, is_safe)| is_safe && can_work(fix)).map(|(fix, _)| fix);
            case.finding.fixes = if case.finding.kind.is_graph() { offered.collect() } else { Vec::new() };
            let language = self.language;
            case.advise(Circumstances { language, feeds_loss: !no_grad, feeds_later_loss: !detach, on_accelerator });
        }
    }
}
