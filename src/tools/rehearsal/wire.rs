//! A request as its target would get it, short of the target's own address, headers and credentials.

use reqwest::header::{HeaderMap, HeaderName};

use crate::{
    config::{ID_HEADER, Service},
    engine::Call,
    model::Request,
    targets::fulfil,
};

/// With the key where its target wants it. Fails if the target's client would refuse to send it.
pub fn with_key(call: &Call, request: &Request) -> Result<Request, &'static str> {
    let (mut request, contract) = (request.clone(), &call.route.terms.contract);
    let service = Some(&call.route.service.service).filter(|_| !call.is_lookup());
    if let Some(Service::Kafka(_)) = service {
        request.headers.push((ID_HEADER.to_owned(), request.key.clone()));
    } else if let Some(Service::Http(_)) = service {
        let parsed = request
            .headers
            .iter()
            .filter_map(|(name, value)| Some((name.parse::<HeaderName>().ok()?, value.parse().ok()?)));
        let mut headers: HeaderMap = parsed.collect();
        request.body = fulfil(contract, &request, &mut headers)?;
        let sent = |name: &str| Some((name.to_lowercase(), headers.get(name)?.to_str().ok()?.to_owned()));
        request.headers.extend(contract.key_header().and_then(sent));
    }
    Ok(request)
}
