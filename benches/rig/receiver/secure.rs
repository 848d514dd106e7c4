//! The receiver behind TLS and HTTP/2.

use std::sync::Arc;

use bytes::Bytes;
use h2::{RecvStream, server::SendResponse};
use rustls::{ServerConfig, crypto::CryptoProvider, pki_types::PrivatePkcs8KeyDer};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::{Request, Service};
use crate::Result;

/// With its new certificate, as PEM.
pub fn acceptor() -> Result<(TlsAcceptor, String)> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let provider = CryptoProvider::get_default().ok_or("no TLS provider")?.clone();
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into())?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok((Arc::new(config).into(), made.cert.pem()))
}

impl Service {
    pub(super) async fn converse_securely(
        self: Arc<Self>,
        tls: TlsAcceptor,
        stream: TcpStream,
    ) -> Result<()> {
        stream.set_nodelay(true)?;
        let mut server = h2::server::Builder::new();
        let mut connection =
            server.initial_connection_window_size(1 << 20).handshake(tls.accept(stream).await?).await?;
        while let Some((request, reply)) = connection.accept().await.transpose()? {
            let line = format!("{} {}", request.method(), request.uri().path());
            tokio::spawn(self.clone().answer_stream(line, request.into_body(), reply));
        }
        Ok(())
    }

    async fn answer_stream(
        self: Arc<Self>,
        line: String,
        mut parts: RecvStream,
        mut reply: SendResponse<Bytes>,
    ) -> Result<()> {
        let mut body = Vec::new();
        while let Some(part) = parts.data().await.transpose()? {
            parts.flow_control().release_capacity(part.len())?;
            body.extend_from_slice(&part);
        }
        let (status, id) = self.answer(&Request { line: line.as_bytes(), key: None, body: &body });
        let head =
            hyper::Response::builder().status(status).header("content-type", "application/json").body(())?;
        Ok(reply.send_response(head, false)?.send_data(format!(r#"{{"id":"ef_{id:012}"}}"#).into(), true)?)
    }
}
