//! What must hold for any bytes that reach the proxy's parsers. Each function panics if it does not.

mod forge;
mod intercept;
mod request;

use palisade_policies::hosts::{Entry, Host, List, RuleSet};
use palisade_proxy::wire::{self, Stop};
use tokio_rustls::rustls::server::Acceptor;

pub(crate) use forge::{git, graphql};
pub(crate) use intercept::intercept;
#[cfg(test)]
pub(crate) use request::forwarded;
pub(crate) use request::request;

/// Hosts and lists print as text that reads back the same, a listed host matches, and errors are safe to print.
pub(crate) fn hosts(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Ok(host) = text.parse::<Host>() {
        assert_canonical(&host);
        let listed = Entry::for_destination(&host, 22).to_string().parse().expect("a suggested entry is an entry");
        assert!(RuleSet::new([listed]).expect("it is no preset").find(&host, &[Some(22)]).is_some());
    }
    match List::parse(&text) {
        Ok(list) => assert_eq!(List::parse(&list.to_string()), Ok(list)),
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
}

/// The verdict on a ClientHello does not depend on how it arrives, and rustls finds the same name.
pub(crate) fn hello(input: &[u8]) {
    let verdict = wire::hello::server_name(input);
    for length in [0, 1, 5, 6, input.len() / 2, input.len().saturating_sub(1)] {
        let early = wire::hello::server_name(&input[..length.min(input.len())]);
        assert!(early == Err(Stop::Incomplete) || early == verdict);
    }
    let Ok(ours) = verdict else { return };
    ours.iter().for_each(assert_canonical);
    let (mut server, mut unread) = (Acceptor::default(), input);
    while !unread.is_empty() && server.read_tls(&mut unread).is_ok() {
        match server.accept() {
            Ok(None) => {}
            Err(_) => return,
            Ok(Some(accepted)) => {
                // rustls treats an address, or a name that it finds odd, as no name.
                if let Some(theirs) = accepted.client_hello().server_name() {
                    assert_eq!(theirs.parse().ok(), ours);
                }
                return;
            }
        }
    }
}

/// A SOCKS5 message ends where the parser says, and names a canonical host.
pub(crate) fn socks(input: &[u8]) {
    fn parse_exactly<T: PartialEq>(input: &[u8], parse: impl Fn(&[u8]) -> Result<(T, usize), Stop>) -> Option<T> {
        let (message, length) = parse(input).ok()?;
        assert!(parse(&input[..length]).is_ok_and(|(again, _)| again == message));
        assert!((0..length).all(|shorter| matches!(parse(&input[..shorter]), Err(Stop::Incomplete))));
        Some(message)
    }
    parse_exactly(input, wire::socks::greeting);
    if let Some(destination) = parse_exactly(input, wire::socks::request) {
        assert_canonical(&destination.host);
        assert_ne!(destination.port, 0);
    }
}

fn assert_canonical(host: &Host) {
    let text = host.to_string();
    assert_eq!(text.parse().as_ref(), Ok(host));
    assert!(
        text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.' | b':' | b'[' | b']'))
    );
}
