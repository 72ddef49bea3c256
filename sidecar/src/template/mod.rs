//! Templates: text with `{{ variable }}` in it.
//!
//! Keys are bytes and come from outside, so a template is only ever literals and lookups. That lets
//! start-up check every variable, and lets each destination escape substitutions in its own way.
//! General template engines render to UTF-8, which would corrupt a binary key in a Redis command.

mod parse;
mod scope;
mod url;

use std::fmt;

use percent_encoding::{AsciiSet, percent_encode};

pub use self::scope::Scope;
pub use self::url::UrlTemplate;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Literal(String),
    Variable(Variable),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Variable {
    Id,
    Rule,
    Reason,
    Key,
    Type,
    Member,
    Deadline,
    Capture(usize),
    /// The value, or what a path leads to when it is JSON.
    Value(Vec<Step>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Field(String),
    Index(usize),
}

/// Why a template cannot be filled in for an event. It never quotes the event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RenderError(pub String);

impl fmt::Display for RenderError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for RenderError {}

impl Template {
    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.0.iter().filter_map(|part| match part {
            Part::Variable(variable) => Some(variable),
            Part::Literal(_) => None,
        })
    }

    /// The whole text, if it has no variables.
    pub fn constant(&self) -> Option<&str> {
        self.variables().next().is_none().then(|| self.prefix())
    }

    /// The text before the first variable.
    pub fn prefix(&self) -> &str {
        match self.0.first() {
            Some(Part::Literal(text)) => text,
            _ => "",
        }
    }

    /// Substitutes bytes as they are, for an argument that nothing will parse.
    pub fn render(&self, scope: &Scope) -> Result<Vec<u8>, RenderError> {
        let mut out = Vec::new();
        for part in &self.0 {
            match part {
                Part::Literal(text) => out.extend_from_slice(text.as_bytes()),
                Part::Variable(variable) => out.extend_from_slice(&scope.get(variable)?),
            }
        }
        Ok(out)
    }

    /// Percent-encodes substitutions: the bytes of `escaped`, and all that are not ASCII.
    pub fn render_escaped(
        &self,
        scope: &Scope,
        escaped: &'static AsciiSet,
    ) -> Result<String, RenderError> {
        let mut out = String::new();
        for part in &self.0 {
            match part {
                Part::Literal(text) => out.push_str(text),
                Part::Variable(name) => out.extend(percent_encode(&scope.get(name)?, escaped)),
            }
        }
        Ok(out)
    }

    /// The text with `filler` in place of each variable, to check its shape before any event.
    pub fn sample(&self, filler: &str) -> String {
        let texts = self.0.iter().map(|part| match part {
            Part::Literal(text) => text,
            Part::Variable(_) => filler,
        });
        texts.collect()
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Capture(index) => write!(f, "captures[{index}]"),
            Self::Value(path) => {
                f.write_str("value")?;
                path.iter().try_for_each(|step| match step {
                    Step::Field(name) => write!(f, ".{name}"),
                    Step::Index(index) => write!(f, "[{index}]"),
                })
            }
            plain => f.write_str(&format!("{plain:?}").to_lowercase()),
        }
    }
}

#[cfg(test)]
mod tests;
