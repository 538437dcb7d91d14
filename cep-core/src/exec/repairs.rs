//! Repair for a task of all rules, whose matches feed other rules at once.

use std::collections::BTreeSet;
use std::sync::Arc;

use cep_lang::{Nanos, Value};

use super::repair::{Delivery, EPOCH_BYTES, History, Input, Retention, Revisions, Shelf};
use super::rule::{Gating, Limits};
use super::stage::{Output, Product, Stage};
use super::task::{Sink, Task};
use crate::matches::Match;
use crate::place::{Place, Position};
use crate::route::Hit;
use crate::snapshot;

/// For each such time that a repair has cost, one more record is read before the next.
const COST_OF_A_RECORD: Nanos = 100;

/// How a runtime repairs.
#[derive(Clone)]
pub struct Repairing {
    /// How late an event may be.
    pub reach: Nanos,
    /// The most that all histories may hold.
    pub max_bytes: usize,
    /// Where they are kept, if not in memory.
    pub shelf: Option<Arc<dyn Shelf>>,
    /// See [`EPOCH_BYTES`].
    pub epoch_bytes: usize,
}

impl Repairing {
    /// In memory.
    pub fn new(reach: Nanos, max_bytes: usize) -> Repairing {
        Repairing { reach, max_bytes, shelf: None, epoch_bytes: EPOCH_BYTES }
    }
}

pub struct Repairs {
    pub settings: Repairing,
    /// By rule.
    pub histories: Vec<History>,
    pub position: Position,
    revisions: Revisions,
    /// The rules that have late inputs, each after how far it is from the sources.
    amended: BTreeSet<(usize, usize)>,
    depths: Vec<usize>,
    /// How many more records are to be read before the next repair, so that late ones are taken in together.
    pub debt: Nanos,
    /// How many inputs have been logged since the histories were last maintained.
    logged: usize,
}

impl Repairs {
    pub fn new(task: &mut Task, settings: Repairing, stored: Option<&snapshot::Repairs>) -> Repairs {
        let (plan, shelf) = (&task.program.plan, settings.shelf.as_deref());
        let history = |rule: usize| stored.and_then(|it| Some(History::restore(it.histories.get(rule)?, shelf)));
        let histories: Vec<_> = (0..plan.rules.len()).map(|rule| history(rule).unwrap_or_default()).collect();
        let depths = task.program.depths();
        let mut repairs = Repairs {
            amended: (0..histories.len())
                .filter(|&rule| histories[rule].has_late())
                .map(|it| (depths[it], it))
                .collect(),
            position: stored.map_or(Position::START, |stored| (&stored.position).into()),
            revisions: stored.map(|stored| Revisions::restore(&stored.revisions)).unwrap_or_default(),
            debt: stored.map_or(0, |stored| stored.debt),
            logged: 0,
            settings,
            histories,
            depths,
        };
        task.fed = Some(Vec::new());
        repairs.maintain(task);
        repairs
    }

    pub fn save(&self, task: &Task) -> snapshot::Repairs {
        let save = |(history, rule): (&History, u32)| match is_whole(task, rule, history) {
            true => history.save(true),
            false => snapshot::History::default(),
        };
        snapshot::Repairs {
            reach: self.settings.reach,
            max_bytes: self.settings.max_bytes as u64,
            position: (&self.position).into(),
            histories: self.histories.iter().zip(0..).map(save).collect(),
            revisions: self.revisions.save(),
            debt: self.debt,
        }
    }

    /// Events before this time are not repaired.
    pub fn floor(&self) -> Nanos {
        self.position.time.saturating_sub(self.settings.reach)
    }

    /// Logs an event that the task takes in order.
    #[inline]
    pub fn log(&mut self, cause: (&Place, Option<u64>), hits: &[Hit], values: &[Value]) {
        for hit in hits {
            if let Some(log) = self.histories[hit.rule as usize].log() {
                Input::Hit(hit, values).put(cause, false, log);
            }
        }
        self.logged += hits.len();
    }

