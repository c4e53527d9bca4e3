//! The heap that a viewer's data takes, so that the monitor's own memory is not taken for a leak.

use leaktop_protocol::event::{DeviceSample, Sample, SiteCounts};
use leaktop_protocol::finding::{Diagnosis, Excerpt, Finding, Note, Trial};
use leaktop_protocol::site::{Line, Place, Site, SiteId};

/// The bytes that a value owns on the heap.
pub(crate) trait Weight {
    fn weight(&self) -> usize;
}

/// What malloc sets aside for a request: a header, and the sum rounded up.
fn block(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes + 8).next_multiple_of(16).max(32) }
}

impl Weight for String {
    fn weight(&self) -> usize {
        block(self.capacity())
    }
}

impl<T: Weight> Weight for Option<T> {
    fn weight(&self) -> usize {
        self.as_ref().map_or(0, T::weight)
    }
}

impl<T: Weight> Weight for Vec<T> {
    fn weight(&self) -> usize {
        block(self.capacity() * size_of::<T>()) + self.iter().map(T::weight).sum::<usize>()
    }
}

/// Weighs each type by the fields listed.
macro_rules! weigh {
    ($($type:ty { $($field:ident),* })*) => {$(
        impl Weight for $type {
            fn weight(&self) -> usize {
                0 $(+ self.$field.weight())*
            }
        }
    )*};
}

weigh! {
    SiteId {}
    SiteCounts {}
    Line { file }
    Site { op, scopes, stack, library }
    Place { file, scope, library, op }
    DeviceSample { name }
    Sample { devices, sites, digest }
    Excerpt { file, text }
    Finding { sites, source, holder, advice, change, evidence, members }
    Note { text }
    Trial { sites, reason }
    Diagnosis { findings, suspects, notes, fixes, feeds_loss }
}
