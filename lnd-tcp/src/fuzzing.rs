//! The handshake and the reader without a socket, for the fuzz targets.

use std::{
    io::Read,
    task::{Context, Waker},
};

use lnet_core::{
    Error, ErrorKind, ProcessId,
    driver::{Ni, Terms, Verdict},
};

use crate::{
    proto::{
        handshake::{self, Session},
        hello::{Hello, Kind, Request, Version},
    },
    reader::Reader,
};

/// Takes a request and a hello off `input`. Gives the sender, and whether its NIDs are large.
pub fn handshake(ni: &Ni, input: &mut &[u8]) -> Option<(ProcessId, bool)> {
    let (whole, own) = (*input, ProcessId::new(ni.nid(), ni.pid()));
    let (version, len) = Request::decode_prefix(*input.first_chunk()?).ok()?;
    let target = Request::decode_rest(version, &input.split_off(..8 + len)?[8..]).ok()?;
    if version == Version::Short {
        assert!(whole.starts_with(&Request::encode(target)));
    }
    let hello = read_hello(input)?;
    assert_eq!(read_hello(&mut &hello.encode(target)[..]), Some(hello));

    // As the answer to a hello of ours, it is taken only from the process that we asked for.
    let peer = handshake::sender(&hello);
    for kind in [Kind::Control, Kind::BulkIn, Kind::BulkOut] {
        for wanted in [peer, own] {
            let sent = handshake::greeting(own, ni.stamp(), wanted, kind);
            if let Ok(true) = handshake::is_accepted(&sent, &hello, wanted) {
                assert_eq!((peer, hello.kind), (wanted, Some(kind.mirror())));
            }
        }
    }
    // Repeating it never gives the peer two control connections, or any number of others.
    let mut session = Session { run: Some((hello.stamp, hello.version)), ..Session::default() };
    for _ in 0..300 {
        match handshake::judge(own, &hello, false, &session) {
            Verdict::Join => session.kinds.push(hello.kind?),
            Verdict::Replace | Verdict::Refuse => break,
        }
    }
    assert!(session.kinds.len() < if hello.kind == Some(Kind::Control) { 2 } else { 300 });
    Some((peer, hello.version == Version::Large))
}

fn read_hello(input: &mut &[u8]) -> Option<Hello> {
    let (version, len) = Hello::decode_prefix(*input.first_chunk()?).ok()?;
    let (hello, obsolete) = Hello::decode_rest(version, &input.split_off(..8 + len)?[8..]).ok()?;
    input.split_off(..obsolete).map(|_| hello)
}

/// Reads a stream that arrives in `pieces`, and then closes. Gives the cookies to acknowledge.
pub fn read<'a>(
    ni: &Ni,
    (peer, large): (ProcessId, bool),
    look_ahead: usize,
    mut pieces: impl Iterator<Item = &'a [u8]>,
) -> Result<Vec<u64>, Error> {
    let version = if large { Version::Large } else { Version::Short };
    let (mut reader, mut ahead) = (Reader::new(peer, version), vec![0; look_ahead]);
    let core = ni
        .open_connection(peer, Terms::new(ni.stamp()), |_| Verdict::Join)
        .ok_or_else(Error::shut_down)?;
    let context = &mut Context::from_waker(Waker::noop());
    let result = pieces.try_for_each(|mut piece| {
        while !piece.is_empty() {
            let count = reader
                .with_buffers(&mut ahead, |buffers| piece.read_vectored(buffers))
                .unwrap_or(0);
            assert!(count > 0, "a read with no room would pass for the end of the stream");
            reader.handle_read(
                context,
                &mut core.batch(tokio::time::Instant::now()),
                count,
                &ahead,
            )?;
        }
        Ok(())
    });
    reader.fail(&Error::new(ErrorKind::ConnectionLost, "the stream has ended"));
    result.map(|()| std::mem::take(&mut reader.cookies))
}
