//! Finds the job's processes and reads each.

use std::collections::BTreeMap;
use std::sync::Arc;

use leaktop_diagnosis::job::ProcessReading;
use leaktop_protocol::job::{Process, Role};
use leaktop_protocol::site::Line;

use super::origins::Origin;
use super::procfs::{Procfs, Status, Unread};
use super::unseen::Unseen;

/// What torch calls a data loader's worker.
const WORKER_NAME: &str = "pt_data_worker";
/// What the job's thread calls itself once its process trains. It tells an ancestor's monitor to leave that process be.
pub const TRAINING_THREAD_NAME: &str = "leaktop-trains";

/// What is remembered of a process from one reading to the next.
#[derive(Debug, Default)]
struct Known {
    origin: Option<Arc<[Line]>>,
    is_watched: bool,
    /// Whether it had been seen before.
    is_old: bool,
}

pub struct Tree {
    pub procfs: Procfs,
    root: u32,
    known: BTreeMap<u32, Known>,
    pub unseen: Unseen,
}

impl Tree {
    pub fn new(procfs: Procfs, root: u32) -> Self {
        Self { procfs, root, known: BTreeMap::new(), unseen: Unseen::default() }
    }

    /// The root and all its descendants, each after its parent.
    fn find(&mut self) -> Vec<(u32, Status)> {
        let (mut found, mut waiting, mut parents) = (Vec::new(), vec![self.root], None);
        while let Some(pid) = waiting.pop() {
            let status = match self.procfs.status(pid) {
                Ok(status) if !status.has_ended() => status,
                Err(why) if why == Unread::Forbidden || pid == self.root => {
                    self.unseen.missed(pid == self.root);
                    continue;
                }
                _ => continue,
            };
            let listed = if parents.is_none() { self.procfs.children(pid) } else { None };
            if listed.is_none() && pid == self.root {
                parents = self.procfs.parents();
                self.unseen.children |= parents.is_none();
            }
            let scanned = parents.iter().flatten().filter(|(_, parent)| *parent == pid).map(|(child, _)| *child);
            waiting.extend(listed.into_iter().flatten().chain(scanned));
            found.push((pid, status));
        }
        found
    }

    /// Reads every process, and gives its share of the job's memory too if `walks_pages`.
    pub fn read(&mut self, origins: Vec<Origin>, walks_pages: bool) -> (Vec<ProcessReading>, Vec<Process>) {
        let found = self.find();
        let mut before = std::mem::take(&mut self.known);
        let mut origins: BTreeMap<_, _> = origins.into_iter().collect();
        let (mut readings, mut shares) = (Vec::new(), Vec::new());
        for (pid, status) in found {
            let role = match status.name.as_str() {
                _ if pid == self.root => Role::Main,
                WORKER_NAME => Role::Worker,
                _ => Role::Child,
            };
            let mut known = before.remove(&pid).unwrap_or_default();
            let parent = self.known.get(&status.parent);
            known.origin = origins.remove(&pid).or(known.origin).or_else(|| parent?.origin.clone());
            known.is_watched = known.is_watched
                || parent.is_some_and(|parent| parent.is_watched)
                || (walks_pages && role == Role::Child && self.procfs.has_thread(pid, TRAINING_THREAD_NAME));
            // A process that is seen only once is a short command, or a vfork that still has its parent's memory.
            if std::mem::replace(&mut known.is_old, true) || role != Role::Child {
                let resident = status.resident;
                let mut reading = self.describe(pid, role, status, &known);
                if walks_pages && self.walk(&mut reading) {
                    shares.push(Process { pid, role, bytes: reading.pages.map_or(resident, |all| all.proportional) });
                }
                readings.push(reading);
            }
            self.known.insert(pid, known);
        }
        (readings, shares)
    }

    fn describe(&self, pid: u32, role: Role, status: Status, known: &Known) -> ProcessReading {
        ProcessReading {
            pid,
            role,
            origin: known.origin.clone(),
            is_watched: known.is_watched,
            is_waiting: status.state == 'S',
            libraries: status.libraries,
            anonymous: status.anonymous,
            shared_memory: status.shared_memory,
            threads: status.threads,
            descriptors: self.procfs.descriptors(pid),
            name: status.name,
            pages: None,
        }
    }

    /// Reads a process's pages. Gives false if it has ended meanwhile.
    fn walk(&mut self, process: &mut ProcessReading) -> bool {
        match self.procfs.pages(process.pid) {
            Ok(pages) => process.pages = Some(pages),
            Err(_) if process.role == Role::Main => self.unseen.shares = true,
            // The files of a process that is ending turn forbidden too, but it has no memory by then.
            Err(_) if !self.procfs.status(process.pid).is_ok_and(|status| status.resident > 0) => return false,
            Err(Unread::Forbidden) => self.unseen.forbidden = Some((process.pid, process.name.clone())),
            Err(Unread::Missing) => {}
        }
        self.unseen.descriptors |= process.role == Role::Main && process.descriptors.is_none();
        true
    }

    pub fn has_descendants(&self) -> bool {
        self.known.len() > 1
    }

    pub fn heap_bytes(&self) -> usize {
        self.known.len() * size_of::<(u32, Known)>() * 3 / 2
    }
}
