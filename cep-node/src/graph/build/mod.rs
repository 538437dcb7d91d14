//! Making the graph of a plan, and finding from what sources advertise which of them can feed each step.

mod parts;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use cep_core::eval::evaluate;
use cep_core::program::Program;
use cep_lang::Value;
use cep_lang::plan::{self, Expr, Plan, Shape, StepSet, TypeId, Var};

use super::{Demands, Sink, Source};
use super::{Graph, Origin, Shard, ShardId, Share, Stream, StreamId, Tap, Timing, Unit, UnitId, Work};
use crate::Tree;
use crate::format::frame::{Cut, Cuts};
use cep_core::events::Projection;

type Sources = Arc<BTreeSet<usize>>;
/// A filter's unit, and the streams that it makes, with the sources behind them.
type Filter = (UnitId, Vec<(StreamId, Sources)>);
/// What makes filters equal: their type, their conditions and their share.
type Selection<'b> = (TypeId, Vec<&'b Expr>, Option<Share>);
type Facts = Arc<[Option<Value>]>;

/// Events of one type that some step may want, before anyone has asked for them.
#[derive(Clone)]
struct Supply {
    origin: Origin,
    facts: Facts,
    /// The sources that it goes back to.
    sources: Sources,
}

/// A stream that one step sees.
struct Feed {
    step: usize,
    stream: StreamId,
    fits: bool,
    sources: Sources,
    /// The share of the keys that it has, if those are dealt out.
    share: Option<[usize; 2]>,
}

struct Builder<'b> {
    plan: &'b Plan,
    tree: &'b Tree,
    sources: &'b [Source],
    is_process: bool,
    graph: Graph,
    /// By type.
    supplies: Vec<Vec<Supply>>,
    /// The stream of each supply that is wanted, by its type and its number there.
    raw: HashMap<(TypeId, usize), StreamId>,
    filters: HashMap<Selection<'b>, Filter>,
    /// For each filter, the fields that are read after it.
    read_later: BTreeMap<UnitId, BTreeSet<usize>>,
    /// The gates that another rule may share, each with the streams of its shards, in the order of their classes.
    gates: HashMap<parts::Likeness, (UnitId, Vec<StreamId>)>,
    /// For each rule, its shards.
    rule_shards: Vec<Vec<ShardId>>,
}

/// The value of an expression that reads nothing but what is known.
fn known(expr: &Expr, facts: &[Option<Value>]) -> Option<Value> {
    let fact = |var: &Var| if let Var::Field(field) = var { facts[*field].clone() } else { None };
    expr.vars().into_iter().all(|var| fact(var).is_some()).then(|| evaluate(expr, &|var| fact(var).unwrap_or_default()))
}

impl Graph {
    /// `demands` are by rule. A process has nothing to gain from parts, so there each rule has one shard, and runs
    /// even if no sink takes it or no source feeds it.
    pub(crate) fn cut(
        program: &Arc<Program>,
        tree: &Tree,
        sources: &[Source],
        sinks: &[Sink],
        demands: &[Demands],
        is_process: bool,
    ) -> Graph {
        let plan = &program.plan;
        let source_streams = vec![Vec::new(); sources.len()];
        let mut builder = Builder {
            plan,
            tree,
            sources,
            is_process,
            graph: Graph {
                program: Arc::clone(program),
                units: Vec::new(),
                shards: Vec::new(),
                streams: Vec::new(),
                source_streams,
                cuts: Cuts { rules: vec![Cut::default(); plan.rules.len()], ..Cuts::default() },
                selectors: Vec::new(),
            },
            supplies: vec![Vec::new(); plan.types.len()],
            raw: HashMap::new(),
            filters: HashMap::new(),
            read_later: BTreeMap::new(),
            gates: HashMap::new(),
            rule_shards: vec![Vec::new(); plan.rules.len()],
        };
        sources.iter().enumerate().for_each(|(number, source)| builder.supply(program, number, source));
        let mut order = Vec::new();
        let wanted: BTreeSet<_> = sinks
            .iter()
            .flat_map(|sink| sink.rules.clone())
            .chain((0..plan.rules.len()).filter(|_| is_process))
            .collect();
        let mut is_listed = vec![false; plan.rules.len()];
        wanted.into_iter().for_each(|rule| list_with_feeders(plan, rule, &mut is_listed, &mut order));
        order.into_iter().for_each(|rule| builder.rule(rule, &demands[rule]));
        sinks.iter().enumerate().for_each(|(number, sink)| builder.sink(number, sink));
        builder.finish()
    }
}

/// Into how many shares a rule's keys are dealt out for so many nodes. A share can be split but not joined, so that is a
/// multiple of what it was before: the least that the nodes get equal parts of, or at least four each.
fn shares_for(nodes: usize, before: usize) -> usize {
    match (nodes, before) {
        (0, shares) | (shares, 0) => shares,
        _ => (before..).step_by(before).find(|shares| shares % nodes == 0 || *shares >= 4 * nodes).unwrap_or(before),
    }
}

