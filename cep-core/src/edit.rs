//! What a new version of a rule can take over from the one before.

use std::collections::HashMap;

use cep_lang::plan::{Condition, Expr, Mode, Plan, Rule, Shape, Step, Var, Window};
use cep_lang::{Nanos, Value};

use crate::decode::fields_read;
use crate::program::Program;
use crate::snapshot::{self, Memory, Remembered};

/// How much of its state a rule keeps through an edit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Keeps {
    /// It is new, or its key has changed.
    Nothing,
    /// Its steps have changed. Each key keeps its `suppress`, its episode, and what a leading `not` has seen.
    Memory,
    /// It has the same key and steps, so each key also keeps the events of its attempts or its window.
    Events,
    /// It holds the same as before for the same events, so it goes on as it was.
    All,
}

impl std::fmt::Display for Keeps {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Two versions of one rule.
pub struct Edit<'p> {
    old: Version<'p>,
    new: Version<'p>,
    /// What the new one keeps.
    pub keeps: Keeps,
}

#[derive(Clone, Copy)]
struct Version<'p> {
    program: &'p Program,
    plan: &'p Plan,
    rule: &'p Rule,
    number: usize,
}

/// Each of these spells out a part of a rule by names, so that it does not depend on the rest of its plan.
impl<'p> Version<'p> {
    fn of((program, number): (&'p Program, usize)) -> Version<'p> {
        Version { program, plan: &program.plan, rule: &program.plan.rules[number], number }
    }

    fn of_steps<T>(self, part: impl Fn(&Step, &dyn Fn(&Expr) -> String) -> T) -> Vec<T> {
        let fields = |step: &Step| &self.plan.types[step.event_type].fields;
        self.rule.steps.iter().map(|step| part(step, &|expr| expr.name(fields(step)))).collect()
    }

    /// The types of all that it reads.
    fn reads(self) -> String {
        let field = |(event_type, at): (usize, usize)| snapshot::field_name(&self.plan.types[event_type].fields[at]);
        let (mut fields, aggregates): (Vec<_>, _) =
            (fields_read(self.rule).into_iter().map(field).collect(), &self.rule.aggregates);
        fields.sort();
        format!("{fields:?}{:?}", Vec::from_iter(aggregates.iter().map(|aggregate| &aggregate.ty)))
    }

    fn text(self) -> (u64, String, Vec<String>) {
        let emitted = self.plan.types[self.plan.match_type(self.number)].fields.iter().map(snapshot::field_name);
        (self.plan.spellings[self.number], self.reads(), emitted.collect())
    }

    /// Steps of different types may spell it differently, so it goes by its names and by one step.
    fn key(self) -> Vec<String> {
        let mut spellings = self.of_steps(|step, name| step.key.iter().map(name).collect::<Vec<_>>().join(", "));
        spellings.truncate(self.rule.steps.len() - self.rule.clocks.iter().count());
        spellings.iter_mut().for_each(|spelling| spelling.insert_str(0, &self.rule.key.join(",")));
        spellings
    }

    fn steps(self) -> String {
        let steps = self.of_steps(|step, _| self.plan.types[step.event_type].name.clone());
        let roles = match &self.rule.shape {
            Shape::Pattern(it) => format!("{:?}", (it.pattern.steps(), it.absent_before)),
            Shape::Window(windowing) => format!("{:?}", std::mem::discriminant(&windowing.window)),
        };
        format!("{steps:?}{:?}{:?}{roles}", self.key(), self.rule.until)
    }

    /// What a pattern's runs rest on, beside the events that it is given and its bounds.
    fn runs(self) -> Option<String> {
        let Shape::Pattern(matching) = &self.rule.shape else { return None };
        let aggregates = self.program.section(self.number as u32).aggregates;
        let spelled = |condition: &Condition, name: &dyn Fn(&Expr) -> String| {
            let read = |var: &Var| if let Var::Aggregate(at) = var { aggregates.get(*at) } else { None };
            format!("{} {:?}", name(&condition.expr), Vec::from_iter(condition.expr.vars().into_iter().map(read)))
        };
        let relations = self.of_steps(|step, name| Vec::from_iter(step.relations.iter().map(|it| spelled(it, name))));
        let checks = Vec::from_iter(self.rule.checks.iter().map(|it| spelled(&it.condition, &|expr| expr.name(&[]))));
        let timed = Vec::from_iter(matching.absent_after.iter().map(|absence| absence.lasting.is_some()));
        Some(format!(
            "{:?}",
            (&matching.pattern, matching.mode, matching.strict, matching.any, timed, relations, checks)
        ))
    }

    /// All that its state rests on. That leaves out `meta`, most of `emit`, and the `where` of a window whose keys
    /// never sleep.
    fn detection(self) -> String {
        let Rule { shape, clear, suppress, warmup, .. } = self.rule;
        let filters = self.of_steps(|step, name| Vec::from_iter(step.filters.iter().map(|it| name(&it.expr))));
        let bounds = match shape {
            Shape::Pattern(matching) => format!("{:?}", (matching.within, &matching.absent_after)),
            Shape::Window(windowing) => {
                let may_sleep = self.program.compiled(self.number as u32).layout.may_sleep;
                format!("{:?}", (windowing, self.zone(), may_sleep.then(|| self.verdicts().0)))
            }
        };
        let (section, rest) = (self.program.section(self.number as u32), (clear.is_some(), suppress, warmup));
        let stored = (section.columns, section.aggregates);
        format!("{:?}", (self.steps(), self.runs(), self.reads(), filters, bounds, stored, rest))
    }

    /// What decides whether its state is a match, and the rows of the tables that it reads after its filters.
    fn verdicts(self) -> (Vec<String>, Vec<&'p HashMap<Value, Vec<Value>>>) {
        let Rule { steps, checks, each, clear, aggregates, is_listed, .. } = self.rule;
        let of_steps = steps.iter().flat_map(|step| &step.relations).chain(each.iter().flat_map(|each| &each.checks));
        let judged = Vec::from_iter(checks.iter().map(|check| &check.condition).chain(clear).map(|it| &it.expr));
        let read = of_steps
            .map(|it| &it.expr)
            .chain(aggregates.iter().flat_map(|it| &it.arguments))
            .chain(is_listed)
            .chain(judged.clone());
        let rows = |part: &'p Expr| if let Expr::Lookup(table, ..) = part { Some(&table.rows) } else { None };
        (judged.iter().map(|it| it.name(&[])).collect(), read.flat_map(Expr::parts).filter_map(rows).collect())
    }

    fn zone(self) -> Option<&'p str> {
        self.rule.zone.as_ref()?.iana_name()
    }

    fn within(self) -> Nanos {
        self.program.compiled(self.number as u32).analysis.within
    }
}

/// For each rule of one program, the rule of the next that goes on from its state as it is.
pub fn successors(old: &Program, new: &Program) -> Vec<Option<usize>> {
    let keeps_all = |rule: usize, next: usize| Edit::between((old, rule), (new, next)).keeps == Keeps::All;
    old.namesakes(new).into_iter().enumerate().map(|(rule, next)| next.filter(|&next| keeps_all(rule, next))).collect()
}

impl<'p> Edit<'p> {
    /// Each is a program and the number of the rule there.
    pub fn between(old: (&'p Program, usize), new: (&'p Program, usize)) -> Edit<'p> {
        let (old, new) = (Version::of(old), Version::of(new));
        let keeps = match () {
            _ if old.text() == new.text() || old.detection() == new.detection() => Keeps::All,
            _ if old.steps() == new.steps() => Keeps::Events,
            _ if old.key().iter().any(|spelling| new.key().contains(spelling)) => Keeps::Memory,
            _ => Keeps::Nothing,
        };
        Edit { old, new, keeps }
    }

