//! An explanation as text: what came to each step, the matches, and the nearest misses.

use cep_core::trace::{Cause, Explanation, Miss, Question, Refusal, StepCounts};
use cep_lang::plan::{Mode, Plan, Shape};
use cep_lang::{Nanos, Value, format_duration};
use indicatif::HumanCount;

use super::telling::{Teller, failed};
use crate::words::{counted, moment};

/// The whole text.
pub fn answer(plan: &Plan, question: &Question, explanation: &Explanation) -> String {
    let Explanation { steps, match_count, matches, misses, covered } = explanation;
    let mut teller = Teller::new(plan, question.rule);
    let rule = teller.rule;
    let asked =
        rule.key.iter().zip(&question.key).filter_map(|(name, value)| Some(format!("{name} = {}", value.as_ref()?)));
    let asked = asked.collect::<Vec<_>>().join(", ");
    let found = if *match_count == 0 { "no match".into() } else { counted(*match_count, "match") };
    teller.line(format!("{} has {found}{}{asked}.", rule.name, if asked.is_empty() { "" } else { " for " }));
    teller.line("");
    steps.iter().enumerate().for_each(|(step, counts)| teller.counts(step, counts));
    for matched in matches {
        let names = plan.types[plan.match_type(question.rule)].fields.iter().map(|field| field.name.clone());
        let fields = Value::Object(names.zip(matched.fields.iter().cloned()).collect());
        teller.line("");
        teller.line(format!("Match at {}{}: {fields}", moment(matched.end), teller.for_key(&matched.key)));
        teller.events(&matched.events);
    }
    if *match_count > matches.len() as u64 {
        teller.line("");
        let more = counted(match_count - matches.len() as u64, "more match");
        teller.line(format!("… {more}: choose with --key or --at, or raise --limit."));
    }
    misses.iter().for_each(|miss| teller.miss(miss, *covered));
    if matches.is_empty() && misses.is_empty() {
        teller.line("");
        teller.line(match rule.shape {
            Shape::Pattern(_) => "No event began an attempt.",
            Shape::Window(_) => "No window was checked.",
        });
    }
    teller.text
}

