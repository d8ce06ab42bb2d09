//! Readings of a running node or of the kernel's LNet, and the rates between two, for `lnet top`.

mod kernel;
mod reading;
mod view;

use lnet_core::{Error, ErrorKind};
use lnet_kernel::Kernel;

use crate::{Client, control::Request};

pub use self::{
    reading::Reading,
    view::{Style, View},
};

/// Takes a reading of the `kernel`, or without one, of the server.
pub async fn read(client: &Client, kernel: Option<&Kernel>) -> Result<Reading, Error> {
    if let Some(kernel) = kernel {
        return lnet_setup::kernel::call(kernel, kernel::read).await;
    }
    let mut text = String::new();
    let mut keep = |part: &str| {
        text.push_str(part);
        Ok(true)
    };
    client.call(Request::Reading, &mut keep).await?;
    serde_json::from_str(&text).map_err(|_| {
        Error::new(ErrorKind::Protocol, "the running node gave no reading")
            .with_fix("restart it, so that both are the same release")
    })
}
