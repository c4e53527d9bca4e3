//! What was alive on one device at one moment, and its summary by role, line, module and tensor.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use leaktop_protocol::peak::{MOST_MODULES, MOST_PLACES, ModuleBytes, Peak, PlaceBytes, Role, Roles, TensorBytes};
use leaktop_protocol::site::{ADOPTED, Place, Site, SiteId};

use crate::sources::Sources;
use crate::timeline::RawTimeline;

/// A summary lists at most this many kinds of tensor.
const MOST_TENSORS: usize = 12;

/// Storages that are alike.
#[derive(Clone, Debug, Default)]
pub struct Row {
    /// Where they were made.
    pub site: SiteId,
    /// What they are for, as far as that shows without the site's lines.
    pub role: Role,
    /// The class of their module's outermost ancestor, and its dotted path from there.
    pub module: Option<(String, String)>,
    /// Such as `float32[64, 512]`.
    pub shape: Option<String>,
    /// How many there are, or 0 for a sum of small ones.
    pub count: u64,
    /// Of them all.
    pub bytes: u64,
    /// They were made in an earlier step.
    pub is_old: bool,
    /// They outlive their step.
    pub lasts: bool,
}

/// One census.
#[derive(Clone, Debug, Default)]
pub struct Census {
    /// Such as `cuda:0`.
    pub device: String,
    /// What was in use. It may be more than the rows have.
    pub bytes: u64,
    /// The step, counted from 1.
    pub step: u64,
    /// The operator that was running.
    pub site: Option<SiteId>,
    /// What was alive.
    pub rows: Vec<Row>,
    /// The parameters that require grad.
    pub trained_bytes: u64,
    /// The state that optimizers have yet to make.
    pub state_to_come: u64,
    /// The step around it.
    pub timeline: RawTimeline,
}

/// The user's line, and the library's below it, since a whole model may run under one `trainer.train()`.
fn place(site: Option<&Site>) -> Place {
    let site = site.filter(|site| site.id != ADOPTED);
    site.map(|site| Place { library: site.library.clone(), ..site.place() }).unwrap_or_default()
}

fn largest<T>(mut items: Vec<T>, most: usize, bytes: impl Fn(&T) -> u64) -> Vec<T> {
    items.sort_by_key(|item| Reverse(bytes(item)));
    items.truncate(most);
    items
}

impl Row {
    /// What an optimizer makes and keeps is its state.
    fn role_at(&self, sites: &[Site]) -> Role {
        let in_optimizer = sites.get(self.site as usize).is_some_and(|site| site.in_optimizer);
        if self.role == Role::Other && in_optimizer && self.lasts { Role::Optimizer } else { self.role }
    }
}

impl Census {
    /// The heap that it takes.
    pub fn heap_bytes(&self) -> usize {
        let texts = |row: &Row| {
            row.shape.as_ref().map_or(0, String::len)
                + row.module.as_ref().map_or(0, |name| name.0.len() + name.1.len())
        };
        self.rows.capacity() * size_of::<Row>()
            + self.rows.iter().map(texts).sum::<usize>()
            + self.timeline.heap_bytes()
    }

    /// A copy of the census alone.
    pub fn without_timeline(&self) -> Self {
        Self { device: self.device.clone(), rows: self.rows.clone(), timeline: RawTimeline::default(), ..*self }
    }

    pub(crate) fn summary(&self, sites: &[Site], sources: &mut Sources) -> Peak {
        let running = self.site.and_then(|site| sites.get(site as usize)).filter(|site| site.id != ADOPTED);
        let roles = self.roles(sites);
        Peak {
            device: self.device.clone(),
            bytes: roles.total(),
            step: self.step,
            site: running.map(|site| place(Some(site))),
            op: running.map(|site| site.op.clone()),
            roles,
            sites: self.places(sites, sources),
            modules: self.modules(sites),
            tensors: self.tensors(sites),
        }
    }

    fn roles(&self, sites: &[Site]) -> Roles {
        let mut roles = Roles::default();
        self.rows.iter().for_each(|row| roles += (row.role_at(sites), row.bytes));
        let counted: u64 = self.rows.iter().map(|row| row.bytes).sum();
        roles.unattributed = self.bytes.saturating_sub(counted);
        // Tensors over another library's memory are no part of the allocator's figure.
        roles.other = roles.other.saturating_sub(counted.saturating_sub(self.bytes));
        roles
    }

