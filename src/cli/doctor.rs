//! `leaktop doctor`: what was found, and how to mend what was not.

use std::io;

use leaktop_probe::describe_gpus;
use leaktop_protocol::text::printable;

use super::codes::FAILURE_CODE;
use super::install::Host;
use crate::stderr::write_to;
use crate::supervise::child::python_module;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    Ok,
    /// Something is limited, but this command works.
    Warn,
    Fail,
}

/// Prints each check as it is made, since some take seconds.
struct Checks {
    worst: Health,
}

impl Checks {
    fn note(&mut self, health: Health, topic: &str, text: impl AsRef<str>) {
        self.worst = self.worst.max(health);
        let mark = ["ok", "warn", "FAIL"][health as usize];
        write_to(io::stdout(), format!("{mark:<5} {topic:<14} {}\n", printable(text.as_ref())).as_bytes());
    }
}

pub fn doctor(host: &Host) -> i32 {
    let mut checks = Checks { worst: Health::Ok };
    checks.note(Health::Ok, "leaktop", env!("CARGO_PKG_VERSION"));
    let gpus = describe_gpus();
    match &gpus {
        Ok(gpus) if gpus.is_empty() => checks.note(Health::Warn, "NVML", "the driver lists no GPU"),
        Ok(gpus) => gpus.iter().for_each(|gpu| checks.note(Health::Ok, "NVML", gpu)),
        Err(why) => checks.note(
            Health::Warn,
            "NVML",
            format!("{why}. A GPU's used and total memory will show as unknown; training on the CPU needs no driver"),
        ),
    }
    // Python is all that the wheel has, but optional beside a linked libtorch.
    let gravest = match host {
        #[cfg(feature = "tch")]
        Host::Cargo => {
            linked::check(&mut checks, gpus.is_ok_and(|gpus| !gpus.is_empty()));
            Health::Warn
        }
        Host::Wheel { .. } => Health::Fail,
    };
    match host.python().and_then(|python| python_module(&python, "_doctor", &[])) {
        Err(error) => checks.note(gravest, "Python", error.to_string()),
        Ok((false, lines)) if lines.is_empty() => {
            checks.note(gravest, "Python", "the check itself failed, as said above")
        }
        Ok((_, lines)) => {
            for line in lines.lines() {
                match line.splitn(3, '\t').collect::<Vec<_>>()[..] {
                    ["ok", topic, text] => checks.note(Health::Ok, topic, text),
                    ["warn", topic, text] => checks.note(Health::Warn, topic, text),
                    ["fail", topic, text] => checks.note(gravest, topic, text),
                    _ => {}
                }
            }
        }
    }
    if checks.worst == Health::Fail { FAILURE_CODE } else { 0 }
}

#[cfg(feature = "tch")]
mod linked {
    use std::fs;
    use std::path::{Path, PathBuf};
    use std::process::Command;

    use leaktop_probe::{check_counters, linked_libtorch};
    use tch::Cuda;

    use super::{Checks, Health};
    use crate::options::variable;

    pub fn check(checks: &mut Checks, has_gpu: bool) {
        let built = linked_libtorch();
        let folder = loaded_folder().unwrap_or(built.folder.clone().into());
        let build = if built.cuda_build { "with CUDA" } else { "CPU only" };
        match folder.parent().and_then(version_at).filter(|version| *version != built.version) {
            None => checks.note(Health::Ok, "libtorch", format!("{}, {build}, in {}", built.version, folder.display())),
            Some(version) => checks.note(
                Health::Fail,
                "libtorch",
                format!(
                    "built for {} but running on {version} from {}; take that folder off LD_LIBRARY_PATH, or rebuild",
                    built.version,
                    folder.display()
                ),
            ),
        }
        match check_counters(None) {
            Ok(()) => checks.note(Health::Ok, "counters", "they count a test autograd graph exactly"),
            Err(why) => checks.note(Health::Warn, "counters", why),
        }
        if let Some(root) = variable("LIBTORCH").map(PathBuf::from) {
            let problem = match version_at(&root) {
                _ if !root.join("lib/libtorch_cpu.so").exists() => Some("holds no libtorch".to_owned()),
                Some(version) if version != built.version => Some(format!("holds libtorch {version}")),
                _ => None,
            };
            if let Some(problem) = problem {
                let cure =
                    format!("to build with tch, point it at libtorch {}, or torch's package folder", built.version);
                checks.note(Health::Warn, "LIBTORCH", format!("{} {problem}; {cure}", root.display()));
            }
        }
        let (health, text) = cuda(built.cuda_build, has_gpu);
        checks.note(health, "device", text);
        let compiler = variable("CXX").unwrap_or("c++".into());
        match Command::new(&compiler).arg("--version").output() {
            Ok(output) if output.status.success() => {
                checks.note(Health::Ok, "C++", String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or_default());
            }
            _ => checks.note(
                Health::Warn,
                "C++",
                format!(
                    "no compiler called {} runs. Building with tch and watching Python need one: install g++, or set CXX",
                    compiler.display()
                ),
            ),
        }
    }

    fn cuda(is_cuda_build: bool, has_gpu: bool) -> (Health, String) {
        let hidden = std::env::var("CUDA_VISIBLE_DEVICES").ok();
        let (health, why) = match (Cuda::device_count(), is_cuda_build, has_gpu) {
            (count @ 1.., ..) => return (Health::Ok, format!("cuda:0 is the default, of {count} that CUDA finds")),
            (_, true, _) if !tch::utils::has_cudart() => {
                (Health::Fail, "the linker dropped libtorch_cuda, which is a bug in leaktop".to_owned())
            }
            (_, _, false) => (Health::Ok, "CUDA finds no GPU".to_owned()),
            (_, false, true) => (
                Health::Warn,
                "this machine has a GPU but libtorch is a CPU-only build; rebuild with a CUDA one".to_owned(),
            ),
            (_, true, true) => match hidden {
                Some(list) => {
                    (Health::Warn, format!("CUDA_VISIBLE_DEVICES={list:?} hides this machine's GPU; unset it"))
                }
                None => (
                    Health::Warn,
                    "CUDA cannot use this machine's GPU; its driver may be too old for this libtorch".into(),
                ),
            },
        };
        (health, format!("cpu: {why}"))
    }

    /// Where the loader found libtorch, which `LD_LIBRARY_PATH` can change.
    fn loaded_folder() -> Option<PathBuf> {
        let maps = fs::read_to_string("/proc/self/maps").ok()?;
        let line = maps.lines().find(|line| line.ends_with("/libtorch_cpu.so"))?;
        Some(Path::new(&line[line.find('/')?..]).parent()?.to_owned())
    }

    /// The version of a libtorch download or of a torch package, without its `+cu130`.
    fn version_at(root: &Path) -> Option<String> {
        let text =
            fs::read_to_string(root.join("build-version")).or_else(|_| fs::read_to_string(root.join("version.py")));
        let text = text.ok()?;
        let line = text.lines().find(|line| line.starts_with("__version__")).unwrap_or(&text);
        let digits = line.trim_start_matches(|c: char| !c.is_ascii_digit());
        Some(digits.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.trim_end_matches('.').to_owned())
    }
}
