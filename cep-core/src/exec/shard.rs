//! A rule or a part of one, on a node. It takes inputs in order, repairs what late ones change, and can be primed.

use cep_lang::{Nanos, Value};

use super::inputs::Inputs;
use super::outage::Postponed;
use super::repair::{History, Retention, Shelf, ledger};
use super::rule::Limits;
use super::stage::{Output, Stage, Work};
use crate::operator::Load;
use crate::place::{Place, Position, RowKind};
use crate::snapshot::{self, RuleCounts};

/// Rows, in order within each kind.
pub type Outputs = Vec<(RowKind, Vec<Output>)>;

/// What a shard works under.
#[derive(Clone, Copy)]
pub struct Conditions<'c> {
    /// How far it may go.
    pub limits: Limits,
    /// What it must be able to repair.
    pub retention: Retention,
    /// The times in which a source of events without times was out.
    pub outages: &'c [(Nanos, Nanos)],
}

/// A stage with its past.
pub struct Shard {
    pub(super) stage: Stage,
    /// How far it has come.
    pub position: Position,
    /// What it has had.
    pub history: History,
    pub(super) cut_over: Option<Box<snapshot::CutOver>>,
    postponed: Postponed,
    /// The inputs that it could not repair, since this was last taken.
    pub(super) dropped: u64,
}

impl Shard {
    /// One that has had nothing.
    pub fn new(stage: Stage, retention: Retention) -> Shard {
        let (history, postponed) = Default::default();
        let mut shard = Shard { stage, position: Position::START, history, cut_over: None, postponed, dropped: 0 };
        shard.maintain(retention);
        shard
    }

    /// Keeps its history whole and within reach.
    pub fn maintain(&mut self, retention: Retention) {
        let Shard { stage, position, history, .. } = self;
        // A replay must not cross state that was dropped.
        if retention.reach == 0 || history.horizon().is_some_and(|horizon| !stage.is_sure(horizon)) {
            history.forget();
        }
        if retention.reach > 0 && !stage.is_stateless() && stage.is_sure(position.time) {
            history.maintain((position, stage.bytes()), retention, || stage.save());
        }
    }

    /// Takes inputs that it has not passed, and none of which is after the watermark.
    pub fn run(&mut self, inputs: Inputs, Conditions { limits, retention, outages }: Conditions) -> Outputs {
        if let Some(log) = self.history.log() {
            inputs.each(|input, cause| input.put(cause, false, log));
        }
        let signs = self.postponed.signs(&self.stage, outages, self.position.time, &inputs);
        self.position.advance(limits.watermark, inputs.last());
        let mut made = self.stage.run(inputs, limits);
        signs
            .into_iter()
            .for_each(|signs| self.postponed.sift(&self.stage, outages, &signs, limits.watermark, &mut made));
        self.maintain(retention);
        self.as_rows(made)
    }

    /// Notes inputs that it has passed, or withdrawals of any, for the next [`Shard::repair`].
    pub fn amend(&mut self, inputs: &Inputs, is_withdrawn: bool, retention: Retention) {
        self.maintain(retention);
        let is_stateless = self.stage.is_stateless();
        self.position.advance(Nanos::MIN, inputs.last());
        inputs.each(|input, cause @ (place, _): (&Place, _)| {
            match retention.reach > 0 && (is_stateless || place.time >= retention.floor && self.history.reaches(place))
            {
                true => self.history.amend(input, cause, is_withdrawn),
                false => self.dropped += 1,
            }
        });
    }

    /// Takes in what has been noted. Gives the corrections, and roughly how long that took. If it `is_known` to the
    /// version before, that has reported all that it was to up to the cut-over.
    pub fn repair(&mut self, Conditions { limits, outages, .. }: Conditions, is_known: bool) -> (Outputs, Nanos) {
        if !self.history.has_late() {
            return Default::default();
        }
        let (limits, rule) = (Limits { watermark: self.position.time, ..limits }, self.stage.whose().1 as u32);
        let warm_from = self.stage.as_rule().and_then(|stage| stage.task.warm_from(rule));
        let repair = self.history.repair(&self.stage, warm_from, limits);
        let Some(mut repair) =
            repair.filter(|it| it.patch.as_ref().is_none_or(|patch| self.stage.patch(patch).is_some()))
        else {
            self.history.forget();
            self.dropped += 1;
            return Default::default();
        };
        if let Some(cut_over) = &self.cut_over {
            repair.corrections.reconcile(&self.history, cut_over.at.time);
            repair.corrections.found.retain(|made| !is_known || !Position::from(&cut_over.at).has_passed(&made.place));
        }
        repair.corrections.retain(|made| self.is_news(made) && Postponed::until(&self.stage, outages, made).is_none());
        let rows = repair.corrections.by_kind(self.stage.rule().clear.is_some());
        if let Some(log) = self.history.log() {
            rows.iter().for_each(|(kind, made)| ledger::note(*kind, made, log));
        }
        (rows, repair.cost)
    }