fn list_with_feeders(plan: &Plan, rule: usize, is_listed: &mut [bool], order: &mut Vec<usize>) {
    if !std::mem::replace(&mut is_listed[rule], true) {
        let feeders =
            plan.rules[rule].steps.iter().filter_map(|step| step.event_type.checked_sub(plan.declared().len()));
        feeders.for_each(|feeder| list_with_feeders(plan, feeder, is_listed, order));
        order.push(rule);
    }
}

impl<'b> Builder<'b> {
    fn supply(&mut self, program: &Program, number: usize, source: &Source) {
        let sources = Arc::new(BTreeSet::from([number]));
        for (id, declared) in self.plan.declared().iter().enumerate() {
            let is_possible = source.bound_type.is_none_or(|bound| program.schema.may_have_both(bound, id));
            if is_possible && source.provides.allows(&program.schema, id) {
                let fact = |field: &plan::Field| match field.origin {
                    plan::Origin::InputName => Some(Value::String(source.name.as_str().into())),
                    _ => source.provides.value_of(field),
                };
                let facts = declared.fields.iter().map(fact).collect();
                self.supplies[id].push(Supply { origin: Origin::Source(number), facts, sources: Arc::clone(&sources) });
            }
        }
    }

    fn add_unit(
        &mut self,
        name: String,
        work: Work,
        demands: &Demands,
        split: Result<Vec<usize>, &'static str>,
    ) -> UnitId {
        let (pin, needs) = (demands.node, demands.needs.clone());
        self.graph.units.push(Unit { name, work, pin, needs, latency: None, span: 0..0, split });
        self.graph.units.len() - 1
    }

    /// Taps of one stream are joined.
    fn add_shard(&mut self, unit: UnitId, class: Vec<Value>, taps: impl IntoIterator<Item = Tap>) -> ShardId {
        let (shard, mut inputs) = (self.graph.shards.len() as ShardId, BTreeMap::<_, Tap>::new());
        for tap in taps {
            let joined = inputs.entry(tap.stream).or_insert(tap);
            (joined.seen, joined.fits) = (joined.seen | tap.seen, joined.fits | tap.fits);
        }
        inputs.keys().for_each(|&stream| self.graph.streams[stream as usize].readers.push(shard));
        let span = &mut self.graph.units[unit].span;
        *span = if span.end == 0 { shard } else { span.start }..shard + 1;
        let pin = self.graph.units[unit].pin;
        self.graph.shards.push(Shard {
            unit,
            pin,
            class,
            inputs: inputs.into_values().collect(),
            outputs: Vec::new(),
            timing: Timing::default(),
            is_impatient: false,
        });
        shard
    }

    fn add_stream(&mut self, origin: Origin, (event_type, facts): (TypeId, Facts), carried: Vec<usize>) -> StreamId {
        let stream = self.graph.streams.len() as StreamId;
        self.graph.streams.push(Stream {
            origin,
            readers: Vec::new(),
            projection: Projection { event_type, facts, carried },
            filters: Vec::new(),
            timing: Timing::default(),
        });
        if let Origin::Shard(shard) = origin {
            self.graph.shards[shard as usize].outputs.push(stream);
        }
        stream
    }

    fn raw_stream(&mut self, event_type: TypeId, number: usize) -> StreamId {
        if let Some(&stream) = self.raw.get(&(event_type, number)) {
            return stream;
        }
        let Supply { origin, facts, .. } = self.supplies[event_type][number].clone();
        let emitted = self.plan.types[event_type].written_fields().len();
        let stream = self.add_stream(
            origin,
            (event_type, facts),
            (0..emitted).filter(|_| matches!(origin, Origin::Shard(_))).collect(),
        );
        if let Origin::Source(source) = origin {
            self.graph.source_streams[source].push((event_type, stream));
        }
        self.raw.insert((event_type, number), stream);
        stream
    }

