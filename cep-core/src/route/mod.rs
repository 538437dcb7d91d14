//! From a batch of events to the *hits* that they make on rules.
//!
//! Routing holds no state and needs no order, so it runs on any thread. Whatever can be known
//! from one event alone is settled here; detectors see only hits.

mod filters;
mod hits;
mod index;
mod needles;
mod predicates;
mod selector;
mod sieve;

use cep_lang::Value;
use cep_lang::plan::{Expr, Plan, StepSet, TypeId};
use indexmap::IndexSet;
use smallvec::SmallVec;

use crate::batch::{Batch, EventTable, Plain};
use crate::detect::Detector;
use crate::eval::columnar::{plain_field, row_reader};
use crate::eval::evaluate;
use crate::fast_paths::FastPaths;
use crate::key::{KeyHasher, KeyRef, Packed};
use crate::layout::{Detail, Layout, Port};
use filters::{Filters, Fit, Fits};
pub use hits::Routed;
pub(crate) use hits::{Hit, RoutedEvent, join};
pub use selector::Selector;

/// A batch may have so many hits, and four more for each event. Past that it waits for its turn unrouted, so that the
/// reorder buffer holds each event once however many rules take it.
const MOST_HITS: usize = 1 << 16;

/// Fits, up to a limit.
struct Limited(Vec<Fit>, usize);

impl Fits for Limited {
    #[inline(always)]
    fn add(&mut self, fits: impl Iterator<Item = Fit>) {
        self.0.extend(fits);
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.0.len() > self.1
    }
}

/// A port, as small as can be: with thousands of rules, fetching it is what a hit costs.
struct Outlet {
    rule: u32,
    recipe: u32,
    /// The steps whose hits matter to a key that holds nothing.
    beginnings: StepSet,
}

/// How a hit's values are computed. Rules that differ only in their conditions share one.
#[derive(PartialEq, Eq, Hash)]
struct Recipe {
    key: Vec<Expr>,
    /// Each is computed for events that fit one of its steps.
    row: Vec<(Expr, StepSet)>,
    /// A tracer wants to see all that comes near its rule, as if it fitted these.
    traced: Option<StepSet>,
}

impl Recipe {
    fn of(layout: &Layout, port: &Port) -> Recipe {
        Recipe {
            key: port.key.clone(),
            row: layout.slots.iter().map(|slot| (slot.expr_for(port.steps).clone(), slot.steps)).collect(),
            traced: (layout.detail == Detail::Misses).then_some(port.steps),
        }
    }
}

pub(crate) struct Router {
    /// The layout of each rule.
    pub layouts: Vec<Layout>,
    /// Every rule's ports, by rule.
    ports: Vec<Outlet>,
    recipes: Vec<Recipe>,
    /// For each type that some rule takes.
    filters: Vec<Option<Filters>>,
}

impl Router {
    #[allow(clippy::mutable_key_type, reason = "a regex is hashed by its spelling, not by its cache")]
    pub fn new(plan: &Plan, fast: FastPaths, detail: impl Fn(usize) -> Detail) -> Router {
        let layouts: Vec<_> =
            plan.rules.iter().enumerate().map(|(at, rule)| Layout::of(plan, rule, detail(at))).collect();
        let (mut ports, mut recipes, mut wanted) = (Vec::new(), IndexSet::new(), vec![Vec::new(); plan.types.len()]);
        for ((rule, layout), at) in plan.rules.iter().zip(&layouts).zip(0..) {
            // Any event begins a `warmup`.
            let beginnings = if rule.warmup.is_some() { StepSet::ALL } else { Detector::beginnings(rule) };
            for port in &layout.ports {
                let (number, wanted) = (ports.len() as u32, &mut wanted[port.event_type]);
                ports.push(Outlet {
                    rule: at,
                    recipe: recipes.insert_full(Recipe::of(layout, port)).0 as u32,
                    beginnings,
                });
                wanted.extend(port.steps.iter().map(|step| (number, StepSet::of(step), &rule.steps[step].filters[..])));
                wanted.extend(port.takes_all.then_some((number, StepSet::NONE, &[][..])));
            }
        }
        let filters = wanted.iter().map(|wanted| (!wanted.is_empty()).then(|| Filters::new(wanted, fast))).collect();
        Router { filters, layouts, ports, recipes: recipes.into_iter().collect() }
    }

