//! Slabs with typed ids, and sparse tables beside them.

use std::{marker::PhantomData, num::NonZeroU32, ops};

use slab::Slab;

/// What an id names. One kind can't be used for another.
pub mod tag {
    macro_rules! tags {
        ($($name:ident),*) => { $(#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)] pub enum $name {})* };
    }
    tags!(Request, Call, Attempt, Message, Task, Round, Waiter, RealTask, Service);
}

pub type AttemptId = Id<tag::Attempt>;
pub type TaskId = Id<tag::Task>;
pub type RealTaskId = Id<tag::RealTask>;
pub type ServiceCallId = Id<tag::Service>;

pub type RequestIndex = Index<tag::Request>;
pub type CallIndex = Index<tag::Call>;
pub type AttemptIndex = Index<tag::Attempt>;
pub type MessageIndex = Index<tag::Message>;
pub type TaskIndex = Index<tag::Task>;
pub type RealTaskIndex = Index<tag::RealTask>;

/// A place in an [`Arena`], for a link that is known to be live. It is stored plus one, so that an `Option` takes no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Index<Tag>(NonZeroU32, PhantomData<Tag>);

impl<Tag> Index<Tag> {
    #[inline(always)]
    pub(super) fn new(place: u32) -> Self {
        Self(NonZeroU32::MIN.saturating_add(place), PhantomData)
    }

    #[inline(always)]
    pub(super) fn place(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// A place with the serial number of its occupant, so that a late message can't reach a successor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id<Tag> {
    index: Index<Tag>,
    serial: NonZeroU32,
}

impl<Tag> Id<Tag> {
    #[inline(always)]
    pub(super) fn index(self) -> Index<Tag> {
        self.index
    }
}

pub struct Arena<Tag, T> {
    slab: Slab<(NonZeroU32, T)>,
    serial: NonZeroU32,
    reserve: usize,
    tag: PhantomData<Tag>,
}

impl<Tag: Copy, T> Arena<Tag, T> {
    /// Once it is large it makes room for `reserve` entries at once, since doubling would hold two copies.
    pub fn new(reserve: usize) -> Self {
        Self { slab: Slab::new(), serial: NonZeroU32::MIN, reserve, tag: PhantomData }
    }

    #[inline(always)]
    pub fn insert(&mut self, value: T) -> Id<Tag> {
        const LARGE: usize = 1 << 14;
        if self.slab.len() == LARGE {
            self.make_room();
        }
        self.serial = self.serial.checked_add(1).unwrap_or(NonZeroU32::MIN);
        Id { index: Index::new(self.slab.insert((self.serial, value)) as u32), serial: self.serial }
    }

    #[cold]
    fn make_room(&mut self) {
        self.slab.reserve_exact(self.reserve);
    }

    #[inline]
    pub fn remove(&mut self, index: Index<Tag>) -> T {
        self.slab.remove(index.place()).1
    }

    #[inline(always)]
    pub fn id(&self, index: Index<Tag>) -> Id<Tag> {
        Id { index, serial: self.slab[index.place()].0 }
    }

    #[inline]
    pub fn get(&self, id: Id<Tag>) -> Option<&T> {
        self.slab.get(id.index.place()).filter(|(serial, _)| *serial == id.serial).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, id: Id<Tag>) -> Option<&mut T> {
        self.slab.get_mut(id.index.place()).filter(|(serial, _)| *serial == id.serial).map(|(_, value)| value)
    }

    #[inline]
    pub fn contains(&self, id: Id<Tag>) -> bool {
        self.get(id).is_some()
    }

    /// Whatever is at a place now.
    #[inline]
    pub fn occupant(&self, index: Index<Tag>) -> Option<&T> {
        self.slab.get(index.place()).map(|(_, value)| value)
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
}

impl<Tag, T> ops::Index<Index<Tag>> for Arena<Tag, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: Index<Tag>) -> &T {
        &self.slab[index.place()].1
    }
}

impl<Tag, T> ops::IndexMut<Index<Tag>> for Arena<Tag, T> {
    #[inline(always)]
    fn index_mut(&mut self, index: Index<Tag>) -> &mut T {
        &mut self.slab[index.place()].1
    }
}

/// Data about an arena's occupants that only some scenarios need. It stays empty in the others.
pub struct SecondaryMap<Tag, T>(Vec<T>, PhantomData<Tag>);

impl<Tag, T> Default for SecondaryMap<Tag, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<Tag, T: Copy + Default> SecondaryMap<Tag, T> {
    #[inline]
    pub fn get(&self, index: Index<Tag>) -> T {
        self.0.get(index.place()).copied().unwrap_or_default()
    }

    pub fn entry(&mut self, index: Index<Tag>) -> &mut T {
        let place = index.place();
        self.0.resize(self.0.len().max(place + 1), T::default());
        &mut self.0[place]
    }

    /// Leaves the place clean for its next occupant.
    #[inline]
    pub fn take(&mut self, index: Index<Tag>) -> T {
        self.0.get_mut(index.place()).map(std::mem::take).unwrap_or_default()
    }
}
