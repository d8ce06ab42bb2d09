mod frames;
mod handshake;
mod pair;
mod session;
mod wire;
