//! Figures as the records of a TensorBoard event file.

use prost::Message;

use super::Metric;

// These are the fields that scalars need of TensorFlow's `Event` and `Summary`, under their numbers there.
#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Value>,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

/// A TFRecord is a length and then the data, each followed by its masked checksum.
fn record(event: &Event) -> Vec<u8> {
    let checksum = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let data = event.encode_to_vec();
    let length = (data.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), &data, &checksum(&data)].concat()
}

/// A file's first record. `wall_time` is in seconds since 1970.
pub fn opening(wall_time: f64) -> Vec<u8> {
    record(&Event { wall_time, file_version: Some("brain.Event:2".to_owned()), ..Event::default() })
}

/// The record of one step.
pub fn scalars(wall_time: f64, step: u64, metrics: &[Metric]) -> Vec<u8> {
    let values = metrics.iter().map(|metric| Value { tag: metric.tag(), simple_value: Some(metric.value as f32) });
    record(&Event {
        wall_time,
        step: step as i64,
        file_version: None,
        summary: Some(Summary { values: values.collect() }),
    })
}
