//! Taking entries: each changes the work, or asks about it.

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cep_core::matches::is_hidden;
use cep_core::program::{FastPaths, Program};

use super::commands::{self, Command};
use super::entries::Entry;
use super::files::quoted;
use super::pieces::{self, Author, Kind, Piece, Source};
use super::prompt::Known;
use super::replay::{Ending, Replay};
use super::screen::{Screen, say};
use super::spelling;
use super::trouble::Trouble;
use super::work::{Compiled, Work};
use crate::failure::Failure;
use crate::words::tell;

/// How many changes can be taken back.
const UNDONE: usize = 100;

/// The work before a change.
enum Earlier {
    Work(Work),
    /// It had only so many of its `at` lines. A copy for each of them would take ever longer.
    Typed(usize),
}

pub struct Session {
    pub work: Work,
    /// What has come of the work.
    pub replay: Replay,
    earlier: Vec<Earlier>,
    pub last_saved: Option<PathBuf>,
    pub has_unsaved_work: bool,
    /// Set by Ctrl-C.
    pub stop: Arc<AtomicBool>,
    is_typed: bool,
    /// What the next prompt begins with.
    pub to_edit: String,
    pub all_went_well: bool,
    pub has_ended: bool,
}

impl Session {
    pub fn new(is_typed: bool) -> Result<Session, Failure> {
        let (work, stop) = (Work::default(), Arc::<AtomicBool>::default());
        Ok(Session {
            replay: work.replay(crate::rule_files::compile(&[])?, &[], Ending::Pause, &stop)?,
            work,
            earlier: Vec::new(),
            last_saved: None,
            has_unsaved_work: false,
            stop,
            is_typed,
            to_edit: String::new(),
            all_went_well: true,
            has_ended: false,
        })
    }

    /// Says whether the entry could be done.
    pub fn enter(&mut self, entry: &Entry) -> io::Result<bool> {
        self.stop.store(false, Relaxed);
        let outcome = match entry.text.trim().strip_prefix(':') {
            Some(command) => Command::read(command).and_then(|command| self.obey(command)),
            None => {
                let (name, text) = (if self.is_typed { "typed" } else { "stdin" }.into(), entry.text.clone());
                self.take(&pieces::cut(Source { name, text, first_line: entry.line, author: Author::User }))
            }
        };
        self.settle(outcome)
    }

    pub fn settle(&mut self, outcome: Result<(), Trouble>) -> io::Result<bool> {
        let went_well = outcome.is_ok();
        self.all_went_well &= went_well;
        outcome.or_else(Trouble::announce).map(|()| went_well)
    }

    fn obey(&mut self, command: Command) -> Result<(), Trouble> {
        match command {
            Command::Load(load) => self.load(&load)?,
            Command::List => self.list()?,
            Command::Show { name } => self.show(&name)?,
            Command::Edit { name } if self.is_typed => self.to_edit = self.work.find(&name)?.text().into(),
            Command::Edit { .. } => return Err(Trouble::usage("`:edit` needs a terminal: declare the name again")),
            Command::Drop { names } => self.drop_all(&names)?,
            Command::Reset { all } => {
                let Work { declarations, on_disk, .. } = if all { Work::default() } else { self.work.clone() };
                self.change(Work { declarations, on_disk, ..Work::default() })?;
            }
            Command::Undo => {
                let work = match self.earlier.last().ok_or_else(|| Trouble::usage("there is nothing to undo"))? {
                    Earlier::Work(work) => work.clone(),
                    Earlier::Typed(count) => Work { typed: self.work.typed[..*count].into(), ..self.work.clone() },
                };
                let before = self.adopt(work)?;
                self.earlier.pop();
                self.tell_of_change(&before, &[])?;
            }
            Command::Matches { rule } => self.matches(rule.as_deref())?,
            Command::Open { rule, focus } => self.open(rule.as_deref(), &focus)?,
            Command::Why { rule, focus } => self.why(rule.as_deref(), &focus)?,
            Command::Explain => say(crate::explain::as_text(&self.replay.program, None)?.trim_end())?,
            Command::Sql { query } => self.sql(&query)?,
            Command::Test => {
                let program = Program::new(self.work.compile(&[])?.plan, FastPaths::default());
                self.all_went_well &= crate::test::run_all(&program, &mut Screen, &self.stop)?;
            }
            Command::Save { file, force } => self.save(file, force)?,
            Command::Help { command } => commands::help(command.as_deref())?,
            Command::Quit => self.quit()?,
        }
        Ok(())
    }

