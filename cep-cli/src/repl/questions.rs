//! The commands that ask about the work, and change nothing.

use std::io::Write;
use std::sync::Arc;

use cep_core::matches::reported;
use cep_core::program::Program;
use cep_io::why;
use cep_lang::plan::Rule;
use indicatif::HumanCount;
use jiff::tz::TimeZone;

use super::pieces::Kind;
use super::replay::{Ending, MATCHES_KEPT, unless_stopped};
use super::screen::{Screen, say, show};
use super::session::Session;
use super::spelling;
use super::trouble::Trouble;
use super::work::Compiled;
use crate::why::Focus;
use crate::words::{counted, moment, tell};

impl Session {
    pub fn list(&self) -> Result<(), Trouble> {
        let mut lines = Vec::new();
        for piece in self.work.named() {
            let keyword = piece.text().split(|c: char| !c.is_alphabetic()).next().unwrap_or("");
            let count = self.replay.count_of(&piece.name).map(|count| format!(": {}", counted(count, "match")));
            lines.push(format!("{keyword:5} {}{}", piece.name, count.unwrap_or_default()));
        }
        for input in &self.replay.named {
            let (input, flags) = self.work.spelled_input(input, &self.replay.program.plan);
            lines.push(format!("file  {input}{flags}"));
        }
        if let Some(now) = self.replay.runtime.now() {
            lines.push(format!("The clock is at {}.", spelling::time(now)));
        }
        Ok(say(if lines.is_empty() { "There is nothing yet.".into() } else { lines.join("\n") })?)
    }

    pub fn show(&self, name: &str) -> Result<(), Trouble> {
        let piece = self.work.find(name)?;
        show(&format!("{}{}", piece.comments, piece.text()))?;
        if piece.kind == Kind::Event { self.tell_of_types(&|known| known == name, true) } else { Ok(()) }
    }

    pub fn matches(&self, rule: Option<&str>) -> Result<(), Trouble> {
        let (plan, counts) = (&self.replay.program.plan, self.replay.runtime.counts());
        if let Some(name) = rule.filter(|name| self.replay.count_of(name).is_none()) {
            return Err(self
                .work
                .find(name)
                .err()
                .unwrap_or_else(|| Trouble::usage(format!("`{name}` is not a rule"))));
        }
        let is_asked = |it: &Rule| rule.map_or(!it.is_hidden, |name| it.name == name);
        for found in self.replay.matches.all.iter().filter(|found| is_asked(&plan.rules[reported(found).rule as usize]))
        {
            unless_stopped(&self.stop)?;
            show(&format!("{}  # at {}", spelling::found(plan, found), moment(reported(found).end)))?;
        }
        let counts = plan.rules.iter().zip(counts).filter(|(rule, _)| is_asked(rule)).map(|(_, it)| it.matches);
        let cut = match counts.clone().any(|count| count > MATCHES_KEPT as u64) {
            true => format!("; of each rule, the first {} are shown", HumanCount(MATCHES_KEPT as u64)),
            false => String::new(),
        };
        Ok(say(format_args!("{}{cut}.", counted(counts.sum(), "match")))?)
    }

    /// A time without an offset is meant as those of the files are.
    fn zone(&self) -> TimeZone {
        self.work.files.first().map_or(TimeZone::UTC, |file| file.input.options.zone.clone())
    }

    /// Keeping whole events would slow every replay, so this has one of its own.
    pub fn open(&self, rule: Option<&str>, focus: &Focus) -> Result<(), Trouble> {
        let Compiled { plan, moments, .. } = self.work.compile(&self.work.typed)?;
        let rules = match rule {
            None if focus.key.is_empty() && !plan.rules.is_empty() => {
                plan.rules.iter().filter(|it| !it.is_implied).map(|it| Some(&*it.name)).collect()
            }
            rule => vec![rule],
        };
        let questions = rules.into_iter().map(|rule| focus.question(&plan, rule, &self.zone()));
        let questions = questions.collect::<Result<Vec<_>, _>>()?;
        let replay = self.work.replay(Program::keeping_events(plan), &moments, Ending::Pause, &self.stop)?;
        let mut answers = questions.iter().map(|it| why::holdings(&replay.program.plan, &replay.runtime, it));
        Ok(answers.try_for_each(|answer| write!(Screen, "{answer}"))?)
    }

    pub fn why(&self, rule: Option<&str>, focus: &Focus) -> Result<(), Trouble> {
        let Compiled { plan, moments, .. } = self.work.compile(&self.work.typed)?;
        let question = focus.question(&plan, rule, &self.zone())?;
        let program = Program::tracing(plan, question.clone());
        let replay = self.work.replay(Arc::clone(&program), &moments, Ending::Finish, &self.stop)?;
        if replay.runtime.counts()[question.rule].matches != self.replay.runtime.counts()[question.rule].matches {
            tell("note: this takes the input to end here, so that open windows and repeats report what they hold");
        }
        let explanation = replay.runtime.into_explanation().unwrap_or_default();
        Ok(write!(Screen, "{}", why::answer(&program.plan, &question, &explanation))?)
    }

    pub fn sql(&self, query: &str) -> Result<(), Trouble> {
        if !self.work.typed.is_empty() {
            tell("note: a query reads the loaded files, and not the `at` lines");
        }
        let (program, inputs) = (&self.replay.program, &self.replay.inputs);
        crate::sql::query(query, program, inputs, self.work.settings(), &mut Screen, &self.stop)?;
        Ok(())
    }
}
