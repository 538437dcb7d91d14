//! A queue whose items keep their numbers as older ones leave.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut, Range};

#[derive(Clone)]
pub struct Ring<T> {
    first: u64,
    items: VecDeque<T>,
}

impl<T> Default for Ring<T> {
    fn default() -> Self {
        Ring { first: 0, items: VecDeque::new() }
    }
}

impl<T> Ring<T> {
    /// An empty one, whose first item will get this number.
    pub fn starting_at(first: u64) -> Ring<T> {
        Ring { first, items: VecDeque::new() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.iter()
    }

    /// The numbers in use. The next item gets the range's end.
    pub fn numbers(&self) -> Range<u64> {
        self.first..self.first + self.items.len() as u64
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, item: T) -> u64 {
        self.items.push_back(item);
        self.numbers().end - 1
    }

    pub fn get(&self, number: u64) -> Option<&T> {
        self.items.get(number.checked_sub(self.first)? as usize)
    }

    pub fn front(&self) -> Option<&T> {
        self.items.front()
    }

    pub fn back(&self) -> Option<&T> {
        self.items.back()
    }

    #[inline(always)]
    pub fn pop_front(&mut self) {
        self.first += u64::from(self.items.pop_front().is_some());
        release_spare_room(&mut self.items);
    }

    pub fn clear(&mut self) {
        self.first = self.numbers().end;
        self.items.clear();
        release_spare_room(&mut self.items);
    }

    /// The number of the first item for which `is_before` fails.
    pub fn partition_point(&self, is_before: impl FnMut(&T) -> bool) -> u64 {
        self.first + self.items.partition_point(is_before) as u64
    }
}

/// Keeps a burst from holding its memory for good.
#[inline(always)]
pub fn release_spare_room<T>(queue: &mut VecDeque<T>) {
    if queue.capacity() > 32 && queue.len() < queue.capacity() / 4 {
        queue.shrink_to(queue.len() * 2);
    }
}

/// Unlike `push`, makes room first. The item is then written in place, and not copied while the processor is still storing it.
#[inline(always)]
pub fn push_made<T>(items: &mut Vec<T>, make: impl FnMut() -> T) {
    items.extend(std::iter::repeat_with(make).take(1));
}

impl<T> Index<u64> for Ring<T> {
    type Output = T;
    fn index(&self, number: u64) -> &T {
        &self.items[(number - self.first) as usize]
    }
}

impl<T> IndexMut<u64> for Ring<T> {
    fn index_mut(&mut self, number: u64) -> &mut T {
        &mut self.items[(number - self.first) as usize]
    }
}
