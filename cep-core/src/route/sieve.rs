//! Finding the few steps that an event's texts may fit, with one search of each text for the needles of all steps.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use cep_lang::Value;
use cep_lang::plan::Expr;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::needles::{Clause, MOST_CLAUSES, Needle, folded};
use crate::batch::EventTable;
use crate::eval::columnar::{row_reader, text_in_row};
use crate::eval::evaluate;

/// Up to so many bytes of needles get the quickest search, which takes some hundred bytes for each.
const NEEDLES_FOR_A_DFA: usize = 64 << 10;
/// To build that pays once so many bytes have been searched for each of those.
const SEARCHED_FOR_A_DFA: usize = 200;

/// To skip ahead to a likely byte pays only for so few.
const FEW_NEEDLES: usize = 8;

/// What one thread remembers of the texts of one type.
const MEMO_BYTES: usize = 512 << 10;

/// A step's number, and one of its clauses.
type Mark = (u32, u8);

pub struct Sieve {
    searches: Vec<(Expr, Search)>,
    /// For each step, a bit for each of its clauses.
    needs: Vec<u8>,
    /// One for each thread that has been here at once.
    memos: Mutex<Vec<Memo>>,
}

/// What recent texts have given. In logs, most paths and command lines have been there before.
#[derive(Default)]
struct Memo {
    /// Each as its hash, the number of its search, and its places in `texts` and `marks`.
    known: HashTable<(u64, usize, Range<usize>, Range<usize>)>,
    texts: String,
    marks: Vec<Mark>,
    hasher: RandomState,
    /// For each step, the clauses that hold in the row at hand.
    met: Vec<u8>,
}

impl Memo {
    fn marks_of(&mut self, (number, search): (usize, &Search), text: &str) -> Range<usize> {
        let hash = self.hasher.hash_one((number, text));
        if let Some((.., marks)) =
            self.known.find(hash, |(_, own, at, _)| *own == number && self.texts[at.clone()] == *text)
        {
            return marks.clone();
        }
        let (start, marks) = (self.texts.len(), search.find(text, &mut self.marks));
        self.texts.push_str(text);
        self.known.insert_unique(hash, (hash, number, start..self.texts.len(), marks.clone()), |(hash, ..)| *hash);
        marks
    }

    fn trim(&mut self) {
        if self.texts.len() + size_of_val(&self.marks[..]) + 64 * self.known.len() > MEMO_BYTES {
            self.known.clear();
            self.texts.clear();
            self.marks.clear();
        }
    }
}

/// Most types of a large rule pack never have an event, so nothing is built before it is used.
#[derive(Default)]
struct Search {
    needles: IndexMap<Needle, SmallVec<[Mark; 2]>, RandomState>,
    size: usize,
    /// The one that is quick to build, and the one that is quick to run. There is none if the needles are too many.
    automata: [OnceLock<Option<AhoCorasick>>; 2],
    searched: AtomicUsize,
}

impl Sieve {
    /// Each step has at least one clause.
    #[allow(clippy::mutable_key_type, reason = "a regex is hashed by its spelling, not by its cache")]
    pub fn new(steps: Vec<Vec<Clause>>) -> Sieve {
        const { assert!(MOST_CLAUSES <= u8::BITS as usize) };
        let (mut searches, needs) =
            (IndexMap::<_, Search, RandomState>::default(), steps.iter().map(|all| (1 << all.len()) - 1).collect());
        for (clauses, step) in steps.into_iter().zip(0..) {
            for (rank, clause) in clauses.into_iter().enumerate() {
                for (subject, needle) in clause {
                    let search = searches.entry(subject).or_default();
                    search.size += needle.len();
                    search.needles.entry(needle).or_default().push((step, 1 << rank));
                }
            }
        }
        Sieve {
            searches: searches.into_iter().map(|(subject, search)| (subject.clone(), search)).collect(),
            needs,
            memos: Mutex::default(),
        }
    }

