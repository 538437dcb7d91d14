//! Multisets of values, and the estimate of a distinct count that rests on one.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use cep_lang::Value;
use hashbrown::HashMap;
use hashbrown::hash_map::EntryRef;

/// The standard error of an estimate is one over the root of this.
const HASHES: usize = 2048;

/// Values in no order, each with how often it occurs.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Counts(HashMap<Value, u64>);

impl Counts {
    /// Says whether it was counted. One that is known is only if values may have to leave.
    #[inline]
    pub fn add(&mut self, value: &Value, slides: bool) -> bool {
        match self.0.entry_ref(value) {
            EntryRef::Occupied(_) if !slides => return false,
            EntryRef::Occupied(known) => *known.into_mut() += 1,
            EntryRef::Vacant(place) => _ = place.insert(1),
        }
        true
    }

    #[inline]
    pub fn remove(&mut self, value: &Value) {
        match self.0.entry_ref(value) {
            EntryRef::Occupied(known) if *known.get() == 1 => _ = known.remove(),
            EntryRef::Occupied(known) => *known.into_mut() -= 1,
            EntryRef::Vacant(_) => {}
        }
        if self.0.capacity() > 32.max(8 * self.0.len()) {
            self.0.shrink_to(2 * self.0.len());
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn sorted(&self) -> impl Iterator<Item = &Value> {
        let mut values = Vec::from_iter(self.0.keys());
        values.sort_unstable();
        values.into_iter()
    }
}

impl Hash for Counts {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.sorted().for_each(|value| value.hash(state));
    }
}

/// Values in order, each with how often it occurs.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Bag {
    pub counts: BTreeMap<Value, u64>,
    pub len: u64,
}

impl Bag {
    pub fn add(&mut self, value: Value) {
        self.add_times(value, 1);
    }

    pub fn add_times(&mut self, value: Value, times: u64) {
        if times > 0 {
            *self.counts.entry(value).or_default() += times;
            self.len += times;
        }
    }

    pub fn remove(&mut self, value: &Value) {
        match self.counts.get_mut(value) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.counts.remove(value),
        }
        self.len -= 1;
    }

    pub fn least(&self) -> Option<&Value> {
        self.counts.keys().next()
    }

    pub fn greatest(&self) -> Option<&Value> {
        self.counts.keys().next_back()
    }

    fn take(&mut self, value: &Value) -> u64 {
        let times = self.counts.remove(value).unwrap_or(0);
        self.len -= times;
        times
    }
}

/// The smallest hashes of some values, whose spacing tells how many different ones there are (Bar-Yossef and others, 2002).
/// Unlike a HyperLogLog, it can let a value go.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Sketch {
    pub smallest: Bag,
    /// The others, if some of those may have to leave.
    pub spare: Bag,
}

impl Sketch {
    pub fn add(&mut self, hash: &Value, slides: bool) {
        let Sketch { smallest, spare } = self;
        if slides || !smallest.counts.contains_key(hash) {
            smallest.add(hash.clone());
        }
        if let Some(greatest) = smallest.greatest().filter(|_| smallest.counts.len() > HASHES).cloned() {
            let times = smallest.take(&greatest);
            spare.add_times(greatest, times * u64::from(slides));
        }
    }

    pub fn remove(&mut self, hash: &Value) {
        let Sketch { smallest, spare } = self;
        if smallest.counts.contains_key(hash) { &mut *smallest } else { &mut *spare }.remove(hash);
        if let Some(least) = spare.least().filter(|_| smallest.counts.len() < HASHES).cloned() {
            smallest.add_times(least.clone(), spare.take(&least));
        }
    }

    pub fn estimate(&self) -> i64 {
        match (self.smallest.counts.len(), self.smallest.greatest()) {
            (HASHES, Some(&Value::Int(hash))) => ((HASHES - 1) as f64 / (hash as f64 / i64::MAX as f64)).round() as i64,
            (count, _) => count as i64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sketch_stays_small_and_near_and_can_slide() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let hashes = Vec::from_iter((0..100_000).map(|_| Value::Int(rng.i64(0..))));
        let of = |hashes: &[Value], slides| {
            let mut sketch = Sketch::default();
            hashes.iter().chain(hashes).for_each(|hash| sketch.add(hash, slides));
            sketch
        };
        let all = of(&hashes, false);
        assert_eq!((all.smallest.counts.len(), all.spare.len), (HASHES, 0));
        assert!((95_000..105_000).contains(&all.estimate()), "{}", all.estimate());
        let mut sliding = of(&hashes[..9000], true);
        hashes[..4000].iter().chain(&hashes[..4000]).for_each(|hash| sliding.remove(hash));
        assert_eq!(sliding.estimate(), of(&hashes[4000..9000], false).estimate());
    }
}
