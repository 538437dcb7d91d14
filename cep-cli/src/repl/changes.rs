//! Telling what a change has brought about, in a few lines.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use cep_core::Match;
use cep_core::matches::reported;
use cep_lang::plan::{EventType, Plan, Sample};
use cep_lang::{Nanos, SECOND, format_duration};
use indicatif::HumanCount;

use super::pieces::{Kind, Piece};
use super::replay::{MATCHES_KEPT, Replay};
use super::screen::{say, shortened, show};
use super::session::Session;
use super::spelling;
use super::trouble::Trouble;
use crate::failure::Failure;
use crate::words::{counted, harmless, moment, tell};

/// How many events or matches show what the rest are like.
const FEW: usize = 3;
/// How many rules, types or lines of a declaration are told of.
const MANY: usize = 20;

/// The events of one type in the files.
#[derive(Default)]
struct Census {
    count: u64,
    first: Vec<(Nanos, Sample)>,
}

impl Session {
    pub fn tell_of_load(
        &self,
        before: &Replay,
        declared: &[Piece],
        inferred: &[Piece],
        loaded: &[&Path],
    ) -> Result<(), Trouble> {
        let Replay { program, named, .. } = &self.replay;
        if !declared.is_empty() {
            let count = |kind| declared.iter().filter(|piece| piece.kind == kind).count() as u64;
            let parts = [(Kind::Event, "event type"), (Kind::Rule, "rule"), (Kind::Test, "test")];
            say(format_args!("Loaded {}.", parts.map(|(kind, noun)| counted(count(kind), noun)).join(", ")))?;
        }
        for input in named.iter().filter(|input| loaded.contains(&Path::new(&input.options.name))) {
            let (input, flags) = self.work.spelled_input(input, &program.plan);
            say(format_args!("Reading {input}{flags}"))?;
        }
        // Subtypes are better shown by their events.
        for piece in inferred.iter().filter(|piece| piece.parent().is_none()).take(FEW) {
            let lines: Vec<_> = piece.text().lines().collect();
            show(&lines[..lines.len().min(MANY)].join("\n"))?;
            if lines.len() > MANY {
                say(format_args!("  … {} more lines: `:show {}`", lines.len() - MANY, piece.name))?;
            }
        }
        self.tell_of_records(loaded.is_empty().then_some(before))?;
        if !loaded.is_empty() {
            self.tell_of_types(&|_| true, false)?;
        }
        self.tell_of_rules(before, declared, !loaded.is_empty())
    }

    pub fn tell_of_change(&self, before: &Replay, declared: &[Piece]) -> Result<(), Trouble> {
        self.tell_of_records(Some(before))?;
        if declared.iter().any(|piece| piece.kind == Kind::Event) {
            self.tell_of_types(&|name| declared.iter().any(|piece| piece.name == name), true)?;
        }
        self.tell_of_rules(before, declared, false)
    }

