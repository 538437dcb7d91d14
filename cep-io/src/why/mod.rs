//! What a rule has done and what it holds, in words.

mod answer;
mod holdings;
mod telling;

pub use answer::answer;
pub use holdings::{holdings, outlook};
