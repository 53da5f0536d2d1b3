//! Parsers for what clients send. They do no I/O.

pub mod hello;
pub mod socks;

/// Why a parser has no result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// The bytes so far could be the start of a valid message.
    Incomplete,
    /// No further bytes can make them one.
    Invalid(&'static str),
}

/// Takes fields off the front of a message, and gives `short` when it runs out.
struct Fields<'a> {
    rest: &'a [u8],
    short: Stop,
}

impl<'a> Fields<'a> {
    /// A message that may still be arriving.
    fn arriving(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, short: Stop::Incomplete }
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8], Stop> {
        self.rest.split_off(..count).ok_or(self.short)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Stop> {
        self.take(N)?.try_into().map_err(|_| self.short)
    }

    /// A big-endian number of `width` bytes.
    fn number(&mut self, width: usize) -> Result<usize, Stop> {
        Ok(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// A field that starts with its length, in `width` bytes.
    fn counted(&mut self, width: usize) -> Result<Self, Stop> {
        let length = self.number(width)?;
        Ok(Self { rest: self.take(length)?, short: self.short })
    }
}
