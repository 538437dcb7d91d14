//! Replacing the rules of a runtime.

use std::sync::Arc;

use cep_lang::Nanos;

use super::repair::History;
use super::rule::Gating;
use super::runtime::Runtime;
use super::stage::Stage;
use super::task::Sink;
use crate::edit::{Edit, Keeps};
use crate::program::Program;
use crate::snapshot;

impl Runtime {
    /// The runtime of another program, with what each of its rules has kept. Old versions resolve the episodes that
    /// nothing else will. With `finishes` they also take the events that wait, if their successors cannot.
    pub(crate) fn replace(
        &mut self,
        next: &Arc<Program>,
        finishes: bool,
        sink: &mut Sink,
    ) -> Option<(Runtime, Vec<Keeps>)> {
        self.catch_up(sink);
        let (program, mut stored) = (Arc::clone(&self.task.program), self.save());
        let (time, latest) = (self.order.passed().max(self.task.now), self.order.latest());
        let (numbers, mut sections) = (program.namesakes(next), Vec::from_iter(stored.rules.drain(..).map(Some)));
        let mut histories = stored.repairs.as_mut().map(|it| std::mem::take(&mut it.histories)).unwrap_or_default();
        let (mut kept, mut memories) = (Vec::new(), Vec::new());
        let (mut must_finish, mut must_resolve) = (vec![true; numbers.len()], vec![true; numbers.len()]);
        // What gathers the matches for `any rule` changes with every rule that comes or goes, but misses none for that.
        let is_blind = |rule: usize| latest > time && !(next.plan.rules[rule].is_implied && next.is_stateless(rule));
        for (rule, old) in next.namesakes(&program).into_iter().enumerate() {
            // It cannot have the events that wait, and must not report as absent what it has only missed.
            let blank = snapshot::Rule { blind_until: is_blind(rule).then_some(latest), ..next.section(rule as u32) };
            let (mut section, mut history, mut keeps) = (blank, snapshot::History::default(), Keeps::Nothing);
            if let Some((old, was)) = old.and_then(|old| Some((old, sections[old].take()?))) {
                let edit = Edit::between((&program, old), (next, rule));
                (keeps, section.counts) = (edit.keeps, was.counts);
                (must_finish[old], must_resolve[old]) = (keeps < Keeps::Events, !edit.keeps_episodes());
                if keeps == Keeps::All {
                    // A runtime keeps no ledger, so it must not replay what would now come out otherwise.
                    let own = histories.get_mut(old).filter(|_| edit.judges_alike());
                    (section, history) = (was, own.map(std::mem::take).unwrap_or_default());
                } else {
                    memories.push((rule as u32, edit.memory(&was, time)));
                    let fits = |it: &_| Stage::of_rule(next, rule, Gating::default()).restore(it, &|_| true).is_some();
                    section = edit.carry(was, time).filter(fits).unwrap_or(section);
                }
            }
            stored.rules.push(section);
            stored.repairs.iter_mut().for_each(|repairs| repairs.histories.push(std::mem::take(&mut history)));
            kept.push(keeps);
        }
        let mut runtime = Runtime::restore(next, &stored)?;
        for (rule, memory) in memories {
            runtime.task.operate(rule, |operator, context| {
                operator.remember_warmup(&memory);
                operator.remember(context, &memory, &|_| true);
            });
        }
        let is_renumbered = numbers.iter().enumerate().any(|(old, new)| new.is_some_and(|new| new != old));
        for history in runtime.repairs.iter_mut().flat_map(|it| &mut it.histories).filter(|_| is_renumbered) {
            History::rewrite(history, &|_| true, &|place| place.renumbered(&numbers));
        }
        for rule in (0..kept.len()).filter(|&rule| kept[rule] < Keeps::Events && is_blind(rule)) {
            for reader in next.readers(rule).filter(|&reader| kept[reader] >= Keeps::Events) {
                runtime.task.operate(reader as u32, |operator, context| operator.miss_input(context, latest));
            }
        }
        let resolve = |old: &mut Runtime, is_late: bool, time: Nanos, sink: &mut Sink| {
            for rule in (0..numbers.len()).filter(|&rule| must_resolve[rule] && must_finish[rule] == is_late) {
                let mut own = |found: crate::Match| _ = (found.reported.rule as usize == rule).then(|| sink(found));
                old.task.resolve_all(rule as u32, time, &mut own);
            }
        };
        resolve(self, false, time, sink);
        if finishes && latest > time {
            self.flush(&mut |found| _ = must_finish[found.reported.rule as usize].then(|| sink(found)));
        }
        resolve(self, true, time.max(self.task.now), sink);
        Some((runtime, kept))
    }
}
