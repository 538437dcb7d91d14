//! An operator with its keys and their detectors, and a gate.

use std::net::Ipv4Addr;

use cep_lang::plan::{self, Pattern, Plan, Shape, StepSet};
use cep_lang::{Nanos, Value};

use super::{Reader, nfa};
use crate::detect::KeyedEvent;
use crate::exec::{Passage, Passed};
use crate::place::Place;
use crate::snapshot::{Event, Group, Held, Key, Link, Moments, Partial, Rule, Runs, Window, encode, encode_all};

/// A key that was packed into two words, or else had these `parts`.
pub(super) fn unpack((low, high): (u64, u64), parts: &[Value]) -> Vec<Value> {
    let bytes = (u128::from(low) | u128::from(high) << 64).to_le_bytes();
    match bytes[15] {
        0 => Vec::new(),
        1 => vec![Value::Int(low as i64)],
        2 => vec![Value::Ip(Ipv4Addr::from_bits(low as u32).into())],
        kind @ 16..32 => vec![Value::String(String::from_utf8_lossy(&bytes[..usize::from(kind - 16)]).into())],
        _ => parts.to_vec(),
    }
}

/// A `Part` of an operator.
pub fn operator(plan: &Plan, rule: &plan::Rule, from: &mut Reader) -> Option<Rule> {
    let mut section = Rule { warm_from: from.get()?, ..Rule::of(plan, rule, None) };
    if let Shape::Pattern(matching) = &rule.shape {
        let closing = matching.absent_after.iter().map(|absence| absence.step).collect();
        section.states = nfa::state_names(&matching.pattern, closing, matching.mode == plan::Mode::All);
    }
    let count: usize = from.get()?;
    let mut read = 0;
    section.set_keys((0..count).map_while(|_| key(from)).inspect(|_| read += 1));
    (read == count).then_some(section)
}

fn key(from: &mut Reader) -> Option<Key> {
    let (packed, parts): (_, Option<Vec<Value>>) = from.get()?;
    let detector = match from.variant()? {
        0 => tabled(from),
        1 => attempts(from),
        2 => tally(from),
        _ => watch(from),
    }?;
    let (quiet_until, touched) = from.get()?;
    let quiet_until = Some(quiet_until).filter(|until| *until > Nanos::MIN);
    Some(Key { key: encode_all(unpack(packed, &parts.unwrap_or_default())), touched, quiet_until, ..detector })
}

fn tabled(from: &mut Reader) -> Option<Key> {
    let seen: Vec<(Nanos, u64, u32, u8, u8)> = from.get()?;
    let (rows, _heap_bytes): (Vec<Value>, usize) = from.get()?;
    let width = rows.len() / seen.len().max(1);
    let event = |(at, &(time, ordinal, source, steps, _)): (usize, &(_, _, _, u8, u8))| {
        let values = encode_all(rows.iter().skip(at * width).take(width));
        Event { time, source, ordinal, steps: u64::from(steps), values, ..Event::default() }
    };
    Some(Key { events: seen.iter().enumerate().map(event).collect(), ..Key::default() })
}

/// `KeptEvents`, with the number of the first.
fn kept(from: &mut Reader) -> Option<(u64, Vec<Event>)> {
    let (first, kept): (u64, Vec<(Place, u64, [bool; 3])>) = from.get()?;
    let (values, gone, width, _heap_bytes): (Vec<Value>, usize, usize, usize) = from.get()?;
    let event = |(at, (place, steps, [opens, continues, is_used])): (usize, (_, _, [bool; 3]))| {
        Some(Event {
            opens,
            continues,
            is_used,
            ..Event::new(&place, steps, values.get(gone + at * width..)?.get(..width)?)
        })
    };
    Some((first, kept.into_iter().enumerate().map(event).collect::<Option<_>>()?))
}

fn attempts(from: &mut Reader) -> Option<Key> {
    let ((first_event, events), first_link, links) = (kept(from)?, from.get()?, from.list(link)?);
    let groups = from.list(|from| from.get().and_then(|state| from.list(|from| group(state, from))))?.concat();
    let (tidied, partial_values, barred_until) = from.get()?;
    let runs = Runs { first_event, first_link, links, groups, barred_until, tidied, partial_values };
    Some(Key { events, runs: Some(runs), ..Key::default() })
}

fn link(from: &mut Reader) -> Option<Link> {
    let (none, step) = (Link::default(), |from: &mut Reader| from.get::<u8>().map(u32::from));
    let link = match from.variant()? {
        0 => Link { kind: Link::BEGIN, step: step(from)?, ..none },
        1 => Link { kind: Link::TAKE, before: from.get()?, event: from.get()?, step: step(from)?, ..none },
        2 => Link { kind: Link::UNION, before: from.get()?, other: from.get()?, leaves: from.get()?, ..none },
        _ => Link { kind: Link::OLDER, before: from.get()?, ..none },
    };
    Some(Link { oldest: from.get()?, newest: from.get()?, ..link })
}

fn group(state: u32, from: &mut Reader) -> Option<Group> {
    let (link, settled, previous, start, entered): (_, _, Option<(u64, u8)>, _, _) = from.get()?;
    let tallied = |from: &mut Reader| match from.variant()? {
        0 => Some(Partial { count: 1, values: encode(&from.get::<Value>()?), ..Partial::default() }),
        _ => accumulator(from),
    };
    let tallies = from.list(|from| from.option(tallied))?.into_iter().zip(0..);
    let partials = tallies.filter_map(|(partial, aggregate)| Some(Partial { aggregate, ..partial? })).collect();
    let (previous_event, previous_step) =
        (previous.map(|(event, _)| event), previous.map_or(0, |(_, step)| step.into()));
    Some(Group { state, link, settled, previous_event, previous_step, start, entered, partials, repeat_end: 0 })
}

