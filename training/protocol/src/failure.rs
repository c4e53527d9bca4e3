//! The error that ended a program. Its text may hold secrets, so nothing here can be serialised.

/// The end of a failure's `reason` if the error says that SIGKILL ended a worker or another child of the program.
pub const AFTER_KILLED_CHILD: &str = ", after SIGKILL had ended one of its child processes";

/// What an error's type says about memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorType {
    /// `torch.OutOfMemoryError`.
    TorchOutOfMemory,
    /// Another library's `OutOfMemoryError`. CuPy's is an allocator's, but Ray's is about some other process.
    OtherOutOfMemory,
    /// `MemoryError`, or an `OSError` with `ENOMEM`.
    HostMemory,
    /// An earlier refusal that the program was still handling, so that its traceback kept the failed pass alive.
    HandledRefusal,
    /// Any other. libtorch's errors have no type that crosses into Rust, so in a tch program they are all of this kind.
    Other,
}

/// One error: the fatal one, or one that it was raised from.
#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    /// Its type.
    pub kind: ErrorType,
    /// Whether native code made it, as allocators do, and not a `raise` or a `panic!` with words of its own.
    pub is_native: bool,
    /// Its text.
    pub text: String,
}
