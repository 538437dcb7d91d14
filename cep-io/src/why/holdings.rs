//! Each key's open attempts and windows as text, with what they wait for.

use cep_core::exec::Runtime;
use cep_core::trace::{Holding, OpenAttempt, OpenWindow, Question};
use cep_lang::plan::Plan;

use super::telling::{Teller, equations};
use crate::words::{counted, moment};

/// `runtime` must run a program of `plan` that keeps events.
pub fn holdings(plan: &Plan, runtime: &Runtime, question: &Question) -> String {
    let (mut teller, mut keys) = (Teller::new(plan, question.rule), runtime.holdings(question));
    keys.by_ref().take(question.most).for_each(|holding| teller.holding(&holding));
    match keys.count() as u64 {
        0 if teller.text.is_empty() => teller.line(format!("{} has nothing open.", teller.rule.name)),
        0 => {}
        more => teller.line(format!("… {}: choose with --key, or raise --limit.", counted(more, "more key"))),
    }
    teller.text
}

/// In one line, what a key waits for.
pub fn outlook(plan: &Plan, rule: usize, holding: &Holding) -> String {
    match (holding.attempts.first(), &holding.window) {
        (Some(oldest), _) => Teller::new(plan, rule).future(oldest),
        (_, Some(OpenWindow { events, values, .. })) => {
            let values = equations(values.iter().map(|(text, value)| (text.as_str(), value)));
            format!("{} in the window. {values}", counted(events.count() as u64, "event"))
        }
        _ => format!(
            "It keeps quiet until {}.",
            holding.quiet_until.max(holding.barred_until).map(moment).unwrap_or_default()
        ),
    }
}

impl Teller<'_> {
    fn holding(&mut self, holding: &Holding) {
        let held = match &holding.window {
            Some(window) => format!("{} in the window", counted(window.events.count() as u64, "event")),
            None => counted(holding.attempt_count as u64, "open attempt"),
        };
        self.line(format!("{}{}: {held}", self.rule.name, self.for_key(&holding.key)));
        holding.attempts.iter().for_each(|attempt| self.attempt(attempt));
        if holding.attempt_count > holding.attempts.len() {
            self.line(format!(
                "  … {}",
                counted((holding.attempt_count - holding.attempts.len()) as u64, "newer attempt")
            ));
        }
        holding.window.iter().for_each(|window| self.window(window));
        if let Some(until) = holding.barred_until {
            self.line(format!("  The leading `not` lets no attempt begin until {}.", moment(until)));
        }
        if let Some(until) = holding.quiet_until {
            self.line(format!("  `suppress` keeps it quiet until {}.", moment(until)));
        }
    }

    fn attempt(&mut self, attempt: &OpenAttempt) {
        self.events(&attempt.events);
        self.line(format!("  {}", self.future(attempt)));
    }

    fn future(&self, OpenAttempt { awaited, forbidden, deadline, closes, .. }: &OpenAttempt) -> String {
        let (deadline, steps) = (moment(*deadline), self.steps(*awaited, " or "));
        let future = match (closes, awaited.is_empty()) {
            (true, true) => format!("It will match at {deadline}"),
            (true, false) => format!("It takes more of {steps}, and will match at {deadline}"),
            (false, _) => format!("It waits for {steps} until {deadline}"),
        };
        let unless = if forbidden.is_empty() {
            String::new()
        } else {
            format!(", unless {} comes", self.steps(*forbidden, " or "))
        };
        format!("{future}{unless}.")
    }

    fn window(&mut self, window: &OpenWindow) {
        self.events(&window.events);
        if !window.values.is_empty() {
            self.line(format!("  {}", equations(window.values.iter().map(|(text, value)| (text.as_str(), value)))));
        }
        if let Some(since) = window.pending_since {
            self.line(format!("  An episode began at {}, and waits out its `for`.", moment(since)));
        } else if window.is_reported {
            self.line("  Its episode has had its match, and goes on.");
        }
    }
}
