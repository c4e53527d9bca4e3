//! What is mounted where.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// The type of file system at each mount point. The `procfs` crate would leave the escapes in paths.
pub struct Mounts(BTreeMap<PathBuf, String>);

impl Mounts {
    pub fn read() -> io::Result<Self> {
        fs::read("/proc/self/mounts").map(|table| Self::parse(&table))
    }

    fn parse(table: &[u8]) -> Self {
        let entry = |line: &[u8]| {
            let mut fields = line.split(|&byte| byte == b' ').skip(1);
            Some((unescape(fields.next()?), String::from_utf8_lossy(fields.next()?).into_owned()))
        };
        // Of several mounts at one point, the last is on top.
        Self(table.split(|&byte| byte == b'\n').filter_map(entry).collect())
    }

    /// The type of the file system that is mounted exactly here.
    pub fn kind_at(&self, path: &Path) -> Option<&str> {
        self.0.get(path).map(String::as_str)
    }

    /// The mount points inside `folder` that have no other between themselves and it.
    pub fn inside(&self, folder: &Path) -> Vec<&Path> {
        let mut points: Vec<&Path> = Vec::new();
        for point in self.0.keys().filter(|point| point.starts_with(folder) && *point != folder) {
            if points.last().is_none_or(|outer| !point.starts_with(outer)) {
                points.push(point);
            }
        }
        points
    }
}

/// The kernel writes a space as `\040`, and so on.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at(piece.len().min(3));
        bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_outermost_mounts_inside_a_folder_are_listed_by_their_real_names() {
        let table = b"a / ext4 rw\nb /data/my\\040disk nfs rw\nc /data autofs rw\nd /data-2 xfs rw\ne /data xfs rw\n";
        let mounts = Mounts::parse(table);
        assert_eq!(mounts.inside("/".as_ref()), ["/data", "/data-2"].map(Path::new));
        assert_eq!(mounts.inside("/data".as_ref()), [Path::new("/data/my disk")]);
        assert_eq!(mounts.kind_at("/data".as_ref()), Some("xfs"));
    }
}
