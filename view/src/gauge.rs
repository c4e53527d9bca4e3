//! How full a card or the host is, and how much room the peak leaves.

use leaktop_protocol::event::{DeviceSample, Sample};
use leaktop_protocol::text::short_bytes;

use crate::run::Run;
use crate::stack::Part;

/// A bar of the memory in use, against all that there is.
#[derive(Clone, Debug, PartialEq)]
pub struct Gauge {
    /// From the left: the tensors, with those of findings last, and all else that is in use.
    pub parts: Vec<(Part, u64)>,
    /// The card's size, or what the process has of the host and could still take.
    pub size: u64,
}

impl Gauge {
    /// `7% of 24 GiB`.
    pub fn in_words(&self) -> String {
        let used: f64 = self.parts.iter().map(|part| part.1 as f64).sum();
        let percent = 100.0 * used / self.size as f64;
        format!(
            "{}% of {}",
            if percent < 1.0 { "<1".to_owned() } else { format!("{percent:.0}") },
            short_bytes(self.size)
        )
    }
}

/// What is in use of a device, or of the host, and its size.
fn fill(sample: &Sample, device: Option<&DeviceSample>) -> Option<(u64, u64)> {
    match device.filter(|device| device.name != "cpu") {
        Some(device) => Some((device.used.max(device.reserved)?, device.total?)),
        None => Some((sample.rss?, sample.rss?.saturating_add(sample.host_free?))),
    }
}

impl Run {
    /// The gauge of the accelerator with this `name`, or of the `host`, at the step of `sample`.
    ///
    /// `layers` are the parts of the tensors there, the topmost first, if they are known. `None` if its size is unknown.
    pub fn gauge(&self, sample: &Sample, name: &str, layers: &[(Part, u64)]) -> Option<Gauge> {
        let device =
            sample.devices.iter().find(|device| device.name == name || (name, &*device.name) == ("host", "cpu"));
        // What the host had free has no history, so its size is taken from the last step.
        let size = || fill(self.last.as_ref()?, device).map(|(_, size)| size);
        let (used, size) = fill(sample, device).or_else(|| sample.rss.filter(|_| name == "host").zip(size()))?;
        let mut left = device.map_or(0, |device| device.tensor_bytes).min(used);
        let rest = (Part::Outside, used - left);
        let own = layers.iter().map(|&(part, bytes)| {
            let bytes = bytes.min(left);
            left -= bytes;
            (part, bytes)
        });
        let own = Vec::from_iter(own);
        let parts = [(Part::Tensors, left)].into_iter().chain(own.into_iter().rev()).chain([rest]).collect();
        (size > 0).then_some(Gauge { parts, size })
    }

    /// How much higher the peak could have been, as memory stood at the last step.
    pub fn room_at_peak(&self) -> Option<u64> {
        let (peak, last) = (self.peak.as_ref()?, self.last.as_ref()?);
        let device = last.devices.iter().find(|device| device.name == peak.device)?;
        let room = if device.name == "cpu" { last.host_free } else { device.room }?;
        Some(room.saturating_add(device.requested.unwrap_or(device.tensor_bytes)).saturating_sub(peak.bytes))
    }
}
