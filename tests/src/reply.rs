//! Replies exactly as they came over the wire.
//!
//! The `redis` crate's values will not do for comparing one server with another: they merge the
//! kinds of nil and parse doubles, and so hide the differences that other clients would see.

use std::io::{self, BufRead};
use std::{fmt, ops, str};

use crate::Arg;

/// A RESP2 or RESP3 reply. It compares with text, integers and arrays of them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reply {
    /// RESP2's nil string, and RESP3's only nil.
    Nil,
    NilArray,
    Int(i64),
    Bool(bool),
    Double(String),
    Status(String),
    Error(String),
    Bulk(Vec<u8>),
    Array(Vec<Reply>),
    Set(Vec<Reply>),
    /// Keys and values in turn.
    Map(Vec<Reply>),
    Push(Vec<Reply>),
}

impl Reply {
    pub(crate) fn read(wire: &mut impl BufRead) -> io::Result<Self> {
        let mut line = Vec::new();
        wire.read_until(b'\n', &mut line)?;
        let [kind, rest @ .., b'\r', b'\n'] = line.as_slice() else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        let text = String::from_utf8_lossy(rest);
        let length = || text.parse::<usize>().map_err(io::Error::other);
        let mut items = |n| (0..n).map(|_| Self::read(wire)).collect::<io::Result<_>>();
        Ok(match (kind, rest) {
            (b'_', _) | (b'$', b"-1") => Self::Nil,
            (b'*', b"-1") => Self::NilArray,
            (b':', _) => Self::Int(text.parse().map_err(io::Error::other)?),
            (b'#', _) => Self::Bool(rest == b"t"),
            (b',', _) => Self::Double(text.into()),
            (b'+', _) => Self::Status(text.into()),
            (b'-', _) => Self::Error(text.into()),
            (b'*', _) => Self::Array(items(length()?)?),
            (b'~', _) => Self::Set(items(length()?)?),
            (b'%', _) => Self::Map(items(length()? * 2)?),
            (b'>', _) => Self::Push(items(length()?)?),
            (b'$' | b'=', _) => {
                let mut bytes = vec![0; length()? + 2];
                wire.read_exact(&mut bytes)?;
                bytes.truncate(length()?);
                if *kind == b'=' {
                    bytes.drain(.."txt:".len());
                }
                Self::Bulk(bytes)
            }
            _ => {
                return Err(io::Error::other(format!("not RESP: {}", line.escape_ascii())));
            }
        })
    }

    pub fn is_nil(&self) -> bool {
        matches!(self, Self::Nil | Self::NilArray)
    }

    /// The message, if this is an error.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Error(message) => Some(message),
            _ => None,
        }
    }

    /// An integer, or a string that holds one.
    #[track_caller]
    pub fn int(&self) -> i64 {
        match self {
            Self::Int(number) => *number,
            _ => self.text().parse().expect("an integer"),
        }
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self.string() {
            Some(bytes) => bytes,
            None => panic!("expected a string, got {self:?}"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes()).expect("UTF-8")
    }

    /// The elements of any kind of aggregate.
    #[track_caller]
    pub fn items(&self) -> &[Reply] {
        match self.aggregate() {
            Some(items) => items,
            None => panic!("expected an array, got {self:?}"),
        }
    }

    /// The elements as text, sorted.
    #[track_caller]
    pub fn sorted(&self) -> Vec<String> {
        let mut texts: Vec<_> = self.items().iter().map(|item| item.text().to_owned()).collect();
        texts.sort();
        texts
    }

    /// The value that follows `name` in a map, or in an array that stands for one.
    #[track_caller]
    pub fn get(&self, name: &str) -> Option<&Reply> {
        let pair = self.items().chunks_exact(2).find(|pair| pair[0] == name)?;
        Some(&pair[1])
    }

    fn string(&self) -> Option<&[u8]> {
        match self {
            Self::Bulk(bytes) => Some(bytes),
            Self::Status(text) | Self::Double(text) => Some(text.as_bytes()),
            _ => None,
        }
    }

    fn aggregate(&self) -> Option<&[Reply]> {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Map(items) | Self::Push(items) => {
                Some(items)
            }
            _ => None,
        }
    }
}

impl Arg for Reply {
    fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::Int(number) => number.to_bytes(),
            _ => self.bytes().to_vec(),
        }
    }
}

impl ops::Index<usize> for Reply {
    type Output = Reply;

    #[track_caller]
    fn index(&self, position: usize) -> &Reply {
        match self.items().get(position) {
            Some(item) => item,
            None => panic!("no element {position} in {self:?}"),
        }
    }
}

impl ops::Index<&str> for Reply {
    type Output = Reply;

    #[track_caller]
    fn index(&self, name: &str) -> &Reply {
        match self.get(name) {
            Some(value) => value,
            None => panic!("no `{name}` in {self:?}"),
        }
    }
}

impl PartialEq<i64> for Reply {
    fn eq(&self, number: &i64) -> bool {
        *self == Self::Int(*number)
    }
}

impl PartialEq<&str> for Reply {
    fn eq(&self, text: &&str) -> bool {
        self.string() == Some(text.as_bytes())
    }
}

impl PartialEq<String> for Reply {
    fn eq(&self, text: &String) -> bool {
        *self == text.as_str()
    }
}

impl<T, const N: usize> PartialEq<[T; N]> for Reply
where
    Reply: PartialEq<T>,
{
    fn eq(&self, expected: &[T; N]) -> bool {
        self.aggregate().is_some_and(|items| items == expected)
    }
}

/// A short form that keeps every distinction: `[1, "a", nil, OK, -ERR why]`.
impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => write!(f, "nil"),
            Self::NilArray => write!(f, "*nil"),
            Self::Int(number) => write!(f, "{number}"),
            Self::Bool(truth) => write!(f, "{truth}"),
            Self::Double(text) => write!(f, "double({text})"),
            Self::Status(text) => write!(f, "{text}"),
            Self::Error(message) => write!(f, "-{message}"),
            Self::Bulk(bytes) if bytes.len() > 500 => write!(f, "<{} bytes>", bytes.len()),
            Self::Bulk(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
            Self::Array(items) => write!(f, "{items:?}"),
            Self::Set(items) => write!(f, "set{items:?}"),
            Self::Map(items) => write!(f, "map{items:?}"),
            Self::Push(items) => write!(f, "push{items:?}"),
        }
    }
}
