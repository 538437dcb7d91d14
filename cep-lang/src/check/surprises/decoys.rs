//! Steps that keep the first event that fits, though a later condition may need another.

use crate::check::Checker;
use crate::plan::{Mode, Rule, Shape, StepSet, Var};
use crate::syntax::ast;

impl Checker<'_> {
    /// `written` holds each step with those that come before it.
    pub(super) fn warn_of_decoys(&mut self, rule: &Rule, written: &[(&ast::Step, StepSet)]) {
        let Shape::Pattern(matching) = &rule.shape else { return };
        if matching.strict || !matches!(matching.mode, Mode::First | Mode::Continuous) {
            return;
        }
        let taking = matching.pattern.steps();
        let mut relied_on = StepSet::NONE;
        for relation in taking.iter().flat_map(|step| &rule.steps[step].relations) {
            for var in relation.expr.vars() {
                relied_on |= match var {
                    Var::Aggregate(at) => rule.aggregates[*at].steps,
                    Var::Prev(fields) => fields.iter().map(|(step, _)| *step).collect(),
                    Var::Field(_) | Var::Key(_) | Var::Item | Var::Bound(_) => StepSet::NONE,
                };
            }
        }
        for check in &rule.checks {
            relied_on |= check.steps & check.steps.iter().map(|step| written[step].1).collect();
        }
        // Every event that fits an opening step begins an attempt, and a repeat cannot have `any`.
        let plain = relied_on - matching.any - matching.pattern.repeated_steps();
        for (step, _) in plain.iter().map(|step| written[step]).filter(|(_, earlier)| !earlier.is_empty()) {
            let name = &step.event.value;
            let message =
                format!("this step keeps the first `{name}` that fits, even if a later condition needs another");
            self.warnings.error(step.event.span, message).help(format!("`any {name}` tries each one"));
        }
    }
}
