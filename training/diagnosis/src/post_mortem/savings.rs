//! Works out what each way to shrink a step would save of the activations that were alive when it failed.

use std::cmp::Reverse;

use leaktop_protocol::event::Language;
use leaktop_protocol::text::bytes;

use super::{Death, checkpoints};

impl Death<'_> {
    /// Each way as a clause with its figure, the largest first. One that saves less than `least` is left out.
    pub(super) fn savings(&self, least: u64) -> Vec<String> {
        let (roles, is_python) = (&self.peak.roles, self.language == Language::Python);
        // The second half's forward pass runs while the first half's gradients are alive.
        let of_batch = (roles.activations / 2).saturating_sub(self.to_come[0]);
        // autocast saves a half-sized copy of each weight for backward.
        let of_precision = self.float32_activations.saturating_sub(roles.parameters) / 2;
        let mut all = vec![("two half batches with gradient accumulation would save".to_owned(), of_batch)];
        all.extend(is_python.then(|| ("torch.autocast with bfloat16 would save up to".to_owned(), of_precision)));
        let of_checkpoints = checkpoints::best(&self.peak.modules, self.layer_output).filter(|_| is_python);
        all.extend(
            of_checkpoints
                .map(|(modules, saved)| (format!("torch.utils.checkpoint on {modules} would save about"), saved)),
        );
        all.retain(|(_, saved)| *saved >= least.max(1));
        all.sort_by_key(|(_, saved)| Reverse(*saved));
        all.into_iter().map(|(way, saved)| format!("{way} {}", bytes(saved))).collect()
    }
}
