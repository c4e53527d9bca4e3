//! Tells the user's files from those of libraries and of torch.

use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    User,
    Library,
    /// Python's standard library, torch, generated code and leaktop itself.
    Machinery,
}

#[derive(Clone)]
pub struct Owners {
    /// The folders and files of machinery.
    machinery: Vec<PathBuf>,
}

impl Owners {
    pub fn new(machinery: Vec<PathBuf>) -> Self {
        Self { machinery }
    }

    pub fn of(&self, file: &str) -> Owner {
        let is_installed = |path: &Path| path.iter().any(|part| part == "site-packages" || part == "dist-packages");
        let path = Path::new(file);
        // The standard library's folder may have site-packages inside it.
        let is_within = |folder: &PathBuf| path.strip_prefix(folder).is_ok_and(|rest| !is_installed(rest));
        let is_typed = ["<stdin>", "<string>", "<ipython-", "<python-input-"].iter().any(|name| file.starts_with(name));
        // Older torches write the second into a temporary folder.
        let is_torchs = ["/torchinductor_", "/_remote_module_non_scriptable.py"].iter().any(|name| file.contains(name));
        let is_generated = (file.starts_with('<') && !is_typed) || is_torchs;
        if is_generated || self.machinery.iter().any(is_within) {
            Owner::Machinery
        } else if is_installed(path) {
            Owner::Library
        } else {
            Owner::User
        }
    }

    pub fn is_users(&self, file: &str) -> bool {
        // An inventory asks this of thousands of modules, and nearly all are installed.
        !file.contains("/site-packages/") && self.of(file) == Owner::User
    }
}
