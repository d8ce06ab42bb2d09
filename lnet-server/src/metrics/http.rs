//! An HTTP server with one page, and a bound on all that a client can make it hold.

use std::{collections::VecDeque, io, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

/// A further client takes the place of the oldest, so idle ones cannot keep a scraper out.
const MOST_CLIENTS: usize = 32;
const LONGEST_REQUEST: usize = 8192;
/// For a request and its answer together.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) async fn serve(
    listener: TcpListener,
    page: impl Fn() -> String + Clone + Send + 'static,
) -> ! {
    let (mut tasks, mut clients) = (JoinSet::new(), VecDeque::new());
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                clients.push_back(tasks.spawn(timeout(PATIENCE, answer(stream, page.clone()))))
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection for metrics: {error}");
                sleep(Duration::from_secs(1)).await;
            }
        }
        while tasks.try_join_next().is_some() {}
        clients.retain(|client| !client.is_finished());
        if clients.len() > MOST_CLIENTS {
            clients.pop_front().inspect(|oldest| oldest.abort());
        }
        // A client that has sent its request is answered before the next can push it out.
        tokio::task::yield_now().await;
    }
}

async fn answer(mut stream: TcpStream, page: impl Fn() -> String) -> io::Result<()> {
    let (mut buffer, mut len) = (vec![0; LONGEST_REQUEST], 0);
    let (status, is_head) = loop {
        match stream.read(&mut buffer[len..]).await? {
            0 => return Ok(()),
            count => len += count,
        }
        if let Some(verdict) = judge(&buffer[..len]) {
            break verdict;
        }
    };
    let body = if status == "200 OK" { page() } else { format!("{status}: try GET /metrics\n") };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if is_head { "" } else { &body }
    );
    stream.write_all(response.as_bytes()).await?;
    stream.shutdown().await?;
    // Closing with unread bytes would reset the connection, and could lose the answer.
    tokio::io::copy(&mut stream.take(1 << 16), &mut tokio::io::sink()).await.map(drop)
}

/// The status, and whether only the head is wanted. `None` if more has to be read.
pub(crate) fn judge(bytes: &[u8]) -> Option<(&'static str, bool)> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    let parsed = request.parse(bytes);
    let path = request.path.and_then(|path| path.split('?').next());
    let status = match (parsed, request.method, path) {
        (Err(_), ..) => "400 Bad Request",
        (Ok(httparse::Status::Partial), ..) if bytes.len() < LONGEST_REQUEST => return None,
        (Ok(httparse::Status::Partial), ..) => "431 Request Header Fields Too Large",
        (_, Some("GET" | "HEAD"), Some("/metrics")) => "200 OK",
        (_, Some("GET" | "HEAD"), _) => "404 Not Found",
        _ => "405 Method Not Allowed",
    };
    Some((status, request.method == Some("HEAD")))
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;

    async fn server() -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, || "page\n".into()));
        address
    }

    async fn ask(address: SocketAddr, request: &str) -> String {
        let (mut stream, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    }

    #[tokio::test]
    async fn each_request_gets_its_status() {
        let address = server().await;
        let long = format!("GET /metrics HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(LONGEST_REQUEST));
        for (request, status, end) in [
            ("GET /metrics?a=b HTTP/1.0\r\n\r\n", "200", "\r\n\r\npage\n"),
            ("HEAD /metrics HTTP/1.1\r\nHost: a\r\n\r\n", "200", "\r\n\r\n"),
            ("GET / HTTP/1.1\r\n\r\n", "404", "/metrics\n"),
            ("POST /metrics HTTP/1.1\r\n\r\n", "405", "/metrics\n"),
            ("\x16\x03\x01", "400", "/metrics\n"),
            (&long, "431", "/metrics\n"),
        ] {
            let answer = ask(address, request).await;
            assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
            assert!(answer.ends_with(end), "{answer}");
        }
    }

    #[tokio::test]
    async fn idle_clients_make_way_for_a_scraper() {
        let address = server().await;
        let mut idle = Vec::new();
        for _ in 0..2 * MOST_CLIENTS {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        assert!(ask(address, "GET /metrics HTTP/1.1\r\n\r\n").await.ends_with("page\n"));
        let closed = timeout(PATIENCE / 2, idle[0].read(&mut [0])).await;
        assert_eq!(closed.unwrap().unwrap(), 0);
    }
}
