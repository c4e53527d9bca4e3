//! A small training program that misbehaves on request. Its arguments are `NAME=VALUE` settings:
//!
//! - `steps=N`, or `until=FILE` to train until that file exists;
//! - `leak=no`, or `leak=RANK` to leak in that rank alone;
//! - `does=WHAT` at step 100, in every lane or only in `lane=NAME`;
//! - `catches=whole` or `catches=block` to survive a panic, with a monitor for the program or for a block of it;
//! - `seed=pid`, `scalars=no`, `device=cuda`, `width=N` and `code=N`.
//!
//! It prints `ready` after step 100, and at its end prints its loss and writes it to the file `result`.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;
use std::{env, fs, panic, process, thread};

use leaktop::Monitor;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, waitpid};
use tch::nn::{self, Module, OptimizerConfig};
use tch::{Device, Kind, Tensor};

type Failure = Box<dyn std::error::Error>;

fn main() -> Result<(), Failure> {
    let args: Vec<_> = env::args().skip(1).collect();
    let settings: HashMap<_, _> = args.iter().filter_map(|arg| arg.split_once('=')).collect();
    match settings.contains_key("catches") {
        true => panic::catch_unwind(|| train(&settings)).unwrap_or(Ok(())),
        false => train(&settings),
    }
}

fn train(settings: &HashMap<&str, &str>) -> Result<(), Failure> {
    let setting = |name, usual| settings.get(name).copied().unwrap_or(usual);
    let device = if setting("device", "cpu") == "cuda" { Device::Cuda(0) } else { Device::Cpu };
    let leaks = ["yes", &env::var("RANK").unwrap_or_default()].contains(&setting("leak", "yes"));
    let is_in_lane = settings.get("lane").is_none_or(|lane| env::var("LEAKTOP_LANE").is_ok_and(|own| own == *lane));
    let steps: u64 = if settings.contains_key("until") { u64::MAX } else { setting("steps", "150").parse()? };

    let monitor = if setting("catches", "") == "block" { Monitor::start_headless()? } else { Monitor::start()? };
    tch::set_num_threads(1);
    tch::manual_seed(if setting("seed", "0") == "pid" { process::id().into() } else { 0 });
    let variables = nn::VarStore::new(device);
    let model = nn::linear(variables.root(), 8, 1, Default::default());
    let mut optimizer = nn::Sgd::default().build(&variables, 0.01)?;
    let batch = |rows| Tensor::randn([rows, 8], (Kind::Float, device));
    let (mut kept, mut loss) = (Vec::new(), 0.0);
    for step in 1..=steps {
        {
            let _scope = monitor.scope("train");
            let error = model.forward(&batch(4)).square().mean(Kind::Float);
            let penalty = {
                let _scope = monitor.scope("penalty");
                model.ws.square().sum(Kind::Float)
            };
            optimizer.backward_step(&(&error + penalty));
            loss = error.double_value(&[]);
        }
        {
            let _scope = monitor.scope(setting("scope", "validate"));
            let output = model.forward(&batch(setting("width", "128").parse()?)).sum(Kind::Float);
            kept.extend(leaks.then_some(output));
        }
        if setting("scalars", "yes") == "yes" {
            monitor.scalar("loss", loss);
        }
        monitor.step();
        if step == 100 {
            println!("ready");
            if is_in_lane {
                misbehave(setting("does", "nothing"), &monitor, device)?;
            }
        }
        if let Some(file) = settings.get("until").filter(|_| step >= 100) {
            if Path::new(file).exists() {
                break;
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
    println!("loss {loss}");
    let report = monitor.finish()?;
    fs::write("result", format!("{loss} {:?} {}", report.verdict, report.steps))?;
    process::exit(setting("code", "0").parse()?)
}

fn misbehave(what: &str, monitor: &Monitor, device: Device) -> Result<(), Failure> {
    // A process that is killed loses its last few milliseconds.
    let die = |signal| {
        thread::sleep(Duration::from_millis(700));
        // Rust's handler for stack overflows takes the first SIGSEGV.
        (0..2).try_for_each(|_| kill_process(getpid(), signal))
    };
    match what {
        "panic" => panic!("the loss is \x1b[31mnot a number"),
        "error" => return Err("no more data".into()),
        "sigwait" => await_sigterm()?,
        "exit" => process::exit(7),
        "kill" => die(Signal::KILL)?,
        "segfault" => die(Signal::SEGV)?,
        "overreach" => drop(Tensor::zeros([1 << 30], (Kind::Float, device))),
        "second" => println!("second: {}", Monitor::start().err().ok_or("a second monitor started")?),
        "fork" => fork_twice(monitor)?,
        "flood" => (0..100_000).try_for_each(|line| writeln!(io::stdout(), "line {line:06} of the flood"))?,
        "bytes" => io::stdout().write_all(b"bad \xff\xfe bytes \x1b]0;title\x07\n")?,
        // libtorch warns from C++ of the deviation of a single number.
        "warn" => drop(Tensor::ones([1], (Kind::Float, device)).std(true)),
        "threads" => thread::scope(|threads| (0..4).for_each(|_| drop(threads.spawn(|| train_briefly(monitor))))),
        "ask" => (0..2).try_for_each(|_| ask())?,
        "listen" => drop(thread::spawn(|| io::stdin().lines().count())),
        "bar" => eprint!("\r 60%|###  |"),
        "chdir" => env::set_current_dir(tempfile::tempdir_in(".")?.keep())?,
        _ => {}
    }
    Ok(())
}

fn ask() -> io::Result<()> {
    eprint!("Go on? ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    println!("you said {answer:?}");
    Ok(())
}

/// It keeps nothing, and draws no random number.
fn train_briefly(monitor: &Monitor) {
    let _scope = monitor.scope("helper");
    let weights = Tensor::ones([8], (Kind::Float, Device::Cpu)).set_requires_grad(true);
    (0..200).for_each(|_| weights.square().sum(Kind::Float).backward());
}

/// Takes SIGTERM as a program with a thread for signals does.
#[allow(unsafe_code)]
fn await_sigterm() -> Result<(), Failure> {
    let mut signal = 0;
    // SAFETY: zeros are a valid `sigset_t`, and the calls write only to these locals.
    unsafe {
        let mut set: libc::sigset_t = std::mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGTERM);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
        kill_process(getpid(), Signal::TERM)?;
        libc::sigwait(&set, &mut signal);
    }
    println!("took signal {signal}");
    Ok(())
}

/// One worker uses the monitor and exits; the other is terminated, as a data loader's are.
#[allow(unsafe_code)]
fn fork_twice(monitor: &Monitor) -> Result<(), Failure> {
    // SAFETY: this is its signature. The children use only the allocator and libtorch, as a data loader's workers do.
    unsafe extern "C" {
        safe fn fork() -> i32;
    }
    for is_terminated in [false, true] {
        let forked = u32::try_from(fork()).map_err(|_| "cannot fork")?;
        let Some(worker) = Pid::from_raw(forked.cast_signed()) else {
            let _scope = monitor.scope("worker");
            let _kept = Tensor::ones([1_000], (Kind::Float, Device::Cpu));
            monitor.step();
            thread::sleep(Duration::from_secs(if is_terminated { 60 } else { 0 }));
            process::exit(0);
        };
        if is_terminated {
            kill_process(worker, Signal::TERM)?;
        }
        let (_, status) = waitpid(Some(worker), WaitOptions::empty())?.ok_or("no worker")?;
        println!("worker: code {:?}, signal {:?}", status.exit_status(), status.terminating_signal());
    }
    Ok(())
}
