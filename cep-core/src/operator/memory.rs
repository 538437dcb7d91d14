//! Taking over what an earlier version of the rule has told its readers.
//!
//! A new version is primed without output, so it may think that it has reported what nobody has heard of, or the reverse.

use std::collections::BTreeMap;

use cep_lang::plan::Shape;
use cep_lang::{Nanos, Value};

use super::{Operator, OperatorContext};
use crate::detect::{Detector, DetectorContext};
use crate::key::KeyRef;
use crate::snapshot::{self, Memory, Numbering, Remembered, Window};

impl Operator {
    /// Its `warmup` is over no later than the earlier version's.
    pub fn remember_warmup(&mut self, memory: &Memory) {
        self.warm_from = self.warm_from.into_iter().chain(memory.warm_from).min();
    }

    /// Takes over the memory of the keys that it `owns`, which go by their encoding. Returns the part of it that has
    /// made a difference.
    pub fn remember(
        &mut self,
        context: &mut OperatorContext,
        memory: &Memory,
        owns: &dyn Fn(&[u8]) -> bool,
    ) -> Vec<Remembered> {
        let (compiled, head) = (context.compiled(), context.program.section(context.rule));
        let mut keys: BTreeMap<_, _> =
            memory.keys.iter().filter(|it| owns(&it.key)).map(|it| (it.key.clone(), it.clone())).collect();
        // A new rule keeps quiet about what began before it, unless it would have to resolve that.
        for slot in self.slots.iter_mut().filter(|_| memory.has_predecessor || compiled.rule.clear.is_some()) {
            if slot.grains > 0 && slot.state.detector.episode(compiled, false) {
                let key = snapshot::encode_all(slot.state.key.to_key());
                owns(&key).then(|| keys.entry(key).or_default());
            }
        }
        let (Some(numbering), mut differences) = (Numbering::between(&head, &head), Vec::new()) else {
            return Vec::new();
        };
        for (encoded, told) in keys {
            let Some(parts) = snapshot::decode_all::<Value>(&encoded) else { continue };
            let key = KeyRef::of(&parts);
            let at = self.find(&key).unwrap_or_else(|| self.begin(compiled, key));
            let state = &mut self.slots[at as usize].state;
            let (was, was_quiet_until) = (state.detector.save(compiled), state.quiet_until);
            let mut stored = was.clone();
            stored.runs.iter_mut().for_each(|runs| runs.barred_until = runs.barred_until.max(told.barred_until));
            if let (Some(window), Shape::Window(windowing)) = (&mut stored.window, &compiled.rule.shape)
                && take_episode(window, &told, (compiled.rule.clear.is_some(), windowing.hold.is_some()), memory.time)
            {
                state.quiet_until = Nanos::MIN;
            }
            state.quiet_until = state.quiet_until.max(told.quiet_until.unwrap_or(Nanos::MIN));
            let is_changed = stored != was || state.quiet_until.max(memory.time) != was_quiet_until.max(memory.time);
            differences.extend(is_changed.then_some(Remembered { key: encoded, ..told }));
            if stored != was {
                let restored = Detector::restore(compiled, &state.key, &stored, &numbering);
                restored.into_iter().for_each(|detector| state.detector = detector);
            }
            self.settle(context, at);
        }
        differences
    }

    /// Reports each episode as resolved that has been reported.
    pub fn resolve_all(&mut self, context: &mut OperatorContext) {
        for at in 0..self.slots.len() {
            let slot = &mut self.slots[at];
            if let (1.., Detector::Window(window)) = (slot.grains, &mut slot.state.detector) {
                let (key, quiet_until) = (&slot.state.key, &mut slot.state.quiet_until);
                let (compiled, parts) = (context.compiled(), key.to_key());
                window.end_episode(&mut DetectorContext::new(
                    compiled,
                    (key, &parts),
                    context.now,
                    quiet_until,
                    context.findings,
                ));
                self.settle(context, at as u32);
            }
        }
    }
}

/// Says whether the window had begun an episode that nobody was told of. It is then reported when it is next judged.
fn take_episode(window: &mut Window, told: &Remembered, (clears, holds): (bool, bool), now: Nanos) -> bool {
    let is_reported = |episode| matches!(episode, Window::REPORTED | Window::UNRESOLVED);
    let is_untold = is_reported(window.episode) && !is_reported(told.episode);
    (window.episode, window.since) = match told.episode {
        Window::UNRESOLVED if clears => (Window::UNRESOLVED, told.since),
        Window::REPORTED | Window::UNRESOLVED if window.episode != Window::NO_EPISODE => (Window::REPORTED, 0),
        Window::PENDING | Window::OVERDUE if is_untold && holds => (Window::OVERDUE, told.since),
        _ if is_untold && holds => (Window::OVERDUE, now),
        _ if is_untold => (Window::NO_EPISODE, 0),
        _ => (window.episode, window.since),
    };
    if window.count == 0 && window.seen_until.is_none() && window.episode != Window::NO_EPISODE {
        window.latest = now;
    }
    is_untold
}
