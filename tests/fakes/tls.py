"""Certificates for servers on loopback."""

import datetime
import ipaddress
import uuid
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


@dataclass(frozen=True)
class Certificate:
    path: Path
    key_path: Path


def make_certificate(folder, addresses=("127.0.0.1", "127.0.0.2")):
    """Self-signed like a new host's, so that it is its own CA file."""
    key = ec.generate_private_key(ec.SECP256R1())
    label = uuid.uuid4().hex
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, label)])
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    names = [x509.IPAddress(ipaddress.ip_address(address)) for address in addresses]
    signed = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - day)
        .not_valid_after(now + 30 * day)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    certificate = Certificate(Path(folder, f"{label}.pem"), Path(folder, f"{label}.key"))
    pem = serialization.Encoding.PEM
    certificate.path.write_bytes(signed.public_bytes(pem))
    certificate.key_path.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return certificate
