//! What a model step does when a call fails or takes too long: it tries again as the providers' SDKs do, and then falls back.

use super::{Host, task::Phase};
use crate::{
    base::{
        random::{Key, Purpose},
        units::{Nanos, SECOND},
    },
    engine::{
        Ending, Sink,
        arena::TaskIndex,
        caller::Caller,
        context::Context,
        timer::{TimerHandle, TimerTarget},
    },
    record::Activity,
    scenario::{Action, ModelUse, Work},
};

const LONGEST_BACKOFF: Nanos = 8 * SECOND;

/// Of the model step that a task is at.
#[derive(Default)]
pub struct ModelTries {
    /// Those that have failed, its fallback's too.
    failed: u32,
    pub timer: TimerHandle,
    /// The task's context before the try that is under way.
    context: u64,
}

impl<T> Host<T> {
    /// Each try has luck of its own, and the same tokens.
    #[inline]
    pub(super) fn key_of_try(&self, index: TaskIndex, used: &ModelUse, key: Key) -> Key {
        match used.policy.and_then(|_| self.find_extra(index)).map(|extra| extra.tries.failed) {
            None | Some(0) => key,
            Some(failed) => key.to(Purpose::Round).at(failed.into()),
        }
    }

    pub(super) fn begin_try<S: Sink>(&mut self, cx: &mut Context<S>, index: TaskIndex, used: &ModelUse) {
        let Some(policy) = used.policy else { return };
        let extra = self.extra(index);
        extra.tries.context = extra.context.tokens;
        if let Some(timeout) = policy.timeout {
            cx.set_timer(&mut extra.tries.timer, TimerTarget::ModelTimeout(index), cx.now.saturating_add(timeout));
        }
    }

    pub(super) fn end_tries<S: Sink>(&mut self, cx: &mut Context<S>, index: TaskIndex) {
        let tries = &mut self.extra(index).tries;
        cx.cancel_timer(&mut tries.timer);
        tries.failed = 0;
    }

    /// A call has failed. Returns whether the step goes on, with another try or with its fallback.
    pub(super) fn try_model_again<S: Sink>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        used: &ModelUse,
        may_retry: bool,
        retry_after: Option<Nanos>,
    ) -> bool {
        let Some(policy) = used.policy.filter(|_| !cx.is_over_budget()) else { return false };
        let key = self.tasks[index].step_key(cx.plan.op(self.tasks[index].pc));
        let extra = self.extra(index);
        cx.cancel_timer(&mut extra.tries.timer);
        extra.context.tokens = extra.tries.context;
        let failed = extra.tries.failed;
        extra.tries.failed += 1;
        let task = &mut self.tasks[index];
        let wait = if may_retry && failed < policy.retries {
            let doubled = policy.backoff.saturating_mul(1 << failed.min(32)).min(LONGEST_BACKOFF.max(policy.backoff));
            let jitter = 1.0 - 0.25 * key.to(Purpose::Backoff).at(failed.into()).unit();
            retry_after.unwrap_or((doubled as f64 * jitter) as Nanos)
        } else if policy.has_fallback {
            task.pc += 1;
            0
        } else {
            return false;
        };
        cx.recorder.activity(cx.now, index, Activity::Queue);
        task.phase = Phase::Starting;
        cx.set_timer(&mut task.timer, TimerTarget::Step(index), cx.now.saturating_add(wait));
        true
    }

    pub fn model_timer(&self, task: TaskIndex) -> Option<TimerHandle> {
        Some(self.extras.get(&task)?.tries.timer)
    }

    #[inline(never)]
    pub fn on_model_timeout<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<S::ClientHandle>,
        index: TaskIndex,
    ) {
        let plan = cx.plan.clone();
        let op = plan.op(self.tasks[index].pc);
        let Action::Work(Work { model: Some(used), .. }) = &op.action else { return };
        self.abort_step(cx, caller, index);
        // An answer that is complete at that very moment is in time.
        if !self.extra(index).tries.timer.is_set() {
            self.tasks[index].pc = op.next;
            self.ready.push_back(self.tasks.id(index));
        } else if !self.try_model_again(cx, index, used, true, None) {
            self.end_task(cx, index, Ending::Failed);
        }
    }
}
