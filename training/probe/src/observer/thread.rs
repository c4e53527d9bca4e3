//! What one thread keeps between the callbacks of its operators.

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use leaktop_protocol::site::{ADOPTED, SiteId};
use parking_lot::Mutex;

use super::guesses::{Context, Guesses};
use super::nursery::Batch;
use super::{Observer, muted, scope, taint};
use crate::shim::{Id, Object, Seen, Verdict, WeakNode};
use crate::sites::{FixId, Origin, Stack};
use crate::system::{python, stack};

/// With this many sightings and no step in sight, the ledger takes them early.
const CROWDED: usize = 1 << 15;

pub struct Thread {
    pub observer: Arc<Observer>,
    batch: Arc<Mutex<Batch>>,
    guesses: RefCell<Guesses>,
    /// The site of the running operator, or of the last one.
    site: Cell<SiteId>,
    /// How many operators and backward nodes this thread is inside.
    depth: Cell<u32>,
    /// Whether it has a stack of the user's. The engine's device threads and libtorch's pools have none.
    runs_forward: Cell<bool>,
    /// A module call began untraced, so the next operator that is traced in it only seems to open it.
    is_in_untraced_call: Cell<bool>,
    passes_gradients: Cell<bool>,
    /// The fix that has turned grad mode off for the running operator.
    suppressed_by: Cell<Option<FixId>>,
    /// The fix whose taint the running operator's outputs get.
    tainted_by: Cell<Option<FixId>>,
    is_crowded: Cell<bool>,
}

impl Thread {
    pub fn new(observer: Arc<Observer>) -> Self {
        Self {
            batch: observer.nursery.new_batch(),
            observer,
            guesses: RefCell::default(),
            site: Cell::new(ADOPTED),
            depth: Cell::new(0),
            runs_forward: Cell::new(false),
            is_in_untraced_call: Cell::new(false),
            passes_gradients: Cell::new(false),
            suppressed_by: Cell::new(None),
            tainted_by: Cell::new(None),
            is_crowded: Cell::new(false),
        }
    }

    pub fn is_busy(&self) -> bool {
        self.depth.get() > 0
    }

    fn enter(&self) {
        if self.depth.replace(self.depth.get() + 1) == 0 {
            self.observer.gate.enter();
        }
    }

    pub fn leave(&self) {
        if self.depth.replace(self.depth.get().saturating_sub(1)) == 1 {
            self.observer.gate.leave();
        }
        if self.is_crowded.take() {
            muted(|| self.observer.relieve());
        }
    }

    pub fn begin(&self, op: &CStr, stack_depth: usize, grad_mode: bool) -> Verdict {
        let is_forward = !self.is_busy();
        if is_forward && !self.runs_forward.get() {
            self.runs_forward.set(self.observer.runtime.interpreter.is_none() || python::runs_on_this_thread());
        }
        let site = self.find_site(op, stack_depth);
        self.site.set(site);
        if is_forward && self.runs_forward.get() {
            self.observer.last_forward_site.store(site, Relaxed);
        }
        self.enter();

        let fix = self.observer.sites.flags(site).no_grad.load(Relaxed);
        let is_suppressed = fix != 0 && grad_mode && is_forward;
        self.suppressed_by.set(is_suppressed.then_some(fix));
        self.tainted_by.set(None);
        self.passes_gradients.set(grad_mode && self.observer.taint.is_on() && taint::passes_gradients(op));
        if is_suppressed { Verdict::WatchWithoutGrad } else { Verdict::Watch }
    }

