//! What a finding advises, as a value, and the words that are made from it.

use leaktop_protocol::event::Language;

use crate::leak::Mechanism;
use crate::safety::Doubt;

/// What the advice depends on besides the mechanism.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    pub language: Language,
    /// Backward runs through the blamed lines in their own step, so they need grad mode.
    pub feeds_loss: bool,
    /// Backward also runs through what they made in earlier steps.
    pub feeds_later_loss: bool,
    /// Why backward may yet do so.
    pub doubt: Option<Doubt>,
    /// The leaking memory is on an accelerator, where people try emptying the cache.
    pub on_accelerator: bool,
    /// The program was built without debug info.
    pub lacks_lines: bool,
}

/// The permanent change to the program. `or_no_grad` says that the line needs no graph at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    TruncateHistory,
    CarryDetached { or_no_grad: bool },
    KeepDetached { or_no_grad: bool },
    WriteIntoCopy { or_no_grad: bool },
    DetachGradients,
    SaveForBackward,
    KeepFewer,
    KeepCopy,
    BoundBuffer,
    BuildModulesOnce,
    BuildOptimizerOnce,
    BoundCache,
}

impl Remedy {
    pub fn of(mechanism: Mechanism, circumstances: Circumstances) -> Self {
        let or_no_grad = !circumstances.feeds_loss;
        match mechanism {
            Mechanism::Chain if circumstances.feeds_later_loss => Self::TruncateHistory,
            Mechanism::Chain => Self::CarryDetached { or_no_grad },
            Mechanism::KeptGraphs => Self::KeepDetached { or_no_grad },
            Mechanism::SavedCycle => Self::WriteIntoCopy { or_no_grad },
            Mechanism::GradientCycle => Self::DetachGradients,
            Mechanism::HiddenCycle => Self::SaveForBackward,
            Mechanism::KeptTensors => Self::KeepFewer,
            Mechanism::PinningViews => Self::KeepCopy,
            Mechanism::GrowingTensor => Self::BoundBuffer,
            Mechanism::Parameters => Self::BuildModulesOnce,
            Mechanism::OptimizerState => Self::BuildOptimizerOnce,
            Mechanism::Host => Self::BoundCache,
        }
    }

    pub fn words(self, language: Language) -> String {
        let (no_grad, number, copy) = match language {
            Language::Rust => ("tch::no_grad(|| ...)", ".double_value(&[])", ".copy()"),
            Language::Python => ("`with torch.no_grad():`", ".item()", ".clone()"),
        };
        let or = |or_no_grad| if or_no_grad { format!(", or run the line under {no_grad}") } else { String::new() };
        match self {
            Self::TruncateHistory => "Truncate the history: replace the carried tensor by its .detach() after each \
                                      backward, and stop retaining the graph. This changes the gradients."
                .to_owned(),
            Self::CarryDetached { or_no_grad } => {
                format!("Carry over a .detach() or a plain number ({number}){}.", or(or_no_grad))
            }
            Self::KeepDetached { or_no_grad } => {
                format!("Keep a .detach() or a plain number ({number}){}.", or(or_no_grad))
            }
            Self::WriteIntoCopy { or_no_grad } => {
                format!("Write into a {copy} or a .detach() of the tensor{}.", or(or_no_grad))
            }
            Self::DetachGradients if language == Language::Rust => {
                "Store a .detach() of each gradient, or drop create_graph if nothing differentiates them.".to_owned()
            }
            Self::DetachGradients => {
                "Drop create_graph, use torch.autograd.grad, or call zero_grad() after the last step of each model."
                    .to_owned()
            }
            Self::SaveForBackward => {
                "Keep tensors with ctx.save_for_backward, and let hooks refer to a .detach() of their tensor."
                    .to_owned()
            }
            Self::KeepFewer => format!(
                "Keep a plain number ({number}), keep only the latest few, or remove what refers to the old ones."
            ),
            Self::KeepCopy => format!("Keep a {copy} of the small tensor, or a plain number ({number})."),
            Self::BoundBuffer => "Keep only the part that is still read, in a buffer of fixed size.".to_owned(),
            Self::BuildModulesOnce => {
                "Build modules once, before the loop, or drop every reference to the old ones.".to_owned()
            }
            Self::BuildOptimizerOnce => {
                "Build the optimizer once, before the loop, or drop every reference to the old ones.".to_owned()
            }
            Self::BoundCache => {
                "Bound the cache, list or set of hooks that grows with every step or sample, or empty it.".to_owned()
            }
        }
    }
}

/// Says what happens in a few sentences.
pub fn explanation(mechanism: Mechanism, circumstances: Circumstances) -> String {
    let what = match mechanism {
        Mechanism::Chain if circumstances.feeds_later_loss => {
            "This line carries a tensor from step to step with its history, so all steps form one graph. \
             Backward runs through the whole of it every time, so training also slows down, and no toggle is safe."
        }
        Mechanism::Chain if circumstances.doubt.is_some() => {
            "This line joins each step's graph to the one before, so the newest tensor keeps every earlier step alive."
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
    let mut text = what.to_owned();
    text.extend(circumstances.doubt.map(|doubt| format!(" That no backward needs this is not yet proven: {doubt}.")));
    if circumstances.on_accelerator && mechanism != Mechanism::Host {
        text += " Emptying the CUDA cache cures nothing: this memory is in use.";
    }
    if circumstances.lacks_lines {
        text += " For file and line, build with debug = \"line-tables-only\" under [profile.release] in Cargo.toml.";
    }
    text
}
