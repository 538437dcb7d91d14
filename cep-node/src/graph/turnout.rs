//! From what a network at rest has said of itself to where each shard of the next runs, and which rows it is told again.
//!
//! Some sites may be absent, and some may be back with an earlier deployment. A shard that is primed *lacks* the inputs
//! that an absent site makes, since their rows on the link may not have what it reads. Once the site is back they are
//! *owed*, and come from its history.

use std::collections::{BTreeMap, BTreeSet};

use cep_core::place::Watermark;
use cep_lang::{Nanos, Value};

use super::absence::{LEAST_HISTORY, whole_from};
use super::priming::Standing;
use super::{Away, Network, Obstacle, Origin, ShardId, StreamId, Succession, Work};
use crate::NodeId;
use crate::format::frame::{BarrierAck, Commit, Lack, Mark, Priming, Progress};

pub struct Turnout<'t> {
    pub next: &'t Network,
    /// The nodes that have answered, by their deployments. The one in force is the last.
    pub present: Vec<(Succession<'t>, &'t BarrierAck)>,
    pub away: Vec<Away<'t>>,
    /// Those of the present sources.
    pub marks: &'t [Mark],
    /// Those of the deployment in force.
    pub lacking: &'t [Lack],
    /// A node that is about to be mended or retired. It gets the shards whose streams no other makes, so that those stand still.
    pub vacant: Option<NodeId>,
    /// Whether it is the former.
    pub is_mending: bool,
}

type Lacks = BTreeMap<(ShardId, StreamId), Lack>;

