//! Which shards are primed at a change, from when, and up to where.

use std::collections::{BTreeMap, BTreeSet};

use cep_core::edit::{Edit, Keeps};
use cep_core::exec::Gating;
use cep_lang::{Nanos, Value};

use super::{Network, Origin, ShardId, StreamId, Succession, Unit, UnitId, Work};
use crate::format::frame::{Change, Mark, Priming, Progress, RuleChange};

/// How far the predecessors of a new network's shards have come.
#[derive(Default)]
pub(super) struct Standing {
    /// Those that keep their state.
    pub going_on: BTreeMap<ShardId, Progress>,
    /// Those of rules, edited or not.
    succeeded: BTreeMap<ShardId, Nanos>,
    /// By rule, where it is divided anew.
    left_off: BTreeMap<usize, Nanos>,
}

impl Standing {
    /// `progress` is that of some old shards. They take the place of any that were added before.
    pub fn add(&mut self, succession: &Succession, progress: &[Progress]) {
        let (old, new) = (&succession.old.graph, &succession.new.graph);
        let kept = BTreeSet::from_iter(succession.rules.iter().flatten());
        for it in progress {
            let successors = succession.shards[it.shard as usize].iter().copied();
            let goes_on = |shard: &ShardId| new.unit_of(*shard).rules().iter().any(|rule| kept.contains(rule));
            self.going_on.extend(successors.clone().filter(goes_on).map(|shard| (shard, *it)));
            let Work::Rule { rule, .. } = old.unit_of(it.shard).work else { continue };
            if let Some(rule) = succession.namesakes[rule].filter(|_| successors.len() == 0) {
                self.left_off.entry(rule).and_modify(|time| *time = it.time.min(*time)).or_insert(it.time);
            }
            self.succeeded.extend(successors.map(|shard| (shard, it.time)));
        }
    }

    /// The time up to which a version of a rule's shard has reported.
    pub fn left_off(&self, network: &Network, shard: ShardId) -> Option<Nanos> {
        self.succeeded.get(&shard).or_else(|| self.left_off.get(&network.graph.unit_of(shard).rule()?)).copied()
    }
}

impl Succession<'_> {
    /// A rule's events lie with its parts, so all of those must take over the old version's state at one time. Since
    /// rules share parts, that time is the same for all.
    pub(super) fn let_parts_inherit(&self, progress: &[Progress], primings: &mut [Priming]) {
        let (old, new) = (&self.old.graph, &self.new.graph);
        let (mut horizons, mut by_rule) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for it in progress {
            old.unit_of(it.shard).rules().iter().for_each(|&rule| horizons.entry(rule).or_default().push(it.horizon));
        }
        for (at, it) in primings.iter().enumerate() {
            new.unit_of(it.shard).rules().iter().for_each(|&rule| by_rule.entry(rule).or_default().push(at));
        }
        let (mut inheriting, mut begins) = (BTreeSet::new(), BTreeMap::new());
        for (rule, heir) in self.keeping_parts() {
            let Some((own, horizons)) = by_rule.get(&heir).zip(horizons.get(&rule)) else { continue };
            let from = own.iter().map(|&at| primings[at].from).fold(Nanos::MIN, Nanos::max);
            let is_needed = own.iter().any(|&at| from.saturating_add(new.program.span(heir)) >= primings[at].cut_over);
            let horizon = horizons.iter().copied().max().flatten();
            let is_even = horizons.iter().all(|it| it.is_some() == horizon.is_some());
            if from > Nanos::MIN && is_even && (is_needed || horizon.is_some_and(|horizon| horizon <= from)) {
                inheriting.extend(own.iter().copied());
                begins.insert(heir, from.max(horizon.unwrap_or(from)));
            }
        }
        let shared = || new.units.iter().map(Unit::rules).filter(|rules| rules.len() > 1).flatten();
        let of_all = shared().filter_map(|rule| begins.get(rule)).max().copied();
        let shared = BTreeSet::from_iter(shared());
        for at in inheriting {
            let rules = new.unit_of(primings[at].shard).rules();
            let from = if shared.contains(&rules[0]) { of_all } else { begins.get(&rules[0]).copied() };
            primings[at] = Priming { from: from.unwrap_or(primings[at].from), parts_inherit: true, ..primings[at] };
        }
    }

    /// The edited rules, old and new, whose parts can each go on from what the same part held.
    fn keeping_parts(&self) -> Vec<(usize, usize)> {
        let (was, is) = (self.old.parts_by_rule(), self.new.parts_by_rule());
        let mut origins = BTreeMap::<_, BTreeSet<_>>::new();
        for (shard, heirs) in self.old.graph.shards.iter().zip(&self.shards) {
            heirs
                .iter()
                .for_each(|&heir| _ = origins.entry(self.new.graph.shard(heir).unit).or_default().insert(shard.unit));
        }
        // Two parts that become one have not passed on the same events.
        let is_kept = |(old, new): (&UnitId, &UnitId)| {
            let is_alike = self.old.graph.units[*old].label() == self.new.graph.units[*new].label();
            is_alike && origins.get(new).is_none_or(|origins| origins.iter().eq([old]))
        };
        let keeps = |(&rule, (parts, gating)): (&usize, &(Vec<UnitId>, Gating))| {
            let heir = self.namesakes[rule].filter(|_| self.rules[rule].is_none())?;
            let (own, _) = is.get(&heir).filter(|(own, same)| own.len() == parts.len() && same == gating)?;
            (parts.iter().zip(own).all(is_kept) && self.edit(rule)?.keeps_parts()).then_some((rule, heir))
        };
        was.iter().filter_map(keeps).collect()
    }

    /// The new pulls that are not primed with the summons of the past, or only with some.
    pub fn new_pulls(&self, progress: &[Progress], primings: &[Priming]) -> Vec<Progress> {
        let (graph, heirs) = (&self.new.graph, BTreeSet::from_iter(self.shards.iter().flatten()));
        let anew = BTreeSet::from_iter(primings.iter().filter(|it| !it.parts_inherit).map(|it| it.shard));
        let is_new =
            |shard: &ShardId| graph.unit_of(*shard).is_pull() && !heirs.contains(shard) && !anew.contains(shard);
        let time = progress.iter().map(|it| it.time).fold(Nanos::MIN, Nanos::max);
        (0..graph.shards.len() as ShardId).filter(is_new).map(|shard| Progress { shard, time, horizon: None }).collect()
    }
}