    /// Gives each row with the steps whose clauses all hold in it, for as long as `take` asks for more.
    pub fn sift(&self, table: &EventTable, mut take: impl FnMut(usize, &[u32]) -> bool) {
        let mut memo = self.memos.lock().ok().and_then(|mut memos| memos.pop()).unwrap_or_default();
        memo.met.resize(self.needs.len(), 0);
        let (mut found, mut candidates) = (Vec::new(), Vec::new());
        for row in 0..table.events.len() {
            memo.trim();
            found.clear();
            for (number, (subject, search)) in self.searches.iter().enumerate() {
                let mut add =
                    |text: &str| found.extend((!text.is_empty()).then(|| memo.marks_of((number, search), text)));
                match text_in_row(subject, table, row) {
                    Some(text) => text.into_iter().for_each(add),
                    None => evaluate(subject, &row_reader(table, row))
                        .items()
                        .iter()
                        .filter_map(Value::as_str)
                        .for_each(&mut add),
                }
            }
            let marks = || found.iter().flat_map(|own| &memo.marks[own.clone()]);
            marks().for_each(|&(step, clause)| memo.met[step as usize] |= clause);
            candidates.clear();
            let steps = marks().map(|&(step, _)| step);
            candidates.extend(
                steps.filter(|&step| std::mem::take(&mut memo.met[step as usize]) == self.needs[step as usize]),
            );
            if !candidates.is_empty() && !take(row, &candidates) {
                break;
            }
        }
        _ = self.memos.lock().map(|mut memos| memos.push(memo));
    }
}

impl Search {
    /// Adds the marks of the needles that a text has, and says where.
    fn find(&self, text: &str, marks: &mut Vec<Mark>) -> Range<usize> {
        let (start, text, mut found) = (marks.len(), folded(text), SmallVec::<[usize; 16]>::new());
        let (automaton, most) = (self.automaton(text.len()), text.len() + self.needles.len());
        found.extend(
            automaton
                .iter()
                .flat_map(|it| it.find_overlapping_iter(&*text))
                .take(most)
                .map(|it| it.pattern().as_usize()),
        );
        // Where needles occur very often, to try every step is quicker.
        if automaton.is_none() || found.len() == most {
            found = (0..self.needles.len()).collect();
        }
        found.sort_unstable();
        found.dedup();
        found.iter().for_each(|&needle| marks.extend_from_slice(&self.needles[needle]));
        start..marks.len()
    }

    fn automaton(&self, bytes: usize) -> Option<&AhoCorasick> {
        let is_busy = self.automata[1].get().is_some()
            || self.size <= NEEDLES_FOR_A_DFA
                && self.searched.fetch_add(bytes, Relaxed) > SEARCHED_FOR_A_DFA * self.size;
        let kind = if is_busy { AhoCorasickKind::DFA } else { AhoCorasickKind::NoncontiguousNFA };
        let kind = if self.size > NEEDLES_FOR_A_DFA { AhoCorasickKind::ContiguousNFA } else { kind };
        let build = || {
            AhoCorasick::builder()
                .ascii_case_insensitive(true)
                .prefilter(self.needles.len() <= FEW_NEEDLES)
                .kind(Some(kind))
                .build(self.needles.keys())
                .ok()
        };
        self.automata[usize::from(is_busy)].get_or_init(build).as_ref()
    }
}

#[cfg(test)]
mod tests {
    use cep_lang::plan::Var;

    use super::*;
    use crate::batch::Column;

    #[test]
    fn a_step_is_a_candidate_where_all_its_clauses_hold_or_the_text_is_crowded_with_needles() {
        let field = Expr::Var(Var::Field(0));
        let clause = |needles: &str| needles.split('|').map(|needle| (&field, needle.bytes().collect())).collect();
        let sieve =
            Sieve::new(["a", "aa", "aaa", "b", "a x|y"].map(|step| step.split(' ').map(clause).collect()).into());
        let texts = vec!["XAaa".to_owned(), "y".into(), "ab".into(), "a".repeat(100), "XAaa".into()];
        let table = EventTable { event_type: 0, events: (0..5).collect(), columns: vec![Column::Text(texts.into())] };
        let mut found = Vec::new();
        sieve.sift(&table, |row, steps| (found.push((row, steps.iter().map(|step| 1 << step).sum::<u32>())), true).1);
        assert_eq!(found, [(0, 0b10111), (2, 0b01001), (3, 0b11111), (4, 0b10111)]);
    }
}