    fn find_site(&self, op: &CStr, stack_depth: usize) -> SiteId {
        let Observer { sites, runtime, .. } = &*self.observer;
        let previous =
            if self.runs_forward.get() { self.site.get() } else { self.observer.last_forward_site.load(Relaxed) };
        let context = Context { previous, op: op.as_ptr() as usize, stack_depth, scopes: scope::fingerprint() };
        let guess = self.guesses.borrow_mut().guess(&context, self.observer.step.load(Relaxed));
        let trusted = guess.filter(|guess| {
            let flags = sites.flags(guess.site);
            let may_end_step = || guess.opens_call && runtime.interpreter.as_ref().is_some_and(|it| it.follows_call());
            !flags.suspect.load(Relaxed) && flags.no_grad.load(Relaxed) == 0 && !may_end_step()
        });
        if let Some(guess) = trusted {
            self.is_in_untraced_call.set(self.is_in_untraced_call.get() || guess.opens_call);
            return guess.site;
        }

        let op = op.to_string_lossy().into_owned();
        let (site, opens_call) = if self.runs_forward.get() {
            let (stack, opens_call) = match &runtime.interpreter {
                Some(interpreter) => {
                    let (trace, opens_call) = muted(|| interpreter.trace());
                    (Stack::Lines(trace), opens_call)
                }
                None => (Stack::Native(stack::capture()), false),
            };
            (sites.id(Origin { op, scopes: scope::names(), stack }), opens_call)
        } else {
            (sites.id_beside(previous, op), false)
        };
        let opens_call = opens_call && !self.is_in_untraced_call.take();
        self.guesses.borrow_mut().learn(context, site, opens_call);
        site
    }

    pub fn inputs(&self, inputs: impl Iterator<Item = Seen>, any_requires_grad: bool) {
        if any_requires_grad && self.suppressed_by.get().is_some() {
            self.observer.sites.flags(self.site.get()).suppressed.store(true, Relaxed);
            self.tainted_by.set(self.suppressed_by.get());
        }
        let adopts = self.observer.adopts_inputs.load(Relaxed);
        for seen in inputs {
            if self.passes_gradients.get()
                && self.tainted_by.get().is_none()
                && matches!(seen.object, Object::Tensor(_))
            {
                self.tainted_by.set(self.observer.taint.source(seen.object.id()));
            }
            if adopts {
                Self::keep(&mut self.batch.lock(), seen, ADOPTED);
            }
        }
    }

    pub fn outputs(&self, outputs: impl Iterator<Item = Seen>, outermost: bool) {
        let tainted_by = self.tainted_by.get().filter(|_| outermost && self.passes_gradients.get());
        let mut tainted = Vec::new();
        let mut batch = self.batch.lock();
        let (mut tensors, mut storages) = (0, 0);
        for seen in outputs {
            tensors += usize::from(matches!(seen.object, Object::Tensor(_)));
            storages += usize::from(matches!(seen.object, Object::Storage(_)));
            match (&seen.object, tainted_by) {
                (Object::Tensor(tensor), Some(fix)) if seen.carries_grad => {
                    tainted.push((Object::Tensor(tensor.clone()), fix))
                }
                (Object::Node(node), Some(fix)) => tainted.push((Object::Node(node.clone()), fix)),
                _ => {}
            }
            // If the ledger does not know it, then it predates the monitor.
            let is_found = seen.maybe_older && self.observer.runtime.starts_late;
            Self::keep(&mut batch, seen, if is_found { ADOPTED } else { self.site.get() });
        }
        self.is_crowded.set(outermost && batch.len() >= CROWDED);
        drop(batch);
        self.observer.tensor_shells.free(tensors);
        self.observer.storage_shells.free(storages);
        tainted.into_iter().for_each(|(object, fix)| self.observer.taint.add(object, fix));
    }

    fn keep(batch: &mut Batch, seen: Seen, site: SiteId) {
        match seen.object {
            Object::Tensor(tensor) if seen.inner => batch.inner_tensors.push((tensor, site)),
            Object::Tensor(tensor) => batch.tensors.push((tensor, site)),
            Object::Storage(storage) => batch.storages.push((storage, site)),
            Object::Node(node) => batch.nodes.push((node, site)),
        }
    }

    pub fn end(&self, failed: bool) {
        if failed {
            self.observer.operator_failed(self.site.get());
        }
        self.leave();
    }

    pub fn begin_node(&self, node: Option<WeakNode>, leaf: Option<Id>) {
        self.enter();
        self.observer.backward_nodes.fetch_add(1, Relaxed);
        match (leaf, node) {
            (Some(leaf), _) => self.batch.lock().trained.push(leaf),
            (None, Some(node)) => {
                if self.observer.taint.is_on() {
                    self.observer.taint.backward_ran(node.id());
                }
                self.batch.lock().ran.push((node, self.observer.last_forward_site.load(Relaxed)));
            }
            (None, None) => {}
        }
    }
}
