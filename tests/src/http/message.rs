//! Requests as they were received, and responses as a script gives them.

use std::io::{self, BufRead, Write};
use std::time::{Duration, SystemTime};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path and query, exactly as sent.
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub received: SystemTime,
    /// How many requests the handler had before this one.
    pub number: usize,
    /// The status of the answer, once that has been written.
    pub status: Option<u16>,
}

impl Request {
    pub(super) fn read(wire: &mut impl BufRead) -> io::Result<Self> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if wire.read_until(b'\n', &mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head).map_err(io::Error::other)?;
        let header =
            |h: &httparse::Header| (h.name.into(), String::from_utf8_lossy(h.value).into());
        let mut request = Self {
            method: parsed.method.unwrap_or_default().into(),
            path: parsed.path.unwrap_or_default().into(),
            headers: parsed.headers.iter().map(header).collect(),
            body: Vec::new(),
            received: SystemTime::now(),
            number: 0,
            status: None,
        };
        let length = request.header("content-length").unwrap_or("0").parse();
        request.body = vec![0; length.map_err(io::Error::other)?];
        wire.read_exact(&mut request.body)?;
        Ok(request)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().find(|(n, _)| n.eq_ignore_ascii_case(name))?;
        Some(value)
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).expect("a JSON body")
    }

    /// Whether the handler has answered with a 2xx status.
    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status / 100 == 2)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Response {
    /// None closes the connection instead of answering.
    pub(super) status: Option<u16>,
    pub(super) delay: Duration,
    headers: String,
    body: Vec<u8>,
}

impl Response {
    pub fn ok() -> Self {
        Self::status(200)
    }

    pub fn status(status: u16) -> Self {
        Self { status: Some(status), ..Self::default() }
    }

    /// Closes the connection without an answer.
    pub fn hang_up() -> Self {
        Self::default()
    }

    /// Keeps the caller waiting until the handler stops.
    pub fn never() -> Self {
        Self::hang_up().after(Duration::from_secs(86_400))
    }

    pub fn header(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub(super) fn write(&self, mut wire: impl Write) -> io::Result<()> {
        let status = self.status.ok_or(io::ErrorKind::ConnectionAborted)?;
        let (headers, length) = (&self.headers, self.body.len());
        let head =
            format!("HTTP/1.1 {status} Scripted\r\n{headers}content-length: {length}\r\n\r\n");
        wire.write_all(&[head.as_bytes(), &self.body].concat())
    }
}
