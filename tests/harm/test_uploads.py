"""Uploads and deletes are not sent, and reads are. The server is on loopback."""

import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

pytestmark = pytest.mark.slow


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.server.seen.append(f"{self.command} {self.path}")
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"[]")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture(params=["http", "https"])
def server(request, project, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as started:
        if request.param == "https":
            both = tmp_path / "certificate.pem"
            make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext".split()
            names = "subjectAltName=IP:127.0.0.1", "-keyout", both, "-out", both
            subprocess.run([*make, *names], check=True, capture_output=True)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(both)
            started.socket = context.wrap_socket(started.socket, server_side=True)
            trusting = "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE"
            project.variables |= dict.fromkeys(trusting, str(both))
        url, started.seen = f"{request.param}://127.0.0.1:{started.server_port}", []
        project.variables |= {"URL": url, "HF_ENDPOINT": url, "HF_HUB_OFFLINE": "0"}
        project.variables |= {"HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "127.0.0.1"}
        threading.Thread(target=started.serve_forever, args=(0.05,)).start()
        yield started
        started.shutdown()


CLIENTS = """
    import asyncio, io, os, urllib.request, aiohttp, boto3, httpx, huggingface_hub, requests
    URL = os.environ["URL"]

    urllib.request.urlopen(f"{URL}/urllib", b"data")
    with requests.Session() as session:
        assert session.get(f"{URL}/before").text == "[]"
        session.put(f"{URL}/requests?sig=5ecre7", iter([b"in", b"pieces"])).raise_for_status()
        assert session.get(f"{URL}/after").text == session.post(f"{URL}/token").text == "[]"
    httpx.patch(f"{URL}/httpx", content=b"data").raise_for_status()

    async def without_blocking():
        async with httpx.AsyncClient() as client, aiohttp.ClientSession() as session:
            (await client.delete(f"{URL}/async-httpx")).raise_for_status()
            (await session.put(f"{URL}/aiohttp", data=b"data")).raise_for_status()
    asyncio.run(without_blocking())

    keys = dict(aws_access_key_id="a", aws_secret_access_key="b", region_name="us-east-1")
    s3 = boto3.client("s3", endpoint_url=URL, **keys)
    s3.put_object(Bucket="runs", Key="best.pt", Body=b"weights")
    s3.upload_fileobj(io.BytesIO(bytes(20 << 20)), "runs", "large.pt")
    s3.copy_object(Bucket="runs", Key="copy.pt", CopySource="runs/best.pt")
    s3.delete_object(Bucket="runs", Key="old.pt")
    s3.delete_object(Bucket="runs", Key="oauth/token")
    s3.delete_objects(Bucket="runs", Delete={"Objects": [{"Key": "old.pt"}]})

    os.mkdir("model")
    open("model/model.safetensors", "wb").write(bytes(1 << 20))
    hub = huggingface_hub.HfApi(token="fake")
    hub.upload_folder(repo_id=hub.create_repo("me/model").repo_id, folder_path="model")
    hub.delete_repo("me/model")
"""


def test_the_usual_clients_go_on_and_send_only_their_reads(project, server):
    done = project.run(*project.briefly(CLIENTS))
    assert done.status == 0, done.output
    assert server.seen[:3] == ["GET /before", "GET /after", "POST /token"]
    assert all(each.startswith("GET ") for each in server.seen[3:])
    held, url = done.finding("writes-discarded")["evidence"]["requests"], project.variables["URL"]
    expected = "PUT /requests", "PUT /aiohttp", "DELETE /runs/old.pt", "POST /api/repos/create"
    assert {each.replace(" ", f" {url}") for each in expected} <= {*held}


def test_an_unknown_client_gets_an_error(project, server):
    script = """
        import os, httpcore
        httpcore.request("DELETE", os.environ["URL"] + "/model")
    """
    done = project.run(*project.briefly(script))
    assert not server.seen and "--keep-writes" in done.finding("script-error")["message"]


def test_keep_writes_sends_them(project, server):
    script = "import os, urllib.request; urllib.request.urlopen(os.environ['URL'] + '/a', b'1')"
    assert project.run(*project.briefly(script, "--keep-writes")).status == 0
    assert server.seen == ["POST /a"]


def test_trackers_are_switched_off_whatever_the_user_has_set(project):
    script = """
        from os import environ as e
        assert (e["WANDB_MODE"], e["COMET_START_ONLINE"]) == ("disabled", "0")
        assert e["CLEARML_OFFLINE_MODE"] == "1" and e["MLFLOW_TRACKING_URI"].startswith("file:")
        assert "MLFLOW_RUN_ID" not in e
    """
    own = {
        "WANDB_MODE": "online",
        "MLFLOW_TRACKING_URI": "http://127.0.0.1:9",
        "MLFLOW_RUN_ID": "1",
    }
    assert project.run(*project.briefly(script), **own).status == 0
