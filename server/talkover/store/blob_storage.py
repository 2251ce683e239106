"""Blob storage for recordings, in a directory or an S3 bucket. Every method blocks."""

import os
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http import HTTPStatus
from itertools import batched, pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from talkover.errors import import_extra
from talkover.store.atomic_files import write_atomically
from talkover.store.database import StoreError

MAX_KEYS_PER_DELETE = 1000
NULL_VERSION_ID = "null"  # of an object that was written while versioning was off
UNSUPPORTED_STATUSES = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.METHOD_NOT_ALLOWED,
    HTTPStatus.NOT_IMPLEMENTED,
)


class DirectoryStorage:
    """Stores each recording as the file `ID.ogg` in the directory `path`."""

    write_interval_ms = 1000

    def __init__(self, path: Path) -> None:
        self._directory = path.resolve()
        self.location = str(self._directory)

    def check_access(self) -> None:
        """Create the directory if it is missing, or raise `OSError`."""
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)

    def list_ids(self) -> set[str]:
        """Return the IDs of the conversations that have a recording here."""
        return {path.stem for path in self._directory.glob("*.ogg")}

    def get_size(self, id: str) -> int:
        """Return the size of recording `id` in bytes, or 0 if there is none."""
        return self._get_path(id).stat().st_size if self._get_path(id).exists() else 0

    def read(self, id: str, start: int, end: int) -> bytes:
        """Return the bytes of recording `id` from offset `start` up to `end`."""
        with self._get_path(id).open("rb") as file:
            file.seek(start)
            return file.read(end - start)

    def get_last_write_offset(self, id: str) -> int:
        """Return the offset of a known page boundary in recording `id`. A file has only 0."""
        return 0

    def write(self, id: str, offset: int, data: bytes) -> None:
        """Replace recording `id` from `offset` on with `data`. A failure leaves no partial page."""
        path = self._get_path(id)
        if not offset:
            path.touch(mode=0o600)
        try:
            with path.open("r+b") as file:
                file.seek(offset)  # over a page that a crash has torn
                file.write(data)
                file.truncate()
        except OSError:
            with suppress(OSError):
                if offset:
                    os.truncate(path, min(offset, self.get_size(id)))
                else:
                    path.unlink()
            raise

    def replace(self, id: str, source: IO[bytes], stored_size: int) -> None:
        """Atomically store `source`, whose first `stored_size` bytes are stored already."""
        source.seek(0)
        with write_atomically(self._get_path(id), overwrite=True) as file:
            shutil.copyfileobj(source, file)

    def delete(self, id: str) -> None:
        """Delete recording `id`, if it exists."""
        self._get_path(id).unlink(missing_ok=True)

    def _get_path(self, id: str) -> Path:
        return self._directory / f"{id}.ogg"


