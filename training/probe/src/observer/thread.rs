//! What one thread keeps between the callbacks of its operators.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use leaktop_diagnosis::FixId;
use leaktop_protocol::peak::Role;
use leaktop_protocol::site::{ADOPTED, SiteId};
use leaktop_protocol::timeline::Phase;
use parking_lot::Mutex;

use super::calls::Call;
use super::locator::{Located, Locator};
use super::loops::Loops;
use super::made::Made;
use super::meter::Moment;
use super::mute::muted;
use super::nursery::{Batch, Making};
use super::shared::Observer;
use super::taint::Flow;
use crate::counters::journal::{Activity, Cue};
use crate::runtime::ModuleId;
use crate::shim::{self, Device, Id, Leaf, Object, Operator, Seen, Treatment, WeakNode};
use crate::system::{process, python};
use crate::{counters, gate};

/// With this many sightings and no step in sight, the ledger takes them early.
const CROWDED: usize = 1 << 15;
/// The clock is read once in so many operators, or after one that has made this many bytes and so taken a while.
const OPERATORS_PER_CLOCK: u32 = 32;
const SLOW_BYTES: u64 = 1 << 20;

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
#[derive(Clone, Copy, Default)]
struct Running {
    site: SiteId,
    module: ModuleId,
    phase: Phase,
    in_function: bool,
    /// Where its gradients would go. It is only worked out while anything is tainted.
    flow: Flow,
    /// The fix that has turned grad mode off for it.
    suppressed_by: Option<FixId>,
    /// The fix whose taint its outputs get.
    tainted_by: Option<FixId>,
}

impl Running {
    fn activity(self) -> Activity {
        Activity { site: Some(self.site), module: self.module, phase: self.phase }
    }
}

/// Only an optimizer's step goes unwatched.
const UNWATCHED: Activity = Activity { site: None, module: 0, phase: Phase::Optimizer };

pub struct Thread {
    pub observer: Arc<Observer>,
    batch: Arc<Mutex<Batch>>,
    locator: RefCell<Locator>,
    loops: RefCell<Loops>,
    attention: Cell<Attention>,
    running: Cell<Running>,
    made: RefCell<Made>,
    /// Whether it has a stack of the user's.
    has_stack: Cell<bool>,
    is_crowded: Cell<bool>,
    until_clock: Cell<u32>,
    /// The storage of the leaf whose accumulator is running.
    leaf: Cell<Id>,
}

impl Thread {
    pub fn new(observer: Arc<Observer>) -> Self {
        Self {
            batch: observer.nursery.new_batch(),
            observer,
            locator: RefCell::default(),
            attention: Cell::new(Attention::Watched),
            running: Cell::default(),
            made: RefCell::default(),
            loops: RefCell::default(),
            until_clock: Cell::new(0),
            leaf: Cell::new(0),
            has_stack: Cell::new(false),
            is_crowded: Cell::new(false),
        }
    }

    fn id(&self) -> usize {
        Arc::as_ptr(&self.batch) as usize
    }

    pub fn take_batch(&self) -> Batch {
        std::mem::take(&mut self.batch.lock())
    }

    pub fn begin_unwatched(&self) -> bool {
        self.end_unwatched();
        if self.attention.get() != Attention::Watched || gate::is_inside() || !self.observer.switch.is_tracing() {
            return false;
        }
        let is_suspended = self.observer.is_lone_thread(self.id());
        self.observer.gate.enter();
        self.attention.set(Attention::Unwatched { is_suspended });
        counters::book().note_moment(UNWATCHED, Cue::Part);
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
        counters::book().note_moment(UNWATCHED, Cue::End);
        self.observer.gate.leave();
        if is_suspended {
            shim::suspend_callbacks(false);
        }
    }

    fn leave(&self) {
        self.observer.gate.leave();
        if self.is_crowded.take() {
            self.observer.calls.make(Call::Sweep);
        }
    }

    fn moment(&self, site: SiteId) -> Moment {
        let in_optimizer = self.observer.sites.flags(site).in_optimizer.load(Relaxed);
        Moment { step: self.observer.step.load(Relaxed) + 1, site: Some(site), in_optimizer }
    }

