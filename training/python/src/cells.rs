//! Names a notebook's cells as IPython's tracebacks do, in place of the files that it makes up for them.

use leaktop_diagnosis::remember_source;
use leaktop_protocol::site::Line;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

/// Each file with its name. A cell that is run again keeps its first number, and so its sites.
static NAMES: Mutex<Vec<(String, String)>> = Mutex::new(Vec::new());

/// `sys.modules`, taken ahead, since a program may have replaced `__import__` by Python code.
static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();

/// Call it as a session starts, which numbers the cells anew.
pub fn begin(py: Python<'_>) -> PyResult<()> {
    NAMES.lock().clear();
    MODULES.get_or_try_init(py, || Ok(py.import("sys")?.getattr("modules")?.cast_into()?.unbind())).map(drop)
}

/// What the user knows a file as. It reads dictionaries and plain attributes only, so no bytecode runs.
pub fn name(py: Python<'_>, file: String) -> String {
    let known = NAMES.lock().iter().find(|(known, _)| *known == file).map(|(_, name)| name.clone());
    let learn = || {
        let (number, text) = number_and_text(py, &file).ok()??;
        let name = format!("Cell In[{number}]");
        remember_source(name.clone(), text);
        NAMES.lock().push((file.clone(), name.clone()));
        Some(name)
    };
    known.or_else(learn).unwrap_or(file)
}

/// A line of Python's, as the user knows it.
pub fn line(py: Python<'_>, (file, line): (String, u32)) -> Line {
    Line { file: name(py, file), line }
}

/// The other way round.
pub fn pythons_line(Line { file, line }: &Line) -> (String, u32) {
    (NAMES.lock().iter().find(|(_, name)| name == file).map_or(file, |(file, _)| file).clone(), *line)
}

fn number_and_text(py: Python<'_>, file: &str) -> PyResult<Option<(u64, String)>> {
    let Some(modules) = MODULES.get(py).map(|modules| modules.bind(py)) else { return Ok(None) };
    let (Some(shells), Some(lines)) =
        (modules.get_item("IPython.core.interactiveshell")?, modules.get_item("linecache")?)
    else {
        return Ok(None);
    };
    let shell = shells.getattr("InteractiveShell")?.getattr("_instance")?;
    let text_in =
        |cache| PyResult::Ok(lines.getattr(cache)?.get_item(file)?.get_item(2)?.extract::<Vec<String>>()?.concat());
    if let Ok(numbers) = shell.getattr("compile")?.getattr("_filename_map") {
        return Ok(Some((numbers.get_item(file)?.extract()?, text_in("cache")?)));
    }
    // IPython 7, which Colab has, keeps no such map, but has a cache of its own in linecache.
    let text = text_in("_ipython_cache")?;
    let inputs: Vec<String> = shell.getattr("history_manager")?.getattr("input_hist_parsed")?.extract()?;
    let in_name = file.strip_prefix("<ipython-input-").and_then(|rest| rest.split('-').next()?.parse().ok());
    let in_history = || inputs.iter().position(|input| input.trim_end() == text.trim_end()).map(|index| index as u64);
    // The body of a cell magic is in no history, but it is the cell that runs now.
    let number = in_name.or_else(in_history).map_or_else(|| shell.getattr("execution_count")?.extract(), Ok)?;
    Ok(Some((number, text)))
}