    fn places(&self, sites: &[Site], sources: &mut Sources) -> Vec<PlaceBytes> {
        let mut places: BTreeMap<Place, Roles> = BTreeMap::new();
        for row in &self.rows {
            *places.entry(place(sites.get(row.site as usize))).or_default() += (row.role_at(sites), row.bytes);
        }
        let places = places.into_iter().map(|(place, roles)| PlaceBytes {
            place,
            bytes: roles.total(),
            role: roles.all().into_iter().max_by_key(|role| role.1).unwrap_or_default().0,
            text: None,
        });
        let mut places = largest(places.collect(), MOST_PLACES, |place| place.bytes);
        for PlaceBytes { place, text, .. } in &mut places {
            let line = place.library.clone().or_else(|| place.user_line());
            *text = line.and_then(|line| sources.excerpt(&line)).map(|excerpt| excerpt.text);
        }
        places
    }

    /// Names a module, or where there is none, the scopes of a site.
    pub(crate) fn module_namer(&self, sites: &[Site]) -> impl Fn(Option<&(String, String)>, SiteId) -> String {
        let names = self.rows.iter().filter_map(|row| row.module.as_ref());
        let trees: BTreeSet<_> = names.filter(|(_, path)| !path.is_empty()).map(|(root, _)| root).collect();
        move |module, site| match module {
            Some((root, path)) if path.is_empty() => root.clone(),
            // Paths alone could be mistaken for another model's, and `0.2` says too little.
            Some((root, path)) if trees.len() > 1 || path.starts_with(|c: char| c.is_ascii_digit()) => {
                format!("{root}.{path}")
            }
            Some((_, path)) => path.clone(),
            None => sites.get(site as usize).map(|site| site.scopes.join(".")).unwrap_or_default(),
        }
    }

    fn modules(&self, sites: &[Site]) -> Vec<ModuleBytes> {
        let namer = self.module_namer(sites);
        let name = |row: &Row| namer(row.module.as_ref(), row.site);
        let mut modules: BTreeMap<String, ModuleBytes> = BTreeMap::new();
        for (row, name) in self.rows.iter().map(|row| (row, name(row))).filter(|(_, name)| !name.is_empty()) {
            for end in name.match_indices('.').map(|(dot, _)| dot).chain([name.len()]) {
                let module = modules.entry(name[..end].to_owned()).or_default();
                module.bytes += row.bytes;
                module.activations += if row.role == Role::Activations { row.bytes } else { 0 };
            }
        }
        // The sort is stable, so a module stays ahead of an only child.
        let modules = modules.into_iter().map(|(name, module)| ModuleBytes { name, ..module });
        largest(modules.collect(), MOST_MODULES, |module| module.bytes)
    }

    fn tensors(&self, sites: &[Site]) -> Vec<TensorBytes> {
        let mut alike: BTreeMap<_, TensorBytes> = BTreeMap::new();
        for row in self.rows.iter().filter(|row| row.count > 0) {
            let (bytes, role, site) = (row.bytes / row.count, row.role_at(sites), place(sites.get(row.site as usize)));
            let tensors = alike.entry((bytes, role as u8, site.clone(), &row.shape));
            tensors.or_insert(TensorBytes { shape: row.shape.clone(), count: 0, bytes, role, site }).count += row.count;
        }
        largest(alike.into_values().collect(), MOST_TENSORS, |tensors| tensors.bytes * tensors.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(root: &str, path: &str, bytes: u64) -> Row {
        let module = Some((root.to_owned(), path.to_owned()));
        Row { role: Role::Activations, module, count: 1, bytes, ..Row::default() }
    }

    fn summary(bytes: u64, rows: Vec<Row>) -> Peak {
        Census { bytes, rows, ..Census::default() }.summary(&[], &mut Sources::default())
    }

    fn modules(peak: &Peak) -> Vec<(&str, u64)> {
        peak.modules.iter().map(|module| (module.name.as_str(), module.bytes)).collect()
    }

    #[test]
    fn a_module_includes_those_inside_it() {
        let peak = summary(7, vec![row("Net", "body.0", 1), row("Net", "body.1", 4), row("Loss", "", 2)]);
        assert_eq!(modules(&peak), [("body", 5), ("body.1", 4), ("Loss", 2), ("body.0", 1)]);
        let peak = summary(3, vec![row("Actor", "head", 1), row("Critic", "head", 2)]);
        assert_eq!(modules(&peak), [("Critic", 2), ("Critic.head", 2), ("Actor", 1), ("Actor.head", 1)]);
    }

    #[test]
    fn the_roles_add_up_to_what_was_in_use() {
        let rows = || vec![row("Net", "a", 60), Row { bytes: 30, ..Row::default() }];
        let (more, less) = (summary(100, rows()), summary(70, rows()));
        assert_eq!((more.bytes, more.roles.other, more.roles.unattributed), (100, 30, 10));
        assert_eq!((less.bytes, less.roles.other, less.roles.unattributed), (70, 10, 0));
    }
}
