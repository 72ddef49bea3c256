//! What the variables stand for, given one event.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ebbtide_core::event::Encoding;
use ebbtide_core::glob::Glob;
use serde_json::value::RawValue;

use super::{RenderError, Step, Variable};
use crate::event::Event;

pub struct Scope<'a> {
    rule: &'a str,
    glob: &'a Glob,
    event: &'a Event,
    captures: OnceCell<Vec<&'a [u8]>>,
}

impl<'a> Scope<'a> {
    pub fn new(rule: &'a str, glob: &'a Glob, event: &'a Event) -> Self {
        Self { rule, glob, event, captures: OnceCell::new() }
    }

    pub(super) fn get(&self, variable: &Variable) -> Result<Cow<'a, [u8]>, RenderError> {
        self.lookup(variable).ok_or_else(|| {
            let why = match (variable, self.event.omitted) {
                (Variable::Value(_), Some(why)) => format!(": the value was omitted ({why})"),
                _ => String::new(),
            };
            RenderError(format!("`{variable}` is undefined for this event{why}"))
        })
    }

    fn lookup(&self, variable: &Variable) -> Option<Cow<'a, [u8]>> {
        let event = self.event;
        Some(match variable {
            Variable::Id => event.id().as_ref().to_vec().into(),
            Variable::Rule => self.rule.as_bytes().into(),
            Variable::Reason => <&str>::from(event.reason).as_bytes().into(),
            Variable::Key => event.key.as_slice().into(),
            Variable::Type => <&str>::from(event.key_type?).as_bytes().into(),
            Variable::Member => event.member.as_deref()?.into(),
            Variable::Deadline => event.deadline?.to_string().into_bytes().into(),
            Variable::Capture(index) => {
                let capture = || self.glob.captures(&event.key).unwrap_or_default();
                (*self.captures.get_or_init(capture).get(*index)?).into()
            }
            Variable::Value(path) if path.is_empty() => event.value.as_deref()?.into(),
            Variable::Value(path) => follow(event.value.as_deref()?, event.encoding, path)?.into(),
        })
    }
}

/// Works on raw JSON, so that a number comes out with exactly the digits that went in.
fn follow(json: &[u8], encoding: Option<Encoding>, path: &[Step]) -> Option<Vec<u8>> {
    let is_base64 = encoding == Some(Encoding::JsonBase64);
    let mut json = str::from_utf8(json).ok()?;
    for step in path {
        json = match step {
            Step::Field(name) => {
                let object: HashMap<String, &RawValue> = serde_json::from_str(json).ok()?;
                let encoded = is_base64.then(|| BASE64_STANDARD.encode(name));
                object.get(encoded.as_ref().unwrap_or(name)).copied()?.get()
            }
            Step::Index(index) => {
                let array: Vec<&RawValue> = serde_json::from_str(json).ok()?;
                array.get(*index).copied()?.get()
            }
        };
    }
    match serde_json::from_str::<Option<String>>(json) {
        Ok(Some(text)) if is_base64 => BASE64_STANDARD.decode(text).ok(),
        Ok(text_or_null) => text_or_null.map(String::into_bytes),
        Err(_) => Some(json.into()),
    }
}
