//! Every threshold of the diagnosis, with its reason.

/// What makes the rises of a floor a trend.
pub mod trend {
    /// Rises that make growth suspect, and that confirm it. Four fit within five periods.
    pub const SUSPECT_RISES: u64 = 3;
    pub const CONFIRM_RISES: u64 = 4;
    /// Growth is suspected after 1/4 of the span that confirms it.
    pub const SPAN_PER_SUSPICION: u64 = 4;
    /// The gain must be this many times what the floor has wandered by itself.
    pub const NOISE_MARGIN: i64 = 2;
    /// The noise test is skipped after this many regular rises that span this many sawtooth cycles.
    pub const RISES_BEYOND_CHANCE: u64 = 32;
    pub const CYCLES_BEYOND_CHANCE: u64 = 8;
    /// Growth has ended once it pauses for this many steps, and this many of its own periods.
    pub const QUIET_STEPS: u64 = 16;
    pub const QUIET_PERIODS: u64 = 2;
    /// Rises are regular if the longest wait takes at most this much of their span, and is at most this many times
    /// the second longest. Otherwise they are separate jumps.
    pub const LONGEST_WAIT_PERCENT: u64 = 60;
    pub const WAIT_RATIO: u64 = 3;
    /// Growth that has slowed to less than this share of its earlier rate is levelling off.
    pub const LEAST_PERSISTENCE: f64 = 0.25;
    /// Of regular rises, one interval may have up to twice as many as another of the same length.
    pub const UNEVENNESS: f64 = 2.0;
    /// The next sawtooth cycle may be somewhat longer and higher than all before it. A cycle's steps are counted from a
    /// quarter of its height, so an equal cycle is 134% of them.
    pub const CYCLE_STEPS_PERCENT: u64 = 150;
    pub const CYCLE_HEIGHT_PERCENT: i64 = 150;
}

/// When growth is examined, and how it is judged.
pub mod pace {
    /// Steps between two reviews. More frequent ones would cost time and call nothing sooner.
    pub const REVIEW_EVERY: u64 = 4;
    /// Growth is confirmed once it has spanned this many forward passes, which outlasts the warm-up of frameworks.
    pub const CONFIRM_PASSES: u64 = 40;
    /// However many passes a step has, three reviews must agree.
    pub const FEWEST_CONFIRM_STEPS: u64 = 12;
    /// An object is old once it has outlived the step after its own: a loop's variables are replaced by then.
    pub const OLD_AGE: u64 = 2;
    /// Growth of less per step, heap included, is too small to matter. No tensor or node takes less.
    pub const LEAST_RATE: f64 = 128.0;
    /// The process's own figures can prove or disprove growth once it should have added this much. Memory of this
    /// size is also worth a note.
    pub const MEASURABLE_BYTES: f64 = 1024.0 * 1024.0;
    /// Growth goes on while it keeps this share of its rate. The share is low since copying on write slows by nature.
    pub const KEPT_PACE: f64 = 0.1;
    /// Growth that has lasted n steps must pause for n/8 before it counts as over. A failed proof waits as long.
    pub const PATIENCE_DIVISOR: u64 = 8;
    /// Caches of kernels and shapes fill ever more slowly, whereas a leak keeps this share of its pace.
    pub const PERSISTENCE: f64 = 0.7;
    /// The latest steps that have run backward are remembered, up to this many.
    pub const TRAINING_STEPS: usize = 24;
    /// Whatever may become of growth later, it is a leak once it is this many times the room that is left.
    pub const THREAT: f64 = 3.0;
    /// About the heap that a node or a tensor takes. It is never shown.
    pub const OBJECT_WEIGHT: f64 = 500.0;
    /// Older withdrawals and notes are forgotten, so that their lists are no leak themselves.
    pub const MOST_REMEMBERED: usize = 8;
}

