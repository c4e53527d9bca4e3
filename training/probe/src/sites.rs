//! Numbers each distinct operator, call stack and scope, and keeps what operators must know about it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use leaktop_diagnosis::FixId;
use leaktop_protocol::site::{ADOPTED, MAX_SITES, Place, Site, SiteId};
use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;

use crate::system::python;
use crate::system::signals::spawn_thread;
use crate::system::stack::Symboliser;
use crate::trace::Trace;

/// A diagnosis or a fix waits this long for lines, and then does without.
const SYMBOL_PATIENCE: Duration = Duration::from_secs(30);
/// The last site takes everything once the others are used up.
const OVERFLOW: SiteId = MAX_SITES as SiteId - 1;
/// A line may be given new scopes in this many steps, which is enough for training, validation and a test.
const MOST_RENAMINGS: usize = 4;
/// About the heap that one site takes, here and in its copies.
const SITE_BYTES: usize = 2048;
/// Parts of the names of the operators that apply weights.
const PRODUCTS: [&str; 11] =
    ["linear", "conv", "mm", "matmul", "einsum", "attention", "embedding", "lstm", "gru", "rnn", "compiled"];
const KERNEL_BUILDERS: [&str; 5] = ["conv", "attention", "lstm", "gru", "rnn"];

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Stack {
    Native(Box<[usize]>),
    Lines(Trace),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Origin {
    pub op: String,
    pub scopes: Vec<String>,
    pub stack: Stack,
}

/// What operators read of their site, without a lock.
#[derive(Default)]
pub struct Flags {
    /// The `no_grad` fix that covers it, or 0.
    pub no_grad: AtomicU32,
    /// That fix has run an operator of this site without grad.
    pub suppressed: AtomicBool,
    /// It may be leaking, so a guess must not stand in for its stack.
    pub suspect: AtomicBool,
    /// A Python optimizer runs it.
    pub in_optimizer: AtomicBool,
    /// A coroutine, a generator or a greenlet has run it.
    pub in_task: AtomicBool,
    /// Its operator applies weights.
    pub is_product: AtomicBool,
    /// It does so with a kernel that is built for each shape, whatever the dtype.
    pub builds_kernels: AtomicBool,
    /// A hash of the shape of such an operator's first result, or 0.
    pub first_shape: AtomicU64,
}

#[derive(Default)]
struct Table {
    ids: FxHashMap<Arc<Origin>, SiteId>,
    origins: Vec<Arc<Origin>>,
    /// The sites whose lines are known: a prefix of `origins`.
    described: Vec<Site>,
    no_grad: Vec<(FixId, Vec<Place>)>,
    /// For each operator and stack: its first scopes, and the steps in which it has had new ones.
    scopes: FxHashMap<(String, Stack), (Vec<String>, Vec<u64>)>,
    is_closed: bool,
}

impl Table {
    /// Takes off the scopes that are named anew step after step, as `batch 17` is. Each would make a site of its own,
    /// so that no site would ever be seen to grow.
    fn limit_scopes(&mut self, origin: &mut Origin, step: u64) {
        let key = (origin.op.clone(), origin.stack.clone());
        let (first, steps) = self.scopes.entry(key).or_insert_with(|| (origin.scopes.clone(), Vec::new()));
        if steps.len() < MOST_RENAMINGS && !steps.contains(&step) {
            steps.push(step);
        } else if !steps.contains(&step) {
            origin.scopes.retain(|scope| first.contains(scope));
        }
    }
}

pub struct Sites {
    table: Mutex<Table>,
    changed: Condvar,
    flags: Box<[Flags]>,
    count: AtomicUsize,
    described: AtomicUsize,
    /// The steps complete.
    pub step: AtomicU64,
}

impl Sites {
    /// Starts the thread that finds lines. It ends at [`Sites::close`].
    pub fn start() -> std::io::Result<Arc<Self>> {
        let sites = Arc::new(Self {
            table: Mutex::default(),
            changed: Condvar::new(),
            flags: std::iter::repeat_with(Flags::default).take(MAX_SITES).collect(),
            count: AtomicUsize::new(0),
            described: AtomicUsize::new(0),
            step: AtomicU64::new(0),
        });
        let adopted = sites.id(Self::nowhere("before the monitor"));
        debug_assert_eq!(adopted, ADOPTED);
        let shared = Arc::clone(&sites);
        spawn_thread("lines", move || shared.describe_all())?;
        Ok(sites)
    }

    fn nowhere(what: &str) -> Origin {
        Origin { op: what.to_owned(), scopes: Vec::new(), stack: Stack::Lines(Trace::default()) }
    }

    pub fn close(&self) {
        self.table.lock().is_closed = true;
        self.changed.notify_all();
    }

    pub fn id(&self, mut origin: Origin) -> SiteId {
        let mut table = self.table.lock();
        if !origin.scopes.is_empty() && !table.ids.contains_key(&origin) {
            table.limit_scopes(&mut origin, self.step.load(Relaxed));
        }
        if table.origins.len() >= OVERFLOW as usize && !table.ids.contains_key(&origin) {
            origin = Self::nowhere("all further sites");
        }
        if let Some(&id) = table.ids.get(&origin) {
            return id;
        }
        let (id, origin) = (table.origins.len() as SiteId, Arc::new(origin));
        let in_optimizer = matches!(&origin.stack, Stack::Lines(trace) if trace.in_optimizer);
        self.flags(id).in_optimizer.store(in_optimizer, Relaxed);
        self.flags(id).is_product.store(PRODUCTS.iter().any(|name| origin.op.contains(name)), Relaxed);
        self.flags(id).builds_kernels.store(KERNEL_BUILDERS.iter().any(|name| origin.op.contains(name)), Relaxed);
        table.ids.insert(Arc::clone(&origin), id);
        table.origins.push(origin);
        self.count.store(table.origins.len(), Relaxed);
        self.changed.notify_all();
        // Whether a fix covers the new site must be known before its operator runs.
        if !table.no_grad.is_empty() {
            drop(table);
            self.await_lines();
        }
        id
    }

    /// The site of `op` at the stack and scopes of another site.
    pub fn id_beside(&self, site: SiteId, op: String) -> SiteId {
        let origin = Origin::clone(&self.table.lock().origins[site as usize]);
        self.id(Origin { op, ..origin })
    }

    pub fn flags(&self, site: SiteId) -> &Flags {
        &self.flags[site as usize]
    }

    fn describe_all(&self) {
        let mut symboliser = Symboliser::default();
        let mut table = self.table.lock();
        while !table.is_closed {
            let id = table.described.len();
            let Some(origin) = table.origins.get(id).cloned() else {
                self.changed.wait(&mut table);
                continue;
            };
            let Trace { stack, library, in_optimizer } =
                parking_lot::MutexGuard::unlocked(&mut table, || match &origin.stack {
                    Stack::Native(addresses) => symboliser.trace(addresses),
                    Stack::Lines(trace) => trace.clone(),
                });
            let (op, scopes) = (origin.op.clone(), origin.scopes.clone());
            let site = Site { id: id as SiteId, op, scopes, stack, library, in_optimizer };
            self.flag_no_grad(&table.no_grad, &site);
            table.described.push(site);
            self.described.store(id + 1, Relaxed);
            self.changed.notify_all();
        }
    }

    fn flag_no_grad(&self, fixes: &[(FixId, Vec<Place>)], site: &Site) {
        let covering = fixes.iter().find(|(_, places)| places.iter().any(|place| place.covers(site)));
        self.flags(site.id).no_grad.store(covering.map_or(0, |fix| fix.0), Relaxed);
    }

    /// Replaces the `no_grad` fixes that are in force.
    pub fn set_no_grad(&self, fixes: Vec<(FixId, Vec<Place>)>) {
        let mut table = self.table.lock();
        table.described.iter().for_each(|site| self.flag_no_grad(&fixes, site));
        table.no_grad = fixes;
    }

    /// Waits until every site so far has its lines.
    pub fn await_lines(&self) {
        let wanted = self.count();
        let is_pending = |table: &mut Table| table.described.len() < wanted && !table.is_closed;
        if self.described.load(Relaxed) < wanted {
            python::unlocked(|| self.changed.wait_while_for(&mut self.table.lock(), is_pending, SYMBOL_PATIENCE));
        }
    }

    /// The sites from id `known` on whose lines have been found.
    pub fn described_from(&self, known: usize) -> Vec<Site> {
        if self.described.load(Relaxed) <= known {
            return Vec::new();
        }
        self.table.lock().described[known..].to_vec()
    }

    /// Whether every site so far has its lines.
    pub fn are_described(&self) -> bool {
        self.described.load(Relaxed) >= self.count()
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn heap_bytes(&self) -> usize {
        self.count() * SITE_BYTES
    }
}
