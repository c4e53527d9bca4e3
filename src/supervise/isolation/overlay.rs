//! The view as a mount namespace, in which every writable file system is the lower layer of an overlay.
//!
//! A new root is built beside the real one, and the process then moves into it. Overlayfs does not look into the mounts
//! inside its lower layer, so each gets an overlay of its own. In a user namespace it also refuses a lower layer that has
//! such mounts, so a folder like `/` is rebuilt from its entries.

use std::ffi::CString;
use std::fs::{self, File, Metadata, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::{env, io};

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{Access, Mode, OFlags, StatVfsMountFlags, XattrFlags, access, setxattr, statvfs};
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind, mount_bind_recursive, mount_change,
    mount_remount, unmount,
};
use rustix::process::{chroot, getegid, geteuid, pivot_root};

use super::copies::{Budget, copy_file, copy_tree};
use super::helper::Request;
use super::mounts::Mounts;
use super::{explain, link_working_folder, survey, under};

/// The kernel's interfaces are not the user's files, and a program needs the real ones, for its GPUs above all.
const KERNEL_FOLDERS: [&str; 2] = ["/proc", "/sys"];
const DEVICE_FILE_SYSTEMS: [&str; 4] = ["devtmpfs", "devpts", "mqueue", "hugetlbfs"];
/// The bytes of the files that must be copied beforehand to be writable. Beyond this they are read-only.
const MOST_NEEDED_BYTES: u64 = 4 << 30;
/// How much of the working folder is copied so that its folders can be renamed.
const MOST_RENAMEABLE_BYTES: u64 = 256 << 20;
const MOST_RENAMEABLE_ENTRIES: usize = 20_000;

/// Moves this process into the view.
pub fn enter(request: &Request, working_folder: &Path) -> io::Result<()> {
    let named = survey::named_paths(&request.words, working_folder);
    let mounts = Mounts::read().map_err(explain("/proc/self/mounts"))?;
    let sockets = listening_sockets();
    let mut blocked = Vec::new();
    if unshare(CloneFlags::CLONE_NEWNS).is_err() {
        if !request.is_trial() {
            blocked = survey::blocked_paths(&named, &mounts);
        }
        enter_user_namespace().map_err(explain("user namespaces are refused"))?;
    }
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount_change("/", private).map_err(explain("mounting is refused"))?;
    // The layers are named by relative paths, since overlayfs takes commas and colons in a path for separators.
    env::set_current_dir(&request.folder)?;
    let is_privileged = set_attribute(".".as_ref(), "trusted.leaktop").is_ok();
    if !is_privileged {
        set_attribute(".".as_ref(), "user.leaktop").map_err(explain("overlayfs needs extended attributes"))?;
    }
    let (root, budget) = (request.folder.join("root"), Budget::new(MOST_NEEDED_BYTES, 0, &request.folder));
    let mut builder = Builder { request, working_folder, mounts, blocked, is_privileged, root, budget, folders: 0 };
    builder.build(&sockets)?;
    move_into(&builder.root).map_err(explain("changing the root is refused"))?;
    env::set_current_dir(working_folder).map_err(explain(working_folder.display()))
}

/// The user keeps their own ids in it, and loses its privileges on starting the program.
fn enter_user_namespace() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

fn move_into(root: &Path) -> io::Result<()> {
    env::set_current_dir(root)?;
    // The kernel cannot pivot away from its initial RAM disk, on which some clusters' nodes run.
    Ok(if pivot_root(".", ".").is_ok() { unmount(".", UnmountFlags::DETACH) } else { chroot(".") }?)
}

/// Nothing can connect to a socket through an overlay, and programs need those of name services, agents and drivers.
fn listening_sockets() -> Vec<PathBuf> {
    let paths = procfs::net::unix().unwrap_or_default().into_iter().filter_map(|socket| socket.path);
    let mut paths: Vec<_> = paths.filter(|path| path.is_absolute()).collect();
    paths.sort();
    paths.dedup();
    let is_socket = |path: &PathBuf| fs::metadata(path).is_ok_and(|found| found.file_type().is_socket());
    paths.into_iter().filter_map(|path| path.canonicalize().ok()).filter(is_socket).collect()
}

