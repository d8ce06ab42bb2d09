//! Addresses are serialised as the text that people write.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Net, Nid, ProcessId, Target};

macro_rules! as_text {
    ($($address:ty),+) => {$(
        impl Serialize for $address {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $address {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    )+};
}

as_text!(Net, Nid, ProcessId, Target);
