//! The patterns of `like` and `ilike`. A list of any length costs one search of the text.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::OnceLock;

use aho_corasick::AhoCorasick;

use crate::Text;

/// So many patterns are quicker tried than searched for; and so many, if the rest look only at the ends of a text.
const FEW: usize = 4;
const MANY: usize = 32;

/// Some patterns, of which a text must fit one.
#[derive(Debug)]
pub struct Wildcards {
    patterns: Vec<Pattern>,
    /// How many have something between two stars.
    inner: usize,
    ignores_case: bool,
    /// Most lists of a large rule pack are never asked.
    search: OnceLock<Option<Search>>,
}

/// What stands between the stars.
type Pattern = Vec<Stretch>;
/// What stands between the question marks.
type Stretch = Vec<Text>;

#[derive(Debug)]
struct Search {
    needles: AhoCorasick,
    /// The patterns that need each, and those that need none.
    needing: Vec<Vec<usize>>,
    others: Vec<usize>,
}

/// One character for all that are cases of each other, by Unicode's simple folding.
pub fn fold(letter: char) -> char {
    fn only(mut letters: impl ExactSizeIterator<Item = char>) -> Option<char> {
        (letters.len() == 1).then(|| letters.next())?
    }
    if letter.is_ascii() {
        return letter.to_ascii_lowercase();
    }
    // The capital of the dotless i belongs to the dotted one.
    let capital = only(letter.to_uppercase()).filter(|_| letter != '\u{131}').unwrap_or(letter);
    only(capital.to_lowercase()).unwrap_or(capital)
}

/// What follows a stretch at the beginning of a text.
fn after<'t>(text: &'t str, stretch: &Stretch) -> Option<&'t str> {
    let rest = if stretch[0].is_empty() { text } else { text.strip_prefix(stretch[0].as_str())? };
    stretch[1..].iter().try_fold(rest, |rest, part| rest.strip_prefix(|_| true)?.strip_prefix(part.as_str()))
}

/// What comes before one at the end.
fn before<'t>(text: &'t str, stretch: &Stretch) -> Option<&'t str> {
    let (last, others) = stretch.split_last()?;
    others
        .iter()
        .rev()
        .try_fold(if last.is_empty() { text } else { text.strip_suffix(last.as_str())? }, |rest, part| {
            rest.strip_suffix(|_| true)?.strip_suffix(part.as_str())
        })
}

/// To prepare a search takes longer than most texts take to search, so it first goes by two of the part's bytes.
fn find(text: &str, part: &str) -> Option<usize> {
    let (bytes, wanted, mut tries) = (text.as_bytes(), part.as_bytes(), 0);
    let Some(&last) = wanted.last() else { return Some(0) };
    for start in memchr::memchr_iter(last, bytes.get(wanted.len() - 1..)?).filter(|&start| bytes[start] == wanted[0]) {
        tries += 1;
        if tries > 8 {
            return memchr::memmem::find(bytes, wanted);
        } else if bytes[start..].starts_with(wanted) {
            return Some(start);
        }
    }
    None
}

fn after_first<'t>(mut text: &'t str, stretch: &Stretch) -> Option<&'t str> {
    loop {
        text = &text[find(text, &stretch[0])?..];
        match after(text, stretch) {
            None => text = text.strip_prefix(|_| true)?,
            rest => return rest,
        }
    }
}

fn fits(text: &str, pattern: &Pattern) -> bool {
    match &pattern[..] {
        [first, inner @ .., last] => {
            let rest = after(text, first).and_then(|rest| before(rest, last));
            rest.and_then(|rest| inner.iter().try_fold(rest, after_first)).is_some()
        }
        whole => whole.iter().any(|stretch| after(text, stretch) == Some("")),
    }
}

impl Wildcards {
    /// Also gives a regex that means the same, by which stored state knows it. Fails with the pattern that ends in `escape`.
    pub(crate) fn new(
        written: &[Text],
        ignores_case: bool,
        escape: Option<char>,
    ) -> Result<(String, Wildcards), &Text> {
        let (mut regex, mut patterns) = (format!(r"(?s{})\A(?:", if ignores_case { "i" } else { "" }), Vec::new());
        for text in written {
            let (mut letters, mut pattern, mut stretch, mut part) =
                (text.chars(), Vec::new(), Vec::new(), Text::default());
            regex.extend((!patterns.is_empty()).then_some('|'));
            while let Some(letter) = letters.next() {
                match letter {
                    '*' | '?' if Some(letter) != escape => {
                        regex += if letter == '*' { ".*" } else { "." };
                        stretch.push(std::mem::take(&mut part));
                        pattern.extend((letter == '*').then(|| std::mem::take(&mut stretch)));
                    }
                    _ => {
                        let letter = if Some(letter) == escape { letters.next().ok_or(text)? } else { letter };
                        regex_syntax::escape_into(letter.encode_utf8(&mut [0; 4]), &mut regex);
                        part.push(if ignores_case { fold(letter) } else { letter });
                    }
                }
            }
            stretch.push(part);
            pattern.push(stretch);
            patterns.push(pattern);
        }
        let inner = patterns.iter().filter(|pattern| pattern.len() > 2).count();
        Ok((regex + r")\z", Wildcards { patterns, inner, ignores_case, search: OnceLock::new() }))
    }

