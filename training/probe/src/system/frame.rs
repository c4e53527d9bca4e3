//! Reads a running Python function's variables without the function noticing.
//!
//! Before Python 3.13, `frame.f_locals` writes the variables into the dictionary that `locals()` gave the program, and
//! keeps them alive there. The layouts of those releases no longer change, so this reads the frame's own slots.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::LazyLock;

use super::optional_function;

type Object = *mut c_void;

/// Byte offsets of the code object and of the first variable: in `PyFrameObject` for 3.10, and after that in the
/// `_PyInterpreterFrame` that it points to.
struct Layout {
    data_pointer: Option<usize>,
    code: usize,
    slots: usize,
}

fn layout(minor_version: usize) -> Option<Layout> {
    match minor_version {
        _ if size_of::<Object>() != 8 => None,
        10 => Some(Layout { data_pointer: None, code: 32, slots: 352 }),
        11 => Some(Layout { data_pointer: Some(24), code: 32, slots: 72 }),
        12 => Some(Layout { data_pointer: Some(24), code: 0, slots: 72 }),
        _ => None,
    }
}

/// Appends the frame's variable with this `index` to `list`, if it is bound. It runs no Python, so no thread can change
/// the frame meanwhile. It appends nothing if the frame does not have `code` where the layout says.
///
/// # Safety
/// The caller holds the lock of Python 3.`minor_version`. `frame` is a frame of `code`, which has more than `index`
/// variables, and `list` is a list.
unsafe extern "C" fn append_variable(frame: Object, code: Object, minor_version: usize, index: usize, list: Object) {
    type Append = unsafe extern "C" fn(Object, Object) -> c_int;
    // SAFETY: this is its type in CPython.
    static APPEND: LazyLock<Option<Append>> = LazyLock::new(|| unsafe { optional_function(c"PyList_Append") });
    let (Some(layout), Some(append)) = (layout(minor_version), *APPEND) else { return };
    // SAFETY: as the caller promises, these offsets are within the frame. A slot is null or a live object.
    unsafe {
        let read = |base: Object, offset| base.byte_add(offset).cast::<Object>().read();
        let data = layout.data_pointer.map_or(frame, |offset| read(frame, offset));
        let is_known = !data.is_null() && read(data, layout.code) == code;
        let value = if is_known { read(data, layout.slots + index * size_of::<Object>()) } else { ptr::null_mut() };
        if !value.is_null() {
            append(list, value);
        }
    }
}

/// The address of the C function that reads a frame's variable, for Python to call through ctypes.
pub fn frame_reader() -> usize {
    append_variable as *const () as usize
}
