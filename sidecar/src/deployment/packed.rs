//! Replies that are left as the server sent them.
//!
//! The `redis` crate makes a value of every string in a reply, which for a page of events costs as
//! much as delivering them. So on a *packed* connection each array is shown to the crate as a single
//! string, and its reader takes the parts from that in place.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{Decoder, FramedRead};
use tokio_util::io::StreamReader;

/// Most replies then come in one read.
const BUFFER_BYTES: usize = 32 << 10;

/// The rest of a reply in RESP2. Each method gives `None` if it ends early or has something else.
pub struct Parts<'a>(pub &'a [u8]);

impl<'a> Parts<'a> {
    /// The length of the next array. A null one is empty.
    #[inline]
    pub fn array(&mut self) -> Option<usize> {
        Some(length(self.line()?.strip_prefix(b"*")?))
    }

    #[inline]
    pub fn string(&mut self) -> Option<&'a [u8]> {
        let length = length(self.line()?.strip_prefix(b"$")?);
        self.take(length)
    }

    #[inline]
    fn line(&mut self) -> Option<&'a [u8]> {
        self.take(self.0.iter().position(|byte| *byte == b'\r')?)
    }

    /// Also passes the line end after them.
    #[inline]
    fn take(&mut self, bytes: usize) -> Option<&'a [u8]> {
        Some(&self.0.split_off(..bytes.checked_add(2)?)?[..bytes])
    }

    /// Passes one whole reply of any kind.
    fn skip(&mut self) -> Option<()> {
        let mut left = 1usize;
        while left > 0 {
            left -= 1;
            match self.line()? {
                [b'*', digits @ ..] => left = left.saturating_add(length(digits)),
                [b'$', digits @ ..] if digits != b"-1" => _ = self.take(length(digits))?,
                _ => {}
            }
        }
        Some(())
    }
}

/// Zero for the -1 that stands for null.
#[inline]
fn length(digits: &[u8]) -> usize {
    let digits = digits.iter().take_while(|digit| digit.is_ascii_digit());
    digits.fold(0, |number, digit| number.saturating_mul(10).saturating_add((digit - b'0').into()))
}

struct Packer;

impl Decoder for Packer {
    type Item = Box<dyn Buf + Send>;
    type Error = io::Error;

    fn decode(&mut self, received: &mut BytesMut) -> io::Result<Option<Self::Item>> {
        let mut rest = Parts(received);
        let Some(len) = rest.skip().map(|()| received.len() - rest.0.len()) else {
            return Ok(None);
        };
        let reply = received.split_to(len);
        Ok(Some(match reply[0] {
            b'*' => Box::new(Bytes::from(format!("${len}\r\n")).chain(reply).chain(&b"\r\n"[..])),
            _ => Box::new(reply),
        }))
    }
}

/// The same socket, on which every array arrives as one string.
pub(super) fn pack<S: AsyncRead + AsyncWrite + Send>(
    socket: S,
) -> impl AsyncRead + AsyncWrite + Send + Unpin {
    let (reading, writing) = tokio::io::split(socket);
    let replies = FramedRead::with_capacity(reading, Packer, BUFFER_BYTES);
    tokio::io::join(StreamReader::new(replies), writing)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_arrays_are_packed_wherever_the_bytes_are_cut() {
        let array = "*3\r\n$4\r\n*\r\n$\r\n*2\r\n:1\r\n$-1\r\n*-1\r\n";
        let others = "+OK\r\n-MOVED 1 a:1\r\n$2\r\n*1\r\n";
        let sent = [others, array, others].concat();
        let expected = format!("{others}${}\r\n{array}\r\n{others}", array.len());
        for cut in 0..sent.len() {
            let (mut received, mut shown) = (BytesMut::new(), Vec::new());
            for piece in [&sent[..cut], &sent[cut..]] {
                received.extend(piece.as_bytes());
                while let Some(mut reply) = Packer.decode(&mut received).unwrap() {
                    shown.extend(reply.copy_to_bytes(reply.remaining()));
                }
            }
            assert_eq!(String::from_utf8(shown).unwrap(), expected, "cut at {cut}");
        }
    }
}
