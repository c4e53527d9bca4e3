//! Which steps of a tch program are traced.

use crate::support::Sandbox;

#[test]
fn a_leak_is_named_and_stopped_in_light_mode_as_with_every_step_traced() {
    let sandbox = Sandbox::new();
    sandbox.run("leaktop demo loss-sum --device cpu --steps 150 --trace --report traced.json").has_code(0);
    let line = "leaktop demo loss-sum --device cpu --steps 150 --light --fix auto --record r.jsonl --report r.json";
    sandbox.run(line).has_code(0);
    let (light, traced) = (sandbox.json("r.json"), sandbox.json("traced.json"));
    for key in ["kind", "sites", "confirmed_step"] {
        assert_eq!(light["findings"][0][key], traced["findings"][0][key]);
    }
    assert_eq!(light["fixes"][0]["outcome"], "stopped");
    sandbox.assert_replays("r.jsonl", "r.json");
}

#[test]
fn a_key_holds_tracing_on_and_lets_it_go_and_the_counts_stay_the_same() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.terminal("leaktop run --record r.jsonl -- subject leak=no until=stop");
    let untraced = sandbox.sample("r.jsonl", |sample| sample["tracing"] == "off");
    terminal.shows("HEALTHY").press("t");
    let held = sandbox.sample("r.jsonl", |sample| sample["tracing"] == "held");
    for key in ["tensors", "bytes", "nodes", "backward_nodes"] {
        assert_eq!(untraced[key], held[key], "{key}");
    }
    terminal.shows("TRACING until t").press("t");
    sandbox.sample("r.jsonl", |sample| sample["tracing"] == "off" && sample["step"].as_u64() > held["step"].as_u64());
    sandbox.touch("stop");
    assert_eq!(terminal.shows("FINISHED").press("q").finish(), "0");
}
