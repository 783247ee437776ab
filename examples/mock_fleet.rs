use std::{
    io::{Read, Write},
    net::TcpStream,
};

use hopmeter::{Fleet, Options, Source};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mocks = r#"agents.search.steps = [{ work = "5ms" }, { reply = "forty-two" }]"#;
    let fleet = Fleet::serve(Source::parse("mocks", mocks)?.compile()?, &Options::default())?;

    // Your own A2A client goes here, pointed at `fleet.agent_url("search")`.
    let body = r#"{"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "How many?"}]}}"#;
    let head = "POST /agents/search/message:send HTTP/1.0\r\nA2A-Version: 1.0";
    let (mut socket, mut reply) = (TcpStream::connect(fleet.address())?, String::new());
    write!(socket, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    socket.read_to_string(&mut reply)?;

    assert!(reply.contains("forty-two"));
    assert_eq!(fleet.stop().agents["search"].row.outcomes.completed, 1);
    Ok(())
}