fn set_attribute(path: &Path, name: &str) -> io::Result<()> {
    Ok(setxattr(path, name, b"y", XattrFlags::empty())?)
}

fn is_read_only(path: &Path) -> bool {
    statvfs(path).is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::RDONLY))
}

fn mount_memory(target: &Path) -> io::Result<()> {
    Ok(mount("tmpfs", target, "tmpfs", MountFlags::empty(), c"mode=700")?)
}

fn bind_read_only(path: &Path, target: &Path) -> io::Result<()> {
    mount_bind_recursive(path, target)?;
    // A user namespace may not drop these flags.
    let kept = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    let flags = MountFlags::from_bits_truncate(statvfs(target)?.f_flag.bits() as u32) & kept;
    Ok(mount_remount(target, flags | MountFlags::BIND | MountFlags::RDONLY, "")?)
}

/// Makes a folder that allows the user what the `real` one does, even where it cannot have the same owner.
fn make_folder_like(real: &Path, folder: &Path) -> io::Result<()> {
    let found = fs::metadata(real)?;
    fs::create_dir(folder)?;
    let mut mode = found.mode();
    if chown(folder, Some(found.uid()), Some(found.gid())).is_err() {
        let rights = [(Access::READ_OK, 0o400), (Access::WRITE_OK, 0o200), (Access::EXEC_OK, 0o100)];
        let allowed = rights.into_iter().filter(|&(right, _)| access(real, right).is_ok());
        mode = allowed.fold(mode & !0o700, |mode, (_, bit)| mode | bit);
    }
    fs::set_permissions(folder, Permissions::from_mode(mode))
}

struct Builder<'a> {
    request: &'a Request,
    working_folder: &'a Path,
    mounts: Mounts,
    /// See [`survey::blocked_paths`].
    blocked: Vec<PathBuf>,
    /// Whether overlayfs may keep its own records in `trusted` attributes, with which it can rename any folder.
    is_privileged: bool,
    root: PathBuf,
    budget: Budget,
    /// How many folders have been made for layers.
    folders: usize,
}

