//! The heap that a viewer's data takes, so that the monitor's own memory is not taken for a leak.

use leaktop_protocol::event::{DeviceSample, Sample, SiteCounts};
use leaktop_protocol::finding::{Diagnosis, Edit, Excerpt, Finding, Note, Trial, Withdrawal};
use leaktop_protocol::job::{Job, Process};
use leaktop_protocol::peak::{ModuleBytes, Peak, PlaceBytes, TensorBytes};
use leaktop_protocol::site::{Line, Place, Site, SiteId};
use leaktop_protocol::timeline::{Moment, StepTimeline};

/// The bytes that a value owns on the heap.
pub(crate) trait HeapSize {
    fn heap_size(&self) -> usize;
}

/// What malloc sets aside for a request: a header, and the sum rounded up.
fn block(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes + 8).next_multiple_of(16).max(32) }
}

impl HeapSize for String {
    fn heap_size(&self) -> usize {
        block(self.capacity())
    }
}

impl<T: HeapSize> HeapSize for Option<T> {
    fn heap_size(&self) -> usize {
        self.as_ref().map_or(0, T::heap_size)
    }
}

impl<T: HeapSize> HeapSize for Vec<T> {
    fn heap_size(&self) -> usize {
        block(self.capacity() * size_of::<T>()) + self.iter().map(T::heap_size).sum::<usize>()
    }
}

/// Sums the fields that are listed for each type.
macro_rules! heap_size_by_fields {
    ($($type:ty { $($field:ident),* })*) => {$(
        impl HeapSize for $type {
            fn heap_size(&self) -> usize {
                0 $(+ self.$field.heap_size())*
            }
        }
    )*};
}

heap_size_by_fields! {
    SiteId {}
    SiteCounts {}
    Line { file }
    Site { op, scopes, stack, library }
    Place { file, scope, library, op }
    DeviceSample { name }
    Sample { devices, sites, digest }
    Excerpt { file, text }
    Edit { file, before, after }
    Finding { sites, source, holder, explanation, change, edit, evidence, members }
    Withdrawal { finding, reason }
    Note { text }
    Trial { sites, reason }
    Diagnosis { findings, suspects, ignored, withdrawn, notes, fixes, feeds_loss }
    PlaceBytes { place, text }
    ModuleBytes { name }
    TensorBytes { shape, site }
    Peak { device, site, op, sites, modules, tensors }
    Moment { module }
    StepTimeline { device, moments }
    Process {}
    Job { processes }
}
