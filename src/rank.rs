//! The number that a launcher has given this process, and the files that are its own.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::options::variable;

/// Each launcher's variable for the rank, and those for the size of the job. A job of one has no ranks.
const LAUNCHERS: [(&str, &[&str]); 3] = [
    ("OMPI_COMM_WORLD_RANK", &["OMPI_COMM_WORLD_SIZE"]),
    ("PMI_RANK", &["PMI_SIZE"]),
    ("SLURM_PROCID", &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"]),
];

fn number(name: &str) -> Option<u32> {
    variable(name)?.to_str()?.parse().ok()
}

/// torchrun's. Unlike those of Slurm and MPI, a launcher between them and the ranks does not have it.
pub fn declared() -> Option<u32> {
    number("RANK")
}

/// That of torchrun, MPI, Slurm or Lightning.
pub fn from_env() -> Option<u32> {
    rank(number)
}

fn rank(number: impl Fn(&str) -> Option<u32>) -> Option<u32> {
    // sbatch makes its script task 0, whatever that goes on to start.
    let is_batch_script = number("SLURM_JOB_ID").is_some() && number("SLURM_STEP_ID").is_none();
    let of_launcher = |(name, sizes): (&str, &[&str])| {
        let is_alone = sizes.iter().find_map(|size| number(size)) == Some(1);
        number(name).filter(|&rank| rank > 0 || !(is_alone || (name.starts_with("SLURM") && is_batch_script)))
    };
    let on_first_node = || number("LOCAL_RANK").filter(|_| number("NODE_RANK").unwrap_or(0) == 0);
    number("RANK").or_else(|| LAUNCHERS.into_iter().find_map(of_launcher)).or_else(on_first_node)
}

/// What sets this process's files apart from those of the first rank, which keeps the names that the user gave.
pub fn label(rank: Option<u32>) -> Option<String> {
    match (rank, number("NODE_RANK")) {
        (Some(rank @ 1..), _) => Some(format!("rank-{rank}")),
        // Lightning tells a process of its node, but not of how many ranks come before that.
        (None, Some(node @ 1..)) => Some(format!("node-{node}-rank-{}", number("LOCAL_RANK").unwrap_or(0))),
        _ => None,
    }
}

/// The same for a viewer that is about to start the command `words`, which may be one node's launcher.
pub fn label_of_viewer(words: &[OsString]) -> Option<String> {
    let node = option(words, &["node-rank", "machine-rank"]).and_then(|value| value.parse().ok());
    let node = node.or_else(|| number("PET_NODE_RANK")).filter(|&node| node > 0);
    label(from_env()).or(node.map(|node| format!("node-{node}")))
}

/// Whether the command `words` has peers that something else starts, on this machine or on others.
pub fn is_part_of_larger_job(words: &[OsString]) -> bool {
    let nodes =
        option(words, &["nnodes", "num-machines", "num-nodes"]).or_else(|| variable("PET_NNODES")?.into_string().ok());
    let is_numbered = from_env().is_some() || number("NODE_RANK").is_some();
    nodes.is_some_and(|nodes| !["1", "1:1"].contains(&nodes.as_str()))
        || (is_numbered && number("WORLD_SIZE") != Some(1))
}

/// The value of a launcher's option. Launchers take `_` for `-`, and the value after a space or after `=`.
fn option(words: &[OsString], names: &[&str]) -> Option<String> {
    let mut pieces = words.iter().filter_map(|word| word.to_str()).flat_map(|word| word.splitn(2, '='));
    pieces
        .find(|piece| piece.strip_prefix("--").is_some_and(|name| names.contains(&name.replace('_', "-").as_str())))?;
    pieces.next().map(str::to_owned)
}

/// `report.rank-1.json` for `report.json`. A folder or a device is for all to share.
pub fn own_file(path: &Path, label: &str) -> PathBuf {
    if (path.exists() && !path.is_file()) || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return path.to_owned();
    }
    let extension = path.extension().map_or(String::new(), |extension| format!(".{}", extension.display()));
    path.with_extension(format!("{label}{extension}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launchers_options_are_read_in_each_spelling() {
        for (line, expected) in [("--node-rank 1 a.py", Some("1")), ("--node_rank=2", Some("2")), ("node-rank 1", None)]
        {
            let words = Vec::from_iter(line.split(' ').map(OsString::from));
            assert_eq!(option(&words, &["node-rank"]).as_deref(), expected, "{line}");
        }
    }

    #[test]
    fn each_launcher_is_understood_and_a_job_of_one_has_no_rank() {
        for (variables, expected) in [
            ("RANK=9 LOCAL_RANK=1 SLURM_PROCID=1", Some(9)),
            ("OMPI_COMM_WORLD_RANK=3 SLURM_PROCID=0", Some(3)),
            ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1", None),
            ("SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NTASKS=2", Some(0)),
            ("SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_STEP_NUM_TASKS=1", None),
            ("SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=2 LOCAL_RANK=1", Some(1)),
            ("LOCAL_RANK=1 NODE_RANK=1", None),
        ] {
            let pairs = || variables.split(' ').filter_map(|pair| pair.split_once('='));
            assert_eq!(rank(|name| pairs().find(|pair| pair.0 == name)?.1.parse().ok()), expected, "{variables}");
        }
    }
}
