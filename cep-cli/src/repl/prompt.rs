//! The line editor: history, several lines, colour and completion.

use std::borrow::Cow;
use std::path::PathBuf;

use cep_lang::SourceFile;
use cep_lang::editor::complete;
use clap::CommandFactory;
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Context, Editor, Helper, Result};

use super::commands::Command;
use super::entries::{self, is_command};
use super::screen::{coloured, styled};
use crate::words::tell;

pub struct Prompt {
    editor: Editor<Known, FileHistory>,
    history: Option<PathBuf>,
}

/// What can be completed.
#[derive(Default)]
pub struct Known {
    pub declarations: Vec<SourceFile>,
    /// What commands take as names: those of declarations and loaded files.
    pub names: Vec<String>,
    pub rules: Vec<String>,
    /// What a query can name: types, rules and their fields.
    pub columns: Vec<String>,
    /// The commands, if they are not the usual ones.
    pub commands: Option<&'static [&'static str]>,
}

impl Prompt {
    pub fn new() -> Result<Prompt> {
        let config = Config::builder().completion_type(CompletionType::List).max_history_size(1000)?;
        let mut editor = Editor::with_config(config.completion_show_all_if_ambiguous(true).build())?;
        let history = std::env::home_dir().map(|home| home.join(".cep_history"));
        // There is none at first.
        history.iter().for_each(|path| _ = editor.load_history(path));
        Ok(Prompt { editor, history })
    }

    /// Reads text that leaves nothing open. `begun` is there to be edited.
    pub fn read(&mut self, known: Known, begun: &str) -> Result<String> {
        self.editor.set_helper(Some(known));
        let text = self.editor.readline_with_initial("cep> ", (begun, ""))?;
        if self.editor.add_history_entry(text.trim_end())?
            && let Some(Err(cause)) = self.history.as_ref().map(|path| self.editor.append_history(path))
        {
            tell(format_args!("warning: ~/.cep_history cannot be written: {cause}"));
            self.history = None;
        }
        Ok(text)
    }
}

impl Helper for Known {}

impl Hinter for Known {
    type Hint = String;
}

impl Validator for Known {
    fn validate(&self, typed: &mut ValidationContext) -> Result<ValidationResult> {
        Ok(match entries::split(typed.input()) {
            (_, Some(_)) => ValidationResult::Incomplete,
            (_, None) => ValidationResult::Valid(None),
        })
    }
}

impl Highlighter for Known {
    fn highlight<'l>(&self, text: &'l str, _: usize) -> Cow<'l, str> {
        let (command, rest) = text.split_at(text.find(' ').unwrap_or(text.len()));
        if is_command(command) { styled(command, "1") + rest } else { coloured(text) }.into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor
    }
}

impl Completer for Known {
    type Candidate = Pair;

    fn complete(&self, text: &str, cursor: usize, _: &Context) -> Result<(usize, Vec<Pair>)> {
        if is_command(text) {
            return self.complete_command(text, cursor);
        }
        // What is typed comes first, since it replaces any declaration of the same name.
        let typed = SourceFile { name: String::new(), text: text.into() };
        let (start, words) = complete(&[&[typed], &self.declarations[..]].concat(), 0, cursor);
        Ok((start, words.into_iter().map(|word| pair(word.label)).collect()))
    }
}

impl Known {
    fn complete_command(&self, text: &str, cursor: usize) -> Result<(usize, Vec<Pair>)> {
        let (before, commands) = (&text[..cursor], Command::command());
        let names = || commands.get_subcommands().map(|command| command.get_name().to_owned());
        let first = before.trim_start().split_once(' ').map(|(first, _)| &first[1..]);
        let command = first.and_then(|name| commands.find_subcommand(name));
        let ends_word = |c: char| c.is_whitespace() || first == Some("sql") && !c.is_alphanumeric() && c != '_';
        let word = before.rsplit(ends_word).next().unwrap_or("");
        let choices: Vec<String> = match (first, command) {
            (None, _) if let Some(own) = self.commands => own.iter().map(|name| format!(":{name} ")).collect(),
            (None, _) => names().map(|name| format!(":{name} ")).collect(),
            (_, Some(command)) if word.starts_with('-') => {
                command.get_arguments().filter_map(|flag| Some(format!("--{} ", flag.get_long()?))).collect()
            }
            _ if before.ends_with(&format!("--format {word}")) && first == Some("load") => {
                cep_io::Format::NAMED.iter().map(|(name, _)| format!("{name} ")).collect()
            }
            (Some("load" | "save"), _) => return FilenameCompleter::new().complete_path(text, cursor),
            (Some("help"), _) => names().collect(),
            (Some("show" | "edit" | "drop"), _) => self.names.clone(),
            (Some("matches" | "open" | "why" | "pause" | "resume"), _) => self.rules.clone(),
            (Some("sql"), _) => self.columns.clone(),
            _ => Vec::new(),
        };
        let fitting = choices.into_iter().filter(|choice| choice.to_lowercase().starts_with(&word.to_lowercase()));
        Ok((cursor - word.len(), fitting.map(pair).collect()))
    }
}

fn pair(word: String) -> Pair {
    Pair { display: word.trim_end().into(), replacement: word }
}
