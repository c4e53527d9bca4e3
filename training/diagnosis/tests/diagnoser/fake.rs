//! A process that is nothing but counts. Each tensor and node is its own, and a site's newest die first.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use leaktop_diagnosis::snapshot::{Node, Snapshot, Storage, Tensor};
use leaktop_diagnosis::{
    ContainerGrowth, Contents, Diagnoser, Enforced, FixId, Holder, Leaf, LineSearch, Objects, Optimizers, Order,
    Ownership, Reach, Search, StepExtras, Subject,
};
use leaktop_protocol::event::{Language, Sample, SiteCounts};
use leaktop_protocol::finding::{Diagnosis, Verdict};
use leaktop_protocol::site::{Line, Site, SiteId};

/// Work that takes time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Snapshot,
    Inventory(Reach),
    /// For this many leaks.
    Search(usize),
}

/// The steps in which a site's live objects were made.
#[derive(Default)]
struct Births {
    tensors: Vec<u64>,
    nodes: Vec<u64>,
    bytes: u64,
}

#[derive(Default)]
pub struct Fake {
    pub step: u64,
    pub backward_lag: Option<u64>,
    pub leaves: Vec<Leaf>,
    pub optimizers: Option<Optimizers>,
    /// What every holder is like. Each line has its own, unless this has a pattern.
    pub holder: Holder,
    /// What one container on the heap gains with each step: an entry of so many bytes.
    pub container: Option<(u64, Contents)>,
    /// A second container, of objects: the step after which it gains an entry with each step, and an entry's bytes.
    pub late_container: Option<(u64, u64)>,
    pub is_evaluating: bool,
    pub new_shapes: u64,
    /// Stands for the lines at which steps end.
    pub running_loop: u64,
    /// The step from which the container on the heap is full.
    pub full_at: Option<u64>,
    pub in_force: Vec<Order>,
    pub work: RefCell<Vec<(u64, Work)>>,
    last_inventory: Cell<u64>,
    births: BTreeMap<SiteId, Births>,
}

impl Fake {
    fn note(&self, work: Work) {
        self.work.borrow_mut().push((self.step, work));
    }

    fn holder_at(&self, lines: &[Line]) -> Holder {
        let pattern = if self.holder.pattern.is_empty() { format!("{lines:?}") } else { self.holder.pattern.clone() };
        let [path, name, expression] = ["kept"; 3].map(str::to_owned);
        Holder { path, name, expression, pattern, is_users: true, ..self.holder.clone() }
    }
}

impl Subject for Fake {
    fn running_loop(&self) -> u64 {
        self.running_loop
    }

    fn snapshot(&mut self) -> Option<Snapshot> {
        self.note(Work::Snapshot);
        let mut snapshot = Snapshot { step: self.step, ..Snapshot::default() };
        for (&site, births) in &self.births {
            let first_node = snapshot.nodes.len();
            snapshot.nodes.extend(births.nodes.iter().map(|&born| Node { site, born, ..Node::default() }));
            for (index, &born) in births.tensors.iter().enumerate() {
                let (address, bytes) = (snapshot.tensors.len(), births.bytes / births.tensors.len() as u64);
                let grad_fn = (index < births.nodes.len()).then_some(first_node + index);
                let storage = Some(address);
                snapshot.storages.push(Storage { address, site, born, bytes });
                snapshot.tensors.push(Tensor {
                    address,
                    site,
                    born,
                    element_bytes: bytes,
                    storage,
                    grad_fn,
                    ..Tensor::default()
                });
            }
        }
        Some(snapshot)
    }

    /// Site `n` is on line `n`.
    fn sites_from(&mut self, known: usize) -> Vec<Site> {
        let site = |id| Site { id, stack: vec![Line { file: "train.py".into(), line: id }], ..Site::default() };
        (known as SiteId..=self.births.keys().max().copied().unwrap_or(0)).map(site).collect()
    }

    fn backward_lag(&self, _: SiteId) -> Option<u64> {
        self.backward_lag
    }

    fn leaves_behind(&mut self, _: &[SiteId]) -> Option<Vec<Leaf>> {
        Some(self.leaves.clone())
    }

    fn heap_in_use(&self) -> Option<u64> {
        None
    }

    fn objects(&self) -> Option<&dyn Objects> {
        Some(self)
    }

    fn enforce(&mut self, order: Order) -> Enforced {
        self.in_force.push(order);
        Enforced { has_acted: true, ..Enforced::default() }
    }

