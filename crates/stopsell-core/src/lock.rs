//! Locks a mutex even if it is poisoned. The panic that poisoned it is reported by its own thread.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub fn lock_ignoring_poison<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
