//! What the compiler refuses, so that no rule can exhaust the stack, memory or the user's patience.

use crate::{Nanos, SECOND};

/// Brackets of any kind inside one another.
pub const NESTING: usize = 32;
/// Arithmetic operators and `not`s in one expression.
pub const OPERATORS: usize = 100;
/// `let`s in one rule.
pub const LETS: usize = 64;
/// Values and operators in one `let`, with the `let`s in it written out. Each could double them.
pub const LET_SIZE: usize = 200;
/// Steps in one rule, counting those of `not` and `until`. A set of steps is one machine word.
pub const STEPS: usize = 64;
/// The largest number in a repeat.
pub const REPEAT_COUNT: u32 = 10_000;
/// Points at which a pattern's ways can stand.
pub const NFA_STATES: usize = 30_000;
/// Rules that feed one another in a row.
pub const RULE_CHAIN: usize = 32;
/// Fields of a match, counting those of the events and matches inside it. Each rule in a chain could double them.
pub const MATCH_FIELDS: usize = 10_000;
/// Bytes of one compiled regular expression.
pub const REGEX_BYTES: usize = 10 << 20;
/// Windows of `over last … every …` that one event falls into.
pub const OVERLAPPING_WINDOWS: Nanos = 100_000;
/// The longest window or wait: a hundred years.
pub const LONGEST_SPAN: Nanos = 36_525 * 86_400 * SECOND;