    /// What comes out of the filter for a step's conditions or, unless `has_conditions`, for its type.
    fn feeds(&mut self, rule: usize, step: usize, has_conditions: bool, share: Option<[usize; 2]>) -> Vec<Feed> {
        let written = &self.plan.rules[rule].steps[step];
        let conditions = if has_conditions { &written.filters[..] } else { &[] };
        let identity = (
            written.event_type,
            conditions.iter().map(|condition| &condition.expr).collect::<Vec<_>>(),
            share.map(|[part, parts]| Share { key: written.key.clone(), part, parts }),
        );
        if !self.filters.contains_key(&identity) {
            let texts: Vec<_> = conditions.iter().map(|condition| condition.text.as_str()).collect();
            let part = share.map(|[part, parts]| format!(" {}/{parts}", part + 1)).unwrap_or_default();
            let name = format!("{}({}){part}", self.plan.types[written.event_type].name, texts.join(" and "));
            let work = Work::Filter {
                event_type: written.event_type,
                rule,
                step: (!conditions.is_empty()).then_some(step),
                share: identity.2.clone(),
            };
            let (unit, mut streams) = (self.add_unit(name, work, &Demands::default(), Ok(Vec::new())), Vec::new());
            for number in 0..self.supplies[written.event_type].len() {
                let Supply { facts, sources, .. } = &self.supplies[written.event_type][number];
                if identity
                    .1
                    .iter()
                    .all(|condition| known(condition, facts).is_none_or(|truth| truth == Value::Bool(true)))
                {
                    let (facts, sources) = (Arc::clone(facts), Arc::clone(sources));
                    let stream = self.raw_stream(written.event_type, number);
                    let shard = self.add_shard(unit, Vec::new(), [Tap { stream, ..Tap::default() }]);
                    streams.push((
                        self.add_stream(Origin::Shard(shard), (written.event_type, facts), Vec::new()),
                        sources,
                    ));
                }
            }
            self.filters.insert(identity.clone(), (unit, streams));
        }
        let ((unit, streams), read) = (&self.filters[&identity], &self.graph.program);
        let read_later = self.read_later.entry(*unit).or_default();
        match has_conditions {
            true => read_later.extend(read.fields_read_later(rule, step)),
            false => read_later.extend(written.key.iter().flat_map(Expr::fields)),
        }
        streams
            .iter()
            .map(|(stream, sources)| Feed {
                step,
                stream: *stream,
                fits: has_conditions,
                sources: Arc::clone(sources),
                share,
            })
            .collect()
    }

    /// A part of the key of all events of a feed, if they have it in common.
    fn key_part(&self, rule: usize, feed: &Feed, part: usize) -> Option<Value> {
        known(&self.plan.rules[rule].steps[feed.step].key[part], &self.graph.stream(feed.stream).projection.facts)
            .filter(|value| !matches!(value, Value::List(_)))
    }

