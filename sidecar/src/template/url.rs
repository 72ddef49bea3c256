//! A URL whose host, path shape and query no event can change.

use std::str::FromStr;

use http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

use super::{RenderError, Scope, Template};

/// Everything but RFC 3986's unreserved characters.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Debug)]
pub struct UrlTemplate {
    template: Template,
    /// The URL with a harmless word for each variable.
    shape: Uri,
}

impl FromStr for UrlTemplate {
    type Err = String;

    /// The errors do not quote the URL, which may hold a token.
    fn from_str(text: &str) -> Result<Self, String> {
        let template: Template = text.trim().parse()?;
        let after_scheme = template.prefix().split_once("://").map(|(_, rest)| rest);
        let host_is_fixed = after_scheme.is_some_and(|rest| rest.contains(['/', '?']));
        if after_scheme.is_some() && !host_is_fixed && template.constant().is_none() {
            return Err("a variable may stand in a URL's path or query, not in its host".into());
        }
        let sample = template.sample("x");
        if sample.contains('#') || !sample.is_ascii() {
            return Err("percent-encode `#` and characters beyond ASCII in a URL".into());
        }
        let shape: Uri = sample.parse().map_err(|e| format!("invalid URL: {e}"))?;
        let (Some(_), Some("http" | "https"), Some(authority)) =
            (after_scheme, shape.scheme_str(), shape.authority())
        else {
            return Err("a URL must start with http:// or https://".into());
        };
        if authority.as_str().contains('@') {
            return Err("put credentials in `headers`, not in the URL".into());
        }
        let has_port = authority.as_str() != authority.host();
        if authority.host().is_empty() || (has_port && authority.port().is_none()) {
            return Err("invalid URL: check its host and port".into());
        }
        Ok(Self { template, shape })
    }
}

impl UrlTemplate {
    pub fn template(&self) -> &Template {
        &self.template
    }

    pub fn is_https(&self) -> bool {
        self.shape.scheme_str() == Some("https")
    }

    pub fn render(&self, scope: &Scope) -> Result<Uri, RenderError> {
        if self.template.constant().is_some() {
            return Ok(self.shape.clone());
        }
        let url = Uri::try_from(self.template.render_escaped(scope, ESCAPED)?)
            .map_err(|error| RenderError(format!("the URL is invalid: {error}")))?;
        // Servers collapse these segments even when they are percent-encoded.
        let mut segments = url.path().split('/').zip(self.shape.path().split('/'));
        if segments.any(|(is, was)| is != was && matches!(is, "" | "." | "..")) {
            let cause = "a segment of the URL's path would be empty, `.` or `..`";
            return Err(RenderError(cause.into()));
        }
        Ok(url)
    }
}
