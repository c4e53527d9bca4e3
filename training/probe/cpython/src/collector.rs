//! Reads the collector's own lists, which have every object that can refer to another.

use pyo3::ffi;
use pyo3::prelude::*;

use crate::heap::Heap;
use crate::layout::{Address, field};
use crate::object::Object;

/// Each tracked object follows a header of two links, whose lowest bits are flags.
const HEADER_BYTES: usize = 16;
const LINK_FLAGS: usize = 3;
/// The interpreter has three generations in a row, each a header and two counts, and then the frozen objects.
const GENERATION_BYTES: usize = 24;
const GENERATIONS: usize = 3;

/// Runs native `work` that allocates, without letting that start a collection.
///
/// Before Python 3.12 any allocation may start one, which would run the program's finalizers here. `work` must neither
/// run bytecode nor release the GIL, so no thread and no fork can see that the collector has been held back.
pub fn without_collection<T>(_: Python<'_>, work: impl FnOnce() -> T) -> T {
    struct Resume;
    impl Drop for Resume {
        fn drop(&mut self) {
            // SAFETY: it is dropped below, with the GIL still held.
            unsafe { ffi::PyGC_Enable() };
        }
    }
    // SAFETY: the token shows that this thread holds the GIL.
    let _resume = (unsafe { ffi::PyGC_Disable() } != 0).then(|| Resume);
    work()
}

/// # Safety
/// `header` is in one of the collector's lists.
unsafe fn next(header: Address) -> Address {
    // SAFETY: the first word of a header is its link to the next.
    unsafe { field::<Address>(header, 0) }.map_addr(|link| link & !LINK_FLAGS)
}

impl<'h> Heap<'h> {
    /// The heads of the lists.
    fn generations(&self) -> Option<[Address; GENERATIONS + 1]> {
        // SAFETY: a new list is the last object of the youngest generation, so its header links to that list's head.
        // Up to 3.13, a pointer to that head lies between the oldest generation and the frozen one.
        unsafe {
            let list = without_collection(self.py, || ffi::PyList_New(0));
            if list.is_null() {
                ffi::PyErr_Clear();
                return None;
            }
            let youngest = next(list.byte_sub(HEADER_BYTES).cast());
            ffi::Py_DecRef(list);
            let mut heads = [0, 1, 2, 3].map(|index| youngest.byte_add(index * GENERATION_BYTES));
            if self.layout.minor <= 13 {
                heads[GENERATIONS] = heads[GENERATIONS].byte_add(size_of::<Address>());
            }
            Some(heads)
        }
    }

    /// Visits every object that the collector tracks, those that `gc.freeze()` has set aside included.
    pub fn each_tracked(&'h self, mut visit: impl FnMut(Object<'h>)) {
        for head in self.generations().into_iter().flatten() {
            // SAFETY: the lists are rings that are whole whenever another thread can take the GIL. A visit may add an
            // object at the end of one, but frees none.
            unsafe {
                let mut header = next(head);
                while header != head {
                    Object::at(header.byte_add(HEADER_BYTES)).into_iter().for_each(&mut visit);
                    header = next(header);
                }
            }
        }
    }

    /// Whether the collector runs by itself: it is on, and its first threshold is not zero.
    pub fn collects(&self) -> bool {
        // SAFETY: this thread holds the GIL, and a generation's threshold follows its header.
        unsafe {
            ffi::PyGC_IsEnabled() != 0
                && self.generations().is_none_or(|[youngest, ..]| field::<i32>(youngest, HEADER_BYTES) > 0)
        }
    }
}