/// The work that the diagnosis may do. It is counted in steps and objects, so that no answer depends on a clock.
pub mod work {
    /// A snapshot of this many objects delays the next by one step, since the same growth seldom needs a new one.
    pub const OBJECTS_PER_STEP: usize = 400;
    /// The program's objects may be walked this many times whenever the steps have doubled, and once in so many steps.
    pub const WALKS_PER_DOUBLING: u64 = 4;
    pub const STEPS_PER_WALK: u64 = 2000;
    /// Tracing Python's allocations slows them, so it ends after this many steps.
    pub const LINE_SEARCH_STEPS: u64 = 16;
}

/// Growth that would fill a memory before a trend could show.
pub mod rapid {
    /// No fewer rises than this are a pattern. After a death, one fewer will do.
    pub const FEWEST_RISES: u64 = 3;
    /// Growth is a threat with room for only this many more rises, or for 1/8 of those so far.
    pub const THREAT_RISES: f64 = 8.0;
    /// It is worth showing once it has taken this share of the room.
    pub const NOTABLE_SHARE: f64 = 0.1;
    /// A rise of less than 1/64 of a memory is left to the periodic review, which has the time for it.
    pub const LEAST_RISE_DIVISOR: u64 = 64;
    /// A rate is taken over this many rises.
    pub const RECENT_RISES: usize = 4;
    /// Within a step nothing can be proven, and an unroll may need all the room. So `auto` waits until only this many
    /// more passes would fit, or 1/32 of those so far.
    pub const LAST_PASSES: f64 = 1.5;
    pub const LAST_PASSES_DIVISOR: f64 = 32.0;
}

/// Device memory that no tensor has.
pub mod device {
    /// Kernels, handles and communicators are loaded in the first steps.
    pub const WARM_UP_STEPS: u64 = 4;
    /// The driver loads more kernels whenever a new shape comes, which stays below this. Half of it is suspect.
    pub const LEAK_BYTES: f64 = 64.0 * 1024.0 * 1024.0;
}

/// Reading a snapshot.
pub mod objects {
    /// A link or a head must repeat this often to be more than what one step left behind.
    pub const REPEATS: usize = 2;
    /// Each candidate for a graph's culprit costs a pass over the snapshot.
    pub const MOST_CANDIDATES: usize = 48;
    /// A search for a cycle visits at most this many objects, since many are made for one snapshot.
    pub const MOST_VISITS: usize = 20_000;
    /// A leak is known to the holder search by this many of its tensors: enough to outvote a loop's variables.
    pub const KEPT_SAMPLE: usize = 192;
    /// A loop is looked for from this many of them, since each costs a search.
    pub const LOOP_SAMPLE: usize = 64;
    /// A leak has risen at least three times, so with no more storages than this it is their size that grows.
    pub const FEW_STORAGES: usize = 2;
    /// They are taken from among so many of the newest, which are the likeliest to be where the program adds them.
    pub const KEPT_WINDOW: usize = 4096;
    /// A tensor pins a storage that is this many times its own size, and large enough to matter.
    pub const PIN_RATIO: u64 = 8;
    pub const PIN_BYTES: u64 = 16 << 10;
    /// A view's Python base has an owner whether or not a variable names it, so there only so many pins are a pattern.
    pub const FEWEST_PYTHON_PINS: usize = 3;
    /// How far below a line the end of its statement is looked for.
    pub const NEARBY_LINES: usize = 40;
}

