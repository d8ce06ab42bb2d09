//! An NI's sets of shared queues, and the choice of one for a new connection.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use lnet_core::driver::Ni;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use parking_lot::Mutex;

use crate::background::{Blocking, Job};
use crate::device::{Port, Shortage};
use crate::memory;
use crate::verbs::{Place, SharedQueues, SharedShape};

/// A set lasts as long as any of its connections.
#[derive(Default)]
pub(crate) struct Queues {
    /// With the index of each one's shard.
    sets: Mutex<Vec<(usize, Weak<SharedQueues>)>>,
    /// So that connections which come together do not each add a set.
    adding: tokio::sync::Mutex<()>,
}

impl Queues {
    /// A place for a connection of at most `depth`, and the index of the shard that must run it.
    /// Cancel-safe.
    pub(crate) async fn take_place(
        &self,
        ni: &Ni,
        port: &Port,
        depth: u8,
    ) -> Result<(Blocking<Place>, usize), Shortage> {
        let (turn, _adding) = (ni.next_shard_index(), self.adding.lock().await);
        memory::follow_limit();
        // A set for every shard would leave a low limit nothing for transfers.
        let is_tight = memory::is_tight();
        let mut earlier = 0;
        for (shard, set) in self.live().into_iter().filter(|(shard, _)| is_tight || *shard == turn)
        {
            match set.take_place(&port.device.domain) {
                Some(place) => return Ok((Blocking::new(place), shard)),
                None => earlier += 1,
            }
        }
        let shape = |earlier| port.sizing().shared_shape(depth, earlier, is_tight);
        let shape =
            Some(shape(earlier)).filter(|&shape| has_room(shape)).unwrap_or_else(|| shape(0));
        // A task on the shard sees which CPUs the shard may use.
        let cpus = ni.shard(turn).spawn(async { own_cpus() }).await.unwrap_or_default();
        let set = create(port, shape, cpus).await?;
        let place = Blocking::new(set.take_place(&port.device.domain).expect("it is new"));
        ni.shard(turn).spawn(set.task(ni.shard(turn).busy_poll()));
        self.sets.lock().push((turn, Arc::downgrade(&set)));
        Ok((place, turn))
    }

    /// The NI stops, or its device has gone.
    pub(crate) fn retire(&self) {
        for (_, set) in self.live() {
            set.retire();
        }
    }

    fn live(&self) -> Vec<(usize, Arc<SharedQueues>)> {
        let mut sets = self.sets.lock();
        sets.retain(|(_, set)| set.strong_count() > 0);
        sets.iter().filter_map(|(shard, set)| Some((*shard, set.upgrade()?))).collect()
    }
}

/// The caller must run the set's [task](SharedQueues::task).
pub(crate) async fn create(
    port: &Port,
    shape: SharedShape,
    cpus: CpuSet,
) -> Result<Blocking<Arc<SharedQueues>>, Shortage> {
    static SETS: AtomicUsize = AtomicUsize::new(0);
    let locked = memory::reserve_rings(shape.locked_bytes()).await.map_err(Shortage::of_budget)?;
    let turn = std::process::id() as usize + SETS.fetch_add(1, Relaxed);
    let (domain, vector) = (port.device.domain.clone(), vector_for(&cpus, turn));
    let create = move || {
        let created = memory::with_eviction(|| SharedQueues::new(&domain, shape, vector));
        let mut set = created.map_err(|error| {
            Shortage::of_call(&format!("create a completion queue on {}", domain.name()), &error)
        })?;
        set.keep(locked);
        Ok(Blocking::new(Arc::new(set)))
    };
    Job::start_near(cpus, create).await
}

pub(crate) fn own_cpus() -> CpuSet {
    sched_getaffinity(Pid::from_raw(0)).unwrap_or_default()
}

fn has_room(shape: SharedShape) -> bool {
    memory::has_room_for_rings(shape.locked_bytes() + shape.each.locked_bytes())
}

/// Drivers give the interrupt of vector N to CPU N. Sets whose shard may use several take turns.
fn vector_for(cpus: &CpuSet, turn: usize) -> usize {
    let cpus: Vec<_> = (0..CpuSet::count()).filter(|&cpu| cpus.is_set(cpu) == Ok(true)).collect();
    turn.checked_rem(cpus.len()).map_or(turn, |index| cpus[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn completions_interrupt_the_cpus_of_their_shard() {
        let vectors = |allowed: &[usize]| {
            let mut cpus = CpuSet::new();
            for &cpu in allowed {
                cpus.set(cpu).unwrap();
            }
            [10, 11, 12].map(|turn| vector_for(&cpus, turn))
        };
        assert_eq!(vectors(&[37]), [37; 3]);
        assert_eq!(vectors(&[16, 17, 48]), [17, 48, 16]);
        assert_eq!(vectors(&[]), [10, 11, 12]);
    }
}
