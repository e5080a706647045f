"""A store in an S3 bucket, or on a server that speaks S3."""

import base64
import hashlib
import json
import mimetypes
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

import boto3
import botocore.session
from botocore.config import Config
from botocore.credentials import ContainerProvider, CredentialResolver
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError
from botocore.parsers import ResponseParserError
from urllib3.exceptions import HTTPError

from kernelwatch.store.base import MARKER, MARKER_KEY, Store, Stored, valid_key
from kernelwatch.store.patience import current_patience
from kernelwatch.store.variables import CONFIG_VARIABLE, RELAY_TOKEN_VARIABLE, RELAY_URL_VARIABLE, VERIFY_VARIABLE
from kernelwatch.support.errors import CorruptError, StoreBusyError, StoreError, StoreRefusedError, UsageError
from kernelwatch.support.redaction import redact

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_OUR_CONFIG = Config(
    retries={"mode": "standard", "total_max_attempts": 1},  # Ours also cover a body that is cut short.
    connect_timeout=5,
    read_timeout=30,
    # boto3's own checksums break some S3-compatible servers; ours travels as metadata.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_PAGE = 1000
# A conflict means that another write is under way, and that one may yet fail.
_PASSING_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)
_PASSING_CODES = ("RequestTimeout", "IncompleteBody", "BadDigest")  # Our own body was cut or damaged on its way.

T = TypeVar("T")


