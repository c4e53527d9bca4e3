//! A program that wants the keyboard gets it, and the screen comes back.

use crate::support::{BOTH_WAYS, CTRL_C, CTRL_Z, Sandbox, state, wait_for};

const BACKSPACE: &str = "\x7f";

#[test]
fn a_prompt_takes_the_screen_away_until_it_is_answered() {
    for command in BOTH_WAYS {
        let sandbox = Sandbox::new();
        let mut terminal = sandbox.terminal(&format!("{command} does=ask"));
        terminal.resize(120, 100).prints("ready\r\nGo on? ").press(&format!("yex{BACKSPACE}s\r"));
        terminal.prints("you said \"yes\\n\"\r\nGo on? ").press("q\r").shows("FINISHED").press("q");
        assert_eq!(terminal.finish(), "0");
        let left = terminal.contents();
        assert_eq!(left.matches("ready").count(), 1, "{left}");
    }
}

#[test]
fn a_prompt_is_answered_after_the_user_has_left_the_screen() {
    let sandbox = Sandbox::new();
    sandbox.script("job", r#"subject until=stop; printf 'Save? '; read line; echo "got $line"; exec subject"#);
    let mut terminal =
        sandbox.terminal("leaktop run -- sh -c 'RANK=0 subject until=end >out & ./job; touch end; wait'");
    terminal.shows("LEAK").press("ql").prints("training goes on");
    sandbox.touch("stop");
    assert_eq!(terminal.prints("Save? ").press("yes\r").prints("got yes").finish(), "0");
}

#[test]
fn a_program_that_reads_single_keys_gets_them_as_they_are() {
    let sandbox = Sandbox::new();
    sandbox.script("job", r"stty -icanon -echo -icrnl; printf 'Key? '; head -c 3 > keys; stty icanon");
    let mut terminal = sandbox.terminal("leaktop run -- ./job");
    assert_eq!(terminal.prints("Key? ").press("q\t\r").shows("FINISHED").press("q").finish(), "0");
    assert_eq!(sandbox.text("keys"), "q\t\r");
}

#[test]
fn a_reader_in_the_background_leaves_the_screen_alone_and_can_be_typed_to() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.terminal("leaktop run --record r.jsonl -- subject does=listen until=stop");
    sandbox.sample("r.jsonl", |sample| sample["step"].as_u64() > Some(350));
    assert_eq!(terminal.shows("LEAK").departures(), 0);
    terminal.press("i").prints("type a line").press("hello\r").prints("hello\r\n").shows("LEAK");
    sandbox.touch("stop");
    assert_eq!(terminal.shows("FINISHED").press("q").finish(), "0");
}

#[test]
fn piped_input_reaches_the_program_under_the_screen() {
    for command in BOTH_WAYS {
        let sandbox = Sandbox::new();
        let mut terminal = sandbox.terminal(&format!(r"printf 'a\r\x03\n' | {command} does=ask"));
        terminal.shows("FINISHED").press("q").prints(r#"you said "a\r\u{3}\n""#).prints(r#"you said """#);
        assert_eq!((terminal.finish().as_str(), terminal.departures()), ("0", 1));
    }
}

#[test]
fn ctrl_c_at_a_prompt_is_the_programs_own() {
    let sandbox = Sandbox::new();
    sandbox.script(
        "job",
        "trap 'echo INT >> got' INT; printf 'Go on? '; until read line; do :; done; exec subject code=4",
    );
    let mut terminal = sandbox.terminal("leaktop run --report r.json -- ./job");
    terminal.prints("Go on? ").press(CTRL_C);
    sandbox.holds("got", "INT\n");
    assert_eq!(terminal.press("y\r").shows("FAILED").press("q").finish(), "4");
    assert_eq!(sandbox.text("got"), "INT\n");
}

#[test]
fn ctrl_z_at_a_prompt_suspends_and_fg_returns_to_it() {
    for command in BOTH_WAYS {
        let sandbox = Sandbox::new();
        let mut terminal = sandbox.terminal("PS1='$ ' HISTFILE= bash --norc --noediting");
        terminal.prints("$ ").press(&format!("LEAKTOP_RECORD=r.jsonl {command} does=ask\n")).prints("Go on? ");
        let trainer = sandbox.pids("r.jsonl", 1)[0];
        terminal.press(CTRL_Z).prints("Stopped");
        wait_for(|| (state(trainer) == Some('T')).then_some(()), || "training was not suspended".to_owned());
        terminal.press("fg; exit\n");
        wait_for(|| (state(trainer) != Some('T')).then_some(()), || "training was not resumed".to_owned());
        terminal.press("a\r").prints("you said \"a").press("b\r").shows("FINISHED").press("q");
        assert_eq!(terminal.finish(), "0");
    }
}

#[test]
fn a_password_is_read_from_the_real_terminal_unseen_and_the_input_still_works() {
    let sandbox = Sandbox::new();
    let getpass =
        r#"modes=$(stty -g); stty -echo; printf 'Password: ' >&0; read word; stty "$modes"; echo "$word" > word"#;
    sandbox.script("job", &format!("{{ {getpass}; }} <> /dev/tty; exec subject does=ask"));
    let mut terminal = sandbox.terminal("leaktop run -- ./job");
    terminal.prints("Password: ").takes_lines(false).press(&format!("secrex{BACKSPACE}t\r"));
    sandbox.holds("word", "secret\n");
    assert!(!terminal.contents().contains("secre"));
    terminal.prints("Go on? ").press("a\r").prints("you said \"a").press("b\r").shows("FINISHED").press("q");
    assert_eq!(terminal.finish(), "0");
}

#[test]
fn a_prompt_gets_the_end_of_input_once_the_viewer_has_died() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.terminal("leaktop run -- sh -c 'kill -9 $PPID; exec subject does=ask'; sleep 90");
    terminal.prints("you said \"\"").prints("loss ");
}
