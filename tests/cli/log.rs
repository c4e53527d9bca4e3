//! The log shares stderr with the program.

use crate::support::{BOTH_WAYS, Sandbox};

const BAR: &str = "60%|###  |";

#[test]
fn the_log_never_continues_a_progress_bar() {
    for command in BOTH_WAYS {
        let sandbox = Sandbox::new();
        let file = sandbox.run(&format!("{command} does=bar")).has_code(0).logs(&format!("{BAR}\nleaktop: "));
        assert!(!file.stderr.contains("\n\nleaktop: "), "{}", file.stderr);
        sandbox.run(&format!("{command} does=bar 2>&1 >out | cat")).prints(&format!("{BAR}\nleaktop: "));

        let mut terminal = sandbox.terminal(&format!("LEAKTOP_HEADLESS=1 {command} leak=no does=bar >out"));
        terminal.resize(80, 100).finish();
        let seen = terminal.contents();
        // The emulator joins a line that has wrapped to the next, so the bar's row is as wide as the terminal.
        assert!(seen.contains(&format!("{:80}leaktop: ", format!(" {BAR}"))), "{seen}");
    }
}
