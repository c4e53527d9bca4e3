//! Completes the journal's frames with the storages that are still alive.

use leaktop_diagnosis::timeline::{Lasting, RawMoment, RawTimeline};
use leaktop_protocol::peak::Role;
use leaktop_protocol::site::{ADOPTED, SiteId};
use rustc_hash::FxHashMap;

use super::labels::Labeller;
use crate::counters::{self, journal};
use crate::ledger::Ledger;
use crate::shim::Device;

/// A model and its optimizer's state are among the first storages, so only this many are asked for their sites.
const MOST_STORAGES: usize = 30_000;

/// The step so far on a device. Call it once the `labeller` has labelled the step's census.
pub fn take_timeline(device: Device, ledger: &Ledger, labeller: &Labeller) -> RawTimeline {
    let on_device = ledger.live_storages().filter(|(_, size, ..)| size.device.or_host() == device).take(MOST_STORAGES);
    let mut known: FxHashMap<_, _> =
        on_device.map(|(storage, size, (site, _), _)| (storage.address(), (site, size.bytes))).collect();
    let mut alive: FxHashMap<(usize, Role, Option<SiteId>), u64> = FxHashMap::default();

    let book = counters::book();
    let (frames, operators) = (book.journal.frames(device), book.journal.operators);
    for (storage, bytes, stamp) in book.storages_on(device) {
        let site = known.remove(&storage).map(|(site, _)| site);
        // The counters meet a storage that is older than the monitor when a view is first made of it.
        let first = if site == Some(ADOPTED) && stamp.role() != Role::Unattributed {
            0
        } else {
            journal::first_frame(&frames, stamp)
        };
        *alive.entry((first, labeller.role_of(storage).unwrap_or(stamp.role()), site)).or_default() += bytes;
    }
    drop(book);
    for (storage, (_, bytes)) in known.into_iter().filter(|(_, (site, _))| *site == ADOPTED) {
        *alive.entry((0, labeller.role_of(storage).unwrap_or(Role::Other), None)).or_default() += bytes;
    }

    let moments = frames.iter().map(|frame| RawMoment {
        operator: frame.operator,
        phase: frame.activity.phase,
        site: frame.activity.site,
        module: labeller.module_name(frame.activity.module),
        in_use: frame.in_use,
        dead: frame.dead,
    });
    let lasting =
        alive.into_iter().map(|((first_moment, role, site), bytes)| Lasting { first_moment, role, site, bytes });
    RawTimeline { operators, moments: moments.collect(), lasting: lasting.collect(), ..RawTimeline::default() }
}
