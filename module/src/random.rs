//! The module's randomness. It is cryptographic, because lease tokens come from it.

use rand::rngs::StdRng;

use crate::host::{Global, Shared};

static RNG: Shared<Option<StdRng>> = Global::new(None);

/// `draw` must not call the server.
pub fn with<R>(draw: impl FnOnce(&mut StdRng) -> R) -> R {
    draw(RNG.borrow_mut().get_or_insert_with(rand::make_rng))
}
