//! Free loopback ports that stay free while their server restarts.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use socket2::{Domain, Socket, Type};

/// Below the ports that systems give to outgoing connections, and above Sentinel's default.
const CANDIDATES: Range<u16> = 26_400..32_700;

/// A TCP port that no other user of this harness, in any process, gets until it is dropped.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// Holding the UDP port of the same number is the lock.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        CANDIDATES
            .into_iter()
            .find_map(|_| Self::claim(rand::random_range(CANDIDATES)).ok())
            .expect("no free port on the loopback interface")
    }

    fn claim(number: u16) -> std::io::Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let lock = UdpSocket::bind(address)?;
        // Not a listener: a child that another thread is just starting could keep one open.
        let probe = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        probe.set_reuse_address(true)?;
        probe.bind(&address.into())?;
        Ok(Self { address, _lock: lock })
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number().fmt(f)
    }
}