    /// For each pattern, a text that all which fit it contain, or an empty one. Where case is ignored, it is [`fold`]ed.
    pub fn needles(&self) -> Vec<&str> {
        let parts = |at: usize| self.patterns[at].iter().flatten().map(Text::as_str);
        if let [_] = self.patterns[..] {
            return vec![parts(0).max_by_key(|part| part.len()).unwrap_or_default()];
        }
        let mut uses = HashMap::<_, usize>::new();
        (0..self.patterns.len()).flat_map(parts).for_each(|part| *uses.entry(part).or_default() += 1);
        // It should tell the pattern from the others, and not be found by chance.
        let best = |at| parts(at).min_by_key(|part| (Reverse(part.len().min(4)), uses[part], Reverse(part.len())));
        (0..self.patterns.len()).map(|at| best(at).unwrap_or_default()).collect()
    }

    fn prepare(&self) -> Option<Search> {
        let mut by_needle = BTreeMap::<_, Vec<_>>::new();
        self.needles().into_iter().zip(0..).for_each(|(needle, at)| by_needle.entry(needle).or_default().push(at));
        let others = by_needle.remove("").unwrap_or_default();
        Some(Search {
            needles: AhoCorasick::new(by_needle.keys()).ok()?,
            needing: by_needle.into_values().collect(),
            others,
        })
    }

    /// Whether all of the text fits some pattern.
    pub fn is_match(&self, text: &str) -> bool {
        let text: Cow<str> = match self.ignores_case {
            false => text.into(),
            true if text.is_ascii() => text.to_ascii_lowercase().into(),
            true => text.chars().map(fold).collect(),
        };
        let is_worth_a_search = self.patterns.len() > MANY || self.inner > FEW;
        let search = is_worth_a_search.then(|| self.search.get_or_init(|| self.prepare()).as_ref());
        let Some(Search { needles, needing, others }) = search.flatten() else {
            return self.patterns.iter().any(|pattern| fits(&text, pattern));
        };
        let mut tried = BTreeSet::new();
        let found = needles.find_overlapping_iter(&*text).map(|it| it.pattern()).filter(|it| tried.insert(*it));
        found.flat_map(|needle| &needing[needle.as_usize()]).chain(others).any(|&at| fits(&text, &self.patterns[at]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_match_what_their_regex_does() {
        let (rng, mut matches) = (&mut fastrand::Rng::with_seed(1), 0);
        let text = |rng: &mut fastrand::Rng, letters: &str| -> Text {
            let letters = Vec::from_iter(letters.chars());
            (0..rng.usize(..6)).map(|_| letters[rng.usize(..letters.len())]).collect()
        };
        for _ in 0..400 {
            let letters = rng.choice(["ab!", "aA.\n", "sSſkK\u{212a}", "iIıİ", "σςΣßẞ"]).unwrap();
            let patterns = Vec::from_iter((0..rng.usize(1..14)).map(|_| text(rng, &format!("{letters}**?"))));
            let Ok((regex, wildcards)) = Wildcards::new(&patterns, rng.bool(), rng.bool().then_some('!')) else {
                continue;
            };
            let regex = regex::Regex::new(&regex).unwrap();
            for text in (0..30).map(|_| text(rng, &format!("{letters}*"))) {
                assert_eq!(wildcards.is_match(&text), regex.is_match(&text), "{text:?} by {regex}");
                matches += usize::from(regex.is_match(&text));
            }
        }
        assert!((2000..9000).contains(&matches), "{matches}");
    }

    #[test]
    fn a_hundred_thousand_are_told_apart_by_what_differs() {
        let patterns = Vec::from_iter((0..100_000).map(|at| Text::from(format!("*/Windows/System32/*{at:06}?.sys"))));
        let (_, wildcards) = Wildcards::new(&patterns, true, None).unwrap();
        assert_eq!(wildcards.needles()[7], "000007");
        assert_eq!(
            ["c:/windows/system32/099999x.SYS", "c:/windows/system32/100000x.sys"].map(|it| wildcards.is_match(it)),
            [true, false]
        );
    }
}
