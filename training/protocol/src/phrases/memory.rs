//! How memory adds up, and why it ran out, in words.

use crate::event::{DeviceSample, Sample};
use crate::job::{Job, Role};
use crate::peak::{Cause, Progress};
use crate::text::{NOT_TAKEN, UNKNOWN, count, counted, short_bytes};

impl DeviceSample {
    /// `tensors 842 MiB + cache 29 MiB + other 400 MiB = 1.2 GiB of 24 GiB`.
    /// Where the tensors were not counted, it begins with what the allocator was asked for.
    fn sum(&self, is_counted: bool) -> String {
        let known = |bytes: Option<u64>| bytes.map_or(UNKNOWN.to_owned(), short_bytes);
        let (name, first) = if is_counted { ("tensors", Some(self.tensor_bytes)) } else { ("in use", self.requested) };
        let held = first.max(self.reserved).unwrap_or(0);
        let of = self.total.map_or(String::new(), |total| format!(" of {}", short_bytes(total)));
        let cache = self.reserved.zip(first).map(|(reserved, first)| reserved.saturating_sub(first));
        let mut sum = format!("{name} {} + cache {}", known(first), known(cache));
        sum += &match self.used {
            Some(used) if used >= held => {
                format!(" + other {} = {}{of}", known(self.reserved.map(|_| used - held)), short_bytes(used))
            }
            // NVML's figure is older than the allocator's.
            Some(_) if self.reserved.is_some() => format!(" = {}{of}, other {UNKNOWN}", short_bytes(held)),
            _ => format!(" + other {UNKNOWN}"),
        };
        let is_news = |&own: &u64| own >= held && self.used.is_none_or(|used| own < used);
        sum.extend(self.process.filter(is_news).map(|own| format!(", ours {}", short_bytes(own))));
        sum
    }
}

impl Sample {
    /// How the memory of each accelerator, and then of the host, adds up: its name and the sum in words.
    pub fn memory_sums(&self) -> Vec<(String, String)> {
        let (host, accelerators): (Vec<_>, Vec<_>) = self.devices.iter().partition(|device| device.name == "cpu");
        let mut sums: Vec<_> =
            accelerators.iter().map(|device| (device.name.clone(), device.sum(self.is_counted()))).collect();
        sums.push(("host".to_owned(), self.host_sum(host.first().copied().unwrap_or(&DeviceSample::default()))));
        sums
    }

    fn host_sum(&self, host: &DeviceSample) -> String {
        let any = |bytes: Option<u64>| bytes.filter(|&bytes| bytes > 0).map(short_bytes);
        let tensors = host.tensor_bytes;
        let mut sum =
            format!("tensors {}", if self.is_counted() { short_bytes(tensors) } else { NOT_TAKEN.to_owned() });
        sum.extend(any(host.shared).filter(|_| self.is_counted()).map(|shared| format!(" ({shared} shared)")));
        sum += &match self.rss {
            Some(rss) if rss >= tensors && self.is_counted() => {
                format!(" + other {} = RSS {}", short_bytes(rss - tensors), short_bytes(rss))
            }
            // Pages that were never written to are not resident.
            Some(rss) => format!(", RSS {}", short_bytes(rss)),
            None => format!(", RSS {UNKNOWN}"),
        };
        sum.extend(any(host.pinned).map(|pinned| format!(", {pinned} pinned")));
        sum.extend(self.host_free.map(|free| format!(", {} free", short_bytes(free))));
        sum
    }
}

impl Job {
    /// `main 600 MiB + 4 workers 1.2 GiB = 1.8 GiB`. `None` for a job of one process, which has no parts.
    pub fn sum_in_words(&self) -> Option<String> {
        let part = |role| {
            let members = self.processes.iter().filter(|process| process.role == role);
            let (number, bytes) =
                members.fold((0, 0), |(number, bytes), process| (number + 1, process.bytes.saturating_add(bytes)));
            let name = match (role, number) {
                (_, 0) => return None,
                (Role::Main, 1) => "main".to_owned(),
                (Role::Main, _) => counted(number, "rank"),
                (Role::Worker, _) => counted(number, "worker"),
                (Role::Child, 1) => "1 child".to_owned(),
                (Role::Child, _) => format!("{} children", count(number)),
            };
            Some(format!("{name} {}", short_bytes(bytes)))
        };
        let parts: Vec<_> = [Role::Main, Role::Worker, Role::Child].into_iter().filter_map(part).collect();
        (self.processes.len() > 1).then(|| format!("{} = {}", parts.join(" + "), short_bytes(self.bytes)))
    }
}

impl Progress {
    /// `4.1 GiB in use after 12 passes, 2 GiB left`.
    pub fn in_words(&self) -> String {
        let mut words = format!("{} in use", short_bytes(self.bytes));
        words.extend(
            self.passes.map(|passes| format!(" after {} pass{}", count(passes), if passes == 1 { "" } else { "es" })),
        );
        words.extend(self.room.map(|room| format!(", {} left", short_bytes(room))));
        words
    }
}

impl Cause {
    /// What follows `OUT OF MEMORY:`.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Leak => "a leak",
            Self::StepTooLarge => "the step is too large",
            Self::ModelTooLarge => "the model is too large",
            Self::Fragmentation => "fragmentation",
            Self::PrivatePools => "set aside in private pools",
            Self::Outside => "taken outside libtorch",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Process;

    #[test]
    fn a_devices_line_adds_up_though_nvml_lags() {
        let sum = |tensor_bytes, used, process| {
            let (reserved, total) = (Some(500), Some(900));
            DeviceSample { tensor_bytes, reserved, used: Some(used), total, process, ..DeviceSample::default() }
                .sum(true)
        };
        assert_eq!(sum(400, 700, Some(600)), "tensors 400 B + cache 100 B + other 200 B = 700 B of 900 B, ours 600 B");
        assert_eq!(sum(400, 300, Some(250)), "tensors 400 B + cache 100 B = 500 B of 900 B, other unknown");
        // Another library's allocator may stand behind a tensor.
        assert_eq!(sum(600, 700, None), "tensors 600 B + cache 0 B + other 100 B = 700 B of 900 B");
    }

    #[test]
    fn the_hosts_line_has_pinned_and_shared_memory_if_there_is_any() {
        let sum = |bytes| {
            let host = DeviceSample { tensor_bytes: 100, pinned: bytes, shared: bytes, ..DeviceSample::default() };
            Sample { rss: Some(300), ..Sample::default() }.host_sum(&host)
        };
        assert_eq!(sum(Some(50)), "tensors 100 B (50 B shared) + other 200 B = RSS 300 B, 50 B pinned");
        assert_eq!(sum(Some(0)), "tensors 100 B + other 200 B = RSS 300 B");
    }

    #[test]
    fn a_job_is_summed_by_role() {
        let roles = [Role::Main, Role::Worker, Role::Child, Role::Worker];
        let job = Job { step: 1, bytes: 40, processes: roles.map(|role| Process { pid: 1, role, bytes: 10 }).into() };
        assert_eq!(job.sum_in_words().as_deref(), Some("main 10 B + 2 workers 20 B + 1 child 10 B = 40 B"));
    }
}
