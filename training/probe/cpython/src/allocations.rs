//! Traces Python's allocations for a few steps, to find the line whose objects pile up.
//!
//! `tracemalloc` also hooks the allocator that threads use without the GIL, and in most releases before 3.14 it can crash
//! as it stops. This hooks only the two allocators that need the GIL, so no call of a hook can overlap its start or its end.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use parking_lot::Mutex;
use pyo3::ffi;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use crate::frames::stack_of;
use crate::layout::{Address, Layout, layout};
use crate::object::Object;

/// `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`.
const DOMAINS: [c_int; 2] = [1, 2];
/// So many frames are searched for a line of the user's, which is enough to get out of a library.
const MOST_FRAMES: usize = 16;
/// Tracing gives up at so many live blocks, which bounds its memory, or so many allocations, which bounds its time.
const MOST_BLOCKS: usize = 1 << 20;
const MOST_ALLOCATIONS: u64 = 1 << 23;

#[derive(Clone, Copy)]
#[repr(C)]
struct Allocator {
    context: Address,
    malloc: unsafe extern "C" fn(Address, usize) -> Address,
    calloc: unsafe extern "C" fn(Address, usize, usize) -> Address,
    realloc: unsafe extern "C" fn(Address, Address, usize) -> Address,
    free: unsafe extern "C" fn(Address, Address),
}

// SAFETY: these are their signatures in every release that `layout` knows.
unsafe extern "C" {
    fn PyMem_GetAllocator(domain: c_int, allocator: *mut Allocator);
    fn PyMem_SetAllocator(domain: c_int, allocator: *const Allocator);
    fn PyInterpreterState_Head() -> *mut ffi::PyInterpreterState;
    fn PyInterpreterState_Next(interpreter: *mut ffi::PyInterpreterState) -> *mut ffi::PyInterpreterState;
}

/// The index of a file, and a line in it.
type Line = (usize, u32);

struct Block {
    line: Line,
    bytes: usize,
    /// The number of allocations before it.
    serial: u64,
}

/// The blocks that the user's lines have allocated since tracing began, and that are still alive.
pub struct Allocations {
    layout: &'static Layout,
    is_users: Box<dyn Fn(&str) -> bool + Send>,
    /// By the address of a file's name, which is held so that the address is not reused: its index, if it is the user's.
    known_files: FxHashMap<usize, (Py<PyAny>, Option<usize>)>,
    files: Vec<String>,
    blocks: FxHashMap<usize, Block>,
    count: u64,
}

/// The GIL already keeps the hooks apart. The lock only lets a hook see that it has been called from within a reading.
static TRACE: Mutex<Option<Allocations>> = Mutex::new(None);

impl Allocations {
    /// Starts tracing. Gives false where that would not be safe, since another interpreter could allocate meanwhile.
    pub fn start(py: Python<'_>, is_users: impl Fn(&str) -> bool + Send + 'static) -> bool {
        stop_tracing_allocations(py);
        // SAFETY: this thread holds the GIL.
        let is_alone = unsafe { PyInterpreterState_Next(PyInterpreterState_Head()) }.is_null();
        let Some(layout) = layout(py).filter(|_| is_alone) else { return false };
        let (known_files, files, blocks, count) = Default::default();
        *TRACE.lock() = Some(Self { layout, is_users: Box::new(is_users), known_files, files, blocks, count });
        for domain in DOMAINS {
            // A hook that the program adds on top of ours may call ours at any later time, so this is never freed.
            let context = Box::into_raw(Box::new(allocator(py, domain))).cast();
            // SAFETY: each hook passes its call on to the allocator in its context, as Python asks of hooks.
            unsafe { PyMem_SetAllocator(domain, &Allocator { context, malloc, calloc, realloc, free }) };
        }
        true
    }

    /// Reads the trace, unless it has ended or given up.
    pub fn read<T>(work: impl FnOnce(&Self) -> T) -> Option<T> {
        TRACE.lock().as_ref().filter(|trace| !trace.has_given_up()).map(work)
    }

    /// The number of allocations so far.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The bytes that each file and line has alive.
    pub fn bytes_by_line(&self) -> FxHashMap<(String, u32), usize> {
        let mut sums: FxHashMap<Line, usize> = FxHashMap::default();
        self.blocks.values().for_each(|block| *sums.entry(block.line).or_default() += block.bytes);
        sums.into_iter().map(|((file, line), bytes)| ((self.files[file].clone(), line), bytes)).collect()
    }

