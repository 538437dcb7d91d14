//! `cep why`, and `cep run --events`.

use serde_json::{Value, json};

use crate::folder::Folder;

const EVENTS: &str = r#"{"type": "A", "ts": 1, "user": "ann", "n": 4}
{"type": "A", "ts": 2, "user": "ann", "n": 3}
{"type": "C", "ts": 3, "user": "ann"}

{"type": "B", "ts": 4, "user": "ann", "n": 5}
{"type": "B", "ts": 13, "user": "ann", "n": 6}
{"type": "A", "ts": 14, "n": 1}
{"type": "A", "ts": 30, "user": "bob", "n": 1}
{"type": "A", "ts": 20, "user": "bob", "n": 2}
"#;

fn folder(clauses: &str) -> Folder {
    let types =
        "event E { ts: time, user: string, n: int }  event A extends E {}  event B extends E {}  event C extends E {}";
    let folder = Folder::with_rules(&format!("{types}\nrule R {{ {clauses}  by user }}"));
    folder.file("e.jsonl", EVENTS);
    folder
}

fn why(clauses: &str, flags: &str) -> String {
    let ran = folder(clauses).cep(&format!("why rules.cep e.jsonl {flags}"));
    assert_eq!(ran.code, 0, "{}", ran.err);
    ran.out
}

/// What is said under the events of the nearest miss.
fn nearest(clauses: &str, flags: &str) -> String {
    let answer = why(clauses, &format!("{flags} --limit 1"));
    let (_, miss) = answer.split_once("\nMiss at ").unwrap_or_else(|| panic!("no miss in\n{answer}"));
    let said = miss.lines().skip(1).map(str::trim).filter(|line| !line.starts_with("step "));
    said.collect::<Vec<_>>().join(" ")
}

#[test]
fn counts_each_step_and_shows_the_nearest_misses() {
    assert_eq!(
        why("match A{2} as a -> B(n > 5)  within 10s", "--rule R --limit 4 --lateness 5s"),
        r#"R has no match.

Step 1, A as a: 3 of 5 events fitted
  1 had a null key
  1 came late
Step 2, B(n > 5): 1 of 2 events fitted
  1 failed `n > 5`

Miss at 11s for user = "ann":
  step 1  e.jsonl:1  1s  A { user: "ann", n: 4 }
  step 1  e.jsonl:2  2s  A { user: "ann", n: 3 }
  Step 2 did not take the B at e.jsonl:5, which failed `n > 5`, with n = 5.
  `within 10s` was up while it waited for step 2 (B); the B at e.jsonl:6 came 2s too late.

Miss at 40s for user = "bob":
  step 1  e.jsonl:8  30s  A { user: "bob", n: 1 }
  The input ended while it waited for step 1 (A), 2 events short of a match.

Miss at 14s for user = null:
  step 1  e.jsonl:7  14s  A { n: 1 }
  The event was left out, since `user` of its key is null.

Miss at 20s for user = "bob":
  step 1  e.jsonl:9  20s  A { user: "bob", n: 2 }
  The event was left out, since it is 10s older than one before it; raise --lateness, or give --sort.
"#
    );
}

#[test]
fn names_what_ended_an_attempt() {
    let cases = [
        (
            "match A as a -> B(n > a.n * 2)  within 5s",
            "Step 2 did not take the B at e.jsonl:5, which failed `n > a.n * 2`, with n = 5, a.n * 2 = 6. `within 5s` was up while it waited for step 2 (B).",
        ),
        (
            "match A as a -> B as b  within 5s  let rise = b.n - a.n  where rise > 9",
            "Step 2 did not take the B at e.jsonl:5, which failed `rise > 9`, with rise = 2. `within 5s` was up while it waited for step 2 (B).",
        ),
        (
            "match A -> B  within 2s",
            "`within 2s` was up while it waited for step 2 (B); the B at e.jsonl:5 came just then, and a span excludes its end.",
        ),
        ("match A -> not C -> B  within 1m", "`not C` forbids the C at e.jsonl:3."),
        ("match A -> not B for 20s", "`not B` forbids the B at e.jsonl:5."),
        ("match not C -> B  within 1m", "`not C` forbids the C at e.jsonl:3, which came 1s before."),
        ("match A -> B  within 1m  until C", "`until C` made the rule forget this, on the C at e.jsonl:3."),
        (
            "match strict A -> A(n > 9)  within 1m",
            "Step 2 did not take the A at e.jsonl:2, which failed `n > 9`, with n = 3. `strict` allows no gap, and no step could take the A at e.jsonl:2.",
        ),
        ("match A{2,} as a  within 10s  where sum(a.n) > 9", "`where` failed `sum(a.n) > 9`, with sum(a.n) = 7."),
        ("match A as a  where a.n > 4", "`where` failed `a.n > 4`, with a.n = 4."),
        (
            "match A -> B  within 1m",
            "It was complete, but `mode first` preferred an older attempt and discarded this one; `mode continuous` would not.",
        ),
        ("match A -> B  within 1m  mode recent", "`mode recent` put a newer attempt in its place."),
        ("match A  suppress 1m", "It was complete, but `suppress` kept the key quiet for 59s more."),
        ("match B  warmup 5s", "It was complete, but `warmup` lasted 5s more."),
        (
            "match A as a  each i in [a.n, 1]  where i > 4",
            "It was complete, but no item passed; the nearest failed `i > 4`, with i = 4.",
        ),
        (
            "match B(n == 6) -> not A for 1m",
            "The input ended before that time, so nothing shows that the silence lasted; a later event would, or --drain.",
        ),
    ];
    cases.iter().for_each(|(clauses, said)| assert_eq!(nearest(clauses, "--key ann"), *said, "{clauses}"));
}

