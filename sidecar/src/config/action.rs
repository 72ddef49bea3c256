//! A rule's action, with every template checked against what the rule can supply.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use ebbtide_core::jitter::Jitter;
use http::{HeaderName, HeaderValue};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::external::Setting;
use super::values::{Count, Parsed, Size, Span};
use super::{External, Result, Source, Text};
use crate::rule::{Action, Commands, Endpoint, Refresh, Webhook, runs_script};
use crate::template::{Template, UrlTemplate, Variable};

/// Programs whose `-c` argument is code.
const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "fish"];
/// Headers that frame or sign the request.
const OWN_HEADERS: [&str; 5] =
    ["content-length", "transfer-encoding", "webhook-id", "webhook-timestamp", "webhook-signature"];

/// What a rule's templates can draw on.
pub(super) struct Context<'a> {
    pub text: Text<'a>,
    pub source: Source,
    pub wildcards: usize,
    pub members: bool,
}

impl Context<'_> {
    fn check<T>(&self, template: &Template, at: &Spanned<T>) -> Result<()> {
        template.variables().try_for_each(|variable| {
            let fault = match variable {
                Variable::Capture(index) if *index >= self.wildcards => format!(
                    "does not exist: `match` has {} wildcard(s), and captures count from 0",
                    self.wildcards
                ),
                Variable::Member if !self.members => "needs `members = true`".into(),
                Variable::Value(_) | Variable::Type if self.source == Source::Keyspace => {
                    "is not known to the keyspace source; it needs the module".into()
                }
                _ => return Ok(()),
            };
            Err(self.text.error(at, format!("`{variable}` {fault}")))
        })
    }

    /// A command or program, which no event may choose, and its arguments.
    fn words(&self, words: &Words) -> Result<Vec<Template>> {
        let templates = words.get_ref().iter().map(|word| {
            let parsed = word.get_ref().parse::<Template>();
            let template = parsed.map_err(|cause| self.text.error(word, cause))?;
            self.check(&template, word).map(|()| template)
        });
        let templates = templates.collect::<Result<Vec<_>>>()?;
        match templates.first().and_then(Template::constant) {
            Some(name) if !name.is_empty() => Ok(templates),
            _ => {
                Err(self.text.error(words, "the list must start with a fixed name, not a variable"))
            }
        }
    }

    fn endpoint(&self, url: &Url, headers: &Headers, ca_file: &Setting) -> Result<Endpoint> {
        let text = self.text;
        let mut endpoint = Endpoint {
            url: url.get_ref().0.clone(),
            headers: Vec::new(),
            secret_headers: Vec::new(),
            ca: External::file(text, ca_file),
        };
        self.check(endpoint.url.template(), url)?;
        if let (Some(ca_file), false) = (ca_file, endpoint.url.is_https()) {
            return Err(text.error(ca_file, "`ca_file` needs an https:// URL"));
        }
        for (name, value) in headers {
            let name = HeaderName::try_from(name.trim())
                .map_err(|_| text.error(value, format!("{name:?} is not a header's name")))?;
            if OWN_HEADERS.contains(&name.as_str()) {
                return Err(text.error(value, format!("the sidecar sets `{name}` itself")));
            }
            match value.get_ref() {
                Header::Text(template) => {
                    self.check(template, value)?;
                    HeaderValue::try_from(template.sample("x")).map_err(|_| {
                        text.error(value, "a header cannot hold control characters")
                    })?;
                    endpoint.headers.push((name, template.clone()));
                }
                Header::Secret(secret) => {
                    let secret = External::either(text, &secret.env, &secret.file)?
                        .ok_or_else(|| text.error(value, "expected `env` or `file`"))?;
                    endpoint.secret_headers.push((name, secret));
                }
            }
        }
        Ok(endpoint)
    }
}

pub(super) type Words = Spanned<Vec<Spanned<String>>>;
type Url = Spanned<Parsed<UrlTemplate>>;
type Headers = BTreeMap<String, Spanned<Header>>;

enum Header {
    Text(Template),
    Secret(SecretHeader),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SecretHeader {
    env: Setting,
    file: Setting,
}

// An untagged enum would lose both the line and the cause of an error.
impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Header;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a string, { env = \"NAME\" } or { file = \"PATH\" }")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Header, E> {
                text.parse().map(Header::Text).map_err(E::custom)
            }

            fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<Header, M::Error> {
                SecretHeader::deserialize(MapAccessDeserializer::new(map)).map(Header::Secret)
            }
        }
        deserializer.deserialize_any(Either)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `url`")]
pub(super) struct WebhookTable {
    url: Url,
    #[serde(default)]
    headers: Headers,
    secret_env: Setting,
    secret_file: Setting,
    ca_file: Setting,
    pub batch: Option<Count<1, 1000>>,
}