class S3Store(Store):
    def __init__(self, uri: str, endpoint_url: str | None = None, client: "S3Client | None" = None) -> None:
        self.bucket, _, prefix = uri.removeprefix("s3://").partition("/")
        if not self.bucket:
            raise UsageError(f"store {uri!r} names no bucket")
        self.prefix = f"{valid_key(prefix.strip('/'))}/" if prefix.strip("/") else ""
        with self._explaining():
            self.client = client or _new_client(endpoint_url)
        self._keeps_first_write = False
        self._patience = current_patience()

    def put(self, key: str, data: bytes) -> bool:
        full_key, writer = self.prefix + valid_key(key), uuid.uuid4().hex
        if not self._keeps_first_write:
            self.require_writable()
        if self._ask(lambda: self._create(key, data, writer)):
            return True
        # A retry after a lost reply collides with its own first try.
        metadata = self._ask(lambda: self.client.head_object(Bucket=self.bucket, Key=full_key))["Metadata"]
        return _lowered(metadata).get("writer") == writer

    def require_writable(self) -> None:
        """A sound server refuses the marker once it is there, so asking again costs one request and stores nothing."""
        probe = partial(self._create, MARKER_KEY, MARKER, "probe")
        self._keeps_first_write = not all(self._ask(probe) for _ in range(2))
        if not self._keeps_first_write:
            raise self._would_overwrite("ignores")

    def get(self, key: str) -> bytes | None:
        data, metadata = self._ask(lambda: self._download(key))
        # An object that another tool copied here has no checksum, and is held to its format alone.
        if data is not None and metadata.get("sha256") not in (None, hashlib.sha256(data).hexdigest()):
            raise CorruptError(f"{self.locate(key)} fails its checksum")
        return data

    def get_uploaded(self, key: str) -> bytes | None:
        return self._ask(lambda: self._download(key))[0]

    def names(self, folder: str, limit: int | None = None) -> list[str]:
        prefix = f"{self.prefix}{valid_key(folder)}/"
        return self._ask(lambda: sorted(islice(self._list(prefix, min(limit or _PAGE, _PAGE)), limit)))

    def objects(self, folder: str) -> list[Stored]:
        def listed() -> list[Stored]:
            pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix)
            entries = (each for page in pages for each in page.get("Contents", []) if not each["Key"].endswith("/"))
            return [
                Stored(each["Key"].removeprefix(self.prefix), each["Size"], each["LastModified"]) for each in entries
            ]

        prefix = f"{self.prefix}{valid_key(folder)}/"
        return self._ask(listed)

    def delete(self, key: str) -> None:
        """One by one, since a batch needs a checksum that some servers refuse."""
        self._ask(lambda: self.client.delete_object(Bucket=self.bucket, Key=self.prefix + valid_key(key)))

    def locate(self, key: str = "") -> str:
        return f"s3://{self.bucket}/{self.prefix}{key}".rstrip("/")

    def _ask(self, request: Callable[[], T]) -> T:
        return self._patience.ask(self._explaining()(request))

    def _create(self, key: str, data: bytes, writer: str) -> bool:
        """False if the server says that the key is taken."""
        try:
            self._send(key, data, writer)
        except ClientError as error:
            if _code(error) == "PreconditionFailed":
                return False
            if _status(error) == HTTPStatus.NOT_IMPLEMENTED or _code(error) == "NotImplemented":
                raise self._would_overwrite("does not implement") from None
            raise
        return True

    def _send(self, key: str, data: bytes, writer: str) -> None:
        self.client.put_object(
            Bucket=self.bucket,
            Key=self.prefix + key,
            Body=data,
            IfNoneMatch="*",
            # Object Lock needs a checksum header, and this is the one that old servers know.
            ContentMD5=base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode(),
            ContentType=mimetypes.guess_type(key)[0] or "application/octet-stream",
            Metadata={"sha256": hashlib.sha256(data).hexdigest(), "writer": writer},
        )

    def _would_overwrite(self, fault: str) -> StoreRefusedError:
        return StoreRefusedError(
            f"the server of the store {self.locate()} {fault} If-None-Match, so one result could replace another; "
            "use a server with conditional writes, and no proxy that drops the header"
        )

    def _list(self, prefix: str, page_size: int) -> Iterator[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.bucket, Prefix=prefix, Delimiter="/", PaginationConfig={"PageSize": page_size}
        )
        for page in pages:
            if page.keys() == {"ResponseMetadata"}:  # boto3 takes a reply with no body for an empty folder.
                raise StoreBusyError(f"the store {self.locate()} answered with no listing")
            keys = [entry["Key"] for entry in page.get("Contents", [])]
            keys += [entry["Prefix"] for entry in page.get("CommonPrefixes", [])]
            names = (key.removeprefix(prefix).rstrip("/") for key in sorted(keys))
            yield from (name for name in names if name and not name.startswith("."))

    def _download(self, key: str) -> tuple[bytes | None, dict[str, str]]:
        try:
            reply = self.client.get_object(Bucket=self.bucket, Key=self.prefix + valid_key(key))
        except ClientError as error:
            if _code(error) == "NoSuchKey":
                return None, {}
            raise
        return reply["Body"].read(), _lowered(reply["Metadata"])

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            # Only the code: some servers echo the access key in their message.
            kind = StoreBusyError if _may_pass(error) else StoreRefusedError
            raise kind(f"the store {self.locate()} answered {_code(error)}") from None
        except (NoCredentialsError, ParamValidationError, ValueError) as error:
            raise StoreRefusedError(redact(f"cannot use the store {self.locate()}: {error}")) from None
        except (BotoCoreError, HTTPError, ResponseParserError) as error:
            failure = StoreRefusedError if "CERTIFICATE_VERIFY_FAILED" in str(error) else StoreError
            raise failure(redact(f"cannot reach the store {self.locate()}: {error}")) from None


def client_config(keywords: Mapping[str, Any]) -> Config:
    """A connection's own, such as its proxies and addressing style, under what the store relies on."""
    return Config(**keywords).merge(_OUR_CONFIG)


def _new_client(endpoint_url: str | None) -> "S3Client":
    # Not the default session, which keeps the first credentials that this process had.
    session = botocore.session.Session()
    if url := os.environ.get(RELAY_URL_VARIABLE):
        relay = {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": url,
            "AWS_CONTAINER_AUTHORIZATION_TOKEN": os.environ.get(RELAY_TOKEN_VARIABLE, ""),
        }
        session.register_component("credential_provider", CredentialResolver([ContainerProvider(relay)]))
    verify = False if os.environ.get(VERIFY_VARIABLE) == "false" else None
    return boto3.Session(botocore_session=session).client(
        "s3",
        endpoint_url=endpoint_url,
        verify=verify,
        config=client_config(json.loads(os.environ.get(CONFIG_VARIABLE, "{}"))),
    )


def _may_pass(error: ClientError) -> bool:
    status = _status(error)
    return status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _PASSING_STATUSES or _code(error) in _PASSING_CODES


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "an error")


def _status(error: ClientError) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"]


def _lowered(metadata: dict[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in metadata.items()}
