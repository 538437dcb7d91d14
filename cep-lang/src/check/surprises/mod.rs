//! Warnings: what a rule may say, but probably does not mean.

// One module for each kind of warning.
mod contradictions;
mod decoys;
mod growth;
mod siblings;

// What is known of values, given that a condition holds.
mod facts;
mod values;

use super::Checker;
use crate::plan::{Rule, StepSet, TypeId};
use crate::syntax::ast;

impl Checker<'_> {
    /// `steps` holds each step as written, with those that come before it.
    pub(super) fn warn_of_surprises(&mut self, written: &ast::Rule, rule: &Rule, steps: &[(&ast::Step, StepSet)]) {
        // What stands in for a mistake would be judged as if it were meant.
        if self.diagnostics.count() > 0 || rule.is_implied {
            return;
        }
        self.warn_of_decoys(rule, steps);
        self.warn_of_contradictions(written, rule, steps);
        self.warn_of_open_repeats(written);
        self.warn_of_lasting_keys(written, rule);
        self.warn_of_unseen_siblings(written, rule);
    }

    /// A type, and then its ancestors.
    fn lineage(&self, id: TypeId) -> impl Iterator<Item = TypeId> {
        std::iter::successors(Some(id), |&id| self.types[id].parent)
    }
}
