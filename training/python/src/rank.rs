//! The rank that only the program knows. The session reads those that launchers put in the environment.

use pyo3::prelude::*;

/// It may be asked within an operator, so it reads only dictionaries and calls only native code.
pub fn own(py: Python<'_>) -> Option<u32> {
    let (group, spawned) = leaktop_cpython::read(py, |heap| {
        // Older releases of torch keep it in a global.
        let group = heap
            .namespace("torch.distributed.distributed_c10d")
            .and_then(|c10d| c10d.item("_default_pg").or_else(|| heap.attribute(c10d.item("_world")?, "_default_pg")));
        let spawned = || {
            let process = heap.namespace("multiprocessing.process")?.item("_current_process")?;
            heap.attribute(process, "_target")?
                .member("__module__")
                .filter(|it| it.is_text("torch.multiprocessing.spawn"))?;
            // Its arguments are the function and then the index.
            heap.attribute(process, "_args")?.element(1)?.integer()?.try_into().ok()
        };
        (group.filter(|group| !group.is_none()).map(|group| heap.keep(group)), spawned())
    })?;
    // On a later machine the index is not the rank.
    let in_group = group.and_then(|group| group.bind(py).call_method0("rank").ok()?.extract().ok());
    in_group.or(spawned.filter(|_| std::env::var_os("RANK").is_none()))
}
