//! Every threshold for the rest of the job, with its reason.

const MIB: f64 = 1024.0 * 1024.0;

/// Growth is suspected once it has spanned this many steps, which outlasts the filling of a prefetch queue.
pub const SUSPECT_STEPS: u64 = 24;
/// It is confirmed once it has spanned this many steps, and so many readings that one jump cannot pass for a slope.
pub const CONFIRM_STEPS: u64 = 40;
pub const CONFIRM_READINGS: usize = 6;
/// Other processes keep their own time, and a quick loop takes a thousand steps while one saves a checkpoint. So growth
/// must also have filled one part in so many of the run, or lasted this long.
pub const RUN_PER_SPAN: u64 = 3;
pub const LONG_SECONDS: f64 = 60.0;
/// Warm-up fades; a leak keeps this share of its pace.
pub const PERSISTENCE: f64 = 0.5;
/// A rate that is more than this many times its median has a jump in it.
pub const JUMP_RATIO: f64 = 2.0;

/// Steady growth matters from this size on, and from more for each further process, since each warms up by itself.
pub const BYTES_THAT_MATTER: f64 = 16.0 * MIB;
pub const BYTES_PER_FURTHER_PROCESS: f64 = 2.0 * MIB;
/// A worker's heap also takes this many batches to settle into their holes, unless a look shows what it keeps.
pub const SETTLING_BATCHES: f64 = 4.0;
/// If a look shows nothing kept, it is a native leak or a heap that is still settling, and must be this much larger.
pub const UNEXPLAINED_MARGIN: f64 = 3.0;
/// Free space within the workers' heaps is no leak, up to this share of what the host has left.
pub const HOLES_SHARE: f64 = 0.25;
/// The shares of that size from which growth is a suspect, and from which a worker is asked for its line.
pub const SUSPECT_SHARE: f64 = 0.5;
pub const LOOK_SHARE: f64 = 0.25;
/// A process that loads libraries, or has not yet waited for anything, is starting. None takes longer than this.
pub const START_UP_SECONDS: f64 = 30.0;

/// A look that finds no line is repeated, up to this many in all.
pub const MOST_LOOKS: u32 = 3;
/// Confirmation waits this long for the first look, which may show a cache with a limit.
pub const LOOK_STEPS: u64 = 64;
/// Such a cache is left to fill if it is already this full, for this many times the steps that it should need.
pub const SOON_FULL: f64 = 0.02;
pub const FILLING_MARGIN: f64 = 1.5;
/// Fewer objects than this cannot account for copied pages that matter.
pub const MANY_OBJECTS: u64 = 1000;

/// Processes pile up once one line has started living ones on this many occasions. Three may be three data loaders.
pub const SUSPECT_STARTS: usize = 3;
pub const CONFIRM_STARTS: usize = 4;
/// Processes too small to matter as memory are a leak in such numbers, if they outlive any short command.
pub const MANY_PROCESSES: f64 = 64.0;
pub const SHORT_COMMAND_SECONDS: f64 = 10.0;

/// Confirmed growth goes on while it keeps this share of its rate, over one part in so many of its age. The share is
/// low since copying on write slows down by nature.
pub const KEPT_PACE: f64 = 0.1;
pub const PACE_WINDOW: u64 = 4;
/// Older withdrawals are forgotten.
pub const MOST_WITHDRAWALS: usize = 8;
/// A forecast beyond this is noise.
pub const FARTHEST_SECONDS: f64 = 2.0 * 86_400.0;

/// The gains that get a note: more than a pool that starts lazily, or the batches in flight.
pub const DESCRIPTORS: f64 = 16.0;
pub const THREADS: f64 = 8.0;
pub const OWN_SHARED_MEMORY: f64 = MIB;
/// `/dev/shm` is the whole machine's, so growth that the job has not mapped must be larger.
pub const ANY_SHARED_MEMORY: f64 = 16.0 * MIB;
