//! Registrations that are made at first use and kept until their memory is wanted.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::budget::{Budget, Charge, Evict, Role};

/// How long a shard waits for an entry. An eviction holds the lock while it waits for the device.
const BRIEFLY: Duration = Duration::from_micros(20);

/// One range of memory on one device, registered or not. `R` is the registration.
pub(crate) struct Entry<R> {
    budget: Arc<Budget>,
    /// What registering it pins.
    bytes: usize,
    /// It serves one transfer, so the end of that lease ends the registration.
    is_single_use: bool,
    state: Mutex<State<R>>,
}

/// A transfer's use of an entry, which stays registered meanwhile.
pub(crate) struct Lease<R> {
    entry: Arc<Entry<R>>,
    role: Role,
    /// Always there until the drop, which must let go of it before the entry counts as idle.
    registered: Option<Arc<Registered<R>>>,
}

struct State<R> {
    registered: Option<Arc<Registered<R>>>,
    /// Leases in each role.
    users: [usize; 2],
}

struct Registered<R> {
    // Declared first: the kernel must have the bytes back before the budget offers them again.
    registration: R,
    _charge: Charge,
}

impl<R: Send + Sync + 'static> Entry<R> {
    pub(crate) fn new(budget: Arc<Budget>, bytes: usize, is_single_use: bool) -> Arc<Self> {
        let state = Mutex::new(State { registered: None, users: [0; 2] });
        Arc::new(Self { budget, bytes, is_single_use, state })
    }

    /// A lease that needs no call to the device, if there can be one.
    pub(crate) fn lease_if_registered(self: &Arc<Self>, role: Role) -> Option<Lease<R>> {
        let mut state = self.state.try_lock_for(BRIEFLY)?;
        state.registered.is_some().then(|| self.occupy(&mut state, role))?
    }

    /// What a lease would add to the role's busy bytes.
    pub(crate) fn cost(&self, role: Role) -> usize {
        let is_in_use =
            self.state.try_lock_for(BRIEFLY).is_some_and(|state| state.users[role as usize] > 0);
        if is_in_use { 0 } else { self.bytes }
    }

    /// Calls `register` if need be. `None` means that memory is short until some transfer ends.
    /// `on_shortage` hears of that, and of every eviction.
    pub(crate) fn lease(
        self: &Arc<Self>,
        role: Role,
        register: impl Fn() -> io::Result<R>,
        on_shortage: impl Fn(),
    ) -> io::Result<Option<Lease<R>>> {
        let mut state = self.state.lock();
        if state.registered.is_none() {
            // Registering is slow and may evict other entries, so it is done unlocked.
            drop(state);
            let Some(registered) = self.register(role, register, &on_shortage)? else {
                on_shortage();
                return Ok(None);
            };
            state = self.state.lock();
            state.registered.get_or_insert_with(|| Arc::new(registered));
        }
        let lease = self.occupy(&mut state, role);
        if lease.is_none() {
            on_shortage();
        }
        Ok(lease)
    }

    fn occupy(self: &Arc<Self>, state: &mut State<R>, role: Role) -> Option<Lease<R>> {
        if state.users[role as usize] == 0 && !self.budget.occupy(role, self.bytes) {
            return None;
        }
        state.users[role as usize] += 1;
        Some(Lease { entry: self.clone(), role, registered: state.registered.clone() })
    }

    fn register(
        self: &Arc<Self>,
        role: Role,
        register: impl Fn() -> io::Result<R>,
        on_shortage: impl Fn(),
    ) -> io::Result<Option<Registered<R>>> {
        while self.budget.has_share(role, self.bytes) {
            let owner: Weak<dyn Evict> = Arc::downgrade(self) as Weak<Self>;
            let Some(charge) = self.budget.charge(self.bytes, role, owner) else {
                if !self.budget.evict_one() {
                    break;
                }
                on_shortage();
                continue;
            };
            match register() {
                Ok(registration) => return Ok(Some(Registered { registration, _charge: charge })),
                Err(error) => {
                    drop(charge);
                    if !(error.kind() == io::ErrorKind::OutOfMemory && self.budget.back_off()) {
                        return Err(error);
                    }
                }
            }
        }
        Ok(None)
    }
}

impl<R: Send + Sync> Evict for Entry<R> {
    fn evict(&self) -> bool {
        // The lock is held throughout, so whoever finds the entry empty finds its bytes returned.
        let mut state = self.state.lock();
        state.users == [0; 2] && state.registered.take().is_some()
    }
}

impl<R> Lease<R> {
    pub(crate) fn role(&self) -> Role {
        self.role
    }

    /// Whether dropping it calls the device.
    pub(crate) fn is_single_use(&self) -> bool {
        self.entry.is_single_use
    }
}

impl<R> std::ops::Deref for Lease<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.registered.as_ref().expect("taken only on drop").registration
    }
}

impl<R> Drop for Lease<R> {
    fn drop(&mut self) {
        self.registered = None;
        let mut state = self.entry.state.lock();
        state.users[self.role as usize] -= 1;
        if state.users[self.role as usize] == 0 {
            self.entry.budget.vacate(self.role, self.entry.bytes);
        }
    }
}
