//! Reading from Stripe's API: the [`Api`] trait, its HTTP client, and an account's webhook endpoints.

mod api;
mod client;
mod endpoints;
mod http;
mod throttle;

pub use api::{API_VERSION, Api, ApiError, ApiFuture, Reply, Request};
pub(crate) use client::{Client, Dated, Page};
pub use endpoints::{Endpoint, endpoints};
pub use http::HttpApi;
