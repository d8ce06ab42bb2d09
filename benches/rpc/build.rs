//! Generates tonic's client and server, without `protoc`.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    let method = |name: &str| {
        let method = Method::builder().name(name.to_lowercase()).route_name(name);
        let method = method.input_type("crate::Payload").output_type("crate::Payload");
        method.codec_path("tonic_prost::ProstCodec").build()
    };
    let service = Service::builder().name("Bench").package("bench");
    let service =
        ["Echo", "Write", "Read"].map(method).into_iter().fold(service, |s, m| s.method(m));
    Builder::new().compile(&[service.build()]);
}
