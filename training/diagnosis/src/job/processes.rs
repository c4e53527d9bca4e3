//! Processes that are started again and again, and never end.

use std::collections::{BTreeMap, BTreeSet};

use leaktop_protocol::finding::Finding;
use leaktop_protocol::job::Role;
use leaktop_protocol::text::{bytes, count, signed_count};

use super::members::{Member, Members};
use super::policy::{BYTES_THAT_MATTER, CONFIRM_STARTS, MANY_PROCESSES, SHORT_COMMAND_SECONDS, SUSPECT_STARTS};
use super::series::{Series, Timing};
use super::words::{Cause, Writer};
use crate::cases::{Described, Description, Stage};
use crate::series::Level;

/// Follows the number of the job's processes.
#[derive(Debug, Default)]
pub struct ProcessCount {
    processes: Series,
    /// The role and the size of those that were last seen to pile up, for as long as they are alive.
    piling: Option<(Role, u64)>,
}

/// The living processes that one line has started.
#[derive(Default)]
struct Group<'a> {
    members: Vec<&'a Member>,
    /// The steps at which they appeared.
    starts: BTreeSet<u64>,
    /// Whether this system tells of pages at all.
    has_pages: bool,
}

impl<'a> Group<'a> {
    /// That of the line which has started some most often.
    fn largest(members: &'a Members) -> Option<Self> {
        let mut groups: BTreeMap<_, Self> = BTreeMap::new();
        for member in members.descendants() {
            let line = member.now.origin.as_ref().and_then(|lines| lines.first());
            let group = groups.entry((line, member.now.role == Role::Worker)).or_default();
            group.members.push(member);
            group.starts.insert(member.first_step);
        }
        let has_pages = members.all().any(|member| member.now.pages.is_some());
        groups.into_values().max_by_key(|group| group.starts.len()).map(|group| Self { has_pages, ..group })
    }

    /// The median, since the newest are still starting, and the oldest are left with what their parent has rewritten.
    fn cost_of_one(&self) -> u64 {
        let mut costs: Vec<_> = self.members.iter().filter_map(|member| member.cost(self.has_pages)).collect();
        costs.sort_unstable();
        costs.get(costs.len().saturating_sub(1) / 2).copied().unwrap_or_default()
    }
}

impl ProcessCount {
    pub fn review(&mut self, now: Timing, members: &Members, writer: &mut Writer) -> Described {
        self.processes.observe(now.step, members.descendants().count() as i64);
        let group = Group::largest(members).filter(|group| group.starts.len() >= SUSPECT_STARTS);
        self.piling = self.piling.filter(|_| group.is_some());
        let growth = self.processes.rise().zip(group).and_then(|(rise, group)| {
            let newest = &group.members.iter().max_by_key(|member| member.first_step)?.now;
            let (alive, each) = (group.members.len() as u64, group.cost_of_one());
            let are_old = now.seconds_since(rise.since) >= SHORT_COMMAND_SECONDS;
            let matters = (alive * each) as f64 >= BYTES_THAT_MATTER || (are_old && rise.gain >= MANY_PROCESSES);
            let is_leak = matters && group.starts.len() >= CONFIRM_STARTS && now.has_outlasted_tasks(rise);
            let oldest = count(*group.starts.first().filter(|_| matters || are_old)?);
            // The level must not move with the estimate of a process's size, so the first one stands.
            self.piling.get_or_insert((newest.role, each.max(1)));
            let evidence = vec![
                format!("{} processes ({}) are alive, the oldest since step {oldest}", count(alive), newest.name),
                format!("{} processes per step, of {} each", signed_count(rise.rate), bytes(each)),
            ];
            let words = writer.finding(Cause::Piled, newest.role, newest.origin.as_deref().unwrap_or(&[]), None);
            let (stage, words) = (if is_leak { Stage::Leak } else { Stage::Suspected }, Finding { evidence, ..words });
            Some(Description { pace: rise.pace(each as f64), stage, memory: "host".to_owned(), words })
        });
        let bytes = self.piling.map_or(0.0, |(_, each)| self.processes.latest() as f64 * each as f64);
        Described { name: "processes".to_owned(), level: Level { step: now.step, bytes }, growth }
    }

    /// Whether processes of this role are piling up.
    pub fn explains(&self, role: Role) -> bool {
        self.piling.is_some_and(|(own, _)| own == role)
    }

    pub fn heap_bytes(&self) -> usize {
        self.processes.heap_bytes()
    }
}
