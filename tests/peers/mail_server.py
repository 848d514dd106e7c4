"""aiosmtpd servers on loopback that log each message as a line of JSON.

Arguments: the log's path, and a JSON list with each server's options.
A recipient's name chooses how its message is treated; see SCRIPTS.
"""

import asyncio
import base64
import collections
import email
import email.policy
import json
import logging
import socket
import ssl
import sys
import warnings

from aiosmtpd.smtp import SMTP, AuthResult

USERNAME, PASSWORD = b"shop@example.com", b"p@ss/w0rd"

# What happens to each attempt in turn. Later ones are accepted.
SCRIPTS = {
    "flaky": ["defer", "busy", "drop at DATA", "drop after 354", "hang at RCPT", "defer"],
    "unknown": ["unknown"],
    "spam": ["spam"],
    "silent": ["silent"],
    "cut": ["cut"],
    "endless": ["endless"],
    "garbled": ["garbled"],
}
attempts = collections.Counter()
used_tokens = set()


def log(**entry):
    with open(sys.argv[1], "a") as file:
        file.write(json.dumps(entry) + "\n")


def parse(content):
    message = email.message_from_string(content.decode().replace("\r\n", "\n"), policy=email.policy.default)
    return {
        "names": message.keys(),
        "headers": {
            name: [[one.display_name, one.addr_spec] for one in value.addresses]
            if hasattr(value, "addresses")
            else str(value)
            for name, value in message.items()
        },
        "parts": [
            [part.get_content_type(), part.get_content()]
            for part in message.walk()
            if not part.is_multipart()
        ],
        "defects": [repr(defect) for part in message.walk() for defect in part.defects],
    }


class Handler:
    def __init__(self, options):
        self.options = options

    async def handle_EHLO(self, server, session, envelope, hostname, responses):
        session.host_name = hostname
        return responses[:1] + ["250-PIPELINING"] * self.options.get("pipelining", False) + responses[1:]

    async def handle_NOOP(self, server, session, envelope, argument):
        log(kind="noop")
        return "250 OK"

    async def handle_MAIL(self, server, session, envelope, address, options):
        server.pipelined = server._reader._buffer.endswith(b"DATA\r\n")
        if server.accepted == self.options.get("messages_per_connection"):
            log(kind="limit")
            return "421 4.7.0 Too many messages on this connection"
        if address.startswith("barred@"):
            return f"550 5.7.1 {address} may not send"
        envelope.mail_from = address
        return "250 OK"

    async def auth_XOAUTH2(self, server, arguments):
        """A token that starts with `works-once` does. A refusal starts with a challenge, as Gmail's does."""
        user, bearer, *end = (await server.challenge_auth("")).split(b"\x01")
        token = bearer.decode().removeprefix("auth=Bearer ")
        is_whole = user == b"user=" + USERNAME and end == [b"", b""]
        if is_whole and token.startswith("works-once") and token not in used_tokens:
            used_tokens.add(token)
            return AuthResult(success=True, auth_data="XOAUTH2")
        await server.challenge_auth(base64.b64encode(b'{"status":"401"}'), encode_to_b64=False)
        return AuthResult(success=False, handled=False, message=f"535 5.7.8 {token} is wrong")

    async def handle_RCPT(self, server, session, envelope, address, options):
        script = SCRIPTS.get(address.split("@")[0], [])
        server.act = script[attempts[address]] if attempts[address] < len(script) else None
        attempts[address] += 1
        if server.act == "busy":
            return "451 4.3.0 Try again later"
        if server.act == "unknown":
            return "550 5.1.1 No such user"
        if server.act == "hang at RCPT":
            await asyncio.Future()
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        refusal = {"defer": "451 4.3.0 Queue full", "spam": "554 5.7.1 Looks like spam"}.get(server.act)
        log(
            kind="refused" if refusal else "delivered",
            sender=envelope.mail_from,
            recipients=envelope.rcpt_tos,
            raw=envelope.content.decode(),
            tls=server.transport.get_extra_info("ssl_object") is not None,
            mechanism=session.auth_data,
            pipelined=server.pipelined,
            **(parse(envelope.content) if self.options.get("parse") else {}),
        )
        if refusal:
            return refusal
        if server.act == "silent":
            await asyncio.Future()
        if server.act == "cut":
            server.transport.abort()
        while server.act == "endless":
            await server.push("250-" + "and more " * 100)
            await asyncio.sleep(0)
        server.accepted += 1
        return "welcome" if server.act == "garbled" else "250 2.0.0 Queued as Q1"


class Server(SMTP):
    act = None
    pipelined = False
    accepted = 0
    connections = 0

    async def _handle_client(self):
        """With the option `connections`, those beyond that number are greeted with 421."""
        if Server.connections == self.event_handler.options.get("connections"):
            log(kind="turned away")
            await self.push("421 4.7.0 Too many connections")
            self.transport.close()
            return
        Server.connections += 1
        try:
            await super()._handle_client()
        finally:
            Server.connections -= 1

    async def smtp_DATA(self, argument):
        if self.act == "drop after 354":
            # The reply and the close then arrive together.
            self.transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
            self.transport.write(b"354 Go on\r\n")
        if self.act in ("drop at DATA", "drop after 354"):
            self.transport.close()
        else:
            await super().smtp_DATA(argument)

    async def push(self, status):
        if status == "220 Ready to start TLS" and self.event_handler.options.get("after_starttls"):
            status += "\r\n" + self.event_handler.options["after_starttls"]
        await super().push(status)


def authenticate(server, session, envelope, mechanism, given):
    if (given.login, given.password) == (USERNAME, PASSWORD):
        return AuthResult(success=True, auth_data=mechanism)
    return AuthResult(success=False, handled=False, message=f"535 5.7.8 {given.password.decode()} is wrong")


async def listen(options):
    context, tls = None, options.get("tls")
    if tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(
            options["certificates"] + "server.pem", options["certificates"] + "server.key"
        )
        if options.get("client_certificate"):
            context.load_verify_locations(options["certificates"] + "ca.pem")
            context.verify_mode = ssl.CERT_REQUIRED

    def server():
        return Server(
            Handler(options),
            hostname="mail.test",
            tls_context=context if tls == "starttls" else None,
            enable_SMTPUTF8=options.get("utf8", False),
            data_size_limit=options.get("size", 1 << 25),
            authenticator=authenticate,
            auth_required="auth" in options,
            auth_require_tls=tls == "starttls",
            auth_exclude_mechanism={"PLAIN", "LOGIN", "XOAUTH2"} - {options.get("auth")},
        )

    implicit = context if tls == "implicit" else None
    return await asyncio.get_running_loop().create_server(server, "127.0.0.1", options["port"], ssl=implicit)


async def main():
    warnings.simplefilter("ignore")
    logging.disable()
    servers = [await listen(options) for options in json.loads(sys.argv[2])]
    print("ready")
    await asyncio.gather(*(server.serve_forever() for server in servers))


asyncio.run(main())
