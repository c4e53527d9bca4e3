//! Every threshold of the diagnosis, with its reason.

/// What makes the rises of a floor a trend.
pub mod trend {
    /// Rises that make growth suspect, and that confirm it. Four fit within five periods.
    pub const SUSPECT_RISES: u64 = 3;
    pub const CONFIRM_RISES: u64 = 4;
    /// Growth is suspected after one part in so many of the span that confirms it.
    pub const SPAN_PER_SUSPICION: u64 = 4;
    /// The gain must be this many times what the floor has wandered by itself.
    pub const NOISE_MARGIN: i64 = 2;
    /// So many regular rises, over so many teeth, are no accident however noisy the series.
    pub const RISES_BEYOND_CHANCE: u64 = 32;
    pub const TEETH_BEYOND_CHANCE: u64 = 8;
    /// Growth has ended once it pauses for this many steps, and this many of its own periods.
    pub const QUIET_STEPS: u64 = 16;
    pub const QUIET_PERIODS: u64 = 2;
    /// Rises are regular if the longest wait takes at most this much of their span, and is at most this many times
    /// the second longest. Otherwise they are separate jumps.
    pub const LONGEST_WAIT_PERCENT: u64 = 60;
    pub const WAIT_RATIO: u64 = 3;
    /// Growth that has slowed to less than this share of its earlier rate is levelling off.
    pub const LEAST_PERSISTENCE: f64 = 0.25;
    /// Of regular rises, one stretch may have up to twice as many as another of the same length.
    pub const UNEVENNESS: f64 = 2.0;
    /// The next tooth may be somewhat longer and higher than all before it.
    pub const TOOTH_STEPS_PERCENT: u64 = 125;
    pub const TOOTH_HEIGHT_PERCENT: i64 = 150;
}

/// When growth is looked at, and when it is called.
pub mod pace {
    /// Steps between two reviews. Looking more often would cost time and call nothing sooner.
    pub const REVIEW_EVERY: u64 = 4;
    /// Growth is confirmed once it has spanned this many forward passes, which outlasts the warm-up of frameworks.
    pub const CONFIRM_PASSES: u64 = 40;
    /// However many passes a step has, three reviews must agree.
    pub const FEWEST_CONFIRM_STEPS: u64 = 12;
    /// An object is old once it has outlived the step after its own: a loop's variables are replaced by then.
    pub const OLD_AGE: u64 = 2;
    /// The first snapshot for notes comes after warm-up. Each later one comes at twice the step.
    pub const FIRST_NOTES_STEP: u64 = 16;
    /// A container with a limit is left to fill up if it is already this full. An emptier one is as good as unbounded.
    pub const SOON_FULL: f64 = 0.02;
    /// It gets this many times the steps that filling should take, and some more, since its pace may vary.
    pub const FILLING_MARGIN: f64 = 1.5;
    pub const FILLING_STEPS: u64 = 32;
    /// The process's own figures can prove or disprove a pile once it should have added this much. They prove it by
    /// rising at this share of its rate.
    pub const MEASURABLE_BYTES: f64 = 1024.0 * 1024.0;
    pub const MATCHING_PACE: f64 = 0.5;
    /// Growth belongs to an evaluation, or to an episode, while backward has run in at most one in so many of its steps.
    pub const STEPS_PER_BACKWARD: u64 = 4;
    /// After so many steps of training it no longer does. Growth that had ended would have been dropped by then.
    pub const RESUMED_STEPS: usize = 24;
    /// Whatever may become of a pile later, it is called once it is this many times the room that is left.
    pub const THREAT: u64 = 3;
    /// A finished graph that is held over costs something if it has saved this much.
    pub const COSTLY_BYTES: u64 = 1 << 20;
    /// About the heap that a node or a tensor takes. It is never shown.
    pub const OBJECT_WEIGHT: f64 = 500.0;
}

/// The time that diagnosis may take from training.
pub mod time {
    use std::time::Duration;