    /// Whether some rule takes events of this type.
    pub fn takes(&self, event_type: TypeId) -> bool {
        self.filters[event_type].is_some()
    }

    /// So many events never have too many hits.
    pub fn events_at_once(&self) -> usize {
        (MOST_HITS / self.ports.len().max(1)).max(1)
    }

    pub fn route(&self, batch: &Batch) -> Routed {
        self.route_within(batch, usize::MAX).unwrap_or_default()
    }

    pub fn route_unless_wide(&self, batch: &Batch) -> Routed {
        self.route_within(batch, MOST_HITS + 4 * batch.events.len()).unwrap_or_else(|| Routed::unrouted(batch.clone()))
    }

    /// Adds the hits of some rows on one rule. The steps `seen` see them, and they are known to fit `fits`.
    pub fn add_rows(
        &self,
        rule: u32,
        (seen, fits): (StepSet, StepSet),
        table: &EventTable,
        rows: &[u16],
        made: &mut Made,
    ) {
        let first = self.ports.partition_point(|port| port.rule < rule) as u32;
        for (layout, port) in
            self.layouts[rule as usize].ports.iter().zip(first..).filter(|(it, _)| it.steps.meets(seen))
        {
            let fits: Vec<_> =
                rows.iter().map(|&row| Fit { row: row.into(), port, steps: fits & layout.steps }).collect();
            self.add_fits(table, &fits, made);
        }
    }

    fn add_fits(&self, table: &EventTable, mut left: &[Fit], made: &mut Made) {
        while let Some(first) = left.first() {
            let key = &self.recipes[self.ports[first.port as usize].recipe as usize].key;
            // Each kind of column gets a loop of its own.
            let done = match if let [only] = &key[..] { plain_field(only, table) } else { None } {
                Some(Plain::Ints(ints)) => self.add_hits(table, left, |row| Packed::int(ints[row]), made),
                Some(Plain::Texts(texts)) => self.add_hits(table, left, |row| texts.packed(row), made),
                None if key.is_empty() => self.add_hits(table, left, |_| Packed::NO_PARTS, made),
                None => self.add_hits(table, left, |_| Packed::UNPACKED, made),
            };
            left = &left[done..];
        }
    }

    /// Fails if there are more than `most` hits.
    fn route_within(&self, batch: &Batch, most: usize) -> Option<Routed> {
        let (mut fits, mut made) = (Limited(Vec::with_capacity(batch.events.len()), most), Made::default());
        made.hits.reserve(batch.events.len());
        for (table, filters) in
            batch.tables.iter().filter_map(|table| Some((table, self.filters[table.event_type].as_ref()?)))
        {
            fits.0.clear();
            fits.1 = most - made.hits.len();
            filters.apply(table, &mut fits);
            if fits.is_full() {
                return None;
            }
            self.add_fits(table, &fits.0, &mut made);
        }
        made.null_keys.sort_unstable();
        made.null_keys.dedup();
        let null_keys = made.null_keys.into_iter().map(|(_, rule)| rule).collect();
        Some(Routed { null_keys, ..Routed::new(batch, made.hits, made.values) })
    }

    /// Makes hits of the first fits, for as long as they have one recipe, and says how many those are.
    #[inline(never)]
    fn add_hits(&self, table: &EventTable, fits: &[Fit], packed: impl Fn(usize) -> Packed, made: &mut Made) -> usize {
        let number = self.ports[fits[0].port as usize].recipe;
        let fits = &fits[..fits.iter().take_while(|fit| self.ports[fit.port as usize].recipe == number).count()];
        let (recipe, first, hasher) = (&self.recipes[number as usize], made.hits.len(), KeyHasher::default());
        // Nearly all keys can be packed, so that is done first and asked afterwards.
        let (mut end, width, mut all_pack) = (made.values.len() as u32, recipe.row.len() as u32, true);
        made.hits.extend(fits.iter().map(|fit| {
            let packed = packed(fit.row as usize);
            (end, all_pack) = (end + width, all_pack & (packed != Packed::UNPACKED));
            self.hit(table, fit, (packed, hasher.hash(packed, &[])), [end - width, end - width, end])
        }));
        let rows = Rows::of(recipe, table);
        if all_pack {
            rows.add(fits, &mut made.values);
        } else {
            made.hits.truncate(first);
            fits.iter().for_each(|fit| self.add_hit_in_general(fit, recipe, &rows, made));
        }
        fits.len()
    }

