//! Explains a finding, in the program's own names.

use leaktop_protocol::event::Language;
use leaktop_protocol::site::Line;

use super::case::Case;
use super::waiting::Wait;
use crate::holder::{Keeper, Keeping};
use crate::leak::Mechanism;
use crate::safety::Doubt;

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
    /// Backward runs through the blamed lines in their own step, so they need grad mode.
    pub feeds_loss: bool,
    /// Backward also runs through what they made in earlier steps: at all, and for longer than a fix can wait.
    pub is_used_later: bool,
    pub feeds_later_loss: bool,
    /// Why backward may yet do so.
    pub doubt: Option<Doubt>,
    /// The leaking memory is on an accelerator, where people try emptying the cache.
    pub on_accelerator: bool,
    pub suspect_line: Option<Suspect>,
}

/// Says what happens in a few sentences.
pub fn explanation(case: &Case, circumstances: &Circumstances) -> String {
    let mut sentences = vec![case.keeper().and_then(by_holder).unwrap_or_else(|| by_mechanism(case, circumstances))];
    let doubt = circumstances.doubt.map(|doubt| format!("That no backward needs this is not yet proven: {doubt}."));
    sentences.extend(doubt);
    if !case.finding.kind.is_graph() {
        sentences.push("No graph is involved, so neither no_grad nor detach helps.".to_owned());
    }
    if circumstances.on_accelerator && !case.is_on_heap() {
        sentences.push("Emptying the CUDA cache cures nothing: this memory is in use.".to_owned());
    }
    let lacks_lines = !case.is_on_heap() && case.finding.sites.iter().all(|place| place.line.is_none());
    if circumstances.language == Language::Rust && lacks_lines {
        let how = "For file and line, build with debug = \"line-tables-only\" under [profile.release] in Cargo.toml.";
        sentences.push(how.to_owned());
    }
    sentences.extend(why_it_waits(case).map(str::to_owned).or_else(|| how_to_mark(case, circumstances.language)));
    sentences.join(" ")
}

/// For the holders that are the whole story.
fn by_holder(Keeper { keeping, spoken, .. }: &Keeper) -> Option<String> {
    Some(match keeping {
        Keeping::Container | Keeping::Variable => return None,
        Keeping::Sparse => format!(
            "`{spoken}` is a sparse tensor that is never coalesced, so each step's rows are appended to it, far beyond \
             the size of the dense tensor."
        ),
        Keeping::Hooks => "A hook is registered again and again, and none is removed. Each stays alive with all that \
                           it refers to, and runs in every pass."
            .to_owned(),
        Keeping::Cache => {
            format!("The cache on `{spoken}` keeps the arguments and the result of every call, and keeps growing.")
        }
        Keeping::Threads => format!(
            "Threads that run `{spoken}` are started again and again, and none ends. Each keeps all that it refers to."
        ),
        Keeping::Autocast => "One autocast block spans many steps. Until it ends, autocast's cache keeps the cast of \
                              every leaf that requires grad, and each cast keeps its leaf."
            .to_owned(),
        Keeping::Profiler => {
            "The profiler is left on, and keeps a record of every operator until it is stopped.".to_owned()
        }
        Keeping::TracedGraphs => {
            "TorchScript traces or compiles again and again, and libtorch keeps every graph that it has made."
                .to_owned()
        }
        Keeping::Garbage => "Cyclic garbage piles up: these objects refer to each other, and Python's garbage \
                             collector is off, so nothing frees them."
            .to_owned(),
        Keeping::Uncollected => "Cyclic garbage piles up: these objects refer to each other, and Python's garbage \
                                 collector seldom visits old objects and takes no account of their size."
            .to_owned(),
        Keeping::Callbacks => {
            "A callback is registered again and again, and each keeps all that it refers to until the program ends."
                .to_owned()
        }
    })
}

