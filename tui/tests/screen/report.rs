//! The HTML report of the boards that the screen shows, since the two must say the same.

use leaktop_protocol::command::FixKind;
use leaktop_view::board::Board;
use leaktop_view::report::html::page;

use crate::script;

#[track_caller]
pub fn assert_has(page: &str, texts: &[&str]) {
    for text in texts {
        assert!(page.contains(text), "no {text:?} in\n{page}");
    }
}

#[test]
fn a_run_has_its_finding_its_source_its_toggle_and_its_fix() {
    let mut board = script::leaking();
    script::cure(&mut board.runs[0], FixKind::Detach, 300);
    let page = page(&board);
    assert_has(&page, &["LEAK, stopped by a fix", "outputs.push(model.forward(&amp;x));", "detach at step 180"]);
    assert_has(&page, &["reclaimed 360 MiB", "tensors 1.2 GiB + cache 30 MiB + other 400 MiB"]);
    for reference in ["src=", "href=", "url(", "@import", "<script"] {
        assert!(!page.contains(reference), "{reference}");
    }
}

#[test]
fn lanes_and_ranks_share_their_charts() {
    assert_has(&page(&script::lanes()), &["BEST FIX: no_grad", "Commit no_grad", "<g class=\"run2\">"]);
    assert_has(&page(&script::ranks()), &["rank 2 alone: LEAK", "<details open><summary><b>rank 2"]);
}

#[test]
fn a_report_of_nothing_says_so() {
    assert_has(&page(&Board::default()), &["No training process was seen"]);
    assert_has(&page(&script::board(&[""])), &["TOO EARLY", "0 steps"]);
}

#[test]
fn the_page_does_not_grow_with_the_run() {
    let length = |steps| {
        let mut board = script::board(&[""]);
        script::leak(&mut board.runs[0], steps);
        page(&board).len()
    };
    assert!(length(50_000) < length(1_000) * 11 / 10);
}
