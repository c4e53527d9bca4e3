//! Hears of outermost module calls where light mode sees no operator, and nothing else ends a step.

use leaktop_cpython::without_collection;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

/// Takes the place of `Module.__call__`. As a descriptor it is done before the call begins, so it adds no frame to the
/// program's stack, whose depth is limited.
#[pyclass(frozen)]
struct CallDescriptor {
    original: Py<PyAny>,
    on_call: Box<dyn Fn(&Bound<'_, PyAny>) + Send + Sync>,
}

#[pymethods]
impl CallDescriptor {
    fn __get__<'py>(
        this: &Bound<'py, Self>,
        module: &Bound<'py, PyAny>,
        class: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        // A tracer that replaces the method for a while puts back what the class gave it.
        if module.is_none() {
            return Ok(this.clone().into_any());
        }
        (this.get().on_call)(module);
        this.get().original.bind(this.py()).call_method1(intern!(this.py(), "__get__"), (module, class))
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        args.iter().take(1).for_each(|module| (self.on_call)(&module));
        self.original.bind(args.py()).call(args, kwargs)
    }

    fn __getattr__<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        self.original.bind(py).getattr(name)
    }
}

pub struct Listener {
    /// `torch.nn.Module`.
    class: Py<PyAny>,
}

impl Listener {
    pub fn new(py: Python<'_>) -> PyResult<Self> {
        Ok(Self { class: py.import("torch.nn")?.getattr("Module")?.unbind() })
    }

    /// Gives whether it now listens. It does not once anything is compiled, since that would be compiled again.
    pub fn start(&self, py: Python<'_>, on_call: impl Fn(&Bound<'_, PyAny>) + Send + Sync + 'static) -> bool {
        let has_compiled = leaktop_cpython::read(py, |heap| {
            let counters = heap.namespace("torch._dynamo.utils").and_then(|utils| utils.item("counters"));
            ["frames", "stats"].into_iter().filter_map(|name| counters?.item(name)).any(|it| heap.length(it) > 0)
        });
        let install = || {
            let class = self.class.bind(py);
            let original = class.getattr(intern!(py, "__call__"))?.unbind();
            class.setattr(intern!(py, "__call__"), CallDescriptor { original, on_call: Box::new(on_call) })
        };
        has_compiled == Some(false) && without_collection(py, install).is_ok()
    }

    /// If the program has wrapped the method since, ours stays beneath its wrapper.
    pub fn stop(&self, py: Python<'_>) {
        let (class, name) = (self.class.bind(py), intern!(py, "__call__"));
        if let Some(ours) = class.getattr(name).ok().and_then(|it| it.cast_into::<CallDescriptor>().ok()) {
            let _ = without_collection(py, || class.setattr(name, &ours.get().original));
        }
    }
}
