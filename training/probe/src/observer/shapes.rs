//! Counts the new shapes that weights are applied to. oneDNN and cuDNN keep a kernel for each, on the heap.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use leaktop_protocol::site::SiteId;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::shim::{Device, Shape};
use crate::sites::Flags;

/// With so many the caches are full, and a further shape only replaces another. oneDNN keeps 1,024 kernels, but two
/// sites may share one. cuDNN keeps 10,000.
const MOST_ON_HOST: usize = 2048;
const MOST_ON_ACCELERATOR: usize = 10_000;
/// libtorch's numbers for float16 and bfloat16.
const HALF_DTYPES: [i8; 2] = [5, 15];

#[derive(Default)]
pub struct Shapes {
    known: Mutex<FxHashSet<u64>>,
    new: AtomicU64,
}

impl Shapes {
    /// Takes in the result of an operator that applies weights. Most sites never see a second shape, and so take no lock.
    pub fn note(&self, site: SiteId, flags: &Flags, shape: Shape, device: Device) {
        let is_onednn_product = device == Device::HOST && HALF_DTYPES.contains(&shape.dtype);
        if !(is_onednn_product || flags.builds_kernels.load(Relaxed)) {
            return;
        }
        let key = FxBuildHasher.hash_one((site, shape)) | 1;
        match flags.first_shape.load(Relaxed) {
            0 => flags.first_shape.store(key, Relaxed),
            known if known == key => {}
            _ => {
                let most = if device == Device::HOST { MOST_ON_HOST } else { MOST_ON_ACCELERATOR };
                let mut known = self.known.lock();
                if known.len() < most && known.insert(key) {
                    self.new.fetch_add(1, Relaxed);
                }
            }
        }
    }

    /// How many have been new since the last call.
    pub fn take_new(&self) -> u64 {
        self.new.swap(0, Relaxed)
    }

    pub fn heap_bytes(&self) -> usize {
        self.known.lock().capacity() * size_of::<u64>()
    }
}
