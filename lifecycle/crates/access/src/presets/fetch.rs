//! One bounded request to a registry, with no credentials.

use std::net::IpAddr;

use anyhow::{Context, Result, anyhow};
use http_body_util::{BodyExt, Limited};
use hyper::header::LOCATION;
use palisade_http::{BareUrl, Client, Error, Request};

const MAX_PAGE: usize = 4 * 1024 * 1024;
/// npm's short listing, and Python's page of links.
const FORMATS: &str = "application/vnd.npm.install-v1+json, text/html, */*;q=0.5";

pub(super) enum Page {
    Found(String),
    Moved(String),
    /// It wants a login, or has no such page.
    Unavailable,
    Failed(u16),
}

pub(super) async fn fetch(client: &Client, method: &'static str, url: &BareUrl, addresses: &[IpAddr]) -> Result<Page> {
    let request = Request::new(method, url.to_string().parse()?).header("Accept", FORMATS);
    let response =
        client.open_at(&request, addresses).await.map_err(|(Error::Unsent(why) | Error::Unanswered(why))| why)?;
    match response.status().as_u16() {
        200..300 => {
            let body = Limited::new(response.into_body(), MAX_PAGE).collect().await.map_err(|error| anyhow!(error))?;
            Ok(Page::Found(String::from_utf8_lossy(&body.to_bytes()).into_owned()))
        }
        300..400 => {
            let location =
                response.headers().get(LOCATION).context("the server sent a redirect with no destination")?;
            Ok(Page::Moved(location.to_str()?.into()))
        }
        400..429 | 501 => Ok(Page::Unavailable),
        status => Ok(Page::Failed(status)),
    }
}
