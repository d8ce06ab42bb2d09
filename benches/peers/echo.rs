//! The most that one socket can echo: 256 messages of 256 bytes in flight, read and written in batches.
//!
//! ```sh
//! echo server 10.0.0.2:7001
//! echo client 10.0.0.2:7001 SECONDS    # prints the round trips a second
//! ```

use std::{
    env,
    error::Error,
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    time::{Duration, Instant},
};

/// The frame of a selftest ping.
const MESSAGE: usize = 256;
const IN_FLIGHT: usize = 256;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match &arguments[..] {
        [role, address] if role == "server" => serve(TcpListener::bind(address)?.accept()?.0)?,
        [role, address, seconds] if role == "client" => {
            let time = Duration::try_from_secs_f64(seconds.parse()?)?;
            println!("{:.0}", load(TcpStream::connect(address)?, time)?);
        }
        _ => {
            return Err(
                "usage: echo server ADDRESS:PORT, or echo client ADDRESS:PORT SECONDS".into()
            );
        }
    }
    Ok(())
}

fn serve(mut socket: TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut buffer = vec![0; MESSAGE * IN_FLIGHT];
    loop {
        match socket.read(&mut buffer)? {
            0 => return Ok(()),
            length => socket.write_all(&buffer[..length])?,
        }
    }
}

/// Sends a new message for each one that has come back whole.
fn load(mut socket: TcpStream, time: Duration) -> io::Result<f64> {
    socket.set_nodelay(true)?;
    let mut buffer = vec![0; MESSAGE * IN_FLIGHT];
    let (started, mut sent, mut received_bytes) = (Instant::now(), 0, 0);
    while started.elapsed() < time {
        let free = received_bytes / MESSAGE + IN_FLIGHT - sent;
        socket.write_all(&buffer[..free * MESSAGE])?;
        sent += free;
        match socket.read(&mut buffer)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => received_bytes += length,
        }
    }
    Ok((received_bytes / MESSAGE) as f64 / started.elapsed().as_secs_f64())
}
