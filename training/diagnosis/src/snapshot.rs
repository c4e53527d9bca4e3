//! The live graph and ledger at one step boundary, as plain data. Indices point within the snapshot.

use std::rc::Rc;

use leaktop_protocol::site::SiteId;

use crate::policy::pace::OLD_AGE;

/// The newest live objects, up to a bound.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// The steps complete. An object made in the step that has just ended has this as `born`.
    pub step: u64,
    /// Autograd nodes.
    pub nodes: Vec<Node>,
    /// Tensors.
    pub tensors: Vec<Tensor>,
    /// Storages.
    pub storages: Vec<Storage>,
}

/// An autograd node.
#[derive(Debug, Default)]
pub struct Node {
    /// Such as `AddBackward0`.
    pub name: Rc<str>,
    /// Where it was made.
    pub site: SiteId,
    /// In which step.
    pub born: u64,
    /// The nodes that it passes gradients to.
    pub next: Vec<usize>,
    /// The input tensors that it still keeps for backward.
    pub saved: Vec<usize>,
    /// Whether it accumulates the gradient of a leaf.
    pub is_accumulator: bool,
    /// That leaf.
    pub leaf: Option<usize>,
}

/// A tensor.
#[derive(Debug, Default)]
pub struct Tensor {
    /// Its address, by which Python can find its variable.
    pub address: usize,
    /// Where it was made.
    pub site: SiteId,
    /// In which step.
    pub born: u64,
    /// Its sizes.
    pub shape: Vec<i64>,
    /// Such as `float32`.
    pub dtype: Rc<str>,
    /// Such as `cuda:0` or `cpu, pinned`.
    pub device: Rc<str>,
    /// The bytes of its own elements, which may be far fewer than its storage has.
    pub element_bytes: u64,
    /// How many references keep it alive.
    pub owners: u32,
    /// Its storage.
    pub storage: Option<usize>,
    /// The node that made it.
    pub grad_fn: Option<usize>,
    /// Its gradient.
    pub grad: Option<usize>,
    /// The tensor that it is a view of.
    pub base: Option<usize>,
    /// Whether it is a leaf that requires grad.
    pub is_parameter: bool,
    /// Whether it is a parameter that has been in a graph but never received a gradient.
    pub lacks_gradient: bool,
}

/// A block of tensor memory.
#[derive(Debug, Default)]
pub struct Storage {
    /// Its address, by which Python can find a tensor that uses it.
    pub address: usize,
    /// Where it was made.
    pub site: SiteId,
    /// In which step.
    pub born: u64,
    /// Its size.
    pub bytes: u64,
}

impl Snapshot {
    /// Whether something born in step `born` has outlived the step after its own.
    pub fn is_old(&self, born: u64) -> bool {
        born + OLD_AGE <= self.step
    }

    /// The nodes that no other node points to. Something outside the graph keeps each of them alive.
    pub fn heads(&self) -> Vec<usize> {
        let mut is_head: Vec<_> = self.nodes.iter().map(|node| !node.is_accumulator).collect();
        for &next in self.nodes.iter().flat_map(|node| &node.next) {
            is_head[next] = false;
        }
        (0..self.nodes.len()).filter(|&node| is_head[node]).collect()
    }

    /// Every node that `roots` keep alive, themselves included.
    pub fn reach(&self, roots: &[usize]) -> Vec<usize> {
        let mut seen = vec![false; self.nodes.len()];
        let (mut reached, mut pending) = (Vec::new(), roots.to_vec());
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut seen[node], true) {
                reached.push(node);
                pending.extend(&self.nodes[node].next);
            }
        }
        reached
    }

    /// The nodes, each after all that it points to.
    pub fn inputs_first(&self) -> Vec<usize> {
        let mut waiting = vec![0_u32; self.nodes.len()];
        for &next in self.nodes.iter().flat_map(|node| &node.next) {
            waiting[next] += 1;
        }
        let mut order: Vec<_> = (0..self.nodes.len()).filter(|&node| waiting[node] == 0).collect();
        let mut done = 0;
        while let Some(&node) = order.get(done) {
            done += 1;
            for &next in &self.nodes[node].next {
                waiting[next] -= 1;
                if waiting[next] == 0 {
                    order.push(next);
                }
            }
        }
        order.reverse();
        order
    }
}

impl Tensor {
    /// `float32[64, 10] on cpu`.
    pub fn describe(&self) -> String {
        format!("{}{:?} on {}", self.dtype, self.shape, self.device)
    }
}
