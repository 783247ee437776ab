//! What this process may allocate, and what happens when it can't.

mod allocator;
mod limits;
mod shortage;

pub use self::allocator::ExitWhenFull;
pub(crate) use self::{
    limits::cap,
    shortage::{Guard, is_short, pause_when_short, resume_paused},
};
