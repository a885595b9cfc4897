//! An HTTP server on loopback whose answers a test writes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

/// Gives its URL. `answer` takes a whole request, and gives a status and a body.
pub fn stand_in(answer: impl Fn(&str) -> (u16, String) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let serve = move |client: TcpStream| -> io::Result<()> {
        let (mut reader, mut request) = (BufReader::new(&client), String::new());
        while reader.read_line(&mut request)? > 2 {}
        let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        reader.take(length.unwrap_or(0)).read_to_string(&mut request)?;
        let (status, body) = answer(&request);
        let length = body.len();
        write!(&client, "HTTP/1.1 {status} \r\netag: 1\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}")
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|client| _ = serve(client)));
    url
}