    /// Whether nothing has changed but layout, comments, or what it does not read.
    pub fn is_none(&self) -> bool {
        self.old.text() == self.new.text()
    }

    /// Whether the new version, given the inputs that the old one has had, would find the same matches.
    pub fn judges_alike(&self) -> bool {
        self.keeps == Keeps::All && self.old.verdicts() == self.new.verdicts()
    }

    /// Whether the tables that it reads after its filters have the same rows.
    pub fn keeps_tables(&self) -> bool {
        self.old.verdicts().1 == self.new.verdicts().1
    }

    /// Whether the matches of both have the same fields, and the same names for the parts of their keys.
    pub fn keeps_fields(&self) -> bool {
        self.old.text().2 == self.new.text().2 && self.old.rule.key == self.new.rule.key
    }

    /// Whether the new version will resolve the episodes that the old one has reported.
    pub fn keeps_episodes(&self) -> bool {
        self.keeps >= Keeps::Memory && self.new.rule.clear.is_some()
    }

    /// Whether the parts of the new version can go on from what equal parts of the old one hold.
    pub fn keeps_parts(&self) -> bool {
        let panes = |it: Version| match it.rule.shape {
            Shape::Window(windowing) => Some(format!("{:?}", windowing.window)),
            Shape::Pattern(_) => None,
        };
        let [old, new] = [self.old, self.new].map(|it| it.program.section(it.number as u32).aggregates);
        let has_sums = panes(self.new).is_none() || new.iter().all(|it| old.contains(it));
        self.keeps >= Keeps::Events && panes(self.old) == panes(self.new) && has_sums
    }

    /// See [`Program::span`].
    pub fn span(&self) -> Nanos {
        self.new.program.span(self.new.number)
    }

