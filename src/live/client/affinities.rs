//! Keeps each open real task on its connection between commands, as a caller that has only that task would. Replicas
//! that share no task store then still get the polls and answers for their own tasks.

use std::{
    cell::RefCell,
    rc::Rc,
    sync::{Arc, Weak},
};

use rustc_hash::FxHashMap;

use super::TaskHandle;
use crate::http::{Affinity, Pool};

pub struct Affinities {
    /// The weak handle keeps its address from being used again.
    kept: RefCell<FxHashMap<*const TaskHandle, Kept>>,
    most: usize,
}

struct Kept {
    handle: Weak<TaskHandle>,
    affinity: Rc<Affinity>,
}

impl Affinities {
    /// Beyond `most` tasks, the rest share the pool's connections.
    pub fn new(most: usize) -> Self {
        Self { kept: RefCell::default(), most }
    }

    pub fn of(&self, handle: &Arc<TaskHandle>, pool: &Rc<Pool>) -> Rc<Affinity> {
        let kept = self.kept.borrow().get(&Arc::as_ptr(handle)).map(|kept| kept.affinity.clone());
        kept.unwrap_or_else(|| Affinity::new(pool))
    }

    /// Call this when a command is done.
    pub fn keep(&self, handle: &Arc<TaskHandle>, affinity: Rc<Affinity>) {
        let mut kept = self.kept.borrow_mut();
        if handle.task().state().is_terminal() {
            kept.remove(&Arc::as_ptr(handle));
        } else if kept.len() < self.most {
            kept.insert(Arc::as_ptr(handle), Kept { handle: Arc::downgrade(handle), affinity });
        }
    }

    /// Lets go of the tasks that their callers have given up.
    pub fn sweep(&self) {
        self.kept.borrow_mut().retain(|_, kept| kept.handle.strong_count() > 0);
    }
}
