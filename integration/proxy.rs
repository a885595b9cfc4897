//! A loopback proxy that can be cut, so that one test sees an outage of a service that all share.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Default)]
struct State {
    /// A connection ends when its client sends this.
    refused: Option<&'static str>,
    clients: Vec<TcpStream>,
}

pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn start(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let (port, state) = (proxy.port, proxy.state.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                let [from_client, from_server] = [&client, &server].map(|socket| socket.try_clone().unwrap());
                state.lock().unwrap().clients.push(client.try_clone().unwrap());
                let state = state.clone();
                let is_allowed = move |request: &mut [u8]| {
                    let refused = state.lock().unwrap().refused;
                    refused
                        .is_none_or(|text| !String::from_utf8_lossy(&request[..request.len().min(512)]).contains(text))
                };
                thread::spawn(move || relay(from_client, server, is_allowed));
                thread::spawn(move || {
                    relay(from_server, client, |reply| {
                        redirect(reply, target, port);
                        true
                    })
                });
            }
        });
        proxy
    }

    pub fn cut(&self) {
        self.refuse("");
        self.state.lock().unwrap().clients.drain(..).for_each(|client| _ = client.shutdown(Shutdown::Both));
    }

    /// Fails the requests that have `text` near their start.
    pub fn refuse(&self, text: &'static str) {
        self.state.lock().unwrap().refused = Some(text);
    }

    /// Requests wait until the result is dropped.
    pub fn stall(&self) -> impl Sized {
        self.state.lock().unwrap()
    }

    pub fn heal(&self) {
        self.state.lock().unwrap().refused = None;
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, pass: impl Fn(&mut [u8]) -> bool) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    to.set_nodelay(true)?;
    while let Ok(len @ 1..) = from.read(&mut buffer)
        && pass(&mut buffer[..len])
        && to.write_all(&buffer[..len]).is_ok()
    {}
    from.shutdown(Shutdown::Both).and(to.shutdown(Shutdown::Both))
}

/// Brokers send clients to their own address: Pulsar as text, and Kafka with the port as four bytes.
fn redirect(reply: &mut [u8], target: u16, port: u16) {
    let spellings: [fn(u16) -> Vec<u8>; 2] =
        [|port| format!("127.0.0.1:{port}").into(), |port| [&b"127.0.0.1\0\0"[..], &port.to_be_bytes()].concat()];
    for (theirs, ours) in spellings.map(|spell| (spell(target), spell(port))) {
        while let Some(at) = reply.windows(theirs.len()).take(4096).position(|window| window == theirs) {
            reply[at..][..ours.len()].copy_from_slice(&ours);
        }
    }
}