impl Network {
    /// The shards of rules that are `going_on` keep their state, and so do their parts, which must be listed too. A rule's other shards take over
    /// where it has `left_off`, if it has. The past of some streams is `owed` to shards that are not primed.
    pub(crate) fn primings(
        &self,
        going_on: &BTreeMap<ShardId, Progress>,
        left_off: &dyn Fn(ShardId) -> Option<Nanos>,
        marks: &[Mark],
        owed: &BTreeSet<StreamId>,
    ) -> Vec<Priming> {
        let (graph, shards) = (&self.graph, 0..self.graph.shards.len() as ShardId);
        // A rule that goes on may have had events from a source that is gone, even if all its sources are new.
        let (earliest, marks) = (marks.iter().map(|mark| mark.whole_from).min(), self.by_source(marks));
        let (whole_from, mut is_primed) = (self.whole_from(going_on, &marks), vec![false; shards.len()]);
        let is_stateless = |shard| graph.is_stateless(shard);
        for shard in shards.clone().rev() {
            let is_read = |stream: &StreamId| graph.stream(*stream).readers.iter().any(|&it| is_primed[it as usize]);
            let is_wanted = graph.shard(shard).outputs.iter().any(|stream| is_read(stream) || owed.contains(stream));
            is_primed[shard as usize] = match (&graph.unit_of(shard).work, going_on.get(&shard)) {
                (Work::Rule { .. }, None) => true,
                (Work::Rule { .. }, Some(it)) => {
                    is_wanted && is_stateless(shard) && whole_from[shard as usize] <= it.time
                }
                (_, going_on) => is_wanted && going_on.is_none(),
            };
        }
        let priming = |shard: ShardId| {
            let rules = graph.rules_served_by(shard);
            // What a shared part tells after one rule's cut-over must not be news to another that has not come to its own.
            let cut_over =
                rules.iter().map(|&it| left_off(it).unwrap_or_else(|| self.now_for(it, &marks))).max().unwrap_or(0);
            let has_left_off = rules.iter().any(|&it| left_off(it).is_some());
            let from = whole_from[shard as usize].max(earliest.filter(|_| has_left_off).unwrap_or(Nanos::MIN));
            Priming { shard, from: if is_stateless(shard) { Nanos::MIN } else { from }, cut_over, parts_inherit: false }
        };
        shards.filter(|&shard| is_primed[shard as usize]).map(priming).collect()
    }

    /// By shard, the time from which it can make its rows again.
    pub(super) fn whole_from(
        &self,
        going_on: &BTreeMap<ShardId, Progress>,
        marks: &BTreeMap<usize, &Mark>,
    ) -> Vec<Nanos> {
        let (graph, mut whole_from) = (&self.graph, Vec::new());
        for shard in 0..graph.shards.len() as ShardId {
            let of_stream = |stream| match graph.stream(stream).origin {
                Origin::Source(source) => marks.get(&source).map_or(Nanos::MIN, |mark| mark.whole_from),
                Origin::Shard(maker) => whole_from[maker as usize],
            };
            let from = graph.inputs(shard).map(of_stream).max().unwrap_or(Nanos::MIN);
            whole_from.push(match going_on.get(&shard) {
                // It has no history, so it is primed once more for the rules that take its matches.
                Some(progress) if graph.is_stateless(shard) && from <= progress.time => from,
                Some(progress) => progress.horizon.unwrap_or(progress.time.saturating_add(1)),
                None => from,
            });
        }
        whole_from
    }

