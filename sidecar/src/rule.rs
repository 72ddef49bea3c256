//! A rule: which events it takes, and what it would do about one. Nothing here has an effect.

use std::path::PathBuf;
use std::time::Duration;

use ebbtide_core::event::Reason;
use ebbtide_core::glob::Glob;
use ebbtide_core::jitter::Jitter;
use http::{HeaderName, Uri};
use percent_encoding::{AsciiSet, CONTROLS};

use crate::config::External;
use crate::event::Event;
use crate::template::{RenderError, Scope, Template, UrlTemplate, Variable};

/// Consumer groups with this prefix belong to rules.
pub const GROUP_PREFIX: &str = "ebb:";

/// What could end a header or be mistaken for an escape.
const ESCAPED_IN_HEADERS: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

#[derive(Clone, Debug)]
pub struct Rule {
    pub name: String,
    /// The glob as it was written.
    pub pattern: String,
    pub glob: Glob,
    pub on: Vec<Reason>,
    /// Whether the rule takes members' events instead of whole keys'.
    pub members: bool,
    pub action: Action,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub concurrency: usize,
    /// The most events in one call.
    pub batch: usize,
    /// The least time from one call to the next, when the rule has a `rate`.
    pub spacing: Option<Duration>,
    pub timeout: Duration,
    pub retry_for: Duration,
    pub min_backoff: Duration,
    pub max_backoff: Duration,
}

#[derive(Clone, Debug)]
pub enum Action {
    Webhook(Webhook),
    Redis(Commands),
    Exec(Vec<Template>),
    Refresh(Refresh),
    /// To a file, or else to standard output.
    Log(Option<PathBuf>),
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub url: UrlTemplate,
    pub headers: Vec<(HeaderName, Template)>,
    pub secret_headers: Vec<(HeaderName, External)>,
    pub ca: Option<External>,
}

#[derive(Clone, Debug)]
pub struct Webhook {
    pub endpoint: Endpoint,
    pub secret: Option<External>,
    /// Whether the body is an array of events.
    pub batched: bool,
}

#[derive(Clone, Debug)]
pub struct Commands {
    pub commands: Vec<Vec<Template>>,
    pub skip_if_exists: bool,
}

#[derive(Clone, Debug)]
pub struct Refresh {
    pub endpoint: Endpoint,
    pub ttl: Duration,
    pub stale: Duration,
    pub jitter: Jitter,
    /// In bytes.
    pub max_body: usize,
    pub max_rewarms: u32,
}

/// A command or a program, and its arguments.
pub type Arguments = Vec<Vec<u8>>;

/// An action with its templates filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Plan {
    Webhook(Request),
    Redis(Vec<Arguments>),
    Exec(Arguments),
    Refresh(Request),
    Log(Option<PathBuf>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub url: Uri,
    /// Without those that come from secrets.
    pub headers: Vec<(HeaderName, String)>,
}

impl Rule {
    pub fn group(&self) -> String {
        format!("{GROUP_PREFIX}{}", self.name)
    }

    pub fn takes(&self, event: &Event) -> bool {
        self.on.contains(&event.reason)
            && self.members == event.member.is_some()
            && self.glob.matches(&event.key)
    }

    /// What the rule does about an event that it takes. An error makes the event a dead letter.
    pub fn plan(&self, event: &Event) -> Result<Plan, RenderError> {
        let scope = &self.scope(event);
        Ok(match &self.action {
            Action::Webhook(webhook) => Plan::Webhook(webhook.endpoint.render(scope)?),
            Action::Redis(commands) => Plan::Redis(commands.render(scope)?),
            Action::Exec(program) => Plan::Exec(render_program(program, scope)?),
            Action::Refresh(refresh) => Plan::Refresh(refresh.endpoint.render(scope)?),
            Action::Log(file) => Plan::Log(file.clone()),
        })
    }

    pub(crate) fn scope<'a>(&'a self, event: &'a Event) -> Scope<'a> {
        Scope::new(&self.name, &self.glob, event)
    }

    /// Whether a template reads the expired value.
    pub fn needs_value(&self) -> bool {
        let templates: Vec<&Template> = match &self.action {
            Action::Webhook(Webhook { endpoint, .. })
            | Action::Refresh(Refresh { endpoint, .. }) => endpoint.templates().collect(),
            Action::Redis(redis) => redis.commands.iter().flatten().collect(),
            Action::Exec(program) => program.iter().collect(),
            Action::Log(_) => Vec::new(),
        };
        let mut variables = templates.into_iter().flat_map(Template::variables);
        variables.any(|variable| matches!(variable, Variable::Value(_)))
    }
}

impl Action {
    /// Its key in the config file.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Webhook(_) => "webhook",
            Self::Redis(_) => "redis",
            Self::Exec(_) => "exec",
            Self::Refresh(_) => "refresh",
            Self::Log(_) => "log",
        }
    }
}

impl Endpoint {
    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        let headers = self.headers.iter().map(|(_, template)| template);
        headers.chain([self.url.template()])
    }

    pub(crate) fn render(&self, scope: &Scope) -> Result<Request, RenderError> {
        let headers = self.headers.iter().map(|(name, template)| {
            let value = template.render_escaped(scope, ESCAPED_IN_HEADERS)?;
            Ok((name.clone(), value))
        });
        Ok(Request { url: self.url.render(scope)?, headers: headers.collect::<Result<_, _>>()? })
    }
}

impl Commands {
    pub(crate) fn render(&self, scope: &Scope) -> Result<Vec<Arguments>, RenderError> {
        let render = |command: &Vec<Template>| command.iter().map(|t| t.render(scope)).collect();
        self.commands.iter().map(render).collect()
    }
}

/// Whether a Redis command runs a script or a function.
pub(crate) fn runs_script(command: &str) -> bool {
    let command = command.to_ascii_uppercase();
    matches!(command.trim_end_matches("_RO"), "EVAL" | "EVALSHA" | "FCALL")
}

pub(crate) fn render_program(
    program: &[Template],
    scope: &Scope,
) -> Result<Arguments, RenderError> {
    let mut options_ended = false;
    let render = |(position, template): (usize, &Template)| {
        let argument = template.render(scope)?;
        let only_dashes_before = template.prefix().bytes().all(|byte| byte == b'-');
        let names_option =
            template.constant().is_none() && only_dashes_before && argument.starts_with(b"-");
        let fault = if argument.contains(&0) {
            "would hold a NUL byte"
        } else if names_option && !options_ended {
            "would be taken for an option; put \"--\" before it"
        } else {
            options_ended |= template.constant() == Some("--");
            return Ok(argument);
        };
        Err(RenderError(format!("argument {position} {fault}")))
    };
    program.iter().enumerate().map(render).collect()
}
