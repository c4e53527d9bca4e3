//! A command in a pseudo-terminal, with what a user would see of it.

use std::io::{Read, Write};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use super::wait_for;

pub const CTRL_C: &str = "\x03";
pub const CTRL_Z: &str = "\x1a";
/// The viewer as a thread of the program, and as its parent.
pub const BOTH_WAYS: [&str; 2] = ["subject", "leaktop run -- subject"];

const LEAVE: &[u8] = b"\x1b[?1049l";

struct Seen {
    parser: vt100::Parser,
    bytes: Vec<u8>,
}

pub struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    /// `None` once it has hung up.
    line: Option<(Box<dyn MasterPty + Send>, Box<dyn Write + Send>)>,
    reader: Option<JoinHandle<()>>,
    is_hanging_up: Arc<AtomicBool>,
    seen: Arc<Mutex<Seen>>,
    first_modes: String,
}

impl Terminal {
    pub fn start(command: &Command) -> Self {
        let pty = native_pty_system().openpty(PtySize { rows: 24, cols: 80, ..PtySize::default() }).unwrap();
        let mut builder = CommandBuilder::new(command.get_program());
        builder.args(command.get_args());
        builder.cwd(command.get_current_dir().unwrap());
        builder.env("TERM", "xterm-256color");
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => builder.env(name, value),
                None => builder.env_remove(name),
            }
        }
        let first_modes = modes(&*pty.master);
        let child = pty.slave.spawn_command(builder).unwrap();
        let parser = vt100::Parser::new(24.try_into().unwrap(), 80.try_into().unwrap(), 0);
        let seen = Arc::new(Mutex::new(Seen { parser, bytes: Vec::new() }));
        let is_hanging_up = Arc::new(AtomicBool::new(false));
        let (mut source, shared, stops) = (pty.master.try_clone_reader().unwrap(), seen.clone(), is_hanging_up.clone());
        let reader = thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let (Ok(length @ 1..), false) = (source.read(&mut buffer), stops.load(SeqCst)) {
                let mut seen = shared.lock();
                // Parsing a flood would take longer than the rest of the tests.
                if seen.bytes.len() < 1 << 19 || buffer[..length].contains(&0x1b) {
                    seen.parser.process(&buffer[..length]);
                }
                seen.bytes.extend(&buffer[..length]);
            }
        });
        let keys = pty.master.take_writer().unwrap();
        Self { child, line: Some((pty.master, keys)), reader: Some(reader), is_hanging_up, seen, first_modes }
    }

    pub fn pid(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.line.as_mut().unwrap().1.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn resize(&mut self, cols: u16, rows: u16) -> &mut Self {
        self.seen.lock().parser.screen_mut().set_size(rows.try_into().unwrap(), cols.try_into().unwrap());
        self.line.as_ref().unwrap().0.resize(PtySize { rows, cols, ..PtySize::default() }).unwrap();
        self
    }

    pub fn contents(&self) -> String {
        self.seen.lock().parser.screen().contents()
    }

    pub fn is_screen_up(&self) -> bool {
        self.seen.lock().parser.screen().alternate_screen()
    }

    /// Waits for text on leaktop's screen.
    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        self.wait_for_text(text, true)
    }

    /// Waits for text on the ordinary screen.
    #[track_caller]
    pub fn prints(&mut self, text: &str) -> &mut Self {
        self.wait_for_text(text, false)
    }

    #[track_caller]
    fn wait_for_text(&mut self, text: &str, is_screen_up: bool) -> &mut Self {
        let is_there = || match is_screen_up {
            true => self.is_screen_up() && self.contents().contains(text),
            false => !self.is_screen_up() && String::from_utf8_lossy(&self.afterwards()).contains(text),
        };
        wait_for(|| is_there().then_some(()), || format!("no {text:?} on:\n{}", self.contents()));
        self
    }

    /// Waits for the terminal to take whole lines, and to echo them or not.
    #[track_caller]
    pub fn takes_lines(&mut self, is_echoed: bool) -> &mut Self {
        let flags = || format!("{:?}", self.line.as_ref().unwrap().0.get_termios().unwrap().local_flags);
        let has = |flag| flags().split(|letter: char| !letter.is_alphanumeric()).any(|word| word == flag);
        wait_for(|| (has("ICANON") && has("ECHO") == is_echoed).then_some(()), flags);
        self
    }

    /// How often the screen has gone away.
    pub fn departures(&self) -> usize {
        self.seen.lock().bytes.windows(LEAVE.len()).filter(|window| window == &LEAVE).count()
    }

    /// The bytes written since the screen last closed.
    pub fn afterwards(&self) -> Vec<u8> {
        let bytes = &self.seen.lock().bytes;
        bytes[bytes.windows(LEAVE.len()).rposition(|window| window == LEAVE).unwrap_or(0)..].to_vec()
    }

    /// Closes the terminal, as closing its window does. The screen must be changing.
    pub fn hang_up(&mut self) {
        self.is_hanging_up.store(true, SeqCst);
        self.reader.take().unwrap().join().unwrap();
        self.line = None;
    }

    /// Waits for the exit, asserts that the terminal is as it was, and gives the code or the name of the signal.
    #[track_caller]
    pub fn finish(&mut self) -> String {
        let seen = self.seen.clone();
        let failure = || format!("no exit:\n{}", seen.lock().parser.screen().contents());
        let status = wait_for(|| self.child.try_wait().unwrap(), failure);
        if let (Some((master, _)), Some(reader)) = (&self.line, &self.reader) {
            wait_for(|| reader.is_finished().then_some(()), || "a process still has the terminal open".to_owned());
            assert_eq!(modes(&**master), self.first_modes);
            assert!(!self.is_screen_up() && !seen.lock().parser.screen().hide_cursor(), "{}", self.contents());
        }
        status.signal().map_or(status.exit_code().to_string(), str::to_owned)
    }
}

fn modes(master: &dyn MasterPty) -> String {
    let modes = master.get_termios().unwrap();
    format!("{:?}", (modes.input_flags, modes.output_flags, modes.local_flags))
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = self.child.kill();
        }
    }
}
