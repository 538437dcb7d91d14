//! `:save`: the work as a rule file with tests.

use std::fs::File;
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use cep_core::program::{FastPaths, Program};
use cep_io::Input;
use cep_io::infer::literal;
use cep_lang::editor::{TokenKind, highlight};
use cep_lang::{SourceFile, Value};
use same_file::is_same_file;

use super::files::quoted;
use super::pieces::{self, Author, Kind, Piece};
use super::recording::{self, LARGE};
use super::replay::Replay;
use super::screen::{Screen, say};
use super::session::Session;
use super::spelling;
use super::trouble::Trouble;
use super::work::Work;
use crate::inputs::is_rule_file;
use crate::inputs::tells_format;
use crate::rule_files;
use crate::words::{harmless, tell};

impl Session {
    pub fn save(&mut self, file: Option<PathBuf>, force: bool) -> Result<(), Trouble> {
        let path = file.or(self.last_saved.clone()).ok_or_else(|| Trouble::usage("name a file: `:save rules.cep`"))?;
        let name = path.to_string_lossy().into_owned();
        if !is_rule_file(&path) {
            return Err(Trouble::usage(format!("the name of a rule file ends in .cep, and {name} does not")));
        } else if self.work.declarations.is_empty() {
            return Err(Trouble::usage("there is nothing to save yet"));
        }
        let is_as_known = |(known, text): &(PathBuf, String)| {
            is_same_file(known, &path).unwrap_or(false) && rule_files::read(&path).is_ok_and(|now| now.text == *text)
        };
        let is_new = path.symlink_metadata().is_err();
        if !is_new && !force && !self.work.on_disk.iter().any(is_as_known) {
            return Err(Trouble::usage(format!("{name} holds other work: choose another name, or add --force")));
        }
        let mut work = self.with_tests()?;
        let text = cep_lang::format(&SourceFile { name: name.clone(), text: rule_file(&work, &path)? })?;
        let saved =
            cep_lang::compile(&[SourceFile { name: name.clone(), text: text.clone() }], &mut cep_io::load_table)?;
        let written = if is_new {
            File::create_new(&path).and_then(|mut new| new.write_all(text.as_bytes()))
        } else {
            rule_files::replace(&path, &text)
        };
        written.map_err(|cause| Trouble::usage(format!("cannot write {name}: {cause}")))?;
        work.on_disk.push((path.clone(), text));
        (self.last_saved, self.has_unsaved_work) = (Some(path), false);
        // Tests take no part in a replay, so the one at hand stays true.
        self.work = work;
        say(format_args!("Saved {name}."))?;
        self.all_went_well &=
            crate::test::run_all(&Program::new(saved, FastPaths::default()), &mut Screen, &self.stop)?;
        Ok(self.tell_how_to_run(&name)?)
    }

    fn tell_how_to_run(&self, rules: &str) -> io::Result<()> {
        let Replay { program, named: inputs, .. } = &self.replay;
        let (names, flags): (Vec<_>, Vec<_>) =
            inputs.iter().map(|it| self.work.spelled_input(it, &program.plan)).unzip();
        let Some(most) = flags.iter().max_by_key(|flags| flags.len()) else { return Ok(()) };
        // A run has one set of flags, of which only --format spares some files.
        let is_served = |(input, own): (&Input, &String)| {
            let has_only_a_format_more =
                most.strip_suffix(own).and_then(|it| it.strip_prefix(" --format ")).is_some_and(|it| !it.contains(' '));
            own == most || has_only_a_format_more && tells_format(Path::new(&input.options.name))
        };
        match inputs.iter().zip(&flags).all(is_served) {
            true => say(format_args!("To run it: cep run {} {}{most}", quoted(rules), names.join(" "))),
            false => say("One `cep run` cannot read these files, as they need different flags: `:list` shows them."),
        }
    }

