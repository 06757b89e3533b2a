//! Lets failover borrow the copy of a request that a retry layer right outside it has made, so
//! that a healthy call is copied once for the whole stack.
//!
//! The two must be adjacent: a layer between them might change the request. That is why the offer
//! names the type of the service that may take it up.

use std::{
    any::{Any, TypeId},
    cell::Cell,
    task::Poll,
};

use super::Entered;

thread_local! {
    static OFFERED_TO: Cell<Option<TypeId>> = const { Cell::new(None) };
    static IS_WANTED: Cell<bool> = const { Cell::new(false) };
    static LENT: Cell<Option<Box<dyn Any>>> = const { Cell::new(None) };
}

/// Offers a copy to a service of type `S` that is called while the guard lives.
///
/// Whenever its future is then pending, check [`is_wanted`], and if so [`lend`] and poll again.
#[inline]
pub fn offer<S: 'static>(has_copy: bool) -> Entered<Option<TypeId>> {
    Entered::new(&OFFERED_TO, has_copy.then(TypeId::of::<S>))
}

/// Whether the caller of a service of type `S` will lend a copy of the request.
#[inline]
pub fn is_offered<S: 'static>() -> bool {
    OFFERED_TO.take() == Some(TypeId::of::<S>())
}

/// Whether the future that has just been polled is waiting to [`borrow`].
#[inline]
pub fn is_wanted() -> bool {
    IS_WANTED.take()
}

/// Leaves the copy for the future to take.
pub fn lend<C: 'static>(copy: Option<C>) {
    LENT.set(copy.map(|copy| Box::new(copy) as _));
}

/// Takes the copy that was offered. After `Pending`, return at once: the lender polls again.
pub fn borrow<C: 'static>() -> Poll<C> {
    let lent = LENT.take().and_then(|copy| copy.downcast().ok());
    IS_WANTED.set(lent.is_none());
    lent.map_or(Poll::Pending, |copy| Poll::Ready(*copy))
}
