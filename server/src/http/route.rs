//! The declaration of a route. The router, the guard and the OpenAPI document are all made from these.

use actix_web::http::Method;
use actix_web::{FromRequest, Handler, Responder, web};
use gamay_actors::Right;

pub const JSON: &str = "application/json";

/// What a caller must have.
#[derive(Clone, Copy)]
pub enum Need {
    /// Nothing. The route answers during recovery too, and so has no node and no caller.
    Public,
    /// Any user's credentials. The handler shows only what `ReqData<Caller>` may see.
    SignedIn,
    /// The right on the `{table}` of the path.
    Table(Right),
    /// The right on the table that this parameter of the URL names.
    TableIn(&'static str, Right),
    /// The right on the table that has the name of the path's `{schema}`.
    Schema(Right),
    /// The right on `*`.
    Node(Right),
}

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    pub need: Need,
    pub summary: &'static str,
    /// Those that the path does not show.
    pub parameters: Vec<Parameter>,
    /// The media type of the request's body, and what it holds.
    pub body: Option<(&'static str, &'static str)>,
    /// The media type of a successful reply.
    pub reply: &'static str,
    pub handler: actix_web::Route,
}

pub struct Parameter {
    pub name: &'static str,
    /// `query` or `header`.
    pub place: &'static str,
    pub is_required: bool,
    pub meaning: &'static str,
}

macro_rules! constructors {
    ($($name:ident $method:ident),*) => {$(
        pub fn $name<F, Args>(path: &'static str, need: Need, summary: &'static str, handler: F) -> Self
        where
            F: Handler<Args, Output: Responder + 'static>,
            Args: FromRequest + 'static,
        {
            let (method, handler) = (Method::$method, web::to(handler));
            Self { method, path, need, summary, parameters: Vec::new(), body: None, reply: JSON, handler }
        }
    )*};
}

impl Route {
    constructors!(get GET, head HEAD, post POST, put PUT, delete DELETE);

    pub fn query(self, name: &'static str, meaning: &'static str) -> Self {
        self.with(Parameter { name, place: "query", is_required: false, meaning })
    }

    pub fn required_query(self, name: &'static str, meaning: &'static str) -> Self {
        self.with(Parameter { name, place: "query", is_required: true, meaning })
    }

    pub fn header(self, name: &'static str, meaning: &'static str) -> Self {
        self.with(Parameter { name, place: "header", is_required: false, meaning })
    }

    pub fn takes(self, media_type: &'static str, meaning: &'static str) -> Self {
        Self { body: Some((media_type, meaning)), ..self }
    }

    pub fn gives(self, media_type: &'static str) -> Self {
        Self { reply: media_type, ..self }
    }

    fn with(mut self, parameter: Parameter) -> Self {
        self.parameters.push(parameter);
        self
    }
}
