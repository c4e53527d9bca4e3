//! Puts an earlier step's sample together again from the history.

use leaktop_protocol::event::{Sample, Tracing};

use crate::history::Figure;
use crate::run::Run;

impl Run {
    /// The figures at a step, without its sites. What has no history, such as the size of a device, is the latest.
    pub fn sample_at(&self, step: u64) -> Option<Sample> {
        let last = self.last.as_ref()?;
        let (scalars, devices) = (last.scalars.clone(), last.devices.clone());
        let mut sample = Sample { scalars, devices, sites: Vec::new(), digest: None, ..*last };
        if step >= last.step {
            return Some(sample);
        }
        let value = |figure| self.history.series(figure)?.at(step);
        let whole = |figure| value(figure).map(|value| value as u64);
        (sample.step, sample.ms) = (step, value(Figure::Millis)?);
        let count = |figure| whole(figure).or(self.has_gaps.then_some(0));
        (sample.tensors, sample.bytes) = (count(Figure::Tensors)?, count(Figure::Bytes)?);
        (sample.nodes, sample.backward_nodes) = (count(Figure::Nodes)?, count(Figure::BackwardNodes)?);
        sample.tracing =
            last.tracing.map(|_| if value(Figure::Nodes).is_some() { Tracing::On } else { Tracing::Uncounted });
        (sample.rss, sample.heap, sample.host_free) = (whole(Figure::Rss), whole(Figure::Heap), None);
        for (name, scalar) in &mut sample.scalars {
            *scalar = self.history.scalar(name).and_then(|number| value(Figure::Scalar(number)));
        }
        sample.devices.retain_mut(|device| {
            let Some(number) = self.history.device(&device.name) else { return false };
            let Some(tensor_bytes) = count(Figure::DeviceTensors(number)) else { return false };
            (device.tensor_bytes, device.allocated) = (tensor_bytes, None);
            device.requested = whole(Figure::DeviceRequested(number));
            device.reserved = whole(Figure::DeviceReserved(number));
            device.used = whole(Figure::DeviceUsed(number));
            device.process = whole(Figure::DeviceProcess(number));
            device.peak = whole(Figure::DevicePeak(number));
            (device.room, device.pinned, device.shared) = (None, None, None);
            true
        });
        Some(sample)
    }
}
