//! Finds the tensors behind a notebook's results, which the agent then measures.

use leaktop_cpython::{Object, Shape};
use pyo3::prelude::*;

use super::walk::{Edge, Visitor, Walk};

struct Tensors<'h>(Vec<Object<'h>>);

impl<'h> Visitor<'h> for Tensors<'h> {
    fn edge(&mut self, edge: Edge<'h>, shape: Shape, is_first: bool) {
        self.0.extend(Some(edge.to).filter(|_| is_first && shape == Shape::Tensor));
    }
}

/// For each group of objects in turn, the tensors that it leads to and no earlier group does. The walk enters neither
/// the `shell` nor any module, class or function.
#[pyfunction]
pub fn tensors_behind(py: Python<'_>, groups: Vec<Vec<Py<PyAny>>>, shell: Py<PyAny>) -> Vec<Vec<Py<PyAny>>> {
    let found = leaktop_cpython::read(py, |heap| {
        let mut walk = Walk::new(heap, heap.namespaces().chain([heap.object(&shell)]));
        let behind = |group: &Vec<Py<PyAny>>| {
            let mut tensors = Tensors(Vec::new());
            let is_data = |&object: &Object| !matches!(heap.shape(object), Shape::Class | Shape::Function);
            walk.follow(group.iter().map(|object| heap.object(object)).filter(is_data), &mut tensors);
            if tensors.0.iter().any(|&tensor| heap.tensor_contents(tensor, false).is_some_and(|it| it.grad != 0)) {
                walk.follow_gradients(&mut tensors);
            }
            tensors.0.into_iter().map(|tensor| heap.keep(tensor)).collect()
        };
        groups.iter().map(behind).collect()
    });
    found.unwrap_or_default()
}
