//! The way of commands to the driver and of events back from it, through the network's delay where there is one.

use super::{
    Caller,
    network::{Message, network_delay},
};
use crate::{
    base::units::Nanos,
    engine::{
        ClientCommand, ClientEvent, CommandKind, Sink, State,
        arena::{AttemptIndex, MessageIndex},
        context::Context,
        timer::TimerTarget,
    },
    record::Outcome,
};

impl<H: Clone> Caller<H> {
    #[inline(always)]
    pub(super) fn send<S: Sink<ClientHandle = H>>(&mut self, cx: &mut Context<S>, command: ClientCommand<H>) {
        let envelope = &command.envelope;
        if let Some(channel) = cx.recorder.channel(&envelope.lineage) {
            channel.requests += 1;
            match command.kind {
                CommandKind::Send(..) => channel.tasks += 1,
                CommandKind::Cancel(_) => cx.recorder.count(&envelope.lineage, |attempts| attempts.cancels += 1),
                CommandKind::Answer(..) | CommandKind::Poll(_) => {}
            }
        }
        let agent = cx.plan.agent(envelope.agent);
        if agent.network.is_zero() {
            return cx.sink.send(command);
        }
        let number = match command.kind {
            // A cancel's attempt is already removed, so it has no count of messages. It has only one cancel, so a fixed
            // number keys the delay.
            CommandKind::Cancel(_) => u32::MAX,
            _ => self.network.next_number(envelope.attempt.index()),
        };
        let delay = network_delay(agent, envelope.lineage.key, number);
        self.delay(cx, Message::Command(command), None, delay);
    }

    /// Whether an event from the driver has a network delay to wait out first.
    #[inline(always)]
    pub fn must_delay<S: Sink>(&self, cx: &Context<S>, event: &ClientEvent<H>) -> bool {
        let agent = match self.call_of(event.attempt) {
            Some(call) => Some(self.calls[call].target),
            None => self.owed_cancels.get(&event.attempt).map(|envelope| envelope.agent),
        };
        // `Dropped` means that nothing was sent, so no delay applies.
        agent.is_some_and(|agent| !cx.plan.agent(agent).network.is_zero())
            && event.status.state != State::Ended(Outcome::Dropped)
    }

    #[inline(never)]
    pub fn delay_event<S: Sink>(&mut self, cx: &mut Context<S>, event: ClientEvent<H>) {
        let index = event.attempt.index();
        let (agent, key, number, ordered_after) = match self.attempts.get(event.attempt) {
            Some(attempt) => {
                let call = &self.calls[attempt.call];
                (call.target, call.key.at(attempt.number.into()), self.network.next_number(index), Some(index))
            }
            None => {
                let envelope = self.owed_cancels[&event.attempt];
                // The send was the attempt's message 0, so this first reply is its message 1.
                (envelope.agent, envelope.lineage.key, 1, None)
            }
        };
        let delay = network_delay(cx.plan.agent(agent), key, number);
        self.delay(cx, Message::Event(event), ordered_after, delay);
    }

    fn delay<S: Sink>(
        &mut self,
        cx: &mut Context<S>,
        message: Message<H>,
        ordered_after: Option<AttemptIndex>,
        delay: Nanos,
    ) {
        let index = self.network.hold(message, ordered_after);
        // A poll may take two round trips to show a change: the one that just missed it, and the next.
        self.poll_cycle = self.poll_cycle.max(4 * delay);
        cx.start_timer(TimerTarget::Message(index), cx.now.saturating_add(delay));
        cx.count_move();
    }

    /// Call this when a message's delay ends or its predecessor arrives. It sends a command, or returns an event and the
    /// next message to release.
    pub fn release_message<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        index: MessageIndex,
    ) -> Option<(ClientEvent<H>, Option<MessageIndex>)> {
        match self.network.release(index)? {
            (Message::Event(event), next) => Some((event, next)),
            (Message::Command(command), _) => {
                cx.sink.send(command);
                None
            }
        }
    }
}
