//! Trying a property on each seed, and cutting a case that fails down to size.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cep_core::Rules;
use cep_core::program::FastPaths;
use cep_core::rules::program;
use fastrand::Rng;

use crate::compare::Verdict;
use crate::generate::Case;
use crate::interpreter::{Output, interpret};

/// A case that compiles, and whose runs are few enough to follow.
pub struct Trial<'t> {
    pub case: &'t Case,
    pub rules: Rules,
    /// What the interpreter finds.
    pub expected: Vec<Output>,
}

impl Trial<'_> {
    pub fn of(case: &Case) -> Option<Trial<'_>> {
        let rules = case.compile(FastPaths::default()).ok()?;
        let expected = interpret(&program(&rules).plan, &case.timeline, case.ending)?;
        Some(Trial { case, rules, expected })
    }
}

/// Tries `property` on `default` seeds, unless `CEP_SEEDS` says otherwise.
pub fn for_each_seed(default: u64, property: impl Fn(&Trial, &mut Rng) -> Verdict) {
    for seed in seeds(default) {
        let failure = |case: &Case| {
            let verdict = || Trial::of(case).map_or(Ok(()), |trial| property(&trial, &mut Rng::with_seed(!seed)));
            catch_unwind(AssertUnwindSafe(verdict)).unwrap_or_else(|_| Err("it panicked".into())).err()
        };
        let case = Case::new(seed);
        if failure(&case).is_some() {
            let case = shrink(case, |case| failure(case).is_some());
            panic!("CEP_SEEDS={seed}..{} fails. Cut down:\n{case}\n{}", seed + 1, failure(&case).unwrap_or_default());
        }
    }
}

pub fn seeds(default: u64) -> Range<u64> {
    let Ok(text) = std::env::var("CEP_SEEDS") else { return 0..default };
    let (from, to) = text.split_once("..").unwrap_or(("0", &text));
    let number = |text: &str| text.parse().expect("CEP_SEEDS is a count, or a range such as 17..18");
    number(from)..number(to)
}

/// Leaves out rules and events for as long as it still fails.
fn shrink(mut case: Case, fails: impl Fn(&Case) -> bool) -> Case {
    loop {
        let size = case.rules.len() + case.timeline.len();
        for at in (0..size).rev() {
            let mut smaller = case.clone();
            match at.checked_sub(case.timeline.len()) {
                Some(rule) => _ = smaller.rules.remove(rule),
                None => _ = smaller.timeline.remove(at),
            }
            if fails(&smaller) {
                case = smaller;
            }
        }
        if case.rules.len() + case.timeline.len() == size {
            return case;
        }
    }
}