fn by_mechanism(case: &Case, circumstances: &Circumstances) -> String {
    let name = case.keeper().map(|keeper| format!("`{}`", keeper.spoken));
    let named = |with: &str, without: &str| name.as_ref().map_or(without.to_owned(), |name| format!("{name} {with}"));
    let suspect = circumstances.suspect_line.as_ref();
    match case.mechanism {
        Mechanism::Chain => {
            let chain = named(
                "carries each step's graph into the next, so it keeps every earlier step alive.",
                "This line joins each step's graph to the one before, so the newest tensor keeps every earlier step \
                 alive.",
            );
            let used = match circumstances.doubt {
                _ if circumstances.feeds_later_loss => {
                    " Backward runs through the whole of it every time, so training also slows down, and no toggle is \
                     safe."
                }
                Some(_) => "",
                None => " Backward never uses that history.",
            };
            chain + used
        }
        Mechanism::KeptGraphs => {
            named("keeps a tensor after its step", "A tensor made here is kept after its step")
                + ", and that keeps its whole graph alive with whatever it saved for backward. One more graph is kept \
                   each time."
        }
        Mechanism::SavedCycle => "An operator saved this tensor for backward, and this in-place write makes that \
                                  operator part of the tensor's own history. Each now owns the other, so dropping \
                                  every variable frees nothing."
            .to_owned(),
        Mechanism::GradientCycle => format!(
            "These gradients carry a graph that leads back to their own parameters{}. Parameter and gradient own each \
             other, so a discarded model is never freed.",
            suspect.map_or(String::new(), |suspect| format!(", as create_graph at {} makes them do", suspect.line)),
        ),
        Mechanism::HiddenCycle => {
            let likely = match suspect {
                Some(Suspect { cause: Cause::Context, line }) => {
                    format!(" A tensor that is kept as an attribute of ctx does this: see {line}.")
                }
                Some(Suspect { line, .. }) => format!(" A hook that refers to its own tensor does this: see {line}."),
                None => String::new(),
            };
            "No variable holds these graphs: they own themselves through a node, where the garbage collector cannot \
             look, or native code keeps them."
                .to_owned()
                + &likely
        }
        Mechanism::KeptTensors => named(
            "keeps tensors after their step, and ever more of them.",
            "Tensors made here are kept after their step, and ever more of them.",
        ),
        Mechanism::PinningViews => {
            named("keeps small tensors", "Small tensors made here are kept")
                + ", and each holds the whole of a much larger storage."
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
        Mechanism::Host => named(
            "grows with every step, and so does the heap.",
            "The process's heap grows steadily, by more than its tensors and graphs explain, and by more than a \
             library's caches take.",
        ),
    }
}

fn why_it_waits(case: &Case) -> Option<&'static str> {
    if case.is_left_to_fill() {
        return Some(match case.keeper().and_then(|keeper| keeper.filled) {
            Some(filled) if filled < 1.0 => "It has a limit, so it is left to fill up.",
            _ => "They may only be replacing older ones, so it is no leak until the holder or the memory grows.",
        });
    }
    case.wait.map(|wait| match wait {
        Wait::Round => "The program empties it in each round of an outer loop, so it is no leak while there is room.",
        Wait::Call => "It lives only until the present call returns, so it is no leak while there is room.",
        Wait::Replaced => "It is made anew each time, as a batch is, so it is no leak while there is room.",
        Wait::Evaluation => "Nothing is trained meanwhile, as in an evaluation, so it is no leak while there is room.",
    })
}

/// For growth that cannot be told from a buffer that is still filling.
fn how_to_mark(case: &Case, language: Language) -> Option<String> {
    let may_be_buffer = matches!(case.mechanism, Mechanism::KeptTensors | Mechanism::GrowingTensor | Mechanism::Host)
        && case
            .keeper()
            .is_none_or(|keeper| matches!(keeper.keeping, Keeping::Container | Keeping::Variable | Keeping::Cache));
    let place = case.finding.sites.first().filter(|_| may_be_buffer)?;
    let line = place.user_line().map(|line| line.to_string());
    let name = case.keeper().map(|keeper| keeper.name.clone()).or(line.clone()).or(place.scope.clone())?;
    let sign = if language == Language::Rust { "//" } else { "#" };
    let comment = line.map_or(String::new(), |line| format!(", a `{sign} leaktop: ignore` comment on {line},"));
    Some(format!("If this is a buffer that is still filling, mark it with `--ignore {name}`{comment} or the key x."))
}