    /// Whether an attempt that the old version has reported at its deadline would be again at a later one.
    pub(crate) fn puts_off_deadlines(&self) -> bool {
        let reach = |it: Version| it.program.compiled(it.number as u32).analysis.reach;
        let is_once = matches!(&self.new.rule.shape, Shape::Pattern(matching) if matching.mode != Mode::All);
        self.keeps == Keeps::Events && is_once && reach(self.new) > reach(self.old)
    }

    /// What the old version's section at this time holds that its readers have been told of.
    pub(crate) fn memory(&self, section: &snapshot::Rule, time: Nanos) -> Memory {
        let (old, new) = (self.old.rule, self.new.rule);
        let moved = |time: Option<Nanos>, from: Option<Nanos>, to: Option<Nanos>| {
            Some(time?.saturating_sub(from?).saturating_add(to?))
        };
        let bars = matches!(&new.shape, Shape::Pattern(matching) if !matching.absent_before.is_empty());
        let remembered = |key: snapshot::Key| {
            let barred_until = key.runs.and_then(|runs| runs.barred_until);
            let (episode, since) = key.window.map(|window| (window.episode, window.since)).unwrap_or_default();
            Remembered {
                key: key.key,
                quiet_until: moved(key.quiet_until, old.suppress, new.suppress),
                barred_until: moved(barred_until, Some(self.old.within()), bars.then(|| self.new.within()))
                    .filter(|until| *until > time),
                episode,
                since,
            }
        };
        let matters = |it: &Remembered| it.quiet_until.or(it.barred_until).is_some() || it.episode != 0;
        let keys = section.keys().flatten().filter(|_| self.keeps >= Keeps::Memory).map(remembered).filter(matters);
        Memory {
            has_predecessor: true,
            time,
            warm_from: moved(section.warm_from, old.warmup, new.warmup).filter(|_| self.keeps >= Keeps::Memory),
            keys: keys.collect(),
            is_of_all_keys: false,
        }
    }

    /// The old version's section at this time as the new one can restore it, unless it keeps no events. Values that the
    /// old one did not read are null.
    pub(crate) fn carry(&self, mut section: snapshot::Rule, time: Nanos) -> Option<snapshot::Rule> {
        (self.keeps >= Keeps::Events).then_some(())?;
        let (running, new) = (self.new.program.section(self.new.number as u32), self.new.rule);
        section.columns.extend(Vec::from_iter(running.columns.into_iter().filter(|it| !section.columns.contains(it))));
        section.held.iter_mut().for_each(|held| (held.states, held.began, held.met) = Default::default());
        let has_aggregates = running.aggregates.iter().all(|it| section.aggregates.contains(it));
        let (has_same_runs, memory) = (self.old.runs() == self.new.runs(), self.memory(&section, section.now));
        let carry = |mut key: snapshot::Key| {
            key.quiet_until = None;
            match (&self.old.rule.shape, &new.shape, &mut key.window) {
                (Shape::Window(was), Shape::Window(is), Some(window)) => {
                    let is_summed_up = window.count > key.events.len() as u64;
                    match (was.window, is.window) {
                        (Window::LastEvents(_), Window::LastEvents(most)) => {
                            key.events.drain(..key.events.len().saturating_sub(most));
                            (window.count, window.partials) = (key.events.len() as u64, Vec::new());
                        }
                        (Window::Every { size, every }, Window::Every { size: to, every: each }) => {
                            ((size, every, self.old.zone()) == (to, each, self.new.zone())).then_some(())?
                        }
                        _ => {}
                    }
                    // It may have slept through judgements that now come out otherwise.
                    window.latest = window.latest.min(time.max(section.now));
                    window.episode = match window.episode {
                        snapshot::Window::PENDING | snapshot::Window::OVERDUE if is.hold.is_none() => 0,
                        snapshot::Window::UNRESOLVED if new.clear.is_none() => snapshot::Window::REPORTED,
                        episode => episode * u32::from(is.episodic),
                    };
                    (has_aggregates || !is_summed_up).then_some(key)
                }
                _ if has_same_runs => {
                    key.runs.iter_mut().for_each(|runs| runs.barred_until = None);
                    Some(key)
                }
                // The events that ended attempts are not retained, so a replay could bring those attempts back.
                (Shape::Pattern(was), ..) => {
                    let taking = was.pattern.steps() | was.absent_before | self.old.rule.until;
                    let is_safe = !was.strict && (0..new.steps.len()).all(|step| taking.has(step));
                    key.events.retain(|event| !event.is_used);
                    (is_safe || key.runs.is_none()).then_some(snapshot::Key { runs: None, ..key })
                }
                _ => None,
            }
        };
        let mut carried = snapshot::Rule { warm_from: memory.warm_from, ..section.clone() };
        carried.set_keys(section.keys().flatten().filter_map(carry));
        Some(carried)
    }
}
