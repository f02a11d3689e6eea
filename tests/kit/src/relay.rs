//! Passes TCP connections on to a port on loopback, with or without a delay, until it is told to cut or to silence them.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use crate::free_port;

const READ_BYTES: usize = 256 << 10;
/// So many reads may be on their way in each direction. Past that, the sender is held back.
const MAX_DELAYED_READS: usize = 1024;

pub struct Relay {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

struct State {
    target: u16,
    round_trip: Duration,
    mode: Mode,
    connections: Vec<Arc<Connection>>,
}

/// What becomes of a new connection.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Forward,
    Close,
    Ignore,
}

struct Connection {
    client: TcpStream,
    server: Option<TcpStream>,
    is_silent: AtomicBool,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        Self::delayed(target, Duration::ZERO)
    }

    /// Bytes take half of `round_trip` in each direction. The bandwidth is not limited.
    pub fn delayed(target: u16, round_trip: Duration) -> Self {
        let state = State { target, round_trip, mode: Mode::Forward, connections: Vec::new() };
        let relay = Self { port: free_port(), state: Arc::new(Mutex::new(state)) };
        let listener = TcpListener::bind(("127.0.0.1", relay.port)).unwrap();
        let state = relay.state.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|client| state.lock().unwrap().accept(client))
        });
        relay
    }

    /// Ends its connections, and refuses new ones until `mend` is called.
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.mode = Mode::Close;
        state.connections.drain(..).for_each(|connection| connection.close());
    }

    /// Its connections stay open and never carry a byte again, as when a firewall forgets them. Neither end
    /// hears that the other has closed. So do new connections, until `mend` is called.
    pub fn silence(&self) {
        let mut state = self.state.lock().unwrap();
        state.mode = Mode::Ignore;
        state.connections.iter().for_each(|connection| connection.is_silent.store(true, SeqCst));
    }

    /// New connections work again.
    pub fn mend(&self) {
        self.state.lock().unwrap().mode = Mode::Forward;
    }

    /// New connections go to another port, as when an address moves in a failover.
    pub fn redirect(&self, target: u16) {
        self.state.lock().unwrap().target = target;
    }
}

impl State {
    fn accept(&mut self, client: TcpStream) {
        // A connection that only this list holds has ended in both directions.
        self.connections.retain(|connection| Arc::strong_count(connection) > 1 || connection.is_silent.load(SeqCst));
        let server = match self.mode {
            Mode::Close => return,
            Mode::Ignore => None,
            Mode::Forward => match TcpStream::connect(("127.0.0.1", self.target)) {
                Ok(server) => Some(server),
                Err(_) => return,
            },
        };
        let is_silent = AtomicBool::new(server.is_none());
        let connection = Arc::new(Connection { client, server, is_silent });
        for is_request in [true, false] {
            let connection = connection.clone();
            let delay = self.round_trip / 2;
            std::thread::spawn(move || connection.forward(is_request, delay));
        }
        self.connections.push(connection);
    }
}

impl Connection {
    fn forward(&self, is_request: bool, delay: Duration) {
        let Some(server) = &self.server else { return };
        let (from, to) = if is_request { (&self.client, server) } else { (server, &self.client) };
        let _ = to.set_nodelay(true);
        let (reads, delayed_reads) = mpsc::sync_channel(MAX_DELAYED_READS);
        std::thread::scope(|threads| {
            threads.spawn(|| self.write_when_due(delayed_reads, to));
            self.read_all(from, delay, reads);
        });
    }

    fn read_all(&self, mut from: &TcpStream, delay: Duration, reads: mpsc::SyncSender<(Instant, Vec<u8>)>) {
        let mut buffer = vec![0; READ_BYTES];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            if reads.send((Instant::now() + delay, buffer[..count].to_vec())).is_err() {
                return;
            }
        }
    }

    fn write_when_due(&self, reads: mpsc::Receiver<(Instant, Vec<u8>)>, mut to: &TcpStream) {
        for (due, bytes) in reads {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            if self.is_silent.load(SeqCst) || to.write_all(&bytes).is_err() {
                break;
            }
        }
        if !self.is_silent.load(SeqCst) {
            self.close();
        }
    }

    fn close(&self) {
        for stream in [&self.client].into_iter().chain(&self.server) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}
