//! One netlink question and its answer. The netlink crates have no DCB messages.

use std::os::fd::AsRawFd;

use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

const HEADER: usize = 16;
const NLMSG_ERROR: u16 = 2;
const NLM_F_REQUEST: u16 = 1;
pub(super) const NLA_F_NESTED: u16 = 1 << 15;
const NLA_TYPE_MASK: u16 = (1 << 14) - 1;

/// The attributes of the reply, which come after a `head` as long as the request's.
pub(super) fn ask<const N: usize>(
    protocol: SockProtocol,
    kind: u16,
    head: [u8; N],
    attributes: &[u8],
) -> Option<Vec<u8>> {
    let socket =
        socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol).ok()?;
    let length = (HEADER + head.len() + attributes.len()) as u32;
    let header = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &NLM_F_REQUEST.to_ne_bytes()];
    let request = [&header.concat()[..], &[0; 8], &head, attributes].concat();
    send(socket.as_raw_fd(), &request, MsgFlags::empty()).ok()?;
    // The kernel answers within `send`.
    let mut reply = vec![0; 32 << 10];
    let length = recv(socket.as_raw_fd(), &mut reply, MsgFlags::MSG_DONTWAIT).ok()?;
    let attributes = reply.get(HEADER + head.len()..length)?;
    (reply[4..6] != NLMSG_ERROR.to_ne_bytes()).then(|| attributes.to_vec())
}

pub(super) fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = (4 + value.len()) as u16;
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub(super) fn string(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, &[value.as_bytes(), &[0]].concat())
}

/// The values of every attribute of one kind, up to the first that is malformed.
pub(super) fn all(mut bytes: &[u8], wanted: u16) -> impl Iterator<Item = &[u8]> {
    let next = move || {
        let length = usize::from(u16::from_ne_bytes(array(bytes, 0)?));
        let kind = u16::from_ne_bytes(array(bytes, 2)?) & NLA_TYPE_MASK;
        let value = bytes.get(4..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind, value))
    };
    std::iter::from_fn(next).filter(move |&(kind, _)| kind == wanted).map(|(_, value)| value)
}

pub(super) fn find(bytes: &[u8], kind: u16) -> Option<&[u8]> {
    all(bytes, kind).next()
}

pub(super) fn array<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// The message type of a generic netlink family.
pub(super) fn family(name: &str) -> Option<u16> {
    const GENL_ID_CTRL: u16 = 16;
    const CTRL_CMD_GETFAMILY: u8 = 3;
    const CTRL_ATTR_FAMILY_ID: u16 = 1;
    const CTRL_ATTR_FAMILY_NAME: u16 = 2;
    let name = string(CTRL_ATTR_FAMILY_NAME, name);
    let reply =
        ask(SockProtocol::NetlinkGeneric, GENL_ID_CTRL, [CTRL_CMD_GETFAMILY, 1, 0, 0], &name)?;
    array(find(&reply, CTRL_ATTR_FAMILY_ID)?, 0).map(u16::from_ne_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_running_kernel_names_its_own_control_family() {
        assert_eq!(family("nlctrl"), Some(16));
        assert_eq!(family("no-such-family"), None);
    }

    #[test]
    fn attributes_end_at_a_length_that_does_not_fit() {
        let good = [attribute(1, b"a"), attribute(2 | NLA_F_NESTED, b"bcdef")].concat();
        assert_eq!(find(&good, 2), Some(&b"bcdef"[..]));
        assert_eq!(find(&good[..good.len() - 4], 2), None);
        assert_eq!(find(&[0; 16], 0), None);
    }
}
