//! An allocator that keeps the monitor's small blocks away from the edges of the program's tensors.
//!
//! To align a tensor, glibc cuts up to 96 bytes from the ends of a larger block, and hands those scraps to the next
//! small requests. While a scrap is in use, the freed block is too small for another tensor of the same size. The monitor
//! makes lasting small allocations between operators, such as those of a new site, and each could cost a whole tensor
//! of resident memory. So it never asks for a size that a scrap could satisfy.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const SMALLEST_BLOCK: usize = 120;

static PADDING: AtomicUsize = AtomicUsize::new(0);

/// The bytes that [`PaddingAllocator`] holds beyond what it was asked for, which are not the program's.
pub fn padding_bytes() -> usize {
    PADDING.load(Relaxed)
}

/// The system's allocator, with small requests rounded up. Only a library that is loaded into Python should install it.
pub struct PaddingAllocator;

fn padded(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size().max(SMALLEST_BLOCK), layout.align()).unwrap_or(layout)
}

/// Counts the padding of a block that has been allocated with `size`, and passes the block on.
fn counted(block: *mut u8, size: usize) -> *mut u8 {
    if size < SMALLEST_BLOCK && !block.is_null() {
        PADDING.fetch_add(SMALLEST_BLOCK - size, Relaxed);
    }
    block
}

fn uncount(size: usize) {
    if size < SMALLEST_BLOCK {
        PADDING.fetch_sub(SMALLEST_BLOCK - size, Relaxed);
    }
}

// SAFETY: every call goes to the system's allocator, with a layout that is padded in the same way each time.
unsafe impl GlobalAlloc for PaddingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is not zero.
        counted(unsafe { System.alloc(padded(layout)) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is not zero.
        counted(unsafe { System.alloc_zeroed(padded(layout)) }, layout.size())
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        uncount(layout.size());
        // SAFETY: the block was allocated with this padded layout.
        unsafe { System.dealloc(block, padded(layout)) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block was allocated with this padded layout, and the caller vouches for the new size.
        let block = unsafe { System.realloc(block, padded(layout), size.max(SMALLEST_BLOCK)) };
        if !block.is_null() {
            uncount(layout.size());
        }
        counted(block, size)
    }
}
