//! The view for a system that refuses namespaces, as Docker does by default: a copy of the working folder, and
//! Landlock to refuse every write elsewhere.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use landlock::{ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};
use rustix::fs::{Access, access};
use rustix::process::geteuid;

use super::copies::{Budget, copy_tree};
use super::helper::Request;
use super::{explain, link_working_folder, under};

const MOST_BYTES: u64 = 4 << 30;
const MOST_ENTRIES: usize = 20_000;
/// Data loaders cannot work without writing here, and Landlock cannot allow new files and protect old ones.
const SHARED_MEMORY: &str = "/dev/shm";
/// How the names start that the C library, PyTorch, Python, NCCL, CUDA and OpenMP give to their shared memory.
const SEGMENTS: [&str; 7] = ["sem.", "torch_", "psm_", "pym-", "nccl-", "cuda", "__KMP_"];

type Variables = Vec<(&'static str, PathBuf)>;

/// What comes before the working folder's real path in the path of its copy.
pub fn path_prefix(view_folder: &Path) -> PathBuf {
    view_folder.join("files")
}

/// Moves this process into the view. Gives the program's words and variables as they must be there.
pub fn enter(request: &Request, working_folder: &Path) -> io::Result<(Vec<OsString>, Variables)> {
    let (prefix, temporary) = (path_prefix(&request.folder), request.folder.join("tmp"));
    let copy = under(&prefix, working_folder);
    check_shared_memory(request, working_folder)?;
    restrict(request).map_err(|_| io::Error::other("Landlock is off, or older than that of Linux 6.2"))?;
    if request.is_trial() {
        return Ok(Default::default());
    }
    link_surroundings(&prefix, working_folder)?;
    let budget = &mut Budget::new(MOST_BYTES, MOST_ENTRIES, &request.folder);
    copy_tree(working_folder, &copy, request.scratch(), budget)?;
    link_working_folder(&request.folder, &copy)?;
    fs::create_dir(&temporary).and_then(|()| env::set_current_dir(&copy))?;
    let words = request.words.iter().map(|word| moved(word, working_folder, &prefix)).collect();
    // Triton stops the program if it cannot write its cache.
    Ok((words, vec![("PWD", copy), ("TRITON_CACHE_DIR", temporary.join("triton")), ("TMPDIR", temporary)]))
}

fn restrict(request: &Request) -> Result<(), landlock::RulesetError> {
    // The third version is the first that can refuse to truncate a file.
    let writing = AccessFs::from_write(ABI::V3);
    let open = request.shared.iter().map(PathBuf::as_path).chain([&request.folder, Path::new(SHARED_MEMORY)]);
    let rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(writing)?.create()?;
    let rules = rules.add_rules(path_beneath_rules(open, writing))?;
    let rules = rules.add_rules(path_beneath_rules(["/dev", "/proc"], AccessFs::WriteFile | AccessFs::Truncate))?;
    rules.restrict_self().map(drop)
}

/// Refuses if the user keeps files in the one place that this method cannot protect.
fn check_shared_memory(request: &Request, working_folder: &Path) -> io::Result<()> {
    let is_at_risk = |entry: &fs::DirEntry| {
        let is_segment = SEGMENTS.iter().any(|start| entry.file_name().as_bytes().starts_with(start.as_bytes()));
        let is_users = entry.metadata().is_ok_and(|found| found.uid() == geteuid().as_raw());
        !is_segment && (is_users || access(entry.path(), Access::WRITE_OK).is_ok())
    };
    let at_risk = match () {
        () if request.folder.starts_with(SHARED_MEMORY) => Some(request.folder.clone()),
        () if working_folder.starts_with(SHARED_MEMORY) || working_folder == Path::new("/") => {
            Some(working_folder.to_owned())
        }
        // Once the first program has started, the folder has that program's segments too.
        () if !request.is_trial() => None,
        () => fs::read_dir(SHARED_MEMORY).into_iter().flatten().flatten().find(is_at_risk).map(|entry| entry.path()),
    };
    at_risk.map_or(Ok(()), |path| Err(io::Error::other(format!("Landlock cannot protect {}", path.display()))))
}

/// Makes the folders above the copy, with links to all else in the real ones, so that `../data` still leads there.
fn link_surroundings(prefix: &Path, working_folder: &Path) -> io::Result<()> {
    for folder in working_folder.ancestors().skip(1) {
        fs::create_dir_all(under(prefix, folder)).map_err(explain(prefix.display()))?;
        let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(MOST_ENTRIES);
        for path in entries.map(|entry| entry.path()).filter(|path| !working_folder.starts_with(path)) {
            symlink(&path, under(prefix, &path)).map_err(explain(prefix.display()))?;
        }
    }
    Ok(())
}

/// Points an absolute path into the working folder at the copy, also in `--option=PATH`.
fn moved(word: &OsStr, working_folder: &Path, prefix: &Path) -> OsString {
    let bytes = word.as_bytes();
    let after_name = bytes.iter().position(|&byte| byte == b'=').filter(|_| !bytes.starts_with(b"/"));
    let (name, value) = bytes.split_at(after_name.map_or(0, |index| index + 1));
    match Path::new(OsStr::from_bytes(value)).starts_with(working_folder) {
        true => OsStr::from_bytes(&[name, prefix.as_os_str().as_bytes(), value].concat()).to_owned(),
        false => word.to_owned(),
    }
}