pub(super) fn webhook(spanned: &Spanned<WebhookTable>, context: &Context) -> Result<Action> {
    let table = spanned.get_ref();
    let endpoint = context.endpoint(&table.url, &table.headers, &table.ca_file)?;
    let batched = table.batch.is_some();
    let per_event = |variable: &Variable| *variable != Variable::Rule;
    if batched && endpoint.templates().flat_map(Template::variables).any(per_event) {
        let cause = "a batch holds many events, so its URL and headers cannot depend on one";
        return Err(context.text.error(spanned, cause));
    }
    Ok(Action::Webhook(Webhook {
        endpoint,
        secret: External::either(context.text, &table.secret_env, &table.secret_file)?,
        batched,
    }))
}

pub(super) fn redis(
    list: &Spanned<Vec<Words>>,
    skip_if_exists: bool,
    context: &Context,
) -> Result<Action> {
    if list.get_ref().is_empty() {
        return Err(context.text.error(list, "`redis` lists no commands"));
    }
    let commands = list.get_ref().iter().map(|words| {
        let command = context.words(words)?;
        let name = command[0].prefix().to_ascii_uppercase();
        let cause = match name.as_str() {
            _ if name.contains(char::is_whitespace) => {
                "write each word of a command as its own string, as in [\"DEL\", \"{{ key }}\"]"
            }
            _ if runs_script(&name) && command.iter().take(3).any(|w| w.constant().is_none()) => {
                "a variable here would be run as code: pass it as a key or an argument"
            }
            "MULTI" | "EXEC" | "DISCARD" | "WATCH" | "SELECT" | "AUTH" | "HELLO" | "RESET"
            | "QUIT" | "CLIENT" | "MONITOR" | "SUBSCRIBE" | "PSUBSCRIBE" | "SSUBSCRIBE" => {
                "this command would change a connection that all rules share"
            }
            _ => return Ok(command),
        };
        Err(context.text.error(words, cause))
    });
    Ok(Action::Redis(Commands { commands: commands.collect::<Result<_>>()?, skip_if_exists }))
}

pub(super) fn exec(words: &Words, context: &Context) -> Result<Action> {
    let program = context.words(words)?;
    if shell_code(&program).is_some_and(|code| code.constant().is_none()) {
        let cause = "a variable here would be run by the shell: pass it as an argument, \
            as in [\"sh\", \"-c\", 'echo \"$1\"', \"sh\", \"{{ key }}\"]";
        return Err(context.text.error(words, cause));
    }
    Ok(Action::Exec(program))
}

/// The argument that a shell would run, also behind a wrapper such as `env` or `sudo`.
fn shell_code(program: &[Template]) -> Option<&Template> {
    let is_shell = |word: &str| SHELLS.contains(&word.rsplit('/').next().unwrap_or(word));
    let is_dash_c =
        |word: &str| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let mut words = program.iter();
    words.find(|word| word.constant().is_some_and(is_shell))?;
    words.find(|word| word.constant().is_some_and(is_dash_c))?;
    words.find(|word| !word.constant().is_some_and(|word| word.starts_with('-')))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `url` and a `ttl`")]
pub(super) struct RefreshTable {
    url: Url,
    #[serde(default)]
    headers: Headers,
    ca_file: Setting,
    ttl: Option<Span>,
    stale: Option<Span<0>>,
    jitter: Option<Count<0, 100>>,
    max_body: Option<Size>,
    max_rewarms: Option<Count<1, 1_000_000>>,
}

pub(super) fn refresh(spanned: &Spanned<RefreshTable>, context: &Context) -> Result<Action> {
    let table = spanned.get_ref();
    let no_ttl = || context.text.error(spanned, "missing field `ttl`");
    let percent = table.jitter.map_or(10, |percent| percent.0 as i64);
    Ok(Action::Refresh(Refresh {
        endpoint: context.endpoint(&table.url, &table.headers, &table.ca_file)?,
        ttl: table.ttl.ok_or_else(no_ttl)?.0,
        stale: Span::or(table.stale, Duration::ZERO),
        jitter: Jitter::from_percent(percent).unwrap_or_default(),
        max_body: table.max_body.map_or(1 << 20, |size| size.0),
        max_rewarms: table.max_rewarms.map_or(10, |count| count.0 as u32),
    }))
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an empty table for standard output, or a table with a `file`"
)]
pub(super) struct LogTable {
    file: Option<PathBuf>,
}

pub(super) fn log(table: &Spanned<LogTable>) -> Action {
    Action::Log(table.get_ref().file.clone())
}
