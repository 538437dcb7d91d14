//! What the user has given so far, and its compilation. All else is worked out from this.

use std::path::PathBuf;

use cep_io::Lateness;
use cep_lang::editor::diagnose;
use cep_lang::plan::{Plan, Sample};
use cep_lang::{Nanos, SourceFile};

use super::files::EventFile;
use super::pieces::{Kind, Piece};
use super::trouble::{Trouble, beside};

/// More mistakes than fit on a screen.
const SHOWN: usize = 10;

#[derive(Clone, Default)]
pub struct Work {
    pub declarations: Vec<Piece>,
    pub files: Vec<EventFile>,
    /// How far out of order each file may be.
    pub lateness: Lateness,
    /// The `at` lines. Their events come after those of the files.
    pub typed: Vec<Piece>,
    /// The name of the test that was saved for those.
    pub typed_test: Option<String>,
    /// Rule files as they were read or written. Replacing one that is still so loses nothing unseen.
    pub on_disk: Vec<(PathBuf, String)>,
}

/// An `at` line: its time, and its event if it has one.
pub type Moment = (Nanos, Option<Sample>);

pub struct Compiled {
    pub plan: Plan,
    /// One for each of the `at` lines asked for.
    pub moments: Vec<Moment>,
    /// Each with the piece that it is about.
    pub warnings: Vec<(Piece, String)>,
}

impl Work {
    /// Adds declarations. Each takes the place of an earlier one of its name, and keeps that one's comments.
    pub fn declare(&mut self, pieces: &[Piece]) {
        let mut is_replaceable = vec![true; self.declarations.len()];
        for piece in pieces {
            // A name that stands twice in one text is left for the compiler to refuse.
            let mut earlier = self.declarations.iter_mut().zip(&mut is_replaceable);
            match earlier.find(|(known, is_replaceable)| **is_replaceable && known.name == piece.name) {
                Some((known, is_replaceable)) => {
                    let comments = if piece.comments.is_empty() { &known.comments } else { &piece.comments }.clone();
                    (*known, *is_replaceable) = (Piece { comments, ..piece.clone() }, false);
                }
                None => self.declarations.push(piece.clone()),
            }
        }
    }

    /// The declarations without the comments between them.
    pub fn named(&self) -> impl Iterator<Item = &Piece> {
        self.declarations.iter().filter(|piece| piece.kind != Kind::Comment)
    }

    /// The name, or else the name with a number, such that nothing has it.
    pub fn free_name(&self, name: &str, joint: &str) -> String {
        let numbered = (2..).map(|number| format!("{name}{joint}{number}"));
        let is_free = |name: &String| !self.declarations.iter().any(|piece| piece.is_named(name));
        [name.to_owned()].into_iter().chain(numbered).find(is_free).unwrap_or_default()
    }

    pub fn find(&self, name: &str) -> Result<&Piece, Trouble> {
        let names = || self.named().map(|piece| piece.name.as_str());
        let exact = self.declarations.iter().find(|piece| piece.name == name);
        exact.or_else(|| self.declarations.iter().find(|piece| piece.is_named(name))).ok_or_else(|| {
            let help =
                cep_lang::closest(name, names()).map_or("see :list".into(), |it| format!("did you mean `{it}`?"));
            Trouble::usage(format!("nothing is called `{name}`: {help}"))
        })
    }

    /// Each declaration as a file of its own.
    pub fn sources(&self) -> Vec<SourceFile> {
        let source = |piece: &Piece| SourceFile { name: piece.source.name.clone(), text: piece.text().into() };
        self.declarations.iter().map(source).collect()
    }

    /// What some `at` lines give. That needs no rule compiled, unless it is to explain a mistake.
    pub fn moments(&self, typed: &[Piece]) -> Result<Vec<Moment>, Trouble> {
        let needed = self.declarations.iter().filter(|piece| !matches!(piece.kind, Kind::Rule | Kind::Test));
        let types = Work { declarations: needed.cloned().collect(), ..Work::default() };
        Ok(types.compile(typed).or_else(|_| self.compile(typed))?.moments)
    }

    /// Compiles the declarations, and some `at` lines as tests of one line each.
    pub fn compile(&self, typed: &[Piece]) -> Result<Compiled, Trouble> {
        let lead = |number: usize| format!("test \"\\t{number}\" {{ expect none\n");
        let as_test = |(number, line): (usize, &Piece)| SourceFile {
            name: line.source.name.clone(),
            text: format!("{}{}\n}}", lead(number), line.text()),
        };
        let sources: Vec<_> = self.sources().into_iter().chain(typed.iter().enumerate().map(as_test)).collect();
        let problems = || {
            diagnose(&sources, &mut cep_io::load_table).into_iter().map(|problem| {
                let (piece, lead) = match problem.file.checked_sub(self.declarations.len()) {
                    Some(number) => (&typed[number], lead(number).len()),
                    None => (&self.declarations[problem.file], 0),
                };
                (piece, lead, problem)
            })
        };
        let Ok(mut plan) = cep_lang::compile(&sources, &mut cep_io::load_table) else {
            let mut mistakes = problems();
            let mut shown: Vec<_> =
                mistakes.by_ref().take(SHOWN).map(|(piece, lead, it)| beside(piece, lead, &it)).collect();
            shown.extend(Some(mistakes.count()).filter(|&more| more > 0).map(|more| format!("and {more} more")));
            return Err(Trouble::Shown(shown.join("\n\n")));
        };
        let tests: Vec<_> = self.declarations.iter().filter(|piece| piece.kind == Kind::Test).collect();
        let moments = plan.tests.split_off(tests.len()).into_iter().flat_map(|test| test.timeline).collect();
        plan.tests.iter_mut().zip(tests).for_each(|(test, piece)| test.location = piece.location());
        let warning = |(piece, lead, it): (&Piece, _, _)| (piece.clone(), beside(piece, lead, &it));
        let warnings = if plan.warnings.is_some() { problems().map(warning).collect() } else { Vec::new() };
        Ok(Compiled { plan, moments, warnings })
    }
}
