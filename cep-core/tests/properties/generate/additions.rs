//! The rarer parts of the language, added to random rules.

use fastrand::Rng;

use super::{chance, pick};

const AGGREGATES: [&str; 7] = [
    "increase(e0.x)",
    "increase(e0.f)",
    "rate(e0.n)",
    "ewma(e0.f, 2s)",
    "approx_count_distinct(e0.x)",
    "approx_percentile(e0.n * 997, 90)",
    "any(it in list(e0.x), all(other in [1, 2], it > other))",
];
const WINDOWS: [&str; 4] = ["every 2s", "last 6s every 2s", "every 5s in \"Asia/Kolkata\"", "last 4s"];

pub fn add(rng: &mut Rng, mut rules: Vec<String>) -> Vec<String> {
    for rule in &mut rules {
        let is_timed = rule.contains("over ") && !rule.contains(" events") && !rule.contains("session");
        let aggregate = if is_timed && chance(rng, 50) { "time_while(e0.x > 1)" } else { pick(rng, &AGGREGATES) };
        *rule = rule.replace("emit {", &format!("emit {{ added: {aggregate},"));
        if chance(rng, 40) {
            *rule = rule.replace("  by k", "  by k = each [k, j, x]");
        }
    }
    let step = pick(rng, &["A(x == 3) as e0", "(A(x > 1) or Sub or B) as e0"]);
    let (window, check) =
        (pick(rng, &WINDOWS), pick(rng, &["", "where count(e0) < 2", "where count(e0) < 1  clear when count(e0) > 1"]));
    let clause =
        if window.contains("every") { pick(rng, &["always", "always", "if seen within 7s  by j"]) } else { "by j" };
    rules.push(format!("rule Watch {{ match {step}  over {window} {clause}  {check}  emit {{ n: list(e0.n), on: time_while(e0.f > 2) }} }}"));
    rules.push(match rng.u32(..3) {
        0 => "rule Risk { match any rule as e0  by source  over last 3s  where count(e0) > 1  emit { source } }".into(),
        _ => "rule Either { match (A(x > 1) or B){2} as e0 -> A(x == e0.x)  by k  within 3s  emit { n: list(e0.n) } }"
            .into(),
    });
    rules
}
