//! Every threshold for the rest of the job, with its reason.

const MIB: f64 = 1024.0 * 1024.0;

/// Growth is suspected once it has spanned this many steps, which outlasts the filling of a prefetch queue.
pub const SUSPECT_STEPS: u64 = 24;
/// It is confirmed only over so many readings that one jump cannot pass for a slope.
pub const CONFIRM_READINGS: usize = 6;
/// Other processes keep their own time, and a quick loop takes a thousand steps while one saves a checkpoint. So growth
/// must also have filled 1/3 of the run, or lasted this long.
pub const RUN_PER_SPAN: u64 = 3;
pub const LONG_SECONDS: f64 = 60.0;
/// Warm-up fades; a leak keeps this share of its pace.
pub const PERSISTENCE: f64 = 0.5;

/// Steady growth matters from this size on, and from more for each further process, since each warms up by itself.
pub const BYTES_THAT_MATTER: f64 = 16.0 * MIB;
pub const BYTES_PER_FURTHER_PROCESS: f64 = 2.0 * MIB;
/// A worker's heap also takes this many batches to settle into their holes, unless its container has been found.
pub const SETTLING_BATCHES: f64 = 4.0;
/// If an inspection finds nothing kept, it is a native leak or a heap that is still settling, and must be this much larger.
pub const UNEXPLAINED_MARGIN: f64 = 3.0;
/// Free space within the workers' heaps is no leak, up to this share of what the host has left.
pub const HOLES_SHARE: f64 = 0.25;
/// The shares of that size from which growth is a suspect, and from which a worker is asked for its line.
pub const SUSPECT_SHARE: f64 = 0.5;
pub const INSPECTION_SHARE: f64 = 0.25;
/// A process that loads libraries, or has not yet waited for anything, is starting. None takes longer than this.
pub const START_UP_SECONDS: f64 = 30.0;

/// An inspection that finds no line is repeated, up to this many in all.
pub const MOST_INSPECTIONS: u32 = 3;
/// Confirmation waits this long for the first inspection, which may show a cache with a limit.
pub const INSPECTION_STEPS: u64 = 64;
/// Fewer objects than this cannot account for copied pages that matter.
pub const MANY_OBJECTS: u64 = 1000;

/// Processes pile up once one line has started living ones on this many occasions. Three may be three data loaders.
pub const SUSPECT_STARTS: usize = 3;
pub const CONFIRM_STARTS: usize = 4;
/// Processes too small to matter as memory are a leak in such numbers, if they outlive any short command.
pub const MANY_PROCESSES: f64 = 64.0;
pub const SHORT_COMMAND_SECONDS: f64 = 10.0;

/// The gains that get a note: more than a pool that starts lazily, or the batches in flight.
pub const DESCRIPTORS: f64 = 16.0;
pub const THREADS: f64 = 8.0;
pub const OWN_SHARED_MEMORY: f64 = MIB;
/// `/dev/shm` is the whole machine's, so growth that the job has not mapped must be larger.
pub const ANY_SHARED_MEMORY: f64 = 16.0 * MIB;
