//! Explains growth of the heap outside tensors and graphs.
//!
//! Frameworks fill bounded caches for thousands of steps, so no rate tells a leak. Growth becomes a case when a
//! container is found that grows with it, or when the rest of it is more than such caches take.

use leaktop_protocol::finding::{Finding, Kind, Note, NoteKind};
use leaktop_protocol::site::{Line, Place};
use leaktop_protocol::text::{bytes, signed_bytes};

use super::inventory::{Container, Inventories, join_by_holder};
use crate::cases::{Acquittal, Case, Cases, Described, Description, Series, Sign, Stage, garbage_note};
use crate::holder::{Contents, HolderKind};
use crate::policy::heap::{
    CACHE_BYTES, KERNEL_BYTES, LARGE_BYTES, LEAST_SHARE, MODULE_BYTES_PER_PARAMETER, MOST_OVERCOUNT, OBJECTS_PER_STEP,
    WANDER_BYTES,
};
use crate::policy::pace::{LEAST_RATE, PERSISTENCE};
use crate::policy::work::LINE_SEARCH_STEPS;
use crate::series::{HeapGrowth, Measurements, Pace};
use crate::sources::Sources;
use crate::subject::{LineSearch, Objects};

/// The name of the series of the heap that no container accounts for.
const REST: &str = "heap";

#[derive(Debug, Default)]
pub struct HeapExplainer {
    /// The growth that is worth explaining, as of the last review.
    growth: Option<HeapGrowth>,
    inventories: Inventories,
    /// What the containers of the last inventory add per step.
    in_containers: f64,
    /// Whether most of that is garbage, which the collector has yet to visit.
    is_garbage: bool,
    /// The step after which the search for a line began, while that is under way.
    search: Option<u64>,
    /// The cases for which there has been such a search, and the line that the latest has found.
    searched: Vec<u32>,
    line: Option<Line>,
}

impl HeapExplainer {
    /// Decides whether there is anything to explain.
    pub fn review(&mut self, measured: &Measurements, cases: &Cases) {
        let modules = cases.all.iter().filter(|case| case.finding.kind == Kind::ParametersGrow && case.has_trend);
        let in_modules: f64 = modules.map(|case| case.rate.tensors * MODULE_BYTES_PER_PARAMETER).sum();
        self.growth = measured.heap.unexplained.filter(|growth| {
            let is_steady = growth.trend.persistence >= PERSISTENCE || growth.gain >= LARGE_BYTES;
            is_steady && growth.trend.rate >= in_modules.max(LEAST_RATE)
        });
        if let Some(growth) = self.growth {
            self.inventories.widen_for(growth, self.share_of_rest(), measured);
        }
    }

    /// The state of the heap that no container accounts for. `can_count` says that the language has inventories.
    pub fn rest(&self, measured: &Measurements, cases: &mut Cases, can_count: bool) -> Described {
        let is_rest = |case: &Case| case.series == Series::Described(REST.to_owned());
        let stage = self.growth.map(|growth| self.assess(growth, cases, can_count, measured));
        // Growth that a container has turned out to account for is that container's case, and a small one needs no proof.
        let stays = |case: &Case| match stage {
            Some(stage) if stage.is_harmless() => case.is_confirmed() && self.share_of_rest() >= 0.5,
            _ => stage.is_some() || case.course.gain() >= CACHE_BYTES,
        };
        cases.all.retain(|case| !is_rest(case) || stays(case));
        let growth = self.growth.zip(stage).filter(|(_, stage)| !stage.is_harmless()).map(|(growth, stage)| {
            let pace = Pace::of_bytes(growth.trend.rate * self.share_of_rest(), growth.trend);
            Description { pace, stage, memory: "host".to_owned(), words: self.words(&mut cases.sources) }
        });
        Described { name: REST.to_owned(), level: measured.heap.level(), growth }
    }

    fn share_of_rest(&self) -> f64 {
        self.growth.map_or(1.0, |growth| 1.0 - self.in_containers / growth.trend.rate)
    }

    fn assess(&self, growth: HeapGrowth, cases: &Cases, can_count: bool, measured: &Measurements) -> Stage {
        // The size of objects that own themselves cannot be measured, and they are the likeliest cause.
        let is_claimed = cases.all.iter().any(Case::hides_heap);
        let has_suspect = cases.all.iter().any(|case| case.is_rising() && case.own_heap.is_some());
        let (share, trend) = (self.share_of_rest(), growth.trend);
        let is_counted = !can_count || self.inventories.has_seen_large(growth, measured);
        // The containers' sizes are estimates. What is left beside them counts only if it is large, and they are harmless.
        let is_beside = share >= 0.25 && growth.gain * share >= LARGE_BYTES && !has_suspect;
        if !is_claimed && share < 0.5 && is_beside {
            Stage::Unproven(Sign::Small)
        } else if is_claimed || share < 0.5 || growth.gain * share < CACHE_BYTES {
            // A few MiB are harmless only once it has been seen that no container grows.
            let is_unknown = trend.lasting && growth.gain >= WANDER_BYTES && !self.inventories.has_ever_answered;
            if can_count && is_unknown && !is_claimed { Stage::Suspected } else { Stage::Harmless(Acquittal::TooSmall) }
        } else if !trend.lasting {
            Stage::Suspected
        } else if may_be_kernels(trend.rate, measured) {
            Stage::Unproven(Sign::Kernels)
        } else if trend.persistence < PERSISTENCE {
            Stage::Unproven(Sign::Slowing)
        } else if growth.gain * share < LARGE_BYTES || !is_counted {
            Stage::Unproven(Sign::Small)
        } else {
            Stage::Leak
        }
    }