class S3Storage:
    """Stores recordings under `url`, which has the form `s3://BUCKET/PREFIX`.

    An object cannot be appended to, so each write is one part, named for its offset.
    Where two parts overlap, the one with the higher offset takes precedence.
    """

    write_interval_ms = 10_000

    def __init__(self, url: str) -> None:
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self.location = f"s3://{self._bucket}/{self._prefix}".rstrip("/")
        config = import_extra("s3", "botocore.config").Config(
            connect_timeout=3, read_timeout=10, retries={"max_attempts": 2}
        )
        self._client = import_extra("s3", "boto3").client("s3", config=config)

    def check_access(self) -> None:
        """Raise `StoreError` if the bucket cannot be listed."""
        self._list_parts("check")

    def list_ids(self) -> set[str]:
        """Return the IDs of the conversations that have a recording here.

        A store with real directories, such as SeaweedFS, can also list a deleted recording's ID.
        """
        paginator = self._client.get_paginator("list_objects_v2")
        with _translate_errors():
            pages = paginator.paginate(Bucket=self._bucket, Prefix=self._prefix, Delimiter="/")
            return {
                entry["Prefix"].removeprefix(self._prefix).rstrip("/")
                for page in pages
                for entry in page.get("CommonPrefixes", ())
            }

    def get_size(self, id: str) -> int:
        """Return the size of recording `id` in bytes, or 0 if there is none."""
        return sum(max(self._list_parts(id).items(), default=(0, 0)))

    def read(self, id: str, start: int, end: int) -> bytes:
        """Return the bytes of recording `id` from offset `start` up to `end`."""

        def fetch_part(offset: int) -> bytes:
            byte_range = f"bytes={max(0, start - offset)}-{part_ends[offset] - offset - 1}"
            response = self._client.get_object(
                Bucket=self._bucket, Key=self._get_key(id, offset), Range=byte_range
            )
            return bytes(response["Body"].read())

        parts = self._list_parts(id)
        part_ends = {
            offset: min(offset + parts[offset], next_offset, end)
            for offset, next_offset in pairwise([*sorted(parts), end])
        }
        offsets = [offset for offset in part_ends if part_ends[offset] > max(start, offset)]
        with _translate_errors(), ThreadPoolExecutor(8) as threads:
            return b"".join(threads.map(fetch_part, offsets))

    def get_last_write_offset(self, id: str) -> int:
        """Return the offset of the last part of recording `id`, which is a page boundary."""
        return max(self._list_parts(id), default=0)

    def write(self, id: str, offset: int, data: bytes | IO[bytes]) -> None:
        """Replace recording `id` from `offset` on with `data`."""
        with _translate_errors():
            stale_offsets = self._list_parts(id, start_after=self._get_key(id, offset))
            self._delete_objects({"Key": self._get_key(id, stale)} for stale in stale_offsets)
            self._client.put_object(Bucket=self._bucket, Key=self._get_key(id, offset), Body=data)

    def replace(self, id: str, source: IO[bytes], stored_size: int) -> None:
        """Atomically store `source`, whose first `stored_size` bytes are stored already."""
        source.seek(stored_size)
        with TemporaryFile() as suffix:  # botocore rewinds a body to offset 0 when it retries
            shutil.copyfileobj(source, suffix)
            suffix.seek(0)
            self.write(id, stored_size, suffix)

    def delete(self, id: str) -> None:
        """Delete every part with all its versions and delete markers, or raise StoreError."""
        with _translate_errors():
            parts = [{"Key": self._get_key(id, offset)} for offset in self._list_parts(id)]
            versions = self._list_versions(id)
            if versions is None:
                if (parts and self._is_versioned(parts[0]["Key"])) or self._delete_objects(parts):
                    raise StoreError(
                        f"{self.location} is versioned: deleting the recording {id} requires the "
                        "permissions s3:ListBucketVersions and s3:DeleteObjectVersion"
                    )
                return
            # An unversioned bucket must not require s3:DeleteObjectVersion.
            if parts and all(version["VersionId"] == NULL_VERSION_ID for version in versions):
                self._delete_objects(parts)
                versions = self._list_versions(id) or []
            self._delete_objects(versions)

    def _get_key(self, id: str, offset: int) -> str:
        return f"{self._prefix}{id}/{offset:012}"

    def _list_parts(self, id: str, start_after: str = "") -> dict[int, int]:
        paginator = self._client.get_paginator("list_objects_v2")
        options = {"StartAfter": start_after} if start_after else {}
        with _translate_errors():
            pages = paginator.paginate(
                Bucket=self._bucket, Prefix=f"{self._prefix}{id}/", **options
            )
            return {
                int(entry["Key"][-12:]): entry["Size"]
                for page in pages
                for entry in page.get("Contents", ())
                if entry["Key"] > start_after
            }

    def _list_versions(self, id: str) -> list[dict[str, str]] | None:
        """Return versions and delete markers, or None if the request is denied or unsupported."""
        paginator = self._client.get_paginator("list_object_versions")
        try:
            return [
                {"Key": entry["Key"], "VersionId": entry.get("VersionId") or NULL_VERSION_ID}
                for page in paginator.paginate(Bucket=self._bucket, Prefix=f"{self._prefix}{id}/")
                for entry in (*page.get("Versions", ()), *page.get("DeleteMarkers", ()))
            ]
        except self._client.exceptions.ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] in UNSUPPORTED_STATUSES:
                return None
            raise

    def _is_versioned(self, key: str) -> bool:
        metadata = self._client.head_object(Bucket=self._bucket, Key=key)
        return bool(metadata.get("VersionId", NULL_VERSION_ID) != NULL_VERSION_ID)

    def _delete_objects(self, objects: Iterable[dict[str, str]]) -> bool:
        """Return whether any deletion added or removed a delete marker."""
        results = []
        for batch in batched(objects, MAX_KEYS_PER_DELETE, strict=False):
            try:
                response = self._client.delete_objects(
                    Bucket=self._bucket, Delete={"Objects": batch}
                )
            except self._client.exceptions.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] not in UNSUPPORTED_STATUSES:
                    raise
                # Some S3-compatible stores lack DeleteObjects, or reject its CRC32 checksum.
                results += [self._client.delete_object(Bucket=self._bucket, **key) for key in batch]
                continue
            if errors := response.get("Errors"):  # reported with status 200
                raise StoreError(
                    f"{len(errors)} objects were not deleted, including "
                    f"s3://{self._bucket}/{errors[0].get('Key')}: {errors[0].get('Code')}"
                )
            results += response.get("Deleted", ())
        return any(result.get("DeleteMarker") for result in results)


@contextmanager
def _translate_errors() -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise StoreError(str(error)) from error


BlobStorage = DirectoryStorage | S3Storage


def open_storage(location: str) -> BlobStorage:
    """Return the storage at `location`, a directory or an s3:// URL. Nothing is created."""
    return (
        S3Storage(location)
        if location.startswith("s3://")
        else DirectoryStorage(Path(location).expanduser())
    )
