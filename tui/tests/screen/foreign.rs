//! Whatever a program or a recording holds, it neither steers the terminal nor breaks the screen.

use leaktop_protocol::command::FixKind;
use leaktop_protocol::event::{Ending, Event, Sample, SiteCounts};
use leaktop_protocol::finding::{Edit, Excerpt, Note};
use leaktop_protocol::site::{Place, Site};
use leaktop_tui::{Mode, Stream};
use leaktop_view::report::html;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::driver::Driver;
use crate::script;

const HOSTILE: &str = "\x1b]0;\x07\u{9b}2J\r\u{202e}<script>\"界";

/// A comparison with that text wherever a program can put any.
fn hostile() -> Driver {
    let mut screen = Driver::new(Mode::Compare, script::lanes());
    let text = || HOSTILE.to_owned();
    screen.board.title = text();
    screen.board.warnings.push(text());
    screen.output.push(Stream::Stdout, HOSTILE.as_bytes());
    if let Some(comparison) = &mut screen.board.comparison {
        (comparison.best, comparison.recommendation, comparison.lanes[0].result) = (Some(text()), text(), text());
    }
    let run = screen.run();
    run.name = text();
    run.apply(Event::Site(Site { id: 3, scopes: vec![text()], ..Site::default() }));
    let mut sample = Sample { scalars: [(text(), Some(1.0))].into(), ..script::sample(201, 201) };
    sample.devices[0].name = text();
    run.apply(Event::Sample(sample));
    script::refuse(run, FixKind::Detach, vec![Place::parse(HOSTILE)]);
    script::diagnose(run, |diagnosis| {
        let finding = &mut diagnosis.findings[0];
        (finding.holder, finding.explanation, finding.change, finding.evidence) =
            (Some(text()), text(), text(), vec![text()]);
        finding.source = vec![Excerpt { file: text(), line: 1, text: text() }];
        finding.edit = Some(Edit { file: text(), line: 1, before: text(), after: text() });
        diagnosis.notes.push(Note { text: text(), ..Note::default() });
    });
    let mut peak = crate::peak::peak();
    (peak.device, peak.op, peak.sites[0].text, peak.tensors[0].shape) =
        (text(), Some(text()), Some(text()), Some(text()));
    (peak.modules[2].name, peak.sites[0].place) = (text(), Place::parse(HOSTILE));
    run.apply(Event::Peak(Box::new(peak)));
    script::end(run, Ending::Failed, Some(HOSTILE));
    screen
}

fn steers(text: &str) -> bool {
    text.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}')
}

#[test]
fn foreign_text_is_shown_and_not_obeyed_on_every_page() {
    let mut screen = hostile();
    for _ in 0..6 {
        let frame = screen.frame(200, 60);
        assert!(!frame.buffer().content.iter().any(|cell| steers(cell.symbol())), "{frame}");
        assert!(frame.to_string().contains("\\u{1b}]0;"), "{frame}");
        screen.keys("\t");
    }
}

#[test]
fn foreign_text_is_escaped_in_the_html_report() {
    let page = html::page(&hostile().board);
    assert!(!steers(&page) && !page.contains("<script") && !page.contains("\"界"));
    assert!(page.matches("&lt;script&gt;&quot;界").count() > 15);
}

fn any_size() -> impl Strategy<Value = u64> {
    prop_oneof![(any::<u64>(), 0..64u32).prop_map(|(bits, shift)| bits >> shift), Just(0), Just(u64::MAX)]
}

fn any_sample() -> impl Strategy<Value = Sample> {
    (any_size(), any_size(), any::<f64>(), 0..5u32).prop_map(|(step, size, number, site)| {
        let mut sample = Sample { step, ms: number, tensors: size, bytes: size, nodes: size, ..script::sample(1, 1) };
        sample.scalars.insert("loss".into(), Some(number));
        sample.devices[0].peak = Some(size);
        sample.sites = vec![SiteCounts { site, tensors: size, bytes: size, nodes: size }];
        sample
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 96, ..ProptestConfig::default() })]

    #[test]
    fn no_figures_and_no_keys_break_the_screen_or_the_report(
        moves in prop::collection::vec((any_sample(), 0..2usize, "[\thjklgGm,.+ndsxP! \\[\\]-]{0,4}"), 1..12),
        (width, height) in (0..140u16, 0..45u16),
    ) {
        let mut screen = Driver::new(Mode::Attached, script::board(&["rank 0", "rank 1"]));
        for (sample, rank, keys) in moves {
            screen.board.runs[rank].apply(Event::Sample(sample));
            screen.keys(&keys);
            screen.frame(width, height);
        }
        let page = html::page(&screen.board);
        prop_assert!(page.ends_with("</html>") && !page.contains("NaN "));
    }
}