    /// A list in the key makes a hit for each of its items.
    fn add_hit_in_general(&self, fit: &Fit, recipe: &Recipe, rows: &Rows, Made { hits, values, null_keys }: &mut Made) {
        let (table, row, start) = (rows.table, fit.row as usize, values.len());
        values.extend(recipe.key.iter().map(|part| evaluate(part, &row_reader(table, row))));
        let (list, before) = (values[start..].iter().position(|part| matches!(part, Value::List(_))), hits.len());
        // A tracer is also told of an event that has no key.
        let mut add = |values: &mut Vec<Value>, start: usize| {
            let is_whole = !values[start..].iter().any(Value::is_null);
            if is_whole || recipe.traced.is_some() {
                let (KeyRef { hash, packed, .. }, row_start) = (KeyRef::of(&values[start..]), values.len());
                match hits.get(before) {
                    Some(first) => values.extend_from_within(first.bounds[1] as usize..first.bounds[2] as usize),
                    None => rows.add(std::slice::from_ref(fit), values),
                }
                hits.push(self.hit(table, fit, (packed, hash), [start, row_start, values.len()].map(|at| at as u32)));
            } else {
                values.truncate(start);
            }
            is_whole
        };
        let has_key = match list {
            None => add(values, start),
            Some(part) => {
                let key = values.split_off(start);
                key[part].items().iter().fold(false, |has_key, item| {
                    let start = values.len();
                    values.extend(key[..part].iter().chain([item]).chain(&key[part + 1..]).cloned());
                    add(values, start) || has_key
                })
            }
        };
        null_keys.extend(
            (!has_key && !fit.steps.is_empty()).then_some((table.events[row], self.ports[fit.port as usize].rule)),
        );
    }

    #[inline(always)]
    fn hit(&self, table: &EventTable, fit: &Fit, (packed, hash): (Packed, u32), bounds: [u32; 3]) -> Hit {
        let Outlet { rule, beginnings, .. } = self.ports[fit.port as usize];
        let (event, may_begin) = (table.events[fit.row as usize], fit.steps.meets(beginnings));
        Hit { event, rule, fits: fit.steps, packed, bounds, hash, may_begin }
    }
}

/// Computes the values that hits carry beside their keys.
struct Rows<'r> {
    table: &'r EventTable,
    columns: SmallVec<[(Option<Plain<'r>>, &'r Expr, StepSet); 4]>,
    always_seen: StepSet,
}

impl<'r> Rows<'r> {
    fn of(recipe: &'r Recipe, table: &'r EventTable) -> Rows<'r> {
        let columns = recipe.row.iter().map(|(expr, steps)| (plain_field(expr, table), expr, *steps)).collect();
        Rows { table, columns, always_seen: recipe.traced.unwrap_or_default() }
    }

    fn add(&self, fits: &[Fit], values: &mut Vec<Value>) {
        let (start, width) = (values.len(), self.columns.len());
        values.resize_with(start + fits.len() * width, || Value::Null);
        for (at, (column, expr, steps)) in self.columns.iter().enumerate() {
            let cells = values[start..].chunks_exact_mut(width).zip(fits);
            let wanted = cells.filter(|(_, fit)| steps.meets(fit.steps | self.always_seen));
            for (cell, row) in wanted.map(|(cells, fit)| (&mut cells[at], fit.row as usize)) {
                match column {
                    // A null needs no dropping.
                    Some(Plain::Ints(ints)) => std::mem::forget(std::mem::replace(cell, Value::Int(ints[row]))),
                    _ => *cell = evaluate(expr, &row_reader(self.table, row)),
                }
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Made {
    pub hits: Vec<Hit>,
    pub values: Vec<Value>,
    /// Each as an event and a rule.
    null_keys: Vec<(u32, u32)>,
}
