//! Slabs whose ids can outlive what they name, and tables beside them.

use std::{
    num::NonZeroU32,
    ops::{Index, IndexMut},
};

/// A link to nothing.
pub const NONE: u32 = u32::MAX;

const LARGE: usize = 1 << 14;
const LIVE: &str = "a bare index names something live";

/// An index with the serial number of its occupant, so that a late message can't reach a successor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id {
    index: u32,
    serial: NonZeroU32,
}

impl Id {
    #[inline]
    pub(super) fn index(self) -> u32 {
        self.index
    }
}

/// Within the engine, links that are known to be live are bare indexes.
pub struct Arena<T> {
    places: Vec<Option<(NonZeroU32, T)>>,
    /// Kept apart from the places, so that emptying one is a single write.
    vacant: Vec<u32>,
    serial: NonZeroU32,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self { places: Vec::new(), vacant: Vec::new(), serial: NonZeroU32::MIN }
    }
}

impl<T> Arena<T> {
    #[inline(always)]
    pub fn insert(&mut self, value: T) -> Id {
        let index = self.vacant.pop().unwrap_or_else(|| self.grow());
        self.serial = self.serial.checked_add(1).unwrap_or(NonZeroU32::MIN);
        self.places[index as usize] = Some((self.serial, value));
        Id { index, serial: self.serial }
    }

    #[inline(never)]
    fn grow(&mut self) -> u32 {
        // Doubling would hold the old and the new copy at once. Untouched pages cost nothing, unless address space is capped.
        if self.places.len() == LARGE {
            self.places.reserve_exact(crate::limits::SIM_IN_FLIGHT);
        }
        self.places.push(None);
        self.places.len() as u32 - 1
    }

    #[inline(always)]
    pub fn remove(&mut self, index: u32) -> T {
        self.vacant.push(index);
        self.places[index as usize].take().expect(LIVE).1
    }

    #[inline]
    pub fn id(&self, index: u32) -> Id {
        Id { index, serial: self.places[index as usize].as_ref().expect(LIVE).0 }
    }

    #[inline]
    pub fn get(&self, id: Id) -> Option<&T> {
        let occupant = self.places.get(id.index as usize)?.as_ref();
        occupant.filter(|(serial, _)| *serial == id.serial).map(|(_, value)| value)
    }

    /// Whatever is at an index now.
    #[inline]
    pub fn find(&self, index: u32) -> Option<&T> {
        self.places.get(index as usize)?.as_ref().map(|(_, value)| value)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.places.iter().flatten().map(|(_, value)| value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.places.iter_mut().flatten().map(|(_, value)| value)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.places.len() - self.vacant.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T> Index<u32> for Arena<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        &self.places[index as usize].as_ref().expect(LIVE).1
    }
}

impl<T> IndexMut<u32> for Arena<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut self.places[index as usize].as_mut().expect(LIVE).1
    }
}

/// What only some scenarios keep of an arena's occupants, by the same indexes. It is empty in the others.
#[derive(Default)]
pub struct Aside<T>(Vec<T>);

impl<T: Copy + Default> Aside<T> {
    #[inline]
    pub fn get(&self, index: u32) -> T {
        self.0.get(index as usize).copied().unwrap_or_default()
    }

    pub fn at(&mut self, index: u32) -> &mut T {
        self.0.resize(self.0.len().max(index as usize + 1), T::default());
        &mut self.0[index as usize]
    }

    /// Leaves the place clean for its next occupant.
    #[inline]
    pub fn take(&mut self, index: u32) -> T {
        self.0.get_mut(index as usize).map(std::mem::take).unwrap_or_default()
    }
}
