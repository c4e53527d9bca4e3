//! Light mode with tch programs.

use crate::support::Sandbox;

#[test]
fn a_leak_is_named_and_stopped_as_in_the_default_mode() {
    let sandbox = Sandbox::new();
    sandbox.run("leaktop demo loss-sum --device cpu --steps 150 --report exact.json").has_code(0);
    let line = "leaktop demo loss-sum --device cpu --steps 400 --light --fix auto --record r.jsonl --report r.json";
    sandbox.run(line).has_code(0);
    let (light, exact) = (sandbox.json("r.json"), sandbox.json("exact.json"));
    for key in ["kind", "sites"] {
        assert_eq!(light["findings"][0][key], exact["findings"][0][key]);
    }
    assert_eq!(light["fixes"][0]["outcome"], "stopped");
    sandbox.assert_replays("r.jsonl", "r.json");
}

#[test]
fn a_key_holds_tracing_on_and_lets_it_go() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.terminal("leaktop run --light --record r.jsonl -- subject leak=no until=stop");
    assert!(sandbox.sample("r.jsonl", |sample| sample["tracing"] == "off")["tensors"].is_null());
    terminal.shows("HEALTHY").press("t");
    let held = sandbox.sample("r.jsonl", |sample| sample["tracing"] == "held");
    assert!(held["tensors"].as_u64() > Some(0));
    terminal.shows("TRACING until t").press("t");
    sandbox.sample("r.jsonl", |sample| sample["tracing"] == "off" && sample["step"].as_u64() > held["step"].as_u64());
    sandbox.touch("stop");
    assert_eq!(terminal.shows("FINISHED").press("q").finish(), "0");
}
