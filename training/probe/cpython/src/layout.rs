//! Where each release of CPython keeps the fields that have no accessor, or whose accessor allocates or is audited.
//!
//! The offsets are in bytes, for 64-bit builds with the GIL, and do not change within a release. To add a release, print
//! them with `offsetof` from its internal headers, and run the Python tests on it.

use std::ffi::c_void;
use std::sync::OnceLock;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

pub type Address = *mut c_void;

/// Fields of `_PyInterpreterFrame`, or in 3.10 of `PyFrameObject`, and the way there from a thread's state.
pub struct Layout {
    pub minor: u8,
    /// The pointers to follow from `PyThreadState` to the innermost frame.
    pub innermost: &'static [usize],
    pub previous: usize,
    pub code: usize,
    pub globals: usize,
    pub variables: usize,
    /// The next three are zero in 3.10, where a frame is an object, and a generator points to it.
    pub owner: usize,
    pub instruction: usize,
    pub in_generator: usize,
    /// `f_trace_lines` of `PyFrameObject`.
    pub trace_lines: usize,
    /// `co_flags` and `co_filename` of `PyCodeObject`.
    pub code_flags: usize,
    pub code_file: usize,
}

const PYTHON_3_10: Layout = Layout {
    minor: 10,
    innermost: &[24],
    previous: 24,
    code: 32,
    globals: 48,
    variables: 352,
    owner: 0,
    instruction: 0,
    in_generator: 0,
    trace_lines: 84,
    code_flags: 36,
    code_file: 104,
};
const PYTHON_3_11: Layout = Layout {
    minor: 11,
    innermost: &[56, 8],
    previous: 48,
    code: 32,
    globals: 8,
    variables: 72,
    owner: 69,
    instruction: 56,
    in_generator: 80,
    trace_lines: 44,
    code_flags: 48,
    code_file: 112,
};
const PYTHON_3_12: Layout = Layout {
    minor: 12,
    innermost: &[56, 0],
    previous: 8,
    code: 0,
    globals: 24,
    owner: 70,
    in_generator: 72,
    ..PYTHON_3_11
};
const PYTHON_3_13: Layout = Layout { minor: 13, innermost: &[72], ..PYTHON_3_12 };
const PYTHON_3_14: Layout = Layout { minor: 14, variables: 80, owner: 74, ..PYTHON_3_13 };
const PYTHON_3_15: Layout = Layout { minor: 15, ..PYTHON_3_14 };
const KNOWN: [&Layout; 6] = [&PYTHON_3_10, &PYTHON_3_11, &PYTHON_3_12, &PYTHON_3_13, &PYTHON_3_14, &PYTHON_3_15];

/// The fields that are in the same place in all of those releases.
pub mod offset {
    pub const THREAD_NEXT: usize = 8;
    pub const FRAME_DATA: usize = 24;
    /// `ob_size`, and also the only field of a cell, and the first of a weak reference, a method and a partial.
    pub const FIRST: usize = 16;
    pub const METHOD_SELF: usize = 24;
    pub const TEXT_STATE: usize = 32;
    pub const TYPE_NAME: usize = 24;
    pub const TYPE_BASIC_SIZE: usize = 32;
    pub const TYPE_ITEM_SIZE: usize = 40;
    pub const TYPE_VECTORCALL_OFFSET: usize = 56;
    pub const TYPE_DICT: usize = 264;
    pub const TYPE_MRO: usize = 344;
    pub const FUNCTION_QUALIFIED_NAME: usize = 40;
    pub const FUNCTION_CODE: usize = 48;
    pub const FUNCTION_DEFAULTS: usize = 56;
    pub const FUNCTION_KEYWORD_DEFAULTS: usize = 64;
    pub const FUNCTION_CLOSURE: usize = 72;
    /// `co_localsplusnames`, from 3.11 on.
    pub const CODE_VARIABLES: usize = 96;
    /// These are numpy's, whose `PyArrayObject` is part of its stable interface.
    pub const ARRAY_DATA: usize = 16;
    pub const ARRAY_RANK: usize = 24;
    pub const ARRAY_SIZES: usize = 32;
    pub const ARRAY_BASE: usize = 48;
    pub const ARRAY_DTYPE: usize = 56;
    pub const ARRAY_FLAGS: usize = 64;
    pub const DTYPE_KIND: usize = 24;
}

pub fn layout(py: Python<'_>) -> Option<&'static Layout> {
    static FOUND: OnceLock<Option<&'static Layout>> = OnceLock::new();
    *FOUND.get_or_init(|| {
        let version = py.version_info();
        KNOWN.into_iter().find(|known| (3, known.minor, 8) == (version.major, version.minor, size_of::<Address>()))
    })
}

/// Fails on a Python whose objects cannot be read.
pub fn check_version(py: Python<'_>) -> PyResult<()> {
    layout(py).map(drop).ok_or_else(|| {
        let (version, newest) = (py.version_info(), KNOWN[KNOWN.len() - 1].minor);
        PyRuntimeError::new_err(format!(
            "this leaktop knows 64-bit Python 3.10 to 3.{newest}, and not {}.{}. Look for a newer leaktop.",
            version.major, version.minor
        ))
    })
}

/// # Safety
/// `base` points to a live structure that has a `T` at this offset.
pub unsafe fn field<T: Copy>(base: Address, offset: usize) -> T {
    // SAFETY: as the caller promises.
    unsafe { base.byte_add(offset).cast::<T>().read() }
}
