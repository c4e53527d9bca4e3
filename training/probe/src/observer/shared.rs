//! What all threads share during one watch.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use leaktop_protocol::site::SiteId;

use super::calls::Calls;
use super::churn::Churn;
use super::held_over::HeldOver;
use super::meter::Meter;
use super::nursery::Nursery;
use super::out_of_memory::OutOfMemory;
use super::shapes::Shapes;
use super::switch::Switch;
use super::taint::Taint;
use crate::gate::Gate;
use crate::runtime::Runtime;
use crate::shim;
use crate::sites::Sites;

/// A thread counts as the only one that runs operators once no other has for this many steps.
const LONE_STEPS: u64 = 64;
const SEVERAL_THREADS: usize = usize::MAX;

pub struct Observer {
    pub runtime: Runtime,
    pub sites: Arc<Sites>,
    pub nursery: Nursery,
    pub churn: Churn,
    pub shapes: Shapes,
    pub taint: Taint,
    pub out_of_memory: OutOfMemory,
    /// Steps completed.
    pub step: AtomicU64,
    /// Nodes that backward has run in this step.
    pub backward_nodes: AtomicU64,
    /// Whether inputs that the ledger does not know are taken in.
    pub adopts_inputs: AtomicBool,
    pub calls: Calls,
    pub meter: Meter,
    pub switch: Switch,
    pub held_over: HeldOver,
    pub gate: Gate,
    /// The site of the latest operator outside backward. Backward's own threads have no stack, and go by this.
    pub last_forward_site: AtomicU32,
    last_forward_thread: AtomicUsize,
    /// The thread that has built all graphs so far, 0 before the first, or else [`SEVERAL_THREADS`].
    graph_thread: AtomicUsize,
    lone_from_step: AtomicU64,
}

impl Observer {
    pub fn new(runtime: Runtime, sites: Arc<Sites>) -> Self {
        Self {
            adopts_inputs: AtomicBool::new(runtime.starts_late),
            runtime,
            sites,
            nursery: Nursery::default(),
            churn: Churn::default(),
            shapes: Shapes::default(),
            taint: Taint::default(),
            out_of_memory: OutOfMemory::default(),
            step: AtomicU64::new(0),
            backward_nodes: AtomicU64::new(0),
            calls: Calls::default(),
            meter: Meter::default(),
            switch: Switch::default(),
            held_over: HeldOver::default(),
            gate: Gate::default(),
            last_forward_site: AtomicU32::new(0),
            last_forward_thread: AtomicUsize::new(0),
            graph_thread: AtomicUsize::new(0),
            lone_from_step: AtomicU64::new(0),
        }
    }

    pub fn watch_inputs_if_needed(&self) {
        shim::watch_inputs(self.adopts_inputs.load(Relaxed) || self.taint.is_on());
    }

    /// Takes note that `thread`, any number that is its own, runs an operator outside backward.
    pub fn note_forward_thread(&self, thread: usize) {
        if self.last_forward_thread.load(Relaxed) != thread && self.last_forward_thread.swap(thread, Relaxed) != 0 {
            self.lone_from_step.store(self.step.load(Relaxed) + LONE_STEPS, Relaxed);
        }
    }

    pub fn note_graph_thread(&self, thread: usize) {
        let with_this = |known| {
            (known != thread && known != SEVERAL_THREADS).then_some(if known == 0 { thread } else { SEVERAL_THREADS })
        };
        let _ = self.graph_thread.fetch_update(Relaxed, Relaxed, with_this);
    }

    /// Whether one trainer may be held up on this site while another goes on.
    pub fn can_trainers_interleave(&self, site: SiteId) -> bool {
        self.graph_thread.load(Relaxed) == SEVERAL_THREADS || self.sites.flags(site).in_task.load(Relaxed)
    }

    pub fn is_lone_thread(&self, thread: usize) -> bool {
        self.last_forward_thread.load(Relaxed) == thread && self.step.load(Relaxed) >= self.lone_from_step.load(Relaxed)
    }
}
