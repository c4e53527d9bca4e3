//! What one thread keeps between the callbacks of its operators.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use leaktop_diagnosis::FixId;
use leaktop_protocol::site::{ADOPTED, SiteId};
use parking_lot::Mutex;

use super::locator::{Located, Locator};
use super::mute::muted;
use super::nursery::Batch;
use super::shared::Observer;
use super::taint::Flow;
use crate::gate;
use crate::shim::{self, Leaf, Object, Operator, Seen, Treatment, WeakNode};
use crate::system::{process, python};

/// With this many sightings and no step in sight, the ledger takes them early.
const CROWDED: usize = 1 << 15;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Attention {
    Watched,
    /// For a stretch, during which the thread counts as inside the gate. If no other thread runs operators, the
    /// callbacks are suspended too, which is cheaper.
    Unwatched {
        is_suspended: bool,
    },
    /// For good.
    InDataWorker,
}

/// The running operator, or the last one.
#[derive(Clone, Copy)]
struct Running {
    site: SiteId,
    /// Where its gradients would go. It is only worked out while anything is tainted.
    flow: Flow,
    /// The fix that has turned grad mode off for it.
    suppressed_by: Option<FixId>,
    /// The fix whose taint its outputs get.
    tainted_by: Option<FixId>,
}

pub struct Thread {
    pub observer: Arc<Observer>,
    batch: Arc<Mutex<Batch>>,
    locator: RefCell<Locator>,
    attention: Cell<Attention>,
    running: Cell<Running>,
    /// Whether it has a stack of the user's.
    has_stack: Cell<bool>,
    is_crowded: Cell<bool>,
}

impl Thread {
    pub fn new(observer: Arc<Observer>) -> Self {
        Self {
            batch: observer.nursery.new_batch(),
            observer,
            locator: RefCell::default(),
            attention: Cell::new(Attention::Watched),
            running: Cell::new(Running { site: ADOPTED, flow: Flow::Nowhere, suppressed_by: None, tainted_by: None }),
            has_stack: Cell::new(false),
            is_crowded: Cell::new(false),
        }
    }

    fn id(&self) -> usize {
        Arc::as_ptr(&self.batch) as usize
    }

    pub fn begin_unwatched(&self) -> bool {
        self.end_unwatched();
        if self.attention.get() != Attention::Watched || gate::is_inside() {
            return false;
        }
        let is_suspended = self.observer.is_lone_thread(self.id());
        self.observer.gate.enter();
        self.attention.set(Attention::Unwatched { is_suspended });
        if is_suspended {
            shim::suspend_callbacks(true);
        }
        true
    }

    pub fn is_unwatched(&self) -> bool {
        matches!(self.attention.get(), Attention::Unwatched { .. })
    }

    pub fn end_unwatched(&self) {
        let Attention::Unwatched { is_suspended } = self.attention.get() else { return };
        self.attention.set(Attention::Watched);
        self.observer.gate.leave();
        if is_suspended {
            shim::suspend_callbacks(false);
        }
    }

    pub fn leave(&self) {
        self.observer.gate.leave();
        if self.is_crowded.take()
            && let Some(absorb) = self.observer.on_crowding.get()
        {
            muted(absorb);
        }
    }

    pub fn begin(&self, operator: &Operator) -> Treatment {
        if self.attention.get() != Attention::Watched {
            return Treatment::Ignore;
        }
        let Observer { runtime, sites, taint, .. } = &*self.observer;
        let is_forward = !gate::is_inside();
        if is_forward && !self.has_stack.get() {
            self.has_stack.set(runtime.interpreter.is_none() || python::runs_on_this_thread());
        }
        let Located { site, stack } = self.locator.borrow_mut().locate(operator, self.has_stack.get(), &self.observer);
        if let (Some(stack), Some(interpreter)) = (stack, &runtime.interpreter) {
            if stack.in_data_worker {
                self.attention.set(Attention::InDataWorker);
                shim::suspend_callbacks(true);
                return Treatment::Ignore;
            }
            // A step can end here, outside the gate and before the operator has made anything.
            if let Some(module) = stack.new_module_call {
                muted(|| interpreter.module_calls.begin(stack.hash, module, operator.grad_mode));
            }
        }
        if is_forward && self.has_stack.get() {
            self.observer.last_forward_site.store(site, Relaxed);
            self.observer.note_forward_thread(self.id());
        }
        self.observer.gate.enter();

        let fix = sites.flags(site).no_grad.load(Relaxed);
        let suppressed_by = (fix != 0 && operator.grad_mode && is_forward).then_some(fix);
        let can_taint = (operator.grad_mode || operator.in_custom_function) && taint.is_on();
        let flow = if can_taint { Flow::of(operator.name) } else { Flow::Nowhere };
        self.running.set(Running { site, flow, suppressed_by, tainted_by: None });
        if suppressed_by.is_some() { Treatment::WatchWithoutGrad } else { Treatment::Watch }
    }

