//! Explains a finding, in the program's own names.

use leaktop_protocol::event::Language;
use leaktop_protocol::site::Line;
use leaktop_protocol::text::{count, counted};

use crate::cases::{Case, Series, Sign, Stage};
use crate::explain::Mechanism;
use crate::fixes::Doubt;
use crate::holder::{HolderKind, Upkeep};

/// Something that a program may do, and that advice names only if it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    CreateGraph,
    RetainGraph,
    /// A custom Function sets an attribute of its `ctx`.
    Context,
    /// A tensor gets a hook.
    Hook,
}

impl Cause {
    pub fn is_in(self, text: &str) -> bool {
        let code: String = text.split('#').next().unwrap_or_default().split_whitespace().collect();
        match self {
            Self::CreateGraph => code.contains("create_graph") && !code.contains("create_graph=False"),
            Self::RetainGraph => code.contains("retain_graph=True"),
            Self::Context => code.starts_with("ctx.") && code.split('(').next().is_some_and(|head| head.contains('=')),
            Self::Hook => code.contains(".register_hook("),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Suspect {
    pub cause: Cause,
    pub line: Line,
}

/// What the advice depends on besides the case.
#[derive(Clone, Debug, Default)]
pub struct Circumstances {
    pub language: Language,
    pub step: u64,
    /// Backward runs through the blamed lines in their own step, so they need grad mode.
    pub feeds_loss: bool,
    /// Backward also runs through what they made in earlier steps: at all, and for longer than a fix can wait.
    pub is_used_later: bool,
    pub feeds_later_loss: bool,
    /// The program asks for gradients with respect to tensors, which must then require grad.
    pub takes_gradients: bool,
    /// The lines that made what is kept run a forward pass, and do not only store its result.
    pub computes: bool,
    /// Why backward may yet do so.
    pub doubt: Option<Doubt>,
    /// The leaking memory is on an accelerator, where people try emptying the cache.
    pub on_accelerator: bool,
    pub suspect_line: Option<Suspect>,
}

/// Says what happens in a few sentences.
pub fn explanation(case: &Case, circumstances: &Circumstances) -> String {
    let by_holder = case.holder().and_then(|holder| holder.advice()).map(|(explanation, _)| explanation);
    let mut sentences = vec![by_holder.unwrap_or_else(|| by_mechanism(case, circumstances))];
    let doubt = circumstances
        .doubt
        .map(|doubt| format!("It is not yet proven that no backward pass needs these graphs: {doubt}."));
    sentences.extend(doubt);
    if !case.leak.is_graph() {
        sentences.push("No autograd graph is involved, so neither no_grad nor detach helps.".to_owned());
    }
    if circumstances.on_accelerator && case.series == Series::Sites {
        sentences.push("Emptying the CUDA cache will not help, because this memory is in use.".to_owned());
    }
    let lacks_lines = case.series == Series::Sites && case.finding.sites.iter().all(|place| place.line.is_none());
    if circumstances.language == Language::Rust && lacks_lines {
        let how =
            "To see the file and line, build with debug = \"line-tables-only\" under [profile.release] in Cargo.toml.";
        sentences.push(how.to_owned());
    }
    sentences.extend(status(case, circumstances.step));
    sentences.extend(how_to_mark(case, circumstances.language));
    sentences.join(" ")
}

fn by_mechanism(case: &Case, circumstances: &Circumstances) -> String {
    let name = case.holder().map(|holder| format!("`{}`", holder.expression));
    let named = |with: &str, without: &str| name.as_ref().map_or(without.to_owned(), |name| format!("{name} {with}"));
    let suspect = circumstances.suspect_line.as_ref();
    match case.mechanism {
        Mechanism::Chain => {
            let chain = named(
                "carries each step's autograd graph into the next, so it keeps every earlier step alive.",
                "This line joins each step's autograd graph to the one before, so the newest tensor keeps every \
                 earlier step alive.",
            );
            let used = match circumstances.doubt {
                _ if circumstances.feeds_later_loss => {
                    " Backward runs through all of that history every time, so training also slows down, and neither \
                     no_grad nor detach is safe."
                }
                Some(_) => "",
                None => " Backward never uses that history.",
            };
            chain + used
        }
        Mechanism::KeptGraphs => {
            named("keeps a tensor after its step", "A tensor made here is kept after its step")
                + ", and that keeps its whole autograd graph alive, with any tensors saved for backward. One more \
                     graph is kept each time."
        }
        Mechanism::SavedCycle => "An operator saved this tensor for backward, and this in-place write makes that \
             operator part of the tensor's own autograd graph. Each now owns the other, so dropping every variable \
             frees nothing."
            .to_owned(),
        Mechanism::GradientCycle => format!(
            "These gradients carry an autograd graph that leads back to their own parameters{}. Each parameter and \
             its gradient own each other, so a discarded model is never freed.",
            suspect.map_or(String::new(), |suspect| format!(", because of create_graph at {}", suspect.line)),
        ),
        Mechanism::HiddenCycle => {
            let likely = match suspect {
                Some(Suspect { cause: Cause::Context, line }) => {
                    format!(" Keeping a tensor as an attribute of ctx can cause this: see {line}.")
                }
                Some(Suspect { line, .. }) => {
                    format!(" A hook that refers to its own tensor can cause this: see {line}.")
                }
                None => String::new(),
            };
            "No variable holds these graphs. Either they are in a reference cycle through an autograd node, which the \
             garbage collector cannot see, or native code keeps them."
                .to_owned()
                + &likely
        }
        Mechanism::KeptTensors => named(
            "keeps more and more tensors after the step that made them.",
            "Tensors made here are kept after their step, and their number keeps growing.",
        ),
        Mechanism::PinningViews => {
            named("keeps small tensors", "Small tensors made here are kept")
                + ", and each keeps the whole of a much larger storage alive."
        }
        Mechanism::GrowingTensor => named("gets larger and larger.", "One tensor made here gets larger and larger."),
        Mechanism::Parameters => {
            "New parameters are made again and again, and ".to_owned()
                + &named("keeps the old ones alive.", "the old ones stay alive.")
        }
        Mechanism::OptimizerState => {
            "New optimizer state is made again and again, and ".to_owned()
                + &named("keeps the old state alive.", "the old state stays alive.")
        }
        Mechanism::Gradients => "Memory grows because parameters are getting their first gradients.".to_owned(),
        Mechanism::Host => named("grows with every step, and so does the heap.", "The process's heap grows steadily."),
    }
}

/// Why growth is not called a leak and what would settle that, or why a finding stands although its growth has ended.
pub fn status(case: &Case, step: u64) -> Option<String> {
    let sentence = match case.stage {
        _ if case.finding.until_step.is_some() && case.is_confirmed() && case.is_waste() => {
            "It has stopped growing, but what it kept was not needed, so it still counts as a leak."
        }
        _ if case.finding.until_step.is_some() => {
            "It stopped growing only when the loop that added to it ended, which does not show that it has a limit."
        }
        Stage::Unproven(Sign::Limit(limit)) => {
            let left = case.steps_to(limit) - step.saturating_sub(case.searched_at.unwrap_or(step)) as f64;
            // The estimate is rough, so it is given to its first digit.
            let unit = 10_u64.pow((left.max(1.0) as u64).ilog10());
            let steps = counted((left.max(1.0) / unit as f64).round() as u64 * unit, "step");
            let entries = count(limit.entries);
            return Some(format!(
                "It is probably full at {entries} entries, in about {steps}, and is healthy if it levels off then."
            ));
        }
        Stage::Unproven(Sign::Upkeep(Upkeep::Trimmed)) => {
            "The code also removes entries or checks how many there are, so it may have a limit. It is healthy once \
             it levels off."
        }
        Stage::Unproven(Sign::Upkeep(Upkeep::Counted)) => {
            "The code adds to it only while a counter is below a limit. It is healthy once it levels off."
        }
        Stage::Unproven(Sign::Upkeep(Upkeep::Emptied)) => {
            "The code also empties it or creates it again. It is healthy once that is seen to free the memory."
        }
        Stage::Unproven(Sign::Upkeep(Upkeep::LookedUp)) => {
            "The code looks each key up first, as a cache does. It is healthy once the keys repeat and it levels off."
        }
        Stage::Unproven(Sign::Upkeep(Upkeep::LibraryCall)) => {
            "Only a library call that is still running holds it. It is healthy once that call returns and frees it."
        }
        Stage::Unproven(Sign::Resized) => {
            "One tensor is replaced by a larger one, as in a batch or a model that grows. It is healthy once it levels off."
        }
        Stage::Unproven(Sign::Replacing) => {
            "The new tensors may only be replacing older ones. Measuring the container's length a second time will \
             tell."
        }
        Stage::Unproven(Sign::Gathered) => {
            "Nothing is being trained, and the program reads what it keeps, so these may be results that it collects. \
             It is healthy once they are freed."
        }
        Stage::Unproven(Sign::AwaitsBackward) => "It is healthy once a backward pass uses the graphs and frees them.",
        Stage::Unproven(Sign::Library) => {
            "This container belongs to a library, and may have a limit that leaktop cannot see. It is a leak if it \
             keeps growing."
        }
        Stage::Unproven(Sign::Small) => "Caches can reach this size too. It is a leak if it keeps growing.",
        Stage::Unproven(Sign::Kernels) => {
            "Inputs keep coming in new shapes, and libtorch caches kernels for each shape until its cache is full. \
             Padding the inputs to a few sizes would show whether that is the only cause."
        }
        Stage::Unproven(Sign::Slowing) => {
            "The growth is slowing, as it does when a cache fills. It is healthy once it levels off."
        }
        Stage::Suspected if !case.finding.per_pass => "It has not been watched for long enough to say more.",
        _ => return None,
    };
    Some(sentence.to_owned())
}

/// For growth that cannot be told from a buffer that is still filling.
fn how_to_mark(case: &Case, language: Language) -> Option<String> {
    let may_be_buffer = matches!(case.mechanism, Mechanism::KeptTensors | Mechanism::GrowingTensor | Mechanism::Host)
        && case.holder().is_none_or(|holder| {
            matches!(holder.kind, HolderKind::Container | HolderKind::Variable | HolderKind::Cache)
        });
    let place = case.finding.sites.first().filter(|_| may_be_buffer)?;
    let line = place.user_line().map(|line| line.to_string());
    let name = case.holder().map(|holder| holder.name.clone()).or(line.clone()).or(place.scope.clone())?;
    let sign = if language == Language::Rust { "//" } else { "#" };
    let comment = line.map_or(String::new(), |line| format!(" or a `{sign} leaktop: ignore` comment on {line}"));
    Some(format!("If this is a buffer that is still filling, mark it with `--ignore {name}`{comment}."))
}
