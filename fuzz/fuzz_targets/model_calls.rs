#![no_main]

use hopmeter::{
    Source,
    base::{random::Key, usage::Usage},
    llm::{Answer, AnswerStream, Content, Embeddings, Format, Glance, Meter, decide, mcp},
};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    thread_local!(static PLAN: hopmeter::Plan = Source::parse("", "[models.default]").unwrap().compile().unwrap());
    for format in Format::ALL {
        let _ = Embeddings::read(format, body);
        let Ok(prompt) = format.read(body) else { continue };
        let Ok(content) = PLAN.with(|plan| decide(&plan.models[0], None, &prompt, Some("hm000000r1"))) else {
            continue;
        };
        let usage = Usage { input: prompt.tokens(), output: 3, ..Usage::default() };
        let answer = Answer {
            format,
            model: prompt.model.into_owned(),
            id: "1".to_owned(),
            created: 0,
            content: content.unwrap_or(Content::Words(Key(1))),
            usage,
            rounds: prompt.rounds,
            is_capped: false,
            wants_usage: true,
        };
        let (mut whole, mut streamed, mut events) = (Meter::default(), Meter::default(), Vec::new());
        whole.read_whole(&answer.whole());
        let mut stream = AnswerStream::open(answer, &mut events);
        for _ in 0..stream.progress().1 {
            stream.write_piece(&mut events);
        }
        stream.close(&mut events);
        streamed.pass(events.into());
        assert_eq!([whole, streamed].map(|meter| meter.into_reading().usage), [Some(usage); 2]);
    }
    if let Some(asking) = Glance::at(body).asking_for_usage(body) {
        assert!(Glance::at(&asking).asking_for_usage(&asking).is_none());
    }
    if let Ok(message) = mcp::Message::read(body) {
        message.answer([].iter());
    }
    if let Some(mut response) = mcp::response_in(body) {
        mcp::add_mocks(&mut response, [Default::default()].iter());
    }
});
