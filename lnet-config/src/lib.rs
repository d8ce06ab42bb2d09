//! Reads LNet's configuration and works out what it means on a host.
//!
//! A [`Config`] comes from modprobe files, lnetctl YAML, TOML or a bare `networks=` string.
//! Reading checks only the text. [`Config::resolve`] then matches it against a [`Host`], real or
//! described, to give the local NIs, and [`Config::plan`] to give its routes and peers as well.
//!
//! ```
//! use lnet_config::{Config, Host, Interface};
//!
//! let config = Config::parse("lnet.conf", "options lnet networks=o2ib(ens2),tcp(ens2)")?;
//! let host = Host::new([Interface::new("ens2", [("10.0.0.5".parse()?, 24)])]);
//! let nis = config.resolve(&host)?;
//! assert_eq!(nis[0].nid.to_string(), "10.0.0.5@o2ib");
//! assert_eq!(nis[1].nid.to_string(), "10.0.0.5@tcp");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! No setting is ignored in silence: it takes effect, appears in [`Config::warnings`], or is a
//! [`ConfigError`].

#![forbid(unsafe_code)]

mod brackets;
mod config;
mod diagnostic;
mod draft;
mod expand;
mod files;
mod fold;
mod format;
mod host;
mod ip2nets;
mod marked_lines;
mod modprobe;
mod networks;
mod nid_set;
mod params;
mod peers;
mod plan;
mod resolve;
mod routes;
mod routes_file;
mod settings;
mod source;
mod toml_file;
mod udsp;
mod write;
mod yaml;

pub use config::Config;
pub use diagnostic::{ConfigError, Warning};
pub use expand::{expand_nids, read_nids};
pub use fold::fold_names;
pub use format::Format;
pub use host::{Host, Interface};
pub use nid_set::NidSet;
pub use peers::Peer;
pub use plan::Plan;
pub use resolve::LocalNi;
pub use routes::Route;
pub use settings::{Accept, LnetSettings, O2ibSettings, TcpSettings};
pub use udsp::Rule;
pub use write::Conversion;
