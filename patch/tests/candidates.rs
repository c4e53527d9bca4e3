//! The edits that need no values from a run. Those that do are tested on real programs, in `tests/python/test_fix.py`.

use leaktop_patch::{Candidate, Leak, Sources, Values, candidates, deletions};
use leaktop_protocol::finding::Kind;
use leaktop_protocol::site::Line;

/// The file, and its lines that have a `!` in front, which is taken out.
fn marked(name: &str, source: &[u8]) -> (Sources, Vec<Line>) {
    let file = format!("/job/{name}");
    let all: Vec<_> =
        source.split_inclusive(|byte| *byte == if source.contains(&b'\n') { b'\n' } else { b'\r' }).collect();
    let lines =
        (1..).zip(&all).filter(|(_, text)| text.starts_with(b"!")).map(|(line, _)| Line { file: file.clone(), line });
    let mut sources = Sources::default();
    sources.add(file.clone(), all.iter().flat_map(|text| text.strip_prefix(b"!").unwrap_or(text)).copied().collect());
    (sources, lines.collect())
}

fn results(sources: &Sources, all: &[Candidate]) -> Vec<Vec<u8>> {
    all.iter().flat_map(|candidate| Vec::from_iter(sources.with(candidate).changed().map(|(.., now)| now))).collect()
}

fn edited(name: &str, source: &[u8], kind: Kind, holder: &str) -> Vec<Vec<u8>> {
    let (sources, lines) = marked(name, source);
    let leak = Leak { kind, holder: Some(holder.to_owned()), lines, is_run_to_the_end: true, ..Leak::default() };
    results(&sources, &candidates(&sources, &leak, &Values::default()))
}

#[track_caller]
fn offers(name: &str, source: &str, kind: Kind, holder: &str, expected: &str) {
    let all: Vec<_> = edited(name, source.as_bytes(), kind, holder).into_iter().flat_map(String::from_utf8).collect();
    assert!(all.iter().any(|it| it == expected), "{}", all.join("\n-----\n"));
}

#[test]
fn every_byte_but_the_edit_stays_in_any_encoding_and_line_ending() {
    let starts: [&[u8]; 4] =
        [b"", b"\xef\xbb\xbf", b"# coding: latin-1 \xe9\xff", "# coding: utf-8 \u{4e2d}".as_bytes()];
    for (start, ending) in starts.into_iter().flat_map(|start| ["\n", "\r\n", "\r"].map(|ending| (start, ending))) {
        let file = |text: &str| [start, text.replace('\n', ending).as_bytes()].concat();
        let all = edited(
            "a.py",
            &file("\nimport torch\nfor x in xs:\n!\tsummé += net(x)  # é\n\tpass"),
            Kind::GraphChain,
            "summé",
        );
        assert_eq!(all[0], file("\nimport torch\nfor x in xs:\n\tsummé += net(x).detach()  # é\n\tpass"));
        assert_eq!(
            all[1],
            file("\nimport torch\nfor x in xs:\n\twith torch.no_grad():\n\t\tsummé += net(x)  # é\n\tpass")
        );
    }
}

#[test]
fn no_grad_brings_its_import_and_spares_stores_and_coroutines() {
    let source = "\"\"\"Doc.\"\"\"\nfrom torch import nn\ndef f(x):\n!  y = net(\n    x)\n";
    let expected = "\"\"\"Doc.\"\"\"\nimport torch\nfrom torch import nn\ndef f(x):\n  with torch.no_grad():\n    y = net(\n      x)\n";
    offers("a.py", source, Kind::GraphRetained, "kept", expected);
    for source in ["!kept.append(y)\n", "async def f():\n!    y = net(await x)\n", "!a = 1; y = net(x)\n"] {
        let all = edited("a.py", source.as_bytes(), Kind::GraphRetained, "kept");
        assert!(all.iter().all(|it| !String::from_utf8_lossy(it).contains("no_grad")), "{source}");
    }
}

#[test]
fn a_number_is_not_offered_where_the_source_needs_a_tensor() {
    let has_item = |reading: &str| {
        let all =
            edited("a.py", format!("!kept.append(y.detach())\n{reading}\n").as_bytes(), Kind::TensorRetained, "kept");
        all.iter().any(|it| it.starts_with(b"kept.append(y.item())"))
    };
    assert_eq!(["print(sum(kept))", "if plot: show(torch.stack(kept))"].map(has_item), [true, false]);
}

