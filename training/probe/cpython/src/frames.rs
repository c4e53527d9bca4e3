//! Reads functions that are running or suspended, without their noticing.
//!
//! `sys._current_frames` allocates and is audited, and before Python 3.13 `frame.f_locals` writes into the dictionary
//! that `locals()` gave the program. So this reads the interpreter's own frames.

use std::ffi::c_int;
use std::ptr::NonNull;

use pyo3::ffi;
use pyo3::prelude::*;

use crate::heap::Heap;
use crate::layout::{Address, Layout, field, layout, offset};
use crate::object::Object;
use crate::shape::Shape;

// SAFETY: these are their signatures in every release that `layout` knows. None allocates.
unsafe extern "C" {
    fn PyInterpreterState_ThreadHead(interpreter: *mut ffi::PyInterpreterState) -> Address;
    fn PyCode_Addr2Line(code: *mut ffi::PyObject, byte: c_int) -> c_int;
    fn PyFrame_GetCode(frame: *mut ffi::PyObject) -> *mut ffi::PyObject;
    static mut PyFrame_Type: ffi::PyTypeObject;
}

/// From Python 3.14 on, the lowest bits of a frame's references are tags. With both set, it is a plain integer.
const TAGS: usize = 3;
/// A frame with this owner or a higher one is the interpreter's own marker, and has no variables.
const FIRST_MARKER_OWNER: u8 = 3;
const IS_FUNCTION: c_int = 1;

/// A code object.
#[derive(Clone, Copy)]
pub struct Code<'h>(Object<'h>, &'static Layout);

impl<'h> Code<'h> {
    pub(crate) fn new(object: Object<'h>, layout: &'static Layout) -> Option<Self> {
        (object.class().full_name() == "code").then_some(Self(object, layout))
    }

    pub(crate) fn file_object(self) -> Option<Object<'h>> {
        // SAFETY: a code object has its file's name there.
        unsafe { self.0.link(self.1.code_file) }
    }

    /// The name of its file.
    pub fn file(self) -> String {
        self.file_object().and_then(Object::text).unwrap_or_default()
    }

    /// The name of its function.
    pub fn name(self) -> String {
        self.0.member("co_name").and_then(Object::text).unwrap_or_default()
    }

    /// The line of its `def`, or of its first decorator.
    pub fn first_line(self) -> u32 {
        self.0.integer_member(c"co_firstlineno").unwrap_or(0) as u32
    }

    /// The number of its positional parameters, and of those that are keywords only.
    pub fn parameters(self) -> [usize; 2] {
        [c"co_argcount", c"co_kwonlyargcount"].map(|name| self.0.integer_member(name).unwrap_or(0) as usize)
    }

    /// Whether it is a function's, and not the body of a module or a class.
    pub fn is_function(self) -> bool {
        // SAFETY: a code object has its flags there.
        unsafe { self.0.field::<c_int>(self.1.code_flags) & IS_FUNCTION != 0 }
    }

    /// The names of its variables, in the order of a frame's slots. Those of its closure come last.
    pub fn variables(self) -> Vec<Object<'h>> {
        let tables = match self.1.minor {
            10 => ["co_varnames", "co_cellvars", "co_freevars"].map(|name| self.0.member(name)),
            // SAFETY: a code object has a tuple of those names there.
            _ => [unsafe { self.0.link(offset::CODE_VARIABLES) }, None, None],
        };
        tables.into_iter().flatten().flat_map(Object::elements).collect()
    }
}

/// One call of a function, or the body of a module.
#[derive(Clone, Copy)]
pub struct Frame<'h> {
    data: Address,
    /// What it runs.
    pub code: Code<'h>,
}

/// A thread that runs Python.
pub struct Thread<'h> {
    /// No other thread has it while this one lives.
    pub id: usize,
    /// Whether it is the one that reads.
    pub is_own: bool,
    /// Its frames, the innermost first.
    pub stack: Vec<Frame<'h>>,
}

/// # Safety
/// The frame has a reference, which may be tagged or null, at this offset.
unsafe fn reference<'h>(frame: Address, offset: usize) -> Option<Object<'h>> {
    // SAFETY: as the caller promises.
    unsafe {
        let tagged = field::<Address>(frame, offset);
        (tagged.addr() & TAGS != TAGS).then(|| Object::at(tagged.map_addr(|address| address & !TAGS)))?
    }
}

