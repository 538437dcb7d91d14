//! Which shards are primed at a change, from when, and up to where.

use std::collections::{BTreeMap, BTreeSet};

use cep_core::edit::{Edit, Keeps};
use cep_lang::{Nanos, Value};

use super::{Network, Origin, ShardId, StreamId, Succession, Unit, Work};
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
        self.new.primings(&going_on, &left_off, marks)
    }
}

impl Network {
    /// The shards of rules that are `going_on` keep their state, and so do their gates. A rule's other shards take over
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
            let of_rule = match graph.unit_of(shard).work {
                Work::Gate { .. } => graph.stream(graph.shard(shard).outputs[0]).readers[0],
                _ => shard,
            };
            let is_filter = graph.unit_of(shard).rule().is_none();
            let cut_over =
                if is_filter { 0 } else { left_off(of_rule).unwrap_or_else(|| self.now_for(of_rule, &marks)) };
            let from = whole_from[shard as usize].max(left_off(of_rule).and(earliest).unwrap_or(Nanos::MIN));
            Priming { shard, from: if is_stateless(shard) { Nanos::MIN } else { from }, cut_over }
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
        let (cut_before, cut_now) = (old.rules_with_gates(), self.rules_with_gates());
        let mut shards = vec![Vec::new(); graph.program.plan.rules.len()];
        (0..graph.shards.len() as ShardId)
            .for_each(|it| _ = graph.unit_of(it).rule().map(|rule| shards[rule].push(it)));
        let change = |((rule, old), shards): ((usize, Option<usize>), Vec<ShardId>)| {
            let edit = old.map(|old| Edit::between((was, old), (&graph.program, rule)));
            let keeps = edit.as_ref().map_or(Some(Keeps::Nothing), |edit| (!edit.is_none()).then_some(edit.keeps))?;
            // Some of its events are with its gates, which have no heirs.
            let is_cut = cut_now.contains(&rule) || old.is_some_and(|old| cut_before.contains(&old));
            let keeps = if is_cut && keeps == Keeps::Events { Keeps::Memory } else { keeps };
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

    fn rules_with_gates(&self) -> BTreeSet<usize> {
        self.graph.units.iter().filter(|unit| matches!(unit.work, Work::Gate { .. })).filter_map(Unit::rule).collect()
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