    fn words(&self, sources: &mut Sources) -> Finding {
        Finding {
            kind: Kind::HostGrowth,
            sites: self.line.iter().cloned().map(Place::at).collect(),
            source: self.line.iter().filter_map(|line| sources.excerpt(line)).collect(),
            explanation: "The process's heap grows steadily, by more than its tensors and graphs explain.".to_owned(),
            change: "Free or limit whatever is allocated with every step or sample.".to_owned(),
            ..Finding::default()
        }
    }

    pub fn wants_inventory(&self, measured: &Measurements, cases: &Cases) -> bool {
        let is_due = match self.growth {
            Some(growth) => self.inventories.is_due(growth, measured),
            None => cases.all.iter().any(is_unverified) && self.inventories.is_check_due(measured.step),
        };
        is_due && self.search.is_none()
    }

    /// Whether the growth is nearing a size at which it matters if new shapes account for it. Only tracing shows those.
    pub fn needs_shapes(&self) -> bool {
        self.growth.is_some_and(|growth| growth.gain * self.share_of_rest() >= CACHE_BYTES / 2.0)
    }

    /// Counts the containers, and gives each that is more than a log to the cases.
    pub fn take_inventory(&mut self, measured: &Measurements, cases: &mut Cases, objects: &dyn Objects) {
        let Some(growth) = self.growth else { return self.check_containers(measured, cases, objects) };
        let steps = self.inventories.steps_since_last(growth, measured);
        let least_bytes = steps.map_or(u64::MAX, |steps| steps * OBJECTS_PER_STEP as u64);
        let grown = objects.inventory(self.inventories.reach, least_bytes).into_iter();
        let all = grown.filter_map(|container| Some(Container::new(container, steps?)));
        // What claims far more than the heap gains is replaced as it goes, or refers to what was there before.
        let all = all.filter(|container| container.rate <= measured.heap.rate * MOST_OVERCOUNT);
        let (mut lasting, young): (Vec<_>, Vec<_>) = all.partition(|container| container.has_lasted(growth, measured));
        let is_open = young.iter().chain(&lasting).any(|container| {
            let is_leak =
                |case: &Case| case.is_confirmed() && container.holder.as_ref().is_some_and(|it| case.is_held_by(it));
            container.matters(measured) && !cases.all.iter().any(is_leak)
        });
        self.inventories.taken(growth, measured, is_open);
        if steps.is_none() {
            return;
        }

        join_by_holder(&mut lasting);
        self.in_containers = lasting.iter().map(|container| container.rate).sum();
        self.attribute_rest(&mut lasting, growth, measured);
        let is_most = |it: &Container| it.kind() == Some(HolderKind::Uncollected) && it.rate * 2.0 >= growth.trend.rate;
        self.is_garbage = lasting.iter().any(is_most);
        if self.is_garbage && growth.gain >= WANDER_BYTES {
            cases.outcomes.add(String::new(), garbage_note("Python objects", growth.gain as u64, measured.step));
        }
        // A container that has stopped growing has no part in what the heap still gains.
        cases.all.iter_mut().filter(|case| case.series == Series::Container).for_each(|case| case.own_heap = Some(0.0));
        for container in lasting {
            let (matters, evidence) = (container.matters(measured), container.evidence());
            let since = growth.trend.since.max(measured.step.saturating_sub(container.age));
            let pace = Pace { since, ..Pace::of_bytes(container.rate, growth.trend) };
            let is_known = |holder| cases.all.iter().any(|case| case.is_held_by(holder));
            if container.holder.as_ref().is_some_and(|holder| matters || is_known(holder)) {
                cases.take_container(container.holder.unwrap_or_default(), pace, evidence, measured);
            }
        }
    }

    /// The heap has lost its trend. Finds out which of the containers that were growing have really stopped.
    fn check_containers(&mut self, measured: &Measurements, cases: &mut Cases, objects: &dyn Objects) {
        let grown: Vec<_> =
            objects.inventory(self.inventories.reach, 0).into_iter().filter_map(|container| container.holder).collect();
        self.inventories.checked(measured.step);
        for case in cases.all.iter_mut().filter(|case| is_unverified(case)) {
            match grown.iter().any(|holder| case.is_held_by(holder)) {
                true => case.course.rebase(),
                false => case.own_heap = Some(0.0),
            }
        }
    }

