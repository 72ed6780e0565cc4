"""HTTPS from a Python that has no CA certificates, as python.org's on a Mac."""

import ssl

import pytest

from llamalift.onhost.download import http
from llamalift.onhost.runtime.wire import HostError
from tests.standins.files import Files
from tests.support import assets


@pytest.fixture
def url(tmp_path, monkeypatch):
    """Of a file behind a certificate that only tmp_path/cert.pem vouches for."""
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", key, "-out", certificate]
    assets.run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, *files)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    (tmp_path / "model").write_text("weights")
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "missing"))
    server = Files("127.0.0.1", {"files": tmp_path})
    server.use_tls(context)
    http.opener.cache_clear()
    with server:
        yield f"{server.url}/files/model"
    http.opener.cache_clear()


def test_the_systems_certificates_are_used(url, tmp_path, monkeypatch):
    monkeypatch.setattr(http, "_SYSTEM_BUNDLES", ("/missing", str(tmp_path / "cert.pem")))
    with http.request(http.WebFile(url, "model", 60)) as response:
        assert response.read() == b"weights"


def test_a_certificate_that_the_system_does_not_know_is_still_refused(url):
    with pytest.raises(HostError, match="is not trusted"):
        http.request(http.WebFile(url, "model", 60))


def test_with_no_certificates_at_all_the_advice_is_not_the_clock(url, monkeypatch):
    monkeypatch.setattr(http, "_SYSTEM_BUNDLES", ())
    with pytest.raises(HostError, match="has no CA certificates"):
        http.request(http.WebFile(url, "model", 60))
