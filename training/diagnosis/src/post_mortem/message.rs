//! The figures in allocators' out-of-memory errors, which are the only record of the request and of the driver's view.

/// Each is in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    /// The request that was refused.
    pub requested: Option<u64>,
    /// The device's size.
    pub total: Option<u64>,
    /// What was free of it.
    pub free: Option<u64>,
    /// The limit that the memory fraction sets.
    pub allowed: Option<u64>,
    /// The free blocks of private pools, which the message calls "allocated in private pools".
    pub free_in_pools: Option<u64>,
}

/// The size that `text` begins with: `4.00 GiB` or `8,192 bytes`.
fn size(text: &str) -> Option<u64> {
    let mut words = text.split_whitespace();
    let (number, unit): (f64, _) = (words.next()?.replace(',', "").parse().ok()?, words.next()?);
    let power = ["bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"].iter().position(|known| unit.starts_with(known))?;
    Some((number * 1024_f64.powi(power as i32)) as u64)
}

impl Figures {
    pub(super) fn read(message: &str) -> Self {
        let after = |words: &str| size(message.split_once(words)?.1);
        let before = |words: &str, start: &str| size(message.split_once(words)?.0.rsplit_once(start)?.1);
        // The caching allocator and the CPU's, numpy, cudaMallocAsync, and CuPy.
        let requests = ["ried to allocate ", "Unable to allocate ", "Requested               : ", "memory allocating "];
        Self {
            requested: requests.into_iter().find_map(after),
            total: after("total capacity of "),
            free: after("of which "),
            allowed: before(" allowed;", ". "),
            free_in_pools: before(" allocated in private pools", "with "),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_of_each_allocator_are_read() {
        let cuda = "CUDA out of memory. Tried to allocate 96.00 MiB. GPU 0 has a total capacity of 8.00 GiB of which \
                    512 bytes is free. Process 7 has 3.94 GiB memory in use. 4.00 GiB allowed; Of the allocated memory \
                    3.00 GiB is allocated by PyTorch, with 300.00 MiB allocated in private pools (e.g., CUDA Graphs)";
        let [requested, total, free, allowed, free_in_pools] = [96 << 20, 8 << 30, 512, 4 << 30, 300 << 20].map(Some);
        let figures = Figures { requested, total, free, allowed, free_in_pools };
        assert_eq!(Figures::read(cuda), figures);
        let cpu = "DefaultCPUAllocator: can't allocate memory: you tried to allocate 163840000 bytes. Error code 12";
        assert_eq!(Figures::read(cpu), Figures { requested: Some(163_840_000), ..Figures::default() });
        assert_eq!(Figures::read("Out of memory allocating 8,000,000 bytes (allocated so").requested, Some(8_000_000));
    }
}
