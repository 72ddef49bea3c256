//! Sharing the server's one thread between a backlog and its clients.
//!
//! With no clients, slices run back to back. Once a command has run, the next slice waits a moment,
//! so that the reply goes out first and the client can send again. It keeps waiting while commands
//! keep coming, until clients have had their share. So an occasional client costs a storm almost
//! nothing, and a saturating one keeps more than half of its throughput.

/// The longest that a client waits for expiry on a server that is otherwise responsive.
pub const SLICE_US: u64 = 250;
/// Longer than a round trip on loopback, with the client's time to think.
pub const LISTEN_US: u64 = 100;
/// When one turn of clients takes milliseconds, slices grow up to this, or expiry would starve.
const LONGEST_SLICE_US: u64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Work {
        budget_us: u64,
    },
    /// Ask again after [`LISTEN_US`].
    Listen,
}

/// Whose turn it is, `rested_us` after a slice that left a backlog. `clients_active` says whether
/// a command has run since the last question, and `effort` is from 1 to 10.
pub fn next_turn(rested_us: u64, clients_active: bool, effort: u64) -> Turn {
    let our_percent = 30 + 5 * effort;
    let earned_us = rested_us.saturating_mul(our_percent) / (100 - our_percent);
    if clients_active && earned_us < SLICE_US {
        return Turn::Listen;
    }
    Turn::Work {
        budget_us: earned_us.clamp(SLICE_US, LONGEST_SLICE_US),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_get_their_share_and_no_more() {
        assert_eq!(
            next_turn(5, false, 1),
            Turn::Work {
                budget_us: SLICE_US
            }
        );
        assert_eq!(next_turn(400, true, 1), Turn::Listen);
        assert_eq!(next_turn(650, true, 1), Turn::Work { budget_us: 350 });
        assert_eq!(next_turn(100, true, 10), Turn::Work { budget_us: 400 });
        assert_eq!(next_turn(u64::MAX, true, 1), Turn::Work { budget_us: 2000 });
    }
}
