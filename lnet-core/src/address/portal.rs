use std::fmt;

/// One of a node's 64 mailboxes. Portal 0 belongs to LNet itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Portal(u8);

impl Portal {
    pub(crate) const COUNT: usize = 64;

    /// The portal at `index`. `None` above 63.
    pub const fn new(index: u32) -> Option<Self> {
        if index < Self::COUNT as u32 { Some(Self(index as u8)) } else { None }
    }

    /// The portal's index.
    pub const fn get(self) -> u32 {
        self.0 as u32
    }
}

impl fmt::Display for Portal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "portal {}", self.0)
    }
}

/// The 64 bits by which a message picks an entry on a portal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MatchBits(pub u64);
