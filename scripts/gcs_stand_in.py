"""The part of Google Cloud Storage's XML API, and of its batch endpoint, that a deep store uses.

The emulators speak the JSON API, so this stands in for them. It keeps one bucket, `gamay`, in memory, takes only
tokens that the service account has signed, and lists a few objects to a page.

    gcs_stand_in.py PORT PUBLIC_KEY
"""

import base64
import email
import functools
import hashlib
import itertools
import re
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import format_datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from uuid import uuid4
from xml.etree import ElementTree
from xml.sax.saxutils import escape

BUCKET, PAGE_SIZE, LEAST_PART_BYTES = "gamay", 5, 5 << 20
Reply = tuple[int, dict[str, str], bytes]


@dataclass
class Object:
    data: bytes
    generation: int = field(default_factory=itertools.count(1).__next__)
    modified: datetime = field(default_factory=lambda: datetime.now(UTC))

    @functools.cached_property
    def etag(self) -> str:
        return f'"{hashlib.md5(self.data).hexdigest()}"'

    def headers(self) -> dict[str, str]:
        modified = format_datetime(self.modified, usegmt=True)
        return {"ETag": self.etag, "Last-Modified": modified, "x-goog-generation": str(self.generation)}


objects: dict[str, Object] = {}
uploads: dict[str, dict[int, Object]] = {}
lock = threading.Lock()


def fields(**values: object) -> str:
    return "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in values.items())


def xml(root: str, content: str, status: int = 200, headers: dict[str, str] | None = None) -> Reply:
    return status, headers or {}, f"<?xml version='1.0' encoding='UTF-8'?><{root}>{content}</{root}>".encode()


def error(status: int, code: str) -> Reply:
    return xml("Error", fields(Code=code, Message=HTTPStatus(status).phrase), status)


@functools.cache
def is_signed(authorization: str) -> bool:
    claims, _, signature = authorization.removeprefix("Bearer ").rpartition(".")
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(base64.urlsafe_b64decode(signature + "=="))
        verify = ["openssl", "dgst", "-sha256", "-verify", sys.argv[2], "-signature", file.name]
        return subprocess.run(verify, input=claims.encode(), capture_output=True, check=False).returncode == 0


def list_objects(query: dict[str, str]) -> Reply:
    if query.get("list-type") != "2" or "delimiter" in query:
        return error(501, "NotImplemented")
    after = query.get("continuation-token") or query.get("start-after", "")
    names = sorted(name for name in objects if name.startswith(query.get("prefix", "")) and name > after)
    page = fields(IsTruncated="false")
    if len(names) > PAGE_SIZE:
        page = fields(IsTruncated="true", NextContinuationToken=names[PAGE_SIZE - 1])
    for name in names[:PAGE_SIZE]:
        found = objects[name]
        entry = fields(Key=name, LastModified=found.modified.isoformat(), ETag=found.etag, Size=len(found.data))
        page += f"<Contents>{entry}</Contents>"
    return xml("ListBucketResult", page)


def get_object(name: str, byte_range: str | None) -> Reply:
    if name not in objects:
        return error(404, "NoSuchKey")
    data, headers = objects[name].data, objects[name].headers()
    if byte_range is None:
        return 200, headers, data
    start, last = map(int, byte_range.removeprefix("bytes=").split("-"))
    if not (part := data[start : last + 1]):
        return error(416, "InvalidRange")
    return 206, headers | {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"}, part


def put_object(name: str, generation: str | None, data: bytes) -> Reply:
    if generation is not None and int(generation) != (objects[name].generation if name in objects else 0):
        return error(412, "PreconditionFailed")
    objects[name] = Object(data)
    return 200, objects[name].headers(), b""


def continue_upload(method: str, name: str, query: dict[str, str], body: bytes) -> Reply:
    if (parts := uploads.get(query["uploadId"])) is None:
        return error(404, "NoSuchUpload")
    if method == "PUT":
        parts[int(query["partNumber"])] = part = Object(body)
        return 200, {"ETag": part.etag}, b""
    if method == "DELETE":
        del uploads[query["uploadId"]]
        return 204, {}, b""
    listed = [(int(part.findtext("PartNumber", "")), part.findtext("ETag")) for part in ElementTree.fromstring(body)]
    if listed != sorted(listed):
        return error(400, "InvalidPartOrder")
    if any(number not in parts or parts[number].etag != etag for number, etag in listed):
        return error(400, "InvalidPart")
    if any(len(parts[number].data) < LEAST_PART_BYTES for number, _ in listed[:-1]):
        return error(400, "EntityTooSmall")
    del uploads[query["uploadId"]]
    objects[name] = whole = Object(b"".join(parts[number].data for number, _ in listed))
    return xml("CompleteMultipartUploadResult", fields(Key=name, ETag=whole.etag), headers=whole.headers())


def delete_in_batch(content_type: str, body: bytes) -> Reply:
    reply = ""
    for part in email.message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode() + body).walk():
        if call := re.match(rf"DELETE /storage/v1/b/{BUCKET}/o/([^/ ]+) ", str(part.get_payload())):
            status = "204 No Content" if objects.pop(unquote(call[1]), None) else "404 Not Found"
            head = f"Content-Type: application/http\r\nContent-ID: <response-{part['Content-ID'].strip('<>')}>"
            reply += f"--reply\r\n{head}\r\n\r\nHTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n\r\n"
    return 200, {"Content-Type": "multipart/mixed; boundary=reply"}, f"{reply}--reply--\r\n".encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, body: bytes) -> Reply:
        method, url = self.command, urlsplit(self.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        bucket, _, name = unquote(url.path[1:]).partition("/")
        if not is_signed(self.headers.get("Authorization", "")):
            return error(401, "AuthenticationRequired")
        if method in ("PUT", "POST") and "Content-Length" not in self.headers:
            return error(411, "MissingContentLength")
        if url.path == "/batch/storage/v1":
            return delete_in_batch(self.headers["Content-Type"], body)
        if bucket != BUCKET:
            return error(404, "NoSuchBucket")
        if "uploadId" in query:
            return continue_upload(method, name, query, body)
        if method == "POST" and "uploads" in query:
            uploads[upload := uuid4().hex] = {}
            return xml("InitiateMultipartUploadResult", fields(Bucket=bucket, Key=name, UploadId=upload))
        if method == "PUT":
            return put_object(name, self.headers["x-goog-if-generation-match"], body)
        if method in ("GET", "HEAD"):
            return get_object(name, self.headers["Range"]) if name else list_objects(query)
        return error(501, "NotImplemented")

    def serve(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(length)) < length:
            return
        with lock:
            status, headers, content = self.answer(body)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
