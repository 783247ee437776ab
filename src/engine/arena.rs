//! Slabs whose ids can outlive what they name, and tables beside them.

use std::{
    num::NonZeroU32,
    ops::{Index, IndexMut},
};

use slab::Slab;

/// A link to nothing.
pub const NONE: u32 = u32::MAX;

const LARGE: usize = 1 << 14;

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
    slab: Slab<(NonZeroU32, T)>,
    serial: NonZeroU32,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self { slab: Slab::new(), serial: NonZeroU32::MIN }
    }
}

impl<T> Arena<T> {
    #[inline(always)]
    pub fn insert(&mut self, value: T) -> Id {
        if self.slab.len() == LARGE && crate::memory::cap().is_none() {
            self.reserve_for_good();
        }
        self.serial = self.serial.checked_add(1).unwrap_or(NonZeroU32::MIN);
        Id { index: self.slab.insert((self.serial, value)) as u32, serial: self.serial }
    }

    /// Growing by doubling would hold the old and the new copy at once. Untouched pages cost nothing, unless address space is capped.
    #[cold]
    fn reserve_for_good(&mut self) {
        self.slab.reserve_exact(crate::base::limits::SIM_IN_FLIGHT);
    }

    #[inline]
    pub fn remove(&mut self, index: u32) -> T {
        self.slab.remove(index as usize).1
    }

    #[inline(always)]
    pub fn id(&self, index: u32) -> Id {
        Id { index, serial: self.slab[index as usize].0 }
    }

    #[inline]
    pub fn get(&self, id: Id) -> Option<&T> {
        self.slab.get(id.index as usize).filter(|(serial, _)| *serial == id.serial).map(|(_, value)| value)
    }

    /// Whatever is at an index now.
    #[inline]
    pub fn find(&self, index: u32) -> Option<&T> {
        self.slab.get(index as usize).map(|(_, value)| value)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.slab.iter().map(|(_, (_, value))| value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slab.iter_mut().map(|(_, (_, value))| value)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.slab.len()
    }

    pub fn bytes(&self) -> usize {
        self.len() * size_of::<(NonZeroU32, T)>()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.slab.is_empty()
    }
}

impl<T> Index<u32> for Arena<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: u32) -> &T {
        &self.slab[index as usize].1
    }
}

impl<T> IndexMut<u32> for Arena<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut self.slab[index as usize].1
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
