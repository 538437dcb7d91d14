//! Rules at a limit compile and rules past it are refused, on the stack of an ordinary thread.

use std::thread;

use cep_lang::limits::{MATCH_FIELDS, NESTING, OPERATORS, REPEAT_COUNT, RULE_CHAIN, STEPS};
use cep_lang::plan::Graph;

/// Far past every limit, and enough to overflow the stack if anything recursed on it.
const HUGE: usize = 10_000;

/// The messages for `text`, which are empty if it compiles.
fn messages(text: &str) -> String {
    let files = [("declared.cep", "event A { x: int, s: string, ok: bool }"), ("rules.cep", text)];
    let compile = || match crate::compile(&files) {
        Ok(plan) => {
            Graph::of(&plan).to_text();
            String::new()
        }
        Err(error) => error.to_string(),
    };
    thread::scope(|scope| {
        thread::Builder::new().stack_size(2 << 20).spawn_scoped(scope, compile).unwrap().join().unwrap()
    })
}

#[track_caller]
fn assert_refused(text: &str, message: &str) {
    let found = messages(text);
    assert!(found.contains(message) && found.matches("error: ").count() == 1 && found.len() < 2_000, "{found}");
}

#[track_caller]
fn assert_limit(most: usize, message: &str, text: impl Fn(usize) -> String) {
    assert_eq!(messages(&text(most)), "");
    assert_refused(&text(most + 1), message);
    assert_refused(&text(most + HUGE), message);
}

fn rule(pattern: &str) -> String {
    format!("rule R {{ match {pattern} within 1m }}\n")
}

fn nest(depth: usize, open: &str, core: &str, close: &str) -> String {
    [&open.repeat(depth), core, &close.repeat(depth)].concat()
}

fn numbered(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

#[test]
fn nesting() {
    let message = "nested more than 32 deep";
    for (open, core, close) in [("(", "ok", ")"), ("if(ok or ok and 1 != -int(", "ok", "), ok, ok)"), ("[", "x", "]")] {
        let levels = (NESTING - 2) / open.matches(['(', '[']).count();
        assert_limit(levels, message, |depth| rule(&format!("A({} is null)", nest(depth, open, core, close))));
    }
    assert_limit(NESTING - 1, message, |depth| rule(&nest(depth, "(A -> ", "A", ")")));
    assert_limit(NESTING - 1, message, |depth| rule(&nest(depth, "1 of (", "A", ")")));
    assert_limit(NESTING - 1, message, |depth| format!("rule R {{ match A meta {} }}", nest(depth, "{ a: ", "1", "}")));
    assert_refused(&"(".repeat(HUGE), "expected `event`");
}

#[test]
fn brackets_in_literals_and_comments_do_not_nest() {
    let brackets = "(".repeat(100);
    assert_eq!(messages(&rule(&format!("A(s == '{brackets}' or s ~ /[{brackets}]/) # {brackets}\n"))), "");
}

#[test]
fn brackets_left_open_do_not_count_against_later_rules() {
    let found = messages(&numbered(50, |at| format!("rule R{at} {{ match A(ok }}\n")));
    assert_eq!(found.matches("error: expected `)`").count(), 50, "{found}");
}

#[test]
fn operators() {
    let message = "at most 100 arithmetic operators";
    let deep = |core: String| {
        rule(
            &format!("A({})", nest(NESTING - 2, "coalesce(ok or ok and ok != ", &core, ")"))
                .replace("!= not", "and not"),
        )
    };
    assert_limit(OPERATORS, message, |count| deep(format!("not x{} > 0", " + 1".repeat(count - 1))));
    assert_limit(OPERATORS, message, |count| deep(format!("{}ok", "not ".repeat(count))));
}

#[test]
fn steps() {
    for joint in [" -> A", " or A", " -> A?", " -> not A", " until A"] {
        assert_limit(STEPS, "at most 64 steps", |count| rule(&format!("A{}", joint.repeat(count - 1))));
    }
}

#[test]
fn repeat_count() {
    assert_limit(REPEAT_COUNT as usize, "at most 10000", |count| rule(&format!("A{{{count}}}")));
    assert_refused(&rule("A{1,99999999999999999999}"), "at most 10000");
    assert_refused(&rule("A -> (A?){10000}"), "body must take an event");
}

#[test]
fn pattern_points() {
    let message = "more than 30000 points";
    assert_eq!(messages(&rule("(A{10000}){3}")), "");
    assert_refused(&rule("(A{10000}){3} -> A -> A"), message);
    assert_refused(&rule(&nest(NESTING - 2, "(", "A", "){1,10000}")), message);
    assert_refused(&rule(&["A"; STEPS].join(" and ")), message);
    assert_refused(&rule(&["(A or (A -> A))"; STEPS / 3].join(" and ")), message);
}

#[test]
fn chains() {
    let link = |at| format!("rule R{} {{ match R{at} as a{at} }}\n", at + 1);
    assert_limit(RULE_CHAIN, "at most 32 rules", |count| numbered(count - 1, link) + "rule R0 { match A }");
    let link = |at| format!("event E{} extends E{at} {{}}\n", at + 1);
    assert_limit(RULE_CHAIN, "at most 32 types", |count| numbered(count - 1, link) + "event E0 {}");
    assert_refused(&numbered(HUGE, |at| format!("rule R{at} {{ match R{} }}\n", (at + 1) % HUGE)), "depends on itself");
}

#[test]
fn match_fields() {
    let message = "at most 10000 fields";
    let event = |count| format!("event E {{ {} }}\n", numbered(count, |at| format!("f{at}: int ")));
    assert_limit(MATCH_FIELDS, message, |count| event(count - 1) + &rule("E as e"));
    let doubling = |at| format!("rule R{} {{ match R{at} as e where e == e emit {{ a: e, b: e }} }}\n", at + 1);
    assert_refused(&(numbered(20, doubling) + "rule R0 { match A }"), message);
}

#[test]
fn regex_size() {
    assert_refused(&rule("A(s ~ /(a{1000}){1000}/)"), "more than 10 MiB");
    assert_refused(&rule(&format!("A(s ~ /{}/)", nest(HUGE, "(", "a", ")"))), "regex is not valid");
}

#[test]
fn longest_span() {
    assert_limit(36_525, "at most 100 years", |days| format!("rule R {{ match A -> A within {days}d }}"));
    assert_limit(100_000, "more than 100000 windows", |size| {
        format!("rule R {{ match A over last {size}s every 1s }}")
    });
}

#[test]
fn long_lists_have_no_limit() {
    assert_eq!(messages(&rule(&format!("A(x in [{}])", numbered(HUGE, |at| format!("{at},"))))), "");
    assert_eq!(messages(&rule(&format!("A(ok{})", " or ok".repeat(HUGE)))), "");
}

#[test]
fn a_flood_of_errors_is_cut_short() {
    let found = messages(&numbered(1_000, |at| format!("rule R{at} {{ match B }}\n")));
    assert!(found.ends_with("and 900 more errors"), "{found}");
}
