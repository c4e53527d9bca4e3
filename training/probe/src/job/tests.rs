//! The tree on a made-up `/proc`, as kernels and sandboxes vary it.

use std::fs;
use std::sync::Arc;

use leaktop_protocol::job::Role;
use leaktop_protocol::site::Line;
use tempfile::TempDir;

use super::procfs::Procfs;
use super::tree::{TRAINING_THREAD_NAME, Tree};

const PROCESSES: [(u32, u32, &str); 5] =
    [(10, 1, "python"), (11, 10, "pt_data_worker"), (12, 10, "a) b"), (13, 12, "ffmpeg"), (20, 1, "stranger")];

/// Writes the files whose names `has` accepts.
fn proc(has: impl Fn(&str) -> bool) -> (TempDir, Tree) {
    let root = tempfile::tempdir().expect("a folder");
    for (pid, parent, name) in PROCESSES {
        let children = PROCESSES.iter().filter(|child| child.1 == pid).map(|child| format!("{} ", child.0));
        let rollup = "Rss: 900 kB\nPss: 500 kB\nPrivate_Dirty: 100 kB\nReferenced: 300 kB\nAnonymous: 800 kB\n";
        for (file, text) in [
            ("status".to_owned(), format!("Name:\t{name}\nState:\tS (sleeping)\nPPid:\t{parent}\nVmRSS:\t900 kB\n")),
            ("stat".to_owned(), format!("{pid} ({name}) S {parent} 0 0 0 0 0 3 0")),
            ("smaps_rollup".to_owned(), rollup.to_owned()),
            ("fd/0".to_owned(), String::new()),
            (format!("task/{pid}/children"), children.collect()),
            (format!("task/{pid}/comm"), format!("{}\n", if pid == 12 { TRAINING_THREAD_NAME } else { name })),
        ] {
            let path = root.path().join(pid.to_string()).join(&file);
            if has(&file) {
                fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, text)).expect("a file");
            }
        }
    }
    let tree = Tree::new(Procfs(root.path().to_owned()), 10);
    (root, tree)
}

fn shares(tree: &mut Tree) -> Vec<(u32, Role, u64)> {
    let mut shares: Vec<_> =
        tree.read(Vec::new(), true).1.iter().map(|all| (all.pid, all.role, all.bytes >> 10)).collect();
    shares.sort_by_key(|share| share.0);
    shares
}

fn whole_job(each: u64) -> [(u32, Role, u64); 4] {
    [(10, Role::Main, each), (11, Role::Worker, each), (12, Role::Child, each), (13, Role::Child, each)]
}

#[test]
fn children_count_from_their_second_sighting_and_hand_down_their_line_and_their_monitor() {
    let (_root, mut tree) = proc(|_| true);
    let lines: Arc<[Line]> = Arc::new([Line { file: "train.py".into(), line: 3 }]);
    assert_eq!(tree.read(vec![(12, Arc::clone(&lines))], true).1.len(), 2);
    assert_eq!(shares(&mut tree), whole_job(500));
    for process in tree.read(Vec::new(), true).0 {
        assert_eq!(
            (process.is_watched, process.origin),
            (process.pid >= 12, (process.pid >= 12).then(|| lines.clone()))
        );
        let faulted = 3 * rustix::param::page_size() as u64;
        assert_eq!(process.pages.map(|pages| (pages.touched, pages.faulted)), Some((200 << 10, faulted)));
    }
    assert_eq!(tree.unseen.notes(), []);
}

#[test]
fn without_lists_of_children_or_rollups_the_job_is_still_found_and_the_rest_is_said() {
    let (_root, mut tree) = proc(|file| !file.ends_with("children") && file != "smaps_rollup");
    shares(&mut tree);
    assert_eq!(shares(&mut tree), whole_job(900));
    assert!(matches!(&tree.unseen.notes()[..], [note] if note.text.contains("no smaps_rollup")));
}

#[test]
fn a_proc_that_says_nothing_is_a_note() {
    let (_root, mut tree) = proc(|_| false);
    assert_eq!(shares(&mut tree), []);
    assert!(matches!(&tree.unseen.notes()[..], [note] if note.text.contains("/proc cannot be followed")));
}