    pub fn inputs(&self, inputs: impl Iterator<Item = Seen>, of_first_input: usize, any_requires_grad: bool) {
        let mut running = self.running.get();
        if any_requires_grad && running.suppressed_by.is_some() {
            self.observer.sites.flags(running.site).suppressed.store(true, Relaxed);
            running.tainted_by = running.suppressed_by;
        }
        let adopts = self.observer.adopts_inputs.load(Relaxed);
        for (index, seen) in inputs.enumerate() {
            let gets_gradient =
                running.flow == Flow::ToAll || (running.flow == Flow::ToFirst && index < of_first_input);
            if gets_gradient && running.tainted_by.is_none() && matches!(seen.object, Object::Tensor(_)) {
                running.tainted_by = self.observer.taint.source(seen.object.id());
            }
            if adopts {
                Self::keep(&mut self.batch.lock(), seen, ADOPTED);
            }
        }
        self.running.set(running);
    }

    pub fn outputs(&self, outputs: impl Iterator<Item = Seen>, outermost: bool) {
        let Running { site, flow, tainted_by, .. } = self.running.get();
        let tainted_by = tainted_by.filter(|_| outermost && flow != Flow::Nowhere);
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
                (Object::Storage(storage), _) if seen.is_written => batch.written.push(storage.id()),
                _ => {}
            }
            // If the ledger does not know it, then it predates the monitor.
            let is_found = seen.maybe_older && self.observer.runtime.starts_late;
            Self::keep(&mut batch, seen, if is_found { ADOPTED } else { site });
        }
        self.is_crowded.set(outermost && batch.len() >= CROWDED);
        drop(batch);
        self.observer.shells.free(tensors, storages);
        tainted.into_iter().for_each(|(object, fix)| self.observer.taint.add(object, fix));
    }

    fn keep(batch: &mut Batch, seen: Seen, site: SiteId) {
        match seen.object {
            Object::Tensor(tensor) if seen.inner => batch.inner_tensors.push((tensor, site)),
            Object::Tensor(tensor) => batch.tensors.push((tensor, site)),
            Object::Storage(storage) => batch.storages.push((storage, site, seen.size)),
            Object::Node(node) => batch.nodes.push((node, site)),
        }
    }

    pub fn end(&self, failed: bool) {
        self.observer.out_of_memory.operator_ended(failed.then(|| self.running.get().site));
        self.leave();
    }

    pub fn begin_node(&self, node: Option<WeakNode>) {
        self.enter_backward();
        if let Some(node) = node {
            if self.observer.taint.is_on() {
                self.observer.taint.backward_needed(node.id());
            }
            self.batch.lock().ran.push((node, self.observer.last_forward_site.load(Relaxed)));
        }
    }

    pub fn begin_accumulator(&self, leaf: Leaf) {
        self.enter_backward();
        self.batch.lock().reached.push(leaf);
    }

    fn enter_backward(&self) {
        self.observer.gate.enter();
        self.observer.backward_nodes.fetch_add(1, Relaxed);
    }
}

/// An optimizer's step may have raised, and ended the thread, in an unwatched stretch.
impl Drop for Thread {
    fn drop(&mut self) {
        if !process::is_forked() {
            self.end_unwatched();
        }
    }
}
