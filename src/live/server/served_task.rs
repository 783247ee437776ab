//! A mock's task, as the threads that serve it share it.

use std::sync::{Arc, atomic::AtomicBool};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::guard::CallerIdentity;
use crate::{
    a2a::Message,
    protocol::server::{TaskIdentity, TaskLog},
    scenario::{AgentId, Via},
};

pub struct ServedTask {
    pub identity: TaskIdentity,
    pub agent: AgentId,
    pub owner: CallerIdentity,
    /// It has been put in the store.
    pub is_stored: AtomicBool,
    log: Mutex<TaskLog>,
    changed: Notify,
}

impl ServedTask {
    pub fn new(
        number: u64,
        agent: AgentId,
        owner: CallerIdentity,
        own_via: Option<Via>,
        message: Message,
    ) -> Arc<Self> {
        let identity = TaskIdentity { number, own_via, context_id: message.context_id.clone() };
        let mut log = TaskLog::default();
        log.add_message(message);
        Arc::new(Self { identity, agent, owner, is_stored: false.into(), log: Mutex::new(log), changed: Notify::new() })
    }

    pub fn log(&self) -> MutexGuard<'_, TaskLog> {
        self.log.lock()
    }

    /// Waits until `look` finds something in the log.
    pub async fn wait<T>(&self, mut look: impl FnMut(&TaskLog) -> Option<T>) -> T {
        loop {
            // Made before looking, so that a change in between isn't missed.
            let changed = self.changed.notified();
            if let Some(found) = look(&self.log()) {
                return found;
            }
            changed.await;
        }
    }

    pub fn wake_readers(&self) {
        self.changed.notify_waiters();
    }
}