    /// The file and line that made an array, if it is among the first `count` allocations.
    pub fn line_of(&self, array: Object<'_>, count: u64) -> Option<(String, u32)> {
        let Block { line: (file, line), .. } = self.blocks.get(&array.address()).filter(|it| it.serial < count)?;
        Some((self.files[*file].clone(), *line))
    }

    fn has_given_up(&self) -> bool {
        self.blocks.len() >= MOST_BLOCKS || self.count >= MOST_ALLOCATIONS
    }

    /// # Safety
    /// This thread holds the GIL.
    unsafe fn add(&mut self, block: Address, bytes: usize) {
        // SAFETY: so it has a state, and its frames are whole wherever Python allocates.
        let frames = unsafe { stack_of(ffi::PyGILState_GetThisThreadState().cast(), self.layout) };
        let line = frames.take(MOST_FRAMES).find_map(|frame| {
            let name = frame.code.file_object()?;
            let (_, file) = self.known_files.entry(name.address()).or_insert_with(|| {
                let file = name.text().filter(|file| (self.is_users)(file)).map(|file| {
                    self.files.push(file);
                    self.files.len() - 1
                });
                // SAFETY: the name is alive, and this thread holds the GIL.
                (unsafe { Bound::from_borrowed_ptr(Python::assume_attached(), name.pointer()) }.unbind(), file)
            });
            Some(((*file)?, frame.line()))
        });
        self.blocks.extend(line.map(|line| (block.addr(), Block { line, bytes, serial: self.count })));
        self.count += 1;
    }
}

fn allocator(_: Python<'_>, domain: c_int) -> Allocator {
    let mut allocator = Allocator { context: null_mut(), malloc, calloc, realloc, free };
    // SAFETY: this thread holds the GIL, and the struct is Python's `PyMemAllocatorEx`.
    unsafe { PyMem_GetAllocator(domain, &mut allocator) };
    allocator
}

/// Ends tracing. Hooks that the program has covered with its own stay beneath those, and only pass calls on.
pub fn stop_tracing_allocations(py: Python<'_>) {
    let ended = TRACE.lock().take();
    drop(ended);
    for domain in DOMAINS {
        let is_ours = |current: &Allocator| current.free as usize == free as *const () as usize;
        while let Some(ours) = Some(allocator(py, domain)).filter(is_ours) {
            // SAFETY: the context of our hooks is the allocator that was there before them.
            unsafe { PyMem_SetAllocator(domain, ours.context.cast()) };
        }
    }
}

/// # Safety
/// This thread holds the GIL.
unsafe fn note(freed: Address, allocated: Address, bytes: usize) {
    if let Some(trace) = TRACE.try_lock().as_deref_mut().and_then(Option::as_mut).filter(|it| !it.has_given_up()) {
        trace.blocks.remove(&freed.addr());
        if !allocated.is_null() {
            // SAFETY: as the caller promises.
            unsafe { trace.add(allocated, bytes) };
        }
    }
}

unsafe extern "C" fn malloc(context: Address, bytes: usize) -> Address {
    // SAFETY: Python calls this with the GIL, and with the context that `start` has made.
    unsafe {
        let below = &*context.cast::<Allocator>();
        let block = (below.malloc)(below.context, bytes);
        note(null_mut(), block, bytes);
        block
    }
}

unsafe extern "C" fn calloc(context: Address, count: usize, each: usize) -> Address {
    // SAFETY: as for `malloc`.
    unsafe {
        let below = &*context.cast::<Allocator>();
        let block = (below.calloc)(below.context, count, each);
        note(null_mut(), block, count.saturating_mul(each));
        block
    }
}

unsafe extern "C" fn realloc(context: Address, old: Address, bytes: usize) -> Address {
    // SAFETY: as for `malloc`.
    unsafe {
        let below = &*context.cast::<Allocator>();
        let block = (below.realloc)(below.context, old, bytes);
        note(if block.is_null() { block } else { old }, block, bytes);
        block
    }
}

unsafe extern "C" fn free(context: Address, block: *mut c_void) {
    // SAFETY: as for `malloc`.
    unsafe {
        let below = &*context.cast::<Allocator>();
        note(block, null_mut(), 0);
        (below.free)(below.context, block);
    }
}
