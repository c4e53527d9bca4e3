//! Reads what the agent's searches have found.

use leaktop_diagnosis::{Contents, Grower, Holder, Keeper, Keeping, Lifespan, Store};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::cells;

/// The variant whose name the attribute has.
fn variant<T: Copy + std::fmt::Debug>(found: &Bound<'_, PyAny>, attribute: &str, all: &[T]) -> PyResult<T> {
    let name: String = found.getattr(attribute)?.extract()?;
    let variant = all.iter().find(|variant| format!("{variant:?}") == name);
    variant.copied().ok_or_else(|| PyValueError::new_err(format!("{name} is no kind of {attribute}")))
}

/// A path may have a key with any characters, which need not be valid Unicode.
fn text(found: &Bound<'_, PyAny>, attribute: &str) -> PyResult<String> {
    Ok(found.getattr(attribute)?.str()?.to_string_lossy().into_owned())
}

fn keeper(found: &Bound<'_, PyAny>) -> PyResult<Keeper> {
    use Keeping::{Autocast, Cache, Container, Garbage, Hooks, Profiler, Sparse, Threads, TracedGraphs, Variable};
    let keepings = [Container, Variable, Sparse, Hooks, Cache, Threads, Autocast, Profiler, TracedGraphs, Garbage];
    let store = found.getattr("store")?.extract::<Option<((String, u32), _, _)>>()?;
    Ok(Keeper {
        path: text(found, "path")?,
        name: text(found, "name")?,
        spoken: text(found, "spoken")?,
        pattern: text(found, "pattern")?,
        address: found.getattr("address")?.extract()?,
        keeping: variant(found, "keeping", &keepings)?,
        lifespan: variant(found, "lifespan", &[Lifespan::Program, Lifespan::Call, Lifespan::Round])?,
        store: store.map(|(line, template, takes_number)| Store {
            line: cells::line(found.py(), line),
            template,
            takes_number,
        }),
        is_users: found.getattr("is_users")?.extract()?,
        is_read: found.getattr("is_read")?.extract()?,
        is_replaced: found.getattr("is_replaced")?.extract()?,
        is_marked: found.getattr("is_marked")?.extract()?,
        holds_parameters: found.getattr("holds_parameters")?.extract()?,
        length: found.getattr("length")?.extract()?,
        filled: found.getattr("filled")?.extract()?,
    })
}

pub fn holder(found: &Bound<'_, PyAny>) -> PyResult<Holder> {
    Ok(match found.extract::<bool>() {
        Ok(true) => Holder::Nobody,
        Ok(false) => Holder::Unknown,
        Err(_) => Holder::Found(Box::new(keeper(found)?)),
    })
}

pub fn grower(found: &Bound<'_, PyAny>) -> PyResult<Grower> {
    let named = found.getattr("keeper")?;
    Ok(Grower {
        keeper: (!named.is_none()).then(|| keeper(&named)).transpose()?,
        length: found.getattr("length")?.extract()?,
        added: found.getattr("added")?.extract()?,
        bytes: found.getattr("size")?.extract()?,
        contents: variant(found, "contents", &[Contents::Numbers, Contents::Objects, Contents::Opaque])?,
    })
}
