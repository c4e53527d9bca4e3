//! What to do about a death by memory, from its figures.

use leaktop_protocol::event::Language;
use leaktop_protocol::peak::{Cause, Role};
use leaktop_protocol::site::Place;
use leaktop_protocol::text::bytes;

use super::{Death, Held, MODEL_LEAVES};
use crate::advice::no_grad;

/// Less than 1/N of what was wanted is not worth advice of its own.
const NOTABLE: u64 = 10;

impl Death<'_> {
    /// The cause as a clause, and the advice.
    pub(super) fn words(&self, cause: Cause) -> (String, String) {
        let (clause, advice) = self.by_cause(cause);
        // What is merely held costs nothing to give up, so it comes first.
        let held = self.notably_held().filter(|_| cause != Cause::Leak).map(|held| self.about_held(held));
        (clause, Vec::from_iter(held.chain([advice]).filter(|part| !part.is_empty())).join(" "))
    }

    fn is_notable(&self, size: u64) -> bool {
        size > self.wanted() / NOTABLE
    }

    fn notably_held(&self) -> impl Iterator<Item = &Held> {
        self.held.iter().filter(|held| self.is_notable(held.bytes))
    }

    fn about_held(&self, Held { line, variable, bytes: size }: &Held) -> String {
        let elsewhere = if self.peak.device == "cpu" { "" } else { ", or else keep it on the CPU" };
        let (size, deletion) = (bytes(*size), if self.language == Language::Rust { "drop" } else { "del" });
        match variable {
            Some(name) => {
                format!(
                    "`{name}`, set at {line}, was holding {size}: {deletion} it once it is no longer \
                     needed{elsewhere}."
                )
            }
            None => format!("{size} made at {line} was still held: release it once it is no longer needed{elsewhere}."),
        }
    }

    fn by_cause(&self, cause: Cause) -> (String, String) {
        match (cause, self.leak) {
            (Cause::Leak, Some((leak, leaked))) => {
                let holder = leak.holder.as_ref().map_or(String::new(), |holder| format!(", held by {holder},"));
                let places = if leak.sites.is_empty() { String::new() } else { format!(" at {}", leak.places()) };
                let clause = format!("a leak: {}{places}{holder} had accumulated {}", leak.kind, bytes(leaked));
                (clause, leak.change.clone())
            }
            (Cause::Outside, _) => self.outside(),
            (Cause::ModelTooLarge, _) => self.model_too_large(),
            (Cause::Fragmentation, _) => (
                format!("fragmentation: {} was free, but in pieces too small for the request", bytes(self.fragmented)),
                format!(
                    "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True{}.",
                    if self.do_shapes_vary { ", or pad batches to fewer distinct shapes" } else { "" }
                ),
            ),
            (Cause::PrivatePools, _) => (
                format!("private pools: {} was free, but set aside for CUDA graphs or a MemPool", bytes(self.pooled)),
                "Delete the graphs and pools that are no longer needed, or let graphs share one pool with \
                 torch.cuda.graph(pool=...). empty_cache() cannot release a pool that is alive."
                    .to_owned(),
            ),
            _ if self.is_retry => (
                "a retry while the first attempt's error was still being handled".to_owned(),
                "Until its except block ends, an exception's traceback keeps every tensor of the pass that failed. Set \
                 a flag in the except block, and try again after it."
                    .to_owned(),
            ),
            _ => ("one oversized step, which needed more memory than was left".to_owned(), self.step_too_large()),
        }
    }

    fn outside(&self) -> (String, String) {
        let (all, device) = (bytes(self.outside), &self.peak.device);
        match self.own_outside {
            _ if device == "cpu" => (
                format!("memory outside tensors: the rest of this process had {all}"),
                "Look at the data that the process keeps in memory, or give it a higher limit.".to_owned(),
            ),
            Some(own) if own > self.outside / 2 => (
                format!("memory outside libtorch's allocator: other libraries in this process had {}", bytes(own)),
                "Limit or empty the pools of CuPy, JAX, NCCL or whatever else this process runs on the device."
                    .to_owned(),
            ),
            _ => (
                format!("memory outside this program's allocator: other processes and CUDA itself had {all}"),
                format!("Move other processes off {device} (nvidia-smi lists them), or use another device."),
            ),
        }
    }

    fn model_too_large(&self) -> (String, String) {
        let (roles, [gradients, state]) = (&self.peak.roles, self.to_come);
        let parts = [
            ("weights", roles.parameters),
            ("gradients", roles.gradients + gradients),
            ("optimizer state", roles.optimizer + state),
        ];
        let parts: Vec<_> =
            parts.iter().filter(|part| part.1 > 0).map(|(name, size)| format!("{} of {name}", bytes(*size))).collect();
        let at_least = if self.is_building() { "at least " } else { "" };
        let mut advice =
            "No batch size helps. Use a smaller model or lower precision, train fewer of its parameters, or \
                          shard it over devices"
                .to_owned();
        advice += match self.language {
            _ if roles.optimizer + state == 0 => ".",
            Language::Rust => "; or choose an optimizer with less state.",
            Language::Python => {
                "; or choose an optimizer with less state, and fused=True to avoid its temporary tensors."
            }
        };
        (
            format!(
                "the model's size: it needs {at_least}{}, and {} was available",
                parts.join(", "),
                bytes(self.capacity)
            ),
            advice,
        )
    }

    fn step_too_large(&self) -> String {
        let (roles, is_notable) = (&self.peak.roles, |size: u64| self.is_notable(size));
        let mut advice = Vec::new();
        if let Some((place, unused)) = self.unused_graphs.as_ref().filter(|unused| is_notable(unused.1)) {
            advice.push(format!(
                "No backward has ever used the graph made at {place}, which had {}: if that is inference, no_grad is \
                 missing, so run it under {}.",
                bytes(*unused),
                no_grad(self.language)
            ));
        }
        if let Some(request) = self.requested.filter(|&request| request > self.capacity / 2) {
            advice.push(format!(
                "A single result of {} is most of the memory needed: check its shape, or compute it in chunks.",
                bytes(request)
            ));
        }
        let room = self.capacity.saturating_sub(self.fixed() + self.notably_held().map(|held| held.bytes).sum::<u64>());
        if self.in_optimizer {
            let leaner = if self.language == Language::Python {
                ": fused=True or foreach=False needs fewer temporaries"
            } else {
                ""
            };
            advice.push(format!(
                "It failed in the optimizer's step, which needs the same memory for any batch size{leaner}."
            ));
        } else if room > self.capacity / MODEL_LEAVES {
            let short = self.wanted().checked_sub(self.capacity).filter(|&short| short > 0);
            let short = short.map_or("did not fit".to_owned(), |short| format!("was at least {} short", bytes(short)));
            advice.push(format!("Try a smaller batch: {} is left for a step, and this one {short}.", bytes(room)));
        }
        let savings = self.savings(self.wanted() / NOTABLE);
        if !savings.is_empty() {
            advice.push(format!("Of the {} of activations so far, {}.", bytes(roles.activations), savings.join("; ")));
        }
        if is_notable(self.pooled) {
            advice.push(format!("Deleting CUDA graphs would release {} in private pools.", bytes(self.pooled)));
        }
        let is_named = |place: &Place| self.notably_held().any(|held| place.user_line().as_ref() == Some(&held.line));
        if let Some(line) = self.peak.sites.iter().find(|line| {
            line.role == Role::Other && is_notable(line.bytes) && line.place.line.is_some() && !is_named(&line.place)
        }) {
            advice.push(format!(
                "Also check whether the {} made at {} can be freed sooner.",
                bytes(line.bytes),
                line.place
            ));
        }
        advice.join(" ")
    }
}
