//! Secrets and certificates, which a config names but does not hold.

use std::fmt;
use std::path::PathBuf;

use toml::Spanned;

use super::{ConfigError, Result, Text};

#[derive(Clone, Debug)]
pub struct External {
    place: Place,
    line: usize,
}

#[derive(Clone, Debug)]
enum Place {
    Variable(String),
    File(PathBuf),
}

pub(super) type Setting = Option<Spanned<String>>;

impl External {
    pub(super) fn file(text: Text, path: &Setting) -> Option<Self> {
        path.as_ref().map(|path| Self {
            place: Place::File(path.get_ref().into()),
            line: text.line(path.span().start),
        })
    }

    /// From a pair of settings such as `secret_env` and `secret_file`.
    pub(super) fn either(text: Text, variable: &Setting, file: &Setting) -> Result<Option<Self>> {
        let Some(variable) = variable else {
            return Ok(Self::file(text, file));
        };
        if let Some(file) = file {
            let cause = "a secret comes from the environment or from a file, not from both";
            return Err(text.error(file, cause));
        }
        // What does not look like a name may be the secret itself, and is not echoed.
        let name = variable.get_ref().trim();
        let is_name = name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        if name.is_empty() || !is_name || name.starts_with("whsec_") {
            let cause = "expected the name of an environment variable, such as \"HOOK_SECRET\"";
            return Err(text.error(variable, cause));
        }
        Ok(Some(Self {
            place: Place::Variable(name.to_owned()),
            line: text.line(variable.span().start),
        }))
    }

    /// The content, without the byte-order mark and line ending that editors add.
    pub fn read(&self) -> Result<String> {
        let content = match &self.place {
            Place::Variable(name) => std::env::var(name).map_err(|_| self.error("is not set"))?,
            Place::File(path) => std::fs::read_to_string(path)
                .map_err(|error| self.error(format!("cannot be read: {error}")))?,
        };
        match content.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
            "" => Err(self.error("is empty")),
            content => Ok(content.to_owned()),
        }
    }

    /// `fault` completes a sentence that starts with this one's name.
    pub(crate) fn error(&self, fault: impl fmt::Display) -> ConfigError {
        ConfigError { line: Some(self.line), cause: format!("{self} {fault}") }
    }
}

impl fmt::Display for External {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Variable(name) => write!(f, "the environment variable {name}"),
            Place::File(path) => write!(f, "the file {}", path.display()),
        }
    }
}
