//! Mistakes in rules: collecting them, suggesting a fix, and showing them beside the source.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::SourceFile;

/// More than anyone reads, and each one costs a pass over its file.
const SHOWN: usize = 100;

/// A range of bytes in one of the files being compiled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub file: usize,
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn to(self, last: Span) -> Span {
        Span { end: last.end, ..self }
    }

    pub fn text(self, files: &[SourceFile]) -> &str {
        &files[self.file].text[self.start..self.end]
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Diagnostic {
    span: Span,
    message: String,
    help: Option<String>,
    /// Whether so many came before it that a search for the name meant is not worth its time.
    is_late: bool,
}

impl Diagnostic {
    pub fn help(&mut self, help: impl Into<String>) -> &mut Self {
        self.help = Some(help.into());
        self
    }

    /// Names the closest of `known` as the fix, or lists them if none is close. Failing both, an
    /// earlier help stays.
    pub fn suggest<'a>(&mut self, typed: &str, known: impl IntoIterator<Item = &'a str>) -> &mut Self {
        if self.is_late {
            return self;
        }
        let known: Vec<_> = known.into_iter().collect();
        match closest(typed, known.iter().copied()) {
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None if (1..=12).contains(&known.len()) => self.help(format!("choose from `{}`", known.join("`, `"))),
            None => self,
        }
    }
}

/// The name that `typed` is most likely a slip for.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let tolerated = ((typed.len() + 1) / 3).clamp(1, 4);
    let distance = |name: &str| {
        let name = name.to_lowercase();
        let abbreviates = typed.len().min(name.len()) >= 3 && (name.starts_with(&typed) || typed.starts_with(&name));
        let edits = (name.len().abs_diff(typed.len()) <= tolerated && typed.len() <= 100)
            .then(|| strsim::osa_distance(&typed, &name))
            .filter(|&edits| edits <= tolerated && edits < typed.len());
        edits.or(abbreviates.then_some(tolerated + 1))
    };
    let scored = known.into_iter().filter_map(|name| Some((distance(name)?, name)));
    scored.min().map(|(_, name)| name)
}

#[derive(Default)]
pub(crate) struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    pub fn error(&mut self, span: Span, message: impl Into<String>) -> &mut Diagnostic {
        let is_late = self.0.len() > 2 * SHOWN;
        self.0.push_mut(Diagnostic { span, message: message.into(), help: None, is_late })
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Only the first of those at or after `offset`.
    pub fn first_from(self, offset: usize) -> Diagnostics {
        let later = self.0.into_iter().filter(|diagnostic| diagnostic.span.start >= offset);
        Diagnostics(Vec::from_iter(later.min_by_key(|diagnostic| diagnostic.span)))
    }

    pub fn into_result(self, files: &[SourceFile]) -> Result<(), CompileError> {
        self.into_report(files, Severity::Error).map_or(Ok(()), |report| Err(CompileError(report)))
    }

    pub fn into_warnings(self, files: &[SourceFile]) -> Option<Warnings> {
        self.into_report(files, Severity::Warning).map(Warnings)
    }

    fn into_report(mut self, files: &[SourceFile], severity: Severity) -> Option<Report> {
        self.0.sort_by_key(|diagnostic| diagnostic.span);
        self.0.dedup_by(|later, earlier| (later.span, &later.message) == (earlier.span, &earlier.message));
        (!self.0.is_empty()).then(|| Report { diagnostics: self.0, files: files.to_vec(), severity })
    }
}

/// Whether something stops rules from compiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// It does.
    Error,
    /// It is allowed, but probably not meant.
    Warning,
}

/// One error or warning, for a program that shows it in its own way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Which of the files it is in.
    pub file: usize,
    /// The bytes that it is about.
    pub range: Range<usize>,
    /// How bad it is.
    pub severity: Severity,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
}

#[derive(Clone, Debug)]
struct Report {
    diagnostics: Vec<Diagnostic>,
    files: Vec<SourceFile>,
    severity: Severity,
}

impl Report {
    fn into_problems(self) -> Vec<Problem> {
        let problem = |Diagnostic { span, message, help, .. }| Problem {
            file: span.file,
            range: span.start..span.end,
            severity: self.severity,
            message,
            help,
        };
        self.diagnostics.into_iter().map(problem).collect()
    }

    fn render(&self, renderer: &Renderer) -> String {
        let (level, noun) = match self.severity {
            Severity::Error => (Level::ERROR, "errors"),
            Severity::Warning => (Level::WARNING, "warnings"),
        };
        let render_one = |Diagnostic { span, message, help, .. }: &Diagnostic| {
            let file = &self.files[span.file];
            let marked = AnnotationKind::Primary.span(span.start..span.end).label(help.as_deref());
            let snippet = Snippet::source(&file.text).path(&file.name).annotation(marked);
            renderer.render(&[level.clone().primary_title(message).element(snippet)])
        };
        let mut parts: Vec<_> = self.diagnostics.iter().take(SHOWN).map(render_one).collect();
        if self.diagnostics.len() > SHOWN {
            parts.push(format!("and {} more {noun}", self.diagnostics.len() - SHOWN));
        }
        parts.join("\n\n")
    }
}

/// What rules say that is allowed but probably not meant. It displays like a [`CompileError`].
#[derive(Clone, Debug)]
pub struct Warnings(Report);

impl Warnings {
    /// Those in the files from this number on, if there are any.
    pub fn of_files_from(mut self, first: usize) -> Option<Warnings> {
        self.0.diagnostics.retain(|it| it.span.file >= first);
        Some(self).filter(|it| !it.0.diagnostics.is_empty())
    }

    pub(crate) fn into_problems(self) -> Vec<Problem> {
        self.0.into_problems()
    }

    /// The same text as `Display` gives, coloured for a terminal.
    pub fn colored(&self) -> String {
        self.0.render(&Renderer::styled())
    }
}

impl fmt::Display for Warnings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.render(&Renderer::plain()))
    }
}

/// Every mistake found in the rules. It displays them beside the lines they are in.
#[derive(Clone)]
pub struct CompileError(Report);

impl CompileError {
    /// Each by itself.
    #[doc(hidden)]
    pub fn into_problems(self) -> Vec<Problem> {
        self.0.into_problems()
    }

    /// The same text as `Display` gives, coloured for a terminal.
    pub fn colored(&self) -> String {
        self.0.render(&Renderer::styled())
    }
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.render(&Renderer::plain()))
    }
}

// `unwrap` and `main` show `Debug`, and whoever sees those wants the messages too.
impl fmt::Debug for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for CompileError {}
