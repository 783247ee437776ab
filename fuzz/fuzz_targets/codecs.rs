#![no_main]

use hopmeter::a2a::{self, Dialect, EventReader, Operation, Responder, SERVICE_PATH};

/// `line` is a method and a path.
fn as_request(line: &str, body: &[u8]) -> Option<()> {
    let (method, path) = line.split_once(' ')?;
    let version = if path == "/" && !body.contains(&b'/') || path.len() > 1 { "1.0" } else { "0.3" };
    let request = hyper::Request::builder().method(method).uri(path).header(a2a::VERSION_HEADER, version);
    let (head, ()) = request.body(()).ok()?.into_parts();
    let body = if path.starts_with(SERVICE_PATH) { &framed(body) } else { body };
    match a2a::decode_request(&head, head.uri.path(), body) {
        (_, Ok(request)) => Dialect::ALL.into_iter().for_each(|dialect| drop(a2a::encode_request(dialect, &request))),
        (responder, Err(error)) => drop(responder.error(&error)),
    }
    Some(())
}

fn as_reply(operation: Operation, body: &[u8]) {
    let (head, ()) = hyper::Response::new(()).into_parts();
    for from in Dialect::ALL {
        let body = if from == Dialect::Grpc { &framed(body) } else { body };
        let Ok(reply) = a2a::decode_reply(from, operation, &head, body, None) else { continue };
        for to in Dialect::ALL {
            Responder::new(to).reply(&reply);
        }
        if let Some(event) = reply.into_event() {
            let mut written = Vec::new();
            Responder::new(from).write_event(&mut written, &event, false);
            assert_eq!(EventReader::new(from).next(&mut &written[..]).unwrap().unwrap().ids(), event.ids());
        }
    }
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

// The first line is a request's, and its length picks the operation that the rest is a reply to.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(end) = bytes.iter().position(|&byte| byte == b'\n') else { return };
    let body = &bytes[end + 1..];
    as_request(&String::from_utf8_lossy(&bytes[..end]), body);
    as_reply(Operation::ALL[end % Operation::ALL.len()].0, body);
    if let Ok(card) = serde_json::from_slice(body) {
        a2a::read_card(&card).ok();
    }
});