    /// Lets the engine release dead objects, and see a step that is long or in which memory piles up.
    fn between_operators(&self, site: SiteId, module: ModuleId, is_forward: bool) {
        let Observer { meter, calls, churn, switch, .. } = &*self.observer;
        if switch.has_just_resumed() {
            calls.make(Call::Resume);
        }
        if churn.take_sweep() {
            calls.make(Call::Sweep);
        }
        let moment = self.moment(site);
        let is_product = self.observer.sites.flags(site).is_product.load(Relaxed);
        let is_looping = is_forward && !moment.in_optimizer;
        let round = is_looping.then(|| self.loops.borrow_mut().note((site, module), is_product, moment.step)).flatten();
        if let Some(round) = round.filter(|_| meter.has_piled_up(moment)) {
            calls.make(Call::Piling(round));
        }
        if self.until_clock.replace(self.until_clock.get().checked_sub(1).unwrap_or(OPERATORS_PER_CLOCK)) == 0 {
            calls.pulse_if_due();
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
        let Located { site, module, stack } =
            self.locator.borrow_mut().locate(operator, self.has_stack.get(), &self.observer);
        if let (Some(stack), Some(interpreter)) = (stack, &runtime.interpreter) {
            if stack.in_data_worker {
                self.attention.set(Attention::InDataWorker);
                shim::suspend_callbacks(true);
                return Treatment::Ignore;
            }
            if stack.in_task {
                sites.flags(site).in_task.store(true, Relaxed);
            }
            // A step can end here, outside the gate and before the operator has made anything.
            if let Some(module) = stack.new_module_call {
                muted(|| interpreter.module_calls.begin(stack.hash, module, operator.grad_mode));
            }
        }
        self.between_operators(site, module, is_forward && self.has_stack.get());
        if is_forward && self.has_stack.get() {
            self.observer.last_forward_site.store(site, Relaxed);
            self.observer.note_forward_thread(self.id());
        }
        self.observer.gate.enter();

        let fix = sites.flags(site).no_grad.load(Relaxed);
        let suppressed_by = (fix != 0 && operator.grad_mode && is_forward).then_some(fix);
        let can_taint = (operator.grad_mode || operator.in_custom_function) && taint.is_on();
        let flow = if can_taint { Flow::of(operator.name) } else { Flow::Nowhere };
        self.running.set(Running {
            site,
            module,
            phase: if is_forward { Phase::Forward } else { Phase::Backward },
            in_function: operator.in_custom_function,
            flow,
            suppressed_by,
            tainted_by: None,
        });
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
                Self::keep(&mut self.batch.lock(), seen, ADOPTED, Running::default());
            }
        }
        self.running.set(running);
    }

    pub fn outputs(&self, outputs: impl Iterator<Item = Seen>, outermost: bool) {
        let running @ Running { site, flow, tainted_by, .. } = self.running.get();
        let Observer { meter, runtime, held_over, shapes, sites, churn, .. } = &*self.observer;
        let flags = sites.flags(site);
        let is_product = outermost && flags.is_product.load(Relaxed);
        let tainted_by = tainted_by.filter(|_| outermost && flow != Flow::Nowhere);
        let (mut tainted, mut has_node, mut is_reading_due) = (Vec::new(), false, false);
        let mut batch = self.batch.lock();
        let (mut storages, mut has_new_storage, mut made) = (0, false, self.made.borrow_mut());
        for seen in outputs {
            has_node |= matches!(seen.object, Object::Node(_));
            if let Object::Storage(storage) = &seen.object
                && seen.size.bytes > 0
                && !seen.maybe_older
            {
                let step = self.observer.step.load(Relaxed) + 1;
                let (added, is_due) = meter.add(storage, seen.size, step, runtime.starts_late);
                is_reading_due |= is_due;
                if seen.size.device.kind == Device::CPU {
                    churn.allocated(added);
                }
                if seen.size.bytes >= SLOW_BYTES {
                    self.until_clock.set(0);
                }
            }
            if let Object::Storage(storage) = &seen.object {
                has_new_storage |=
                    made.see(storage.address(), seen.maybe_older, outermost.then_some(seen.shape), &mut batch);
            }
            if is_product && storages == 0 && matches!(seen.object, Object::Storage(_)) {
                shapes.note(site, flags, seen.shape, seen.size.device);
            }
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
            let is_found = seen.maybe_older && runtime.starts_late;
            Self::keep(&mut batch, seen, if is_found { ADOPTED } else { site }, running);
        }
        if has_node && self.has_stack.get() {
            self.observer.note_graph_thread(self.id());
        }
        if outermost {
            batch.finished_inner_tensors = batch.inner_tensors.len();
        }
        self.is_crowded.set(outermost && batch.len() >= CROWDED);
        made.is_in_graph |= has_node || running.in_function;
        drop((batch, made));
        tainted.into_iter().for_each(|(object, fix)| self.observer.taint.add(object, fix));
        if has_node {
            held_over.node_was_made();
        }
        if is_reading_due && meter.read_due(self.moment(site)) {
            self.observer.calls.make(Call::Record);
        }
        if has_new_storage && !outermost {
            counters::book().note_moment(running.activity(), Cue::Part);
        }
    }

    fn keep(batch: &mut Batch, seen: Seen, site: SiteId, Running { module, in_function, .. }: Running) {
        match seen.object {
            Object::Tensor(tensor) if seen.inner => batch.inner_tensors.push((tensor, site)),
            Object::Tensor(tensor) => batch.tensors.push((tensor, site)),
            Object::Storage(storage) => {
                batch.storages.push((storage, site, seen.size, Making { shape: seen.shape, module, in_function }))
            }
            Object::Node(node) => batch.nodes.push((node, site)),
        }
    }

    pub fn end(&self, failed: bool) {
        let refused = self.observer.out_of_memory.operator_ended(failed);
        self.made.borrow_mut().end(self.running.get().activity(), if failed { Cue::Failure } else { Cue::End });
        self.leave();
        if let Some(device) = refused {
            let round = self.loops.borrow().round(self.observer.step.load(Relaxed) + 1);
            self.observer.calls.make(Call::Refused(device, self.running.get().site, round));
        }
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
        self.leaf.set(leaf.storage);
        self.batch.lock().reached.push(leaf);
    }

    pub fn end_node(&self, gradient: Id) {
        if gradient != 0 {
            counters::book().set_role(gradient, Role::Gradients);
            self.batch.lock().gradients.push((self.leaf.get(), gradient));
        }
        self.leave();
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
