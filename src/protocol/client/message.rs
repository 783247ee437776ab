//! The message that starts a task or answers its question.

use super::ObservedTask;
use crate::{
    a2a::{self, Message, Part, PushConfig, Request, Role, SendConfiguration, SendRequest},
    engine::{Envelope, RequestMetadata},
    protocol::{Propagator, Tag, metadata, wire_part},
    scenario::{Content, Plan, Via},
};

/// Writes one attempt's messages.
pub struct Outbound<'a> {
    pub plan: &'a Plan,
    pub propagator: &'a Propagator,
    pub envelope: &'a Envelope,
    /// The agent is no mock of this run.
    pub is_real: bool,
    /// If the text is to carry its request's tag.
    pub tag: Option<&'a Tag>,
}

impl Outbound<'_> {
    /// `context_id` is empty unless the task goes on from an earlier one.
    pub fn first(&self, context_id: String, sent: Option<&RequestMetadata>, webhook: Option<PushConfig>) -> Request {
        let Envelope { lineage, call, .. } = *self.envelope;
        let parts = match &self.plan.call(call).content {
            Content::Parts(parts) => parts.iter().map(wire_part).collect(),
            _ => {
                // A real agent's model would otherwise still have the last run's filler in its cache.
                let salt = if self.is_real { self.propagator.salt() } else { 0 };
                let text = self.plan.message_text(call, lineage.request, lineage.key, salt);
                // An agent may parse a text that is JSON.
                match self.tag.filter(|_| !text.trim_start().starts_with(['{', '['])) {
                    Some(tag) => vec![Part::text(Tag::add_to(&text, &tag.of(lineage.request)))],
                    None => vec![Part::text(text)],
                }
            }
        };
        let key = sent.and_then(|sent| sent.message).unwrap_or(lineage.key);
        let mut message = Message { context_id, ..self.message([key.0, 0], parts) };
        self.propagator.write_lineage(&mut message.metadata, &lineage);
        if let Some(sent) = sent.filter(|_| !self.is_real) {
            metadata::write_request(&mut message.metadata, sent);
        }
        self.request(message, webhook)
    }

    /// Answers the task's question with this number, and starts its next turn.
    pub fn answer(&self, task: &mut ObservedTask, number: u16) -> Request {
        task.start_turn();
        let text = self.plan.call(self.envelope.call).answer_text(task.last_words(), number.into());
        let message = self.message([self.envelope.lineage.key.0, u64::from(number) + 1], vec![Part::text(text)]);
        self.request(Message { task_id: task.task_id.clone(), context_id: task.context_id.clone(), ..message }, None)
    }

    fn message(&self, id: [u64; 2], parts: Vec<Part>) -> Message {
        let metadata = self.plan.call(self.envelope.call).metadata.as_ref().and_then(a2a::struct_from_json);
        Message { message_id: self.propagator.id(&id), role: Role::User.into(), parts, metadata, ..Message::default() }
    }

    fn request(&self, message: Message, webhook: Option<PushConfig>) -> Request {
        let call = self.plan.call(self.envelope.call);
        let at_once = || SendConfiguration {
            return_immediately: true,
            task_push_notification_config: webhook,
            ..Default::default()
        };
        let configuration = matches!(call.via, Via::Poll | Via::Push).then(at_once).map(Box::new);
        let metadata = call.request_metadata.as_ref().and_then(a2a::struct_from_json);
        let send = SendRequest { message, configuration, metadata, ..SendRequest::default() };
        if call.via == Via::Stream { Request::Stream(send) } else { Request::Send(send) }
    }
}
