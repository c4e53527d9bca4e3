//! Decides how many lanes run at a time, so that no two need the same TCP port.
//!
//! Each lane is told a port of its own for its launcher. A program may have its port written into it, though, and a
//! second lane would then fail, or join the first one's ranks. So the first lane starts alone, and the ports on which it
//! listens by its first step decide whether the others may run beside it.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::RangeInclusive;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io};

use procfs::net::{TcpState, tcp, tcp6};
use procfs::process::FDTarget;

use super::job::Job;
use crate::supervise::processes::Family;
use crate::viewer::Viewer;

/// The variables in which torch.distributed and torchrun look for their port.
const PORT_VARIABLES: [&str; 2] = ["MASTER_PORT", "PET_MASTER_PORT"];
const SHORTEST_REST: Duration = Duration::from_millis(50);
const LONGEST_REST: Duration = Duration::from_secs(1);

/// Gives each command a free port, and returns the first one's.
pub fn assign_ports(commands: &mut [Command]) -> io::Result<Option<u16>> {
    // All stay open until the last has been chosen, so that they differ.
    let listeners = commands.iter().map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    let listeners = listeners.collect::<io::Result<Vec<_>>>()?;
    let ports = listeners.iter().map(|listener| Ok(listener.local_addr()?.port())).collect::<io::Result<Vec<_>>>()?;
    for (command, port) in commands.iter_mut().zip(&ports) {
        command.envs(PORT_VARIABLES.map(|name| (name, port.to_string())));
    }
    Ok(ports.first().copied())
}

pub enum Turns {
    Together,
    OneByOne,
    /// The first lane runs alone until it is known which of those two is right.
    Undecided(FirstLane),
}

impl Turns {
    /// How many jobs may be running now. Call it often.
    pub fn at_once(&mut self, first: &Job) -> usize {
        if let Self::Undecided(lane) = self
            && let Some(decided) = lane.decide(first)
        {
            *self = decided;
        }
        if matches!(self, Self::Together) { usize::MAX } else { 1 }
    }
}

/// Watches the ports of the first lane.
pub struct FirstLane {
    viewer: Viewer,
    /// The port that the lane was told to use.
    assigned: Option<u16>,
    /// Whether its launcher has been told to ask the kernel for a port.
    is_standalone: bool,
    ports: BTreeSet<u16>,
    started: Instant,
    next_reading: Instant,
}

impl FirstLane {
    pub fn new(viewer: Viewer, assigned: Option<u16>, is_standalone: bool) -> Self {
        let now = Instant::now();
        Self { viewer, assigned, is_standalone, ports: BTreeSet::new(), started: now, next_reading: now }
    }

    fn decide(&mut self, job: &Job) -> Option<Turns> {
        let is_time = job.is_over() || self.viewer.progress().steps > 0;
        if let Some(pid) = job.running_pid().filter(|_| is_time || Instant::now() >= self.next_reading) {
            self.ports.extend(listening_ports(pid.as_raw_nonzero().get()));
            self.next_reading = Instant::now() + (self.started.elapsed() / 50).clamp(SHORTEST_REST, LONGEST_REST);
        }
        if !is_time {
            return None;
        }
        let has_own_port = self.is_standalone || self.assigned.is_some_and(|port| self.ports.contains(&port));
        let Some(port) = fixed_port(&self.ports, has_own_port, &ephemeral_ports()) else {
            return Some(Turns::Together);
        };
        let warning = format!("the compared runs go one at a time, since the program listens on port {port}");
        self.viewer.board.lock().warnings.push(warning);
        Some(Turns::OneByOne)
    }
}

/// A port that another lane may want too. Ranks also listen on ports that the kernel chooses, but a number in the
/// kernel's range may just as well be written into the program, unless its launcher is known to have a port of its own.
fn fixed_port(ports: &BTreeSet<u16>, has_own_port: bool, ephemeral: &RangeInclusive<u16>) -> Option<u16> {
    let outside = ports.iter().find(|port| !ephemeral.contains(port));
    outside.or(ports.first().filter(|_| !has_own_port)).copied()
}

/// The range from which the kernel chooses ports.
fn ephemeral_ports() -> RangeInclusive<u16> {
    let text = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut bounds = text.split_whitespace().filter_map(|bound| bound.parse().ok());
    bounds.next().unwrap_or(32768)..=bounds.next().unwrap_or(60999)
}

/// The ports on which a process and its descendants listen.
fn listening_ports(pid: i32) -> Vec<u16> {
    let family = Family::now();
    let files = family.from(pid).filter_map(|process| process.fd().ok()).flatten().flatten();
    let sockets: BTreeSet<_> =
        files.filter_map(|file| if let FDTarget::Socket(inode) = file.target { Some(inode) } else { None }).collect();
    let all = [tcp(), tcp6()].into_iter().flatten().flatten();
    let own = all.filter(|socket| socket.state == TcpState::Listen && sockets.contains(&socket.inode));
    own.map(|socket| socket.local_address.port()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_counts_as_fixed_unless_the_kernel_or_leaktop_has_chosen_it() {
        let fixed = |ports: &[u16], has_own| fixed_port(&ports.iter().copied().collect(), has_own, &(32768..=60999));
        assert_eq!(fixed(&[], false), None);
        assert_eq!(fixed(&[40001, 40002], true), None);
        assert_eq!(fixed(&[40001, 6006], true), Some(6006));
        assert_eq!(fixed(&[40001, 29500], false), Some(29500));
        assert_eq!(fixed(&[54321], false), Some(54321));
    }
}
