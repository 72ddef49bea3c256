//! Sharing the server's one thread between a backlog and its clients.
//!
//! With no clients, slices run back to back. Once a command has run, the next slice waits a moment,
//! so that the reply goes out first and the client can send again. It keeps waiting while commands
//! keep coming, until clients have had their share, so a saturating client keeps more than half of
//! its throughput. When waits keep ending in silence the clients are only occasional, and most
//! pauses shrink to the one turn that sends their replies.

/// The longest that a client waits for expiry on a server that is otherwise responsive.
pub const SLICE_US: u64 = 250;
/// Longer than a round trip on loopback, with the client's time to think.
const LISTEN_US: u64 = 100;
/// When one turn of clients takes milliseconds, slices grow up to this, or expiry would starve.
const LONGEST_SLICE_US: u64 = 2000;
/// After this many silences in a row, one pause in 16 is a full one.
const MOST_SILENCES: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Work {
        budget_us: u64,
    },
    /// Serve clients, and ask again after this long.
    Clients {
        for_us: u64,
    },
}

/// The state of one backlog.
#[derive(Clone, Copy, Default)]
pub struct Pacer {
    pause: Pause,
    silences: u32,
    brief_pauses_left: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Pause {
    #[default]
    None,
    Brief,
    Listening,
}

impl Pacer {
    /// Whose turn it is, `rested_us` after the last slice. `clients_active` says whether a command
    /// has run since the last question, and `effort` is from 1 to 10.
    pub fn next_turn(&mut self, rested_us: u64, clients_active: bool, effort: u64) -> Turn {
        let our_percent = 30 + 5 * effort;
        let earned_us = rested_us.saturating_mul(our_percent) / (100 - our_percent);
        match (self.pause, clients_active) {
            (Pause::Listening, false) => {
                self.brief_pauses_left = (1 << self.silences) - 1;
                self.silences = MOST_SILENCES.min(self.silences + 1);
            }
            (_, false) => {}
            (_, true) if earned_us >= SLICE_US => *self = Self::default(),
            (Pause::None, true) if self.brief_pauses_left > 0 => {
                self.brief_pauses_left -= 1;
                self.pause = Pause::Brief;
                return Turn::Clients { for_us: 0 };
            }
            (Pause::Brief, true) => return Turn::Clients { for_us: 0 },
            (_, true) => {
                self.pause = Pause::Listening;
                return Turn::Clients { for_us: LISTEN_US };
            }
        }
        self.pause = Pause::None;
        Turn::Work { budget_us: earned_us.clamp(SLICE_US, LONGEST_SLICE_US) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of time that slices get, when `active` says if commands ran before each question.
    fn share(effort: u64, active: impl Fn(u64) -> bool) -> f64 {
        let (mut pacer, mut worked, mut total, mut rested, mut asked) =
            (Pacer::default(), 0, 0, 0, 0);
        while total < 1_000_000 {
            match pacer.next_turn(rested, active(asked), effort) {
                Turn::Work { budget_us } => {
                    (worked, total, rested, asked) =
                        (worked + budget_us, total + rested + budget_us, 0, 0)
                }
                Turn::Clients { for_us } => (rested, asked) = (rested + for_us + 5, asked + 1),
            }
        }
        worked as f64 / total as f64
    }

    #[test]
    fn saturating_clients_get_their_share_and_occasional_ones_cost_little() {
        assert_eq!(share(1, |_| false), 1.0);
        assert!(share(1, |asked| asked == 0) > 0.95);
        assert!((0.34..0.36).contains(&share(1, |_| true)));
        assert!((0.79..0.81).contains(&share(10, |_| true)));
    }

    #[test]
    fn a_long_turn_of_clients_earns_a_longer_slice_up_to_a_limit() {
        let turn = Pacer::default().next_turn(u64::MAX, true, 1);
        assert_eq!(turn, Turn::Work { budget_us: 2000 });
    }
}