impl Builder<'_> {
    fn build(&mut self, sockets: &[PathBuf]) -> io::Result<()> {
        // If no overlay can be mounted here, all that follows would only give a view that is read-only.
        ["empty", "trial", "root"].into_iter().try_for_each(fs::create_dir)?;
        self.try_overlay(&self.request.folder.join("empty")).map_err(explain("overlayfs is refused"))?;
        self.cover("/".as_ref())?;
        let copy = under(&self.root, self.working_folder);
        if is_read_only(&copy) && !is_read_only(self.working_folder) {
            return Err(io::Error::other("overlayfs refuses the file system of the working folder"));
        }
        for socket in sockets {
            let _ = mount_bind(socket, under(&self.root, socket));
        }
        for folder in self.request.shared.iter().filter_map(|folder| folder.canonicalize().ok()) {
            mount_bind(&folder, under(&self.root, &folder)).map_err(explain(folder.display()))?;
        }
        // The scratch folder has what the other views have written.
        let scratch = under(&self.root, self.request.scratch());
        if scratch.exists() { mount_memory(&scratch) } else { Ok(()) }
    }

    fn new_folder(&mut self) -> io::Result<PathBuf> {
        self.folders += 1;
        let folder = PathBuf::from(self.folders.to_string());
        fs::create_dir(&folder).map(|()| folder)
    }

    /// Mounts the view of `path` on its place in the new root, which exists.
    fn cover(&mut self, path: &Path) -> io::Result<()> {
        let target = under(&self.root, path);
        // What cannot be looked at cannot be written to either.
        let Some(found) = fs::symlink_metadata(path).ok().filter(|found| !found.is_symlink()) else { return Ok(()) };
        let inner: Vec<_> = self.mounts.inside(path).into_iter().map(Path::to_owned).collect();
        let kind = self.mounts.kind_at(path);
        let is_for_devices = path == Path::new("/dev") || kind.is_some_and(|kind| DEVICE_FILE_SYSTEMS.contains(&kind));
        let covered = if KERNEL_FOLDERS.iter().any(|folder| path == Path::new(folder)) {
            return mount_bind_recursive(path, &target).map_err(explain(path.display()));
        } else if kind == Some("autofs") {
            return self.rebuild(path, &inner);
        } else if is_for_devices || is_read_only(path) || !(found.is_dir() || found.is_file()) {
            mount_bind_recursive(path, &target).map_err(io::Error::from)
        } else if found.is_file() {
            self.cover_file(path, &found, &target)
        } else if (inner.is_empty() || self.try_overlay(path).is_ok()) && self.overlay(path, &target, true).is_ok() {
            Ok(())
        } else if inner.is_empty() || fs::read_dir(path).is_err() {
            bind_read_only(path, &target)
        } else {
            let entries: Vec<_> = fs::read_dir(path)?.flatten().map(|entry| entry.path()).collect();
            return self.rebuild(path, &entries);
        };
        covered.map_err(explain(path.display()))?;
        inner.iter().try_for_each(|point| self.cover(point))
    }

    /// Whether a file that no overlay covers is to be copied. If so, it is paid for.
    fn should_copy(&mut self, path: &Path, found: &Metadata) -> bool {
        // A container's GPU libraries are mounted one by one among hundreds of others, which root could write to.
        let is_system = path.starts_with("/usr") && !path.starts_with(self.working_folder);
        !is_system && access(path, Access::READ_OK | Access::WRITE_OK).is_ok() && self.budget.take(found.len())
    }

    fn cover_file(&mut self, path: &Path, found: &Metadata, target: &Path) -> io::Result<()> {
        if !self.request.is_trial() && self.should_copy(path, found) {
            let copy = self.new_folder()?.join("file");
            return copy_file(path, &copy, found).and_then(|()| Ok(mount_bind(&copy, target)?));
        }
        bind_read_only(path, target)
    }

    /// Puts a new folder in the place of `folder`, and the view of each of `entries` in it.
    fn rebuild(&mut self, folder: &Path, entries: &[PathBuf]) -> io::Result<()> {
        let stand_in = self.new_folder()?.join("folder");
        make_folder_like(folder, &stand_in).map_err(explain(folder.display()))?;
        mount_bind(&stand_in, under(&self.root, folder)).map_err(explain(folder.display()))?;
        // Each folder in here becomes a mount point, which cannot be renamed, unless it is copied.
        if folder == self.working_folder && !self.request.is_trial() {
            link_working_folder(&self.request.folder, &stand_in)?;
            self.copy_small_folders(&under(&self.root, folder));
        }
        let entries = entries.iter().filter(|path| !under(&self.root, path).is_dir());
        // The working folder has the first claim on the budget.
        let (first, rest): (Vec<_>, Vec<_>) = entries.partition(|path| self.working_folder.starts_with(path));
        for path in first.into_iter().chain(rest).filter(|path| *path != self.request.scratch()) {
            let added = self.add(path).map_err(explain(path.display()));
            // Other programs come and go in folders like `/tmp`.
            if added.is_err() && fs::symlink_metadata(path).is_ok() {
                return added;
            }
        }
        Ok(())
    }

    /// Adds an entry to a folder that is being rebuilt.
    fn add(&mut self, path: &Path) -> io::Result<()> {
        let (found, target) = (fs::symlink_metadata(path)?, under(&self.root, path));
        if found.is_symlink() {
            symlink(fs::read_link(path)?, target)
        } else if found.is_dir() {
            fs::create_dir_all(target).and_then(|()| self.cover(path))
        } else if !found.is_file() {
            File::create(&target).and_then(|_| self.cover(path))
        } else if !self.request.is_trial() && self.should_copy(path, &found) {
            copy_file(path, &target, &found)
        } else {
            File::create(&target).and_then(|_| bind_read_only(path, &target))
        }
    }

    /// Finds out whether `lower` can be a lower layer, before anything is copied for it.
    fn try_overlay(&mut self, lower: &Path) -> io::Result<()> {
        self.overlay(lower, "trial".as_ref(), false)?;
        Ok(unmount("trial", UnmountFlags::DETACH)?)
    }

    fn overlay(&mut self, lower: &Path, target: &Path, is_for_use: bool) -> io::Result<()> {
        let layers = self.new_folder()?;
        // Shared memory must stay in memory: data loaders pass their batches through it, and NCCL pins it.
        if lower.starts_with("/dev") {
            mount_memory(&layers)?;
        }
        let (upper, work) = (layers.join("upper"), layers.join("work"));
        make_folder_like(lower, &upper).and_then(|()| fs::create_dir(&work))?;
        if is_for_use && !self.is_privileged && !self.request.is_trial() {
            self.fill(lower, &upper);
        }
        // Inner mounts are covered later, so the last link is the right one.
        if let Some(within) = self.working_folder.strip_prefix(lower).ok().filter(|_| is_for_use) {
            link_working_folder(&self.request.folder, &upper.join(within))?;
        }
        let handle = rustix::fs::open(lower, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let records = if self.is_privileged { "redirect_dir=on" } else { "userxattr" };
        // With `volatile`, no time goes into syncing files that are about to be thrown away.
        let options = format!(
            "lowerdir=/proc/self/fd/{},upperdir={},workdir={},{records},index=off,volatile",
            handle.as_raw_fd(),
            upper.display(),
            work.display()
        );
        // The scratch folder's cleaner knows the view's processes by this name among their mounts.
        let name = self.request.scratch().file_name().unwrap_or_default();
        Ok(mount(name, target, "overlay", MountFlags::empty(), CString::new(options)?.as_c_str())?)
    }

    /// Puts into an upper layer what an unprivileged overlay could not copy up or rename by itself.
    ///
    /// A failure here loses nothing: the program still reads the real file, and is refused if it writes to it.
    fn fill(&mut self, lower: &Path, upper: &Path) {
        let in_upper = |path: &Path| Some(upper.join(path.strip_prefix(lower).ok()?));
        let make_folders = |path: &Path| {
            let missing = path.ancestors().map_while(|real| Some((real, in_upper(real).filter(|it| !it.exists())?)));
            Vec::from_iter(missing).iter().rev().try_for_each(|(real, folder)| make_folder_like(real, folder))
        };
        let inner: Vec<_> = self.mounts.inside(lower).into_iter().map(Path::to_owned).collect();
        let is_here = |path: &Path| inner.iter().all(|point| !path.starts_with(point));
        if let Some(copy) = in_upper(self.working_folder)
            && is_here(self.working_folder)
            && make_folders(self.working_folder).is_ok()
        {
            self.copy_small_folders(&copy);
        }
        for path in self.blocked.clone() {
            let Some(copy) = in_upper(&path).filter(|copy| is_here(&path) && !copy.exists()) else { continue };
            let Ok(found) = fs::metadata(&path) else { continue };
            if found.is_dir() {
                let _ = make_folders(&path);
            } else if found.is_file()
                && path.parent().is_some_and(|folder| make_folders(folder).is_ok())
                && self.should_copy(&path, &found)
                && copy_file(&path, &copy, &found).is_err()
            {
                let _ = fs::remove_file(copy);
            }
        }
    }

    /// Programs rotate their checkpoints by renaming folders. An unprivileged overlay allows that only for a folder that
    /// is wholly in the upper layer and is marked as hiding the one below it.
    fn copy_small_folders(&self, copy: &Path) {
        let budget = &mut Budget::new(MOST_RENAMEABLE_BYTES, MOST_RENAMEABLE_ENTRIES, copy);
        let device = fs::metadata(self.working_folder).map_or(0, |found| found.dev());
        let entries = fs::read_dir(self.working_folder).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        for entry in folders.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
            let (from, to, scratch) = (entry.path(), copy.join(entry.file_name()), self.request.scratch());
            // No one folder may take all that the others could have had.
            let share = || Budget { bytes: budget.bytes, entries: budget.entries / 2 };
            let (mut measured, mut spent) = (share(), share());
            let fits = !scratch.starts_with(&from) && measured.has_room_for(&from, device);
            budget.entries -= spent.entries - measured.entries;
            if fits {
                let is_copied = copy_tree(&from, &to, scratch, &mut spent).unwrap_or(false);
                budget.bytes = spent.bytes;
                // An incomplete copy has links in it, which here would lead to themselves.
                if !is_copied || set_attribute(&to, "user.overlay.opaque").is_err() {
                    let _ = fs::remove_dir_all(&to);
                }
            }
        }
    }
}
