//! Finding the steps that each event of one type fits.

use arrow_buffer::BooleanBuffer;
use cep_lang::plan::{Condition, Expr, StepSet};
use foldhash::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use smallvec::SmallVec;

use super::index::Index;
use super::needles::needed;
use super::predicates::{Kind, Predicate, predicates};
use super::sieve::Sieve;
use crate::batch::EventTable;
use crate::eval::columnar::{self, plain_field, row_reader};
use crate::eval::evaluate;
use crate::fast_paths::{FastPaths, Indexes};

/// Once a condition has been asked of one row in so many, it is computed for all at once.
const WORTH_A_PASS: usize = 16;
/// From this many steps on, one search for all their texts beats a pass for each.
const WORTH_A_SIEVE: usize = 3;

/// A row fits some steps of one port.
pub struct Fit {
    pub row: u32,
    pub port: u32,
    pub steps: StepSet,
}

/// Where fits go.
pub trait Fits {
    fn add(&mut self, fits: impl Iterator<Item = Fit>);
    fn is_full(&self) -> bool;
}

/// The conditions of all the steps that take one type.
pub struct Filters {
    /// Each once, however many steps have it.
    conditions: Vec<Expr>,
    tests: Vec<Test>,
    /// The steps that are tried on every event, with those of one port together.
    scanned: Vec<Filter>,
    /// Those that are tried only where an index over some value points to them.
    indexed: Vec<(Expr, Index, Vec<Filter>)>,
    /// Those that are tried only where the texts that they need occur.
    sieved: Option<(Sieve, Vec<Filter>)>,
    columnar: bool,
}

/// Retained small, since each event of thousands of rules fetches another.
#[derive(Clone, Copy)]
struct Filter {
    port: u32,
    test: u32,
}

#[derive(PartialEq, Eq, Hash)]
struct Test {
    steps: StepSet,
    conditions: SmallVec<[u32; 4]>,
}

/// A port, some of its steps, and what an event must satisfy to fit them.
pub type Wanted<'p> = (u32, StepSet, &'p [Condition]);

/// What is known of one condition in one table.
#[derive(Default)]
struct Known {
    asked: usize,
    rows: Option<BooleanBuffer>,
}