    /// What becomes of the rules of an earlier network, given its sources' marks.
    pub fn change_from(&self, old: &Network, marks: &[Mark]) -> Change {
        let (rules, was) = (self.rule_changes(old, marks), &old.graph.program);
        let started =
            Vec::from_iter(rules.iter().filter(|it| it.keeps != Keeps::All.to_string()).map(|it| it.name.clone()));
        let removed = was.plan.rules.iter().zip(was.namesakes(&self.graph.program)).filter(|(_, next)| next.is_none());
        Change {
            kept: (self.graph.program.plan.rules.len() - started.len()) as u64,
            removed: removed.map(|(rule, _)| rule.name.to_string()).collect(),
            started,
            rules,
            ..Change::default()
        }
    }

    fn rule_changes(&self, old: &Network, marks: &[Mark]) -> Vec<RuleChange> {
        let (graph, was, marks) = (&self.graph, &old.graph.program, self.by_source(marks));
        let (cut_before, cut_now) = (old.parts_by_rule(), self.parts_by_rule());
        let keeping = Succession::between(old, self).keeping_parts();
        let mut shards = vec![Vec::new(); graph.program.plan.rules.len()];
        (0..graph.shards.len() as ShardId)
            .for_each(|it| _ = graph.unit_of(it).rule().map(|rule| shards[rule].push(it)));
        let change = |((rule, old), shards): ((usize, Option<usize>), Vec<ShardId>)| {
            let edit = old.map(|old| Edit::between((was, old), (&graph.program, rule)));
            let loses_parts =
                |old| (cut_before.contains_key(&old) || cut_now.contains_key(&rule)) && !keeping.contains(&(old, rule));
            let keeps = match edit {
                Some(edit) if edit.is_none() => return None,
                // Its events lie with parts that it no longer has, or in a form that its parts cannot take.
                Some(edit) if edit.keeps == Keeps::Events && old.is_some_and(loses_parts) => Keeps::Memory,
                _ => edit.map_or(Keeps::Nothing, |edit| edit.keeps),
            };
            let sources = graph.sources_of(shards.iter().flat_map(|&shard| graph.inputs(shard)));
            let lacks = |mark: &&&Mark| mark.whole_from.saturating_add(graph.program.span(rule)) > mark.watermark;
            let known = sources.iter().filter_map(|source| marks.get(source)).filter(|_| keeps < Keeps::All);
            let gap = known.filter(lacks).map(|mark| mark.whole_from).max().filter(|from| *from > Nanos::MIN);
            let (name, is_new) = (graph.program.plan.rules[rule].name.to_string(), old.is_none());
            Some(RuleChange {
                name,
                keeps: keeps.to_string(),
                is_new,
                gap_until: gap.map(|it| Value::Time(it).to_string()),
            })
        };
        graph.program.namesakes(was).into_iter().enumerate().zip(shards).filter_map(change).collect()
    }

    /// For each rule that has parts, those in the order of their labels, and how they feed it.
    pub(crate) fn parts_by_rule(&self) -> BTreeMap<usize, (Vec<UnitId>, Gating)> {
        let mut all = BTreeMap::<_, (Vec<_>, _)>::new();
        for (number, unit) in self.graph.units.iter().enumerate() {
            match unit.work {
                Work::Rule { rule, gating, .. } => _ = all.entry(rule).and_modify(|(_, known)| *known = gating),
                _ => unit.rules().iter().for_each(|&rule| all.entry(rule).or_default().0.push(number)),
            }
        }
        all.values_mut().for_each(|(parts, _)| parts.sort_by_key(|&part| self.graph.units[part].label()));
        all
    }

    pub(super) fn by_source<'m>(&self, marks: &'m [Mark]) -> BTreeMap<usize, &'m Mark> {
        marks.iter().filter_map(|mark| Some((self.source(&mark.source)?, mark))).collect()
    }

    /// How far a new shard's sources have come. One on the wall clock that is behind the others is only away.
    fn now_for(&self, shard: ShardId, marks: &BTreeMap<usize, &Mark>) -> Nanos {
        let known = self.graph.sources_of(self.graph.inputs(shard)).into_iter().filter_map(|source| marks.get(&source));
        let (by_wall, by_events): (Vec<&&Mark>, _) = known.partition(|mark| mark.can_be_missed);
        let times = by_events.iter().map(|mark| mark.watermark).chain(by_wall.iter().map(|mark| mark.watermark).max());
        times.min().unwrap_or(Nanos::MIN)
    }
}
