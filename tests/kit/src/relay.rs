//! Passes TCP connections on to a port on loopback, until it is told to cut them.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::free_port;

pub struct Relay {
    pub port: u16,
    /// `None` while new connections are closed at once.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let relay = Self { port: free_port(), open: Arc::new(Mutex::new(Some(Vec::new()))) };
        let (listener, open) = (TcpListener::bind(("127.0.0.1", relay.port)).unwrap(), relay.open.clone());
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let (mut open, far) = (open.lock().unwrap(), TcpStream::connect(("127.0.0.1", target)));
                let (Some(open), Ok(far)) = (open.as_mut(), far) else { continue };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let _ = to.set_nodelay(true);
                    std::thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
                }
                open.retain(|stream| stream.peer_addr().is_ok());
                open.push(near);
            }
        });
        relay
    }

    /// Ends its connections, and refuses new ones until it is mended.
    pub fn cut(&self) {
        self.open.lock().unwrap().take().into_iter().flatten().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }

    pub fn mend(&self) {
        self.open.lock().unwrap().get_or_insert_default();
    }
}
