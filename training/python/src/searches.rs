//! Puts the diagnosis's questions to the agent's `Searches`.

use std::sync::Arc;
use std::time::Duration;

use leaktop_diagnosis::{Grower, HeapLook, Holder, Kept, Objects, Optimizers, Search};
use leaktop_probe::{Backlog, bytes_in_use, with_handlers_deferred};
use pyo3::prelude::*;

use crate::{aside, cells, keepers};

/// With more allocated blocks than this, a collection takes over a few tenths of a second.
const FEW_BLOCKS: usize = 4_000_000;

pub struct Searches {
    searches: Arc<Py<PyAny>>,
    /// Imported ahead, since a program may have replaced `__import__` by Python code.
    gc: Py<PyModule>,
    sys: Py<PyModule>,
}

impl Searches {
    pub fn new(searches: &Bound<'_, PyAny>) -> PyResult<Self> {
        let import = |name| searches.py().import(name).map(Bound::unbind);
        Ok(Self { searches: Arc::new(searches.clone().unbind()), gc: import("gc")?, sys: import("sys")? })
    }

    fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T> + Send + 'static,
    ) -> Option<T> {
        aside::ask(&self.searches, question)
    }
}

/// Stays on the training thread, since a finalizer may need a lock that this thread holds.
fn collect(gc: &Bound<'_, PyModule>) -> PyResult<()> {
    if gc.call_method0("isenabled")?.is_truthy()? && gc.call_method0("get_threshold")?.get_item(0)?.is_truthy()? {
        with_handlers_deferred(|| gc.call_method0("collect"))?;
    }
    Ok(())
}

impl Backlog for Searches {
    fn find(&self, leaks: Vec<Vec<Kept>>, take: &mut dyn FnMut(Vec<usize>)) {
        let plain = |kept: &Vec<Kept>| Vec::from_iter(kept.iter().map(|kept| (kept.tensor, kept.storage, kept.born)));
        let leaks: Vec<_> = leaks.iter().map(plain).collect();
        let ask = move |searches: &Bound<'_, PyAny>| searches.call_method1("backlog", (leaks,))?.extract();
        if let Some((addresses, tensors)) = self.ask::<(Vec<usize>, Py<PyAny>)>(ask) {
            take(addresses);
            Python::try_attach(|py| tensors.drop_ref(py));
        }
    }
}

impl Objects for Searches {
    fn are_few(&self) -> bool {
        let blocks = |py: Python<'_>| self.sys.bind(py).call_method0("getallocatedblocks")?.extract::<usize>();
        Python::try_attach(|py| blocks(py).is_ok_and(|blocks| blocks < FEW_BLOCKS)).unwrap_or(false)
    }

    fn collect_garbage(&self) -> u64 {
        let in_use = || bytes_in_use().map_or(0, |(bytes, _)| bytes);
        let freed = Python::try_attach(|py| {
            let before = in_use();
            collect(self.gc.bind(py)).map_or(0, |()| before.saturating_sub(in_use()))
        });
        freed.unwrap_or(0)
    }

    fn holders(&self, leaks: &[Search], time: Duration) -> Vec<Holder> {
        let plain = |Search { kept, lines, is_pile, are_casts }: &Search| {
            let kept: Vec<_> = kept.iter().map(|kept| (kept.tensor, kept.storage, kept.born)).collect();
            let lines: Vec<_> = lines.iter().map(cells::pythons_line).collect();
            (kept, lines, *is_pile, *are_casts)
        };
        let leaks: Vec<_> = leaks.iter().map(plain).collect();
        let found = self.ask(move |searches| {
            let found = searches.call_method1("holders", (leaks, time.as_secs_f64()))?;
            found.try_iter()?.map(|found| keepers::holder(&found?)).collect()
        });
        found.unwrap_or_default()
    }

    fn inventory(&self, least_bytes: u64, time: Duration) -> Vec<Grower> {
        let found = self.ask(move |searches| {
            let found = searches.call_method1("inventory", (least_bytes, time.as_secs_f64()))?;
            found.try_iter()?.map(|found| keepers::grower(&found?)).collect()
        });
        found.unwrap_or_default()
    }

    fn optimizers(&self) -> Option<Optimizers> {
        self.ask(|searches| {
            let (last_steps, parameters, may_train_by_hand): (_, Vec<_>, _) =
                searches.call_method0("optimizers")?.extract()?;
            Ok(Optimizers { last_steps, parameters: parameters.into_iter().collect(), may_train_by_hand })
        })
    }

    fn heap_line(&self, longest_step: Duration, least: f64, is_last: bool) -> HeapLook {
        let arguments = (longest_step.as_secs_f64(), least, is_last);
        let look = self.ask(move |searches| {
            let (is_over, line): (bool, Option<_>) = searches.call_method1("heap_line", arguments)?.extract()?;
            Ok((is_over, line.map(|line| cells::line(searches.py(), line))))
        });
        match look.unwrap_or((true, None)) {
            (false, _) => HeapLook::Looking,
            (true, line) => HeapLook::Done(line),
        }
    }
}