    /// Takes declarations and `at` lines.
    fn take(&mut self, pieces: &[Piece]) -> Result<(), Trouble> {
        if let Some(stray) = pieces.iter().find(|piece| piece.kind == Kind::Stray) {
            let help = match stray.text().split_whitespace().next().unwrap_or("") {
                "expect" | "row" => "this belongs in a `test`; `:save` writes one for the `at` lines".into(),
                word if Command::read(&format!("{word} --help")).is_ok() => format!("a command has a colon: `:{word}`"),
                _ => "begin with `event`, `rule`, `table`, `const`, `test` or `at`, or see `:help`".into(),
            };
            return Err(Trouble::in_piece(stray, "this is no declaration and no event", &help));
        }
        let pieces = pieces.iter().filter(|piece| piece.kind != Kind::Comment).cloned();
        let (typed, declared): (Vec<_>, Vec<_>) = pieces.partition(|piece| piece.kind == Kind::At);
        let mut work = Cow::Borrowed(&self.work);
        if !declared.is_empty() {
            work.to_mut().declare(&declared);
        }
        let moments = if typed.is_empty() { Vec::new() } else { work.moments(&typed)? };
        let mut clock = self.replay.runtime.now();
        for (line, (time, _)) in typed.iter().zip(&moments) {
            if let Some(now) = clock.replace(*time).filter(|now| now > time) {
                let help = format!("the clock is at {}, and `:reset` forgets all events", spelling::time(now));
                return Err(Trouble::in_piece(line, "time cannot go back", &help));
            }
        }
        if let Cow::Owned(mut work) = work {
            work.typed.extend(typed);
            let before = self.change(work)?;
            self.has_unsaved_work = true;
            return self.tell_of_change(&before, &declared);
        } else if typed.is_empty() {
            return Ok(());
        }
        if self.replay.ending == Ending::Finish {
            // The files turn out not to be all there is.
            self.replay = self.work.replay(Arc::clone(&self.replay.program), &[], Ending::Pause, &self.stop)?;
        }
        self.remember(Earlier::Typed(self.work.typed.len()));
        self.work.typed.extend(typed);
        let mut found = Vec::new();
        self.replay.runtime.play(&moments, &mut |one| found.push(one));
        let shown = super::changes::show_matches(
            &self.replay.program.plan,
            "",
            &Vec::from_iter(found.iter().filter(|it| !is_hidden(it))),
            20,
        );
        found.into_iter().for_each(|one| self.replay.matches.add(one));
        Ok(shown?)
    }

    fn drop_all(&mut self, names: &[String]) -> Result<(), Trouble> {
        let mut work = self.work.clone();
        for name in names {
            match work.find(name).cloned() {
                // Inferred subtypes go with their parent.
                Ok(piece) => work.declarations.retain(|it| !it.is_same_as(&piece) && it.parent() != Some(&piece.name)),
                Err(_) if let Some(at) = work.files.iter().position(|file| file.is_at(Path::new(name))) => {
                    work.files.remove(at);
                }
                Err(unknown) => return Err(unknown),
            }
        }
        let before = self.change(work).inspect_err(|trouble| {
            matches!(trouble, Trouble::Shown(_)).then(|| tell("Nothing is dropped, since this would be left:"));
        })?;
        self.tell_of_change(&before, &[])
    }

    /// Makes `work` the work, unless it does not compile or run. Gives what had come of the old one.
    pub fn change(&mut self, work: Work) -> Result<Replay, Trouble> {
        let old = self.work.clone();
        let before = self.adopt(work)?;
        self.remember(Earlier::Work(old));
        Ok(before)
    }

    fn remember(&mut self, earlier: Earlier) {
        self.earlier.drain(..self.earlier.len().saturating_sub(UNDONE - 1));
        self.earlier.push(earlier);
    }

    fn adopt(&mut self, work: Work) -> Result<Replay, Trouble> {
        let Compiled { plan, moments, warnings } = work.compile(&work.typed)?;
        let ending = if work.typed.is_empty() && !work.files.is_empty() { Ending::Finish } else { Ending::Pause };
        let replay = work.replay(Program::new(plan, FastPaths::default()), &moments, ending, &self.stop)?;
        let is_new = |piece: &Piece| !self.work.declarations.iter().any(|known| known.is_same_as(piece));
        warnings.iter().filter(|(piece, _)| is_new(piece)).for_each(|(_, warning)| tell(warning));
        self.work = work;
        Ok(std::mem::replace(&mut self.replay, replay))
    }

    pub fn quit(&mut self) -> io::Result<()> {
        self.has_ended = !(self.is_typed && std::mem::take(&mut self.has_unsaved_work));
        if self.has_ended {
            Ok(())
        } else {
            say("There is unsaved work: `:save FILE.cep` keeps it. Leave again to lose it.")
        }
    }

    pub fn known(&self) -> Known {
        let plan = &self.replay.program.plan;
        let names = self.work.named().map(|piece| piece.name.trim_matches('"'));
        let fields =
            plan.types.iter().flat_map(|it| it.written_fields().iter().map(|field| &field.name).chain([&it.name]));
        Known {
            declarations: self.work.sources(),
            names: names.chain(self.work.files.iter().map(|file| file.name())).map(quoted).collect(),
            rules: plan.rules.iter().filter(|rule| !rule.is_implied).map(|rule| quoted(&rule.name)).collect(),
            columns: std::collections::BTreeSet::from_iter(fields.map(ToString::to_string)).into_iter().collect(),
            commands: None,
        }
    }
}
