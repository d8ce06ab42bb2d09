//! Typed calls over LNet, with bulk data that the server pulls or pushes when it is ready.
//!
//! A [`Request`] is a serde type with a name and a reply. An [`Endpoint`] serves the requests that
//! it has handlers for, and [calls](Endpoint::call) other endpoints. Whatever the network loses is
//! sent again, and a request still runs at most once: see [`Error::may_have_run`].
//!
//! | Bulk | The caller | The handler |
//! |---|---|---|
//! | Buffers to the server | [`Call::send`] | [`Context::pull`] or [`Context::reader`] |
//! | Buffers from it | [`Call::receive`] | [`Context::push`] or [`Context::writer`] |
//! | A stream to it | [`Call::upload`] | [`Context::reader`] |
//! | A stream from it | [`Call::download`] | [`Context::writer`] |
//! | Through it to the next server | | [`Context::relay`] |
//!
//! ```
//! use lnet_core::{Buffer, Node};
//! use lnet_rpc::{Context, Endpoint, Error, Request};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Shout;
//!
//! impl Request for Shout {
//!     const NAME: &'static str = "example.shout";
//!     type Reply = usize;
//! }
//!
//! async fn shout(_: Shout, context: Context) -> Result<usize, Error> {
//!     let mut text = context.pull(0, Buffer::zeroed(4096)).await?;
//!     text.make_ascii_uppercase();
//!     let len = text.len();
//!     context.push(0, text).await?;
//!     Ok(len)
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Error> {
//! # let node = Node::builder().start().await?;
//! let endpoint = Endpoint::builder().handle(shout).start(&node).await?;
//!
//! let call = endpoint.call(endpoint.address(), &Shout).send([Buffer::copy_of(b"hello")]);
//! let answer = call.receive([Buffer::zeroed(4096)]).await?;
//! assert_eq!(answer.reply, 5);
//! assert_eq!(&answer.buffers[0][..answer.len], b"HELLO");
//!
//! endpoint.shutdown().await;
//! node.shutdown().await;
//! # Ok(()) }
//! ```

#![forbid(unsafe_code)]

mod builder;
mod bulk;
mod client;
mod encoding;
mod endpoint;
mod error;
mod metadata;
mod metrics;
mod peers;
mod post;
mod refuser;
mod server;
mod service;
mod table;
mod wire;

pub use builder::Builder;
pub use bulk::{Reader, Relay, Writer};
pub use client::{Call, Download, Receive, Received, Upload};
pub use endpoint::Endpoint;
pub use error::{Error, ErrorKind};
pub use metadata::{Head, Metadata};
pub use metrics::{MethodMetrics, Metrics};
pub use peers::PeerEvent;
use serde::{Serialize, de::DeserializeOwned};
pub use server::Context;
pub use service::Service;

/// A type of request.
///
/// It and its reply travel as MessagePack, with fields and variants by name, so two builds need not
/// agree on their order. A field that the receiver does not know is passed over, and one that the
/// sender does not know needs `#[serde(default)]`. Any other difference that would change a value is
/// an [`ErrorKind::Encoding`] error that names the field.
pub trait Request: Serialize + DeserializeOwned + 'static {
    /// Picks the handler. Names that start with `lnet.` are reserved.
    const NAME: &'static str;
    /// What the handler answers.
    type Reply: Serialize + DeserializeOwned + Send + 'static;
}