    /// The task has taken all up to this time, and the event at `last`, with all that follows from those.
    pub fn advance(&mut self, task: &mut Task, time: Nanos, last: Option<&Place>) {
        for (place, id, routed) in task.fed.replace(Vec::new()).into_iter().flatten() {
            self.log((&place, Some(id)), &routed.hits, &routed.values);
        }
        let last = last.cloned().max(Some(Place::of_deadline(time))).map(|last| last.after_its_matches());
        self.position.advance(time, last.as_ref());
        // This looks at every rule, so there must have been much more work than that.
        let enough = (self.settings.epoch_bytes >> 8) * (1 + self.histories.len() / 64);
        if self.logged >= enough.max(self.histories.len()) && !self.is_due() {
            self.maintain(task);
        }
    }

    fn maintain(&mut self, task: &Task) {
        let Repairing { reach, max_bytes, epoch_bytes, .. } = self.settings;
        let retention = Retention { reach, floor: self.floor(), epoch_bytes, has_room: task.state_bytes <= max_bytes };
        for (history, rule) in self.histories.iter_mut().zip(0..) {
            if !is_whole(task, rule, history) {
                history.forget();
            }
            if !task.program.is_stateless(rule as usize) && task.is_sure(rule, self.position.time) {
                history.maintain((&self.position, task.operators[rule as usize].bytes), retention, || task.save(rule));
            }
        }
        let mut all = Vec::from_iter(&mut self.histories);
        History::keep_within(&mut all, max_bytes, self.settings.shelf.as_deref().zip(Some(task.max_state)));
        self.logged = 0;
    }

    /// Notes a late event, or the withdrawal of a match. Rules count it as dropped if it is within the reach, but
    /// beyond their history.
    pub fn amend(
        &mut self,
        task: &mut Task,
        cause: (&Place, Option<u64>),
        hits: &[Hit],
        values: &[Value],
        is_withdrawn: bool,
    ) {
        let is_in_reach = cause.0.time >= self.floor();
        self.position.advance(Nanos::MIN, Some(&cause.0.after_its_matches()));
        for hit in hits {
            let (rule, history) = (hit.rule as usize, &mut self.histories[hit.rule as usize]);
            if task.program.is_stateless(rule)
                || is_in_reach && history.reaches(cause.0) && is_whole(task, hit.rule, history)
            {
                history.amend(Input::Hit(hit, values), cause, is_withdrawn);
                self.amended.insert((self.depths[rule], rule));
            } else {
                task.counts[rule].dropped += u64::from(is_in_reach);
            }
        }
    }

    /// Whether late events wait. The task must not go on until they are repaired.
    pub fn is_due(&self) -> bool {
        !self.amended.is_empty()
    }

    pub fn repair(&mut self, task: &mut Task, sink: &mut Sink) {
        let (program, mut all) = (Arc::clone(&task.program), Vec::new());
        let limits = Limits {
            watermark: self.position.time,
            vouched_until: task.vouched_until,
            ended_at: task.ended_at,
            max_state: task.max_state,
        };
        self.debt = 0;
        while let Some((_, rule)) = self.amended.pop_first() {
            let (like, number) = (Stage::of_rule(&program, rule, Gating::default()), rule as u32);
            let repair = self.histories[rule].repair(&like, task.warm_from(number), limits);
            let Some(repair) = repair.filter(|it| it.patch.as_ref().is_none_or(|it| task.patch(number, it).is_some()))
            else {
                self.histories[rule].forget();
                task.counts[rule].dropped += 1;
                continue;
            };
            self.debt += repair.cost / COST_OF_A_RECORD;
            for (kind, made) in repair.corrections.by_kind(program.plan.rules[rule].clear.is_some()) {
                for Output { place, id, product } in made {
                    let Product::Match(reported) = product else { continue };
                    if let Some(routed) = program.route_fields(rule, place.time, &reported.fields) {
                        self.amend(task, (&place, id), &routed.hits, &routed.values, kind.is_withdrawal());
                    }
                    all.push(Delivery { kind, place, reported, revision: 0, without: Vec::new() });
                }
            }
        }
        for Delivery { kind, reported, revision, .. } in self.revisions.arrange(all, self.floor()) {
            let matches = &mut task.counts[reported.rule as usize].matches;
            *matches = matches.saturating_add_signed(if kind.is_withdrawal() { -1 } else { 1 });
            sink(Match { program: Arc::clone(&program), reported, kind, revision });
        }
    }
}

/// A replay must not cross state that was dropped.
fn is_whole(task: &Task, rule: u32, history: &History) -> bool {
    history.horizon().is_none_or(|horizon| task.is_sure(rule, horizon))
}