    /// Keeps quiet if there are just as many flaws as `before`.
    fn tell_of_records(&self, before: Option<&Replay>) -> io::Result<()> {
        let flaws = |replay: &Replay| {
            let counts = replay.report.counts();
            [counts.rejected, counts.late, counts.bad_values]
        };
        if self.work.files.is_empty() || before.map(flaws) == Some(flaws(&self.replay)) {
            return Ok(());
        }
        let Replay { report, faults, .. } = &self.replay;
        let counts = report.counts();
        faults.iter().for_each(|fault| tell(harmless(fault)));
        let others = [(counts.ignored, "ignored"), (counts.rejected, "rejected"), (counts.late, "late")];
        let others = others
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, how)| format!(", {} {how}", HumanCount(count)));
        let bad = (counts.bad_values > 0).then(|| format!(", {}", counted(counts.bad_values, "bad value")));
        say(format_args!("{} read{}.", counted(counts.read, "record"), others.chain(bad).collect::<String>()))?;
        if counts.late > 0 {
            let lateness = format_duration(report.needed_lateness.saturating_add(SECOND - 1) / SECOND * SECOND);
            tell(format_args!("hint: `:load --lateness {lateness}` admits the late records"));
        }
        Ok(())
    }

    /// Counts the events of some types, and shows the first. Unless they were `asked` for, subtypes get one line each.
    pub fn tell_of_types(&self, is_wanted: &dyn Fn(&str) -> bool, are_asked: bool) -> Result<(), Trouble> {
        let plan = &self.replay.program.plan;
        if self.work.files.is_empty() {
            return Ok(());
        }
        let mut censuses: Vec<_> = plan.declared().iter().map(|_| Census::default()).collect();
        let scanned = self.replay.scan(&self.stop, |event, _, _| {
            for event_type in event.types() {
                let Census { count, first } = &mut censuses[event_type];
                *count += 1;
                first.extend((first.len() < FEW).then(|| (event.time, spelling::sample(plan, event, event_type))));
            }
        });
        match scanned {
            // The change itself has been made.
            Err(Failure::Interrupted) => return Ok(say("Stopped counting events.")?),
            scanned => scanned?,
        }
        let wanted = plan
            .declared()
            .iter()
            .zip(censuses)
            .filter(|(it, census)| is_wanted(&it.name) && (are_asked || census.count > 0));
        let mut wanted: Vec<_> = wanted.collect();
        let is_brief = |declared: &EventType| declared.parent.is_some() && !are_asked;
        wanted.sort_by_key(|(declared, _)| is_brief(declared));
        let mut heading = Some("Subtypes, with their counts (`:show NAME` has more):");
        let more = wanted.split_off(wanted.len().min(MANY)).len() as u64;
        for (declared, Census { count, mut first }) in wanted {
            // A subtype's own fields say more than those it inherits, and the line may be cut.
            let inherited = declared.parent.map_or(0, |parent| plan.types[parent].written_fields().len());
            first.iter_mut().for_each(|(_, sample)| sample.values.sort_by_key(|(at, _)| *at < inherited));
            if let Some((_, sample)) = first.first_mut().filter(|_| is_brief(declared)) {
                heading.take().map(say).transpose()?;
                sample.values.retain(|(at, _)| *at >= inherited);
                show(&shortened(&format!("{:>9}  {}", HumanCount(count).to_string(), spelling::event(plan, sample))))?;
                continue;
            }
            say(format_args!("{}: {}", declared.name, counted(count, "event")))?;
            if let (0, None, None, [input, ..]) = (count, declared.parent, &declared.when, &self.replay.named[..]) {
                say(format_args!(
                    "  `:load {}={}` gives that type to all of a file's records.",
                    declared.name, input.options.name
                ))?;
            }
            for (time, sample) in first {
                show(&shortened(&format!("  at {} {}", spelling::time(time), spelling::event(plan, &sample))))?;
            }
        }
        Ok(if more > 0 { say(format_args!("… and {}", counted(more, "more type"))) } else { Ok(()) }?)
    }

    /// Tells of the rules that were `declared`, and of those whose matches are not what they were.
    fn tell_of_rules(&self, before: &Replay, declared: &[Piece], tells_all: bool) -> Result<(), Trouble> {
        let (now, mut told) = (&self.replay, 0);
        if self.work.files.is_empty() && self.work.typed.is_empty() {
            return Ok(());
        }
        let (mut olds, mut news) = (before.by_rule(), now.by_rule());
        for (rule, counts) in now.program.plan.rules.iter().zip(now.runtime.counts()) {
            let (name, old_count) = (&rule.name, before.count_of(&rule.name));
            let (old, new) = (olds.remove(&**name).unwrap_or_default(), news.remove(&**name).unwrap_or_default());
            let (added, gone) = (lacking(&new, &old), lacking(&old, &new));
            let is_same = old_count.unwrap_or(0) == counts.matches && added.is_empty();
            // Of a pack of rules, only those that match are worth a line.
            let is_of_pack = now.program.plan.rules.len() > MANY && (tells_all || declared.len() > MANY);
            let is_news = !rule.is_hidden && (!is_same || tells_all && (!is_of_pack || counts.matches > 0));
            if !is_news && (is_of_pack || declared.iter().all(|piece| piece.name != *name)) {
                continue;
            }
            told += 1;
            if told > MANY {
                continue;
            }
            let are_all_kept = old_count.max(Some(counts.matches)) <= Some(MATCHES_KEPT as u64);
            let difference = match old_count {
                _ if counts.matches == 0 && old.is_empty() => format!("; `:why {name}` shows the nearest misses"),
                None | Some(0) => String::new(),
                Some(_) if is_same => ", as before".into(),
                Some(_) if are_all_kept => format!(", {} new and {} gone", added.len(), gone.len()),
                Some(old_count) => format!(", and before {}", HumanCount(old_count)),
            };
            say(format_args!("{name}: {}{difference}", counted(counts.matches, "match")))?;
            if old.is_empty() || is_same || !are_all_kept {
                show_matches(&now.program.plan, "  ", &new, FEW)?;
            } else {
                show_matches(&now.program.plan, "+ ", &added, FEW)?;
                show_matches(&before.program.plan, "- ", &gone, FEW)?;
            }
            for (count, what) in [
                (counts.null_keys, "left out for a null key"),
                (counts.dropped + counts.overflows, "dropped at a limit"),
            ] {
                (count > 0).then(|| tell(format_args!("warning: in {name}, {} {what}", HumanCount(count))));
            }
        }
        Ok(if told > MANY { say(format_args!("… and {} more rules: `:list`", told - MANY)) } else { Ok(()) }?)
    }
}

/// Those of `matches` that are not among `others`. A match stays the same one whatever it emits.
fn lacking<'m>(matches: &[&'m Match], others: &[&Match]) -> Vec<&'m Match> {
    let known: HashSet<_> = others.iter().map(|other| reported(other).id).collect();
    matches.iter().copied().filter(|found| !known.contains(&reported(found).id)).collect()
}

pub fn show_matches(plan: &Plan, lead: &str, matches: &[&Match], most: usize) -> io::Result<()> {
    for found in matches.iter().take(most) {
        show(&format!("{lead}{}  # at {}", shortened(&spelling::found(plan, found)), moment(reported(found).end)))?;
    }
    if matches.len() > most { say(format_args!("{lead}… `:matches` lists all")) } else { Ok(()) }
}
