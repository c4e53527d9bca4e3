//! Processes that are started again and again, and never end.

use std::collections::{BTreeMap, BTreeSet};

use leaktop_protocol::finding::{Finding, Withdrawal};
use leaktop_protocol::job::Role;
use leaktop_protocol::text::{bytes, count, signed_count};

use super::case::{Case, Moment, Outcome, Suspicion};
use super::members::{Member, Members};
use super::policy::{BYTES_THAT_MATTER, CONFIRM_STARTS, MANY_PROCESSES, SHORT_COMMAND_SECONDS, SUSPECT_STARTS};
use super::series::Series;
use super::words::{Cause, Writer};

#[derive(Debug)]
pub struct Pile {
    processes: Series,
    pub case: Case,
}

/// The living processes that one line has started.
#[derive(Default)]
struct Brood<'a> {
    members: Vec<&'a Member>,
    /// The steps at which they appeared.
    starts: BTreeSet<u64>,
    /// Whether this system tells of pages at all.
    has_pages: bool,
}

impl<'a> Brood<'a> {
    /// That of the line which has started some most often.
    fn largest(members: &'a Members) -> Option<Self> {
        let mut broods: BTreeMap<_, Self> = BTreeMap::new();
        for member in members.descendants() {
            let line = member.now.origin.as_ref().and_then(|lines| lines.first());
            let brood = broods.entry((line, member.now.role == Role::Worker)).or_default();
            brood.members.push(member);
            brood.starts.insert(member.first_step);
        }
        let has_pages = members.all().any(|member| member.now.pages.is_some());
        broods.into_values().max_by_key(|brood| brood.starts.len()).map(|brood| Self { has_pages, ..brood })
    }

    /// The median, since the newest are still starting, and the oldest are left with what their parent has rewritten.
    fn cost_of_one(&self) -> u64 {
        let mut costs: Vec<_> = self.members.iter().filter_map(|member| member.cost(self.has_pages)).collect();
        costs.sort_unstable();
        costs.get(costs.len().saturating_sub(1) / 2).copied().unwrap_or_default()
    }
}

impl Pile {
    pub fn new(id: u32) -> Self {
        Self { processes: Series::default(), case: Case::new(id) }
    }

    pub fn observe(&mut self, step: u64, members: &Members) {
        self.processes.observe(step, members.descendants().count() as i64);
    }

    pub fn review(&mut self, now: Moment, members: &Members) -> Option<Withdrawal> {
        let suspicion = self.processes.rise().and_then(|rise| {
            let brood = Brood::largest(members).filter(|brood| brood.starts.len() >= SUSPECT_STARTS)?;
            let size = (brood.members.len() as u64 * brood.cost_of_one()) as f64;
            let are_old = now.seconds_since(rise.since) >= SHORT_COMMAND_SECONDS;
            let matters = size >= BYTES_THAT_MATTER || (are_old && rise.gain >= MANY_PROCESSES);
            let is_proven = matters && brood.starts.len() >= CONFIRM_STARTS && now.has_outlasted_tasks(rise);
            (matters || are_old).then_some(Suspicion { rise, is_proven })
        });
        let reason = match self.case.review(now.step, self.processes.latest(), suspicion)? {
            Outcome::GivenBack => "the processes ended",
            Outcome::LevelledOff => "the number of processes levelled off",
        };
        self.case.withdraw(now.step, reason)
    }

    pub fn publish(&mut self, members: &Members, writer: &mut Writer) {
        let Some((rise, brood)) = self.case.rise.and_then(|rise| Some((rise, Brood::largest(members)?))) else {
            return;
        };
        let Some(newest) = brood.members.iter().max_by_key(|member| member.first_step) else { return };
        let (alive, each) = (count(brood.members.len() as u64), brood.cost_of_one());
        let oldest = brood.starts.first().copied().unwrap_or_default();
        let evidence = vec![
            format!("{alive} processes ({}) are alive, the oldest since step {}", newest.now.name, count(oldest)),
            format!("{} processes per step, of {} each", signed_count(rise.rate), bytes(each)),
        ];
        let words = writer.finding(Cause::Piled, newest.now.role, newest.now.origin.as_deref().unwrap_or(&[]), None);
        self.case.publish(rise.rate * each as f64, Finding { evidence, ..words });
    }

    /// Whether processes of this role are piling up.
    pub fn explains(&self, role: Role) -> bool {
        self.case.finding.as_ref().is_some_and(|finding| finding.process == role)
    }

    pub fn heap_bytes(&self) -> usize {
        self.processes.heap_bytes()
    }
}
