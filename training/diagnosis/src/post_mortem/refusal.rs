//! Tells an allocator's refusal from an error that only speaks of memory, by its type, its origin and what the probe saw.

use leaktop_protocol::failure::{Error, ErrorType};

use super::message::Figures;

/// Whose request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// The CPU's.
    Host,
    /// An accelerator's.
    Device,
}

/// How the errors begin that libtorch gives no type of their own. In a tch program none has a type.
const OPENINGS: [(&str, Memory); 7] = [
    ("CUDA out of memory.", Memory::Device),
    ("HIP out of memory.", Memory::Device),
    ("CUDA error: out of memory", Memory::Device),
    ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED", Memory::Device),
    (ASYNC_OPENING, Memory::Device),
    ("DefaultCPUAllocator: can't allocate memory", Memory::Host),
    ("std::bad_alloc", Memory::Host),
];
/// cudaMallocAsync's, which before torch 2.10 may be all that it says.
const ASYNC_OPENING: &str = "Allocation on device";
const CUPY_OPENING: &str = "Out of memory allocating ";

/// An allocator's refusal that ended the program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Refusal {
    /// Where the request was made.
    pub memory: Memory,
    /// What the allocator's message says.
    pub figures: Figures,
}

impl Refusal {
    /// Finds it among the fatal error and those that it was raised from. `seen` is where the probe has seen a request
    /// refused in this step, if it has.
    pub fn among(errors: &[Error], seen: Option<Memory>) -> Option<Self> {
        // The original comes last, and has the figures.
        let refusal = |error| Some(Self { memory: refused(error, seen)?, figures: Figures::read(&error.text) });
        errors.iter().rev().find_map(refusal)
    }
}

fn refused(Error { kind, is_native, text }: &Error, seen: Option<Memory>) -> Option<Memory> {
    match kind {
        // DataParallel raises a replica's error anew, but so do RPC and process pools with another process's. Only the
        // allocator's count tells them apart, and cudaMallocAsync keeps none.
        ErrorType::TorchOutOfMemory => {
            (*is_native || seen == Some(Memory::Device) || text.starts_with(ASYNC_OPENING)).then_some(Memory::Device)
        }
        ErrorType::OtherOutOfMemory => text.starts_with(CUPY_OPENING).then_some(Memory::Device),
        // Python code that calls malloc through ctypes raises a bare MemoryError when that fails.
        ErrorType::HostMemory => (*is_native || text.is_empty()).then_some(Memory::Host),
        ErrorType::Other if *is_native => by_opening(text, seen),
        ErrorType::Other | ErrorType::HandledRefusal => None,
    }
}

fn by_opening(text: &str, seen: Option<Memory>) -> Option<Memory> {
    // The CPU's allocator names its failed check first.
    let after_check = text.strip_prefix("[enforce fail at ").and_then(|rest| rest.split_once(". "));
    let own = after_check.map_or(text, |(_, own)| own);
    let is_failed_mapping = own.starts_with("unable to mmap ") && own.contains(": Cannot allocate memory");
    // TorchScript puts its own traceback ahead of an operator's error.
    let is_match = |&(opening, memory): &(&str, Memory)| {
        own.starts_with(opening) || (seen == Some(memory) && text.contains(opening))
    };
    OPENINGS.into_iter().find(is_match).map(|(_, memory)| memory).or(is_failed_mapping.then_some(Memory::Host))
}

#[cfg(test)]
mod tests {
    use ErrorType::{HostMemory, Other, OtherOutOfMemory, TorchOutOfMemory};
    use Memory::{Device, Host};

    use super::*;

    const CPU: &str = "[enforce fail at alloc_cpu.cpp:127] err == 0. DefaultCPUAllocator: can't allocate memory: you";
    const SCRIPT: &str = "The following operation failed in the TorchScript interpreter.\nCUDA out of memory. Tried";

    #[test]
    fn words_alone_make_no_refusal() {
        for (kind, is_native, text, seen, expected) in [
            (TorchOutOfMemory, true, "XPU out of memory.", None, Some(Device)),
            (TorchOutOfMemory, false, "Allocation on device ", None, Some(Device)),
            (TorchOutOfMemory, false, "Caught OutOfMemoryError in replica 0", Some(Device), Some(Device)),
            (TorchOutOfMemory, false, "CUDA out of memory. Tried to allocate", None, None),
            (OtherOutOfMemory, true, "Out of memory allocating 512 bytes", None, Some(Device)),
            (OtherOutOfMemory, true, "Task was killed due to the node running low on memory", Some(Device), None),
            (HostMemory, true, "Unable to allocate 8.00 GiB for an array", None, Some(Host)),
            (HostMemory, false, "", None, Some(Host)),
            (HostMemory, false, "the replay buffer is full", None, None),
            (Other, true, CPU, None, Some(Host)),
            (Other, false, CPU, Some(Host), None),
            (Other, true, "CUDA error: out of memory\nCUDA kernel errors", None, Some(Device)),
            (Other, true, "unable to mmap 64 bytes from file <a>: Cannot allocate memory (12)", None, Some(Host)),
            (Other, true, SCRIPT, Some(Device), Some(Device)),
            (Other, true, "the server answered: CUDA out of memory.", None, None),
            (Other, false, "CUDA out of memory. Tried to allocate", Some(Device), None),
        ] {
            let found = Refusal::among(&[Error { kind, is_native, text: text.to_owned() }], seen);
            assert_eq!(found.map(|refusal| refusal.memory), expected, "{kind:?}: {text}");
        }
    }
}