/// `innermost` and its callers.
///
/// # Safety
/// It is null or a frame on some thread's stack, and this thread holds the GIL for `'h`.
unsafe fn chain<'h>(innermost: Address, layout: &'static Layout) -> impl Iterator<Item = Frame<'h>> {
    // SAFETY: a frame on a stack has its code and its caller. Whether it has its variables is up to `Heap::threads`.
    unsafe {
        let previous = move |data: &NonNull<_>| NonNull::new(field(data.as_ptr(), layout.previous));
        let all = std::iter::successors(NonNull::new(innermost), previous).map(NonNull::as_ptr);
        all.filter(move |&data| layout.owner == 0 || field::<u8>(data, layout.owner) < FIRST_MARKER_OWNER)
            .filter_map(move |data| Some(Frame { data, code: Code::new(reference(data, layout.code)?, layout)? }))
    }
}

/// A thread's frames, the innermost first.
///
/// # Safety
/// `thread` is a live thread state, and this thread holds the GIL for `'h`.
pub unsafe fn stack_of<'h>(thread: Address, layout: &'static Layout) -> impl Iterator<Item = Frame<'h>> {
    // SAFETY: the layout says where the pointers are. A thread state that is just being made has null ones.
    unsafe {
        let follow = |from: Address, &offset: &usize| if from.is_null() { from } else { field(from, offset) };
        chain(layout.innermost.iter().fold(thread, follow), layout)
    }
}

impl<'h> Frame<'h> {
    /// The line that it has come to.
    pub fn line(self) -> u32 {
        let Code(code, layout) = self.code;
        // SAFETY: in 3.10 the frame is an object. Later it points into the bytecode, which follows the code's fields.
        let line = unsafe {
            if layout.instruction == 0 {
                ffi::PyFrame_GetLineNumber(self.data.cast())
            } else {
                let start = code.address() + code.class().field::<usize>(offset::TYPE_BASIC_SIZE);
                PyCode_Addr2Line(
                    code.pointer(),
                    field::<usize>(self.data, layout.instruction).wrapping_sub(start) as c_int,
                )
            }
        };
        line.max(0) as u32
    }

    /// The dictionary of its globals.
    pub fn globals(self) -> Option<Object<'h>> {
        // SAFETY: a frame has them there, and its function keeps them alive.
        unsafe { reference(self.data, self.code.1.globals) }
    }

    /// The name of the module that its code belongs to.
    pub fn module(self) -> Option<String> {
        self.globals()?.item("__name__")?.text()
    }

    /// Its variables that are bound, with their names.
    pub fn variables(self) -> impl Iterator<Item = (Object<'h>, Object<'h>)> {
        self.code.variables().into_iter().enumerate().filter_map(move |(index, name)| {
            // SAFETY: a whole frame has a slot for each of its code's variables, which is null or alive.
            let value = unsafe { reference(self.data, self.code.1.variables + index * size_of::<Address>()) }?;
            Some((name, value.out_of_cell()?))
        })
    }
}

