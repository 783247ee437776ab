//! Steps, compiled to a flat program so that a task's place in them is one number.

use std::sync::Arc;

use super::{AgentId, CallId, Dist, Faults, ModelId, Part, Pc, Plan, ToolId, Weighted};
use crate::base::units::{Nanos, Picos};

#[derive(Debug)]
pub struct Op {
    pub action: Action,
    pub chance: f64,
    /// Where the next step starts: past the bodies of a `choose` or `repeat`.
    pub next: Pc,
    /// The op's place among its agent's, which keys its draws. Other agents can change without moving it.
    pub salt: u32,
}

#[derive(Debug)]
pub enum Action {
    Work(Work),
    /// Processor time.
    Cpu(Dist),
    Delegate(Delegate),
    Interrupt(Question),
    Emit(Emit),
    Reply(Arc<Reply>),
    Fail(Failure),
    /// Goes to the start of one branch. Each branch ends in a `Jump`.
    Choose(Weighted<Pc>),
    /// Runs the ops that follow, up to their `Again`, this many times.
    Repeat(Dist),
    /// Ends a round of the `Repeat` at this place.
    Again(Pc),
    /// Goes to the op's `next`.
    Jump,
    End,
}

#[derive(Debug)]
pub struct Work {
    pub time: Dist,
    pub tokens_in: Tokens,
    pub tokens_out: Tokens,
    pub tool: Option<ToolUse>,
    pub model: Option<ModelUse>,
}

impl Work {
    /// Those of its model or tool.
    #[inline]
    pub fn faults<'p>(&self, plan: &'p Plan) -> Option<&'p Faults> {
        match (&self.model, &self.tool) {
            (Some(used), _) => Some(&plan.model(used.model).faults),
            (_, Some(used)) => Some(&plan.tool(used.tool).faults),
            _ => None,
        }
    }

    pub fn spends_tokens(&self) -> bool {
        let is_none = |tokens: &Tokens| matches!(tokens, Tokens::Drawn(count) if count.is_zero());
        !is_none(&self.tokens_in) || !is_none(&self.tokens_out) || self.model.as_ref().is_some_and(|used| used.context)
    }
}

#[derive(Debug)]
pub struct ModelUse {
    pub model: ModelId,
    /// It also reads the task's context, and then adds its own input and output to that.
    pub context: bool,
    /// The share of its own input that the provider has cached.
    pub cached: f64,
    pub policy: Option<ModelPolicy>,
}

/// What a model step does about a call that fails.
#[derive(Clone, Copy, Debug)]
pub struct ModelPolicy {
    pub timeout: Option<Nanos>,
    pub retries: u32,
    pub backoff: Nanos,
    /// The op after the step's own is the same step on another model.
    pub has_fallback: bool,
}

#[derive(Clone, Debug)]
pub enum Tokens {
    Drawn(Dist),
    /// The count in the request's row of the load's trace.
    Traced,
}

#[derive(Debug)]
pub struct ToolUse {
    pub tool: ToolId,
    pub price: Picos,
    /// The tokens that it adds to the task's context.
    pub returns: Tokens,
}

#[derive(Debug)]
pub struct Delegate {
    pub targets: Vec<Target>,
    pub fanout: Dist,
    /// Successes needed; `None` for all.
    pub quorum: Option<u32>,
    /// Go on without the quorum, once every call has ended.
    pub tolerant: bool,
    pub call: CallId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Agent(AgentId),
    /// The following layer; nobody, in the last.
    Next,
}

#[derive(Debug)]
pub struct Emit {
    pub chunks: Dist,
    pub every: Dist,
    pub bytes: Dist,
}

/// Literal content that a mock sends.
#[derive(Debug)]
pub enum Reply {
    /// An artifact of one part.
    Artifact(Part),
    /// The text of the status that ends this turn.
    Status(String),
    /// Ends the task with a lone Message in place of a Task.
    Message(String),
}

/// What an interrupted task asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    Input,
    Auth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Failed,
    Rejected,
    Hang,
    Break(Break),
}

/// How an exchange is broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Break {
    /// HTTP 500.
    Error,
    /// Cut off.
    Drop,
    /// Bytes that are not A2A.
    Garbage,
}
