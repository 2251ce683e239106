import os
import resource
from uuid import uuid4

import boto3
import pytest
from botocore.awsrequest import AWSResponse

from talkover.store import StoreError, blob_storage
from talkover.store.blob_storage import open_storage
from tests.services import S3_KEYS


@pytest.fixture
def s3(seaweed):
    os.environ |= S3_KEYS | {"AWS_ENDPOINT_URL": seaweed}
    return boto3.client("s3")


@pytest.fixture
def bucket(s3):
    return open_storage(f"s3://calls/{uuid4().hex}/")


@pytest.fixture
def versioned_bucket(s3):
    s3.create_bucket(Bucket=(name := uuid4().hex))
    (bucket := open_storage(f"s3://{name}")).write("a", 0, b"unversioned")
    s3.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    for id, offset in (("a", 0), ("a", 4), ("a", 4), ("a", 8), ("ab", 0)):
        bucket.write(id, offset, b"data")
    yield bucket
    for entry in list_versions(s3, bucket):
        s3.delete_object(Bucket=name, Key=entry["Key"], VersionId=entry["VersionId"])
    s3.delete_bucket(Bucket=name)


def list_versions(s3, bucket):
    response = s3.list_object_versions(Bucket=bucket.location.removeprefix("s3://"))
    return response.get("Versions", []) + response.get("DeleteMarkers", [])


def stub_operation(bucket, operation, status, **body):
    body |= {"Error": {"Code": str(status)}, "ResponseMetadata": {"HTTPStatusCode": status}}
    bucket._client.meta.events.register(
        f"before-call.s3.{operation}", lambda **_: (AWSResponse("", status, {}, None), body)
    )


@pytest.mark.parametrize("kind", ["directory", "bucket"])
def test_write_replaces_everything_from_its_offset(request, tmp_path, kind):
    storage = (
        open_storage(str(tmp_path)) if kind == "directory" else request.getfixturevalue("bucket")
    )
    expected = b""
    for offset, data in ((0, b"aaaa"), (4, b"bb"), (4, b"cccc"), (8, b"dd"), (4, b"e"), (2, b"f")):
        storage.write("a", offset, data)
        expected = expected[:offset] + data
        assert storage.get_size("a") == len(expected)
        assert [storage.read("a", start, 99) for start in (0, 3)] == [expected, expected[3:]]
    assert open_storage(storage.location).list_ids() == {"a"}
    storage.delete("a")
    assert not storage.get_size("a")


def test_full_disk_leaves_no_partial_write(tmp_path):
    (storage := open_storage(str(tmp_path))).write("a", 0, b"page")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        for id, offset in (("a", 4), ("b", 0)):
            with pytest.raises(OSError, match="too large"):
                storage.write(id, offset, bytes(100))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (storage.list_ids(), storage.read("a", 0, 99)) == ({"a"}, b"page")


@pytest.mark.parametrize("has_batch_delete", [True, False])
def test_delete_removes_every_version(s3, versioned_bucket, monkeypatch, has_batch_delete):
    monkeypatch.setattr(blob_storage, "MAX_KEYS_PER_DELETE", 2)
    if not has_batch_delete:
        stub_operation(versioned_bucket, "DeleteObjects", 501)
    versioned_bucket.write("a", 4, b"more")  # leaves a delete marker at offset 8
    versioned_bucket.delete("a")
    assert [entry["Key"] for entry in list_versions(s3, versioned_bucket)] == ["ab/000000000000"]


def test_delete_without_version_permissions_fails(versioned_bucket):
    stub_operation(versioned_bucket, "ListObjectVersions", 403)
    for _ in range(2):
        with pytest.raises(StoreError, match="s3:ListBucketVersions"):
            versioned_bucket.delete("a")


@pytest.mark.parametrize("status", [403, 501])
def test_unversioned_bucket_needs_no_version_listing(bucket, status):
    stub_operation(bucket, "ListObjectVersions", status)
    bucket.write("a", 0, b"data")
    bucket.delete("a")
    assert not bucket.get_size("a")


def test_delete_reports_an_error_for_one_key(bucket):
    bucket.write("a", 0, b"data")
    stub_operation(bucket, "DeleteObjects", 200, Errors=[{"Key": "a/0", "Code": "AccessDenied"}])
    with pytest.raises(StoreError, match="s3://calls/a/0: AccessDenied"):
        bucket.delete("a")
