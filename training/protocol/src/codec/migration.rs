//! Brings the events of older formats up to date.

use serde_json::Value;

use crate::event::{Sample, Tracing};

/// In format 1, a step that was not traced had no counts.
pub fn upgrade_sample(sample: &mut Sample) {
    if sample.tracing == Some(Tracing::Off) {
        sample.tracing = Some(Tracing::Uncounted);
    }
}

/// In format 1 a finding had `advice`, which ended with its `change`. Since format 2 it has an `explanation` instead.
pub fn upgrade_diagnosis(diagnosis: &mut Value) {
    for list in ["findings", "suspects", "ignored", "withdrawn"] {
        for entry in diagnosis.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            let finding = if list == "withdrawn" { entry.get_mut("finding") } else { Some(entry) };
            let Some(finding) = finding.and_then(Value::as_object_mut) else { continue };
            let Some(Value::String(advice)) = finding.remove("advice") else { continue };
            let change = finding.get("change").and_then(Value::as_str).unwrap_or_default();
            let explanation = advice.strip_suffix(change).unwrap_or(&advice).trim_end().to_owned();
            finding.insert("explanation".to_owned(), explanation.into());
        }
    }
}