/// Growth of the heap, where caches and logs grow too.
pub mod heap {
    /// Every program keeps a log. A container is more than that if each step adds this much of objects, or each pass
    /// more numbers than a record of some twenty named ones takes.
    pub const OBJECTS_PER_STEP: f64 = 512.0;
    pub const NUMBERS_PER_PASS: f64 = 1536.0;
    /// A container's size is estimated from a few entries, and so may be off by this factor.
    pub const MOST_OVERCOUNT: f64 = 3.0;
    /// The heap wanders by less than this, so smaller growth may be none.
    pub const WANDER_BYTES: f64 = 256.0 * 1024.0;
    /// Libraries' caches level off below the first size. With no container to show for it, steady growth beyond that
    /// is unproven, and a leak from the second size on.
    pub const CACHE_BYTES: f64 = 4.0 * 1024.0 * 1024.0;
    pub const LARGE_BYTES: f64 = 16.0 * 1024.0 * 1024.0;
    /// A generous bound on the kernels that oneDNN or cuDNN keeps for a new shape, forward and backward.
    pub const KERNEL_BYTES: f64 = 1024.0 * 1024.0;
    /// A library's own container may have a limit that cannot be seen, so it must grow for this many spans.
    pub const LIBRARY_SPANS: u64 = 4;
    /// After an inventory that has found nothing, the next waits until the growth is this many times as old.
    pub const INVENTORY_BACKOFF: u64 = 4;
    /// Where the floors show no trend, the heap that goes with a leak is measured over this many readings.
    pub const SLOPE_READINGS: usize = 32;
    /// A generous bound on the heap behind one node or tensor, apart from its storage.
    pub const OBJECT_BYTES: i64 = 2048;
    /// Heap of less than this share of a leak's tensors is within the error of its readings, and is left out of the rate.
    pub const LEAST_SHARE: f64 = 0.05;
    /// Modules that pile up take heap as well, which is part of their leak and not a second one.
    pub const MODULE_BYTES_PER_PARAMETER: f64 = 16.0 * 1024.0;
    /// Memory is fragmenting when it grows this many times faster than what is in use.
    pub const FRAGMENTATION_RATIO: f64 = 8.0;
}

/// Applying fixes, and judging them.
pub mod fixes {
    /// Kept graphs that backward needs for at most this many further steps are cut that much later.
    /// A longer lag is an episode, whose length is no constant.
    pub const LONGEST_DELAY: u64 = 8;
    /// A program with no optimizer must have run no backward for this long to count as inference.
    pub const INFERENCE_STEPS: u64 = 100;
    /// With this few steps until memory is full the job dies anyway, so `auto` acts without proof. It is two reviews.
    pub const EMERGENCY_STEPS: f64 = 8.0;
    /// Nothing is said of a fix before so many steps, and so many periods of the leak: a trend needs three rises.
    pub const FEWEST_STEPS: u64 = 12;
    pub const FEWEST_PERIODS: f64 = 3.5;
    /// A trial asks only whether growth goes on, so a short span will do.
    pub const TRIAL_SPAN: u64 = 16;
    /// A leak has stopped if less than the first share of its memory growth is left, as when a detached loss is still
    /// kept. Below the second share it counts as reduced: rates are not more exact than that.
    pub const STOPPED: f64 = 0.25;
    pub const REDUCED: f64 = 0.8;
    /// Older trials that have ended are forgotten, so that the list is no leak itself.
    pub const MOST_TRIALS: usize = 200;
}

/// Which steps are traced.
pub mod tracing {
    /// After a rise that was not traced, another is waited for as if they came at most this many steps apart. It
    /// doubles with each such rise, so that one-off rises cost little and even the rarest leak is traced in the end.
    pub const FIRST_LONGEST_WAIT: u64 = 512;
    /// Totals that vary from step to step can hide a slow leak, so they are traced for a while once in so many steps.
    pub const SURVEY_EVERY: u64 = 256;
    /// Two rises are alike within this factor. In light mode, growth is traced again once its rate has changed by more.
    pub const NEWS_FACTOR: f64 = 2.0;
    /// Otherwise it is traced after this many times the steps that were traced, and then ever more rarely.
    pub const BACKOFF: u64 = 8;
    /// It is also traced for this many steps before a memory is full, so that `auto` can act and a death be explained.
    pub const LAST_STEPS: f64 = 64.0;
    /// A finding is traced for one span, or for this many if `auto` has a fix to prove.
    pub const PROOF_SPANS: u64 = 4;
    /// After a gap, a case is judged again once it has had this many of its periods to show.
    pub const RESUMING_PERIODS: u64 = 5;
}
