//! Choosing a rule's cut from where its events come from, and giving its parts their shards.
//!
//! Each part is only a candidate. Beside its rule it changes nothing on any link, and the forces take it further if that pays.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cep_core::exec::{GatePlan, Gating, Part, why_no_partials};
use cep_lang::Value;
use cep_lang::plan::{Matching, Pattern, Shape, StepSet};

use super::{Builder, Feed};
use crate::NodeId;
use crate::format::frame::Cut;
use crate::graph::cutting::{self, Gate, KEPT_WHOLE, MOVES_WHOLE};
use crate::graph::{Demands, Origin, StreamId, Tap, UnitId, Work};

/// By class, what a shard reads.
type Taps = BTreeMap<Vec<Value>, Vec<Tap>>;

/// What makes gates equal: their work, and the steps and streams of their feeds.
pub(super) type Likeness = (String, Vec<(usize, StreamId)>);

fn of_steps<'f>(feeds: &[&'f Feed], steps: StepSet) -> Vec<&'f Feed> {
    feeds.iter().copied().filter(|feed| steps.has(feed.step)).collect()
}

impl Builder<'_> {
    fn nodes(&self, feeds: &[&Feed]) -> BTreeSet<NodeId> {
        feeds.iter().flat_map(|feed| feed.sources.iter()).map(|&source| self.sources[source].node).collect()
    }

    /// Where a feed's events enter, unless they are matches.
    fn home(&self, rule: usize, feed: &Feed) -> Option<NodeId> {
        let is_declared = self.plan.rules[rule].steps[feed.step].event_type < self.plan.declared().len();
        feed.sources.first().filter(|_| is_declared).map(|&source| self.sources[source].node)
    }

    /// Whether some class has these feeds from several nodes, or from another than it is pinned to.
    fn is_remote(&self, rule: usize, by: &[usize], feeds: &[&Feed], pin: Option<NodeId>) -> bool {
        self.classes(rule, by, feeds)
            .values()
            .any(|feeds| BTreeSet::from_iter(self.nodes(feeds).into_iter().chain(pin)).len() > 1)
    }

    /// For a rule whose shards are kept apart `by` these parts of its key.
    pub(super) fn choose_cut(&self, rule: usize, demands: &Demands, by: &[usize], feeds: &[&Feed]) -> Cut {
        let written = &self.plan.rules[rule];
        let nodes =
            Vec::from_iter((0..written.steps.len()).map(|step| self.nodes(&of_steps(feeds, StepSet::of(step)))));
        let depth =
            |nodes: &BTreeSet<NodeId>| nodes.iter().map(|&node| self.tree.depth(node) as u32).min().unwrap_or(0);
        let mut cut = Cut {
            alike: nodes.iter().map(|own| nodes.iter().take_while(|other| *other != own).count() as u32).collect(),
            depths: nodes.iter().map(depth).collect(),
            is_held: demands.node.is_some() || !demands.needs.is_empty(),
            is_whole: self.is_process || !demands.spread.is_empty(),
            is_after_format_1: true,
            is_remote: self.is_remote(rule, by, feeds, demands.node),
            ..Cut::default()
        };
        if let Shape::Pattern(matching) = &written.shape {
            let is_remote = |steps| self.is_remote(rule, by, &of_steps(feeds, steps), demands.node);
            (cut.summoner, cut.pulled) = self.choose_pull(rule, matching, &cut, feeds, is_remote).unwrap_or_default();
        }
        cut
    }

    /// The steps that summon, and those that they pull. No rate is known yet. So a term counts as rarer than another if
    /// fewer nodes feed it or, failing that, if it asks more.
    fn choose_pull(
        &self,
        rule: usize,
        matching: &Matching,
        cut: &Cut,
        feeds: &[&Feed],
        is_remote: impl Fn(StepSet) -> bool,
    ) -> Option<(u64, u64)> {
        let written = &self.plan.rules[rule];
        let mut gates = cutting::parts(written, matching, cut).unwrap_or_default().gates;
        // A sub-pattern that needs all nodes' events in one place saves nothing, and is better pulled.
        gates.retain(|gate| {
            let own = of_steps(feeds, gate.steps());
            !cut.is_alike(gate.steps())
                || !self.is_remote(rule, &self.split(rule, &own).unwrap_or_default(), &own, None)
        });
        let gated: StepSet = gates.iter().map(Gate::steps).collect();
        let free = Vec::from_iter(cutting::terms(&matching.pattern).into_iter().filter(|it| !it.steps().meets(gated)));
        let frequency = |term: &Pattern| {
            let filters: usize = term.steps().iter().map(|step| written.steps[step].filters.len()).sum();
            (self.nodes(&of_steps(feeds, term.steps())).len(), Reverse(filters + term.fewest_events()))
        };
        let needed = free.iter().copied().filter(|term| term.fewest_events() > 0);
        let summoner = gates.iter().map(|gate| &gate.sought.pattern).chain(needed).min_by_key(|it| frequency(it))?;
        let frequent = free.iter().filter(|term| frequency(term) > frequency(summoner)).map(|term| term.steps());
        let has_home = |steps| of_steps(feeds, steps).iter().any(|feed| self.home(rule, feed).is_some());
        let pulled: StepSet = frequent.filter(|&steps| is_remote(steps) && has_home(steps)).collect();
        (!pulled.is_empty() && cutting::can_wait_for(written, matching, summoner.steps()))
            .then(|| (summoner.steps().bits(), pulled.bits()))
    }

    /// What shards read that take these feeds as they are.
    pub(super) fn taps(&self, rule: usize, by: &[usize], feeds: &[&Feed]) -> Taps {
        let classes = self.classes(rule, by, feeds).into_iter();
        classes.map(|(class, feeds)| (class, feeds.iter().map(|feed| feed.tap()).collect())).collect()
    }

    /// Adds the parts of a rule, and says what its own shards read; or why it has none.
    pub(super) fn add_parts(
        &mut self,
        rule: usize,
        cut: &Cut,
        by: &[usize],
        feeds: &[&Feed],
    ) -> Result<(Gating, Taps), String> {
        let written = &self.plan.rules[rule];
        let Shape::Pattern(matching) = &written.shape else {
            let kept = if cut.is_whole { Some(KEPT_WHOLE) } else { (!cut.is_remote).then_some(MOVES_WHOLE) };
            why_no_partials(&self.graph.program, rule).or(kept).map_or(Ok(()), Err)?;
            return Ok((Gating { has_partials: true, ..Gating::default() }, self.add_partials(rule, by, feeds)));
        };
        let cutting::Parts { gates, pull } = cutting::parts(written, matching, cut)?;
        let logged = cutting::met_by_then(written, matching, gates.iter().map(Gate::steps).collect());
        let gating = Gating { gates: gates.len(), logged, has_partials: false };
        let is_pulled =
            |feed: &&Feed| pull.is_some_and(|(steps, _)| steps.has(feed.step)) && self.home(rule, feed).is_some();
        let (pulled, others): (Vec<_>, Vec<_>) = feeds.iter().copied().partition(is_pulled);
        let mut taps = self.add_gates(rule, gates, by, &others);
        if let Some((steps, summoner)) = pull {
            let plan = GatePlan { steps, sought: None, kept: steps & logged, feeders: 1 };
            let unit = self.add_part(rule, "pull", Part::Gate(plan.into()), by);
            for (class, feeds) in self.classes(rule, by, &pulled) {
                let of_rule = taps.entry(class.clone()).or_default();
                let summons = of_rule.iter().filter(|tap| tap.seen.is_empty() && tap.gate == summoner);
                let summons = Vec::from_iter(summons.map(|tap| Tap { gate: 0, ..*tap }));
                for (node, own) in self.by_home(rule, &feeds) {
                    // Its number is that of no gate, since it opens none.
                    let inputs = own.into_iter().chain(summons.iter().copied());
                    of_rule.push(Tap { gate: gating.gates, ..self.add_shard_for(unit, &class, node, inputs) });
                }
            }
        }
        Ok((gating, taps))
    }

    fn add_part(&mut self, rule: usize, label: &str, part: Part, by: &[usize]) -> UnitId {
        let (name, label) = (format!("{}/{label}", self.plan.rules[rule].name), label.into());
        self.add_unit(name, Work::Part { rule, serves: vec![rule], label, part }, &Demands::default(), Ok(by.to_vec()))
    }

    /// Gives the tap of its reader.
    fn add_part_shard(&mut self, unit: UnitId, class: Vec<Value>, inputs: impl IntoIterator<Item = Tap>) -> Tap {
        let shard = self.add_shard(unit, class, inputs);
        Tap { stream: self.add_stream(Origin::Shard(shard), (0, Arc::new([])), Vec::new()), ..Tap::default() }
    }

    /// Likewise for the events that enter at a node, or below it.
    fn add_shard_for(
        &mut self,
        unit: UnitId,
        class: &[Value],
        node: NodeId,
        inputs: impl IntoIterator<Item = Tap>,
    ) -> Tap {
        let name = Value::String(self.tree.sites[node].name.as_str().into());
        self.add_part_shard(unit, [class, &[name]].concat(), inputs)
    }

    /// Matches count as the root's.
    fn by_home(&self, rule: usize, feeds: &[&Feed]) -> BTreeMap<NodeId, Vec<Tap>> {
        let mut homes = BTreeMap::<_, Vec<_>>::new();
        feeds.iter().for_each(|feed| {
            homes.entry(self.home(rule, feed).unwrap_or(self.tree.root)).or_default().push(feed.tap())
        });
        homes
    }

    /// Says what shards read that take these feeds, as far as they can through these gates.
    fn add_gates(&mut self, rule: usize, gates: Vec<Gate>, by: &[usize], feeds: &[&Feed]) -> Taps {
        let mut taps = self.taps(rule, by, &of_steps(feeds, StepSet::ALL - gates.iter().map(Gate::steps).collect()));
        for (number, gate) in gates.into_iter().enumerate() {
            let own = of_steps(feeds, gate.steps());
            let own_by = self.split(rule, &own).unwrap_or_default();
            for (feeds, stream) in self.classes(rule, &own_by, &own).into_values().zip(self.add_gate(rule, gate, &own))
            {
                // What keeps its reader's shards apart keeps its own apart too.
                let class = self.classes(rule, by, &feeds[..1]).into_keys().next().unwrap_or_default();
                taps.entry(class).or_default().push(Tap { stream, gate: number, ..Tap::default() });
            }
        }
        taps
    }

    /// Adds it unless another rule has an equal one. Gives the streams of its shards, in the order of their classes.
    fn add_gate(&mut self, rule: usize, gate: Gate, feeds: &[&Feed]) -> Vec<StreamId> {
        let (steps, split) = (gate.steps(), self.split(rule, feeds));
        let plan = GatePlan { steps, sought: Some(gate.sought), kept: steps, feeders: gate.inner.len() };
        let likeness = plan
            .likeness(&self.graph.program, rule)
            .map(|work| (work, feeds.iter().map(|it| (it.step, it.stream)).collect()));
        if let Some((unit, streams)) = likeness.as_ref().and_then(|likeness| self.gates.get(likeness))
            && let Work::Part { serves, .. } = &mut self.graph.units[*unit].work
        {
            serves.push(rule);
            return streams.clone();
        }
        let by = split.clone().unwrap_or_default();
        let mut inputs = self.add_gates(rule, gate.inner, &by, feeds);
        let label = Vec::from_iter(steps.iter().map(|step| (step + 1).to_string())).join(",");
        let unit = self.add_part(rule, &label, Part::Gate(plan.into()), &by);
        self.graph.units[unit].split = split;
        let mut streams = Vec::new();
        for class in self.classes(rule, &by, feeds).into_keys() {
            let inputs = inputs.remove(&class).unwrap_or_default();
            streams.push(self.add_part_shard(unit, class, inputs).stream);
        }
        self.gates.extend(likeness.map(|likeness| (likeness, (unit, streams.clone()))));
        streams
    }

    /// There is one for each node on the way from a source to the root, whose share the rule takes itself. So no new
    /// source changes which shard has had another's subtotal, and must hear if that is corrected.
    fn add_partials(&mut self, rule: usize, by: &[usize], feeds: &[&Feed]) -> Taps {
        let (unit, tree, mut taps) = (self.add_part(rule, "partial", Part::Partial, by), self.tree, Taps::new());
        for (class, feeds) in self.classes(rule, by, feeds) {
            let by_depth = |(node, inputs)| ((tree.depth(node), node), inputs);
            let mut waiting = BTreeMap::from_iter(self.by_home(rule, &feeds).into_iter().map(by_depth));
            while let Some(((depth, node), inputs)) = waiting.pop_last() {
                match tree.sites[node].parent {
                    Some(parent) => {
                        let tap = self.add_shard_for(unit, &class, node, inputs);
                        waiting.entry((depth - 1, parent)).or_default().push(tap)
                    }
                    None => _ = taps.insert(class.clone(), inputs),
                }
            }
        }
        taps
    }
}
