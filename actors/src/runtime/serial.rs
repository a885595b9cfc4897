//! An actix actor whose handlers are plain `async fn`s, run one at a time. While one runs the mailbox is not read,
//! so its bound holds; and one that has begun goes on even if its sender has gone.

use std::rc::Rc;
use std::time::Duration;

use actix::fut::wrap_future;
use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, ArbiterHandle, AsyncContext, AtomicResponse, Context, Handler, Message,
};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::catching_panics;
use crate::error::{NodeError, Result};
use crate::metrics::InMailbox;

const MAILBOX_CAPACITY: usize = 64;

pub(crate) trait Behaviour: Handles<Tick> + Send + Sized + 'static {
    /// How often [`Tick`] comes.
    const PERIOD: Duration;

    /// Told of every error and panic of a handler, as the sender may not be listening.
    fn failed(&mut self, _error: &NodeError) {}
}

pub(crate) trait Handles<M> {
    type Reply: Send + 'static;

    async fn handle(&mut self, message: M) -> Result<Self::Reply>;
}

pub(crate) struct Tick;

pub(crate) struct Actix<B> {
    behaviour: Rc<Mutex<B>>,
    stop: CancellationToken,
}

impl<B: Behaviour> Actor for Actix<B> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.set_mailbox_capacity(MAILBOX_CAPACITY);
        context.run_interval(B::PERIOD, |_, context| Serial(context.address()).hint(Tick));
        context.spawn(wrap_future::<_, Self>(self.stop.clone().cancelled_owned()).map(|(), _, context| context.stop()));
    }
}

struct Envelope<M, R>(M, InMailbox, std::marker::PhantomData<R>);

impl<M, R: 'static> Message for Envelope<M, R> {
    type Result = Result<R>;
}

impl<B: Behaviour + Handles<M, Reply = R>, M: 'static, R: 'static> Handler<Envelope<M, R>> for Actix<B> {
    type Result = AtomicResponse<Self, Result<R>>;

    fn handle(&mut self, Envelope(message, waiting, _): Envelope<M, R>, _: &mut Context<Self>) -> Self::Result {
        drop(waiting);
        let (behaviour, stop) = (self.behaviour.clone(), self.stop.clone());
        AtomicResponse::new(Box::pin(wrap_future(async move {
            let mut behaviour = behaviour.lock().await;
            // Boxed, as each wrapper would put another copy of a large future on the stack.
            let reply = stop.run_until_cancelled(catching_panics(Box::pin(behaviour.handle(message)))).await;
            reply.ok_or(NodeError::Stopped)?.inspect_err(|error| behaviour.failed(error))
        })))
    }
}

/// The address of such an actor.
pub(crate) struct Serial<B: Behaviour>(Addr<Actix<B>>);

impl<B: Behaviour> Clone for Serial<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: Behaviour> Serial<B> {
    /// `stop` ends the actor, even in the middle of a handler.
    pub fn start(arbiter: &ArbiterHandle, behaviour: B, stop: CancellationToken) -> Self {
        Self(Actix::start_in_arbiter(arbiter, |_| Actix { behaviour: Rc::new(Mutex::new(behaviour)), stop }))
    }

    /// Waits for room in the mailbox, and then for the reply.
    pub async fn ask<M: Send + 'static>(&self, message: M) -> Result<<B as Handles<M>>::Reply>
    where
        B: Handles<M>,
    {
        self.0.send(Envelope(message, InMailbox::of::<B>(), std::marker::PhantomData)).await?
    }

    /// For a message that will come again, and so may be lost if the mailbox is full.
    pub fn hint<M: Send + 'static>(&self, message: M)
    where
        B: Handles<M>,
    {
        _ = self.0.try_send(Envelope(message, InMailbox::of::<B>(), std::marker::PhantomData));
    }
}