#[allow(clippy::mutable_key_type, reason = "a regex is hashed by its spelling, not by its cache")]
impl Filters {
    pub fn new(wanted: &[Wanted], fast: FastPaths) -> Filters {
        let predicates: Vec<_> = wanted.iter().map(|(.., conditions)| predicates(conditions)).collect();
        let mut kinds = HashMap::<_, (usize, HashSet<_>)>::default();
        for (predicate, (.., conditions)) in
            predicates.iter().zip(wanted).flat_map(|(all, one)| all.iter().map(move |predicate| (predicate, one)))
        {
            let (count, distinct) = kinds.entry((predicate.subject, predicate.kind())).or_default();
            *count += 1;
            distinct.insert(&conditions[predicate.condition].expr);
        }
        // An index is the better the more different things it tells apart.
        let worth = |predicate: &Predicate| {
            let (count, distinct) = &kinds[&(predicate.subject, predicate.kind())];
            let pays = match fast.indexes {
                Indexes::None => false,
                Indexes::WhereTheyPay => *count >= predicate.kind().least_for_index(),
                Indexes::All => true,
            };
            pays.then(|| (distinct.len(), predicate.kind() != Kind::Range))
        };
        let (mut numbers, mut tests, mut scanned) = (IndexSet::new(), IndexSet::new(), Vec::new());
        let mut indexed = IndexMap::<_, (Vec<_>, Vec<_>)>::new();
        let best = Vec::from_iter(
            predicates.iter().map(|all| all.iter().filter(|it| worth(it).is_some()).max_by_key(|it| worth(it))),
        );
        let needs = wanted.iter().zip(&best).map(|((.., conditions), best)| match best.and_then(worth) {
            Some((distinct, _)) if distinct >= Kind::Equality.least_for_index() => Vec::new(),
            _ => needed(conditions.iter().map(|condition| &condition.expr), true),
        });
        let (needs, mut sieved) = (Vec::from_iter(needs), (Vec::new(), Vec::new()));
        // To compare a column is quicker than to search it.
        let searches = |(.., conditions): &Wanted| {
            conditions.iter().any(|it| !matches!(it.expr, Expr::Compare(..) | Expr::In(..)))
        };
        let has_sieve = match fast.indexes {
            Indexes::None => false,
            Indexes::WhereTheyPay => {
                wanted.iter().zip(&needs).filter(|(it, needs)| searches(it) && !needs.is_empty()).count()
                    >= WORTH_A_SIEVE
            }
            Indexes::All => true,
        };
        for ((&(port, steps, conditions), best), needs) in wanted.iter().zip(best).zip(needs) {
            let is_sieved = has_sieve && !needs.is_empty();
            let best = best.filter(|_| !is_sieved);
            let settled =
                best.filter(|predicate| predicate.kind() == Kind::Equality).map(|predicate| predicate.condition);
            let left = conditions.iter().enumerate().filter(|(at, _)| Some(*at) != settled);
            let conditions = left.map(|(_, condition)| numbers.insert_full(&condition.expr).0 as u32).collect();
            let filter = Filter { port, test: tests.insert_full(Test { steps, conditions }).0 as u32 };
            match best {
                Some(predicate) => indexed
                    .entry((predicate.subject, predicate.kind()))
                    .or_default()
                    .extend([(&predicate.constraint, filter)]),
                None if is_sieved => sieved.extend([(needs, filter)]),
                None => scanned.push(filter),
            }
        }
        let index = |((subject, _), (constraints, filters)): ((&Expr, _), (Vec<_>, _))| {
            (subject.clone(), Index::of(&constraints), filters)
        };
        Filters {
            conditions: numbers.into_iter().cloned().collect(),
            tests: tests.into_iter().collect(),
            scanned,
            indexed: indexed.into_iter().map(index).collect(),
            sieved: has_sieve.then(|| (Sieve::new(sieved.0), sieved.1)),
            columnar: fast.columnar,
        }
    }

    /// Adds what fits in `table`, for as long as `fits` has room. A step may be added twice.
    pub fn apply(&self, table: &EventTable, fits: &mut impl Fits) {
        let first = self.conditions.iter().take(table.events.len()).map(|_| Known::default()).collect();
        let mut known = Knowledge { filters: self, table, first, rest: HashMap::default() };
        for port in self.scanned.chunk_by(|one, other| one.port == other.port) {
            if fits.is_full() {
                return;
            }
            scan(port, &mut known, fits);
        }
        let mut candidates = Vec::new();
        for (subject, index, filters) in &self.indexed {
            // Looking all up first lets the processor wait for several of them at once.
            let (column, rows) = (plain_field(subject, table), 0..table.events.len());
            let looked_up: Vec<_> = rows.map(|row| index.find_packed(column?.packed(row))).collect();
            for (row, found) in looked_up.into_iter().enumerate() {
                if fits.is_full() {
                    return;
                }
                let found =
                    found.unwrap_or_else(|| index.find(&evaluate(subject, &row_reader(table, row)), &mut candidates));
                found.iter().for_each(|&at| known.try_filter(filters[at as usize], row, fits));
            }
        }
        if let Some((sieve, filters)) = &self.sieved {
            sieve.sift(table, |row, found| {
                found.iter().for_each(|&at| known.try_filter(filters[at as usize], row, fits));
                !fits.is_full()
            });
        }
    }
}

