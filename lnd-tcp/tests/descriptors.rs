//! A process that runs out of descriptors. The limit is the process's, so this test has its own.

mod common;

use std::{fs::File, io::Write, net::TcpStream, time::Duration};

use common::*;
use lnd_tcp::TcpOptions;
use lnet_core::*;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

const PATIENCE: Duration = Duration::from_secs(20);

async fn until(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap();
}

#[tokio::test]
async fn dialling_and_accepting_say_so_and_recover() {
    let start = || builder("127.0.0.1@tcp", TcpOptions::default());
    let server = start().pid(free_pid()).start().await.unwrap();
    let (early, late) = (start().start().await.unwrap(), start().start().await.unwrap());
    let id = ProcessId::new(server.nids()[0], server.pid());
    early.ping(id, PATIENCE).await.unwrap();
    let count = |node: &Node, cause| node.statistics().refusals.get(cause);

    // This waits in the listen queue, since the server cannot run before the next await.
    let mut waiting = TcpStream::connect(("127.0.0.1", id.pid.get() as u16)).unwrap();
    waiting.write_all(b"not a handshake").unwrap();
    // Below every descriptor that is open, so that none which closes meanwhile is of use.
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, 0, hard).unwrap();
    File::open("/dev/null").unwrap_err();

    let error = late.ping(id, PATIENCE).await.unwrap_err();
    assert_eq!((error.kind(), error.fix()), (ErrorKind::Exhausted, Some("raise `ulimit -n`")));
    assert_eq!(count(&late, Refusal::Resources), 1);
    until(|| count(&server, Refusal::Resources) > 0).await;
    early.ping(id, PATIENCE).await.unwrap();

    setrlimit(Resource::RLIMIT_NOFILE, soft, hard).unwrap();
    late.ping(id, PATIENCE).await.unwrap();
    until(|| count(&server, Refusal::Handshake) > 0).await;
}
