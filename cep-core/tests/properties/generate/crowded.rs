//! Rules under which one key holds much: those that have indexes, deferred sums, chains and panes.

use fastrand::Rng;

use super::conditions::{comparison, filter};
use super::{chance, pick};

pub fn rules(rng: &mut Rng, types: &[&str]) -> Vec<String> {
    let rule = |number| {
        let body = pick(rng, &[guarded, guarded, summed, chain, paned])(rng, types);
        let last = pick(rng, &["", "", "", "", "suppress 3s", "warmup 4s", "until A(x == 0 and f > 5)"]);
        format!("rule R{number} {{ {body}  {last} }}")
    };
    (0..2).map(rule).collect()
}

fn within(rng: &mut Rng) -> String {
    format!("within {}s", pick(rng, &[12, 25, 60]))
}

/// Seldom true, of the step `own` and the step `a`.
fn relation(rng: &mut Rng, own: &str) -> String {
    let all = [
        "@f == a.f",
        "@f == a.f and @x > a.x",
        "a.n + 11 == @n and @s == a.s",
        "@f > a.f + 6",
        "abs(@f - a.f) >= 6.5",
        "(a.f - 2) * (@x - 1) > 6",
        "@n - a.n > 20",
        "[a.f, a.f + 1] == @f",
        "@f == a.f and @s > a.s",
        "[@f, @f * 3] == a.f and [@x, 1] == [a.x, 1]",
        "concat(@s, @x) < concat(a.s, a.j)",
    ];
    pick(rng, &all).replace('@', own)
}

fn guarded(rng: &mut Rng, types: &[&str]) -> String {
    let [one, two, three] = [(); 3].map(|()| pick(rng, types));
    let (near, far, checked) = (relation(rng, ""), relation(rng, ""), relation(rng, "b."));
    let grown =
        pick(rng, &["sum(b.f) > 13", "avg(b.x) > 2.5", "avg(b.f) < -0.3", "max(b.f) > 5.6", "sum(b.x) * 2 >= 17"]);
    let body = pick(
        rng,
        &[
            format!("{one} as a -> {two}({near}) as b"),
            format!("{one} as a -> {two} as b  where {checked}"),
            format!("{one} as a -> {two}{{1,2}} as b -> {three}  where {checked}"),
            format!("{one} as a -> any {two}({near}) as b -> {three}(f > prev.f + 4)"),
            format!("{one} as a -> not {three}({far}) -> {two}({near}) as b"),
            format!("{one} as a -> {two}({near})+ as b -> {three}({far})"),
            format!("{one} as a -> {two} as b -> not {three}({far})"),
            format!("{one} as a -> {two} as b -> not {three}({far}) for 15s"),
            format!("{one} as a -> {two}{{3}} as b  where {grown}"),
            format!("strict {one} as a -> {one}(n > a.n)+ as b -> {two}(x == 0)"),
        ],
    );
    format!("match {body}  {}  mode {}  emit {{ a.n, b: list(b.n) }}", within(rng), pick(rng, &["first", "continuous"]))
}

fn summed(rng: &mut Rng, types: &[&str]) -> String {
    let check = |rng: &mut Rng| {
        let (sum, bound) = pick(
            rng,
            &[
                ("sum(a.x)", "9"),
                ("sum(a.f)", "12"),
                ("count(a)", "5"),
                ("avg(a.x)", "1.5"),
                ("abs(sum(a.x - 2))", "3"),
                ("sum(a.x * 1s)", "7s"),
                ("avg(a.x * 1ns)", "2ns"),
            ],
        );
        format!("{sum} {} {bound}", comparison(rng))
    };
    let checks = Vec::from_iter((0..rng.usize(1..3)).map(|_| check(rng))).join(" and ");
    let rest = pick(
        rng,
        &[
            "",
            " -> @",
            " -> @",
            " -> @ -> @(x > 1)",
            " -> not @(x == 0) -> @",
            " -> not @(x == 0)",
            " -> not @(x == 0) for 4s",
            " -> @?",
        ],
    );
    let strict = if !rest.contains("not") && chance(rng, 20) { "strict" } else { "" };
    let (first, repeat, mode) = (pick(rng, types), pick(rng, &["+", "{3,}"]), pick(rng, &["first", "continuous"]));
    let rest = rest.replace('@', pick(rng, types));
    format!(
        "match {strict} {first}(x != 1){repeat} as a{rest}  {}  where {checks}  mode {mode}  emit {{ a: list(a.n) }}",
        within(rng)
    )
}

fn chain(rng: &mut Rng, types: &[&str]) -> String {
    let mode = pick(rng, &["chronicle", "chronicle", "first", "continuous", "cumulative"]);
    let term = |at| match rng.u8(..4) {
        0 => format!("({}({}) or {}) as e{at}", pick(rng, types), filter(rng), pick(rng, types)),
        1 => format!("{}({}) as e{at}", pick(rng, types), filter(rng)),
        _ => format!("{}{} as e{at}", pick(rng, types), pick(rng, &["", "{3}"])),
    };
    // With so many steps it has no DFA.
    let terms = Vec::from_iter((0..if mode == "chronicle" { 3 } else { 8 }).map(term)).join(" -> ");
    format!("match {terms}  {}  mode {mode}  emit {{ a: list(e0.n), b: list(e1.n), c: list(e2.n) }}", within(rng))
}

fn paned(rng: &mut Rng, types: &[&str]) -> String {
    let (every, periods) = (pick(rng, &[1, 2, 3]), pick(rng, &[2, 7, 12]));
    let checks = [
        "",
        "where count(a) > 3",
        "where max(a.f) > 5  clear when count_distinct(a.s) < 3",
        "where count(a) == 0",
        "where length(distinct(a.x)) > 2",
    ];
    format!(
        "match {}({}) as a  by k  over last {}s every {every}s {}  {}  emit {{ n: count(a), least: min(a.f), mean: avg(a.x), kinds: {} }}",
        pick(rng, types),
        filter(rng),
        every * periods,
        pick(rng, &["", "if seen within 40s"]),
        pick(rng, &checks),
        pick(rng, &["count_distinct(a.f)", "count_distinct(a.f)", "length(distinct(a.f))"]),
    )
}
