//! A plan with all that is worked out once for running it. Every thread shares one.

use std::sync::Arc;

use cep_lang::plan::Plan;

use crate::batch::Batch;
use crate::decode::Schema;
use crate::detect::Compiled;
use crate::detect::pattern::Logic;
use crate::route::{Routed, Router};

/// Shortcuts that must never change a result. Tests turn them off to see that they don't.
#[derive(Clone, Copy, Debug)]
pub struct FastPaths {
    /// Finding the steps that test a field for equality through an index.
    pub index: bool,
    /// Computing conditions over whole columns.
    pub columnar: bool,
}

impl Default for FastPaths {
    fn default() -> Self {
        FastPaths { index: true, columnar: true }
    }
}

/// Compiled rules.
pub struct Program {
    /// What the compiler made of them.
    pub plan: Plan,
    /// How records become their events.
    pub schema: Arc<Schema>,
    pub(crate) router: Router,
    logics: Vec<Logic>,
}

impl Program {
    /// Prepares a plan for running.
    pub fn new(plan: Plan, fast: FastPaths) -> Arc<Program> {
        Arc::new(Program {
            schema: Arc::new(Schema::of_plan(&plan)),
            router: Router::new(&plan, fast),
            logics: plan.rules.iter().map(Logic::of).collect(),
            plan,
        })
    }

    /// Does the work on a batch that needs neither state nor order.
    pub fn route(&self, batch: &Batch) -> Routed {
        self.router.route(batch)
    }

    #[inline]
    pub(crate) fn compiled(&self, rule: u32) -> Compiled<'_> {
        let rule = rule as usize;
        Compiled { rule: &self.plan.rules[rule], layout: &self.router.layouts[rule], logic: &self.logics[rule] }
    }
}