    /// The parts of the key that keep these feeds apart.
    fn split(&self, rule: usize, feeds: &[&Feed]) -> Result<Vec<usize>, &'static str> {
        let written = &self.plan.rules[rule];
        let is_fixed = |part: &usize| feeds.iter().all(|feed| self.key_part(rule, feed, *part).is_some());
        let parts: Vec<_> = (0..written.key.len()).filter(is_fixed).collect();
        match () {
            _ if self.is_process => Err("it runs in one process"),
            _ if written.key.is_empty() => Err("it has no `by`"),
            _ if written.warmup.is_some() => Err("its `warmup` begins with the first event of any key"),
            _ if parts.is_empty() => {
                Err("no part of its key is `source`, or given by the `provides` of all its sources")
            }
            _ => Ok(parts),
        }
    }

    /// Feeds by the values that they give to some parts of the key. Events with a null there are left out.
    fn classes<'f>(&self, rule: usize, parts: &[usize], feeds: &[&'f Feed]) -> BTreeMap<Vec<Value>, Vec<&'f Feed>> {
        let mut classes = BTreeMap::<_, Vec<_>>::new();
        for &feed in feeds {
            let values = parts.iter().map(|&part| self.key_part(rule, feed, part).filter(|value| !value.is_null()));
            values.collect::<Option<Vec<_>>>().into_iter().for_each(|mut class| {
                class.extend(feed.share.into_iter().flatten().map(|number| Value::Int(number as i64)));
                classes.entry(class).or_default().push(feed)
            });
        }
        classes
    }

    fn rule(&mut self, rule: usize, demands: &Demands) {
        let (written, mut feeds) = (&self.plan.rules[rule], Vec::new());
        let matching = if let Shape::Pattern(matching) = &written.shape { Some(matching) } else { None };
        let parts = shares_for(demands.spread.len(), demands.cut.as_ref().map_or(0, |cut| cut.shares as usize));
        let shares = || (0..parts.max(1)).map(move |part| (parts > 0).then_some([part, parts]));
        for (step, share) in (0..written.steps.len()).flat_map(|step| shares().map(move |share| (step, share))) {
            feeds.extend(self.feeds(rule, step, true, share));
            if matching.is_some_and(|matching| matching.strict) && !written.until.has(step) {
                // An event that fits no step still makes a gap.
                feeds.extend(self.feeds(rule, step, false, share));
            }
        }
        let all = Vec::from_iter(&feeds);
        let split = self.split(rule, &all);
        let by = split.clone().unwrap_or_default();
        let cut = demands.cut.clone().unwrap_or_else(|| self.choose_cut(rule, demands, &by, &all));
        let cut = Cut { shares: parts as u32, ..cut };
        // Release 0.1.0 did not cut a rule that was spread, and did not note that in its cut.
        let added = match parts > 0 && (cut.is_whole || !cut.is_after_format_1) {
            true => Err("its keys are spread over several nodes".into()),
            false => self.add_parts(rule, &cut, &by, &all),
        };
        self.graph.cuts.rules[rule] = cut;
        let uncut = added.as_ref().err().cloned();
        let (gating, mut taps) = added.unwrap_or_else(|_| (Default::default(), self.taps(rule, &by, &all)));
        let unit = self.add_unit(written.name.to_string(), Work::Rule { rule, gating, uncut }, demands, split);
        for unit in self.graph.units.iter_mut().filter(|unit| demands.latency.is_some() && unit.rules().contains(&rule))
        {
            unit.latency = unit.latency.into_iter().chain(demands.latency).min();
        }
        let mut classes = self.classes(rule, &by, &all);
        classes.extend((self.is_process && classes.is_empty()).then(Default::default));
        for (class, feeds) in classes {
            let shard = self.add_shard(unit, class.clone(), taps.remove(&class).unwrap_or_default());
            if let Some([part, _]) = feeds.first().and_then(|feed| feed.share).filter(|_| !demands.spread.is_empty()) {
                self.graph.shards[shard as usize].pin = Some(demands.spread[part % demands.spread.len()]);
            }
            let sources = Arc::new(feeds.iter().flat_map(|feed| feed.sources.iter().copied()).collect());
            let facts = self.facts_of_matches(rule, &by, &class);
            self.supplies[self.plan.match_type(rule)].push(Supply { origin: Origin::Shard(shard), facts, sources });
            self.rule_shards[rule].push(shard);
        }
    }

    /// What is known of the matches whose key has these values in these parts.
    fn facts_of_matches(&self, rule: usize, parts: &[usize], values: &[Value]) -> Facts {
        let written = &self.plan.rules[rule];
        let fact = |(at, field): (usize, &plan::Field)| match (written.emit.get(at), &field.origin) {
            (Some(Expr::Var(Var::Key(part))), _) => Some(values[parts.iter().position(|fixed| fixed == part)?].clone()),
            (_, plan::Origin::InputName) => Some(Value::String(written.name.clone())),
            _ => None,
        };
        self.plan.types[self.plan.match_type(rule)].fields.iter().enumerate().map(fact).collect()
    }

    fn sink(&mut self, number: usize, sink: &Sink) {
        let pinned = Demands { node: Some(sink.node), ..Demands::default() };
        let unit = self.add_unit(sink.name.clone(), Work::Sink(number), &pinned, Err("it is a sink"));
        let mut shards: BTreeSet<_> = sink.rules.iter().flat_map(|&rule| self.rule_shards[rule].clone()).collect();
        if let Some(named) = &sink.sources {
            shards.retain(|&shard| {
                self.graph.sources_of(self.graph.inputs(shard)).iter().all(|source| named.contains(source))
            });
        }
        let streams =
            shards.into_iter().map(|shard| self.add_stream(Origin::Shard(shard), (0, Arc::new([])), Vec::new()));
        let taps: Vec<_> = streams.map(|stream| Tap { stream, ..Tap::default() }).collect();
        self.add_shard(unit, Vec::new(), taps);
    }

    /// Now that all readers are known, so are the fields that each stream must carry.
    fn finish(mut self) -> Graph {
        let Graph { units, shards, streams, source_streams, .. } = &mut self.graph;
        let carry = |Stream { projection: stream, .. }: &mut Stream, fields: &BTreeSet<usize>| {
            let is_unknown = |field: &usize| stream.facts[*field].is_none() && field + 1 < stream.facts.len();
            stream.carried =
                BTreeSet::from_iter(fields.iter().copied().filter(is_unknown).chain(stream.carried.clone()))
                    .into_iter()
                    .collect();
        };
        for shard in shards.iter() {
            let Work::Filter { rule, step, .. } = units[shard.unit].work else { continue };
            let mut read = self.read_later[&shard.unit].clone();
            carry(&mut streams[shard.outputs[0] as usize], &read);
            let conditions = step.iter().flat_map(|&step| &self.plan.rules[rule].steps[step].filters);
            read.extend(conditions.flat_map(|condition| condition.expr.fields()));
            carry(&mut streams[shard.inputs[0].stream as usize], &read);
        }
        source_streams.iter_mut().for_each(|streams| streams.sort_unstable());
        self.graph
    }
}

impl Feed {
    fn tap(&self) -> Tap {
        let seen = StepSet::of(self.step);
        Tap { stream: self.stream, seen, fits: if self.fits { seen } else { StepSet::NONE }, ..Tap::default() }
    }
}
