//! Answers every name with a made-up address, and remembers which. It asks nobody, so a name cannot carry data out.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use hickory_resolver::proto::op::{Message, MessageType, OpCode, ResponseCode};
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use palisade_policies::hosts::Host;
use palisade_system::loopback::{MADE_UP, is_made_up};

/// The first half of the range. An address is never given to a second name.
const MOST_NAMES: usize = 65_000;
const TIME_TO_LIVE: u32 = 60;
const FIRST: u32 = MADE_UP.to_bits() + 1;

pub struct Resolver {
    own_name: String,
    /// In the order of their addresses.
    names: Vec<Host>,
    addresses: HashMap<Host, Ipv4Addr>,
}

impl Resolver {
    pub fn new(own_name: String) -> Self {
        Self { own_name, names: Vec::new(), addresses: HashMap::new() }
    }

    /// What a client meant by `address`. `None` for a made-up one that no name has.
    pub fn host_at(&self, address: Ipv4Addr) -> Option<Host> {
        if !is_made_up(address.into()) {
            return Some(IpAddr::V4(address).into());
        }
        self.names.get(address.to_bits().checked_sub(FIRST)? as usize).cloned()
    }

    /// `None` if `packet` is no question.
    pub fn answer(&mut self, packet: &[u8]) -> Option<Vec<u8>> {
        let asked = Message::from_vec(packet).ok().filter(|it| it.metadata.message_type == MessageType::Query)?;
        let ([question], OpCode::Query) = (&asked.queries[..], asked.metadata.op_code) else { return None };
        let mut reply = Message::response(asked.metadata.id, OpCode::Query);
        (reply.metadata.recursion_desired, reply.metadata.recursion_available) =
            (asked.metadata.recursion_desired, true);
        match self.address_of(&question.name.to_ascii()) {
            Ok(address) if question.query_type == RecordType::A => {
                reply.add_answer(Record::from_rdata(question.name.clone(), TIME_TO_LIVE, RData::A(address.into())));
            }
            Ok(_) => {}
            Err(code) => reply.metadata.response_code = code,
        }
        reply.add_query(question.clone()).to_vec().ok()
    }

    fn address_of(&mut self, name: &str) -> Result<Ipv4Addr, ResponseCode> {
        let Ok(Host::Name(name)) = name.trim_end_matches('.').parse() else { return Err(ResponseCode::NXDomain) };
        match name.as_str().rsplit('.').next() {
            Some("localhost") => return Ok(Ipv4Addr::LOCALHOST),
            _ if name.as_str().eq_ignore_ascii_case(&self.own_name) => return Ok(Ipv4Addr::LOCALHOST),
            // Tests rely on the first, and the second is for looking addresses up.
            Some("invalid" | "arpa") => return Err(ResponseCode::NXDomain),
            _ => {}
        }
        let host = Host::Name(name);
        if let Some(address) = self.addresses.get(&host) {
            return Ok(*address);
        } else if self.names.len() == MOST_NAMES {
            return Err(ResponseCode::ServFail);
        }
        let address = Ipv4Addr::from_bits(FIRST + self.names.len() as u32);
        self.names.push(host.clone());
        self.addresses.insert(host, address);
        Ok(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_keeps_an_address_of_its_own_up_to_the_limit() {
        let mut resolver = Resolver::new("box".into());
        let first = resolver.address_of("DB.example.test.").unwrap();
        (1..MOST_NAMES).for_each(|number| assert_ne!(resolver.address_of(&format!("n{number}.test")).unwrap(), first));
        assert_eq!(resolver.address_of("late.test"), Err(ResponseCode::ServFail));
        assert_eq!(resolver.address_of("db.example.test"), Ok(first));
        assert_eq!(resolver.host_at(first).unwrap().to_string(), "db.example.test");
        assert_eq!(resolver.host_at(MADE_UP), None);
        assert_eq!(resolver.host_at(Ipv4Addr::new(192, 0, 2, 1)).unwrap().to_string(), "192.0.2.1");
    }

    #[test]
    fn local_names_lead_to_the_sandbox_and_impossible_ones_nowhere() {
        let mut resolver = Resolver::new("box".into());
        assert!(["app.localhost.", "Box"].iter().all(|name| resolver.address_of(name) == Ok(Ipv4Addr::LOCALHOST)));
        for name in ["a.invalid", "1.0.18.198.in-addr.arpa", "a\\013\\010b.test", "127.0.0.1", "."] {
            assert_eq!(resolver.address_of(name), Err(ResponseCode::NXDomain), "{name}");
        }
        assert_eq!(resolver.answer(b"no question at all"), None);
    }
}
