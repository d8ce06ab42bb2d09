//! What the fuzz targets cannot reach through the public API.

use crate::wire::{self, BYTE_LENGTHS, Reply, Request, RequestBody, Service};

/// Whatever decodes as a message, or as a list of servers, must come back from its own encoding.
pub fn round_trip(bytes: &[u8]) {
    for service in Service::ALL {
        if let Some(request) = Request::decode(service, bytes)
            && !matches!(request.body, RequestBody::Refused(..))
        {
            let request = Request { features: BYTE_LENGTHS, ..request };
            assert_eq!(Request::decode(service, &request.encode()), Some(request));
        }
        if let Some(reply) = Reply::decode(service, bytes) {
            assert_eq!(Reply::decode(service, &reply.encode(service)), Some(reply));
        }
    }
    if let Some(servers) = wire::decode_destinations(bytes) {
        assert!(wire::encode_destinations(&servers).is_ok_and(|again| bytes.starts_with(&again)));
    }
}
