//! Finds where messages end, in streams whose client waits for a whole one before it goes on.

/// How a stream gives the lengths of its messages.
#[derive(Clone, Copy)]
pub(crate) enum Framing {
    WebSocket,
    /// A byte of flags and four of length, as in gRPC and Connect.
    Envelope,
}

impl Framing {
    /// The length of what follows `head`, once that is whole.
    fn length(self, head: &[u8]) -> Option<u64> {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        match self {
            Self::Envelope => head.get(1..5).map(number),
            Self::WebSocket => match head.get(1)? & 0x7f {
                126 => head.get(2..4).map(number),
                127 => head.get(2..10).map(number),
                short => Some(short.into()),
            },
        }
    }
}

pub(super) struct Messages {
    framing: Framing,
    head: Vec<u8>,
    left: u64,
}

impl Messages {
    pub(super) fn new(framing: Framing) -> Self {
        Self { framing, head: Vec::new(), left: 0 }
    }

    /// Takes the stream's next piece, and tells whether a message ends with it.
    pub(super) fn end_with(&mut self, mut piece: &[u8]) -> bool {
        while let [first, rest @ ..] = piece {
            if self.left > 0 {
                let count = piece.len().min(usize::try_from(self.left).unwrap_or(usize::MAX));
                self.left -= count as u64;
                piece = &piece[count..];
                continue;
            }
            self.head.push(*first);
            piece = rest;
            if let Some(length) = self.framing.length(&self.head) {
                self.left = length;
                self.head.clear();
            }
        }
        self.left == 0 && self.head.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ends_are_found_in_every_form_of_length() {
        for (framing, head, length) in [
            (Framing::WebSocket, &[0x81, 3][..], 3),
            (Framing::WebSocket, &[0x89, 0], 0),
            (Framing::WebSocket, &[0x82, 126, 1, 0], 256),
            (Framing::WebSocket, &[0x82, 127, 0, 0, 0, 0, 0, 1, 0, 0], 65536),
            (Framing::Envelope, &[0, 0, 0, 1, 1], 257),
        ] {
            let (message, mut messages) = ([head, &vec![b'a'; length]].concat(), Messages::new(framing));
            assert!(messages.end_with(&message.repeat(2)));
            assert_eq!(message.chunks(1).position(|byte| messages.end_with(byte)), Some(message.len() - 1));
        }
    }
}
