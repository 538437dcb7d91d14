//! Which shards are primed at a change, from when, and up to where.

use std::collections::{BTreeMap, BTreeSet};

use cep_core::edit::{Edit, Keeps};
use cep_core::exec::Gating;
use cep_lang::{Nanos, Value};

use super::{Network, Origin, ShardId, StreamId, Succession, Work};
use crate::format::frame::{Change, Mark, Priming, Progress, RuleChange};

impl Succession<'_> {
    /// `progress` is that of the old shards, and `marks` are those of the sources.
    pub fn primings(&self, progress: &[Progress], marks: &[Mark]) -> Vec<Priming> {
        let (old, mut going_on, mut succeeded, mut left_off) =
            (&self.old.graph, BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let rule_of = |shard| if let Work::Rule { rule, .. } = old.unit_of(shard).work { Some(rule) } else { None };
        for (progress, rule) in progress.iter().filter_map(|it| Some((it, rule_of(it.shard)?))) {
            let successors = &self.shards[progress.shard as usize];
            going_on.extend(successors.iter().filter(|_| self.rules[rule].is_some()).map(|&shard| (shard, *progress)));
            succeeded.extend(successors.iter().map(|&shard| (shard, progress.time)));
            if let Some(rule) = self.namesakes[rule].filter(|_| successors.is_empty()) {
                left_off
                    .entry(rule)
                    .and_modify(|time: &mut Nanos| *time = progress.time.min(*time))
                    .or_insert(progress.time);
            }
        }
        let rule_of = |shard: ShardId| self.new.graph.unit_of(shard).rule();
        let left_off = |shard| succeeded.get(&shard).or_else(|| left_off.get(&rule_of(shard)?)).copied();
        let mut primings = self.new.primings(&going_on, &left_off, marks);
        self.let_parts_inherit(progress, &mut primings);
        primings
    }

    /// A rule's events lie with its parts, so all of those must take over the old version's state at one time.
    fn let_parts_inherit(&self, progress: &[Progress], primings: &mut [Priming]) {
        let (old, new) = (&self.old.graph, &self.new.graph);
        let (mut horizons, mut by_rule) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        progress.iter().for_each(|it| horizons.entry(old.unit_of(it.shard).rule()).or_default().push(it.horizon));
        primings.iter_mut().for_each(|it| by_rule.entry(new.unit_of(it.shard).rule()).or_default().push(it));
        let (was, is) = (self.old.parts_by_rule(), self.new.parts_by_rule());
        for (&rule, parts) in was.iter().filter(|(rule, _)| self.rules[**rule].is_none()) {
            let heir = self.namesakes[rule].filter(|heir| is.get(heir) == Some(parts));
            let heir = heir.filter(|_| self.edit(rule).is_some_and(|edit| edit.keeps_parts()));
            let Some((heir, horizons)) = heir.zip(horizons.get(&Some(rule))) else { continue };
            let Some(own) = by_rule.get_mut(&Some(heir)) else { continue };
            let from = own.iter().map(|it| it.from).fold(Nanos::MIN, Nanos::max);
            let is_needed = own.iter().any(|it| from.saturating_add(new.program.span(heir)) >= it.cut_over);
            let horizon = horizons.iter().copied().max().flatten();
            let is_even = horizons.iter().all(|it| it.is_some() == horizon.is_some());
            if from > Nanos::MIN && is_even && (is_needed || horizon.is_some_and(|horizon| horizon <= from)) {
                own.iter_mut().for_each(|it| (it.from, it.parts_inherit) = (from.max(horizon.unwrap_or(from)), true));
            }
        }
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
    /// The shards of rules that are `going_on` keep their state, and so do their parts. A rule's other shards take over
    /// where it has `left_off`, if it has.
    pub(crate) fn primings(
        &self,
        going_on: &BTreeMap<ShardId, Progress>,
        left_off: &dyn Fn(ShardId) -> Option<Nanos>,
        marks: &[Mark],
    ) -> Vec<Priming> {
        let (graph, shards) = (&self.graph, 0..self.graph.shards.len() as ShardId);
        // A rule that goes on may have had events from a source that is gone, even if all its sources are new.
        let (earliest, marks) = (marks.iter().map(|mark| mark.whole_from).min(), self.by_source(marks));
        let is_stateless =
            |shard| matches!(graph.unit_of(shard).work, Work::Rule { rule, .. } if graph.program.is_stateless(rule));
        // By shard, the time from which it can make its rows again.
        let (mut whole_from, mut is_primed) = (Vec::new(), vec![false; shards.len()]);
        let of_stream = |whole_from: &[Nanos], stream: StreamId| match graph.stream(stream).origin {
            Origin::Source(source) => marks.get(&source).map_or(Nanos::MIN, |mark| mark.whole_from),
            Origin::Shard(maker) => whole_from[maker as usize],
        };
        for shard in shards.clone() {
            let from = graph.inputs(shard).map(|stream| of_stream(&whole_from, stream)).max().unwrap_or(Nanos::MIN);
            whole_from.push(match going_on.get(&shard) {
                // It has no history, so it is primed once more for the rules that take its matches.
                Some(progress) if is_stateless(shard) && from <= progress.time => from,
                Some(progress) => progress.horizon.unwrap_or(progress.time.saturating_add(1)),
                None => from,
            });
        }
        for shard in shards.clone().rev() {
            let mut readers = graph.shard(shard).outputs.iter().flat_map(|&stream| &graph.stream(stream).readers);
            let is_wanted = readers.any(|&reader| is_primed[reader as usize]);
            is_primed[shard as usize] = match (&graph.unit_of(shard).work, going_on.get(&shard)) {
                (Work::Rule { .. }, None) => true,
                (Work::Rule { .. }, Some(it)) => {
                    is_wanted && is_stateless(shard) && whole_from[shard as usize] <= it.time
                }
                _ => is_wanted,
            };
        }
        let priming = |shard: ShardId| {
            let mut of_rule = shard;
            while let Work::Part { .. } = graph.unit_of(of_rule).work {
                of_rule = graph.stream(graph.shard(of_rule).outputs[0]).readers[0];
            }
            let is_filter = graph.unit_of(shard).rule().is_none();
            let cut_over =
                if is_filter { 0 } else { left_off(of_rule).unwrap_or_else(|| self.now_for(of_rule, &marks)) };
            let from = whole_from[shard as usize].max(left_off(of_rule).and(earliest).unwrap_or(Nanos::MIN));
            Priming { shard, from: if is_stateless(shard) { Nanos::MIN } else { from }, cut_over, parts_inherit: false }
        };
        shards.filter(|&shard| is_primed[shard as usize]).map(priming).collect()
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
        let mut shards = vec![Vec::new(); graph.program.plan.rules.len()];
        (0..graph.shards.len() as ShardId)
            .for_each(|it| _ = graph.unit_of(it).rule().map(|rule| shards[rule].push(it)));
        let change = |((rule, old), shards): ((usize, Option<usize>), Vec<ShardId>)| {
            let edit = old.map(|old| Edit::between((was, old), (&graph.program, rule)));
            let (before, now) = (old.and_then(|old| cut_before.get(&old)), cut_now.get(&rule));
            let keeps = match edit {
                Some(edit) if edit.is_none() => return None,
                // Its events lie with parts that it no longer has, or in a form that its parts cannot take.
                Some(edit)
                    if edit.keeps == Keeps::Events && (before != now || now.is_some() && !edit.keeps_parts()) =>
                {
                    Keeps::Memory
                }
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

    /// For each rule that has parts, their names and how they feed it.
    pub(crate) fn parts_by_rule(&self) -> BTreeMap<usize, (Vec<&str>, Gating)> {
        let mut all = BTreeMap::<_, (Vec<_>, _)>::new();
        for unit in &self.graph.units {
            match unit.work {
                Work::Part { rule, .. } => all.entry(rule).or_default().0.push(unit.name.as_str()),
                Work::Rule { rule, gating, .. } => _ = all.entry(rule).and_modify(|(_, known)| *known = gating),
                _ => {}
            }
        }
        all
    }

    fn by_source<'m>(&self, marks: &'m [Mark]) -> BTreeMap<usize, &'m Mark> {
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
