//! Starts the children, passes signals and the screen's orders on to them, and says how each one exited.

use std::thread;
use std::time::Duration;

use flume::Receiver;
use leaktop_protocol::command::Command;
use rustix::process::Signal;
use signal_hook::low_level::emulate_default_handler;

use super::job::Job;
use super::signals::{Signals, is_closing};
use super::turns::Turns;
use crate::error::Error;
use crate::transport::socket::{Connections, StopRequest};

const TICK: Duration = Duration::from_millis(20);

/// What the user asks for, on the screen or at a prompt.
pub enum Order {
    /// A command for the run with this index.
    Command(usize, Command),
    /// A key has been typed to the program that its terminal would turn into this signal.
    Signal(Signal),
    /// The screen has closed, and training goes on.
    Leave,
    /// The screen has closed, and training is to end as it would on Ctrl-C.
    Interrupt,
    /// The screen has closed, and a built-in scenario is to end.
    Terminate,
}

/// What became of the children.
pub struct Outcome {
    /// The first child's exit code.
    pub code: i32,
    /// The signal that told the viewer to end.
    pub signal: Option<Signal>,
    /// Whether the reports were written.
    pub written: Result<(), Error>,
}

pub struct Supervisor {
    connections: Connections,
    jobs: Vec<Job>,
    signals: Signals,
    closing_signal: Option<Signal>,
}

impl Supervisor {
    /// The jobs have not started, and either all or none have a process group of their own.
    pub fn new(connections: Connections, jobs: Vec<Job>) -> Result<Self, Error> {
        let signals = Signals::catch(jobs[0].command(), jobs[0].has_own_group)?;
        Ok(Self { connections, jobs, signals, closing_signal: None })
    }

    /// Runs the jobs until all have ended. They inherit this thread's blocked signals.
    pub fn run(mut self, mut turns: Turns, orders: &Receiver<Order>) -> Outcome {
        while self.jobs.iter().any(|job| !job.is_concluded) {
            let at_once = turns.at_once(&self.jobs[0]);
            let due = self.jobs.iter_mut().filter(|job| !job.is_over()).take(at_once);
            due.for_each(|job| job.start(&mut self.connections));
            thread::sleep(TICK);
            self.pass_signals();
            orders.try_iter().for_each(|order| self.obey(order));
            self.reap();
            self.connections.receive();
            self.conclude();
        }
        Outcome { code: self.jobs[0].code(), signal: self.closing_signal, written: self.connections.close() }
    }

    fn signal_all(&self, signal: Signal) {
        self.jobs.iter().for_each(|job| job.signal(signal));
    }

    fn pass_signals(&mut self) {
        if let Some(signal) = self.signals.arrived().into_iter().rfind(|&signal| is_closing(signal)) {
            self.closing_signal = Some(signal);
            self.expect_stop();
        }
        for arrival in self.signals.due() {
            for job in self.jobs.iter().filter(|job| !arrival.has_reached_children || job.has_left_our_group()) {
                (0..arrival.count).for_each(|_| job.signal(arrival.signal));
            }
            if arrival.signal == Signal::TSTP {
                let _ = emulate_default_handler(Signal::TSTP.as_raw());
                self.signal_all(Signal::CONT);
            } else if is_closing(arrival.signal) {
                self.connections.send_to_all(&Command::Stop);
                self.wake();
            }
        }
    }

    /// A child that was stopped for reading the terminal acts on no signal until it runs again.
    fn wake(&self) {
        self.jobs.iter().filter(|job| job.is_waiting_for_terminal()).for_each(|job| job.signal(Signal::CONT));
    }

    fn expect_stop(&mut self) {
        self.connections.note_stop_request(StopRequest::Standing);
        self.jobs.iter_mut().for_each(Job::cancel);
    }

    fn stop(&mut self, signal: Signal) {
        self.expect_stop();
        self.signal_all(signal);
        self.wake();
        self.connections.send_to_all(&if signal == Signal::INT { Command::Interrupt } else { Command::Stop });
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Command(run, command) => self.connections.send(run, &command),
            Order::Signal(signal) => {
                self.connections.note_stop_request(StopRequest::UntilNextStep);
                self.signal_all(signal);
            }
            Order::Leave => self.connections.send_to_all(&Command::Resume),
            Order::Interrupt if self.jobs.iter().any(Job::ignores_interrupts) => self.stop(Signal::TERM),
            Order::Interrupt => self.stop(Signal::INT),
            Order::Terminate => self.stop(Signal::TERM),
        }
    }

    /// Takes each job's new connections, and notices its exit.
    fn reap(&mut self) {
        for job in self.jobs.iter_mut().filter(|job| !job.is_over()) {
            let has_exited = job.reap();
            self.connections.accept(job.source);
            if has_exited {
                job.end_orphans();
                self.connections.drain(job.source);
            }
        }
    }

    /// Says how each job ended, once it has exited and all its events are in.
    fn conclude(&mut self) {
        for job in self.jobs.iter_mut().filter(|job| job.is_over() && !job.is_concluded) {
            if self.connections.is_drained(job.source) {
                job.is_concluded = true;
                self.connections.conclude(job.source, &job.end());
            }
        }
    }
}
