//! Loopback servers: a proxy that can be cut, so that one test sees an outage of a shared service, and a stand-in.

use std::sync::LazyLock;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

/// Proxies go on while a test blocks its own thread.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Proxy {
    pub port: u16,
    down: watch::Sender<bool>,
}

impl Proxy {
    /// Brokers send clients to their own address, which `address` spells as it appears in their replies.
    pub async fn start(target: u16, address: fn(u16) -> Vec<u8>) -> Self {
        let listener = RUNTIME.spawn(TcpListener::bind("127.0.0.1:0")).await.unwrap().unwrap();
        let port = listener.local_addr().unwrap().port();
        let (down, is_down) = watch::channel(false);
        RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let mut is_down = is_down.clone();
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = is_down.wait_for(|down| *down) => {}
                        _ = relay(client, target, address(target), address(port)) => {}
                    }
                });
            }
        });
        Self { port, down }
    }

    pub fn set_down(&self, down: bool) {
        self.down.send_replace(down);
    }
}

async fn relay(mut client: TcpStream, target: u16, theirs: Vec<u8>, ours: Vec<u8>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let replies = async {
        let mut buffer = vec![0; 1 << 16];
        while let len @ 1.. = from_server.read(&mut buffer).await? {
            while let Some(at) = memchr::memmem::find(&buffer[..len], &theirs) {
                buffer[at..][..ours.len()].copy_from_slice(&ours);
            }
            to_client.write_all(&buffer[..len]).await?;
        }
        Ok(())
    };
    tokio::select! {
        requests = tokio::io::copy(&mut from_client, &mut to_server) => requests.map(drop),
        replies = replies => replies,
    }
}

pub fn as_text(port: u16) -> Vec<u8> {
    format!("127.0.0.1:{port}").into()
}

/// An HTTP server that expects requests holding these texts, in order, and answers with the JSON beside each.
/// The script is given the server's port.
pub async fn scripted(script: impl FnOnce(u16) -> Vec<(&'static str, Value)>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let script = script(port);
    tokio::spawn(async move {
        for (expected, reply) in script {
            let mut socket = BufReader::new(listener.accept().await.unwrap().0);
            let mut request = String::new();
            while socket.read_line(&mut request).await.unwrap() > 2 {}
            let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            (&mut socket).take(length.unwrap_or(0)).read_to_string(&mut request).await.unwrap();
            assert!(request.contains(expected), "no `{expected}` in {request}");
            let (status, body) = (if reply.get("__type").is_some() { 400 } else { 200 }, reply.to_string());
            let head = format!("HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
            socket.write_all((head + &body).as_bytes()).await.unwrap();
        }
    });
    port
}