impl<'h> Heap<'h> {
    /// The threads that run Python. The main thread comes first.
    pub fn threads(&'h self) -> Vec<Thread<'h>> {
        // Python takes a frame off its stack before it frees the variables, but 3.11.0 does so afterwards. There, a
        // thread that waits in a destructor has a frame with dead variables, so other threads' stacks are left out.
        let version = self.py.version_info();
        let are_others_whole = (version.minor, version.patch) != (11, 0);
        // SAFETY: a thread state is freed only with the GIL. A native thread may add one without it, and in Python 3.11
        // the new head of the list has no link for a moment. This thread's own state shows that the list was whole.
        unsafe {
            let own: Address = ffi::PyThreadState_Get().cast();
            let states = loop {
                let first = NonNull::new(PyInterpreterState_ThreadHead(ffi::PyInterpreterState_Get()));
                let next = |state: &NonNull<_>| NonNull::new(field(state.as_ptr(), offset::THREAD_NEXT));
                let states: Vec<_> = std::iter::successors(first, next).map(NonNull::as_ptr).collect();
                if states.contains(&own) {
                    break states;
                }
                std::thread::yield_now();
            };
            let thread = |state: Address| Thread {
                id: state.addr(),
                is_own: state == own,
                stack: stack_of(state, self.layout).take_while(|_| are_others_whole || state == own).collect(),
            };
            states.into_iter().rev().map(thread).collect()
        }
    }

    /// The frames of each greenlet that is switched out, the innermost first. No thread's stack has them.
    pub fn greenlets(&'h self) -> Vec<Vec<Frame<'h>>> {
        let Some(class) = self.namespace("greenlet").and_then(|module| module.item("greenlet")) else {
            return Vec::new();
        };
        let mut greenlets = Vec::new();
        self.each_tracked(|object| greenlets.extend(Some(object).filter(|it| it.is_instance(class))));
        let stack = |greenlet: Object<'h>| {
            let top = self.native_property(greenlet, greenlet.native_base("greenlet.greenlet")?, c"gr_frame")?;
            // SAFETY: greenlet keeps the frames below that one whole, since Python code may follow `f_back` from it.
            Some(unsafe { chain(self.frame_data(top)?, self.layout) }.collect())
        };
        greenlets.into_iter().filter_map(stack).collect()
    }

    /// Where the interpreter keeps the frame of a frame object or a generator.
    fn frame_data(&self, object: Object<'h>) -> Option<Address> {
        let (address, is_inline): (Address, _) = (object.pointer().cast(), self.layout.in_generator != 0);
        // SAFETY: the layout says so.
        unsafe {
            match self.shape(object) {
                Shape::Frame if is_inline => Some(field(address, offset::FRAME_DATA)),
                Shape::Frame => Some(address),
                Shape::Generator if is_inline => Some(address.byte_add(self.layout.in_generator)),
                _ => None,
            }
        }
    }

    /// If `holder` is a generator or a traceback's frame that has `value` in a variable, the frame and that variable.
    pub fn variable_of(&self, holder: Object<'h>, value: Object<'h>) -> Option<(Frame<'h>, Object<'h>)> {
        let data = self.frame_data(holder)?;
        // The frame of a finished generator has stale pointers, so only those that it shows the collector are followed.
        let mut shown = Vec::new();
        holder.each_counted_referent(|referent| shown.push(referent));
        // SAFETY: the frame's memory lives as long as its holder, and has a slot for each of its code's variables.
        let word = |offset| unsafe { field::<usize>(data, offset) } & !TAGS;
        let code = Code::new(shown.into_iter().find(|shown| shown.address() == word(self.layout.code))?, self.layout)?;
        let is_it =
            |&(index, _): &(usize, _)| word(self.layout.variables + index * size_of::<Address>()) == value.address();
        let (_, name) = code.variables().into_iter().enumerate().find(is_it)?;
        Some((Frame { data, code }, name))
    }
}

/// The innermost frame object of this thread. Unlike `sys._getframe`, this does not run the program's audit hooks.
pub fn own_frame(py: Python<'_>) -> Option<Bound<'_, PyAny>> {
    // SAFETY: this thread holds the GIL, and the result is null or borrowed.
    unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast()) }
}

/// The code of a frame object. Unlike `f_code`, this does not run the program's audit hooks.
pub fn code_of<'py>(frame: &Bound<'py, PyAny>) -> Option<Bound<'py, PyAny>> {
    // SAFETY: the caller holds the object and the GIL. It is a frame, and the result is a new reference.
    unsafe {
        (ffi::Py_TYPE(frame.as_ptr()) == &raw mut PyFrame_Type)
            .then(|| Bound::from_owned_ptr(frame.py(), PyFrame_GetCode(frame.as_ptr())))
    }
}

/// Marks a frame object. Gives whether it had no mark before.
///
/// A call has no identity that outlives it, and holding its frame would keep its variables alive. So the mark is a 2 in
/// place of the 1 of the frame's `f_trace_lines`, which Python code reads as `True` either way.
pub fn mark_frame(frame: &Bound<'_, PyAny>) -> bool {
    const MARK: u8 = 2;
    // SAFETY: the caller holds the object and the GIL.
    let is_frame = unsafe { Object::at(frame.as_ptr().cast()) }.is_some_and(|it| it.native_base("frame").is_some());
    layout(frame.py()).filter(|_| is_frame).is_some_and(|layout| {
        // SAFETY: a frame has that byte there.
        let flag = unsafe { &mut *frame.as_ptr().cast::<u8>().add(layout.trace_lines) };
        // A debugger may have switched the frame's lines off, and then it is taken for a call that has been seen.
        let is_new = *flag == 1;
        *flag = if is_new { MARK } else { *flag };
        is_new
    })
}
