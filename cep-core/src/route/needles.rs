//! The texts without which a condition cannot hold.

use cep_lang::Value;
use cep_lang::plan::{Comparison, Expr, Function, fold};
use regex_syntax::hir::{Class, Hir, HirKind};
use smallvec::SmallVec;

/// More of a text tells little more, and makes the search slower to build. In a path, the end tells most.
const LONGEST: usize = 16;
/// So many clauses of a condition are looked for.
pub const MOST_CLAUSES: usize = 3;

/// In lower case, and [`folded`].
pub type Needle = SmallVec<[u8; LONGEST]>;

/// One of these subjects contains its needle.
pub type Clause<'p> = Vec<(&'p Expr, Needle)>;

/// Clauses that all hold where each of some conditions is `wanted`. The one that should hold least often comes first.
pub fn needed<'p>(conditions: impl Iterator<Item = &'p Expr>, wanted: bool) -> Vec<Clause<'p>> {
    let mut clauses = Vec::from_iter(conditions.flat_map(|condition| clauses(condition, wanted)));
    // A short text is found by chance, and a subject that is no field has to be computed for each event.
    let chance = |(subject, needle): &(&Expr, Needle)| {
        let by_length = (1u64 << 24 >> (3 * needle.len().min(6))) + (LONGEST - needle.len()) as u64;
        if matches!(subject, Expr::Var(_)) { by_length } else { 4096 + by_length }
    };
    if clauses.len() > 1 {
        clauses.sort_by_cached_key(|clause| (clause.iter().map(chance).max().map(u64::ilog2), clause.len()));
        let mut rank = 0..MOST_CLAUSES;
        clauses
            .retain(|clause| rank.next().is_some_and(|rank| rank == 0 || clause.iter().all(|it| chance(it) <= 4096)));
    }
    clauses
}

fn clauses(expr: &Expr, wanted: bool) -> Vec<Clause<'_>> {
    match (expr, wanted) {
        (Expr::Not(inner), _) => clauses(inner, !wanted),
        (Expr::And(parts), true) | (Expr::Or(parts), false) => needed(parts.iter(), wanted),
        // Any clause of each part will do for one of the whole.
        (Expr::Or(parts), true) | (Expr::And(parts), false) => {
            let each = parts.iter().map(|part| Some(clauses(part, wanted)).filter(|own| !own.is_empty()));
            let each = each.collect::<Option<Vec<_>>>().unwrap_or_default();
            let joined = |rank: usize| each.iter().flat_map(|own| &own[rank.min(own.len() - 1)]).cloned().collect();
            (0..each.iter().map(Vec::len).max().unwrap_or(0)).map(joined).collect()
        }
        _ => Vec::from_iter(clause(expr, wanted)),
    }
}

fn clause(expr: &Expr, wanted: bool) -> Option<Clause<'_>> {
    fn of<'p, 't>(subject: &'p Expr, texts: impl IntoIterator<Item = Option<&'t str>>) -> Option<Clause<'p>> {
        let needle = |text: &str| {
            let text = folded(text);
            text.as_bytes()[text.len().saturating_sub(LONGEST)..].iter().map(u8::to_ascii_lowercase).collect()
        };
        texts.into_iter().map(|text| Some((subject, needle(text.filter(|text| !text.is_empty())?)))).collect()
    }
    match (expr, wanted) {
        (Expr::Compare(Comparison::Equal, subject, constant), true)
        | (Expr::Compare(Comparison::NotEqual, subject, constant), false) => {
            if let Expr::Const(value) = &**constant {
                of(subject, [value.as_str()])
            } else {
                None
            }
        }
        (Expr::In(subject, set), true) => of(subject, set.iter().map(Value::as_str)),
        (Expr::Like(subject, wildcards), true) => of(subject, wildcards.needles().into_iter().map(Some)),
        (Expr::Matches(subject, regex), true) => {
            of(subject, required_literals(&regex.syntax)?.iter().map(|text| Some(text.as_str())))
        }
        (Expr::Call(Function::Contains | Function::StartsWith | Function::EndsWith, arguments), true) => {
            match &arguments[..] {
                [subject, Expr::Const(part)] => of(subject, [part.as_str()]),
                _ => None,
            }
        }
        _ => None,
    }
}

/// Text in which a search that knows only ASCII's cases finds all that Unicode's would.
#[inline]
pub fn folded(text: &str) -> std::borrow::Cow<'_, str> {
    match text.is_ascii() {
        true => text.into(),
        false => text.chars().map(fold).collect(),
    }
}

/// Texts of which each match of a regex contains one.
fn required_literals(hir: &Hir) -> Option<Vec<String>> {
    match hir.kind() {
        HirKind::Capture(capture) => required_literals(&capture.sub),
        HirKind::Repetition(repetition) if repetition.min > 0 => required_literals(&repetition.sub),
        HirKind::Alternation(choices) => {
            Some(choices.iter().map(required_literals).collect::<Option<Vec<_>>>()?.concat())
        }
        HirKind::Concat(parts) => {
            let stretches = parts.chunk_by(|one, other| spelling(one).is_some() && spelling(other).is_some());
            let needs = stretches.filter_map(|stretch| match stretch {
                [only] => required_literals(only),
                _ => Some(vec![stretch.iter().filter_map(spelling).collect()]),
            });
            needs.max_by_key(|texts| texts.iter().map(String::len).min())
        }
        _ => Some(vec![spelling(hir)?]),
    }
}

/// The one text that a piece matches, but for its case.
fn spelling(hir: &Hir) -> Option<String> {
    match hir.kind() {
        HirKind::Literal(literal) => Some(folded(str::from_utf8(&literal.0).ok()?).into()),
        HirKind::Class(Class::Unicode(class)) => {
            let members = class.iter().flat_map(|range| range.start()..=range.end());
            let mut letters = members.map(|letter| folded(letter.encode_utf8(&mut [0; 4])).to_ascii_lowercase());
            letters.next().filter(|first| letters.all(|other| other == *first))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_regex_needs_its_longest_sure_text() {
        let needs = |regex| required_literals(&regex_syntax::parse(regex).unwrap()).map(|texts| texts.join("|"));
        assert_eq!(needs(r"\Aab.*(cde)+f?\z").as_deref(), Some("cde"));
        assert_eq!(needs(r"(?i)x.Task\.é").as_deref(), Some("task.é"));
        assert_eq!(needs(r"a(wget|curl -[sS])\d").as_deref(), Some("wget|curl -s"));
        assert_eq!([r"(abc)?\d", "abc|", r"abc|\w", "[ab]"].map(needs), [None, None, None, None]);
    }
}
