//! What is known about one tunnel or request. It is counted and logged when dropped, however the exchange ended.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use hyper::header::CONTENT_TYPE;
use hyper::{Method, Response, Uri};
use palisade_policies::hosts::{Exemption, Rule};
use palisade_policies::text::printable;

use super::format::Field;
use crate::connection::Client;
use crate::dial::Route;
use crate::failure::Failure;
use crate::policy::{Cure, Destination, Permit, Refusal, Way};
use crate::shared::Shared;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Allowed,
    Audited,
    Denied,
    Failed,
}

pub(crate) struct Record {
    shared: Arc<Shared>,
    discarded: bool,
    pub(super) started: Instant,
    pub(super) client: Option<IpAddr>,
    pub(super) socks: bool,
    pub(super) intercepted: bool,
    pub(super) method: Option<Method>,
    pub(super) destination: Option<Destination>,
    /// Of a request. It ends at the `?`, if there was one.
    pub(super) path: Option<Field>,
    pub(super) verdict: Verdict,
    /// The entry that allowed or denied it.
    pub(super) entry: Option<Rule>,
    /// The id of the refusal.
    pub(super) refusal: Option<&'static str>,
    /// The one that a refused destination lacks.
    pub(super) exemption: Option<Box<Exemption>>,
    pub(super) detail: Option<Cow<'static, str>>,
    /// What the client was told, or 0.
    pub(super) status: u16,
    pub(super) route: Option<Route>,
    pub(super) content_type: Option<Field>,
    pub(super) up: u64,
    pub(super) down: u64,
}

impl Record {
    pub(crate) fn unparsed(client: &Client) -> Self {
        Self {
            shared: Arc::clone(&client.shared),
            discarded: false,
            started: Instant::now(),
            client: client.address,
            socks: false,
            intercepted: false,
            method: None,
            destination: None,
            path: None,
            verdict: Verdict::Failed,
            entry: None,
            refusal: None,
            exemption: None,
            detail: None,
            status: 0,
            route: None,
            content_type: None,
            up: 0,
            down: 0,
        }
    }

    pub(crate) fn http(client: &Client, method: &Method) -> Self {
        let mut record = Self::unparsed(client);
        record.method = Some(method.clone());
        record
    }

    pub(crate) fn socks(client: &Client) -> Self {
        let mut record = Self::http(client, &Method::CONNECT);
        record.socks = true;
        record
    }

    pub(crate) fn intercepted(client: &Client, method: &Method, to: &Destination) -> Self {
        let mut record = Self::http(client, method);
        (record.intercepted, record.destination) = (true, Some(to.clone()));
        record
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    /// Asks the policy in force, and notes its answer.
    pub(crate) fn decide(&mut self, destination: Destination, way: Way) -> Result<Permit, Refusal> {
        let destination = self.destination.insert(destination);
        let permit = self.shared.state.borrow().decide(destination, way)?;
        self.entry = permit.rule().cloned();
        self.verdict = if self.entry.is_some() { Verdict::Allowed } else { Verdict::Audited };
        Ok(permit)
    }

    pub(crate) fn set_path(&mut self, uri: &Uri) {
        if self.shared.log.is_some() {
            self.path = Some(Field::new(uri.path().as_bytes(), if uri.query().is_some() { "?" } else { "" }));
        }
    }

    pub(crate) fn established(&mut self, route: Route) {
        (self.status, self.route) = (200, Some(route));
        // Only now, so that a learnt list has no names that led nowhere.
        if let Some(destination) = self.destination.as_ref().filter(|_| self.verdict == Verdict::Audited) {
            self.shared.audited.add(destination, &Refusal::Unlisted, None);
        }
    }

    pub(crate) fn answered<B>(&mut self, route: Route, response: &Response<B>) {
        self.established(route);
        self.status = response.status().as_u16();
        let fields = response.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
        self.count(0, ("HTTP/1.1 200 OK\r\n\r\n".len() + fields.sum::<usize>()) as u64);
        if self.shared.log.is_some() {
            let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| {
                value.as_bytes().split(|&byte| byte == b';').next().filter(|media_type| !media_type.is_empty())
            });
            self.content_type = media_type.map(|media_type| Field::new(media_type, ""));
        }
    }

    /// Notes a failure, and gives the line that explains it to the client.
    pub(crate) fn fail(&mut self, failure: &Failure) -> String {
        // A tunnel that is refused for its first bytes has had its 200 already.
        if self.status != 200 {
            self.status = failure.status().as_u16();
        }
        self.verdict = Verdict::Failed;
        let subject = self.destination.as_ref().map_or("this".into(), Destination::to_string);
        let detail = format!("{subject} {failure}");
        let mut line = format!("Palisade: {detail}.");
        self.detail = Some(detail.into());
        if let (Failure::Refused(refusal), Some(destination)) = (failure, &self.destination) {
            (self.verdict, self.refusal) = (Verdict::Denied, Some(refusal.id()));
            self.entry = if let Refusal::Denied(rule) = refusal { Some(rule.clone()) } else { None };
            let lacking = || self.shared.state.borrow().policy.lacking_exemption(destination);
            let exemption = if *refusal == Refusal::Unlisted { lacking() } else { None };
            self.shared.refused.add(destination, refusal, exemption.clone());
            let hints = &self.shared.hints;
            let cure = refusal.cure(destination);
            let own = if let Some(Cure::AllowAddress(own)) = &cure { Some(own) } else { exemption.as_ref() };
            self.exemption = own.cloned().map(Box::new);
            line += &match cure {
                Some(Cure::Allow(entry)) => {
                    let also = exemption.map(|it| format!(" {} {it}", hints.address_flag())).unwrap_or_default();
                    format!(" The operator can allow it with: {} {entry}{also}", hints.allow)
                }
                Some(Cure::AllowAddress(it)) => format!(" The operator can allow it with: {} {it}", hints.address),
                None => (refusal.request_rule(destination))
                    .map(|rule| format!(" The operator can allow it with the request rule: {rule}"))
                    .unwrap_or_default(),
            };
        }
        printable(&line).into_owned()
    }

    pub(crate) fn note(&mut self, detail: &'static str) {
        self.detail = Some(detail.into());
    }

    /// Adds bytes from the client, and to it.
    pub(crate) fn count(&mut self, up: u64, down: u64) {
        self.up += up;
        self.down += down;
    }

    pub(crate) fn discard(mut self) {
        self.discarded = true;
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if self.discarded {
            return;
        }
        if self.status == 0 {
            self.verdict = Verdict::Failed;
            self.detail.get_or_insert("ended before there was an answer".into());
        }
        let metrics = &self.shared.metrics;
        let count = match self.verdict {
            Verdict::Allowed => &metrics.allowed,
            Verdict::Audited => &metrics.audited,
            Verdict::Denied => &metrics.denied,
            Verdict::Failed => &metrics.failed,
        };
        count.add(1);
        metrics.bytes_up.add(self.up);
        metrics.bytes_down.add(self.down);
        if let Some(log) = &self.shared.log {
            log.append(self);
        }
    }
}