fn tally(from: &mut Reader) -> Option<Key> {
    let entries: Vec<(Nanos, u64, u32, bool, i64)> = from.get()?;
    let (_values, _sum, is_reported): (u64, i128, bool) = from.get()?;
    let event = |&(time, ordinal, source, has_value, value): &(_, _, _, bool, _)| Event {
        time,
        source,
        ordinal,
        steps: 1,
        values: encode_all(has_value.then_some(Value::Int(value))),
        ..Event::default()
    };
    let window = Window {
        count: entries.len() as u64,
        latest: entries.last().map_or(0, |(time, ..)| *time),
        episode: if is_reported { Window::REPORTED } else { Window::NO_EPISODE },
        ..Window::default()
    };
    Some(Key { events: entries.iter().map(event).collect(), window: Some(window), ..Key::default() })
}

fn watch(from: &mut Reader) -> Option<Key> {
    let ((_, events), count, accumulators) = (kept(from)?, from.get()?, from.list(accumulator)?);
    let partials =
        accumulators.into_iter().zip(0..).map(|(partial, aggregate)| Partial { aggregate, ..partial }).collect();
    let (_collected, heap_bytes, latest, seen_until): (i64, _, _, _) = from.get()?;
    let (episode, since) = match from.variant()? {
        0 => (Window::NO_EPISODE, 0),
        1 => (Window::PENDING, from.get()?),
        2 => (Window::OVERDUE, from.get()?),
        3 => (Window::REPORTED, 0),
        _ => (Window::UNRESOLVED, from.get()?),
    };
    let window = Window { count, latest, seen_until, episode, since, partials, heap_bytes, ..Window::default() };
    Some(Key { events, window: Some(window), ..Key::default() })
}

fn accumulator(from: &mut Reader) -> Option<Partial> {
    let bag = |from: &mut Reader| from.get::<(Vec<(Value, u64)>, u64)>().map(|(counts, _)| counts);
    let moments = |from: &mut Reader| {
        let (count, sum, mean, spread, origin, mean_second, second_spread, joint_spread) = from.get()?;
        Some(Moments { count, sum, mean, spread, origin, mean_second, second_spread, joint_spread })
    };
    let none = Partial::default();
    Some(match from.variant()? {
        0 => Partial { count: from.get()?, sum: encode(&from.get::<i128>()?), ..none },
        1 => Partial { count: from.get()?, values: encode(&from.get::<Value>()?), ..none },
        2 => Partial { values: from.values()?, ..none },
        3 => {
            let (counts, in_order) = (bag(from)?, from.values()?);
            Partial {
                values: if in_order.is_empty() { encode_all(counts.iter().map(|(value, _)| value)) } else { in_order },
                ..none
            }
        }
        4 => {
            let (values, repeats): (Vec<_>, _) = bag(from)?.into_iter().chain(bag(from)?).unzip();
            Partial { values: encode_all(values), repeats, ..none }
        }
        _ => {
            let (older, newer, _points) = (from.list(moments)?, moments(from)?, from.get::<Vec<(Nanos, f64)>>()?);
            Partial { moments: Some(newer), folded: older.len() as u64, ..none }
        }
    })
}

fn glimpses(from: &mut Reader) -> Option<Vec<Event>> {
    from.list(|from| from.get::<(Place, u64, Vec<Value>)>().map(|(place, steps, row)| Event::new(&place, steps, &row)))
}

/// Some keys, then their expiries, then a count.
fn held(from: &mut Reader, mut one: impl FnMut(&mut Reader) -> Option<Held>) -> Option<Vec<Held>> {
    let mut keys: foldhash::HashMap<_, _> = from.list(|from| Some((from.values()?, one(from)?)))?.into_iter().collect();
    let expiring = from.list(|from| {
        let (expiry, key) = (from.get()?, from.values()?);
        keys.remove(&key).map(|held| Held { key, expiry, ..held })
    });
    from.get::<usize>().and(expiring)
}

/// The `Logs` of a rule behind gates.
pub fn logs(from: &mut Reader) -> Option<Vec<Held>> {
    held(from, |from| Some(Held { open_until: from.get()?, events: glimpses(from)?, ..Held::default() }))
}

/// The `Gate` of the sub-pattern `part`.
pub fn gate(plan: &Plan, rule: &plan::Rule, part: &Pattern, from: &mut Reader) -> Option<Rule> {
    let held = held(from, |from| {
        let (states, began) = from.get::<Vec<(u32, Nanos)>>()?.into_iter().unzip();
        let (events, open_until, _last) = (glimpses(from)?, vec![from.get()?], from.get::<Nanos>()?);
        Some(Held { states, began, events, open_until, ..Held::default() })
    })?;
    Some(Rule { held, states: nfa::state_names(part, StepSet::NONE, true), ..Rule::of(plan, rule, None) })
}

/// What a gate let through at an event of this time, which is the last of each passage.
pub fn passages(time: Nanos, from: &mut Reader) -> Option<Vec<Passage>> {
    from.list(|from| {
        let (key, open_until, mut held): (_, Nanos, Vec<KeyedEvent>) = from.get()?;
        let (lasts, at_hand) = (open_until.saturating_sub(time), held.pop().map(|event| (event.fits, event.row)));
        Some(Passage { key, passed: Passed::Events { lasts, held, at_hand } })
    })
}
