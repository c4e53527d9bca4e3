//! Finds growth in the rest of the job: its other processes, descriptors, threads and shared memory.