#[test]
fn names_what_kept_a_window_from_reporting() {
    let cases = [
        ("over last 10s  where sum(a.n) > 7", "`where` failed `sum(a.n) > 7`, with sum(a.n) = 7."),
        ("over every 10s  where count(a) > 2", "`where` failed `count(a) > 2`, with count(a) = 2."),
        (
            "over last 10s  where a.n > 3  for 5s",
            "`for 5s` was not met: after 1s, `where` failed `a.n > 3`, with a.n = 3.",
        ),
        ("over last 2s  where a.n > 0  for 5s", "`for 5s` was not met: after 3s, the window ran empty."),
        ("over every 10s  until C", "`until C` made the rule forget this, on the C at e.jsonl:3."),
    ];
    for (clauses, said) in cases {
        assert_eq!(nearest(&format!("match A as a  {clauses}"), "--key user=ann"), said, "{clauses}");
    }
    let going_on = nearest("match A as a  over last 10s  where a.n > 0", "--key ann --at 2s");
    assert_eq!(going_on, "`where` holds, but this episode has had its one match.");
}

#[test]
fn what_would_happen_after_the_input_is_not_told_as_fact() {
    let cases = [
        ("match B(n == 6) -> not A for 1m  warmup 1h", "It was complete, but `warmup` lasted 58m48s more."),
        (
            "match B as b  over last 1m  where b.n > 0  for 5m",
            "`for 5m` was not met: after 1m9s, the window ran empty.",
        ),
        ("match B as b  over every 1m  where count(b) > 2", "`where` failed `count(b) > 2`, with count(b) = 2."),
    ];
    for (clauses, said) in cases {
        let proviso = "The input ended before that time. If nothing more comes, this is how it ends:";
        assert_eq!(nearest(clauses, "--key ann"), format!("{proviso} {said}"));
        assert_eq!(nearest(clauses, "--key ann --drain"), said);
    }
}

#[test]
fn shows_the_match_nearest_to_a_time() {
    assert_eq!(
        why("match B(n > 0) as b  emit { b.n }", "--at 1970-01-01T01:00:12 --tz +01:00 --limit 1"),
        r#"R has 2 matches.

Step 1, B(n > 0) as b: 2 of 2 events fitted

Match at 13s for user = "ann": { n: 6 }
  step 1  e.jsonl:6  13s  B { user: "ann", n: 6 }

… 1 more match: choose with --key or --at, or raise --limit.
"#
    );
}

#[test]
fn shows_the_nearest_event_when_none_fits() {
    assert_eq!(
        why("match B(n > 0 and n >= 10) -> C  within 1m", "--key ann"),
        "R has no match for user = ann.

Step 1, B(n > 0 and n >= 10): 0 of 2 events fitted
  2 failed `n >= 10`
  nearest: the B at e.jsonl:6, which failed `n >= 10`, with n = 6
Step 2, C: 1 of 1 event fitted

No event began an attempt.
"
    );
}

#[test]
fn a_wrong_question_is_refused() {
    let cases = [
        ("--rule r", "error: there is no rule `r`; did you mean `R`?\n"),
        ("--key a --key b", "error: too many values for the key of `R`, which is `user`\n"),
        ("--at noon", "error: \"noon\" is not a time: write it like \"2025-01-31 12:00\" or 2025-01-31T12:00:00Z\n"),
    ];
    for (flags, message) in cases {
        let ran = folder("match A").cep(&format!("why rules.cep e.jsonl {flags}"));
        assert_eq!((ran.code, ran.err.as_str()), (2, message));
    }
}

#[test]
fn events_do_not_command_the_terminal() {
    let folder = folder("match A");
    folder.file("e.jsonl", r#"{"type": "A", "ts": 1, "user": "\u001b[2J"}"#);
    let answer = folder.cep("why rules.cep e.jsonl").out;
    assert_eq!(answer.lines().last(), Some(r#"  step 1  e.jsonl:1  1s  A { user: "\u{1b}[2J" }"#));
}

#[test]
fn run_adds_the_events_to_each_match() {
    let folder = folder("match A(n == 3) as a -> B  within 1m  by user } rule Again { match R");
    let events = |line| serde_json::from_str::<Value>(line).unwrap()["events"].clone();
    let ran = folder.run("e.jsonl --sort --events");
    let lines: Vec<_> = ran.out.lines().map(events).collect();
    let (two, four) = ("1970-01-01T00:00:02Z", "1970-01-01T00:00:04Z");
    let a = json!({"ts": two, "user": "ann", "n": 3});
    let taken = json!([
        {"step": 1, "name": "a", "type": "A", "time": two, "file": "e.jsonl", "line": 2, "fields": a},
        {"step": 2, "name": null, "type": "B", "time": four, "file": "e.jsonl", "line": 5, "fields": {"ts": four, "user": "ann", "n": 5}},
    ]);
    let fed = json!([{"step": 1, "name": null, "type": "R", "time": four, "file": null, "line": null, "fields": {"user": "ann", "a": a}}]);
    assert_eq!(lines, [taken, fed]);
    let table = folder.run("e.jsonl --sort --events --output csv").out;
    assert_eq!(table.lines().next(), Some("rule,id,start,end,user,a,events"));
}
