use std::time::Duration;

/// A fuzzer's bytes, read as choices. After their end every choice is the first.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn flag(&mut self) -> bool {
        self.byte() & 1 == 1
    }

    pub fn below(&mut self, count: usize) -> usize {
        usize::from(self.byte()) % count
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// A length, and then that many bytes.
    pub fn bytes(&mut self) -> &'a [u8] {
        let len = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..len).unwrap_or_default()
    }

    /// Mostly small, and otherwise next to a power of two, where limits lie.
    pub fn number(&mut self) -> u64 {
        match self.byte() {
            small @ ..128 => u64::from(small) % 16,
            exact @ ..192 => 1 << (exact - 128),
            near if self.flag() => (1 << (near - 192)) + 1,
            near => u64::MAX >> (near - 192),
        }
    }

    pub fn word(&mut self) -> u32 {
        self.number().try_into().unwrap_or(u32::MAX)
    }

    pub fn pause(&mut self) -> Duration {
        Duration::from_millis(self.pick(&[1, 20, 400, 1100, 5000, 13_000]))
    }

    /// Takes one of `items`.
    pub fn remove<T>(&mut self, items: &mut Vec<T>) -> Option<T> {
        (!items.is_empty()).then(|| items.remove(self.below(items.len())))
    }
}