    /// Its share in the long run.
    pub const SHARE: f64 = 0.05;
    /// What it starts with and can save up, so that a short run gets its answer too.
    pub const MOST_CREDIT: Duration = Duration::from_secs(1);
    /// The debt that a first finding, the proof of a fix, or large growth of the heap may run up.
    pub const OVERDRAFT: Duration = Duration::from_secs(2);
    /// The work that one step may be given. Only work that walks a large heap takes longer.
    pub const PAUSE: Duration = Duration::from_millis(200);
    /// A snapshot of this many objects delays the next by one step, since the same growth seldom needs a new look.
    pub const OBJECTS_PER_STEP: usize = 400;
    /// A proof that has failed is tried again once the growth is older by one part in this many.
    pub const PROOF_BACKOFF: u64 = 8;
    /// Tracing Python's allocations slows them, so it ends after this many steps.
    pub const HEAP_LOOK_STEPS: u64 = 16;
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
    /// Growth of less per forward pass than one small record takes is not looked into.
    pub const LEAST_BYTES_PER_PASS: f64 = 256.0;
    /// Every program keeps a log. A container is more than that if each pass adds this much of objects, or more
    /// numbers than a record of some twenty named ones takes.
    pub const OBJECTS_PER_PASS: f64 = 512.0;
    pub const NUMBERS_PER_PASS: f64 = 1536.0;
    /// A container's size is estimated from a few entries, and so may be off by this factor.
    pub const MOST_OVERCOUNT: f64 = 3.0;
    /// With no container to show for it, steady growth is a leak at this size. Frameworks' caches level off by 3 MiB.
    pub const LARGE_BYTES: f64 = 16.0 * 1024.0 * 1024.0;
    /// A generous bound on the kernels that oneDNN or cuDNN keeps for a new shape, forward and backward.
    pub const KERNEL_BYTES: f64 = 1024.0 * 1024.0;
    /// Smaller growth is more than the heap wanders, and worth a note, from this size on.
    pub const NOTED_BYTES: f64 = 256.0 * 1024.0;
    /// A library's own container may have a limit that cannot be seen, so it must grow for this many spans.
    pub const LIBRARY_SPANS: u64 = 4;
    /// After an inventory that has found nothing, the next waits until the growth is this many times as old.
    pub const INVENTORY_BACKOFF: u64 = 4;
    /// Caches of kernels and shapes fill ever more slowly; a leak keeps this share of its pace.
    pub const PERSISTENCE: f64 = 0.7;
    /// Readings are few and noisy, so confirmed growth goes on while it keeps this share of its rate,
    /// over one part in so many of its age.
    pub const KEPT_PACE: f64 = 0.25;
    pub const PACE_WINDOW: u64 = 8;
    /// Where the floors show no trend, the heap that goes with a leak is measured over this many readings.
    pub const SLOPE_READINGS: usize = 32;
    pub const FEWEST_READINGS: usize = 4;
    /// A generous bound on the heap behind one node or tensor, apart from its storage.
    pub const OBJECT_BYTES: i64 = 2048;
    /// Heap of less than this share of a leak's tensors is within the error of its readings, and is left out of the rate.
    pub const LEAST_SHARE: f64 = 0.1;
    /// Modules that pile up take heap as well, which is part of their leak and not a second one.
    pub const MODULE_BYTES_PER_PARAMETER: f64 = 16.0 * 1024.0;
    /// Memory is fragmenting when it grows this many times faster than what is in use, and by enough to matter.
    pub const FRAGMENTATION_RATIO: f64 = 8.0;
    pub const FRAGMENTATION_BYTES: f64 = 16.0 * 1024.0 * 1024.0;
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
    /// Growth below this share of the earlier rate counts as reduced. Rates are not more exact than that.
    pub const REDUCED: f64 = 0.8;
    /// Older trials that have ended are forgotten, so that the list is no leak itself.
    pub const MOST_TRIALS: usize = 200;
}

/// Which steps light mode traces.
pub mod light {
    /// The first steps are, since they show a program's lines, its peak, and what backward runs through.
    pub const LEARNING_STEPS: u64 = 12;
    /// Then one in so many is. It is a prime, so that it keeps step with no period of the program's.
    pub const SPOT_EVERY: u64 = 199;
    /// One that has left more alive than any before is repeated this soon. So many in a row start a stretch.
    pub const SPOT_AGAIN: u64 = 13;
    pub const SPOT_RECORDS: u32 = 3;
    /// No tensor or node takes less heap than this, so slower growth is left to the spot checks.
    pub const LEAST_RATE: f64 = 128.0;
    /// Explaining the heap's growth takes up to a second, and most programs fill some caches at first. So it waits until
    /// the growth has this size, or has lasted so many spans.
    pub const NOTABLE_HEAP: f64 = 2.0 * 1024.0 * 1024.0;
    pub const NOTABLE_SPANS: u64 = 8;
    /// Growth that has been looked into is news again once its rate has changed by this factor, or its gain has and
    /// is large enough to be called by its size.
    pub const NEWS_FACTOR: f64 = 2.0;
    pub const LEAST_GAIN: f64 = super::heap::LARGE_BYTES;
    /// Otherwise it is looked at after this many times the steps that were traced, and then ever more rarely.
    pub const BACKOFF: u64 = 8;
    /// A memory that rises by one part in this many of its size has the next so many steps traced.
    pub const LEAP_PARTS: u64 = 64;
    pub const LEAP_STEPS: u64 = 8;
    /// A finding is followed for this many spans. `auto` gets more, in which to prove its fix.
    pub const FINDING_SPANS: u64 = 1;
    pub const PROOF_SPANS: u64 = 4;
    /// After a gap, a case is judged again once it has had this many of its periods to show.
    pub const RESUMING_PERIODS: u64 = 5;
}
