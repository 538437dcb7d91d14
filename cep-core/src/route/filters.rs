//! Finding the steps that each event of one type fits.

use arrow_buffer::BooleanBuffer;
use cep_lang::Value;
use cep_lang::plan::{Comparison, Condition, Expr, StepSet, Var};
use foldhash::HashMap;

use crate::batch::Table;
use crate::eval::columnar;
use crate::program::FastPaths;

/// From this many tests of one field on, a lookup for each event beats a pass for each test.
const WORTH_AN_INDEX: usize = 8;

/// An event fits some steps of one port.
#[derive(Clone, Copy)]
pub struct Fit {
    pub event: u32,
    pub port: u32,
    pub steps: StepSet,
    pub table: u32,
    pub row: u32,
}

/// The conditions of all the steps that take one type.
#[derive(Default)]
pub struct Filters {
    /// Each once, however many steps have it.
    conditions: Vec<Expr>,
    /// The steps that are tried on every event, with those of one port together.
    scanned: Vec<Filter>,
    /// By field and value, the steps that need just that value.
    indexed: Vec<(usize, HashMap<Value, Vec<Filter>>)>,
    columnar: bool,
}

struct Filter {
    port: u32,
    steps: StepSet,
    conditions: Vec<usize>,
}

/// A port, some of its steps, and what an event must satisfy to fit them.
pub type Wanted<'p> = (u32, StepSet, &'p [Condition]);

impl Filters {
    /// `is_plain` tells the fields that are not lists.
    #[allow(clippy::mutable_key_type, reason = "a regex is hashed by its spelling, not by its cache")]
    pub fn new(wanted: &[Wanted], is_plain: impl Fn(usize) -> bool, fast: FastPaths) -> Filters {
        let mut tests = HashMap::<usize, usize>::default();
        for (field, _) in wanted.iter().flat_map(|(.., conditions)| *conditions).filter_map(equality) {
            *tests.entry(field).or_default() += usize::from(fast.index && is_plain(field));
        }
        let mut filters = Filters { columnar: fast.columnar, ..Filters::default() };
        let mut numbers = HashMap::default();
        for &(port, steps, conditions) in wanted {
            let equalities =
                conditions.iter().enumerate().filter_map(|(at, condition)| Some((at, equality(condition)?)));
            let best = equalities
                .max_by_key(|(_, (field, _))| tests[field])
                .filter(|(_, (field, _))| tests[field] >= WORTH_AN_INDEX);
            let rest =
                conditions.iter().enumerate().filter(|(at, _)| best.as_ref().is_none_or(|(indexed, _)| indexed != at));
            let conditions = rest.map(|(_, condition)| {
                *numbers.entry(&condition.expr).or_insert_with(|| {
                    filters.conditions.push(condition.expr.clone());
                    filters.conditions.len() - 1
                })
            });
            let conditions: Vec<_> = conditions.collect();
            let Some((_, (field, values))) = best else {
                filters.scanned.push(Filter { port, steps, conditions });
                continue;
            };
            let (_, index) = match filters.indexed.iter().position(|(known, _)| *known == field) {
                Some(known) => &mut filters.indexed[known],
                None => filters.indexed.push_mut((field, HashMap::default())),
            };
            for value in values {
                index.entry(value.clone()).or_default().push(Filter { port, steps, conditions: conditions.clone() });
            }
        }
        filters
    }

    /// Adds what fits in `table`, the batch's table of that `number`.
    pub fn apply(&self, table: &Table, number: u32, fits: &mut Vec<Fit>) {
        let select = if self.columnar { columnar::select } else { columnar::select_by_row };
        let selected = vec![std::cell::OnceCell::new(); self.conditions.len()];
        let rows_of =
            |condition: usize| selected[condition].get_or_init(|| select(&self.conditions[condition], true, table));
        let fit =
            |port, steps, row: usize| Fit { event: table.events[row], port, steps, table: number, row: row as u32 };
        for filters in self.scanned.chunk_by(|one, other| one.port == other.port) {
            let passing = |filter: &Filter| {
                let each = filter.conditions.iter().map(|&condition| rows_of(condition).clone());
                each.reduce(|one, other| &one & &other).unwrap_or_else(|| BooleanBuffer::new_set(table.events.len()))
            };
            let passing: Vec<_> = filters.iter().map(passing).collect();
            let Some(any) = passing.iter().cloned().reduce(|one, other| &one | &other) else { continue };
            fits.extend(any.set_indices().map(|row| {
                let passed = filters.iter().zip(&passing).filter(|(_, passing)| passing.value(row));
                fit(filters[0].port, passed.map(|(filter, _)| filter.steps).collect(), row)
            }));
        }
        for (field, index) in &self.indexed {
            for row in 0..table.events.len() {
                let candidates = index.get(&table.columns[*field].value(row)).into_iter().flatten();
                let passed = candidates
                    .filter(|filter| filter.conditions.iter().all(|&condition| rows_of(condition).value(row)));
                fits.extend(passed.map(|filter| fit(filter.port, filter.steps, row)));
            }
        }
    }
}

/// The field and the values of `field == constant` or `field in [constants]`.
fn equality(condition: &Condition) -> Option<(usize, Vec<&Value>)> {
    let (field, values) = match &condition.expr {
        Expr::Compare(Comparison::Equal, field, constant) => match &**constant {
            Expr::Const(Value::Null | Value::List(_)) => return None,
            Expr::Const(value) => (field, vec![value]),
            _ => return None,
        },
        Expr::In(field, set) => (field, set.iter().collect()),
        _ => return None,
    };
    if let Expr::Var(Var::Field(field)) = **field { Some((field, values)) } else { None }
}
