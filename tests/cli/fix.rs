//! `leaktop fix` on tch programs. Its search is tested further on Python programs, which need no compiler.

use std::fs;
use std::path::Path;

use crate::support::{ROOT, Sandbox};

#[test]
fn a_healthy_program_is_stopped_at_the_step_that_was_asked_for_and_leaves_no_files() {
    let sandbox = Sandbox::new();
    let run = sandbox.run("leaktop fix --steps 70 -- subject leak=no until=never").has_code(0);
    assert!(run.logs("nothing to patch").stdout.is_empty());
    sandbox.run("leaktop fix -- subject leak=no").has_code(0);
    assert!(!sandbox.path("result").exists());
}

#[test]
#[ignore = "it compiles a program twice; make test-long runs it"]
fn a_cargo_project_is_patched_and_rebuilt_in_the_private_view() {
    let (sandbox, source) = (Sandbox::new(), Path::new(ROOT).join("tests/install/main.rs"));
    let (before, cargo) = (fs::read(&source).unwrap(), "--quiet --offline --example stranger");
    assert!(sandbox.command(&format!("cd {ROOT} && cargo build {cargo}")).status().unwrap().success());
    let fixed = sandbox.command(&format!("cd {ROOT} && leaktop fix -- cargo run {cargo}")).output().unwrap();
    let [diff, said] = [&fixed.stdout, &fixed.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(fixed.status.success() && said.contains("parameters: the same to the bit"), "{said}");
    assert!(diff.contains("+++ b/tests/install/main.rs") && diff.contains("0.1).detach(); // The leak."), "{diff}");
    assert_eq!(fs::read(&source).unwrap(), before);
}
