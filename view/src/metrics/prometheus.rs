//! A board as the text that node_exporter's textfile collector reads.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::Metric;
use crate::board::Board;
use crate::run::Run;

type Labels = Vec<(&'static str, String)>;

/// The encoder does not escape a label's value, so what could end it early is replaced.
fn label(value: &str) -> String {
    value.replace(|c: char| c.is_control() || "\"\\".contains(c), "_")
}

fn labels(board: &Board, run: &Run, file: &str) -> Labels {
    let mut labels = vec![("run", label(file)), ("rank", run.rank().unwrap_or(0).to_string())];
    if board.comparison.is_some() {
        labels.push(("lane", label(&run.name)));
    } else if let Some(start) = run.start.as_ref().filter(|start| start.rank.is_none() && board.runs.len() > 1) {
        labels.push(("pid", start.pid.to_string()));
    }
    labels
}

/// `file` names the file, and becomes the label `run`: the collector refuses two files that have the same series.
pub fn text(board: &Board, file: &str) -> String {
    // A rank that was restarted takes the place of its earlier self.
    let runs: BTreeMap<_, _> = board.runs.iter().map(|run| (labels(board, run, file), run)).collect();
    let (mut registry, mut families) = (Registry::with_prefix("leaktop"), BTreeMap::new());
    for (labels, run) in runs {
        let value = f64::from(run.end.is_none() && !board.done);
        let watching =
            Metric { name: "watching", help: "1 until the run or the watching has ended", device: None, value };
        for Metric { name, help, device, value } in run.metrics().into_iter().chain([watching]) {
            let name = if device.is_some() { format!("device_{name}") } else { name.to_owned() };
            let family = families.entry(name).or_insert_with_key(|name| {
                let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
                registry.register(name, help, family.clone());
                family
            });
            let labels = labels.iter().cloned().chain(device.map(|device| ("device", label(&device))));
            family.get_or_create(&labels.collect()).set(value);
        }
    }
    let mut text = String::new();
    encode(&mut text, &registry).expect("a string takes any text");
    text
}

/// Whether [`text`] has written all of this.
pub fn is_ours(text: &str) -> bool {
    let is_own = |line: &str| {
        ["# HELP leaktop_", "# TYPE leaktop_", "leaktop_", "# EOF"].iter().any(|start| line.starts_with(start))
    };
    text.ends_with("# EOF\n") && text.lines().all(is_own)
}