/// Tries the filters of one port on all rows, 64 at a time.
fn scan(filters: &[Filter], known: &mut Knowledge, fits: &mut impl Fits) {
    let (rows, port, tests) = (known.table.events.len(), filters[0].port, &known.filters.tests);
    let filters: SmallVec<[_; 8]> = filters.iter().map(|filter| &tests[filter.test as usize]).collect();
    let mut words = vec![u64::MAX; rows.div_ceil(64) * filters.len()];
    for (at, filter) in filters.iter().enumerate() {
        for &condition in &filter.conditions {
            if words.iter().skip(at).step_by(filters.len()).all(|word| *word == 0) {
                break;
            }
            let passing = known.rows(condition).bit_chunks().iter_padded();
            words.iter_mut().skip(at).step_by(filters.len()).zip(passing).for_each(|(word, passing)| *word &= passing);
        }
    }
    for (words, first) in words.chunks(filters.len()).zip((0..).step_by(64)) {
        let any = words.iter().fold(0, |any, word| any | word) & u64::MAX >> (first + 64usize).saturating_sub(rows);
        if any == 0 {
            continue;
        }
        // A word that is mostly ones is quicker to go through by its zeros.
        let (mut usual, mut flipped) = (0, [0; 64]);
        for (filter, &word) in filters.iter().zip(words) {
            let is_usual = word.count_ones() > 32;
            usual |= if is_usual { filter.steps.bits() } else { 0 };
            ones(if is_usual { !word } else { word }).for_each(|bit| flipped[bit] |= filter.steps.bits());
        }
        fits.add(ones(any).map(|bit| Fit {
            row: (first + bit) as u32,
            port,
            steps: StepSet::from_bits(usual ^ flipped[bit]),
        }));
    }
}

#[inline(always)]
fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    (0..word.count_ones()).map(move |_| {
        let bit = word.trailing_zeros() as usize % 64;
        word &= word.wrapping_sub(1);
        bit
    })
}

/// What is known of the conditions in one table.
struct Knowledge<'k> {
    filters: &'k Filters,
    table: &'k EventTable,
    /// No more than it has rows, since a table may be one event and the conditions thousands.
    first: SmallVec<[Known; 2]>,
    rest: HashMap<u32, Known>,
}

impl Knowledge<'_> {
    #[inline(always)]
    fn of(&mut self, condition: u32) -> &mut Known {
        self.first.get_mut(condition as usize).unwrap_or_else(|| self.rest.entry(condition).or_default())
    }

    fn rows(&mut self, condition: u32) -> &BooleanBuffer {
        let (Filters { conditions, columnar, .. }, table) = (self.filters, self.table);
        let select = if *columnar && table.events.len() > 1 { columnar::select } else { columnar::select_by_row };
        self.of(condition).rows.get_or_insert_with(|| select(&conditions[condition as usize], true, table))
    }

    #[inline(always)]
    fn try_filter(&mut self, Filter { port, test }: Filter, row: usize, fits: &mut impl Fits) {
        let Test { steps, conditions } = &self.filters.tests[test as usize];
        if conditions.iter().all(|&condition| self.holds(condition, row)) {
            fits.add(std::iter::once(Fit { row: row as u32, port, steps: *steps }));
        }
    }

    #[inline(always)]
    fn holds(&mut self, condition: u32, row: usize) -> bool {
        match self.first.get(condition as usize) {
            Some(Known { rows: Some(rows), .. }) => rows.value(row),
            _ => self.ask(condition, row),
        }
    }

    fn ask(&mut self, condition: u32, row: usize) -> bool {
        let (expr, Known { asked, rows }) = (&self.filters.conditions[condition as usize], self.of(condition));
        if let Some(rows) = rows {
            return rows.value(row);
        }
        *asked += 1;
        // A pass over texts is no quicker for each than this is.
        match *asked
            <= 1 + self.table.events.len()
                / if matches!(expr, Expr::Compare(..) | Expr::Var(_)) { WORTH_A_PASS } else { 1 }
        {
            true => columnar::is_in_row(expr, true, self.table, row),
            false => self.rows(condition).value(row),
        }
    }
}
