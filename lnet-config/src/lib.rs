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

mod config;
mod diagnostic;
mod files;
mod format;
mod host;
mod ip2nets;
mod model;
mod network_choice;
mod networks;
mod params;
mod peers;
mod planner;
mod read;
mod resolve;
mod routes;
mod shared_subnet;
mod source;
mod syntax;
mod udsp;
pub mod units;
mod write;

pub use config::{Config, Plan};
pub use diagnostic::{ConfigError, Warning};
pub use format::Format;
pub use host::{Host, Interface};
pub use params::{Accept, LnetSettings, O2ibSettings, TcpSettings, needs_restart};
pub use peers::Peer;
pub use resolve::LocalNi;
pub use routes::Route;
pub use syntax::expand::{expand_nids, read_nids};
pub use syntax::fold::fold_names;
pub use syntax::nid_set::NidSet;
pub use udsp::Rule;
pub use write::{Conversion, YamlLayout, YamlNode};
