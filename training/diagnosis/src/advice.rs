//! The words of a finding: what happens, and the permanent change.

use leaktop_protocol::event::Language;

use super::mechanism::Mechanism;

/// What the wording depends on besides the mechanism.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    pub language: Language,
    /// Backward runs through the blamed lines in their own step, so they need grad mode.
    pub feeds_loss: bool,
    /// Backward also runs through what they made in earlier steps.
    pub feeds_later_loss: bool,
    /// The leaking memory is on an accelerator, where people try emptying the cache.
    pub on_accelerator: bool,
}

/// Says what happens in two or three sentences.
pub fn explanation(mechanism: Mechanism, circumstances: Circumstances) -> String {
    let what = match mechanism {
        Mechanism::Chain if circumstances.feeds_later_loss => {
            "This line carries a tensor from step to step with its history, so all steps form one graph. \
             Backward runs through the whole of it every time, so training also slows down, and no toggle is safe."
        }
        Mechanism::Chain => {
            "This line joins each step's graph to the one before, so the newest tensor keeps every earlier step alive. \
             Backward never uses that history."
        }
        Mechanism::KeptGraphs => {
            "A tensor made here is kept after its step, and keeps its whole graph alive with whatever that saved for \
             backward. One more graph is kept each time."
        }
        Mechanism::SavedCycle => {
            "An operator saved this tensor for backward, and this in-place write makes that operator part of the \
             tensor's own history. Each now owns the other, so dropping every variable frees nothing."
        }
        Mechanism::GradientCycle => {
            "These gradients carry a graph that leads back to their own parameters, as create_graph makes them do. \
             Parameter and gradient own each other, so a discarded model is never freed."
        }
        Mechanism::HiddenCycle => {
            "No variable holds these graphs: they own themselves through a node, where the garbage collector cannot \
             look. A custom Function's ctx attribute or a hook that refers to its own tensor does this."
        }
        Mechanism::KeptTensors => {
            "Tensors made here are kept after their step, and ever more of them. \
             They have no graph, so neither no_grad nor detach helps."
        }
        Mechanism::PinningViews => {
            "Small tensors made here are kept, and each holds the whole of a much larger storage. \
             They have no graph, so neither no_grad nor detach helps."
        }
        Mechanism::GrowingTensor => {
            "One tensor made here gets larger and larger. It has no graph, so neither no_grad nor detach helps."
        }
        Mechanism::Parameters => {
            "New parameters are made here again and again, and the old ones stay alive. \
             No graph holds them, so neither no_grad nor detach helps."
        }
        Mechanism::OptimizerState => {
            "New optimizer state is made here again and again, and the old state stays alive. \
             No graph holds it, so neither no_grad nor detach helps."
        }
        Mechanism::Host => {
            "The process's heap grows, by more than its tensors and graphs or a list of logged numbers explain. \
             The memory is outside libtorch, so neither no_grad nor detach helps."
        }
    };
    match circumstances.on_accelerator && mechanism != Mechanism::Host {
        true => format!("{what} Emptying the CUDA cache cures nothing: this memory is in use."),
        false => what.to_owned(),
    }
}

/// The change to the code.
pub fn change(mechanism: Mechanism, circumstances: Circumstances) -> String {
    let (no_grad, number, copy) = match circumstances.language {
        Language::Rust => ("tch::no_grad(|| ...)", ".double_value(&[])", ".copy()"),
        Language::Python => ("`with torch.no_grad():`", ".item()", ".clone()"),
    };
    let or_no_grad =
        if circumstances.feeds_loss { String::new() } else { format!(", or run the line under {no_grad}") };
    match (mechanism, circumstances.language) {
        (Mechanism::Chain, _) if circumstances.feeds_later_loss => {
            "Truncate the history: replace the carried tensor by its .detach() after each backward, and stop \
             retaining the graph. This changes the gradients."
                .to_owned()
        }
        (Mechanism::Chain, _) => format!("Carry over a .detach() or a plain number ({number}){or_no_grad}."),
        (Mechanism::KeptGraphs, _) => format!("Keep a .detach() or a plain number ({number}){or_no_grad}."),
        (Mechanism::SavedCycle, _) => format!("Write into a {copy} or a .detach() of the tensor{or_no_grad}."),
        (Mechanism::GradientCycle, Language::Rust) => {
            "Store a .detach() of each gradient, or drop create_graph if nothing differentiates them.".to_owned()
        }
        (Mechanism::GradientCycle, Language::Python) => {
            "Drop create_graph, use torch.autograd.grad, or call zero_grad() after the last step of each model."
                .to_owned()
        }
        (Mechanism::HiddenCycle, _) => {
            "Keep tensors with ctx.save_for_backward, and let hooks refer to a .detach() of their tensor.".to_owned()
        }
        (Mechanism::KeptTensors, _) => {
            format!("Keep a plain number ({number}), keep only the latest few, or remove what refers to the old ones.")
        }
        (Mechanism::PinningViews, _) => format!("Keep a {copy} of the small tensor, or a plain number ({number})."),
        (Mechanism::GrowingTensor, _) => "Keep only the part that is still read, in a buffer of fixed size.".to_owned(),
        (Mechanism::Parameters, _) => {
            "Build modules once, before the loop, or drop every reference to the old ones.".to_owned()
        }
        (Mechanism::OptimizerState, _) => {
            "Build the optimizer once, before the loop, or drop every reference to the old ones.".to_owned()
        }
        (Mechanism::Host, _) => {
            "Bound the cache, list or set of hooks that grows with every step or sample, or empty it.".to_owned()
        }
    }
}

/// Said when a Rust program has no line tables.
pub const HOW_TO_GET_LINES: &str =
    "For file and line, build with debug = \"line-tables-only\" under [profile.release] in Cargo.toml.";
