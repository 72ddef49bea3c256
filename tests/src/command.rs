//! Commands, written as a line of text or argument by argument.

use std::fmt;

/// A command. Text converts into one, split and unquoted as a shell would: `"SET k 'a b' PX 20"`.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Cmd(pub Vec<Vec<u8>>);

/// A command of exactly these arguments, which may be text, bytes or numbers.
#[macro_export]
macro_rules! cmd {
    ($($arg:expr),+ $(,)?) => {
        $crate::Cmd::default()$(.arg(&$arg))+
    };
}

impl Cmd {
    pub fn arg(mut self, arg: impl Arg) -> Self {
        self.0.push(arg.to_bytes());
        self
    }

    pub fn args(self, args: impl IntoIterator<Item: Arg>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// Appends the command as it goes over the wire.
    pub fn encode(&self, wire: &mut Vec<u8>) {
        let mut command = redis::Cmd::new();
        for arg in &self.0 {
            command.arg(arg.as_slice());
        }
        command.write_packed_command(wire);
    }
}

impl From<&str> for Cmd {
    fn from(line: &str) -> Self {
        let words = shlex::split(line).unwrap_or_else(|| panic!("an open quote in `{line}`"));
        Self(words.into_iter().map(String::into_bytes).collect())
    }
}

impl From<String> for Cmd {
    fn from(line: String) -> Self {
        line.as_str().into()
    }
}

impl From<&String> for Cmd {
    fn from(line: &String) -> Self {
        line.as_str().into()
    }
}

impl From<&Cmd> for Cmd {
    fn from(command: &Cmd) -> Self {
        command.clone()
    }
}

impl fmt::Debug for Cmd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = self.0.iter().take(40).map(|arg| match arg.len() {
            0 => "''".to_owned(),
            1..=100 => arg.escape_ascii().to_string(),
            long => format!("<{long} bytes>"),
        });
        write!(f, "`{}`", words.collect::<Vec<_>>().join(" "))
    }
}

/// Something that can be one argument.
pub trait Arg {
    fn to_bytes(&self) -> Vec<u8>;
}

impl<T: Arg + ?Sized> Arg for &T {
    fn to_bytes(&self) -> Vec<u8> {
        (**self).to_bytes()
    }
}

impl Arg for [u8] {
    fn to_bytes(&self) -> Vec<u8> {
        self.to_vec()
    }
}

impl<const N: usize> Arg for [u8; N] {
    fn to_bytes(&self) -> Vec<u8> {
        self.to_vec()
    }
}

impl Arg for Vec<u8> {
    fn to_bytes(&self) -> Vec<u8> {
        self.clone()
    }
}

macro_rules! args_as_text {
    ($($type:ty),+) => {$(
        impl Arg for $type {
            fn to_bytes(&self) -> Vec<u8> {
                self.to_string().into_bytes()
            }
        }
    )+};
}

args_as_text!(str, String, i32, i64, u16, u32, u64, usize, f64);
