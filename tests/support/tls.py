"""TLS conversations made by Python's own `ssl`, and carried by a test network."""

import contextlib
import datetime
import functools
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import pcapflow

NO_ENCRYPT_THEN_MAC = 1 << 19  # OpenSSL's option, which `ssl` does not name


@functools.cache
def _identity():
    key, day = ec.generate_private_key(ec.SECP256R1()), datetime.datetime(2020, 1, 1)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "broker")])
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, day, day).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private + certificate.public_bytes(pem)


class Peers:
    """A client and a server that log their keys. Naming a cipher chooses TLS 1.2."""

    def __init__(self, folder, cipher=None, options=0):
        self.folder, self.keylog = folder, folder / "keys.log"
        self.client, self.server = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.client.check_hostname, self.client.verify_mode = False, ssl.CERT_NONE
        self.client.keylog_filename = self.keylog
        self.client.options |= options
        (folder / "broker.pem").write_bytes(_identity())
        self.server.load_cert_chain(folder / "broker.pem")
        for context in (self.client, self.server) if cipher else ():
            context.maximum_version = ssl.TLSVersion.TLSv1_2
            context.set_ciphers(cipher)

    def secure(self, connection, session=None, rewrite=lambda flight: flight):
        client, server = End(self.client, connection.client, session=session), End(self.server, connection.server, True)
        for end, peer in [(client, server), (server, client)] * 4:
            with contextlib.suppress(ssl.SSLWantReadError):
                end.tls.do_handshake()
            if flight := end.outgoing.read():
                peer.incoming.write(flight)
                end.side.send(rewrite(flight))
        return Secured(client, server)

    def save(self, network, snap=None):
        path = self.folder / "tls.pcap"
        path.write_bytes(network.file(snap=snap))
        return path

    def tables(self, network, snap=None):
        return pcapflow.load(self.save(network, snap), keylog=self.keylog).points[0]


class End:
    def __init__(self, context, side, is_server=False, session=None):
        self.side, self.incoming, self.outgoing = side, ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self.incoming, self.outgoing, is_server, session=session)

    def seal(self, data):
        self.tls.write(data)
        return self.outgoing.read()


class Secured:
    def __init__(self, client, server):
        self.client, self.server = client, server

    def exchange(self, request, reply):
        for end, data in ((self.client, request), (self.server, reply)):
            end.side.send(end.seal(data))
