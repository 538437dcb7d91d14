//! Putting a new version of a rule in the place of a shard, or a new rule beside the others.
//!
//! The new version begins where the sources' history does, from the old one's state at that time if it can take that
//! over. It runs without output up to its *cut-over*, which is as far as the old one has come, and there takes over
//! what that has told its readers.

use cep_lang::plan::Shape;
use cep_lang::{Nanos, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::repair::{Retention, ledger};
use super::shard::{Outputs, Shard};
use super::stage::{Output, Product, Stage, Work};
use crate::edit::{Edit, Keeps};
use crate::place::{Place, Position, RowKind};
use crate::snapshot::{self, CutOver, Memory};

/// Stands for the attempt of a key that began at some time.
fn attempt(key: &[u8], start: Nanos) -> u64 {
    xxh3_64(&snapshot::encode(&(key, start)))
}

fn attempt_of(made: &Output) -> Option<u64> {
    let Product::Match(found) = &made.product else { return None };
    Some(attempt(&snapshot::encode_all(&found.key), found.start))
}

impl Shard {
    /// One that is to be primed with its inputs from a time on, and that has no predecessor.
    pub fn primed(stage: Stage, from: Nanos, cut_over: Nanos, retention: Retention) -> Shard {
        let mut shard = Shard::new(stage, Retention::NONE);
        let (is_first, mut at) = (shard.stage.as_rule().is_some(), Position::at(cut_over));
        // A part does not know which of that time's events its rule has had, and leaves that to the rule.
        at.last = (!is_first).then_some(Place { time: cut_over, source: u32::MAX, ordinal: u64::MAX, lineage: None });
        let memory = Some(Memory { time: cut_over, ..Memory::default() });
        shard.cut_over = Some(CutOver { at: (&at).into(), memory, is_first, ..CutOver::default() }.into());
        shard.position = Position::at(from);
        shard.maintain(retention);
        shard
    }

    /// Likewise a rule in the place of this one, with the keys that it `owns` and with places as they are `moved`. It may begin
    /// later than `from`. Rows wait for this one from `waiting` on, which it will now never take. If either has parts, it
    /// keeps its events only if those `inherit` theirs.
    pub fn successor(
        &self,
        stage: Stage,
        (from, waiting, parts_inherit): (Nanos, Nanos, bool),
        owns: &dyn Fn(&[Value]) -> bool,
        moved: &dyn Fn(&Place) -> Place,
        retention: Retention,
    ) -> Shard {
        let (program, mut next) = (stage.program(), Shard::primed(stage, from, Nanos::MIN, Retention::NONE));
        let is_whole =
            |stage: &Stage| stage.as_rule().is_some_and(|it| it.gating.gates == 0 && !it.gating.has_partials);
        let (rule, is_whole) = (next.stage.whose().1, is_whole(&self.stage) && is_whole(&next.stage));
        let edit = Edit::between(self.stage.whose(), (&program, rule));
        let mut cut_over =
            self.cut_over.clone().filter(|_| self.is_priming()).unwrap_or_else(|| self.cut_over_now(&edit).into());
        let is_owned = |key: &[u8]| snapshot::decode_all(key).is_some_and(|key| owns(&key));
        if let Some(memory) = &mut cut_over.memory {
            memory.keys.retain(|it| edit.keeps >= Keeps::Memory && is_owned(&it.key));
        }
        cut_over.ledger.extend(self.history.ledger(Nanos::MIN, &|key| edit.keeps >= Keeps::Memory && is_owned(key)));
        // Without the old state, the history must hold all that bears on the new version's matches.
        let is_needed = from > Nanos::MIN && from.saturating_add(program.span(rule)) >= cut_over.at.time;
        let begins = self.history.horizon().unwrap_or(Nanos::MAX).max(from);
        let is_of_use = is_whole && !self.stage.is_stateless() && (is_needed || begins == from);
        if edit.keeps >= Keeps::Events && (is_of_use || parts_inherit) {
            next.take_over(self, &edit, owns);
            // Parts that have no history go on from where they are, and do not repeat what they have passed on.
            if waiting.max(next.position.time) < from || waiting < Nanos::MAX && parts_inherit && begins == Nanos::MAX {
                next.miss_input(from.max(next.position.time));
                next.dropped += 1;
            }
        }
        let mut at = Position::from(&cut_over.at);
        [&mut at, &mut next.position].into_iter().for_each(|it| it.last = it.last.as_ref().map(moved));
        cut_over.at = (&at).into();
        next.cut_over = Some(cut_over);
        next.maintain(retention);
        next
    }

    /// Goes on from the state that the old version had where this one stands, or as soon after as can be had.
    fn take_over(&mut self, old: &Shard, edit: &Edit, owns: &dyn Fn(&[Value]) -> bool) {
        let begins = old.history.horizon().unwrap_or(Nanos::MAX).max(self.position.time);
        let earlier = (begins < old.position.time).then(|| old.history.state_at(&old.stage, begins)).flatten();
        let (position, section) = match earlier {
            // What it finds on the way there has been counted before.
            Some(earlier) => (Position::at(begins), snapshot::Rule { counts: Default::default(), ..earlier.save() }),
            None => (old.position.clone(), old.stage.save()),
        };
        let (memory, mut stage) = (edit.memory(&section, position.time), self.stage.blank());
        if edit.carry(section, position.time).is_some_and(|section| stage.restore(&section, owns).is_some()) {
            stage.remember(&memory, &|key| snapshot::decode_all(key).is_some_and(|key| owns(&key)));
            (self.stage, self.position) = (stage, position);
        }
    }

    /// Has a part that is to be primed take over what the same part of the old version held.
    pub fn inherit(&mut self, old: &Shard, edit: &Edit, owns: &dyn Fn(&[Value]) -> bool, retention: Retention) {
        let (program, rule) = (self.stage.program(), self.stage.whose().1);
        self.take_over(old, edit, owns);
        if let (Work::Gate(gate, plan), Some(cut_over)) = (&mut self.stage.work, &mut self.cut_over) {
            let owed = gate.reconsider(program.compiled(rule as u32), plan, &self.position.next());
            cut_over.owed = snapshot::encode_all(owed);
        }
        self.history.forget();
        self.maintain(retention);
    }

    fn cut_over_now(&self, edit: &Edit) -> CutOver {
        let (section, (program, rule)) = (self.stage.save(), self.stage.whose());
        let (mut open, mut reported) = (Vec::new(), Vec::new());
        if edit.keeps >= Keeps::Events && self.stage.rule().nfa().is_some() {
            for key in section.keys().flatten() {
                open.extend(key.events.iter().map(|event| attempt(&key.key, event.time)));
            }
            let since = self.position.time.saturating_sub(program.span(rule).max(edit.span()));
            let mut note = |made: Vec<Output>| reported.extend(made.iter().filter_map(attempt_of));
            self.history.recall(&self.stage, since, &self.position, &mut note);
            reported.sort_unstable();
            open.retain(|attempt| reported.binary_search(attempt).is_err());
            open.sort_unstable();
            open.dedup();
        }
        reported.retain(|_| edit.puts_off_deadlines());
        CutOver {
            at: (&self.position).into(),
            memory: Some(edit.memory(&section, self.position.time)),
            open,
            reported,
            ..CutOver::default()
        }
    }

    /// It goes on with all its state, but its `where` or a table has changed, so a replay may differ from what it has sent.
    pub fn judge_anew(&mut self) {
        if self.is_priming() || self.history.horizon().is_none() {
            return;
        }
        // Episodes go on as they were told, so those that have passed cannot be corrected.
        let has_episodes = matches!(&self.stage.rule().shape, Shape::Window(windowing) if windowing.episodic);
        if has_episodes {
            let (section, edit) = (self.stage.save(), Edit::between(self.stage.whose(), self.stage.whose()));
            let memory = Memory { is_of_all_keys: true, ..edit.memory(&section, self.position.time) };
            self.history.begin_epoch(&self.position, section, Some(&memory));
        }
        let cut_over = self.cut_over.get_or_insert_default();
        (cut_over.at, cut_over.is_first) = ((&self.position).into(), has_episodes);
    }

    /// Whether no other version came before it.
    pub fn is_first_version(&self) -> bool {
        self.cut_over.as_ref().is_none_or(|cut_over| cut_over.is_first)
    }

    /// Whether it has yet to come to its cut-over.
    pub fn is_priming(&self) -> bool {
        self.cut_over.as_ref().is_some_and(|cut_over| cut_over.memory.is_some())
    }

    /// The time up to which its readers have had its matches, or those of the version before.
    pub fn progress(&self) -> Nanos {
        self.priming_until().map_or(self.position.time, |cut_over| cut_over.time)
    }

    /// Where its cut-over is, unless it has passed that. It must take all inputs up to there, and then [`Shard::cut_over`], before it takes any other.
    pub fn priming_until(&self) -> Option<Position> {
        self.cut_over.as_ref().filter(|_| self.is_priming()).map(|cut_over| (&cut_over.at).into())
    }

    /// The places, in order, of the rows before its cut-over that the old version has not had. What they change is news.
    pub fn unrepaired(&self) -> Vec<Place> {
        self.cut_over.as_ref().and_then(|cut_over| snapshot::decode_all(&cut_over.unrepaired)).unwrap_or_default()
    }

    /// Tells one that is being primed of the rows that still waited for the old version. That could not run, as on a node
    /// without its labels. Withdrawals cannot be told again, and so are dropped.
    pub fn inherit_waiting(&mut self, rows: impl Iterator<Item = (RowKind, Place)>) {
        let (Some(at), mut places) = (self.priming_until(), self.unrepaired()) else { return };
        for (kind, place) in rows.filter(|(kind, place)| *kind != RowKind::Past && at.has_passed(place)) {
            if kind.is_withdrawal() { self.dropped += 1 } else { places.push(place) }
        }
        places.sort();
        self.cut_over.iter_mut().for_each(|cut_over| cut_over.unrepaired = snapshot::encode_all(&places));
    }

    /// Ends its priming.
    pub fn cut_over(&mut self) {
        let Some(cut_over) = &mut self.cut_over else { return };
        let (Some(memory), at) = (cut_over.memory.take(), Position::from(&cut_over.at)) else { return };
        (cut_over.open, cut_over.unrepaired) = Default::default();
        let ledger = std::mem::take(&mut cut_over.ledger);
        self.position.advance(at.time, self.stage.as_rule().and(at.last.as_ref()));
        self.stage.as_rule_mut().into_iter().for_each(|stage| stage.task.operators[0].remember_warmup(&memory));
        // Where both versions had come to the same, the old one would have the same repairs too.
        let memory = Memory { keys: self.stage.remember(&memory, &|_| true), ..memory };
        if self.history.horizon().is_some() {
            self.history.begin_epoch(&self.position, self.stage.save(), Some(&memory));
        }
        self.history.log().into_iter().for_each(|log| log.extend(&ledger));
    }

    /// Whether its readers are to hear of something. They are not if it is from before a new rule began, or if the old
    /// version has reported that attempt at its own, earlier deadline.
    pub(super) fn is_news(&self, made: &Output) -> bool {
        let Some(CutOver { at, reported, is_first, .. }) = self.cut_over.as_deref() else { return true };
        let was_reported = || attempt_of(made).is_some_and(|attempt| reported.binary_search(&attempt).is_ok());
        match made.place.is_by_own_deadline() {
            true if made.place.time > at.time => reported.is_empty() || !was_reported(),
            true => !is_first,
            false => !is_first || made.place.time >= at.time,
        }
    }

    /// What its readers are to make of what it has made.
    pub(super) fn as_rows(&mut self, mut made: Vec<Output>) -> Outputs {
        let Some(CutOver { memory: Some(_), open, ledger, owed, .. }) = self.cut_over.as_deref_mut() else {
            made.retain(|made| self.is_news(made));
            self.history.log().into_iter().for_each(|log| ledger::note(RowKind::InOrder, &made, log));
            return vec![(RowKind::InOrder, made)];
        };
        made.splice(..0, snapshot::decode_all(&std::mem::take(owed)).unwrap_or_default());
        // The old version had not come to report these, and now never will.
        let is_open = |made: &Output| attempt_of(made).is_some_and(|attempt| open.binary_search(&attempt).is_ok());
        let (overdue, past): (Vec<_>, _) = made.into_iter().partition(is_open);
        let told = foldhash::HashSet::from_iter(overdue.iter().filter_map(attempt_of));
        open.retain(|attempt| !told.contains(attempt));
        ledger::note(RowKind::Late, &overdue, ledger);
        vec![(RowKind::Past, past), (RowKind::Late, overdue)]
    }

    /// The matches that would resolve all its episodes just now.
    pub fn resolutions(&self) -> Vec<Output> {
        let (mut copy, rule) = (self.stage.blank(), self.stage.whose().1 as u32);
        if self.stage.rule().clear.is_none() || copy.restore(&self.stage.save(), &|_| true).is_none() {
            return Vec::new();
        }
        let pending = self.cut_over.iter().flat_map(|cut_over| &cut_over.memory);
        pending.clone().for_each(|memory| _ = copy.remember(memory, &|_| true));
        let now = pending.map(|memory| memory.time).fold(self.position.time, Nanos::max);
        let resolve = |stage: &mut super::rule::RuleStage| {
            stage.task.resolve_all(rule, now, &mut drop);
            stage.take_made()
        };
        copy.as_rule_mut().map(resolve).unwrap_or_default()
    }
}