    fn lift(&mut self, fix: FixId) {
        self.in_force.retain(|order| order.id != fix);
    }
}

impl Objects for Fake {
    fn holders(&self, leaks: &[Search]) -> Vec<Ownership> {
        self.note(Work::Search(leaks.len()));
        leaks.iter().map(|leak| Ownership::Held(Box::new(self.holder_at(&leak.lines)))).collect()
    }

    fn inventory(&self, reach: Reach, _: u64) -> Vec<ContainerGrowth> {
        self.note(Work::Inventory(reach));
        let now = self.step.min(self.full_at.unwrap_or(u64::MAX));
        let before = self.last_inventory.replace(now);
        let first = self.container.map(|(each, contents)| (0, each, contents));
        let late = self.late_container.map(|(start, each)| (start, each, Contents::Objects));
        let growth = |(start, each, contents): (u64, u64, Contents)| {
            let (length, added) = (now.saturating_sub(start), now.saturating_sub(before.max(start)));
            let holder = Some(self.holder_at(&[Line { file: "train.py".into(), line: start as u32 }]));
            // As in Python, one that was empty at the last count has nothing to be compared with.
            let has_grown = added > 0 && (start == 0 || before > start);
            has_grown.then_some(ContainerGrowth { holder, length, added, bytes: added * each, contents })
        };
        first.into_iter().chain(late).filter_map(growth).collect()
    }

    fn optimizers(&self) -> Option<Optimizers> {
        self.optimizers.clone()
    }

    fn heap_line(&self, _: f64, is_last: bool) -> LineSearch {
        if is_last { LineSearch::Done(Some(Line { file: "train.py".into(), line: 99 })) } else { LineSearch::Running }
    }
}

pub struct Training {
    pub diagnoser: Diagnoser,
    pub fake: Fake,
    pub host_free: Option<u64>,
}

pub fn tensors(site: SiteId, count: u64) -> SiteCounts {
    SiteCounts { site, tensors: count, bytes: count * 1000, nodes: 0 }
}

pub fn graphs(site: SiteId, count: u64) -> SiteCounts {
    SiteCounts { nodes: count, ..tensors(site, count) }
}

impl Training {
    pub fn new(plans: &[&str]) -> Self {
        let plans = plans.iter().map(|plan| plan.parse().expect("a valid plan")).collect();
        Self { diagnoser: Diagnoser::new(Language::Python, plans, false), fake: Fake::default(), host_free: None }
    }

    pub fn take(&mut self, sample: &Sample, program_heap: Option<u64>) -> Diagnosis {
        self.fake.step = sample.step;
        for row in &sample.sites {
            let births = self.fake.births.entry(row.site).or_default();
            births.tensors.resize(row.tensors as usize, sample.step);
            births.nodes.resize(row.nodes as usize, sample.step);
            births.bytes = row.bytes;
        }
        self.diagnoser.observe(
            sample,
            StepExtras { program_heap, new_shapes: self.fake.new_shapes, ..StepExtras::default() },
            &mut self.fake,
        );
        self.diagnoser.diagnosis(&self.fake)
    }

    pub fn sample(&self, step: u64, sites: Vec<SiteCounts>) -> Sample {
        let backward_nodes = u64::from(!self.fake.is_evaluating);
        let tensors = sites.iter().map(|row| row.tensors).sum();
        Sample { step, ms: 10.0, tensors, backward_nodes, sites, host_free: self.host_free, ..Sample::default() }
    }

    /// The diagnosis after each of the steps up to `last`.
    pub fn each(&mut self, last: u64, counts: impl Fn(u64, &mut Fake) -> Vec<SiteCounts> + Copy) -> Vec<Diagnosis> {
        (self.fake.step + 1..=last).map(|step| self.until(step, counts)).collect()
    }

    /// Goes on up to step `last`, at 10 ms a step. `counts` gives each step's sites.
    pub fn until(&mut self, last: u64, mut counts: impl FnMut(u64, &mut Fake) -> Vec<SiteCounts>) -> Diagnosis {
        for step in self.fake.step + 1..=last {
            let sites = counts(step, &mut self.fake);
            self.take(&self.sample(step, sites), None);
        }
        self.diagnoser.diagnosis(&self.fake)
    }
}

/// The verdicts in the order in which they came.
pub fn verdicts(diagnoses: &[Diagnosis]) -> Vec<Verdict> {
    let mut verdicts: Vec<_> = diagnoses.iter().map(|diagnosis| diagnosis.verdict).collect();
    verdicts.dedup();
    verdicts
}
