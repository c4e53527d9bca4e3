//! Chooses which sums of the job are sent. Recordings keep every event, so only news is.

use leaktop_protocol::job::Job;

/// Sums are at least this many seconds apart, and one that says nothing new is sent after so many.
const SHORTEST_WAIT: f64 = 0.25;
const LONGEST_WAIT: f64 = 30.0;
/// A change by less than 1/N is no news.
const RESOLUTION: u64 = 200;

#[derive(Debug, Default)]
pub struct Feed {
    sent: Option<(f64, Job)>,
    latest: Option<Job>,
    /// The latest sum after which training went on.
    in_training: Option<Job>,
}

impl Feed {
    /// Takes the sum at `now`, and gives it back if it is to be sent.
    pub fn offer(&mut self, job: Job, now: f64) -> Option<Job> {
        self.advance(job.step);
        let is_news = self.sent.as_ref().is_none_or(|(then, sent)| {
            let differs =
                sent.processes.len() != job.processes.len() || sent.bytes.abs_diff(job.bytes) * RESOLUTION > sent.bytes;
            now - then >= if differs { SHORTEST_WAIT } else { LONGEST_WAIT }
        });
        self.latest = Some(job.clone());
        is_news.then(|| self.sent.insert((now, job)).1.clone())
    }

    fn advance(&mut self, step: u64) {
        self.in_training = self.latest.take_if(|latest| latest.step < step).or(self.in_training.take());
    }

    /// The sum for the report, unless it has been sent. Workers end before the program does, and still belong in it.
    pub fn close(mut self, step: u64) -> Option<Job> {
        self.advance(step);
        let last = self.in_training.into_iter().chain(self.latest).max_by_key(|job| job.processes.len())?;
        Some(last).filter(|last| self.sent.is_none_or(|(_, sent)| sent != *last))
    }

    pub fn heap_bytes(&self) -> usize {
        let jobs = self.sent.iter().map(|(_, job)| job).chain(&self.latest).chain(&self.in_training);
        jobs.map(|job| size_of_val(job.processes.as_slice())).sum()
    }
}

#[cfg(test)]
mod tests {
    use leaktop_protocol::job::Process;

    use super::*;

    fn job(step: u64, bytes: u64, processes: usize) -> Job {
        Job { step, bytes, processes: vec![Process::default(); processes] }
    }

    #[test]
    fn a_flat_job_is_sent_seldom_and_a_growing_one_often() {
        let sent = |growth: u64| {
            let mut feed = Feed::default();
            (0..100).filter_map(|second| feed.offer(job(second, 1000 + growth * second, 2), second as f64)).count()
        };
        assert_eq!((sent(0), sent(100)), (4, 100));
    }

    #[test]
    fn the_last_sum_has_the_workers_that_ended_with_training() {
        let mut feed = Feed::default();
        for (second, job) in [job(10, 100, 3), job(90, 200, 3), job(100, 50, 1)].into_iter().enumerate() {
            assert!(feed.offer(job, second as f64).is_some());
        }
        assert_eq!(feed.close(100), Some(job(90, 200, 3)));
    }
}
