//! The line of a step that was not traced. It has a sample's keys, with `null` for each count.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::event::{DeviceSample, Sample, Tracing};

#[derive(Serialize)]
pub struct Uncounted<'a> {
    run: usize,
    event: &'static str,
    step: u64,
    time: f64,
    ms: f64,
    tensors: (),
    bytes: (),
    nodes: (),
    backward_nodes: (),
    rss: Option<u64>,
    heap: Option<u64>,
    host_free: Option<u64>,
    scalars: &'a BTreeMap<String, Option<f64>>,
    devices: Vec<Device<'a>>,
    sites: [(); 0],
    dropped: u64,
    tracing: Option<Tracing>,
}

#[derive(Serialize)]
struct Device<'a> {
    name: &'a str,
    tensor_bytes: (),
    requested: Option<u64>,
    allocated: Option<u64>,
    reserved: Option<u64>,
    used: Option<u64>,
    total: Option<u64>,
    process: Option<u64>,
    peak: Option<u64>,
    room: Option<u64>,
    pinned: Option<u64>,
}

impl<'a> Device<'a> {
    fn new(device: &'a DeviceSample) -> Self {
        let DeviceSample { ref name, requested, allocated, reserved, used, total, process, peak, room, pinned, .. } =
            *device;
        Self { name, tensor_bytes: (), requested, allocated, reserved, used, total, process, peak, room, pinned }
    }
}

impl<'a> Uncounted<'a> {
    pub fn new(run: usize, sample: &'a Sample) -> Self {
        let Sample { step, time, ms, rss, heap, host_free, ref scalars, dropped, tracing, .. } = *sample;
        let (tensors, bytes, nodes, backward_nodes, sites) = Default::default();
        let (event, devices) = ("sample", sample.devices.iter().map(Device::new).collect());
        Self {
            run,
            event,
            step,
            time,
            ms,
            tensors,
            bytes,
            nodes,
            backward_nodes,
            rss,
            heap,
            host_free,
            scalars,
            devices,
            sites,
            dropped,
            tracing,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_every_key_of_a_sample_and_reads_back() {
        let devices = vec![DeviceSample { peak: Some(7), room: Some(1), pinned: Some(2), ..DeviceSample::default() }];
        let sample = Sample { step: 3, rss: Some(9), devices, tracing: Some(Tracing::Off), ..Sample::default() };
        let line = serde_json::to_value(Uncounted::new(0, &sample)).unwrap();
        let keys = serde_json::to_value(&sample).unwrap();
        assert!(keys.as_object().unwrap().keys().all(|key| line.get(key).is_some()), "{line}");
        assert!(line["nodes"].is_null() && line["devices"][0]["tensor_bytes"].is_null());
        assert_eq!(serde_json::from_value::<Sample>(line).unwrap(), sample);
    }
}