    /// Shows all that it has made as far back as its history goes.
    pub fn recall(&self, take: &mut dyn FnMut(Vec<Output>)) {
        self.history.recall(&self.stage, Nanos::MIN, &self.position, take)
    }

    /// When it next has something to do by the clock alone.
    pub fn next_deadline(&self) -> Option<Nanos> {
        self.stage.next_deadline().into_iter().chain(self.postponed.next_due()).min()
    }

    /// Makes [`Shard::next_deadline`] exact. Otherwise it may be early, and so differ from that of a restored copy.
    pub fn drop_stale_timers(&mut self) {
        self.stage.as_rule_mut().into_iter().for_each(|stage| stage.task.drop_stale_timers());
    }

    /// Whether it has nothing to do, and nothing to forget, before [`Shard::next_deadline`].
    pub fn may_idle(&self) -> bool {
        self.stage.as_rule().is_some_and(|stage| stage.gating.gates == 0) && !self.is_priming()
    }

    /// The first and the last time of those inputs that could make it put something out, if no others came.
    pub fn urgent(&self, inputs: &Inputs) -> Option<[Nanos; 2]> {
        self.stage.urgent(inputs)
    }

    /// Has a new pull let all events through for as long as a summons from up to this time can last.
    pub fn open_for_earlier_summons(&mut self, time: Nanos, retention: Retention) {
        let (program, rule) = (self.stage.program(), self.stage.whose().1);
        if let Work::Gate(gate, _) = &mut self.stage.work {
            gate.open_until = Some(program.compiled(rule as u32).analysis.gates_open_until(time));
            self.history.forget();
            self.maintain(retention);
        }
    }

    /// Roughly how much memory its state takes.
    pub fn bytes(&self) -> usize {
        self.stage.bytes()
    }

    /// What it holds, with a sample of at most so many keys.
    pub fn load(&self, most: usize) -> Load {
        self.stage.as_rule().map_or(Load { bytes: self.bytes(), ..Load::default() }, |stage| stage.load(most))
    }

    /// Drops some of its state. If it is a part, says until when its rule may lack events for that.
    pub fn shed(&mut self) -> Option<Nanos> {
        let (program, rule) = self.stage.whose();
        let of_gate = program.compiled(rule as u32).analysis.gates_open_until(self.position.time);
        self.history.forget();
        let (dropped, until) = match &mut self.stage.work {
            Work::Gate(gate, _) => (gate.keys.shed(), of_gate),
            Work::Partial(panes) => panes.shed(),
            Work::Rule(stage) => return (stage.shed(), None).1,
        };
        self.dropped += dropped;
        Some(until)
    }

    /// Its input may lack events up to this time.
    pub fn miss_input(&mut self, until: Nanos) {
        self.stage.as_rule_mut().into_iter().for_each(|stage| stage.miss_input(until));
    }

    /// What has happened since this was last called, and until when matches may be missing if that has changed.
    pub fn take_counts(&mut self) -> (RuleCounts, Option<Nanos>) {
        let (mut counts, missing_until) = self.stage.as_rule_mut().map(|stage| stage.take_counts()).unwrap_or_default();
        counts.dropped += std::mem::take(&mut self.dropped);
        (counts, missing_until)
    }

    /// Its section and its past. See `Log::save` for `is_whole`.
    pub fn save(&self, is_whole: bool) -> (snapshot::Rule, snapshot::Past) {
        let past = snapshot::Past {
            last: snapshot::Position::from(&self.position).last,
            history: self.history.save(is_whole),
            cut_over: self.cut_over.as_deref().cloned(),
            postponed: self.postponed.save(),
        };
        (self.stage.save(), past)
    }

    /// Takes the keys that it `owns` of a shard that had come to this time. It must have had nothing.
    pub fn restore(
        &mut self,
        (time, section, past): (Nanos, &snapshot::Rule, &snapshot::Past),
        owns: &dyn Fn(&[Value]) -> bool,
        shelf: Option<&dyn Shelf>,
    ) -> Option<()> {
        self.position = Position { time, last: snapshot::decode(&past.last) };
        (self.history, self.cut_over) = (History::restore(&past.history, shelf), past.cut_over.clone().map(Box::new));
        self.postponed = Postponed::restore(&past.postponed, self.stage.whose().1, owns)?;
        self.stage.restore(section, owns)
    }

    /// After a change of the deployment: keeps only the past of the keys that it `owns`, with places as they are `moved`.
    pub fn rewrite_past(&mut self, owns: &dyn Fn(&[Value]) -> bool, moved: &dyn Fn(&Place) -> Place) {
        self.history.rewrite(&|key| snapshot::decode_all(key).is_some_and(|key| owns(&key)), moved);
    }
}
