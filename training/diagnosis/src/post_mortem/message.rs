//! The figures in libtorch's out-of-memory errors, which are the only record of the request and of the driver's view.

/// Each is in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub requested: Option<u64>,
    /// The device's size, and what was free of it.
    pub total: Option<u64>,
    pub free: Option<u64>,
    /// The limit that the memory fraction sets.
    pub allowed: Option<u64>,
}

/// The size that `text` begins with: `4.00 GiB` or `512 bytes`.
fn size(text: &str) -> Option<u64> {
    let mut words = text.split_whitespace();
    let (number, unit): (f64, _) = (words.next()?.parse().ok()?, words.next()?);
    let power = ["bytes", "KiB", "MiB", "GiB", "TiB"].iter().position(|known| unit.starts_with(known))?;
    Some((number * 1024_f64.powi(power as i32)) as u64)
}

impl Figures {
    pub fn read(message: &str) -> Self {
        let after = |words: &str| size(message.split_once(words)?.1);
        let allowed = message.split_once(" allowed;").and_then(|(before, _)| size(before.rsplit_once(". ")?.1));
        let requested =
            after("ried to allocate ").or(after("Unable to allocate ")).or(after("Requested               : "));
        Self { requested, total: after("total capacity of "), free: after("of which "), allowed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_of_either_allocator_are_read() {
        let cuda = "CUDA out of memory. Tried to allocate 96.00 MiB. GPU 0 has a total capacity of 8.00 GiB of which \
                    512 bytes is free. Process 7 has 3.94 GiB memory in use. 4.00 GiB allowed; Of the allocated memory";
        let figures =
            Figures { requested: Some(96 << 20), total: Some(8 << 30), free: Some(512), allowed: Some(4 << 30) };
        assert_eq!(Figures::read(cuda), figures);
        let cpu = "DefaultCPUAllocator: can't allocate memory: you tried to allocate 163840000 bytes. Error code 12";
        assert_eq!(Figures::read(cpu), Figures { requested: Some(163_840_000), ..Figures::default() });
    }
}
