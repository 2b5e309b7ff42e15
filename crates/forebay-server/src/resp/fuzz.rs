//! Properties of the request parser. The test below tries them briefly, and `fuzz/run` at length.

use super::parser::{Fault, Limits, Parser};

/// A name; a check, which panics if a property fails and says whether its input was well formed; and samples.
pub type Target = (&'static str, fn(&[u8]) -> bool, &'static [&'static [u8]]);

/// Every target of this crate.
pub const TARGETS: &[Target] = &[(
    "requests",
    requests,
    &[
        b"*2\r\n$3\r\nGET\r\n$6\r\nfilm:1\r\n*0\r\n*1\r\n$0\r\n\r\n",
        b"PING\r\n\nHSET film:1 'it\\'s' \"a\\x00\\n\\\"\"\t x\n",
        b"GET / HTTP/1\r\nhost 1\r\n*1\r\n$10\r\n*1\r\n$1\r\n\r\n\r\n",
    ],
)];

pub(super) type Request = Vec<Vec<u8>>;

/// Input means the same however it is split, keeps within the limits, and means the same written the other way.
fn requests(input: &[u8]) -> bool {
    let read = |limits: Limits| {
        let whole = feed(input, input.len().max(1), limits);
        for step in [1, 2 + input.len() % 13] {
            assert_eq!(feed(input, step, limits), whole);
        }
        for request in &whole.0 {
            assert!(request.len() <= limits.words && request.concat().len() < limits.bytes);
        }
        whole
    };
    let ((few, _), (all, fault)) = (read(Limits { words: 4, bytes: 32 }), read(Limits::AUTHENTICATED));
    assert!(all.starts_with(&few));
    for inline in [false, true] {
        let again: Vec<u8> = all.iter().flat_map(|request| encode(request, inline)).collect();
        assert_eq!(feed(&again, 64, Limits::AUTHENTICATED), (all.clone(), None));
    }
    fault.is_none()
}

/// Feeds `input` in pieces of `step` bytes, and returns its requests and any fault that ended them.
pub(super) fn feed(input: &[u8], step: usize, limits: Limits) -> (Vec<Request>, Option<Fault>) {
    let (mut parser, mut buffer, mut requests) = (Parser::default(), Vec::new(), Vec::new());
    for piece in input.chunks(step) {
        buffer.extend_from_slice(piece);
        loop {
            match parser.parse(&mut buffer, limits) {
                Ok(Some((size, words))) => {
                    requests.push(words.iter().map(<[u8]>::to_vec).collect());
                    buffer.drain(..size);
                }
                Ok(None) => break,
                Err(fault) => return (requests, Some(fault)),
            }
        }
        assert!(buffer.len() < parser.settled(), "the parser would read old input again");
    }
    (requests, None)
}

pub(super) fn encode(request: &Request, inline: bool) -> Vec<u8> {
    let mut out = if inline { Vec::new() } else { format!("*{}\r\n", request.len()).into_bytes() };
    for word in request {
        if inline {
            let escaped: String = word.iter().map(|byte| format!("\\x{byte:02x}")).collect();
            out.extend(format!("\"{escaped}\" ").bytes());
        } else {
            out.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        }
    }
    out.extend(if inline { b"\r\n".as_slice() } else { b"" });
    out
}

#[test]
fn damaged_input_keeps_every_property() {
    TARGETS.iter().for_each(|(name, check, samples)| forebay_testkit::check_mutations(name, *check, samples));
}
