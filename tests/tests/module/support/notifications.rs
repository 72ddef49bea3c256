//! Listening to keyspace notifications.

use super::*;

const MARKER: &str = "__keyevent@0__:marker";

pub struct Notifications {
    subscriber: Client,
    publisher: Client,
}

impl Notifications {
    /// Turns every class on.
    pub fn of(server: &Server) -> Self {
        Self::of_classes(server, "A")
    }

    pub fn of_classes(server: &Server, classes: &str) -> Self {
        server.set("notify-keyspace-events", format!("E{classes}"));
        let mut subscriber = server.client();
        subscriber.run("PSUBSCRIBE __keyevent@*");
        Self { subscriber, publisher: server.client() }
    }

    /// Those since the last call, each as `event key`, apart from the event stream's own.
    pub fn take(&mut self) -> Vec<String> {
        self.publisher.run(Self::marker());
        self.until_marker()
    }

    /// A command that ends a run of notifications, for use within a pipeline.
    pub fn marker() -> Cmd {
        cmd!["PUBLISH", MARKER, ""]
    }

    pub fn until_marker(&mut self) -> Vec<String> {
        let mut seen = Vec::new();
        loop {
            let message = self.subscriber.receive();
            let (channel, key) = (message[2].text(), message[3].text());
            if channel == MARKER {
                return seen;
            }
            if !key.starts_with("ebb:") {
                seen.push(format!("{} {key}", channel.split_once(':').unwrap().1));
            }
        }
    }
}