impl Teller<'_> {
    fn counts(&mut self, step: usize, counts: &StepCounts) {
        let StepCounts { events, fitted, failed: failures, nearest, null_keys, late } = counts;
        let written = &self.rule.steps[step];
        let verdict = match (events, written.relations.is_empty()) {
            (0, _) => "no such event".into(),
            (_, true) => format!("{} of {} fitted", HumanCount(*fitted), counted(*events, "event")),
            (_, false) => format!(
                "{} of {} might fit, depending on the steps before",
                HumanCount(*fitted),
                counted(*events, "event")
            ),
        };
        self.line(format!("Step {}, {}: {verdict}", step + 1, self.step(step)));
        for (filter, count) in written.filters.iter().zip(failures).filter(|(_, count)| **count > 0) {
            self.line(format!("  {} failed `{}`", HumanCount(*count), filter.text));
        }
        if let Some(refusal) = nearest.as_ref().filter(|_| *fitted == 0) {
            self.line(format!("  nearest: {}", self.refusal(refusal)));
        }
        for (count, what) in [(null_keys, "had a null key"), (late, "came late")] {
            if *count > 0 {
                self.line(format!("  {} {what}", HumanCount(*count)));
            }
        }
    }

    fn miss(&mut self, miss: &Miss, covered: Nanos) {
        self.line("");
        self.line(format!("Miss at {}{}:", moment(miss.end), self.for_key(&miss.key)));
        self.events(&miss.events);
        let is_by_where = matches!(miss.cause, Cause::Where(_));
        if let Some(refusal) = miss.refused.as_ref().filter(|_| !is_by_where) {
            self.line(format!("  Step {} did not take {}.", refusal.event.step + 1, self.refusal(refusal)));
        }
        if miss.end > covered && !matches!(miss.cause, Cause::StillWaiting(_) | Cause::Unproved) {
            self.line("  The input ended before that time. If nothing more comes, this is how it ends:");
        }
        self.line(format!("  {}", self.cause(miss)));
    }

    fn refusal(&self, Refusal { event, failure }: &Refusal) -> String {
        format!("{}, which failed {}", self.the(event), failed(failure))
    }

    fn cause(&self, miss: &Miss) -> String {
        let span = |from: i64, to: i64| format_duration(to.saturating_sub(from));
        let (within, mode, hold) = match &self.rule.shape {
            Shape::Pattern(matching) => (matching.within, matching.mode, None),
            Shape::Window(windowing) => (None, Mode::First, windowing.hold),
        };
        let [within, hold] = [within, hold].map(|span| format_duration(span.unwrap_or(0)));
        let waited = |awaited| {
            let more = if miss.lacking > 1 {
                format!(", {} short of a match", counted(miss.lacking as u64, "event"))
            } else {
                String::new()
            };
            format!("while it waited for {}{more}", self.steps(awaited, " or "))
        };
        match &miss.cause {
            Cause::Expired { awaited, too_late } => {
                let next = too_late.as_ref().map(|event| match event.time() == miss.end {
                    true => format!("; {} came just then, and a span excludes its end", self.the(event)),
                    false => format!("; {} came {} too late", self.the(event), span(miss.end, event.time())),
                });
                format!("`within {within}` was up {}{}.", waited(*awaited), next.unwrap_or_default())
            }
            Cause::StillWaiting(awaited) => format!("The input ended {}.", waited(*awaited)),
            Cause::Unproved => {
                "The input ended before that time, so nothing shows that the silence lasted; a later event would, or --drain.".into()
            }
            Cause::Where(failure) => format!("`where` failed {}.", failed(failure)),
            Cause::Forbidden(event) => format!("`{}` forbids {}.", self.step(event.step), self.the(event)),
            Cause::Barred(event) => {
                format!(
                    "`{}` forbids {}, which came {} before.",
                    self.step(event.step),
                    self.the(event),
                    span(event.time(), miss.end)
                )
            }
            Cause::Until(event) => {
                format!("`{}` made the rule forget this, on {}.", self.step(event.step), self.the(event))
            }
            Cause::Gap(event) => format!("`strict` allows no gap, and no step could take {}.", self.the(event)),
            Cause::Mode if matches!(mode, Mode::Recent | Mode::RecentOnce) => {
                format!("`mode {}` put a newer attempt in its place.", mode.name())
            }
            Cause::Mode => format!(
                "{}`mode {}` preferred an older attempt and discarded this one; `mode continuous` would not.",
                if miss.lacking == 0 { "It was complete, but " } else { "" },
                mode.name()
            ),
            Cause::TooShort { since, failure } => {
                let why = failure
                    .as_ref()
                    .map_or("the window ran empty".into(), |failure| format!("`where` failed {}", failed(failure)));
                format!("`for {hold}` was not met: after {}, {why}.", span(*since, miss.end))
            }
            Cause::SameEpisode => "`where` holds, but this episode has had its one match.".into(),
            Cause::Suppressed(until) => {
                format!("It was complete, but `suppress` kept the key quiet for {} more.", span(miss.end, *until))
            }
            Cause::WarmingUp(until) => format!("It was complete, but `warmup` lasted {} more.", span(miss.end, *until)),
            Cause::NoItem(None) => "It was complete, but the list of `each` is empty or null.".into(),
            Cause::NoItem(Some(failure)) => {
                format!("It was complete, but no item passed; the nearest failed {}.", failed(failure))
            }
            Cause::NullKey(part) => {
                format!("The event was left out, since `{}` of its key is null.", self.rule.key[*part])
            }
            Cause::Late(by) => format!(
                "The event was left out, since it is {} older than one before it; raise --lateness, or give --sort.",
                format_duration(*by)
            ),
        }
    }
}