    /// Gives the growth that no container's size accounts for to one whose entries cannot be measured.
    fn attribute_rest(&mut self, containers: &mut Vec<Container>, growth: HeapGrowth, measured: &Measurements) {
        // The compiler's caches are many containers of the same library, and all have the one cause.
        if containers.iter().any(|container| container.kind() == Some(HolderKind::CompiledGraphs)) {
            containers.retain(|it| {
                it.kind() == Some(HolderKind::CompiledGraphs)
                    || it.holder.as_ref().is_some_and(|it| it.is_users && !it.kind.is_garbage())
            });
            self.in_containers = containers.iter().map(|container| container.rate).sum();
        }
        let (share, trend) = (self.share_of_rest(), growth.trend);
        let is_large = growth.gain * share >= CACHE_BYTES && !may_be_kernels(trend.rate, measured);
        let is_cause = |container: &&mut Container| {
            // Young garbage comes and goes, so it is the cause only if there is more of it with each rise of the heap.
            let keeps_pace =
                |kind: HolderKind| !kind.is_garbage() || 2.0 * container.entries * trend.period as f64 >= 1.0;
            container.contents == Contents::Opaque
                && container.kind().is_some_and(keeps_pace)
                && (is_large || container.matters(measured))
        };
        if let Some(container) = containers.iter_mut().find(is_cause).filter(|_| share > 0.5) {
            container.rate += trend.rate - std::mem::replace(&mut self.in_containers, trend.rate);
        }
    }

    /// Starts the search for a line, if a leak of the heap has none.
    pub fn begin_search(&mut self, step: u64, cases: &Cases) {
        for case in cases.all.iter().filter(|case| lacks_line(case) && case.has_trend) {
            if !self.searched.contains(&case.finding.id) {
                self.searched.push(case.finding.id);
                self.search.get_or_insert(step);
            }
        }
    }

    pub fn is_searching(&self) -> bool {
        self.search.is_some()
    }

    /// Takes in a step of that search. Gives whether it has found a line.
    pub fn continue_search(
        &mut self,
        measured: &Measurements,
        cases: &mut Cases,
        objects: Option<&dyn Objects>,
    ) -> bool {
        let Some((began, objects)) = self.search.take().zip(objects) else { return false };
        // Python fills its own caches at any line, which must not be blamed for what native code leaks.
        let least = measured.heap.rate * 2.0 * LEAST_SHARE;
        let line = match objects.heap_line(least, measured.step >= began + LINE_SEARCH_STEPS) {
            LineSearch::Running => {
                self.search = Some(began);
                None
            }
            LineSearch::Done(line) => line,
        };
        // The search finds the line of whatever grows most, which may be another case's.
        let is_taken =
            |place: &Place| cases.all.iter().any(|it| it.series != Series::Sites && it.finding.sites.contains(place));
        let Some(place) = line.clone().map(Place::at).filter(|place| !is_taken(place)) else { return false };
        let Some(case) = cases.all.iter_mut().find(|case| lacks_line(case)) else { return false };
        self.line = line.filter(|_| case.series != Series::Container);
        case.made = vec![place];
        case.list_lines(&mut cases.sources);
        true
    }

    /// The remark on growth that no case accounts for.
    pub fn note(&self, measured: &Measurements, cases: &Cases) -> Option<Note> {
        let HeapGrowth { trend, gain, .. } = self.growth.filter(|growth| growth.gain >= WANDER_BYTES)?;
        let is_explained = self.is_garbage || !cases.all.is_empty();
        (trend.lasting && !is_explained).then(|| {
            let what = match self.share_of_rest() <= 0.5 {
                true => "Most of it is in small records, such as the entries of a log.",
                false if may_be_kernels(trend.rate, measured) => {
                    "Inputs keep coming in new shapes, and libtorch caches kernels for each shape."
                }
                false => "Libraries cause such growth while they fill caches of limited size.",
            };
            let (rate, gain) = (signed_bytes(trend.rate), bytes(gain as u64));
            let text = format!("The heap grows by {rate} per step, {gain} since step {}. {what}", trend.since);
            Note { kind: NoteKind::SlowGrowth, text, is_minor: true }
        })
    }
}

/// Whether it is a container that was growing when it was last counted.
fn is_unverified(case: &Case) -> bool {
    case.series == Series::Container && case.has_trend
}

fn lacks_line(case: &Case) -> bool {
    let is_own_heap = case.series == Series::Container || case.series == Series::Described(REST.to_owned());
    is_own_heap && case.stage == Stage::Leak && case.finding.sites.is_empty()
}

/// Whether the kernels for new shapes can account for the heap's growth at `rate`.
fn may_be_kernels(rate: f64, measured: &Measurements) -> bool {
    measured.new_shapes * KERNEL_BYTES >= rate
}