#[test]
fn cycles_lose_their_cause() {
    for (call, without) in
        [("w, create_graph=True", "w"), ("create_graph=True, inputs=p", "inputs=p"), ("create_graph=True", "")]
    {
        offers(
            "a.py",
            &format!("loss.backward({call})\n"),
            Kind::GraphCycle,
            "",
            &format!("loss.backward({without})\n"),
        );
    }
    let class = |forward, backward| {
        format!(
            "class F(Function):\n  def forward(ctx, x):\n    y = f(x)\n{forward}\n    return y\n  def backward(ctx, g):\n    return {backward}\n"
        )
    };
    let (before, saved) = (class("    ctx.x = x\n    ctx.y = y", "g * ctx.y"), "    ctx.save_for_backward(x, y)");
    offers("a.py", &before, Kind::GraphCycle, "", &class(saved, "g * ctx.saved_tensors[1]"));
}

#[test]
fn what_is_registered_is_taken_back_or_bounded() {
    let hook = "for x in xs:\n!    net.register_forward_hook(see)\n    net(x)\n";
    let removed = "for x in xs:\n    handle = net.register_forward_hook(see)\n    net(x)\n    handle.remove()\n";
    for expected in [removed, "net.register_forward_hook(see)\nfor x in xs:\n    net(x)\n"] {
        offers("a.py", hook, Kind::HostGrowth, "net._forward_hooks", expected);
    }
    let helper = "def watch():\n!    handle = net.register_forward_hook(see)\n    return handle\nfor x in xs:\n    h = watch()\n    net(x)\n";
    let first = edited("a.py", helper.as_bytes(), Kind::HostGrowth, "net._forward_hooks").remove(0);
    assert_eq!(String::from_utf8_lossy(&first), helper.replace('!', "") + "    h.remove()\n");
    let (cache, bounded) =
        ("!@functools.cache\ndef f(i): pass\n", "@functools.lru_cache(maxsize=128)\ndef f(i): pass\n");
    offers("a.py", cache, Kind::HostGrowth, "the lru_cache of f", bounded);
    let autocast = |more| format!("with autocast('cpu'{more}):\n    pass\n");
    offers("a.py", &autocast(""), Kind::GraphRetained, "autocast's cache", &autocast(", cache_enabled=False"));
}

#[test]
fn a_variable_is_deleted_only_if_nothing_can_read_it_again() {
    let deleted = |source: &str| {
        let (sources, lines) = marked("a.py", source.as_bytes());
        results(&sources, &deletions(&sources, &lines, Some("/job/a.py")))
            .into_iter()
            .flat_map(String::from_utf8)
            .next()
    };
    let after_use = "def f():\n  s = load()\n  if s:\n    use(s)  # ok\n  del s\n  train()\n";
    assert_eq!(deleted("def f():\n!  s = load()\n  if s:\n    use(s)  # ok\n  train()\n").as_deref(), Some(after_use));
    for source in [
        "!s = load()\ndef later(): return s\ntrain()\n",
        "if resume:\n!  s = load()\ntrain()\nprint(s)\n",
        "for x in xs:\n  if x: use(s)\n!  s = load()\n",
        "def f():\n!  s = load()\n  later = (s[k] for k in ks)\n  train()\n",
        "def f():\n!  s = load()\n  train(**locals())\n",
        "def f():\n  global s\n!  s = load()\n  train()\n",
    ] {
        assert_eq!(deleted(source), None, "{source}");
    }
}

#[test]
fn rust_is_edited_where_it_stores_what_the_line_has_made() {
    let function = |body: &str| format!("fn main() {{\n{body}\n}}\n");
    let made = "!    let out = net.forward(&x);\n    kept.push(Row { out, rest: Some(y.shallow_clone()), n: 1 });";
    let both =
        "    let out = net.forward(&x);\n    kept.push(Row { out: out.detach(), rest: Some(y.detach()), n: 1 });";
    offers("a.rs", &function(made), Kind::GraphRetained, "", &function(both));
    let unrecorded = made.replace("net.forward(&x)", "tch::no_grad(|| net.forward(&x))").replace('!', "");
    offers("a.rs", &function(made), Kind::GraphRetained, "", &function(&unrecorded));
    offers("a.rs", &function("!    total += &loss;"), Kind::GraphChain, "", &function("    total += &loss.detach();"));
}

#[test]
fn the_diff_names_files_from_a_folder_that_has_them_all() {
    let (sources, lines) = marked("my model.py", b"!total += loss");
    let leak = Leak { kind: Kind::GraphChain, lines, ..Leak::default() };
    let sources = sources.with(&candidates(&sources, &leak, &Values::default())[0]);
    let root = sources.root("/job/runs/7".as_ref());
    let unfinished = "\\ No newline at end of file\n";
    let expected = format!(
        "--- a/my model.py\t\n+++ b/my model.py\t\n@@ -1 +1 @@\n-total += loss\n{unfinished}+total += loss.detach()\n{unfinished}"
    );
    assert_eq!((root.to_str(), String::from_utf8_lossy(&sources.diff(&root))), (Some("/job"), expected.into()));
}
