//! Counts the new shapes that weights are applied to. oneDNN and cuDNN keep a kernel for each, on the heap.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use leaktop_protocol::site::SiteId;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::shim::{Device, Shape};

/// With so many the caches are full, and a further shape only replaces another. oneDNN keeps 1,024 kernels, but two
/// sites may share one. cuDNN keeps 10,000.
const MOST_ON_HOST: usize = 2048;
const MOST_ON_ACCELERATOR: usize = 10_000;

#[derive(Default)]
pub struct Shapes {
    known: Mutex<FxHashSet<u64>>,
    new: AtomicU64,
}

impl Shapes {
    /// `first` is the site's own record of its first shape. Most sites never see another, and so take no lock.
    pub fn note(&self, site: SiteId, first: &AtomicU64, shape: Shape, device: Device) {
        let key = FxBuildHasher.hash_one((site, shape)) | 1;
        match first.load(Relaxed) {
            0 => first.store(key, Relaxed),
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