    /// The work with a test of its `at` lines, and one for each rule that matches in the files and has none.
    fn with_tests(&self) -> Result<Work, Trouble> {
        let (mut work, program) = (self.work.clone(), &self.replay.program);
        if !work.typed.is_empty() {
            let name = work.typed_test.clone().unwrap_or_else(|| work.free_name("typed events", " "));
            let lines: Vec<_> = work.typed.iter().map(|line| [&line.comments, line.text()].concat()).collect();
            let test = recording::test(&name, &lines, &work.moments(&work.typed)?, program);
            work.declare(&pieces::written("recorded", test));
            work.typed_test = Some(name);
        }
        if work.files.is_empty() {
            return Ok(work);
        }
        let name_for = |rule: usize| format!("{} matches recorded events", program.plan.rules[rule].name);
        let (rules, tested) =
            (0..program.plan.rules.len(), Program::new(work.compile(&[])?.plan, FastPaths::default()));
        // What was recorded here before is recorded anew, since the rule may have changed.
        let is_stale =
            |it: &Piece| it.source.author == Author::Cep && rules.clone().any(|rule| it.is_named(&name_for(rule)));
        let tests = work.declarations.iter().filter(|piece| piece.kind == Kind::Test).zip(&tested.plan.tests);
        let expected: Vec<_> =
            tests.filter(|(piece, _)| !is_stale(piece)).flat_map(|(_, test)| &test.expected).collect();
        let lacks_test = |&rule: &usize| {
            !program.plan.rules[rule].is_hidden
                && self.replay.runtime.counts()[rule].matches > 0
                && expected.iter().all(|one| one.event_type != program.plan.match_type(rule))
        };
        let untested: Vec<_> = rules.clone().filter(lacks_test).collect();
        work.declarations.retain(|piece| !is_stale(piece));
        let essences = recording::essences(&work, &untested, &self.replay, &self.stop)?;
        for rule in untested {
            let Some((_, moments)) = essences.iter().find(|(known, moments)| *known == rule && moments.len() <= LARGE)
            else {
                let name = harmless(&program.plan.rules[rule].name);
                tell(format_args!("note: {name} gets no test, as no {LARGE} events were found that make it match"));
                continue;
            };
            let line = |(time, event): &(_, Option<_>)| {
                let event = event.as_ref().map(|event| format!(" {}", spelling::event(&program.plan, event)));
                format!("at {}{}", spelling::time(*time), event.unwrap_or_default())
            };
            let (name, lines) = (work.free_name(&name_for(rule), " "), moments.iter().map(line).collect::<Vec<_>>());
            work.declare(&pieces::written("recorded", recording::test(&name, &lines, moments, program)));
        }
        Ok(work)
    }
}

/// All declarations, less the inferred templates that nothing names.
fn rule_file(work: &Work, path: &Path) -> io::Result<String> {
    let is_named = |piece: &Piece| {
        let others = work.declarations.iter().filter(|other| !other.is_same_as(piece));
        others
            .flat_map(|other| other.text().split(|c: char| !c.is_alphanumeric() && c != '_'))
            .any(|word| word == piece.name)
    };
    let kept = work.declarations.iter().filter(|piece| !piece.is_template() || is_named(piece));
    let (recorded, others): (Vec<_>, Vec<_>) =
        kept.partition(|it| it.kind == Kind::Test && it.source.author == Author::Cep);
    let text = |piece: &Piece| {
        let text = if piece.kind == Kind::Table { moved_table(piece, path)? } else { piece.text().into() };
        Ok(format!("{}{text}\n\n", piece.comments))
    };
    others.into_iter().chain(recorded).map(text).collect()
}

/// A table's path counts from its rule file, so it must change if that moves to another folder.
fn moved_table(table: &Piece, to: &Path) -> io::Result<String> {
    let folder = |file: &Path| path::absolute(file).map(|file| file.with_file_name(""));
    let (old, new, mut text) = (folder(Path::new(&table.source.name))?, folder(to)?, table.text().to_owned());
    let Some((range, _)) = highlight(&text).into_iter().find(|(_, kind)| *kind == TokenKind::String && old != new)
    else {
        return Ok(text);
    };
    let mut file = PathBuf::new();
    _ = cep_lang::compile(&[SourceFile { name: String::new(), text: text.clone() }], &mut |request| {
        file = old.join(request.path);
        Ok(Vec::new())
    });
    let file = file.strip_prefix(&new).unwrap_or(&file).to_string_lossy();
    text.replace_range(range, &literal(&Value::String(file.into())));
    Ok(text)
}
