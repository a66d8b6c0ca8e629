"""What servers answer when something is wrong. The cluster tests use real ones for the rest."""

import gzip
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from clfq import BadInput
from clfq.errors import Unreachable
from clfq.listing import is_file_of_rows
from clfq.settings import Settings
from clfq.sheets import open_table
from clfq.specs import TrainSpec
from clfq.store.remote import Remote
from clfq.store.sources import Bucket


class Canned(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = self.server.answer
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode("latin-1"))

    do_PUT = do_GET


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Canned) as server:
        server.asked, server.answer = [], (200, "<ListBucketResult></ListBucketResult>")
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def refusal(code):
    return f'<?xml version="1.0"?>\n<Error><Code>{code}</Code><Message>why</Message></Error>'


@pytest.mark.parametrize("prefix", ["batch#1", "which?", "day=2024%3A01", "é t+é"])
def test_a_prefix_is_taken_as_it_is_written(server, prefix):
    assert list(Remote(f"s3://bucket/{prefix}").objects()) == []
    assert parse_qs(urlsplit(server.asked[0]).query)["prefix"] == [f"{prefix}/"]


@pytest.mark.parametrize(("status", "code"), [(404, "NoSuchBucket"), (403, "ExpiredToken")])
def test_a_fault_of_the_store_is_named_and_not_taken_for_a_lost_object(server, status, code):
    server.answer = status, refusal(code)
    with pytest.raises(Unreachable, match=f"{code}: why"):
        list(Remote("s3://bucket").get("a"))


def test_data_in_a_bucket_that_is_gone_is_missing_rather_than_waited_for(server):
    server.answer = 404, refusal("NoSuchBucket")
    with pytest.raises(FileNotFoundError, match="bucket does not exist"):
        Bucket("s3://bucket").read("s3://bucket/a.jpg", None)


def test_a_table_in_a_bucket_may_be_compressed(server, tmp_path):
    server.answer = 200, gzip.compress(b"size,label\n1,a\n2,b\n").decode("latin-1")
    name, settings = "s3://bucket/a.csv.gz", Settings(home=tmp_path)
    assert is_file_of_rows(name, settings)
    assert open_table(name, TrainSpec(data=name), settings).sample()["label"] == ["a", "b"]


def test_only_a_read_can_find_an_object_missing(server):
    server.answer = 404, refusal("NoSuchKey")
    with pytest.raises(FileNotFoundError):
        list(Remote("s3://bucket").get("a"))
    with pytest.raises(Unreachable):
        Remote("s3://bucket").put("a", b"data")


def test_a_key_that_stops_the_listing_is_named(server):
    entry = "<Key>a//b.jpg</Key><Size>1</Size><LastModified>2027-01-01T00:00:00Z</LastModified>"
    server.answer = 200, f"<ListBucketResult><Contents>{entry}</Contents></ListBucketResult>"
    with pytest.raises(BadInput, match=r"a//b\.jpg"):
        list(Remote("s3://bucket").objects())


def test_a_private_authority_is_trusted_only_when_it_is_given(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    extensions = ["subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run([*command.split(), *extensions, "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), Canned) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.asked, server.answer = [], (200, "data")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}"
        assert list(Remote(url, trusted=str(certificate)).get("a")) == [b"data"]
        with pytest.raises(Unreachable):
            list(Remote(url).get("a"))
        server.shutdown()
