//! What the engine does while a step is under way.

use std::time::Instant;

use leaktop_diagnosis::Change;
use leaktop_protocol::event::Event;
use leaktop_protocol::peak::Progress;

use super::Engine;
use super::process::Process;
use crate::gate;
use crate::observer::calls::Call;
use crate::observer::loops::Round;
use crate::observer::meter::Moment;

impl Engine {
    /// `is_wanted` is as for [`Engine::step`].
    pub fn answer(&mut self, call: Call, is_wanted: &dyn Fn() -> bool) {
        self.diagnose_repeats();
        match call {
            Call::Sweep => self.release_dead(),
            Call::Resume => self.resume(),
            Call::Record => self.peaks.count(&self.process),
            Call::Refused(device, site, round) => self.note_refusal(device, Some(site), round),
            Call::Piling(round) => self.follow_passes(round, is_wanted),
            Call::Pulse => self.pulse(is_wanted),
        }
    }

    fn release_dead(&mut self) {
        self.process.absorb_nursery();
        self.peaks.note_gradients(&self.process.batch);
        if self.process.release_dead() {
            self.peaks.release_dead();
        }
    }

    /// Brings the ledger up to date.
    pub(super) fn catch_up(&mut self) {
        self.process.absorb_step();
        self.peaks.note_gradients(&self.process.batch);
        self.process.sweep();
        let Process { enforcer, observer, ledger, .. } = &mut self.process;
        enforcer.suppressions(observer, ledger).into_iter().for_each(|fix| self.diagnoser.fix_acted(fix));
    }

    fn follow_passes(&mut self, round: Round, is_wanted: &dyn Fn() -> bool) {
        let growth = self.passes.measure(round, &self.process.observer.meter, &mut self.devices);
        let growth = growth.filter(|growth| self.diagnoser.cares_about(growth));
        if growth.as_ref().is_some_and(|growth| self.diagnoser.is_out_of_room(growth)) {
            self.process.enforcer.extend_to_passes(&self.process.observer);
        }
        let must_cut = self.process.enforcer.acts_between_passes();
        if !must_cut && (growth.is_none() || !self.passes.is_count_due(round)) {
            return;
        }
        self.catch_up();
        let Self { process, diagnoser, .. } = self;
        let change = process.between_passes(|process| {
            let acted = process.cut_between_passes();
            acted.iter().for_each(|&fix| diagnoser.fix_acted(fix));
            // After a cut, the growth is out of date.
            let growth = growth.filter(|_| acted.is_empty());
            let change = growth.map_or(Change::None, |growth| diagnoser.observe_passes(&growth, process));
            change.max(diagnoser.count_passes(&process.live_sites(), process))
        });
        self.passes.counted = Some(round);
        self.send_progress();
        self.send_news(change);
        self.obey_between_passes(is_wanted);
    }

    fn pulse(&mut self, is_wanted: &dyn Fn() -> bool) {
        self.process.observer.meter.read_all(Moment { step: self.process.ledger.step(), ..Moment::default() });
        self.send_progress();
        if self.peaks.is_overdue() {
            self.catch_up();
            self.peaks.label_for_now(&self.process);
            self.send_peak(false);
        }
        if self.diagnoser.follows_passes() && !gate::is_inside() {
            self.catch_up();
            let change = self.diagnoser.count_passes(&self.process.live_sites(), &mut self.process);
            self.send_news(change);
        }
        self.obey_between_passes(is_wanted);
    }

    /// A fix could otherwise cut a graph that is about to be used, so commands wait unless a loop piles memory up.
    fn obey_between_passes(&mut self, is_wanted: &dyn Fn() -> bool) {
        if self.diagnoser.has_growth_per_pass() && self.inbox.has_commands() && !gate::is_inside() {
            let began = Instant::now();
            self.catch_up();
            self.process.is_between_passes = true;
            self.obey(is_wanted);
            self.process.is_between_passes = false;
            self.gauges.leave_out(began.elapsed());
        }
    }

    fn send_progress(&mut self) {
        let growth = self.passes.growth.as_ref();
        let meter = &self.process.observer.meter;
        let growing = meter
            .all()
            .into_iter()
            .find(|at| growth.is_some_and(|growth| growth.memory == self.devices.name(at.device)));
        let Some(usage) = growing.or_else(|| meter.busiest()) else { return };
        self.outbox.send_sites(&self.process.observer.sites);
        self.outbox.offer_event(Event::Progress(Progress {
            step: self.process.ledger.step(),
            seconds: self.gauges.step_seconds(),
            passes: growth.map(|growth| growth.rises),
            device: self.devices.name(usage.device),
            bytes: usage.now,
            peak: usage.step_peak,
            room: self.devices.room(usage.device),
        }));
    }
}
