//! Mistakes in rules: collecting them, suggesting a fix, and showing them beside the source.

use std::fmt;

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

    pub fn line(self, files: &[SourceFile]) -> usize {
        1 + files[self.file].text[..self.start].matches('\n').count()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Diagnostic {
    span: Span,
    message: String,
    help: Option<String>,
}

impl Diagnostic {
    pub fn help(&mut self, help: impl Into<String>) -> &mut Self {
        self.help = Some(help.into());
        self
    }

    /// Names the closest of `known` as the fix, or lists them if none is close.
    pub fn suggest<'a>(&mut self, typed: &str, known: impl IntoIterator<Item = &'a str>) -> &mut Self {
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
    let tolerated = typed.len().div_ceil(3).min(4);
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
        self.0.push_mut(Diagnostic { span, message: message.into(), help: None })
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn into_result(mut self, files: &[SourceFile]) -> Result<(), CompileError> {
        if self.0.is_empty() {
            return Ok(());
        }
        self.0.sort_by_key(|diagnostic| diagnostic.span);
        self.0.dedup();
        Err(CompileError { diagnostics: self.0, files: files.to_vec() })
    }
}

/// Every mistake found in the rules. It displays them beside the lines they are in.
#[derive(Clone)]
pub struct CompileError {
    diagnostics: Vec<Diagnostic>,
    files: Vec<SourceFile>,
}

impl CompileError {
    /// The same text as `Display` gives, coloured for a terminal.
    pub fn colored(&self) -> String {
        self.render(&Renderer::styled())
    }

    fn render(&self, renderer: &Renderer) -> String {
        let render_one = |Diagnostic { span, message, help }: &Diagnostic| {
            let file = &self.files[span.file];
            let marked = AnnotationKind::Primary.span(span.start..span.end).label(help.as_deref());
            let snippet = Snippet::source(&file.text).path(&file.name).annotation(marked);
            renderer.render(&[Level::ERROR.primary_title(message).element(snippet)])
        };
        let mut parts: Vec<_> = self.diagnostics.iter().take(SHOWN).map(render_one).collect();
        if self.diagnostics.len() > SHOWN {
            parts.push(format!("and {} more errors", self.diagnostics.len() - SHOWN));
        }
        parts.join("\n\n")
    }
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.render(&Renderer::plain()))
    }
}

// `unwrap` and `main` show `Debug`, and whoever sees those wants the messages too.
impl fmt::Debug for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for CompileError {}
