//! The CUDA and NVML paths, on the stand-in GPU. The allocator and its out-of-memory error are libtorch's own.

use crate::support::Sandbox;

#[test]
#[cfg_attr(not(cuda_build), ignore = "this libtorch is a CPU-only build")]
fn the_demo_and_the_doctor_choose_the_gpu() {
    let sandbox = Sandbox::new();
    sandbox.run("with-gpu leaktop demo --steps 20 --no-nvml --report r.json").has_code(0);
    let device = &sandbox.json("r.json")["last"]["devices"][0];
    assert!(device["name"] == "cuda:0" && device["reserved"].is_u64() && device["total"].is_null(), "{device}");
    sandbox.run("with-gpu leaktop demo --device cuda:3").has_code(2).logs("auto, cpu, cuda:0");
    let doctor = "LEAKTOP_PYTHON=none with-gpu leaktop doctor";
    sandbox.run(doctor).has_code(0).prints("Stand-in").prints("cuda:0 is the default");
    sandbox.run(&format!("STAND_IN_NVML_INIT=9 {doctor}")).has_code(0).prints("installed but not loaded");
}

#[test]
#[cfg_attr(not(cuda_build), ignore = "this libtorch is a CPU-only build")]
fn running_out_of_memory_is_reported_with_its_cause() {
    for (command, code, cause) in [
        ("subject device=cuda steps=9999 width=16384", 101, "cause is a leak"),
        ("leaktop run -- subject device=cuda leak=no does=overreach", 101, "cause is one oversized step"),
        ("leaktop run -- subject device=cuda width=100000000", 101, "in step 1"),
    ] {
        let sandbox = Sandbox::new();
        let line = format!("STAND_IN_GPU_MIB=160 LEAKTOP_REPORT=r.json with-gpu {command}");
        sandbox.run(&line).has_code(code).logs(cause);
        assert_eq!(sandbox.json("r.json")["ended"], "out-of-memory", "{command}");
    }
}

#[test]
#[cfg_attr(not(cuda_build), ignore = "this libtorch is a CPU-only build")]
fn the_screen_stays_to_say_what_filled_the_device() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.terminal("STAND_IN_GPU_MIB=160 with-gpu leaktop demo --report r.json");
    terminal.resize(200, 40).shows("OUT OF MEMORY").shows("cause is a leak: graph-retained at validate");
    assert_eq!(terminal.press("q").finish(), "1");
    assert_eq!(sandbox.json("r.json")["ended"], "out-of-memory");
}

#[test]
#[cfg_attr(not(cuda_build), ignore = "this libtorch is a CPU-only build")]
fn a_lane_that_runs_out_of_memory_is_a_result() {
    let sandbox = Sandbox::new();
    let compare = "leaktop compare --report r.json --fix detach:validate -- subject device=cuda steps=300 width=16384";
    sandbox.run(&format!("STAND_IN_GPU_MIB=160 with-gpu {compare}")).has_code(0);
    let report = sandbox.json("r.json");
    assert_eq!([&report["lanes"][0]["ended"], &report["lanes"][1]["ended"]], ["out-of-memory", "finished"]);
    assert_eq!(report["best"], "detach");
}

#[test]
#[cfg_attr(not(cuda_build), ignore = "this libtorch is a CPU-only build")]
fn nvml_that_fails_or_hangs_midway_turns_unknown_and_holds_nothing_up() {
    for switch in ["STAND_IN_NVML_FAIL_IF", "STAND_IN_NVML_HANG_IF"] {
        let sandbox = Sandbox::new();
        let line = format!("{switch}=broken LEAKTOP_RECORD=r.jsonl with-gpu subject device=cuda until=stop");
        let mut running = sandbox.start(&line);
        let known = sandbox.sample("r.jsonl", |sample| sample["devices"][0]["used"].is_u64())["step"].as_u64();
        sandbox.touch("broken");
        sandbox.sample("r.jsonl", |sample| sample["step"].as_u64() > known && sample["devices"][0]["used"].is_null());
        sandbox.touch("stop");
        running.finish().has_code(0).logs("other unknown");
    }
}

#[test]
#[cfg_attr(not(cuda_build), ignore = "this libtorch is a CPU-only build")]
fn a_key_saves_a_validation_that_is_filling_the_device() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.terminal("with-gpu leaktop demo full-validation --steps 70 --report r.json");
    terminal.resize(120, 36).shows("total += &loss").press("d");
    assert_eq!(terminal.shows("FINISHED").press("q").finish(), "0");
    let report = sandbox.json("r.json");
    assert_eq!([&report["ended"], &report["fixes"][0]["outcome"]], ["finished", "stopped"], "{report}");
}