impl Turnout<'_> {
    /// The parts of a commit that concern shards and streams. `placement` is where those begin that have no predecessor.
    pub fn plan(&self, mut placement: Vec<NodeId>) -> Result<Commit, Obstacle> {
        let (next, mut standing, mut progress) = (self.next, Standing::default(), BTreeMap::new());
        // All nodes have held their histories since the first site fell silent.
        let severed = self.away.iter().map(|site| site.absence.reached).min().unwrap_or(Nanos::MAX);
        self.place(&mut placement)?;
        for (succession, ack) in &self.present {
            standing.add(succession, &ack.progress);
            for it in &ack.progress {
                progress.extend(succession.shards[it.shard as usize].iter().map(|&heir| (heir, it.time)));
            }
        }
        for (shard, &node) in (0..).zip(&placement).filter(|(shard, _)| next.graph.unit_of(*shard).has_state()) {
            if let Some(site) = self.site_of(node) {
                let horizon = Some(whole_from(severed, next.graph.shard(shard).timing.reach));
                standing.going_on.insert(shard, Progress { shard, time: site.absence.reached, horizon });
            }
        }
        let marks =
            Vec::from_iter(self.marks.iter().cloned().chain(self.away.iter().flat_map(|site| site.marks(severed))));
        let earlier = self.earlier_lacks()?;
        let due = earlier.keys().map(|it| it.1).filter(|&stream| self.beyond(&placement, stream).is_none()).collect();
        let mut primings = next.primings(&standing.going_on, &|it| standing.left_off(next, it), &marks, &due);
        primings.retain(|it| self.site_of(placement[it.shard as usize]).is_none());
        self.present.iter().for_each(|(succession, ack)| succession.let_parts_inherit(&ack.progress, &mut primings));
        let change =
            self.present.last().map(|(in_force, _)| next.change_from(in_force.old, &marks)).unwrap_or_default();
        let mut commit = Commit { primings, change, ..Commit::default() };
        self.find_lacks(&placement, (&standing, &earlier), &mut commit)?;
        self.check_histories(&standing, &marks, &mut commit);
        for (succession, ack) in &self.present {
            commit.new_pulls.extend(succession.new_pulls(&ack.progress, &commit.primings));
        }
        commit.new_pulls.retain(|it| !standing.going_on.contains_key(&it.shard));
        commit.past_from = self.past_from(&commit);
        commit.rested =
            if next.terms.is_process { Vec::new() } else { next.rested(&marks, &progress, &commit.primings) };
        // Rows are still on their way from an absent site, and may have been lost with a vacant node.
        for (stream, rested) in (0..).zip(&mut commit.rested) {
            *rested =
                if self.vacant.is_some() || self.beyond(&placement, stream).is_some() { Nanos::MIN } else { *rested };
        }
        commit.placement = placement.into_iter().map(|node| node as u32).collect();
        commit.absent = self.away.iter().map(|site| (site.top as u32, site.crossing.clone())).collect();
        commit.change.absent = self.away.iter().map(|site| site.absence.node.clone()).collect();
        Ok(commit)
    }

    /// What does not pass from the deployment in force to the next, though it was not asked to go.
    pub fn losses(&self, commit: &Commit, retired: &[String]) -> Vec<String> {
        let Some((succession, ack)) = self.present.last() else { return Vec::new() };
        let (old, held, mut lost) = (succession.old, BTreeSet::from_iter(&ack.shards), BTreeSet::new());
        for (shard, number) in old.graph.shards.iter().zip(0..) {
            let (unit, heirs) = (&old.graph.units[shard.unit], &succession.shards[number as usize]);
            let is_away = heirs.iter().any(|&it| commit.absent.contains_key(&commit.placement[it as usize]));
            if unit.rules().iter().any(|&rule| succession.rules[rule].is_some())
                && (!held.contains(&number) && !is_away || heirs.is_empty())
            {
                let class = shard.class.iter().map(|value| format!(" {}", value.spelled())).collect::<String>();
                let part = format!("`{}`{}{class}", unit.name, if class.is_empty() { "" } else { " for" });
                lost.insert(format!("the state of {part}, as far as the history does not have its events"));
            }
        }
        let is_retired = |node: usize| retired.contains(&old.tree.sites[node].name);
        let (sources, sinks) =
            (old.sources.iter().filter(|it| is_retired(it.node)), old.sinks.iter().filter(|it| is_retired(it.node)));
        lost.extend(sources.map(|source| format!("what the source `{}` had not sent on", source.name)));
        lost.extend(sinks.map(|sink| format!("what the sink `{}` had not delivered", sink.name)));
        lost.into_iter().collect()
    }

    fn site_of(&self, node: NodeId) -> Option<&Away<'_>> {
        self.away.iter().find(|site| self.next.tree.is_under(node, site.top))
    }

    fn sender(&self, stream: StreamId) -> Option<&Away<'_>> {
        self.away.iter().find(|site| site.crossing.sends.binary_search(&stream).is_ok())
    }

    /// The absent site from which the rows of a stream come, or would.
    fn beyond(&self, placement: &[NodeId], stream: StreamId) -> Option<&Away<'_>> {
        let maker = |stream| match self.next.graph.stream(stream).origin {
            Origin::Source(source) => self.next.sources[source].node,
            Origin::Shard(maker) => placement[maker as usize],
        };
        self.next.graph.through_filter(stream).find_map(|it| self.sender(it).or_else(|| self.site_of(maker(it))))
    }

    /// A shard that belongs in an absent site is placed at its top, and does not run before that is back.
    fn place(&self, placement: &mut [NodeId]) -> Result<(), Obstacle> {
        let (graph, mut held, mut holders) = (&self.next.graph, BTreeSet::new(), BTreeMap::new());
        let mut made = BTreeSet::new();
        for (succession, ack) in &self.present {
            let all = ack.shards.iter().zip(&ack.nodes).map(|(&shard, &node)| (shard, node as usize));
            let trusted = all.filter(|(_, node)| self.vacant.is_none() || succession.node(*node) != self.vacant);
            succession.keep_in_place(placement, trusted.clone());
            held.extend(trusted.flat_map(|(shard, _)| &succession.shards[shard as usize]).copied());
            let is_whole = self.vacant.is_none() && self.away.is_empty();
            let same = if is_whole { Vec::new() } else { succession.streams() };
            made.extend(ack.made.iter().filter_map(|&stream| *same.get(stream as usize)?));
        }
        // A filter that was begun in place of one in the site has come further, and its readers must not go back.
        if let Some(site) = made.iter().find_map(|&stream| self.sender(stream)) {
            return Err(Obstacle(site.absence.node.clone(), "a filter runs on both sides of its link".into()));
        }
        for site @ Away { absence, succession, .. } in &self.away {
            for &shard in &absence.holds {
                let (heirs, rules) = (&succession.shards[shard as usize], succession.old.graph.unit_of(shard).rules());
                if rules.iter().any(|&it| succession.rules[it].is_none()) && heirs.iter().any(|it| held.contains(it)) {
                    return Err(site.obstacle(succession.old, shard, "runs on both sides of its link"));
                }
                holders.extend(heirs.iter().map(|&heir| (heir, site)));
            }
        }
        for shard in (0..graph.shards.len() as ShardId).rev() {
            let (at, unit, outputs) = (shard as usize, graph.unit_of(shard), &graph.shard(shard).outputs);
            let is_taken = |it: &StreamId| self.away.iter().any(|site| site.crossing.takes.binary_search(it).is_ok());
            let of_readers = || {
                let mut readers = outputs.iter().flat_map(|&it| &graph.stream(it).readers);
                readers.try_fold(None, |_, &reader| self.site_of(placement[reader as usize]).map(Some))?
            };
            let site = match unit.work {
                _ if unit.has_state() && held.contains(&shard) => None,
                _ if unit.has_state() && holders.contains_key(&shard) => Some(holders[&shard]),
                Work::Sink(_) | Work::Rule { .. } => graph.shard(shard).pin.and_then(|pin| self.site_of(pin)),
                _ => self.sender(outputs[0]).or_else(|| of_readers().filter(|_| !outputs.iter().any(is_taken))),
            };
            let above = || self.site_of(placement[at]).and_then(|site| self.next.tree.sites[site.top].parent);
            // A filter may have been begun beside one in a site, which was then lost with rows that only its readers lack.
            let is_doubtful = self.is_mending && matches!(unit.work, Work::Filter { .. });
            let is_made = held.contains(&shard) && outputs.iter().all(|it| made.contains(it));
            let vacant = self.vacant.filter(|_| is_doubtful || !is_made);
            placement[at] = site.map(|site| site.top).or(vacant).or_else(above).unwrap_or(placement[at]);
        }
        Ok(())
    }

    /// Those of the deployment in force, in the terms of the next.
    fn earlier_lacks(&self) -> Result<Lacks, Obstacle> {
        let Some((succession, _)) = self.present.last().filter(|_| !self.lacking.is_empty()) else {
            return Ok(Lacks::new());
        };
        let (same, mut lacks) = (succession.streams(), Lacks::new());
        for lack in self.lacking {
            let holds = |site: &&Away| {
                std::ptr::eq(site.succession.old, succession.old) && site.absence.holds.contains(&lack.shard)
            };
            if let Some(site) = self.away.iter().find(holds) {
                return Err(site.obstacle(
                    succession.old,
                    lack.shard,
                    "runs there, and has yet to hear from another site",
                ));
            }
            let goes_on =
                succession.old.graph.unit_of(lack.shard).rules().iter().any(|&it| succession.rules[it].is_some());
            if let Some(site) = self.away.first().filter(|_| goes_on && same[lack.stream as usize].is_none()) {
                return Err(site.obstacle(succession.old, lack.shard, "would need other events from it"));
            }
            for (&shard, stream) in
                succession.shards[lack.shard as usize].iter().zip(same[lack.stream as usize].into_iter().cycle())
            {
                lacks.insert((shard, stream), Lack { shard, stream, ..*lack });
            }
        }
        Ok(lacks)
    }

    fn find_lacks(
        &self,
        placement: &[NodeId],
        (standing, earlier): (&Standing, &Lacks),
        commit: &mut Commit,
    ) -> Result<(), Obstacle> {
        let (graph, primed) = (&self.next.graph, BTreeMap::from_iter(commit.primings.iter().map(|it| (it.shard, *it))));
        let has_parts = |rule| graph.feeders(rule).any(|it| matches!(graph.unit_of(it).work, Work::Part { .. }));
        // The shards that wait for a site, and those that have gone on without the past of one.
        let (mut waiting, mut partial) = (BTreeMap::<_, &Away>::new(), BTreeMap::<_, &Away>::new());
        let is_here =
            |shard: &ShardId| graph.unit_of(*shard).has_state() && self.site_of(placement[*shard as usize]).is_none();
        for shard in (0..graph.shards.len() as ShardId).filter(is_here) {
            let (priming, rules) = (primed.get(&shard).copied(), graph.rules_served_by(shard));
            let is_edited = priming.is_some() && rules.iter().any(|&it| standing.left_off(self.next, it).is_some());
            let is_impatient = rules.iter().chain([&shard]).all(|&it| graph.shard(it).is_impatient);
            for stream in graph.inputs(shard) {
                let (maker, known) =
                    (graph.through_filter(stream).last().and_then(|it| graph.maker(it)), earlier.get(&(shard, stream)));
                let (beyond, upstream) =
                    (self.beyond(placement, stream), maker.and_then(|it| waiting.get(&it).copied()));
                if let Some((maker, &site)) = maker.and_then(|it| Some((it, partial.get(&it)?))) {
                    match graph.unit_of(maker).work {
                        Work::Part { .. } => _ = partial.insert(shard, site),
                        _ if priming.is_some() || known.is_some() => {
                            return Err(site.obstacle(self.next, shard, "reads a rule that has yet to hear from it"));
                        }
                        _ => {}
                    }
                }
                let Some(site) = beyond.or(upstream) else {
                    commit.owed.extend(known.filter(|_| priming.is_none()));
                    continue;
                };
                let is_awaited = beyond.is_none() || !is_impatient || !graph.stream(stream).timing.can_be_missed;
                let lack = match (priming, known) {
                    (Some(Priming { from, cut_over, .. }), _) => {
                        Lack { shard, stream, is_awaited, from, reached: site.absence.reached.min(cut_over) }
                    }
                    (None, Some(known)) => *known,
                    _ if beyond.is_none() || graph.through_filter(stream).any(|it| self.sender(it).is_some()) => {
                        continue;
                    }
                    _ => return Err(site.obstacle(self.next, shard, "would need other events from it")),
                };
                // One without state is primed once more for its readers, and must not give up the link's rows for that.
                let is_unchanged = priming.is_some() && known.is_none() && standing.going_on.contains_key(&shard);
                let is_short = site.history < LEAST_HISTORY || lack.from > lack.reached.max(Watermark::BEGUN.time);
                let why = match () {
                    _ if is_unchanged => Some("has new readers, which need its matches of the site's past"),
                    _ if !is_edited => None,
                    _ if is_short => Some("is edited, and the `history` is too short for that"),
                    _ if lack.is_awaited => {
                        self.has_gone_on(shard).then_some("has gone on without it, and would now wait for it")
                    }
                    _ => rules
                        .iter()
                        .any(|&it| has_parts(it))
                        .then_some("is edited, and its parts could not be corrected later"),
                };
                why.map_or(Ok(()), |why| Err(site.obstacle(self.next, shard, why)))?;
                if lack.is_awaited { &mut waiting } else { &mut partial }.insert(shard, site);
                commit.lacking.push(lack);
            }
        }
        Ok(())
    }

    /// Whether a shard is that of a rule whose last version may have passed the rows of an absent site.
    fn has_gone_on(&self, shard: ShardId) -> bool {
        let Work::Rule { rule, .. } = self.next.graph.unit_of(shard).work else { return false };
        self.present.iter().any(|(Succession { old, namesakes, .. }, _)| {
            let is_its = |unit: usize| matches!(old.graph.units[unit].work, Work::Rule { rule: was, .. } if namesakes[was] == Some(rule));
            old.graph.shards.iter().any(|it| it.is_impatient && is_its(it.unit))
        })
    }

    /// A site's history may have outgrown its room. Rules then withhold what the missing events could have changed.
    fn check_histories(&self, standing: &Standing, marks: &[Mark], commit: &mut Commit) {
        let (graph, marks, mut lost) = (&self.next.graph, self.next.by_source(marks), BTreeSet::new());
        let of_shards = self.next.whole_from(&standing.going_on, &marks);
        for lack in &commit.owed {
            let begins = match graph.stream(lack.stream).origin {
                Origin::Source(source) => marks.get(&source).map_or(Nanos::MIN, |mark| mark.whole_from),
                Origin::Shard(maker) => of_shards[maker as usize],
            };
            for shard in graph.rules_served_by(lack.shard) {
                let (unit, span) =
                    (graph.unit_of(shard), graph.unit_of(shard).rule().map_or(0, |it| graph.program.span(it)));
                if begins > lack.from && begins.saturating_add(span) > lack.reached {
                    let (name, time) = (&unit.name, Value::Time(begins));
                    lost.insert(format!("what `{name}` lacks from before {time}, where the history begins"));
                    // One on which an event bears for ever would never be sure again.
                    (span < Nanos::MAX)
                        .then(|| commit.unsure.entry(shard).and_modify(|it| *it = begins.max(*it)).or_insert(begins));
                }
            }
        }
        commit.change.lost.extend(lost);
    }

    /// The time from which the sources must tell their events again. Rules without state need only those that no version of
    /// them has had.
    fn past_from(&self, commit: &Commit) -> Nanos {
        let graph = &self.next.graph;
        let least = self.present.iter().flat_map(|(_, ack)| &ack.progress).map(|it| it.time).min();
        let of_rules = commit.primings.iter().filter(|it| graph.unit_of(it.shard).has_state());
        let from = of_rules.map(|it| {
            if graph.is_stateless(it.shard) { it.cut_over.min(least.unwrap_or(Nanos::MAX)) } else { it.from }
        });
        from.chain(commit.owed.iter().map(|lack| lack.from)).min().unwrap_or(Nanos::MAX)
    }
}
